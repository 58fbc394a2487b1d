"""A Cholesky factor L·diag(p)·Lᵀ that grows and shrinks by one atom.

One square array holds L below the diagonal and Lᵀ above it, so that both triangular solves
read along rows. It is float64 whatever the data is.
"""

import numpy as np

from skdropml._coding.kernels.state import Support, copy_entry
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import (
    LINE,
    add_lanes,
    full_line,
    keep_lanes,
    lane_of,
    load_line,
    store,
)


@subroutine
def _substitute_forward(factor: np.ndarray, size: int, rhs: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, size, LINE):
        # Two sums halve the wait for each multiplication. Lanes past the size hold rubbish.
        line, other = load_line(rhs, start), full_line(rhs, 0.0)
        for i in range(0, start, 2):
            line = line - out[i] * load_line(factor, (i, start))
            other = other - out[i + 1] * load_line(factor, (i + 1, start))
        line = line + other
        for lane in range(LINE - 1):
            if start + lane + 1 < size:
                column = keep_lanes(load_line(factor, (start + lane, start)), lane + 1, LINE)
                line = line - lane_of(line, lane) * column
        store(out, start, keep_lanes(line, 0, size - start))


@subroutine
def substitute_back(factor: np.ndarray, size: int, rhs: np.ndarray, out: np.ndarray) -> None:
    for start in range((size - 1) & -LINE, -1, -LINE):
        line, other = load_line(rhs, start), full_line(rhs, 0.0)
        for i in range(size - 1, start + LINE, -2):
            line = line - out[i] * load_line(factor, (i, start))
            other = other - out[i - 1] * load_line(factor, (i - 1, start))
        if size > start + LINE and size % 2:
            line = line - out[start + LINE] * load_line(factor, (start + LINE, start))
        line = line + other
        for lane in range(LINE - 1, 0, -1):
            if start + lane < size:
                row = keep_lanes(load_line(factor, (start + lane, start)), 0, lane)
                line = line - lane_of(line, lane) * row
        store(out, start, line)


@subroutine
def solve(support: Support, size: int) -> float:
    """Solve G·direction = overlaps, fill in the link, and return overlaps·direction."""
    _substitute_forward(support.factor, size, support.overlaps, support.link)
    explained = 0.0
    for start in range(0, size, LINE):
        line = load_line(support.link, start)
        link = line * keep_lanes(load_line(support.inverse_pivots, start), 0, size - start)
        store(support.link, start, link)
        explained += add_lanes(line * link)
    substitute_back(support.factor, size, support.link, support.direction)
    return explained


@subroutine
def extend(support: Support, size: int, pivot: float) -> None:
    """Add the link as a last row and column."""
    for i in range(size):
        support.factor[size, i] = support.factor[i, size] = support.link[i]
    support.inverse_pivots[size] = 1.0 / pivot


@subroutine
def delete(support: Support, size: int, position: int) -> None:
    """Remove a row and column, by Givens rotations in their square-root-free form."""
    factor, inverse_pivots, spill = support.factor, support.inverse_pivots, support.link
    weight = 1.0 / inverse_pivots[position]
    for row in range(position + 1, size):
        spill[row] = factor[position, row]
        for i in range(position):
            factor[row - 1, i] = factor[i, row - 1] = factor[i, row]
    for i in range(position + 1, size):
        old_pivot = 1.0 / inverse_pivots[i]
        lead = spill[i]
        inverse_pivots[i - 1] = 1.0 / (old_pivot + weight * lead * lead)
        cosine = old_pivot * inverse_pivots[i - 1]
        sine = weight * lead * inverse_pivots[i - 1]
        weight *= cosine
        for row in range(i + 1, size):
            old = factor[i, row]
            factor[row - 1, i - 1] = factor[i - 1, row - 1] = cosine * old + sine * spill[row]
            spill[row] -= lead * old
        copy_entry(support, i, i - 1)
