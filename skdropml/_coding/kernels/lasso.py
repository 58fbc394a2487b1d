"""The exact lasso and elastic net, by the active-set method of Osborne et al. (2000)."""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels import cholesky
from skdropml._coding.kernels.state import NEEDS_CARE, RUNNING, SOLVED, Problem, Signal, Support
from skdropml._coding.kernels.support import (
    ILL_CONDITIONED,
    REJECTED,
    admit,
    first_to_vanish,
    measure_overlaps,
    move,
    product_with_row,
    rounding_scale,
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

# If screening still leaves atoms in doubt after so many shortlists, it is too coarse for the row.
_MOST_SHORTLISTS = 6


class Lasso(NamedTuple):
    """The settings of the lasso's step."""

    # A pass ends when its shortlist has no violation above this share of the first one.
    patience: float
    # A row whose screening error is larger than this times its α needs care.
    max_noise: float
    # Each atom's penalty as a multiple of α, for all rows or for each. It is NaN for no atom.
    weights: np.ndarray  # (1 or n_rows, padded)
    screen_weights: np.ndarray
    # Each row's α for now. An α that rounding would hide is approached from a larger one, so that
    # of all the best fits, the one with the least L1 norm is found.
    row_alphas: np.ndarray
    alpha: float


@subroutine
def _shortlist_violations(
    signal: Signal, alpha: float, weights: np.ndarray, mirror: float, doubt: float
) -> None:
    """Keep each lane's worst possible violation: a shortlist for the price of an arg-max."""
    worst = full_tile(weights, -doubt)
    starts = full_tile(weights, 0.0)
    for start in range(0, signal.correlations.shape[0], tile_length(weights)):
        tile = load_tile(signal.correlations, start)
        violation = maximum(tile, mirror * tile) - alpha * load_tile(weights, start)
        starts = where(violation > worst, start, starts)
        worst = maximum(violation, worst)
    store(signal.shortlist, (0, 0), worst - full_tile(weights, -doubt))
    store(signal.shortlist, (1, 0), starts)


@subroutine
def lasso_pass(
    lasso: Lasso, row: int, problem: Problem, signal: Signal, support: Support, size: int
) -> tuple[int, int]:
    """Improve a code from fresh correlations. Return its size and status."""
    correlations, shortlist, alpha = signal.correlations, signal.shortlist, lasso.row_alphas[row]
    own = min(row, lasso.weights.shape[0] - 1)
    weights, scale = lasso.weights[own], rounding_scale(support.coefs, size, signal.norm)
    noise, doubt = problem.epsilon * scale, problem.doubt * scale
    if max(noise, doubt) > lasso.max_noise * alpha and lasso.max_noise:
        return size, NEEDS_CARE

    drifted = False
    for i in range(size):
        atom = support.atoms[i]
        slope = support.signs[i] * alpha * weights[atom] + problem.l2[atom] * support.coefs[i]
        support.overlaps[i] = slope - correlations[atom]
        drifted |= abs(support.overlaps[i]) > noise + doubt
        correlations[atom] = np.nan  # out of the running
    if drifted and doubt:
        return size, NEEDS_CARE
    if drifted:
        # Rounding has moved the coefficients off their optimum: take a Newton step back.
        cholesky.solve(support, size)
        leaving, length = first_to_vanish(support, size, 1.0, 1.0)
        return move(support, size, length, leaving, True), RUNNING

    status, mirror = SOLVED, 1.0 if problem.positive else -1.0
    for _ in range(_MOST_SHORTLISTS):
        _shortlist_violations(signal, alpha, lasso.screen_weights[own], mirror, doubt)
        lane = argmax(load_tile(shortlist, (0, 0)))
        enough, may_hide_others = lasso.patience * shortlist[0, lane], False
        while shortlist[0, lane] > noise and size + 1 < support.factor.shape[0]:
            if status == RUNNING and shortlist[0, lane] < enough:
                break
            atom = int(shortlist[1, lane]) + lane
            # The shortlist ages with each atom that comes in, so a candidate is priced anew.
            if doubt and status == RUNNING and problem.screen.shape[0]:
                correlation = signal.products[atom] + 0.0  # in float64
                for i in range(size):
                    correlation -= problem.screen[support.atoms[i], atom] * support.coefs[i]
                violation = max(correlation, mirror * correlation) - alpha * weights[atom]
                if violation < 0.5 * shortlist[0, lane]:
                    shortlist[0, lane] = violation
                    lane = argmax(load_tile(shortlist, (0, 0)))
                    continue
            correlation = product_with_row(problem, signal, atom)
            correlation -= measure_overlaps(problem, signal, support, size, atom)
            sign = 1.0 if problem.positive or correlation > 0.0 else -1.0
            violation = sign * correlation - alpha * weights[atom]
            correlations[atom], may_hide_others = np.nan, doubt > 0.0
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
        if status == RUNNING:
            return size, RUNNING
        if not may_hide_others:
            break
    else:
        return size, NEEDS_CARE
    if alpha > lasso.alpha:
        lasso.row_alphas[row] = lasso.alpha
        return size, RUNNING
    for i in range(size):
        if abs(support.coefs[i]) < noise / 4:
            support.coefs[i] = 0.0
    return size, SOLVED
