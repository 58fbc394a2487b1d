"""Running the kernel, which pauses for Ctrl-C and when a factor needs more room."""

import numpy as np

from skdropml._coding.kernels import pursuit, state
from skdropml._coding.kernels.lasso import Lasso
from skdropml._coding.kernels.rows import advance
from skdropml._common.compile.simd import LINE, aligned_empty
from skdropml._common.parallel.threads import Workers

# Rows that advance together each hold a factor, and may not need more than this between them.
_MAX_FACTOR_BYTES = 2**26

Rules = tuple[Lasso | None, pursuit.Pursuit | None]


def advance_all(
    problem: state.Problem,
    chunk: state.Chunk,
    rows: np.ndarray,
    fresh: np.ndarray,
    rules: Rules,
    workers: Workers,
) -> state.Chunk:
    """Resume the kernel until it has dealt with all rows, enlarging the factors on request."""
    done = 0
    while True:
        workers.checkpoint()
        done += advance(
            problem, chunk, rows[done:], fresh[0 if len(problem.gram) else done :], *rules
        )
        if done == len(rows) or is_out_of_room(chunk):
            return chunk
        n_slots, capacity, _ = chunk.factors.shape
        if chunk.sizes.max() + 1 >= capacity:
            larger = 2 * capacity + LINE  # an odd number of lines spreads a column over the cache
            factors = aligned_empty((n_slots, larger, larger), np.float64)
            factors[:, :capacity, :capacity] = chunk.factors
            chunk = chunk._replace(factors=factors)


def is_out_of_room(chunk: state.Chunk) -> bool:
    """Tell whether a factor is full, and too many rows share the memory to enlarge it."""
    n_slots, capacity, _ = chunk.factors.shape
    too_large = n_slots > 1 and 4 * chunk.factors.nbytes > _MAX_FACTOR_BYTES
    return too_large and chunk.sizes.max() + 1 >= capacity
