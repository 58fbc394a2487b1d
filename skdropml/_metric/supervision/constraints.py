"""Batches from pairs, triplets and quadruplets of row indices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skdropml._common.arrays import Rows, is_dask, to_numpy
from skdropml._common.batches import sample_rows, shuffled_batches
from skdropml._metric.supervision.base import Batch, fetch
from skdropml._metric.supervision.comparisons import Listed, Pairs, Quadruplets, Triplets


def check_indices(indices: Any, name: str, width: int, n_rows: int) -> np.ndarray:
    """Check a table of row indices."""
    indices = to_numpy(indices)
    if indices.ndim != 2 or indices.shape[1] != width or not len(indices):
        raise ValueError(
            f"{name} must hold row indices of X, in shape (n_{name}, {width}) with at least one "
            f"row; got shape {indices.shape}."
        )
    if indices.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer row indices; got dtype {indices.dtype}.")
    if indices.min() < 0 or indices.max() >= n_rows:
        worst = indices.min() if indices.min() < 0 else indices.max()
        raise ValueError(f"{name} has the index {worst}, out of range for X with {n_rows} rows.")
    return indices.astype(np.intp, copy=False)


def check_similar(similar: Any, n_pairs: int) -> np.ndarray:
    """Read pair labels that are Booleans, 1 and 0, or 1 and -1."""
    similar = to_numpy(similar)
    if similar.shape != (n_pairs,):
        raise ValueError(f"similar must have shape ({n_pairs},), like pairs; got {similar.shape}.")
    if set(similar.tolist()) not in ({0, 1}, {-1, 1}):
        raise ValueError(
            "similar must mark both similar and dissimilar pairs, as True and False, 1 and 0, "
            "or 1 and -1."
        )
    return similar == 1


def best_threshold(distances: np.ndarray, is_similar: np.ndarray) -> float:
    """Find the distance that parts some pairs with the fewest errors."""
    order = np.argsort(distances)
    last_inside = np.cumsum(np.where(is_similar[order], 1, -1)).argmax()
    return float(distances[order][last_inside : last_inside + 2].mean())


@dataclass
class Constraints:
    """Supervision by a table of indices. See :class:`Supervision` for the methods."""

    X: Rows
    indices: np.ndarray
    is_similar: np.ndarray | None = None  # for pairs

    @property
    def size(self) -> int:
        return len(self.indices)

    def _select(self, items: np.ndarray) -> Self:
        is_similar = None if self.is_similar is None else self.is_similar[items]
        return replace(self, indices=self.indices[items], is_similar=is_similar)

    def batch(self, items: np.ndarray) -> Batch:
        """Make the batch of some constraints."""
        comparison: Listed = Triplets() if self.indices.shape[1] == 3 else Quadruplets()
        if self.is_similar is not None:
            comparison = Pairs(self.is_similar[items])
        return Batch(self.X, self.indices[items].T.ravel(), comparison)

    def with_rows(self, X: Rows) -> Self:
        return replace(self, X=X)

    def subset(self, max_rows: int, rng: np.random.Generator) -> Self:
        part = self
        if self.X.shape[0] > max_rows * (1 + is_dask(self.X)):
            part = self._select(sample_rows(self.size, max_rows // self.indices.shape[1], rng))
        rows, indices = np.unique(part.indices, return_inverse=True)
        return replace(part, X=fetch(self.X, rows), indices=indices.reshape(part.indices.shape))

    def dealing_order(self, rng: np.random.Generator) -> np.ndarray:
        order = rng.permutation(self.size)
        if self.is_similar is None:
            return order
        return order[np.argsort(self.is_similar[order], kind="stable")]

    def hold_out(
        self, items: np.ndarray, n_others: int, rng: np.random.Generator
    ) -> tuple[Self, Batch]:
        # A pair that training also sees, in another constraint, would say nothing of new ones.
        keys = np.sort(self.indices[:, :2], axis=1) @ [self.X.shape[0], 1]
        rest = np.flatnonzero(~np.isin(keys, keys[items]))
        rest = rest if len(rest) else np.setdiff1d(np.arange(self.size), items)
        return self._select(rest), self.batch(items)

    def groups(self, max_rows: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
        close = self.indices[:, :2]
        if self.is_similar is not None and self.is_similar.any():
            close = close[self.is_similar]
        close = close[sample_rows(len(close), max_rows // 2, rng)]
        # The other rows of a few constraints show the features' ranges, where close rows agree.
        others = self.indices[sample_rows(self.size, 16, rng), -1]
        groups = np.concatenate([np.arange(close.size) // 2, len(close) + np.arange(len(others))])
        return fetch(self.X, np.concatenate([close.ravel(), others])), groups

    def batches(self, n_anchors: int, pool_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        while True:
            yield from map(self.batch, shuffled_batches(self.size, n_anchors, rng))
