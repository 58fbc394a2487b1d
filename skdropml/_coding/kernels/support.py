"""Moves that change a row's support and keep its coefficients optimal on it."""

import numpy as np

from skdropml._coding.kernels import cholesky, inverse
from skdropml._coding.kernels.products import distance_from_mixture, padded_dot
from skdropml._coding.kernels.state import Problem, Signal, Support
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import (
    add_lanes,
    argmax,
    keep_lanes,
    lane_of,
    lanes_of,
    line_length,
    load_line,
    maximum,
    store,
    where,
)

# What `admit` returns in place of a size.
REJECTED = -1
ILL_CONDITIONED = -2
BARELY_SEEN = -3

# A pivot within this multiple of its rounding error is zero. The careful ridge makes up two.
_DEPENDENT_PIVOT = 2.3
_CLEAR_VIOLATION = 16  # times the rounding error


# Numba compiles only the branch that suits the factor, provided that it is an argument.
@subroutine
def solve(factor: np.ndarray, support: Support, size: int) -> float:
    """Solve G·direction = overlaps, and return overlaps·direction."""
    if factor.ndim == 3:
        return inverse.solve(support, size)
    return cholesky.solve(support, size)


@subroutine
def _extend(factor: np.ndarray, support: Support, size: int, pivot: float) -> None:
    if factor.ndim == 3:
        inverse.extend(support, size, pivot)
    else:
        cholesky.extend(support, size, pivot)


@subroutine
def _delete(factor: np.ndarray, support: Support, size: int, position: int) -> None:
    if factor.ndim == 3:
        inverse.delete(support, size, position)
    else:
        cholesky.delete(support, size, position)


@subroutine
def rounding_scale(coefs: np.ndarray, size: int, norm: float) -> float:
    """Tell what a relative error must be multiplied by, to bound that of a correlation."""
    magnitude = norm
    for start in range(0, size, line_length(coefs)):
        line = keep_lanes(load_line(coefs, start), 0, size - start)
        magnitude += add_lanes(maximum(line, 0.0 - line))
    return 4.0 * magnitude


@subroutine
def measure_overlaps(
    problem: Problem, signal: Signal, atom: int, others: np.ndarray, count: int, out: np.ndarray
) -> None:
    """Compute an atom's products with the first ``count`` of some others, where observed."""
    if problem.gram.shape[0]:
        for i in range(count):
            out[i] = problem.gram[atom, others[i]]
        return
    for start in range(0, signal.masked.shape[0], line_length(signal.masked)):
        line = load_line(problem.atoms, (atom, start))
        if signal.observed.shape[0]:
            line = line * load_line(signal.observed, start)
        store(signal.masked, start, line)
    for i in range(count):
        out[i] = padded_dot(signal.masked, problem.atoms[others[i]])


@subroutine
def first_to_vanish(support: Support, size: int, sign: float, length: float) -> tuple[int, float]:
    """Find the first coefficient that a step of ``-sign * length * direction`` takes to zero.

    Return its position and the step's length up to there, or -1 and the whole length.
    """
    position = -1
    for start in range(0, size, line_length(support.coefs)):
        signs = keep_lanes(load_line(support.signs, start), 0, size - start)
        rates = sign * signs * load_line(support.direction, start)
        rooms = maximum(signs * load_line(support.coefs, start), 0.0)
        if lanes_of(rates * length > rooms):
            lane = argmax(maximum(rates / rooms, 0.0))
            position, length = start + lane, lane_of(rooms / rates, lane)
    return position, length


@subroutine
def move(support: Support, size: int, step: float, leaving: int, keep_signs: bool) -> int:
    """Step against the direction, and drop the atom at ``leaving`` unless that is -1."""
    for start in range(0, size, line_length(support.coefs)):
        coefs = keep_lanes(load_line(support.coefs, start), 0, size - start)
        coefs = coefs - step * load_line(support.direction, start)
        if keep_signs:
            # Where several reach zero together, rounding would carry some across it.
            coefs = where(coefs * load_line(support.signs, start) > 0.0, coefs, 0.0)
        store(support.coefs, start, coefs)
    if leaving < 0:
        return size
    _delete(support.factor, support, size, leaving)
    return size - 1


@subroutine
def admit(
    problem: Problem,
    support: Support,
    size: int,
    sign: float,
    violation: float,
    noise: float,
    keep_signs: bool,
    min_seen: float,
) -> int:
    """Bring in the atom that stands behind the support with its overlaps, and return the new size.

    Its coefficient grows from zero while the others make up for it, until its violation of
    optimality is used up. With ``keep_signs``, an atom that reaches zero on the way leaves.
    An atom in the span of the support changes no correlation as it grows, so it can only
    come in by such an exchange. What the atom adds to that span must have at least the share
    ``min_seen`` of its squared norm on the observed features.
    """
    atom, place = support.atoms[size], support.places[size]
    energy = support.overlaps[size] + problem.l2[atom]
    grown = 0.0
    while True:
        pivot = energy - solve(support.factor, support, size)
        leverage = 1.0
        for start in range(0, size, line_length(support.coefs)):
            line = load_line(support.direction, start)
            leverage += add_lanes(line * line)
        if min_seen and pivot < min_seen * leverage * (size + 1) and grown == 0.0:
            whole = distance_from_mixture(
                problem.atoms, atom, support.atoms, support.direction, size
            )
            if pivot < min_seen * whole:
                return BARELY_SEEN
        pivot_error = problem.epsilon * leverage * energy
        dependent = size == problem.max_size or pivot <= _DEPENDENT_PIVOT * pivot_error
        pivot = max(pivot, pivot_error)
        leaving, length = -1, violation / pivot
        if keep_signs:
            leaving, length = first_to_vanish(support, size, sign, length)
        if pivot < problem.min_pivot * leverage and leaving < 0:
            return ILL_CONDITIONED
        if dependent and grown == 0.0:
            has_room = keep_signs and size < problem.max_size
            # Errors on the support carry over to this atom, and may be all of its violation.
            is_unclear = violation < noise * min(np.sqrt(leverage), _CLEAR_VIOLATION)
            if is_unclear or (leaving < 0 and not has_room):
                return ILL_CONDITIONED if problem.min_pivot and violation > 2 * noise else REJECTED
        size = move(support, size, sign * length, leaving, keep_signs)
        grown += length
        if leaving < 0:
            break
        violation = max(violation - length * pivot, 0.0)
    _extend(support.factor, support, size, pivot)
    support.atoms[size], support.places[size] = atom, place
    support.coefs[size] = sign * grown
    support.signs[size] = sign
    return size + 1
