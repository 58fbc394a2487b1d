"""Batches from class labels."""

from collections.abc import Iterator

import numpy as np

from skdropml._common.arrays import Rows, is_dask
from skdropml._common.batches import sample_rows, shuffled_batches, slices_of, without
from skdropml.metric.choices import Plan
from skdropml.metric.comparisons import Pool
from skdropml.metric.labels import number_by_appearance
from skdropml.metric.supervision import MAX_VALIDATION_SIZE, Batch, fetch, validation_size

# Labels are indexed for a shard of the rows at a time, so memory does not grow with the rows.
_SHARD_ROWS = 2**16
_GATHERED_ENTRIES = 2**22


class _ClassIndex:
    """Finds classmates among some labelled rows."""

    def __init__(self, labels: np.ndarray) -> None:
        self.codes = number_by_appearance(labels)
        self._sizes = np.bincount(self.codes)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._by_class = np.argsort(self.codes, kind="stable")
        self._ranks = np.argsort(self._by_class) - self._starts[self.codes]

    def classmates(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw another row of each row's class, or the row itself if it is alone."""
        codes = self.codes[rows]
        shifts = rng.integers(1, np.maximum(self._sizes[codes], 2))
        return self._by_class[
            self._starts[codes] + (self._ranks[rows] + shifts) % self._sizes[codes]
        ]

    def pool(self, anchors: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """List the anchors, other rows up to ``size``, and classmates for anchors with none."""
        n_rows, rows = len(self.codes), anchors
        if min(size, n_rows) > len(anchors):
            is_free = np.ones(n_rows, bool)
            is_free[anchors] = False
            drawn = rng.choice(n_rows, min(size, n_rows), replace=False)
            rows = np.concatenate([anchors, drawn[is_free[drawn]]])[:size]
        is_alone = np.bincount(self.codes[rows])[self.codes[anchors]] == 1
        if not is_alone.any():
            return rows
        lonely = anchors[is_alone]
        mates = self.classmates(lonely, rng)
        return np.concatenate([rows, mates[mates != lonely]])


class ClassLabels:
    """Supervision by class labels."""

    def __init__(self, X: Rows, y: np.ndarray) -> None:
        self.X, self._y = X, y
        self.size = self.n_rows = len(y)
        self._held_out = np.empty(0, int)
        self._shard_size = _SHARD_ROWS
        if is_dask(X):
            # A shard is brought to the client, so it is small, and never most of the array.
            self._shard_size = max(min(_GATHERED_ENTRIES // X.shape[1], 2**14, -(-len(y) // 2)), 8)

    def _shards(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, _ClassIndex]]:
        while True:
            for shard in shuffled_batches(len(self._y), self._shard_size, rng):
                rows = np.asarray(without(shard, self._held_out))
                current = rows, _ClassIndex(self._y[rows])
                yield current
            while len(self._y) <= self._shard_size:
                yield current

    def hold_out(self, fraction: float, rng: np.random.Generator) -> Batch:
        """See :class:`Supervision`."""
        held_out = sample_rows(self.size, validation_size(fraction, self.size), rng)
        self._held_out, self.size = held_out, self.size - len(held_out)
        others = next(self._shards(rng))[0]
        rows = np.concatenate(
            [held_out, others[sample_rows(len(others), MAX_VALIDATION_SIZE, rng)]]
        )
        pool = Pool(number_by_appearance(self._y[rows]), len(held_out))
        return Batch(fetch(self.X, rows), np.arange(len(rows)), pool)

    def groups(self, size: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
        """See :class:`Supervision`."""
        rows, index = next(self._shards(rng))
        chosen = index.pool(sample_rows(len(rows), size // 2, rng), size, rng)
        chosen = rows[np.sort(chosen)]
        return fetch(self.X, chosen), number_by_appearance(self._y[chosen])

    def batches(self, plan: Plan, rng: np.random.Generator) -> Iterator[Batch]:
        """See :class:`Supervision`."""
        for rows, index in self._shards(rng):
            source, rows = (
                (fetch(self.X, rows), np.arange(len(rows))) if is_dask(self.X) else (self.X, rows)
            )
            order = rng.permutation(len(rows))
            for part in slices_of(len(rows), plan.n_anchors):
                anchors = order[part]
                pool = index.pool(anchors, max(plan.pool_size, 2), rng)
                yield Batch(source, rows[pool], Pool(index.codes[pool], len(anchors)))
