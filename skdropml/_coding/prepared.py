"""The forms of a dictionary that the kernels work on. Each is made when it is first needed."""

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import Rows
from skdropml._common.batches import slices_of
from skdropml._common.compile.simd import LINE_BYTES, aligned_empty, padded, whole_tiles
from skdropml._common.lazy import lazy
from skdropml._common.parallel.threads import WORK_PER_THREAD, Workers


class _Gram:
    """A Gram matrix, made in blocks. All threads that need it share the work, with no lock."""

    def __init__(self, unit: np.ndarray, stride: int, source: "_Gram | None") -> None:
        self._unit, self._source, (n_atoms, n_features) = unit, source, unit.shape
        self._matrix = aligned_empty((n_atoms, stride), unit.dtype)
        is_small = n_atoms**2 * n_features < 4 * WORK_PER_THREAD
        height = n_atoms if is_small else min(max(128, n_atoms // 16), 512)
        self._blocks = slices_of(n_atoms, height)[::-1]
        self._undone = set(range(len(self._blocks)))
        self._unclaimed = iter(sorted(self._undone))

    def completed(self, workers: Workers) -> np.ndarray:
        """Get the matrix."""
        if self._undone:
            workers.map(lambda _: self._fill(next(self._unclaimed, -1)), self._blocks)
            for block in self._undone.copy():  # Another thread is at it, or was interrupted.
                self._fill(block)
        return self._matrix

    def _fill(self, block: int) -> None:
        if block not in self._undone:
            return
        rows, unit = self._blocks[block], self._unit
        if self._source:
            self._source._fill(block)
            products = self._source._matrix[rows, : rows.stop]
        else:
            products = unit[rows] @ unit[: rows.stop].T
        self._matrix[rows, : rows.stop], self._matrix[rows, len(unit) :] = products, 0
        self._matrix[: rows.start, rows] = self._matrix[rows, : rows.start].T
        self._undone.discard(block)


class Prepared:
    """Unit atoms in one precision."""

    def __init__(self, unit: np.ndarray, source: "Prepared | None" = None) -> None:
        self.unit, self.dtype, self._source = unit, unit.dtype, source
        self.width = whole_tiles(len(unit), unit.dtype)
        # The extra line keeps the entries of a column out of each other's cache sets.
        self.stride = self.width + LINE_BYTES // unit.itemsize
        self.gram_bytes = len(unit) ** 2 * unit.itemsize
        # Then reading the Gram matrix beats going over the features of a support again.
        self.is_wide = len(unit) <= min(2 * unit.shape[1], 4096)

    @lazy
    def single(self) -> "Prepared":
        """The same atoms in float32."""
        return Prepared(self.unit.astype(np.float32), self)

    @lazy
    def padded(self) -> np.ndarray:
        """The atoms, aligned and with zeros up to whole tiles."""
        return padded(self.unit, whole_tiles(self.unit.shape[1], self.dtype))

    @lazy
    def transposed(self) -> np.ndarray:
        """The atoms as columns, laid out as the Gram matrix is."""
        return padded(self.unit.T, self.stride)

    @lazy
    def _columns(self) -> np.ndarray:
        return np.ascontiguousarray(self.unit.T)

    @lazy
    def _squares(self) -> np.ndarray:
        return np.square(self.transposed[:, : self.width])

    def observed_energies(self, observed: np.ndarray) -> np.ndarray:
        """Compute the squared norm of each atom's observed part, for each row."""
        energies = observed.astype(self.dtype, copy=False) @ self._squares
        energies[:, len(self.unit) :] = 1
        return energies

    @lazy
    def _gram(self) -> "_Gram":
        source = self._source
        return _Gram(self.unit, self.stride, source._gram if source and source.is_wide else None)

    def gram(self, workers: Workers) -> np.ndarray:
        """Get the Gram matrix, with zeros after its columns."""
        return self._gram.completed(workers)

    def correlate(self, X: Rows, out: np.ndarray | None = None) -> np.ndarray:
        """Multiply rows with the atoms, into a padded array."""
        n_atoms, X = len(self.unit), X.astype(self.dtype, copy=False)
        out = aligned_empty((X.shape[0], self.width), self.dtype) if out is None else out
        if sp.issparse(X):
            out[:, :n_atoms] = X @ self._columns
        else:
            np.matmul(X, self.unit.T, out=out[:, :n_atoms])
        out[:, n_atoms:] = 0
        return out
