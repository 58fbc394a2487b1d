"""The rows that a stream remembers: the latest distinct ones, balanced over the classes."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import Rows, as_dense_floats, as_floats, to_numpy
from skdropml._common.blocks import stack
from skdropml._common.persistence import record
from skdropml._metric.preprocessing.moments import stays_sparse
from skdropml._metric.supervision.base import fingerprints
from skdropml._metric.supervision.labels import number_by_appearance


@record("metric.Reservoir")
class Reservoir(NamedTuple):
    """Rows on the host, the oldest first. It is never changed in place."""

    X: Rows
    y: np.ndarray
    fingerprints: np.ndarray
    # Adding rows copies all the others, so a trickle of them gathers here first.
    waiting: "Reservoir | None" = None

    @classmethod
    def of(cls, X: Rows, y: np.ndarray) -> "Reservoir":
        """Hold a chunk."""
        X = as_floats(X) if stays_sparse(X) else to_numpy(as_dense_floats(X))
        return cls(X, y, fingerprints(X))

    def emptied(self) -> "Reservoir":
        """Make a reservoir for rows like these, with none in it."""
        return Reservoir(self.X[:0], self.y[:0], self.fingerprints[:0])

    def with_waiting(self, new: "Reservoir", capacity: int, has_classes: bool) -> "Reservoir":
        """Set rows aside until the next :meth:`extended`."""
        return self._replace(
            waiting=self.waiting.extended(new, capacity, has_classes) if self.waiting else new
        )

    def extended(self, new: "Reservoir", capacity: int, has_classes: bool) -> "Reservoir":
        """Add the waiting rows and new ones, and let the largest classes give up their oldest."""
        if self.waiting:
            new = self.waiting.extended(new, capacity, has_classes)
        y = np.concatenate([self.y, new.y])[::-1]
        hashes = np.concatenate([self.fingerprints, new.fingerprints])[::-1]
        codes = number_by_appearance(y) if has_classes else np.zeros(len(y), int)
        # A row that comes round again would be its own nearest neighbour, and teach nothing.
        keys = hashes + codes.astype(np.uint64)
        kept = np.sort(np.unique(keys, return_index=True)[1])
        if len(kept) > capacity:
            kept = kept[np.argsort(codes[kept], kind="stable")]
            ages = np.arange(len(kept)) - np.searchsorted(codes[kept], codes[kept])
            # With too many classes for all, recent ones keep two rows and old ones none.
            kept = np.sort(kept[np.argsort(np.maximum(ages, 1), kind="stable")[:capacity]])
        kept = kept[::-1]
        is_sparse = sp.issparse(self.X) or sp.issparse(new.X)
        X = stack(*(sp.csr_array(part) if is_sparse else part for part in (self.X, new.X)))
        return Reservoir(X[len(y) - 1 - kept], y[kept], hashes[kept])
