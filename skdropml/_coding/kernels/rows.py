"""The loop over rows that the lasso and the pursuits share."""

import numpy as np

from skdropml._coding.kernels.bounds import Bound, seek_bound
from skdropml._coding.kernels.lasso import Lasso, lasso_pass
from skdropml._coding.kernels.polish import polish
from skdropml._coding.kernels.products import subtract_rows
from skdropml._coding.kernels.pursuit import Pursuit, pursuit_pass
from skdropml._coding.kernels.state import (
    NEEDS_CARE,
    OUT_OF_ITERATIONS,
    RUNNING,
    SOLVED,
    Chunk,
    Exact,
    Problem,
    open_row,
)
from skdropml._common.compile.jit import kernel

# Multiplications, roughly, after which Python gets a turn and can notice Ctrl-C.
_WORK_PER_CALL = 300_000_000


@kernel
def advance(
    problem: Problem,
    chunk: Chunk,
    rows: np.ndarray,
    fresh: np.ndarray,
    lasso: Lasso | None,
    bound: Bound | None,
    pursuit: Pursuit | None,
    exact: Exact | None,
) -> int:
    """Work on ``rows`` in order, and return how many have been dealt with.

    With a Gram matrix each row is solved. Without, each gets one pass, on the correlations
    that the caller has put in ``fresh``. The call ends early if it has run for long, or if
    a row's factor is full.
    """
    has_gram = problem.gram.shape[0] > 0
    work = 0
    for i in range(rows.shape[0]):
        row = rows[i]
        slot = 0 if has_gram else row
        support, signal = open_row(chunk, row, slot, fresh[0 if has_gram else i])
        size = chunk.sizes[row]
        status = RUNNING if signal.norm > 0.0 else SOLVED
        while status == RUNNING:
            if work > _WORK_PER_CALL or size + 1 >= support.factor.shape[-2]:
                return i
            work += size * (fresh.shape[1] + 32 * size)
            if has_gram:
                subtract_rows(
                    signal.products,
                    problem.gram,
                    support.atoms,
                    support.coefs,
                    size,
                    signal.correlations,
                )
            # Numba compiles only the branch whose argument is not None.
            if lasso is not None:
                size, status = lasso_pass(lasso, row, problem, signal, support, size)
                if bound is not None:
                    task = problem, signal, support, size, status
                    size, status = seek_bound(bound, lasso, row, chunk.passes[row], *task)
            if pursuit is not None:
                size, status = pursuit_pass(pursuit, slot, problem, signal, support, size)
            chunk.sizes[row] = size
            chunk.passes[row] += 1
            if status == RUNNING and chunk.passes[row] >= problem.max_iter * (1 + size // 64):
                status = OUT_OF_ITERATIONS
            if status == RUNNING and problem.min_pivot and chunk.passes[row] > 8 * (size + 12):
                status = NEEDS_CARE  # Rounding keeps it from settling.
            if not has_gram:
                break
        for j in range(size):
            chunk.results[row, j] = support.coefs[j]
        if exact is not None and lasso is not None and status == SOLVED and signal.norm > 0.0:
            found = problem, signal, support, size, chunk.results[row]
            chunk.sizes[row], status = polish(exact, lasso, bound, row, *found)
        chunk.status[row] = status
    return rows.shape[0]


@kernel
def rescale(sizes: np.ndarray, atoms: np.ndarray, coefs: np.ndarray, scales: np.ndarray) -> None:
    """Multiply each coefficient by its atom's scale."""
    for row in range(sizes.shape[0]):
        for i in range(sizes[row]):
            coefs[row, i] *= scales[atoms[row, i]]


@kernel
def scatter(sizes: np.ndarray, atoms: np.ndarray, coefs: np.ndarray, out: np.ndarray) -> None:
    """Write codes into an array of zeros."""
    for row in range(sizes.shape[0]):
        for i in range(sizes[row]):
            out[row, atoms[row, i]] = coefs[row, i]
