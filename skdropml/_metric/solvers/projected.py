"""SGD on the full matrix M, with averaged iterates and one projection on the PSD cone.

See Qian, Hu, Jin, Pei and Zhu (2014), cited in the dropout module.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from skdropml._common.algebra import squared_norm
from skdropml._common.arrays import Array, Rows, as_dense_floats, copy_of, move_to, to_numpy, zeros
from skdropml._common.parallel.threads import Workers
from skdropml._common.persistence import record
from skdropml._metric.dropout import Dropout
from skdropml._metric.solvers.base import Objective, norm, running_norm
from skdropml._metric.supervision.comparisons import Comparison
from skdropml._metric.whitening import Whitener

MAX_PROJECTED_FEATURES = 4096


@record("metric.ProjectedSolver")
@dataclass
class ProjectedSolver:
    """The one parameter is M, which need not stay positive semidefinite during training."""

    name: ClassVar[str] = "projected"
    parameters: list[Array]
    average: Array
    step_size: float  # how far M moves at a learning rate of one
    mean_square: float = 0.0  # of the gradient's norm
    n_steps: int = 0

    @classmethod
    def start(cls, weights: list[Array], biases: list[Array]) -> Self:
        """Begin at the metric of a linear map."""
        M = weights[0] @ weights[0].T
        return cls([(M + M.T) / 2], copy_of(M), norm(M))

    def layers(self) -> tuple[list[Array], list[Array]]:
        """Project the average, and factor it with the strongest directions first."""
        values, vectors = np.linalg.eigh(to_numpy(self.average))  # Not every GPU can do this.
        if self.n_steps and values[-1] <= 0:
            raise ValueError("Dropout has left nothing of the metric. Lower dropout_rate.")
        return [move_to((vectors * np.sqrt(values.clip(0)))[:, ::-1], self.average)], []

    def rotate(self, rotation: Array) -> bool:
        """Decline: M is the same for every rotation of the output."""
        return False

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
    ) -> tuple[Array, list[Array]]:
        """Compute a batch's loss, and its gradient with respect to M."""
        Z, (M,) = as_dense_floats(Z), self.parameters
        Z = Z * objective.dropout.on_units(1 + zeros(Z.shape[1:], Z), 1.0, rng)
        distances = comparison.distances(workers.matmul(Z, M), Z, workers)
        loss, slopes = objective.loss.mean(distances, comparison)
        gradient = workers.matmul(Z.T, comparison.backward(slopes, Z, workers))
        if (extra := objective.dropout.on_gradient(comparison, slopes, Z, rng)) is not None:
            gradient += extra
        return loss, [gradient]

    def penalize(self, gradients: list[Array], l2_penalty: float) -> Array:
        """Compute the L2 penalty, and add its gradient to ``gradients``."""
        gradients[0] += l2_penalty * self.parameters[0]
        return l2_penalty * squared_norm(self.parameters[0]) / 2

    def descend(
        self,
        gradients: list[Array],
        learning_rate: float,
        preconditioner: Whitener,
        dropout: Dropout,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        """Take a step, drop entries, and add the result to the average."""
        self.n_steps += 1
        gradient = preconditioner.apply(gradients[0], workers)
        gradient = gradient + gradient.T
        square = float(squared_norm(gradient))
        length, self.mean_square = running_norm(square, self.mean_square, self.n_steps)
        gradient *= -learning_rate * self.step_size / length
        M = dropout.on_matrix(self.parameters[0] + gradient, rng)
        self.parameters = [M]
        # Each iterate counts in proportion to its number, so that the start fades.
        self.average += (M - self.average) * (2 / (self.n_steps + 1))
