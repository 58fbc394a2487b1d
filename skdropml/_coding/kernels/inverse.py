"""The inverse of a support's Gram matrix, kept up to date as atoms come and go.

A product with it has no chain of dependent steps, so it is several times faster than two triangular
solves. It is less stable, so nearly dependent atoms are left to the Cholesky factor.

It is stored in panels: ``inverse[panel, i]`` is one line of row i. Lanes past the size are zero.
Each change adds some v·vᵀ/pivot. On a large support a few of those wait in ``updates``, and are
then added in one sweep, since it is the memory traffic that takes the time.
"""

import numpy as np

from skdropml._coding.kernels.state import Support, copy_entry
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import (
    add_lanes,
    full_line,
    keep_lanes,
    line_length,
    load_line,
    store,
)

MOST_WAITING = 4
_FEWEST_DEFERRED = 48  # atoms


@subroutine
def _dot(padded: np.ndarray, other: np.ndarray, size: int) -> float:
    total = full_line(padded, 0.0)
    for start in range(0, size, line_length(padded)):
        line = keep_lanes(load_line(other, start), 0, size - start)
        total = total + line * load_line(padded, start)
    return add_lanes(total)


@subroutine
def _count_waiting(support: Support) -> int:
    count = 0
    while count < MOST_WAITING and support.inverse_pivots[count]:
        count += 1
    return count


@subroutine
def _add_waiting(support: Support, size: int, update: int, share: float, out: np.ndarray) -> None:
    for start in range(0, size, line_length(out)):
        line = share * support.inverse_pivots[update] * load_line(support.updates, (update, start))
        store(out, start, load_line(out, start) + line)


@subroutine
def _add_update(support: Support, size: int, vector: np.ndarray, pivot: float) -> None:
    """Add vector·vectorᵀ/pivot, now or later."""
    inverse, updates, weights = support.factor, support.updates, support.inverse_pivots
    lanes = line_length(inverse)
    if size < _FEWEST_DEFERRED:
        for start in range(0, size, lanes):
            line, panel = load_line(vector, start) * (1.0 / pivot), inverse[start // lanes]
            for i in range(size):
                store(panel, (i, 0), load_line(panel, (i, 0)) + vector[i] * line)
        return
    count = _count_waiting(support)
    weights[count] = 1.0 / pivot
    for start in range(0, size, lanes):
        store(updates, (count, start), load_line(vector, start))
    if count + 1 < MOST_WAITING:
        return
    for start in range(0, size, lanes):
        a = weights[0] * load_line(updates, (0, start))
        b = weights[1] * load_line(updates, (1, start))
        c = weights[2] * load_line(updates, (2, start))
        d = weights[3] * load_line(updates, (3, start))
        panel = inverse[start // lanes]
        for i in range(size):
            line = load_line(panel, (i, 0)) + updates[0, i] * a + updates[1, i] * b
            store(panel, (i, 0), line + updates[2, i] * c + updates[3, i] * d)
    for update in range(MOST_WAITING):
        weights[update] = 0.0


@subroutine
def solve(support: Support, size: int) -> float:
    """Solve G·direction = overlaps, and return overlaps·direction."""
    inverse, overlaps, lanes = support.factor, support.overlaps, line_length(support.factor)
    for start in range(0, size, lanes):
        # Two sums halve the wait for each multiplication.
        line = other = full_line(inverse, 0.0)
        panel = inverse[start // lanes]
        for i in range(size // 2):
            line = line + overlaps[2 * i] * load_line(panel, (2 * i, 0))
            other = other + overlaps[2 * i + 1] * load_line(panel, (2 * i + 1, 0))
        if size % 2:
            line = line + overlaps[size - 1] * load_line(panel, (size - 1, 0))
        store(support.direction, start, line + other)
    for update in range(_count_waiting(support)):
        share = _dot(support.updates[update], overlaps, size)
        _add_waiting(support, size, update, share, support.direction)
    return _dot(support.direction, overlaps, size)


@subroutine
def extend(support: Support, size: int, pivot: float) -> None:
    """Add the atom whose direction was last solved for. Its v is the direction, and then -1."""
    inverse, direction, lanes = support.factor, support.direction, line_length(support.factor)
    zero, start = full_line(inverse, 0.0), size & -lanes
    if start == size:
        store(direction, start, zero)
        for update in range(MOST_WAITING):
            store(support.updates, (update, start), zero)
            support.inverse_pivots[update] = support.inverse_pivots[update] if size else 0.0
        for i in range(size):
            store(inverse, (start // lanes, i, 0), zero)
    for panel in range(start // lanes + 1):
        store(inverse, (panel, size, 0), zero)
    one = keep_lanes(full_line(inverse, 1.0), size - start, size - start + 1)
    store(direction, start, load_line(direction, start) - one)
    _add_update(support, size + 1, direction, pivot)


@subroutine
def delete(support: Support, size: int, position: int) -> None:
    """Remove an atom, and move the last one to its place. Its v is its column of the inverse."""
    inverse, updates, column = support.factor, support.updates, support.link
    lanes, last = line_length(inverse), size - 1
    for start in range(0, size, lanes):
        store(column, start, load_line(inverse, (start // lanes, position, 0)))
    for update in range(_count_waiting(support)):
        _add_waiting(support, size, update, updates[update, position], column)
    _add_update(support, size, column, -column[position])
    for panel in range(last // lanes + 1):
        store(inverse, (panel, position, 0), load_line(inverse, (panel, last, 0)))
    for i in range(last):
        inverse[position // lanes, i, position % lanes] = inverse[last // lanes, i, last % lanes]
        inverse[last // lanes, i, last % lanes] = 0.0
    for update in range(MOST_WAITING):
        updates[update, position], updates[update, last] = updates[update, last], 0.0
    copy_entry(support, last, position)
