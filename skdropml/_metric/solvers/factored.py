"""Momentum SGD on a ReLU network. With no hidden layer, that is on L.

Each input also has a learned gain. It moves by factors, and so switches off a useless feature
far sooner than additive steps on all of that feature's weights would.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from skdropml._common.algebra import row_dots, row_sums, squared_norm, squared_norms
from skdropml._common.arrays import Array, Rows, namespace, zeros
from skdropml._common.parallel.threads import Workers
from skdropml._common.persistence import record
from skdropml._metric.dropout import Dropout
from skdropml._metric.solvers import network
from skdropml._metric.solvers.base import Objective, norm, running_norm
from skdropml._metric.supervision.comparisons import Comparison
from skdropml._metric.whitening import Whitener

_MOMENTUM = 0.9
_BIAS_STEP = 0.3
# Shared by the layers between two hidden ones. With longer steps their units die.
_INNER_STEP = 0.2
# Gains act through an exponential, and run away under longer steps.
_MAX_GAIN_RATE = 0.06


@record("metric.FactoredSolver")
@dataclass
class FactoredSolver:
    """The parameters are the layers' weights, the hidden layers' biases and the log gains."""

    name: ClassVar[str] = "factored"
    parameters: list[Array]
    velocities: list[Array]
    mean_squares: list[float]  # of the gradients' norms
    step_sizes: list[float]  # how far each moves at a learning rate of one
    n_steps: int = 0

    @classmethod
    def start(cls, weights: list[Array], biases: list[Array]) -> Self:
        """Begin at these layers, with gains of one."""
        n_inputs = weights[0].shape[0]
        parameters = [*weights, *biases, zeros((n_inputs,), weights[0])]
        sizes = [norm(layer) for layer in weights]
        sizes[1:-1] = [_INNER_STEP * size / (len(weights) - 2) for size in sizes[1:-1]]
        sizes += [_BIAS_STEP * math.sqrt(bias.shape[0]) for bias in biases] + [math.sqrt(n_inputs)]
        velocities = [zeros(parameter.shape, parameter) for parameter in parameters]
        return cls(parameters, velocities, [0.0] * len(parameters), sizes)

    def _parts(self) -> tuple[list[Array], list[Array], Array]:
        n_layers = len(self.parameters) // 2
        gains = namespace(self.parameters[-1]).exp(self.parameters[-1])
        return self.parameters[:n_layers], self.parameters[n_layers:-1], gains

    def layers(self) -> tuple[list[Array], list[Array]]:
        """Get the weights and the biases of the map."""
        weights, biases, gains = self._parts()
        return [gains[:, None] * weights[0], *weights[1:]], biases

    def rotate(self, rotation: Array) -> bool:
        """Turn the output, which changes no distance. Tell whether that was possible."""
        last = len(self.parameters) // 2 - 1
        if self.parameters[last].shape[1] != rotation.shape[0]:
            return False
        for arrays in self.parameters, self.velocities:
            arrays[last] = arrays[last] @ rotation
        return True

    def points(self, Z: Rows, workers: Workers) -> tuple[Array, Array]:
        """Embed a batch for a comparison, without dropout."""
        embedding = network.forward(Z, *self.layers(), workers)[-1]
        return embedding, embedding

    def gradients(
        self,
        Z: Rows,
        comparison: Comparison,
        objective: Objective,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[Array, list[Array]]:
        """Compute a batch's loss, and by backpropagation its gradient for each parameter."""
        (weights, biases, gains), dropout = self._parts(), objective.dropout
        # The noise of hidden layers adds up, so they share the rate.
        factors = [dropout.on_units(gains, 1.0, rng)]
        factors += [dropout.on_units(1 + 0 * bias, 1 / len(biases), rng) for bias in biases]
        thinned = [own[:, None] * layer for own, layer in zip(factors, weights, strict=True)]
        *inputs, embedding = network.forward(Z, thinned, biases, workers)
        distances = comparison.distances(embedding, embedding, workers)
        loss, slopes = objective.loss.mean(distances, comparison)
        signal = 2 * comparison.backward(slopes, embedding, workers)
        of_weights, of_biases = network.backward(inputs, thinned, signal, workers)
        if (of_matrix := dropout.on_gradient(comparison, slopes, Z, rng)) is not None:
            of_weights[0] += 2 * (of_matrix @ thinned[0])
        for gradient, own in zip(of_weights, factors, strict=True):
            gradient *= own[:, None]
        return loss, [*of_weights, *of_biases, row_dots(of_weights[0], weights[0])]

    def penalize(self, gradients: list[Array], l2_penalty: float) -> Array:
        """Compute the L2 penalty, and add its gradients to ``gradients``."""
        weights, _, gains = self._parts()
        strengths = l2_penalty * gains * gains
        of_gains = strengths * row_dots(weights[0], weights[0])
        gradients[0] += strengths[:, None] * weights[0]
        gradients[-1] += of_gains
        total = namespace(gains).sum(of_gains)
        for depth in range(1, len(weights)):
            gradients[depth] += l2_penalty * weights[depth]
            total = total + l2_penalty * squared_norm(weights[depth])
        return total / 2

    def descend(
        self,
        gradients: list[Array],
        learning_rate: float,
        preconditioner: Whitener,
        dropout: Dropout,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        """Take a step. The gradients are overwritten."""
        self.n_steps += 1
        gradients[0] = preconditioner.apply(gradients[0], workers)
        for inner in gradients[1 : len(gradients) // 2 - 1]:
            # Hidden units are all positive, and their common part would take over the step.
            inner -= row_sums(inner.T) / inner.shape[0]
        for i, square in enumerate(squared_norms(gradients)):
            length, self.mean_squares[i] = running_norm(square, self.mean_squares[i], self.n_steps)
            is_gain, gradient = i == len(gradients) - 1, gradients[i]
            rate = (1 - _MOMENTUM) * min(learning_rate, _MAX_GAIN_RATE if is_gain else math.inf)
            gradient *= rate * self.step_sizes[i] / length
            if is_gain:
                # Among many features, one could otherwise take the whole step.
                gradient = namespace(gradient).clip(gradient, -2 * rate, 2 * rate)
            self.velocities[i] *= _MOMENTUM
            self.velocities[i] += gradient
            self.parameters[i] -= self.velocities[i]
