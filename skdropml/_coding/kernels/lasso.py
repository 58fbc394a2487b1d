"""The exact lasso and elastic net, by the active-set method of Osborne et al. (2000).

A pass over all atoms draws up a shortlist. Atoms are then admitted from that, the most wanted
first, at prices that a small table of overlaps keeps up to date.
"""

from typing import Any, NamedTuple

import numpy as np

from skdropml._coding.kernels.state import NEEDS_CARE, RUNNING, SOLVED, Problem, Signal, Support
from skdropml._coding.kernels.support import (
    ILL_CONDITIONED,
    REJECTED,
    admit,
    first_to_vanish,
    measure_overlaps,
    move,
    rounding_scale,
    solve,
)
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import (
    argmax,
    full_tile,
    keep_lanes,
    lane_of,
    lanes_of,
    largest_lane,
    load_tile,
    maximum,
    store,
    tile_length,
    trailing_zeros,
    where,
)

# A pass admits atoms until their violations are down to this share of the worst.
_PATIENCE = 0.15
# Rows of Lasso.shortlist.
_STARTS, _PRODUCTS, _PENALTIES = range(3)


class Lasso(NamedTuple):
    """The settings of the lasso's step, and room to work in."""

    max_noise: float  # A row whose rounding error is larger than this times its α needs care.
    # Each atom's penalty as a multiple of α, for all rows or for each. It is NaN for no atom.
    weights: np.ndarray  # (1 or n_rows, padded)
    # In float64, they are the product of these two.
    given_weights: np.ndarray  # (1 or n_rows, n_atoms)
    inverse_norms: np.ndarray
    is_per_row: bool
    # Each row's α for now. An α that rounding would hide is approached from a larger one, so that
    # of all the best fits, the one with the least L1 norm is found.
    row_alphas: np.ndarray
    alpha: float
    candidates: np.ndarray  # (tile,)
    shortlist: np.ndarray  # (3, tile)
    table: np.ndarray  # (room + tile, tile) the support's overlaps with the candidates


@subroutine
def violations_of(correlations: Any, penalties: Any, positive: bool) -> Any:
    """Tell by how much a vector of unused atoms violates the optimality conditions."""
    return maximum(correlations, (1.0 if positive else -1.0) * correlations) - penalties


@subroutine
def _draw_up_shortlist(
    lasso: Lasso, weights: np.ndarray, alpha: float, problem: Problem, signal: Signal, least: float
) -> tuple[int, float]:
    """List the worst violator of each lane. Return their count, and the worst violation."""
    worst, starts, shortlist = full_tile(weights, 0.0), full_tile(weights, 0.0), lasso.shortlist
    for start in range(0, weights.shape[0], tile_length(weights)):
        penalties = alpha * load_tile(weights, start)
        tile = violations_of(load_tile(signal.correlations, start), penalties, problem.positive)
        starts = where(tile > worst, start, starts)
        worst = maximum(tile, worst)
    count, largest = 0, largest_lane(worst)
    lanes = lanes_of(worst > max(least, _PATIENCE * largest))
    store(shortlist, (_STARTS, 0), starts)
    while lanes:
        lane = trailing_zeros(lanes)
        lasso.candidates[count] = atom = int(shortlist[_STARTS, lane]) + lane
        shortlist[_PRODUCTS, count] = signal.products[atom]
        shortlist[_PENALTIES, count] = weights[atom]
        count, lanes = count + 1, lanes ^ (1 << lane)
    return count, largest


@subroutine
def _admit_from_shortlist(
    lasso: Lasso,
    count: int,
    enough: float,
    alpha: float,
    noise: float,
    problem: Problem,
    signal: Signal,
    support: Support,
    size: int,
) -> tuple[int, int]:
    """Admit candidates that violate by over ``enough``. Return the size and the status."""
    table, candidates, shortlist = lasso.table, lasso.candidates, lasso.shortlist
    for i in range(size):
        support.places[i] = i
        measure_overlaps(problem, signal, support.atoms[i], candidates, count, table[i])
    is_open = keep_lanes(full_tile(table, 1.0), 0, count) > 0.0
    penalties = where(is_open, alpha * load_tile(shortlist, (_PENALTIES, 0)), np.inf)
    products, status = load_tile(shortlist, (_PRODUCTS, 0)), SOLVED
    for place in range(size, size + count):
        correlations = products
        for i in range(size):
            overlaps = load_tile(table, (support.places[i], 0))
            correlations = correlations - support.coefs[i] * overlaps
        violations = maximum(violations_of(correlations, penalties, problem.positive), 0.0)
        lane, violation = argmax(violations), largest_lane(violations)
        is_full = size + 1 >= support.factor.shape[-2]
        if is_full or violation <= (enough if status == RUNNING else noise):
            break
        atom = candidates[lane]
        sign = 1.0 if problem.positive or lane_of(correlations, lane) > 0.0 else -1.0
        penalties = penalties + keep_lanes(full_tile(table, np.inf), lane, lane + 1)
        measure_overlaps(problem, signal, atom, candidates, count, table[place])
        support.atoms[size], support.places[size] = atom, place
        for i in range(size + 1):
            support.overlaps[i] = table[support.places[i], lane]
        outcome = admit(problem, support, size, sign, violation, noise, True, 0.0)
        if outcome == ILL_CONDITIONED:
            return size, NEEDS_CARE
        if outcome != REJECTED:
            size, status = outcome, RUNNING
    return size, status


@subroutine
def lasso_pass(
    lasso: Lasso, row: int, problem: Problem, signal: Signal, support: Support, size: int
) -> tuple[int, int]:
    """Improve a code from fresh correlations. Return its size and status."""
    alpha, weights = lasso.row_alphas[row], lasso.weights[row * lasso.is_per_row]
    noise = problem.epsilon * rounding_scale(support.coefs, size, signal.norm)
    if noise > lasso.max_noise * alpha and lasso.max_noise:
        return size, NEEDS_CARE

    drift = 0.0
    for i in range(size):
        atom = support.atoms[i]
        slope = support.signs[i] * alpha * weights[atom] + problem.l2[atom] * support.coefs[i]
        support.overlaps[i] = slope - signal.correlations[atom]
        drift = max(drift, abs(support.overlaps[i]))
        signal.correlations[atom] = np.nan  # out of the running
    if drift > noise:
        # Rounding has moved the coefficients off their optimum: take a Newton step back.
        solve(support.factor, support, size)
        leaving, length = first_to_vanish(support, size, 1.0, 1.0)
        return move(support, size, length, leaving, True), RUNNING

    for _ in range(weights.shape[0]):
        count, worst = _draw_up_shortlist(lasso, weights, alpha, problem, signal, noise)
        if count == 0:
            break
        task = alpha, noise, problem, signal, support, size
        size, status = _admit_from_shortlist(lasso, count, max(noise, _PATIENCE * worst), *task)
        if status != SOLVED:
            return size, status
        # None could come in, and each may have hidden another in its lane.
        for lane in range(count):
            atom = lasso.candidates[lane]
            sign = 1.0 if problem.positive or signal.correlations[atom] > 0.0 else -1.0
            signal.correlations[atom] = sign * alpha * weights[atom]
    if alpha > lasso.alpha:
        lasso.row_alphas[row] = lasso.alpha
        return size, RUNNING
    for i in range(size):
        if abs(support.coefs[i]) * (1.0 + problem.l2[support.atoms[i]]) < noise / 4:
            support.coefs[i] = 0.0
    return size, SOLVED
