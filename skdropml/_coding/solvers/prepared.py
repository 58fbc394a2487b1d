"""The forms of a dictionary that the kernels work on. Each is made when it is first needed."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.kernels.state import Problem
from skdropml._coding.settings import Settings
from skdropml._common.arrays import Rows
from skdropml._common.batches import slices_of
from skdropml._common.compile.simd import LINE_BYTES, aligned_empty, padded, whole_tiles
from skdropml._common.lazy import lazy
from skdropml._common.parallel.threads import WORK_PER_THREAD, Workers

MAX_GRAM_BYTES = 2**28
# Smaller pivots of the Cholesky factor are not trusted, by the bytes of a screening float.
_MIN_PIVOTS = {4: 2.4e-4, 8: 1e-10}
# Rows that need care get this L2 penalty, which is below what their optimality conditions show. It
# keeps coefficients small enough to survive rounding, to float32 too.
_RIDGE = 6e-14


class Prepared:
    """Unit atoms in one precision."""

    def __init__(self, unit: np.ndarray, source: "Prepared | None" = None) -> None:
        self.unit, self.dtype, self._source = unit, unit.dtype, source
        self.width = whole_tiles(len(unit), unit.dtype)
        self.can_have_gram = len(unit) ** 2 * unit.itemsize <= MAX_GRAM_BYTES
        self._gram: np.ndarray | None = None

    @lazy
    def single(self) -> "Prepared":
        """The same atoms in float32."""
        return Prepared(self.unit.astype(np.float32), self)

    @lazy
    def padded(self) -> np.ndarray:
        """The atoms, aligned and with zeros up to whole tiles."""
        return padded(self.unit, whole_tiles(self.unit.shape[1], self.dtype))

    @lazy
    def _transposed(self) -> np.ndarray:
        return np.ascontiguousarray(self.unit.T)

    @lazy
    def squares(self) -> np.ndarray:
        """The squares of the atoms' entries."""
        return np.square(self.unit)

    def gram(self, workers: Workers) -> np.ndarray:
        """Get the Gram matrix, or one with no rows if it would be too large."""
        if self._gram is None:
            self._gram = (
                self._make_gram(workers) if self.can_have_gram else np.empty((0, 0), self.dtype)
            )
        return self._gram

    def _make_gram(self, workers: Workers) -> np.ndarray:
        unit, (n_atoms, n_features) = self.unit, self.unit.shape
        # The extra line keeps the entries of a column out of each other's cache sets.
        gram = aligned_empty((n_atoms, self.width + LINE_BYTES // unit.itemsize), self.dtype)
        gram[:, n_atoms:] = 0
        if self._source and self._source.can_have_gram:
            gram[:, :n_atoms] = self._source.gram(workers)[:, :n_atoms]
            return gram

        def fill(rows: slice) -> None:
            np.matmul(unit[rows], unit[: rows.stop].T, out=gram[rows, : rows.stop])
            gram[: rows.start, rows] = gram[rows, : rows.start].T

        is_small = n_atoms**2 * n_features < 4 * WORK_PER_THREAD
        workers.map(fill, slices_of(n_atoms, n_atoms if is_small else 128)[::-1])
        return gram

    def correlate(self, X: Rows, out: np.ndarray | None = None) -> np.ndarray:
        """Multiply rows with the atoms, into a padded array."""
        n_atoms, X = len(self.unit), X.astype(self.dtype, copy=False)
        out = aligned_empty((X.shape[0], self.width), self.dtype) if out is None else out
        if sp.issparse(X):
            out[:, :n_atoms] = X @ self._transposed
        else:
            np.matmul(X, self.unit.T, out=out[:, :n_atoms])
        out[:, n_atoms:] = 0
        return out


class Precision(NamedTuple):
    """How exactly rows are solved."""

    atoms: Atoms
    exact: Prepared
    screen: Prepared  # for the passes over all atoms
    is_careful: bool = False

    def problem(self, settings: Settings, has_gram: bool, workers: Workers) -> Problem:
        """Describe the problem to the kernels."""
        exact, screen, (n_atoms, n_features) = self.exact, self.screen, self.atoms.shape
        grams: list[Any] = [
            part.gram(workers) if has_gram else np.empty((0, 0), part.dtype)
            for part in (exact, screen)
        ]
        # Rounding errors of a long sum add up like a random walk.
        doubt = (
            (screen is not exact) * float(np.finfo(screen.dtype).eps) * (1 + n_features**0.5 / 8)
        )
        return Problem(
            atoms=exact.padded if doubt or not len(grams[0]) else np.empty((0, 0), exact.dtype),
            gram=grams[0],
            screen=grams[1],
            l2=self.atoms.l2_weights(settings.penalty.l2) + self.is_careful * _RIDGE,
            positive=settings.penalty.positive,
            max_size=n_atoms if settings.penalty.l2 else min(n_atoms, n_features),
            max_iter=settings.max_iter,
            epsilon=_RIDGE / 2 if self.is_careful else float(np.finfo(exact.dtype).eps),
            doubt=doubt,
            min_pivot=0.0 if self.is_careful else _MIN_PIVOTS[screen.dtype.itemsize],
        )
