"""The exact lasso and elastic net, by an active-set method."""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels import cholesky
from skdropml._coding.kernels.state import (
    NEEDS_CARE,
    RUNNING,
    SOLVED,
    Problem,
    Signal,
    Support,
)
from skdropml._coding.kernels.support import (
    ILL_CONDITIONED,
    REJECTED,
    admit,
    first_to_vanish,
    measure_overlaps,
    move,
    rounding_error,
)
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import (
    argmax,
    full_tile,
    load_tile,
    maximum,
    store,
    tile_length,
    where,
)


class Lasso(NamedTuple):
    """The settings of the lasso's step."""

    # A pass ends when its shortlist has no violation above this share of the first one.
    patience: float
    # A row whose rounding error is larger than this needs care.
    max_noise: float
    alpha: float
    # Each row's α for now. An α that rounding would hide is approached from a larger one, so that
    # of all the best fits, the one with the least L1 norm is found.
    row_alphas: np.ndarray


@subroutine
def _shortlist_violations(
    correlations: np.ndarray, alpha: float, l1: np.ndarray, mirror: float, shortlist: np.ndarray
) -> None:
    """Keep each lane's worst violation: a shortlist for the price of an arg-max."""
    worst = full_tile(correlations, 0.0)
    starts = worst
    for start in range(0, correlations.shape[0], tile_length(correlations)):
        tile = load_tile(correlations, start)
        violation = maximum(tile, mirror * tile) - alpha * load_tile(l1, start)
        starts = where(violation > worst, start, starts)
        worst = maximum(violation, worst)
    store(shortlist, (0, 0), worst)
    store(shortlist, (1, 0), starts)


@subroutine
def lasso_pass(
    lasso: Lasso, row: int, problem: Problem, signal: Signal, support: Support, size: int
) -> tuple[int, int]:
    """Improve a code from fresh correlations. Return its size and status."""
    correlations, shortlist, alpha = signal.correlations, signal.shortlist, lasso.row_alphas[row]
    noise = rounding_error(support.coefs, size, signal.norm, problem.epsilon)
    if noise > lasso.max_noise:
        return size, NEEDS_CARE

    drifted = False
    for i in range(size):
        atom = support.atoms[i]
        slope = support.signs[i] * alpha * problem.l1[atom] + problem.l2[atom] * support.coefs[i]
        support.overlaps[i] = slope - correlations[atom]
        drifted |= abs(support.overlaps[i]) > noise
        correlations[atom] = 0.0
    if drifted:
        # Rounding has moved the coefficients off their optimum: take a Newton step back.
        cholesky.solve(support, size)
        leaving, length = first_to_vanish(support, size, 1.0, 1.0)
        return move(support, size, length, leaving, True), RUNNING

    mirror = 0.0 if problem.positive else -1.0
    _shortlist_violations(correlations, alpha, problem.l1, mirror, shortlist)
    lane = argmax(load_tile(shortlist, (0, 0)))
    enough = lasso.patience * shortlist[0, lane]
    status = SOLVED
    while shortlist[0, lane] > noise and size + 1 < support.factor.shape[0]:
        if status == RUNNING and shortlist[0, lane] < enough:
            break
        atom = int(shortlist[1, lane]) + lane
        # The shortlist ages with each atom that comes in, so a candidate is priced anew.
        correlation = signal.products[atom] - measure_overlaps(
            problem, signal.observed, support, size, atom
        )
        sign = 1.0 if problem.positive or correlation > 0.0 else -1.0
        violation = sign * correlation - alpha * problem.l1[atom]
        if violation < 0.5 * shortlist[0, lane]:
            shortlist[0, lane] = violation
        else:
            shortlist[0, lane] = 0.0
            outcome = admit(problem, support, size, sign, violation, noise, True, 0.0)
            if outcome == ILL_CONDITIONED:
                return size, NEEDS_CARE
            if outcome != REJECTED:
                size, status = outcome, RUNNING
        lane = argmax(load_tile(shortlist, (0, 0)))
    if status == SOLVED and alpha > lasso.alpha:
        lasso.row_alphas[row] = lasso.alpha
        return size, RUNNING
    if status == SOLVED:
        for i in range(size):
            if abs(support.coefs[i]) < noise / 4:
                support.coefs[i] = 0.0
    return size, status
