"""Finding the α at which the lasso meets a bound on its error or on its L1 norm.

On a fixed support the code is linear in α, so each guess is exact until the support changes.
"""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels.lasso import Lasso
from skdropml._coding.kernels.state import NEEDS_CARE, RUNNING, SOLVED, Problem, Signal, Support
from skdropml._coding.kernels.support import (
    admit,
    first_to_vanish,
    measure_overlaps,
    move,
    rounding_scale,
    solve,
)
from skdropml._common.compile.jit import subroutine

# The residual's norm is at most the target; the L1 norm is at most the target, or equals it.
MAX_ERROR, MAX_L1, EXACT_L1 = range(3)
# α falls by at most this factor at a time, or too many atoms would come in and go again.
_DESCENT = 0.35
# For so many passes α moves on without waiting for the optimum, which is faster but may cycle.
_EAGER_PASSES = 16
_DOUBTING_PASSES = 200  # in which a bracket that has closed short of the bound is opened again


class Bound(NamedTuple):
    """What takes the place of a given α."""

    kind: int
    target: float
    weight: float  # of a typical atom
    floors: np.ndarray  # (n_rows,) from which α may go straight to zero
    brackets: np.ndarray  # (n_rows, 2) that the right α is known to lie between


@subroutine
def _wanted_change(
    bound: Bound,
    alpha: float,
    weights: np.ndarray,
    problem: Problem,
    signal: Signal,
    support: Support,
    size: int,
) -> tuple[float, float]:
    """Find the change of α that meets the bound on this support, and how fast the residual moves.

    Leave -dh/dα in the direction.
    """
    l1, explained = 0.0, 0.0
    for i in range(size):
        support.overlaps[i] = support.signs[i] * weights[support.atoms[i]]
        l1 += support.overlaps[i] * support.coefs[i]
        if bound.kind == MAX_ERROR:
            explained += support.coefs[i] * signal.products[support.atoms[i]]
    rate = max(
        solve(support.factor, support, size), 1e-300
    )  # at which the L1 norm falls as α rises
    if bound.kind != MAX_ERROR:
        return (l1 - bound.target) / rate, np.sqrt(rate)
    # It aims a rounding error inside the bound. ‖r‖² is that of least squares plus α²·rate.
    resolution = problem.epsilon * rounding_scale(support.coefs, size, signal.norm) * signal.norm
    excess = signal.norm**2 - explained - alpha * l1 - bound.target**2
    if (-2 * resolution <= excess <= -resolution / 2) or (excess <= 0.0 and l1 == 0.0):
        return 0.0, np.sqrt(rate)
    return np.sqrt(max(alpha * alpha - (excess + resolution) / rate, 0.0)) - alpha, np.sqrt(rate)


@subroutine
def _admit_twin(
    alpha: float, weights: np.ndarray, problem: Problem, signal: Signal, support: Support, size: int
) -> int:
    """Add the atom that is nearest to coming in, at zero.

    Between near twins the code changes over within the rounding of α. With both in the support,
    it can stop on the way.
    """
    twin, nearest = -1, -np.inf
    for atom in range(problem.l2.shape[0]):
        pull = signal.correlations[atom] if problem.positive else abs(signal.correlations[atom])
        if pull - alpha * weights[atom] > nearest:
            twin, nearest = atom, pull - alpha * weights[atom]
    if twin < 0 or size + 2 >= support.factor.shape[-2]:
        return size
    support.atoms[size] = twin
    measure_overlaps(problem, signal, twin, support.atoms, size + 1, support.overlaps)
    sign = 1.0 if problem.positive or signal.correlations[twin] > 0.0 else -1.0
    return max(admit(problem, support, size, sign, 0.0, 0.0, True, 0.0), size)


@subroutine
def seek_bound(
    bound: Bound,
    lasso: Lasso,
    row: int,
    n_passes: int,
    problem: Problem,
    signal: Signal,
    support: Support,
    size: int,
    status: int,
) -> tuple[int, int]:
    """Move α and the code towards the bound, after a pass. Return the size and the status."""
    alpha, bracket, floor = lasso.row_alphas[row], bound.brackets[row], bound.floors[row]
    if not (status == SOLVED or (status == RUNNING and n_passes < _EAGER_PASSES)):
        return size, status
    weights = lasso.weights[row * lasso.is_per_row]
    noise = problem.epsilon * rounding_scale(support.coefs, size, signal.norm)
    lowest = (
        -np.inf
        if bound.kind == EXACT_L1
        else max(_DESCENT * alpha, floor) * (alpha > 1.001 * floor)
    )
    is_done, reach = False, 0.0
    if status == RUNNING and bound.kind != EXACT_L1:
        lowest = max(lowest, min(alpha, floor))
    while True:
        change, speed = _wanted_change(bound, alpha, weights, problem, signal, support, size)
        invisible = noise / max(speed, bound.weight) + 4 * problem.epsilon * abs(alpha)
        if status == SOLVED:
            if alpha == 0.0 == lowest and change <= 0.0:
                return size, SOLVED  # α is zero, and the code is the best fit.
            bracket[1 if change < 0.0 else 0] = alpha
            if bracket[1] - bracket[0] <= invisible < abs(change) / 32:  # The code jumps here.
                if problem.min_pivot:
                    return size, NEEDS_CARE
                if n_passes >= _DOUBTING_PASSES:
                    size = _admit_twin(alpha, weights, problem, signal, support, size)
                    status, is_done, reach = RUNNING, True, 32 * noise
                    continue
                bracket[0 if change < 0.0 else 1] = np.inf * change  # Rounding may have set it.
            is_done = min(abs(change), bracket[1] - bracket[0]) <= invisible
        change = max(change, lowest - alpha)
        if is_done:
            longest = 32 * max(invisible, reach / bound.weight)
            change = min(max(change, -longest), longest)
        elif not bracket[0] < alpha + change < bracket[1]:
            is_closed = bracket[1] - bracket[0] < np.inf
            change = (bracket[0] + bracket[1]) / 2 - alpha if is_closed else 0.0
        sign, status = 1.0 if change > 0.0 else -1.0, RUNNING
        leaving, length = first_to_vanish(support, size, sign, abs(change))
        size = move(support, size, sign * length, leaving, True)
        lasso.row_alphas[row] = alpha = max(alpha + sign * length, lowest)
        if leaving < 0:
            return size, SOLVED if is_done else RUNNING
