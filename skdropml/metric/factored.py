"""Momentum SGD on a ReLU network. With no hidden layer, that is on L.

Each input also has a learned gain. It moves by factors, and so switches off a useless feature
far sooner than additive steps on all of that feature's weights would.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from skdropml._common.algebra import row_dots, row_sums, squared_norm
from skdropml._common.arrays import Array, Rows, namespace, zeros
from skdropml._common.threads import Workers
from skdropml.metric.comparisons import Comparison
from skdropml.metric.dropout import drop_units
from skdropml.metric.frame import Frame
from skdropml.metric.network import Network
from skdropml.metric.objective import Objective, running_norm

_MOMENTUM = 0.9
_BIAS_REACH = 0.3
# Shared by the layers between two hidden ones. With longer steps their units die.
_INNER_REACH = 0.2
# Gains act through an exponential, and run away under longer steps.
_MAX_GAIN_RATE = 0.06


def _factors(gains: Array, biases: list[Array]) -> list[Array]:
    """List what each layer's inputs are multiplied by, before dropout."""
    return [gains, *map(namespace(gains).ones_like, biases)]


@dataclass
class FactoredSolver:
    """The parameters are the layers' weights, the hidden layers' biases and the log gains."""

    parameters: list[Array]
    velocities: list[Array]
    energies: list[float]
    reaches: list[float]  # how far each moves at a learning rate of one
    n_steps: int = 0

    @classmethod
    def start(cls, weights: list[Array]) -> Self:
        """Begin at these weights, with no biases and with gains of one."""
        n_features = weights[0].shape[0]
        biases = [zeros(layer.shape[1:], layer) for layer in weights[:-1]]
        parameters = [*weights, *biases, zeros((n_features,), weights[0])]
        reaches = [math.sqrt(squared_norm(layer)) for layer in weights]
        reaches[1:-1] = [_INNER_REACH * reach / (len(weights) - 2) for reach in reaches[1:-1]]
        reaches += [_BIAS_REACH * math.sqrt(bias.shape[0]) for bias in biases]
        reaches.append(math.sqrt(n_features))
        velocities = [zeros(parameter.shape, parameter) for parameter in parameters]
        return cls(parameters, velocities, [0.0] * len(parameters), reaches)

    def _parts(self) -> tuple[list[Array], list[Array], Array]:
        n_layers = len(self.parameters) // 2
        gains = namespace(self.parameters[-1]).exp(self.parameters[-1])
        return self.parameters[:n_layers], self.parameters[n_layers:-1], gains

    def layers(self, rank: int) -> tuple[list[Array], list[Array]]:
        """Get the weights and the biases of the map."""
        weights, biases, gains = self._parts()
        return [gains[:, None] * weights[0], *weights[1:]], biases

    def points(self, Z: Rows, workers: Workers) -> tuple[Array, Array]:
        """Embed a batch for a comparison, without dropout."""
        weights, biases, gains = self._parts()
        embedding = Network(weights, biases, _factors(gains, biases)).forward(Z, workers)[-1]
        return embedding, embedding

    def gradients(
        self,
        Z: Rows,
        comparison: Comparison,
        objective: Objective,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[float, list[Array]]:
        """Compute a batch's loss, and by backpropagation its gradient for each parameter."""
        weights, biases, gains = self._parts()
        rate = objective.rate_of("units")
        # The noise of hidden layers adds up, so they divide the rate among them.
        rates = [rate, *(rate / len(biases) for _ in biases)]
        factors = zip(_factors(gains, biases), rates, strict=True)
        network = Network(weights, biases, [drop_units(*pair, rng) for pair in factors])
        *inputs, embedding = network.forward(Z, workers)
        loss, pair_weights = objective.weigh(comparison, embedding, embedding, workers)
        signal = 2 * comparison.spread(pair_weights, embedding, workers)
        of_weights, of_biases = network.backward(inputs, signal, workers)
        if objective.rate_of("trace"):
            extra = objective.trace_gradient(comparison, pair_weights, Z, rng)
            of_weights[0] += 2 * gains[:, None] * (extra @ (gains[:, None] * weights[0]))
        return loss, [*of_weights, *of_biases, row_dots(of_weights[0], weights[0])]

    def penalize(self, gradients: list[Array], l2_penalty: float) -> float:
        """Compute the L2 penalty, and add its gradients to ``gradients``."""
        weights, _, gains = self._parts()
        strengths = l2_penalty * gains * gains
        of_gains = strengths * row_dots(weights[0], weights[0])
        gradients[0] += strengths[:, None] * weights[0]
        gradients[-1] += of_gains
        total = float(namespace(gains).sum(of_gains))
        for depth in range(1, len(weights)):
            gradients[depth] += l2_penalty * weights[depth]
            total += l2_penalty * squared_norm(weights[depth])
        return total / 2

    def descend(
        self,
        gradients: list[Array],
        learning_rate: float,
        frame: Frame,
        objective: Objective,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        """Take a step. The gradients are overwritten."""
        self.n_steps += 1
        gradients[0] = frame.precondition(gradients[0], workers)
        for inner in gradients[1 : len(gradients) // 2 - 1]:
            # Hidden units are all positive, and their common part would take over the step.
            inner -= row_sums(inner.T) / inner.shape[0]
        for i, gradient in enumerate(gradients):
            norm, self.energies[i] = running_norm(gradient, self.energies[i], self.n_steps)
            is_gain = i == len(gradients) - 1
            pace = (1 - _MOMENTUM) * (
                min(learning_rate, _MAX_GAIN_RATE) if is_gain else learning_rate
            )
            gradient *= pace * self.reaches[i] / norm
            if is_gain:
                # Among many features, one could otherwise take the whole step.
                gradient = namespace(gradient).clip(gradient, -2 * pace, 2 * pace)
            self.velocities[i] *= _MOMENTUM
            self.velocities[i] += gradient
            self.parameters[i] -= self.velocities[i]
