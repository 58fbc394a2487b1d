"""A tier of precision, as the kernels take it."""

from typing import NamedTuple

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.kernels.state import Exact, Problem
from skdropml._coding.prepared import Prepared
from skdropml._coding.settings import PURSUITS, Settings
from skdropml._coding.signals import Signals
from skdropml._common.arrays import read_only
from skdropml._common.compile.simd import aligned_empty, padded, whole_lines
from skdropml._common.parallel.threads import Workers

# Smaller pivots are not trusted, by the bytes of a float.
_MIN_PIVOTS = {4: 1e-4, 8: 1e-9}
# Rows that need care get this L2 penalty, which is below what their optimality conditions show. It
# keeps coefficients small enough to survive rounding, to float32 too.
_RIDGE = 6e-14


def largest_support(shape: tuple[int, int], settings: Settings, is_careful: bool) -> int:
    """Tell how many atoms a code can need. Nearly dependent ones span less than their number."""
    n_spare = 7 if is_careful and settings.algorithm not in PURSUITS else 0
    return shape[0] if settings.penalty.l2 else min(shape[0], shape[1] + n_spare)


class Precision(NamedTuple):
    """How exactly rows are solved."""

    atoms: Atoms
    search: Prepared  # in which supports are sought
    exact: Prepared | None = None  # in which they are then fitted, if that is another
    is_careful: bool = False

    @property
    def dtype(self) -> np.dtype:
        """The precision of the results."""
        return (self.exact or self.search).dtype

    def problem(self, settings: Settings, has_gram: bool, workers: Workers) -> Problem:
        """Describe the problem to the kernels."""
        search = self.search
        nothing = np.empty((0, 0), search.dtype)
        return Problem(
            atoms=nothing if has_gram else search.padded,
            gram=search.gram(workers) if has_gram else nothing,
            l2=self.atoms.l2_weights(settings.penalty.l2) + self.is_careful * _RIDGE,
            positive=settings.penalty.positive,
            max_size=largest_support(self.atoms.shape, settings, self.is_careful),
            max_iter=settings.max_iter,
            epsilon=_RIDGE / 2 if self.is_careful else float(np.finfo(search.dtype).eps),
            min_pivot=0.0 if self.is_careful else _MIN_PIVOTS[search.dtype.itemsize],
        )

    def exact_rows(self, signals: Signals, problem: Problem, capacity: int) -> Exact | None:
        """Give the kernels what they need to fit supports of up to ``capacity`` atoms exactly."""
        if self.exact is None:
            return None
        has_gram = len(problem.gram) and self.exact.is_wide and signals.observed is None
        capacity = whole_lines(capacity)
        return Exact(
            read_only(signals.X),
            read_only(self.exact.padded),
            self.exact.gram(Workers(1)) if has_gram else np.empty((0, 0)),
            # Rounding errors of a long sum add up like a random walk.
            problem.epsilon * (1 + self.atoms.shape[1] ** 0.5 / 8),
            padded(np.zeros((1, 0)), self.exact.padded.shape[1])[0],
            aligned_empty((capacity, capacity), np.float64),
            *padded(np.zeros((4, 0)), capacity),
        )
