"""The lasso and the pursuits on the CPU: each row goes to the fastest kernel that can settle it."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import ListCodes
from skdropml._coding.kernels import state
from skdropml._coding.kernels.rows import rescale
from skdropml._coding.settings import PURSUITS, Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.active_set import run_active_set
from skdropml._coding.solvers.precision import Precision, largest_support
from skdropml._coding.solvers.projection import run_projection
from skdropml._common.arrays import Rows
from skdropml._common.batches import slices_of
from skdropml._common.compile.simd import whole_lines
from skdropml._common.lazy import lazy
from skdropml._common.parallel.threads import WORK_PER_THREAD, Workers

MAX_GRAM_BYTES = 2**28
# Without a Gram matrix a pursuit is several times slower, so a long job may make a larger one.
_MAX_PURSUIT_GRAM_BYTES = 5 * 2**28
_MAX_SPARSE_SHARE = 0.04  # of stored entries; beyond it a dense product is faster
_FEWEST_PASSES = 8  # that a row of the lasso takes, roughly
# With fewer atoms the passes over them are too small a part of the work to be worth screening.
_FEWEST_SCREENED = 96
_SCREENED_RANGE = 1e-15, 1e15  # of the norms of rows and atoms
_MOST_ENTRIES_WITH_GAPS = 2**19


def is_long_pursuit(n_atoms: int, settings: Settings, n_rows: int | None) -> bool:
    """Tell whether the rows would spend far more on passes than a Gram matrix costs."""
    n_passes = (n_rows or 0) * min(settings.n_nonzero, 16)
    return settings.algorithm in PURSUITS and n_passes > 2 * n_atoms


class _Tier(NamedTuple):
    """A kernel and a precision. Rows that need more care go on to the next tier."""

    # "screened" seeks supports in float32, and fits them in float64. "own" works in the rows'
    # precision, and "careful" in float64 with a stable factor and a tiny ridge.
    precision: str
    projects: bool = False


class ExactSolver:
    """Codes chunks of rows on one dictionary, from any number of threads."""

    def __init__(
        self, atoms: Atoms, settings: Settings, workers: Workers, n_rows: int | None = None
    ) -> None:
        """Prepare to code ``n_rows`` rows in all, or for ``None`` any number."""
        self._dtype, self._settings, self._n_rows = atoms.unit.dtype, settings, n_rows
        if not settings.penalty.l2 and settings.penalty.weights is None:
            atoms = atoms.without_copies()
        if settings.bound and self._dtype != np.float64:
            atoms = atoms.in_float64()
        self._atoms, self._prepared, (n_atoms, n_features) = atoms, atoms.prepared, atoms.shape
        self._is_gram_cheap = n_rows is None or n_atoms**2 * n_features < 4 * WORK_PER_THREAD
        n_passes = (n_rows or 0) * (settings.n_nonzero or _FEWEST_PASSES)
        self._starts_with_gram = self._is_gram_cheap or n_passes > n_atoms
        has_alpha = settings.algorithm in PURSUITS or settings.bound or settings.penalty.alpha
        is_double = atoms.unit.dtype == np.float64 and _is_in_range(atoms.norms)
        screens = is_double and has_alpha and n_atoms >= _FEWEST_SCREENED
        self._first = "screened" if screens else "own"
        self._problems: dict[tuple[str, bool], state.Problem] = {}
        if self._starts_with_gram:  # All threads can help now.
            self._problem(self._first, True, workers)

    @lazy
    def _careful(self) -> Precision:
        if self._prepared.dtype == np.float64:
            return Precision(self._atoms, self._prepared, is_careful=True)
        atoms = self._atoms.in_float64()
        return Precision(atoms, atoms.prepared, is_careful=True)

    def _precision(self, name: str) -> Precision:
        own = self._prepared
        if name == "screened":
            return Precision(self._atoms, own.single, own)
        return self._careful if name == "careful" else Precision(self._atoms, own)

    def _can_have_gram(self, name: str) -> bool:
        is_long = is_long_pursuit(self._atoms.shape[0], self._settings, self._n_rows)
        limit = _MAX_PURSUIT_GRAM_BYTES if is_long and name == self._first else MAX_GRAM_BYTES
        return self._precision(name).search.gram_bytes <= limit

    def keeps_sparse(self, X: Rows) -> bool:
        """Tell whether rows without gaps are CSR, and are coded as such."""
        has_gram = self._starts_with_gram and self._prepared.gram_bytes <= MAX_GRAM_BYTES
        return has_gram and sp.issparse(X) and X.nnz < _MAX_SPARSE_SHARE * X.shape[0] * X.shape[1]

    def _problem(self, name: str, has_gram: bool, workers: Workers) -> state.Problem:
        if (name, has_gram) not in self._problems:
            fits = has_gram and self._can_have_gram(name)
            problem = self._precision(name).problem(self._settings, fits, workers)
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
        if not is_complete.any():
            return self._solve_alike(signals, workers)
        for rows, observed in (is_complete, None), (~is_complete, signals.observed):
            if rows.any():
                part = signals._replace(observed=observed).select(rows)
                codes.replace_rows(np.flatnonzero(rows), self._solve_alike(part, workers))
        return codes

    def _empty_codes(self, n_rows: int) -> ListCodes:
        shape, settings = self._atoms.shape, self._settings
        width = settings.n_nonzero or largest_support(shape, settings, is_careful=True)
        return ListCodes.empty(n_rows, whole_lines(width + 1), shape[0], self._dtype)

    def _solve_alike(self, signals: Signals, workers: Workers) -> ListCodes:
        """Code rows that are all complete, or that all have gaps."""
        signals = signals if self.keeps_sparse(signals.X) else signals.dense()
        # A Gram matrix costs as much as a pass for each atom, so the rows may spend that without.
        n_rows = len(signals.norms)
        budget = self._atoms.shape[0] * n_rows / max(self._n_rows or 0, n_rows)
        has_gram = self._starts_with_gram and signals.observed is None
        return self._solve(self._tiers(signals), signals, has_gram, budget, workers)

    def _tiers(self, signals: Signals) -> list[_Tier]:
        can_screen = not sp.issparse(signals.X) and _is_in_range(signals.norms)
        names = ["screened", "own"] if self._first == "screened" and can_screen else ["own"]
        if self._settings.algorithm not in PURSUITS:
            return [*map(_Tier, names), _Tier("careful")]
        names = list(filter(self._can_have_gram, names))
        if signals.observed is None:
            projects = self._starts_with_gram
        else:  # Each step reads the atoms' entries in the gaps, so those must stay in the cache.
            names, projects = names[:1], self._prepared.unit.size <= _MOST_ENTRIES_WITH_GAPS
        projects &= self._settings.algorithm != "lars"
        return [*(_Tier(name, True) for name in names if projects), _Tier("own"), _Tier("careful")]

    def _solve(
        self, tiers: list[_Tier], signals: Signals, has_gram: bool, budget: float, workers: Workers
    ) -> ListCodes:
        (name, projects), n_rows = tiers[0], len(signals.norms)
        precision, codes = self._precision(name), self._empty_codes(n_rows)
        problem = self._problem(name, has_gram or projects, workers.alone())
        signals = signals if len(problem.gram) else signals.dense()
        signals = signals._replace(X=signals.X.astype(precision.dtype, copy=False))
        may_get_gram = not has_gram and signals.observed is None and self._can_have_gram(name)
        task = self._settings, precision, problem, signals, codes
        if projects:
            status = run_projection(*task)
        else:
            status = run_active_set(*task, budget if may_get_gram else np.inf, workers)
        rescale(codes.sizes, codes.atoms, codes.coefs, precision.atoms.inverse_norms)
        if (status == state.SOLVED).all():
            return codes
        codes.n_unconverged = int(np.sum(status == state.OUT_OF_ITERATIONS))

        def solve_again(rows: np.ndarray, tiers: list[_Tier], has_gram: bool) -> None:
            found = self._solve(tiers, signals.select(rows), has_gram, budget, workers)
            codes.replace_rows(rows, found)

        if len(rows := np.flatnonzero(status == state.NEEDS_CARE)):
            is_few = len(rows) * _FEWEST_PASSES < budget and not self._is_gram_cheap
            if is_few and tiers[1].precision != name and not sp.issparse(signals.X):
                # They may not be worth a Gram matrix in another precision.
                solve_again(rows, [tier for tier in tiers[1:] if not tier.projects], False)
            else:
                solve_again(rows, tiers[1:], has_gram)
        if len(rows := np.flatnonzero(status == state.RUNNING)):
            for part in slices_of(len(rows), n_rows if may_get_gram else n_rows // 4):
                solve_again(rows[part], tiers, has_gram or may_get_gram)
        return codes


def _is_in_range(norms: np.ndarray) -> bool:
    return _SCREENED_RANGE[0] < norms[norms > 0].min(initial=1) and norms.max() < _SCREENED_RANGE[1]
