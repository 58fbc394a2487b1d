"""Batches from pairs and triplets of row indices."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skdropml._common.arrays import Rows, to_numpy
from skdropml._common.batches import sample_rows, shuffled_batches
from skdropml.metric.choices import Plan
from skdropml.metric.comparisons import Pairs, Triplets
from skdropml.metric.embedding import Layers, embed
from skdropml.metric.supervision import Batch, fetch, validation_size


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


def best_threshold(
    layers: Layers, X: Rows, pairs: np.ndarray, is_similar: np.ndarray, rng: np.random.Generator
) -> float:
    """Find the distance that parts a sample of the pairs with the fewest errors."""
    chosen = sample_rows(len(pairs), 4096, rng)
    first, second = (to_numpy(embed((layers, 1), fetch(X, rows))) for rows in pairs[chosen].T)
    distances = np.linalg.norm(first - second, axis=1)
    order = np.argsort(distances)
    last_inside = np.cumsum(np.where(is_similar[chosen][order], 1, -1)).argmax()
    return float(distances[order][last_inside : last_inside + 2].mean())


class Constraints:
    """Supervision by triplets, or by pairs if ``is_similar`` is given."""

    def __init__(self, X: Rows, indices: np.ndarray, is_similar: np.ndarray | None = None) -> None:
        self.X, self._indices, self._is_similar = X, indices, is_similar
        self.size = len(indices)
        self.n_rows = min(X.shape[0], self.size)

    def _batch(self, chosen: np.ndarray) -> Batch:
        comparison = Triplets() if self._is_similar is None else Pairs(self._is_similar[chosen])
        return Batch(self.X, self._indices[chosen].T.ravel(), comparison)

    def hold_out(self, fraction: float, rng: np.random.Generator) -> Batch:
        """See :class:`Supervision`."""
        held_out = sample_rows(self.size, validation_size(fraction, self.size), rng)
        batch = self._batch(held_out)
        self._indices = np.delete(self._indices, held_out, axis=0)
        if self._is_similar is not None:
            self._is_similar = np.delete(self._is_similar, held_out)
        self.size = len(self._indices)
        return batch

    def groups(self, size: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
        """See :class:`Supervision`."""
        close = self._indices[:, :2]
        if self._is_similar is not None and self._is_similar.any():
            close = close[self._is_similar]
        close = close[sample_rows(len(close), size // 2, rng)]
        # The other rows of a few constraints show the features' ranges, where close rows agree.
        others = self._indices[sample_rows(self.size, 16, rng), -1]
        groups = np.concatenate([np.arange(close.size) // 2, len(close) + np.arange(len(others))])
        return fetch(self.X, np.concatenate([close.ravel(), others])), groups

    def batches(self, plan: Plan, rng: np.random.Generator) -> Iterator[Batch]:
        """See :class:`Supervision`."""
        while True:
            yield from map(self._batch, shuffled_batches(self.size, plan.n_anchors, rng))
