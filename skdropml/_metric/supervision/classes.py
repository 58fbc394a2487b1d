"""Class labels: which rows count, and where their classmates are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skdropml._common.batches import slices_of
from skdropml._metric.supervision.comparisons import Pool
from skdropml._metric.supervision.labels import count_classes, number_by_appearance, weigh_classes

# A class is cut into parts of at least about so many rows, each of which stays in one shard.
_FEWEST_TOGETHER = 8


class Classes:
    """A :class:`Labelling` by classes. Those of weight zero do not count."""

    def __init__(self, y: np.ndarray, class_weight: Any) -> None:
        self.classes, self.counts = count_classes(y)
        weights = weigh_classes(class_weight, self.classes, self.counts)
        self.is_counted = weights > 0
        self.n_rows = int(self.counts @ self.is_counted)
        self._weights = weights * self.n_rows / (weights @ self.counts or 1)

    @property
    def can_teach(self) -> bool:
        """Whether some rows should be close, and some far."""
        return 1 < int(self.is_counted.sum()) < self.n_rows

    def require_a_lesson(self) -> None:
        if np.count_nonzero(self.is_counted) < 2:
            raise ValueError("y has only one class that counts, and a metric needs at least two.")
        if not self.can_teach:
            raise ValueError(
                "Every label in y is different, so no rows should be close. If they are "
                "quantities, set target='continuous', or use SoftNeighborsRegressor."
            )

    def deal(self, y: np.ndarray, max_rows: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        n_shards = -(-min(self.n_rows, len(y)) // max_rows)
        n_parts = np.clip(self.counts // _FEWEST_TOGETHER, 1, n_shards)
        seed = int(rng.integers(2**32))
        firsts = np.random.default_rng(seed).integers(n_shards, size=len(n_parts))
        for shard in range(n_shards):
            same_draws, found = np.random.default_rng([seed, 1]), []
            for rows in slices_of(len(y), 2**16):
                codes = np.searchsorted(self.classes, y[rows])
                shards = (firsts[codes] + same_draws.integers(n_parts[codes])) % n_shards
                found.append(
                    rows.start + np.flatnonzero((shards == shard) & self.is_counted[codes])
                )
            yield np.concatenate(found)

    def index(self, y: np.ndarray) -> "_ClassIndex":
        weights = self._weights[np.searchsorted(self.classes, y)]
        return _ClassIndex(number_by_appearance(y), None if np.ptp(weights) == 0 else weights)


class _ClassIndex:
    """A :class:`Shard` that finds classmates."""

    def __init__(self, codes: np.ndarray, weights: np.ndarray | None) -> None:
        self._codes, self._weights = codes, weights
        self._sizes = np.bincount(codes)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._by_class = np.argsort(codes, kind="stable")
        self._ranks = np.argsort(self._by_class) - self._starts[codes]

    def complete(self, pool: np.ndarray, n_anchors: int, rng: np.random.Generator) -> np.ndarray:
        codes = self._codes[pool]
        is_alone = (np.bincount(codes)[codes] == 1) & (self._sizes[codes] > 1)
        if not len(lonely := np.flatnonzero(is_alone[:n_anchors])):
            return pool
        sizes = self._sizes[codes[lonely]]
        ranks = (self._ranks[pool[lonely]] + rng.integers(1, sizes)) % sizes
        return np.concatenate([pool, self._by_class[self._starts[codes[lonely]] + ranks]])

    def comparison(self, pool: np.ndarray, n_anchors: int) -> Pool:
        codes = self._codes[pool]
        weights = None if self._weights is None else self._weights[pool[:n_anchors]]
        return Pool(codes, n_anchors, weights, self._sizes[codes[:n_anchors]] / self._sizes.max())

    def groups(self, rows: np.ndarray) -> np.ndarray:
        return number_by_appearance(self._codes[rows])
