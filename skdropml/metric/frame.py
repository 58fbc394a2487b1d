"""The coordinates in which training happens, measured on a sample of the rows.

They make training independent of each feature's unit and offset. Results are given back in
the user's coordinates.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from skdropml._common.arrays import (
    Array,
    Rows,
    as_dense_floats,
    as_floats,
    move_to,
    scale_columns,
)
from skdropml._common.threads import Workers

# Wider data stays sparse in a batch, and gets no d×d array by default.
MAX_NARROW_FEATURES = 2048
_DAMPED_DIRECTIONS = 64
_SPAN_SHARE = 0.1
_RELEVANCE_POWER = 0.375


def stays_sparse(X: Rows) -> bool:
    """Tell whether batches of ``X`` are too wide to be made dense."""
    return sp.issparse(X) and X.shape[1] > MAX_NARROW_FEATURES


@dataclass
class Frame:
    """z = (x - center)·scale, and a preconditioner I - basis·diag(damping)·basisᵀ."""

    center: Array
    scale: Array
    basis: Array
    damping: Array

    def apply(self, X: Rows) -> Rows:
        """Convert a batch to these coordinates. A wide sparse one is not centred."""
        if stays_sparse(X):
            return scale_columns(as_floats(X), self.scale).astype(self.basis.dtype)
        X = as_dense_floats(X)
        Z = X - move_to(self.center, X, X.dtype)
        Z *= move_to(self.scale, X, X.dtype)
        return move_to(Z, X, self.basis.dtype)

    def beside(self, like: Rows) -> "Frame":
        """Move the preconditioner to the library and the device of ``like``."""
        return replace(self, basis=move_to(self.basis, like), damping=move_to(self.damping, like))

    def precondition(self, gradient: Array, workers: Workers) -> Array:
        """Damp a gradient, in place, along the directions in which classes spread most.

        Those would otherwise dictate the step size for all. Unlike whitening the starting point,
        this does not blow up the directions that are mere noise.
        """
        along = workers.matmul(self.basis.T, gradient)
        gradient -= workers.matmul(self.basis * self.damping, along)
        return gradient


class Sample:
    """Rows on the host, with the groups that should be close: classes, or similar pairs."""

    def __init__(self, X: Rows, groups: np.ndarray, dtype: type) -> None:
        self.dtype = dtype  # of training
        is_wide = stays_sparse(X)
        self.X = (as_floats(X) if is_wide else as_dense_floats(X)).astype(float)
        self.center = np.zeros(X.shape[1])
        n_rows, self.n_groups = len(groups), groups.max() + 1
        self._sizes = np.bincount(groups)
        self._members = sp.csr_array((np.ones(n_rows), (groups, np.arange(n_rows))))
        self._averager = sp.csr_array(self._members / self._sizes[:, None])
        self.spans = _dense(self.X.max(axis=0)) - _dense(self.X.min(axis=0))
        if not is_wide:
            self.center = self.X.mean(axis=0)
            self.X -= self.center
        # In units of its span, no feature's square overflows or vanishes.
        self.is_varying = self.spans > 0
        self.spans[~self.is_varying] = (
            np.median(self.spans[self.is_varying]) if self.is_varying.any() else 1
        )
        self.X = scale_columns(self.X, self.is_varying / self.spans)

    def variances(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each feature's variance, and the share of it that lies between the groups."""
        n_rows = self.X.shape[0]
        offset = self.X.sum(axis=0) ** 2 / n_rows
        total = np.maximum((self.X * self.X).sum(axis=0) - offset, 0)
        means = self._averager @ self.X
        between = np.maximum(self._sizes @ (means * means) - offset, 0)
        return total / n_rows, between / np.maximum(total, 1e-30)

    def scatters(self, scale: np.ndarray) -> tuple[LinearOperator, LinearOperator]:
        """Get the within- and the between-group covariance of the scaled rows, as operators."""
        Z = aslinearoperator(scale_columns(self.X, scale * self.spans).astype(self.dtype))
        averager, members = self._averager.astype(self.dtype), self._members.astype(self.dtype)

        def covariance(part: Any) -> LinearOperator:
            def multiply(vectors: np.ndarray) -> np.ndarray:
                rows = Z @ vectors
                return Z.T @ part(rows, members.T @ (averager @ rows)) / Z.shape[0]

            return LinearOperator((Z.shape[1],) * 2, multiply, matmat=multiply, dtype=self.dtype)

        within = covariance(lambda rows, means: rows - means)
        return within, covariance(lambda rows, means: means - rows.mean(axis=0))


def _dense(vector: Any) -> np.ndarray:
    return vector.toarray().ravel() if sp.issparse(vector) else vector


def leading_directions(
    operator: LinearOperator, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the largest eigenvalues of a covariance, and their vectors as columns."""
    size = operator.shape[0]
    basis = rng.standard_normal((size, min(count + 8, size))).astype(operator.dtype)
    for _ in range(2):
        basis = np.linalg.qr(operator @ basis)[0]
    values, vectors = np.linalg.eigh((basis.T @ (operator @ basis)).astype(float))
    vectors = (basis @ vectors)[:, ::-1][:, :count]
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    return values[::-1][:count].clip(0), (vectors * signs).astype(operator.dtype)


def measure_frame(sample: Sample, rng: np.random.Generator) -> Frame:
    """Standardise the features, and favour those that tell the groups apart."""
    n_rows = sample.X.shape[0]
    variances, separations = sample.variances()
    # A share of the span keeps a feature that is nearly always the same from being blown up.
    if sp.issparse(sample.X):
        # In text and the like all features are rare, and a rare one can never show much evidence.
        scale = 1 / (np.sqrt(variances) + _SPAN_SHARE / 10)
    else:
        chance = (sample.n_groups - 1) / max(n_rows - 1, 1)
        standard_error = np.sqrt(2 * sample.n_groups) / n_rows
        evidence = np.maximum(separations - chance, 0) + standard_error
        # Features that matter only together show no evidence, so none is switched off.
        relevance = (evidence + 0.3 * evidence.mean()) ** _RELEVANCE_POWER
        scale = relevance / (np.sqrt(variances) + _SPAN_SHARE)
    scale /= np.sqrt(np.mean(variances * scale**2)) or 1.0
    mean_within = np.mean(variances * scale**2 * (1 - separations))
    scale /= sample.spans
    spreads, basis = leading_directions(sample.scatters(scale)[0], _DAMPED_DIRECTIONS, rng)
    spreads += max(0.1 * mean_within, 1e-3)
    damping = 1 - np.sqrt(spreads[-1] / spreads)
    return Frame(sample.center, scale, basis, damping.astype(sample.dtype))
