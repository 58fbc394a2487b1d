"""The loss and the dropout of one batch, as both solvers use them."""

import math
from dataclasses import dataclass

import numpy as np

from skdropml._common.algebra import squared_norm
from skdropml._common.arrays import Array
from skdropml._common.threads import Workers
from skdropml.metric.comparisons import Comparison
from skdropml.metric.dropout import trace_perturbation
from skdropml.metric.losses import LOSSES


@dataclass(frozen=True)
class Objective:
    """What training minimises."""

    loss: str
    n_neighbors: int
    l2_penalty: float
    dropout: str | None
    rate: float

    def rate_of(self, *rules: str) -> float:
        """Get the dropout rate if the dropout is one of ``rules``, and else zero."""
        return self.rate if self.dropout in rules else 0.0

    def weigh(
        self, comparison: Comparison, left: Array, right: Array, workers: Workers
    ) -> tuple[float, Array]:
        """Compute the loss, and its derivatives with respect to the comparison's distances."""
        distances = comparison.distances(left, right, workers)
        return LOSSES[self.loss](distances, comparison.is_near(distances), self.n_neighbors)

    def trace_gradient(
        self, comparison: Comparison, weights: Array, Z: Array, rng: np.random.Generator
    ) -> Array:
        """Draw what the trace rule adds to the gradient with respect to M."""
        return trace_perturbation(*comparison.pulled_differences(weights, Z, rng), self.rate, rng)


def running_norm(gradient: Array, energy: float, n_steps: int) -> tuple[float, float]:
    """Update a running mean of a gradient's squared norm. Return its root, and the mean.

    Dividing by that root makes a step's length independent of the loss's scale. One divisor
    serves a whole matrix: one for each entry would amplify the features that are noise.
    """
    energy += (squared_norm(gradient) - energy) * max(1 / n_steps, 0.05)
    if not math.isfinite(energy):
        raise ValueError(
            "Training overflowed. Lower learning_rate, or look for extreme outliers in X."
        )
    # Below the floor, all that is left of the loss is rounding.
    return max(math.sqrt(energy), 1e-8), energy
