"""Continuous targets, one or several."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skdropml._common.batches import shuffled_batches
from skdropml._metric.preprocessing.moments import measure_moments
from skdropml._metric.supervision.comparisons import Pool
from skdropml._metric.supervision.labels import number_by_appearance

_N_GROUPS = 8


class Targets:
    """A :class:`Labelling` by numbers. Each target is standardised, with wild values cut off."""

    def __init__(self, y: np.ndarray) -> None:
        table, self.n_rows = y.reshape(len(y), -1), len(y)
        self._moments = measure_moments(table, table[:: -(-len(y) // 4096)])

    @property
    def can_teach(self) -> bool:
        """Whether some rows should be close, and some far."""
        return self.n_rows > 2 and bool(self._moments.deviation.any())

    def require_a_lesson(self) -> None:
        if self.n_rows < 3:
            raise ValueError(f"A metric needs at least three rows; got n_samples={self.n_rows}.")
        if not self.can_teach:
            raise ValueError("y is constant, and a metric needs one that varies.")

    def deal(self, y: np.ndarray, max_rows: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return shuffled_batches(len(y), max_rows, rng)

    def standardize(self, y: np.ndarray) -> np.ndarray:
        """Make a table whose variances sum to one."""
        mean, deviation, low, high, _ = self._moments
        scale = np.where(deviation > 0, deviation, 1) * np.sqrt(len(mean))
        return (y.reshape(len(y), -1).clip(low, high) - mean) / scale

    def index(self, y: np.ndarray) -> "_TargetTable":
        return _TargetTable(self.standardize(y))


class _TargetTable(NamedTuple):
    """A :class:`Shard` of standardised targets."""

    targets: np.ndarray

    def complete(self, pool: np.ndarray, n_anchors: int, rng: np.random.Generator) -> np.ndarray:
        return pool

    def comparison(self, pool: np.ndarray, n_anchors: int) -> Pool:
        return Pool(self.targets[pool], n_anchors)

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """Group the rows by the nearest of a few typical targets."""
        targets = self.targets[rows]
        count = min(_N_GROUPS * min(targets.shape[1], 4), max(len(rows) // 4, 2))
        ranks = ((np.arange(count) + 0.5) / count * len(rows)).astype(int)
        centers = targets[np.argsort(targets[:, 0], kind="stable")[ranks]]
        nearest = (np.square(centers).sum(axis=1) - 2 * targets @ centers.T).argmin(axis=1)
        return number_by_appearance(nearest)
