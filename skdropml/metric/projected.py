"""SGD on the full matrix M, with averaged iterates and one projection on the PSD cone."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from skdropml._common.algebra import at_least, squared_norm
from skdropml._common.arrays import Array, Rows, as_dense_floats, copy_of, namespace, zeros
from skdropml._common.threads import Workers
from skdropml.metric.comparisons import Comparison
from skdropml.metric.dropout import ENTRY_RULES, drop_entries, drop_units
from skdropml.metric.frame import Frame
from skdropml.metric.objective import Objective, running_norm

MAX_PROJECTED_FEATURES = 4096


@dataclass
class ProjectedSolver:
    """The one parameter is M, which need not stay positive semidefinite during training."""

    parameters: list[Array]
    average: Array
    reach: float  # how far M moves at a learning rate of one
    energy: float = 0.0
    n_steps: int = 0

    @classmethod
    def start(cls, weights: list[Array]) -> Self:
        """Begin at the metric of a linear map."""
        M = weights[0] @ weights[0].T
        return cls([(M + M.T) / 2], copy_of(M), math.sqrt(squared_norm(M)))

    def layers(self, rank: int) -> tuple[list[Array], list[Array]]:
        """Project the average, and factor it with the strongest directions first."""
        xp = namespace(self.average)
        values, vectors = xp.linalg.eigh(self.average)
        return [xp.flip(vectors * xp.sqrt(at_least(values, 0.0)), axis=1)[:, :rank]], []

    def points(self, Z: Rows, workers: Workers) -> tuple[Array, Array]:
        """Get a batch's points for a comparison, under the averaged metric."""
        Z = as_dense_floats(Z)
        return workers.matmul(Z, self.average), Z

    def gradients(
        self,
        Z: Rows,
        comparison: Comparison,
        objective: Objective,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[float, list[Array]]:
        """Compute a batch's loss, and its gradient with respect to M."""
        Z, (M,) = as_dense_floats(Z), self.parameters
        if rate := objective.rate_of("units"):
            Z = Z * drop_units(1 + zeros(Z.shape[1:], Z), rate, rng)
        loss, pair_weights = objective.weigh(comparison, workers.matmul(Z, M), Z, workers)
        gradient = workers.matmul(Z.T, comparison.spread(pair_weights, Z, workers))
        if objective.rate_of("trace"):
            gradient += objective.trace_gradient(comparison, pair_weights, Z, rng)
        return loss, [gradient]

    def penalize(self, gradients: list[Array], l2_penalty: float) -> float:
        """Compute the L2 penalty, and add its gradient to ``gradients``."""
        gradients[0] += l2_penalty * self.parameters[0]
        return l2_penalty * squared_norm(self.parameters[0]) / 2

    def descend(
        self,
        gradients: list[Array],
        learning_rate: float,
        frame: Frame,
        objective: Objective,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        """Take a step, drop entries, and add the result to the average."""
        self.n_steps += 1
        gradient = frame.precondition(gradients[0], workers)
        gradient = gradient + gradient.T
        norm, self.energy = running_norm(gradient, self.energy, self.n_steps)
        gradient *= -learning_rate * self.reach / norm
        M = self.parameters[0] + gradient
        if rate := objective.rate_of(*ENTRY_RULES):
            M = drop_entries(M, str(objective.dropout), rate, rng)
        self.parameters = [M]
        # Each iterate counts in proportion to its number, so that the start fades.
        self.average += (M - self.average) * (2 / (self.n_steps + 1))
