"""Telling classes from quantities, for ``target="auto"``."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from skdropml._common.algebra import column_quantiles
from skdropml._common.arrays import Rows, as_dense_floats, to_numpy
from skdropml._common.batches import sample_rows
from skdropml._metric.initialization import ridge_regression
from skdropml._metric.preprocessing.moments import stays_sparse
from skdropml._metric.supervision.base import fetch, rows_in_memory
from skdropml._metric.supervision.labels import count_classes, is_fractional
from skdropml._metric.whitening import leading_directions

# So few whole numbers make good classes, even if they are counts.
_FEW_CLASSES = 20


def choose_target(target: str, X: Rows, y: np.ndarray, *, is_complete: bool) -> str:
    """Settle the parameter. ``is_complete`` is false in a stream, where classmates may yet come."""
    is_numeric = y.dtype.kind in "biuf"
    if target == "continuous" and not is_numeric:
        raise ValueError("target='continuous' needs numbers in y.")
    if target == "classes" and is_fractional(y):
        raise ValueError(
            "Unknown label type: continuous. With target='classes', y must hold labels."
        )
    if target != "auto":
        return target
    if is_fractional(y):
        return "continuous"
    if not is_numeric or len((counted := count_classes(y))[0]) <= _FEW_CLASSES:
        return "classes"
    values, counts = counted
    # Class numbers come without gaps and without thin tails. Quantities seldom do.
    is_numbering = (
        np.ptp(values.astype(float)) < len(values) and counts.min() > np.median(counts) / 8
    )
    chance = 4 / len(values)
    if _order_r2(X, y) > (0.8 if is_numbering else 0.15 + chance):
        return "continuous"
    if is_complete and np.sum(counts == 1) > len(y) / 2:
        raise ValueError(
            f"y has {len(values):,} different values in {len(y):,} rows, and it is unclear whether "
            "they are classes or quantities. Set target='classes' or target='continuous'."
        )
    return "classes"


def _order_r2(X: Rows, y: np.ndarray) -> float:
    """Measure how well the mean row of a value predicts its rank. For names it does not."""
    rng = np.random.default_rng(0)
    rows = sample_rows(len(y), rows_in_memory(X, 2**21), rng)
    _, codes, counts = np.unique(y[rows], return_inverse=True, return_counts=True)
    Z = fetch(X, rows)
    if not stays_sparse(Z):
        Z = to_numpy(as_dense_floats(Z))
        low, middle, high = column_quantiles(Z, 0.02, 0.5, 0.98)
        Z = np.nan_to_num((Z.clip(low, high) - middle) / np.where(high > low, high - low, 1))
        Z = np.hstack([Z, np.abs(Z)])  # The second half sees a dependence that is U-shaped.
        Z = (Z - Z.mean(axis=0)) / (Z.std(axis=0) + 0.01)
    means = aslinearoperator(sp.csr_array((1 / counts[codes], (codes, np.arange(len(rows))))) @ Z)
    points = means @ leading_directions(means.T @ means, 64, rng)[1]
    points -= points.mean(axis=0)
    ranks = np.linspace(-1, 1, len(counts))[:, None]
    return ridge_regression(points / (points.std() or 1), ranks)[1]
