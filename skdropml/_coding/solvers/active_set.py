"""Running the active-set kernel, which pauses for Ctrl-C and when a factor needs more room."""

from dataclasses import dataclass

import numpy as np

from skdropml._coding.codes import ListCodes
from skdropml._coding.kernels.inverse import MOST_WAITING
from skdropml._coding.kernels.products import write_residuals
from skdropml._coding.kernels.rows import advance
from skdropml._coding.kernels.state import RUNNING, Chunk, Problem
from skdropml._coding.settings import PURSUITS, Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.precision import Precision
from skdropml._coding.solvers.rules import Rules, make_rules
from skdropml._common.compile.simd import aligned_empty, padded, whole_lines, whole_tiles
from skdropml._common.parallel.threads import Workers

_FIRST_CAPACITY = 40
# Rows that advance together each hold a factor, and may not need more than this between them.
_MAX_FACTOR_BYTES = 2**26


def run_active_set(
    settings: Settings,
    precision: Precision,
    problem: Problem,
    signals: Signals,
    codes: ListCodes,
    budget: float,
    workers: Workers,
) -> np.ndarray:
    """Fill in codes for unit atoms, and return each row's status.

    Without a Gram matrix, rows are left running if their factors run out of room, or once their
    work has cost as much as ``budget`` products of a row with all atoms.
    """
    chunk = start_chunk(settings, precision, problem, signals, codes, _FIRST_CAPACITY)
    rules = make_rules(settings, precision, problem, chunk, signals)
    run = _Run(precision, problem, signals, rules, chunk, workers)
    if len(problem.gram):
        fresh = aligned_empty((1, precision.search.width), precision.search.dtype)
        run.advance(np.arange(len(chunk.norms)), fresh)
    else:
        run.advance_together(budget)
    return chunk.status


def start_chunk(
    settings: Settings,
    precision: Precision,
    problem: Problem,
    signals: Signals,
    codes: ListCodes,
    capacity: int,
) -> Chunk:
    """Correlate rows with the atoms, and make room for supports of ``capacity`` atoms."""
    search, n_rows = precision.search, len(codes.sizes)
    n_padded = whole_tiles(signals.X.shape[1], search.dtype)
    keeps_inverse = settings.algorithm not in PURSUITS and not precision.is_careful
    dtype = search.dtype if keeps_inverse else np.dtype(np.float64)
    n_slots, room = 1 if len(problem.gram) else n_rows, whole_lines(codes.atoms.shape[1], dtype)
    observed = np.empty((n_rows, 0)) if signals.observed is None else signals.observed
    return Chunk(
        norms=signals.norms * (signals.norms > (settings.max_error or 0)),  # Zero needs no code.
        observed=padded(observed.astype(search.dtype, copy=False), observed.size and n_padded),
        products=search.correlate(signals.X),
        status=np.full(n_rows, RUNNING),
        passes=np.zeros(n_rows, np.int64),
        sizes=codes.sizes,
        atoms=codes.atoms,
        results=codes.coefs,
        coefs=aligned_empty((n_slots, room), dtype),
        signs=aligned_empty((n_slots, room), dtype),
        factors=_empty_factors(n_slots, min(room, capacity) + 1, dtype, keeps_inverse),
        updates=aligned_empty((n_slots, keeps_inverse * MOST_WAITING, room), dtype),
        inverse_pivots=np.zeros((n_slots, MOST_WAITING if keeps_inverse else room)),
        masked=aligned_empty((n_padded,), search.dtype),
        places=np.empty(room, np.uint32),
        work=aligned_empty((3, room), dtype),
    )


def _empty_factors(n_slots: int, size: int, dtype: np.dtype, is_inverse: bool) -> np.ndarray:
    capacity, lanes = whole_lines(size, dtype), whole_lines(1, dtype)
    shape = (capacity // lanes, capacity, lanes) if is_inverse else (capacity, capacity)
    return aligned_empty((n_slots, *shape), dtype)


@dataclass
class _Run:
    """A chunk on its way through the kernel."""

    precision: Precision
    problem: Problem
    signals: Signals
    rules: Rules
    chunk: Chunk
    workers: Workers

    def advance_together(self, budget: float) -> None:
        """Give every unfinished row one pass for each matrix product."""
        search, chunk = self.precision.search, self.chunk
        n_rows, n_features = self.signals.X.shape
        X = padded(self.signals.X.astype(search.dtype, copy=False), search.padded.shape[1])
        residuals = aligned_empty(X.shape, X.dtype)
        fresh, rows = padded(chunk.products, search.width), np.arange(n_rows)
        while True:
            self.advance(rows, fresh)
            rows = np.flatnonzero(chunk.status == RUNNING)
            # Overlaps made one at a time cost about eight times as much as within a matrix product.
            overlaps = 8 * np.square(chunk.sizes).sum() / len(search.unit)
            if not len(rows) or self._is_out_of_room() or chunk.passes.sum() + overlaps > budget:
                return
            codes = chunk.sizes, chunk.atoms, chunk.coefs
            write_residuals(X, chunk.observed, search.padded, *codes, rows, residuals)
            search.correlate(residuals[: len(rows), :n_features], fresh[: len(rows)])

    def advance(self, rows: np.ndarray, fresh: np.ndarray) -> None:
        """Resume the kernel until it has dealt with all rows, enlarging the factors on request."""
        done, problem = 0, self.problem
        while True:
            self.workers.checkpoint()
            old, first = self.chunk.factors, 0 if len(problem.gram) else done
            exact = self.precision.exact_rows(self.signals, problem, old.shape[-2])
            done += advance(problem, self.chunk, rows[done:], fresh[first:], *self.rules, exact)
            if done == len(rows) or self._is_out_of_room():
                return
            if self._is_full():
                # An odd number of lines spreads a column over the cache.
                factors = _empty_factors(len(old), 2 * old.shape[-2] + 1, old.dtype, old.ndim == 4)
                factors[tuple(map(slice, old.shape))] = old
                self.chunk = self.chunk._replace(factors=factors)

    def _is_full(self) -> bool:
        return self.chunk.sizes.max() + 1 >= self.chunk.factors.shape[-2]

    def _is_out_of_room(self) -> bool:
        """Tell whether a factor is full, and too many rows share the memory to enlarge it."""
        factors = self.chunk.factors
        return len(factors) > 1 and 4 * factors.nbytes > _MAX_FACTOR_BYTES and self._is_full()
