"""Momentum SGD on a ReLU network. With no hidden layer, that is on L.

Each input also has a learned gain. It moves by factors, and so switches off a useless feature
far sooner than additive steps on all of that feature's weights would.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from skdropml._common.arrays import (
    Array,
    Rows,
    at_least,
    namespace,
    row_dots,
    scale_columns,
    zeros,
)
from skdropml._common.threads import Workers
from skdropml.metric.comparisons import Comparison
from skdropml.metric.dropout import drop_inputs, unit_mask
from skdropml.metric.frame import Frame
from skdropml.metric.objective import Objective, running_norm, squared_norm

_MOMENTUM = 0.9
_BIAS_REACH = 0.3
# Gains act through an exponential, and run away under longer steps.
_MAX_GAIN_RATE = 0.06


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

    def _forward(
        self, Z: Rows, rate: float, rng: np.random.Generator | None, workers: Workers
    ) -> list[Array]:
        """Compute each layer's input, and last the embedding."""
        weights, biases, gains = self._parts()
        if rate and rng:
            # Beside hidden units, inputs are dropped half as often: they are less redundant.
            Z = drop_inputs(Z, rate / 2 if biases else rate, rng, is_shared=not biases)
        inputs = [scale_columns(Z, gains)]
        for layer, bias in zip(weights[:-1], biases, strict=True):
            hidden = workers.matmul(inputs[-1], layer)
            hidden += bias
            hidden = at_least(hidden, 0.0)
            if rate and rng:
                hidden *= unit_mask(hidden.shape, rate, hidden, rng)
            inputs.append(hidden)
        return [*inputs, workers.matmul(inputs[-1], weights[-1])]

    def points(self, Z: Rows, workers: Workers) -> tuple[Array, Array]:
        """Embed a batch for a comparison, without dropout."""
        embedding = self._forward(Z, 0.0, None, workers)[-1]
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
        (weights, _, gains), rate = self._parts(), objective.rate_of("units")
        xp = namespace(gains)
        *inputs, embedding = self._forward(Z, rate, rng, workers)
        loss, pair_weights = objective.weigh(comparison, embedding, embedding, workers)
        signal = comparison.spread(pair_weights, embedding, workers)
        signal *= 2
        of_weights: list[Array] = []
        of_biases: list[Array] = []
        for depth in reversed(range(len(weights))):
            of_weights.insert(0, workers.matmul(inputs[depth].T, signal))
            if depth:
                signal = workers.matmul(signal, weights[depth].T / (1 - rate))
                signal *= xp.astype(inputs[depth] > 0, signal.dtype)  # active, and not dropped
                of_biases.insert(0, xp.sum(signal, axis=0))
        if objective.rate_of("trace"):
            extra = objective.trace_gradient(comparison, pair_weights, Z, rng)
            of_weights[0] += 2 * gains[:, None] * (extra @ (gains[:, None] * weights[0]))
        if penalty := objective.l2_penalty:
            for depth, layer in enumerate(weights):
                shrinkage = penalty * (layer if depth else (gains * gains)[:, None] * layer)
                loss += float(xp.sum(row_dots(shrinkage, layer))) / 2
                of_weights[depth] += shrinkage
        return loss, [*of_weights, *of_biases, row_dots(of_weights[0], weights[0])]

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
