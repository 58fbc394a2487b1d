"""Batches from rows with labels or targets, a shard at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from skdropml._common.arrays import Rows, is_dask
from skdropml._common.batches import sample_rows, slices_of, without
from skdropml._metric.supervision.base import Batch, fetch, fingerprints, rows_in_memory
from skdropml._metric.supervision.comparisons import Pool

# Labels are indexed for a shard of the rows at a time, so memory does not grow with the rows.
_SHARD_ROWS = 2**16
_FEWEST_DISTINCT = 32  # rows; fewer are the cells of a small grid, and their counts matter


class Shard(Protocol):
    """The labels of some rows, ready for sampling."""

    def complete(self, pool: np.ndarray, n_anchors: int, rng: np.random.Generator) -> np.ndarray:
        """Add to a pool the rows that its anchors cannot do without."""

    def comparison(self, pool: np.ndarray, n_anchors: int) -> Pool:
        """Tell how to compare a pool's rows."""

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """Give each of some rows the number of a group that should be close."""


class Labelling(Protocol):
    """What ``y`` means: classes or continuous targets."""

    n_rows: int  # that count

    @property
    def can_teach(self) -> bool:
        """Whether some rows should be close, and some far."""

    def require_a_lesson(self) -> None:
        """Explain why not, unless so."""

    def deal(self, y: np.ndarray, max_rows: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Deal the rows that count to shards of about ``max_rows`` or fewer."""

    def index(self, y: np.ndarray) -> Shard:
        """Prepare a shard."""


def _draw_pool(
    shard: Shard, n_rows: int, anchors: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """List the anchors, and then other rows up to ``size``."""
    pool = anchors
    if min(size, n_rows) > len(anchors):
        is_free = np.ones(n_rows, bool)
        is_free[anchors] = False
        drawn = rng.choice(n_rows, min(size, n_rows), replace=False)
        pool = np.concatenate([anchors, drawn[is_free[drawn]]])[:size]
    return shard.complete(pool, len(anchors), rng)


def _without_copies(X: Rows, y: np.ndarray) -> np.ndarray:
    """List the first of each set of equal rows. A copy would be its own perfect neighbour.

    Where equal rows often differ in ``y``, they are no copies but new cases, and all stay.
    """
    _, firsts, codes = np.unique(fingerprints(X), return_index=True, return_inverse=True)
    differs = (y != y[firsts[codes]]).reshape(len(y), -1).any(axis=1)
    is_copy = (firsts[codes] != np.arange(len(y))) & ~differs
    are_copies = differs.sum() <= 0.05 * is_copy.sum() and len(firsts) >= _FEWEST_DISTINCT
    return np.flatnonzero(~(is_copy & are_copies))


@dataclass
class LabelledRows:
    """Supervision by ``y``. See :class:`Supervision` for the methods."""

    X: Rows
    y: np.ndarray
    labelling: Labelling
    size: int
    held_out: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def _shards(
        self, max_rows: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, Shard]]:
        while True:
            for dealt in self.labelling.deal(self.y, max_rows, rng):
                if len(rows := np.asarray(without(dealt, self.held_out))):
                    shard = self.labelling.index(self.y[rows])
                    yield rows, shard
            while len(rows) == self.size:
                yield rows, shard

    def with_rows(self, X: Rows) -> Self:
        return replace(self, X=X)

    def subset(self, max_rows: int, rng: np.random.Generator) -> Self:
        rows = next(self._shards(max_rows, rng))[0]
        X, y = fetch(self.X, rows), self.y[rows]
        if len(kept := _without_copies(X, y)) < len(y):
            X, y = fetch(X, kept), y[kept]
        return type(self)(X, y, self.labelling, len(y))

    def dealing_order(self, rng: np.random.Generator) -> np.ndarray:
        order = rng.permutation(self.size)
        return order[np.argsort(self.labelling.index(self.y).groups(order), kind="stable")]

    def hold_out(
        self, items: np.ndarray, n_others: int, rng: np.random.Generator
    ) -> tuple[Self, Batch]:
        rows, shard = next(self._shards(_SHARD_ROWS, rng))
        # Of a set that is larger than a shard, the shard's rows in proportion take their place.
        anchors = items if len(rows) == self.size else np.unique(items * len(rows) // self.size)
        pool = _draw_pool(shard, len(rows), anchors, len(anchors) + n_others, rng)
        rest = replace(self, size=self.size - len(anchors), held_out=np.sort(rows[anchors]))
        return rest, Batch(self.X, rows[pool], shard.comparison(pool, len(anchors)))

    def groups(self, max_rows: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
        rows, shard = next(self._shards(_SHARD_ROWS, rng))
        anchors = sample_rows(len(rows), max_rows // 2, rng)
        chosen = np.sort(_draw_pool(shard, len(rows), anchors, max_rows, rng))
        return fetch(self.X, rows[chosen]), shard.groups(chosen)

    def batches(self, n_anchors: int, pool_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        is_remote = is_dask(self.X)
        for rows, shard in self._shards(
            rows_in_memory(self.X, 2**22) if is_remote else _SHARD_ROWS, rng
        ):
            source, local = (
                (fetch(self.X, rows), np.arange(len(rows))) if is_remote else (self.X, rows)
            )
            order = rng.permutation(len(rows))
            for part in slices_of(len(rows), n_anchors):
                pool = _draw_pool(shard, len(rows), order[part], max(pool_size, 2), rng)
                yield Batch(source, local[pool], shard.comparison(pool, len(order[part])))
