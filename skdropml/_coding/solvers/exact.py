"""The lasso and the pursuits on the CPU: each row goes to the fastest kernel that can settle it."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import ListCodes
from skdropml._coding.kernels import state
from skdropml._coding.kernels.projection import Projection, pursue_rows
from skdropml._coding.kernels.rows import rescale
from skdropml._coding.settings import PURSUITS, Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.active_set import run_active_set
from skdropml._coding.solvers.prepared import Precision, Prepared
from skdropml._common.arrays import read_only
from skdropml._common.batches import slices_of
from skdropml._common.compile.simd import aligned_empty, whole_lines
from skdropml._common.lazy import lazy
from skdropml._common.parallel.threads import WORK_PER_THREAD, Workers

_MASKED_ROWS_AT_ONCE = 256  # so that their state stays in the cache between passes
_FEWEST_PASSES = 8  # that a row of the lasso takes, roughly
# With fewer atoms the passes over them are too small a part of the work to be worth screening.
_FEWEST_SCREENED = 96
_SCREENED_RANGE = 1e-15, 1e15  # of the norms of rows and atoms
_MOST_PROJECTED = 96  # steps; beyond them the support's directions fall out of the cache
_MIN_PROJECTED_PIVOTS = {4: 4e-3, 8: 1e-5}


class _Tier(NamedTuple):
    """A kernel and a precision. Rows that need more care go on to the next tier."""

    precision: str  # "screened", "own", or "careful"
    projects: bool = False


class ExactSolver:
    """Codes chunks of rows on one dictionary, from any number of threads."""

    def __init__(
        self, atoms: Atoms, settings: Settings, workers: Workers, n_rows: int | None = None
    ) -> None:
        """Prepare to code ``n_rows`` rows in all, or for ``None`` any number."""
        self._dtype, self._settings, self._n_rows = atoms.unit.dtype, settings, n_rows
        self._atoms = atoms = (
            atoms.in_float64() if settings.bound and self._dtype != np.float64 else atoms
        )
        (n_atoms, n_features), self._prepared = atoms.shape, Prepared(atoms.unit)
        is_cheap = n_rows is None or n_atoms**2 * n_features < 4 * WORK_PER_THREAD
        self._starts_with_gram = (
            is_cheap or (n_rows or 0) * (settings.n_nonzero or _FEWEST_PASSES) > n_atoms
        )
        has_alpha = settings.algorithm in PURSUITS or settings.bound or settings.penalty.alpha
        is_double = atoms.unit.dtype == np.float64 and _is_in_range(atoms.norms)
        self._screens = bool(is_double and has_alpha and n_atoms >= _FEWEST_SCREENED)
        self._problems: dict[tuple[str, bool], state.Problem] = {}
        if self._starts_with_gram:  # All threads can help now.
            self._problem("screened" if self._screens else "own", True, workers)

    @lazy
    def _careful(self) -> Precision:
        if self._prepared.dtype == np.float64:
            return Precision(self._atoms, self._prepared, self._prepared, True)
        atoms = self._atoms.in_float64()
        prepared = Prepared(atoms.unit)
        return Precision(atoms, prepared, prepared, True)

    def _precision(self, name: str) -> Precision:
        own = self._prepared
        return (
            self._careful
            if name == "careful"
            else Precision(self._atoms, own, own.single if name == "screened" else own)
        )

    def _problem(self, name: str, has_gram: bool, workers: Workers) -> state.Problem:
        if (name, has_gram) not in self._problems:
            problem = self._precision(name).problem(self._settings, has_gram, workers)
            self._problems[name, has_gram] = problem
        return self._problems[name, has_gram]

    def solve(self, signals: Signals, workers: Workers) -> ListCodes:
        """Code a chunk."""
        # Correlations are added up, so they need some room.
        if not signals.norms.max() < float(np.finfo(self._dtype).max) / 16:
            raise ValueError("Input X contains values so large that coding would overflow.")
        if signals.observed is None:
            return self._solve_alike(signals, workers)
        is_complete, codes = signals.observed.all(axis=1), self._empty_codes(len(signals.norms))
        if len(rows := np.flatnonzero(is_complete)):
            codes.replace_rows(
                rows, self._solve_alike(signals.select(rows)._replace(observed=None), workers)
            )
        holed = np.flatnonzero(~is_complete)
        for part in slices_of(len(holed), _MASKED_ROWS_AT_ONCE):
            codes.replace_rows(holed[part], self._solve_alike(signals.select(holed[part]), workers))
        return codes

    def _empty_codes(self, n_rows: int) -> ListCodes:
        n_atoms, n_features = self._atoms.shape
        width = self._settings.n_nonzero or (
            n_atoms if self._settings.penalty.l2 else min(n_atoms, n_features)
        )
        return ListCodes.empty(n_rows, whole_lines(width + 1), n_atoms, self._dtype)

    def _solve_alike(self, signals: Signals, workers: Workers) -> ListCodes:
        """Code rows that are all complete, or that all have gaps."""
        X, algorithm = signals.X, self._settings.algorithm
        has_gram = self._starts_with_gram and signals.observed is None
        if sp.issparse(X) and not (has_gram and X.nnz < 0.04 * X.shape[0] * X.shape[1]):
            signals = signals.dense()
        screens = self._screens and not sp.issparse(signals.X) and _is_in_range(signals.norms)
        tiers = [_Tier("screened")] if screens and algorithm not in PURSUITS else []
        if algorithm in ("omp", "ormp") and has_gram:
            names = ["screened", "own"] if screens else ["own"]
            tiers = [
                _Tier(name, True) for name in names if self._precision(name).screen.can_have_gram
            ]
        return self._solve([*tiers, _Tier("own"), _Tier("careful")], signals, has_gram, workers)

    def _solve(
        self, tiers: list[_Tier], signals: Signals, has_gram: bool, workers: Workers
    ) -> ListCodes:
        precision, n_rows = self._precision(tiers[0].precision), len(signals.norms)
        problem, codes = (
            self._problem(tiers[0].precision, has_gram, workers.alone()),
            self._empty_codes(n_rows),
        )
        signals, dtype = signals if len(problem.screen) else signals.dense(), precision.exact.dtype
        observed = None if signals.observed is None else signals.observed.astype(dtype, copy=False)
        signals = signals._replace(X=signals.X.astype(dtype, copy=False), observed=observed)
        # A Gram matrix costs as much as a pass for each atom, so rows may spend that much without.
        may_get_gram = not has_gram and observed is None and precision.screen.can_have_gram
        budget = (
            self._atoms.shape[0] * n_rows / max(self._n_rows or 0, n_rows)
            if may_get_gram
            else np.inf
        )
        if tiers[0].projects:
            status = self._project(precision, problem, signals, codes)
        else:
            status = run_active_set(
                self._settings, precision, problem, signals, codes, budget, workers
            )
        rescale(codes.sizes, codes.atoms, codes.coefs, precision.atoms.inverse_norms)
        if (status == state.SOLVED).all():
            return codes
        codes.n_unconverged = int(np.sum(status == state.OUT_OF_ITERATIONS))
        if len(rows := np.flatnonzero(status == state.NEEDS_CARE)):
            codes.replace_rows(
                rows, self._solve(tiers[1:], signals.select(rows), has_gram, workers)
            )
        if len(rows := np.flatnonzero(status == state.RUNNING)):
            for part in slices_of(len(rows), n_rows if may_get_gram else n_rows // 4):
                codes.replace_rows(
                    rows[part],
                    self._solve(
                        tiers, signals.select(rows[part]), has_gram or may_get_gram, workers
                    ),
                )
        return codes

    def _project(
        self, precision: Precision, problem: state.Problem, signals: Signals, codes: ListCodes
    ) -> np.ndarray:
        settings, screen, n_rows = self._settings, precision.screen, len(signals.norms)
        capacity = min(settings.n_nonzero, _MOST_PROJECTED)
        # An odd number of lines between the rows spreads a column over the cache.
        room = aligned_empty((capacity + 2, problem.screen.shape[1]), screen.dtype)
        work = Projection(
            is_recursive=settings.algorithm == "ormp",
            n_nonzero=settings.n_nonzero,
            max_error=settings.max_error or 0.0,
            directions=room[2:],
            correlations=room[0, : screen.width],
            remainders=room[1, : screen.width],
            links=np.empty((capacity, capacity), screen.dtype),
            gains=np.empty((2, capacity)),
            system=np.empty((capacity, capacity)),
        )
        values = read_only(
            signals.X if problem.doubt else np.empty((n_rows, 0), precision.exact.dtype)
        )
        problem = problem._replace(
            min_pivot=_MIN_PROJECTED_PIVOTS[screen.dtype.itemsize], doubt=8 * problem.doubt
        )
        status, lists = np.empty(n_rows, np.int64), (codes.sizes, codes.atoms, codes.coefs)
        pursue_rows(
            work, problem, values, screen.correlate(signals.X), signals.norms, lists, status
        )
        return status


def _is_in_range(norms: np.ndarray) -> bool:
    return _SCREENED_RANGE[0] < norms[norms > 0].min(initial=1) and norms.max() < _SCREENED_RANGE[1]
