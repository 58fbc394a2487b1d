"""What training needs of classes, targets and constraints alike: batches."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol, Self

import numpy as np

from skdropml._common.arrays import Rows, as_dense_floats, as_floats, is_dask, take_rows, to_numpy
from skdropml._common.blocks import gather_rows
from skdropml._metric.preprocessing.moments import stays_sparse
from skdropml._metric.supervision.comparisons import Comparison


class Batch(NamedTuple):
    """Some rows of ``X``, and how to compare them."""

    X: Rows
    rows: np.ndarray
    comparison: Comparison


class Supervision(Protocol):
    """A source of batches. Its items are rows or constraints."""

    X: Rows

    @property
    def size(self) -> int:
        """The number of items to train on."""

    def with_rows(self, X: Rows) -> Self:
        """Take the same rows in other columns."""

    def subset(self, max_rows: int, rng: np.random.Generator) -> Self:
        """Bring a fair part into memory."""

    def dealing_order(self, rng: np.random.Generator) -> np.ndarray:
        """Shuffle the items of a subset, so that every k-th one makes a stratified fold."""

    def hold_out(
        self, items: np.ndarray, n_others: int, rng: np.random.Generator
    ) -> tuple[Self, Batch]:
        """Split into the rest, and a batch of these items with up to ``n_others`` further rows."""

    def groups(self, max_rows: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
        """Sample rows, and number them by groups that should be close."""

    def batches(self, n_anchors: int, pool_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield batches without end."""


def fetch(X: Rows, rows: np.ndarray) -> Rows:
    """Read rows in any order."""
    if not is_dask(X):
        return take_rows(X, rows)
    distinct, positions = np.unique(rows, return_inverse=True)
    return gather_rows(X, distinct)[positions]


def rows_in_memory(X: Rows, n_entries: int) -> int:
    """Tell how many rows to gather at a time. From Dask it is never most of the array."""
    width = max(X.nnz // X.shape[0], 1) if stays_sparse(X) else X.shape[1]
    most = max(min(n_entries // width, 2**14), 256)
    return min(most, max(2 * X.shape[0] // 5, 64)) if is_dask(X) else most


def fingerprints(X: Rows) -> np.ndarray:
    """Hash each of some rows that are in memory."""
    if stays_sparse(X):
        X = as_floats(X)
        parts = (np.split(part, X.indptr[1:-1]) for part in (X.data, X.indices.astype(np.int64)))
        rows = (
            values.tobytes() + columns.tobytes() for values, columns in zip(*parts, strict=True)
        )
    else:
        rows = (row.tobytes() for row in to_numpy(as_dense_floats(X)))
    digests = (hashlib.sha1(row, usedforsecurity=False).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(digests), "<u8")
