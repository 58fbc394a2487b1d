"""Powers of a covariance's inverse, from its leading directions alone."""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator

from skdropml._common.arrays import Array, Rows, move_to
from skdropml._common.parallel.threads import Workers
from skdropml._common.persistence import record


def with_fixed_signs(columns: np.ndarray) -> np.ndarray:
    """Make each column's largest entry positive."""
    peaks = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    return np.where(peaks < 0, -columns, columns)


def leading_directions(
    operator: LinearOperator, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the largest eigenvalues of a covariance, and their vectors as columns.

    This is the randomised subspace iteration of Halko, Martinsson and Tropp (2011).
    """
    size = operator.shape[0]
    basis = np.eye(size, min(count + 8, size), dtype=operator.dtype)
    if count + 8 < size:
        basis = rng.standard_normal(basis.shape).astype(operator.dtype)
        for _ in range(2):
            # NumPy's would work in float64, several times more slowly.
            basis = scipy.linalg.qr(operator @ basis, mode="economic", check_finite=False)[0]
    values, vectors = np.linalg.eigh((basis.T @ (operator @ basis)).astype(float))
    vectors = with_fixed_signs(basis @ vectors[:, ::-1][:, :count].astype(basis.dtype))
    return values[::-1][:count].clip(0), vectors


@record("metric.Whitener")
class Whitener(NamedTuple):
    """The matrix I - basis·diag(damping)·basisᵀ, which shrinks the directions of large spread."""

    basis: Array
    damping: Array

    @classmethod
    def of(cls, variances: np.ndarray, basis: np.ndarray, power: float) -> Self:
        """Divide each direction by a power of its variance, and all others by that of the last."""
        return cls(basis, (1 - (variances[-1] / variances) ** power).astype(basis.dtype))

    def moved_to(self, like: Rows, dtype: object = None) -> "Whitener":
        """Copy it to the library and the device of ``like``."""
        return Whitener(*(move_to(part, like, dtype) for part in self))

    def apply(self, columns: Array, workers: Workers) -> Array:
        """Multiply some columns by the matrix."""
        along = workers.matmul(self.basis.T, columns)
        return columns - workers.matmul(self.basis, self.damping[:, None] * along)
