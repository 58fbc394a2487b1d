"""Running the active-set kernel, which pauses for Ctrl-C and when a factor needs more room."""

import numpy as np

from skdropml._coding.codes import ListCodes
from skdropml._coding.kernels.products import write_residuals
from skdropml._coding.kernels.rows import advance
from skdropml._coding.kernels.state import RUNNING, Chunk, Problem
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.prepared import Precision, Prepared
from skdropml._coding.solvers.rules import Rules, make_rules
from skdropml._common.arrays import read_only
from skdropml._common.compile.simd import LINE, aligned_empty, padded, whole_lines, whole_tiles
from skdropml._common.parallel.threads import Workers

_FIRST_CAPACITY = 56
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
    chunk = _start_chunk(precision, problem, signals, codes)
    rules = make_rules(settings, precision, problem, chunk, signals)
    if len(problem.screen):
        fresh = aligned_empty((1, precision.screen.width), precision.screen.dtype)
        _advance_all(problem, chunk, np.arange(len(chunk.norms)), fresh, rules, workers)
    else:
        _advance_together(problem, chunk, signals, precision.screen, rules, budget, workers)
    return chunk.status


def _start_chunk(
    precision: Precision, problem: Problem, signals: Signals, codes: ListCodes
) -> Chunk:
    (n_rows, room), dtype, screen = codes.atoms.shape, precision.exact.dtype, precision.screen
    n_slots, n_padded = 1 if len(problem.screen) else n_rows, problem.atoms.shape[1]
    capacity, nothing = whole_lines(min(room + 1, _FIRST_CAPACITY)), np.empty((n_rows, 0), dtype)
    return Chunk(
        norms=signals.norms,
        values=read_only(signals.X if problem.doubt else nothing),
        observed=nothing if signals.observed is None else padded(signals.observed, n_padded),
        products=screen.correlate(signals.X),
        status=np.full(n_rows, RUNNING),
        passes=np.zeros(n_rows, np.int64),
        sizes=codes.sizes,
        atoms=codes.atoms,
        coefs=codes.coefs,
        signs=np.empty((n_slots, room)),
        factors=aligned_empty((n_slots, capacity, capacity), np.float64),
        inverse_pivots=np.empty((n_slots, room)),
        masked=aligned_empty((n_padded,), dtype),
        work=aligned_empty((3, room), np.float64),
        shortlist=aligned_empty((2, whole_tiles(1, screen.dtype)), screen.dtype),
    )


def _advance_together(
    problem: Problem,
    chunk: Chunk,
    signals: Signals,
    screen: Prepared,
    rules: Rules,
    budget: float,
    workers: Workers,
) -> None:
    """Give every unfinished row one pass for each matrix product."""
    (n_rows, n_features), n_padded = signals.X.shape, screen.padded.shape[1]
    seen = np.broadcast_to(True if signals.observed is None else signals.observed, signals.X.shape)
    X, seen = (
        padded(part.astype(screen.dtype, copy=False), n_padded) for part in (signals.X, seen)
    )
    residuals, fresh = aligned_empty(X.shape, X.dtype), aligned_empty(chunk.products.shape, X.dtype)
    fresh[:], rows = chunk.products, np.arange(n_rows)
    while True:
        chunk = _advance_all(problem, chunk, rows, fresh, rules, workers)
        rows = np.flatnonzero(chunk.status == RUNNING)
        # Overlaps made one at a time cost about eight times as much as within a matrix product.
        overlaps = 8 * np.square(chunk.sizes).sum() / len(screen.unit)
        if not len(rows) or _is_out_of_room(chunk) or chunk.passes.sum() + overlaps > budget:
            return
        write_residuals(
            X, seen, screen.padded, chunk.sizes, chunk.atoms, chunk.coefs, rows, residuals
        )
        screen.correlate(residuals[: len(rows), :n_features], fresh[: len(rows)])


def _advance_all(
    problem: Problem,
    chunk: Chunk,
    rows: np.ndarray,
    fresh: np.ndarray,
    rules: Rules,
    workers: Workers,
) -> Chunk:
    """Resume the kernel until it has dealt with all rows, enlarging the factors on request."""
    done = 0
    while True:
        workers.checkpoint()
        done += advance(
            problem, chunk, rows[done:], fresh[0 if len(problem.screen) else done :], *rules
        )
        if done == len(rows) or _is_out_of_room(chunk):
            return chunk
        n_slots, capacity, _ = chunk.factors.shape
        if chunk.sizes.max() + 1 >= capacity:
            larger = 2 * capacity + LINE  # an odd number of lines spreads a column over the cache
            factors = aligned_empty((n_slots, larger, larger), np.float64)
            factors[:, :capacity, :capacity] = chunk.factors
            chunk = chunk._replace(factors=factors)


def _is_out_of_room(chunk: Chunk) -> bool:
    """Tell whether a factor is full, and too many rows share the memory to enlarge it."""
    n_slots, capacity, _ = chunk.factors.shape
    too_large = n_slots > 1 and 4 * chunk.factors.nbytes > _MAX_FACTOR_BYTES
    return too_large and chunk.sizes.max() + 1 >= capacity
