"""Statistics of a sample of the rows, which need no d×d array."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from skdropml._common.algebra import scale_columns
from skdropml._common.arrays import Rows, as_dense_floats, as_floats
from skdropml._common.lazy import lazy

# Wider data stays sparse in a batch, and gets no d×d array by default.
MAX_NARROW_FEATURES = 2048
# A value is wild if it lies this many times the usual range away from the median.
_WILD_RANGES = 30


def stays_sparse(X: Rows) -> bool:
    """Tell whether batches of ``X`` are too wide to be made dense."""
    return sp.issparse(X) and X.shape[1] > MAX_NARROW_FEATURES


def _tame(X: np.ndarray) -> None:
    """Replace wild values by the median: one stray -9999 must not set its feature's scale."""
    ranked = np.sort(X[:: max(len(X) // 512, 1)].T)
    margin = max(ranked.shape[1] // 100, int(ranked.shape[1] >= 20))
    low, middle, high = (ranked[:, i] for i in (margin, ranked.shape[1] // 2, -1 - margin))
    reach = np.where(high > low, _WILD_RANGES * (high - low), np.inf)
    np.copyto(X, middle, where=(X > middle + reach) | (X < middle - reach))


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
        if not is_wide:
            _tame(self.X)
        self.spans = _dense(self.X.max(axis=0)) - _dense(self.X.min(axis=0))
        if not is_wide:
            self.center = self.X.mean(axis=0)
            self.X -= self.center
        # In units of its span, no feature's square overflows or vanishes.
        is_varying = self.spans > 0
        self.spans[~is_varying] = np.median(self.spans[is_varying]) if is_varying.any() else 1
        self.X = scale_columns(self.X, is_varying / self.spans)

    def variances(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each feature's variance, and the share of it that lies between the groups."""
        n_rows = self.X.shape[0]
        offset = self.X.sum(axis=0) ** 2 / n_rows
        total = np.maximum((self.X * self.X).sum(axis=0) - offset, 0)
        means = self._averager @ self.X
        between = np.maximum(self._sizes @ (means * means) - offset, 0)
        return total / n_rows, between / np.maximum(total, 1e-30)

    def covariance(self, scale: np.ndarray, within: float, between: float) -> LinearOperator:
        """Get a weighted sum of the scaled rows' covariances within and between the groups."""
        scale = (scale * self.spans).astype(self.dtype)[:, None]
        X, averager, members = self._in_training_precision

        def multiply(vectors: np.ndarray) -> np.ndarray:
            rows = X @ (scale * vectors)
            means = members.T @ (averager @ rows)
            mixed = within * (rows - means) + between * (means - rows.mean(axis=0))
            return scale * (X.T @ mixed) / len(rows)

        return LinearOperator((len(scale),) * 2, multiply, matmat=multiply, dtype=self.dtype)

    @lazy
    def _in_training_precision(self) -> list[Rows]:
        return [part.astype(self.dtype) for part in (self.X, self._averager, self._members)]


def _dense(vector: Any) -> np.ndarray:
    return vector.toarray().ravel() if sp.issparse(vector) else vector


def leading_directions(
    operator: LinearOperator, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the largest eigenvalues of a covariance, and their vectors as columns."""
    size = operator.shape[0]
    basis = rng.standard_normal((size, min(count + 8, size))).astype(operator.dtype)
    for _ in range(2):
        # NumPy's would work in float64, several times more slowly.
        basis = scipy.linalg.qr(operator @ basis, mode="economic", check_finite=False)[0]
    values, vectors = np.linalg.eigh((basis.T @ (operator @ basis)).astype(float))
    vectors = (basis @ vectors)[:, ::-1][:, :count]
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    return values[::-1][:count].clip(0), (vectors * signs).astype(operator.dtype)
