"""From a lasso code that was found in float32 to the exact one in float64.

Unused atoms are priced in float64 only where float32's rounding leaves them in doubt. The few that
it got wrong are then let in or out, one at a time.
"""

import numpy as np

from skdropml._coding.kernels import inverse
from skdropml._coding.kernels.bounds import EXACT_L1, Bound
from skdropml._coding.kernels.lasso import Lasso, violations_of
from skdropml._coding.kernels.products import padded_dot
from skdropml._coding.kernels.refinement import EPSILON, form_residual, refine
from skdropml._coding.kernels.state import NEEDS_CARE, SOLVED, Exact, Problem, Signal, Support
from skdropml._coding.kernels.support import measure_overlaps, rounding_scale
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import lanes_of, load_tile, tile_length, trailing_zeros

_MOST_REPAIRS = 10


@subroutine
def polish(
    exact: Exact,
    lasso: Lasso,
    bound: Bound | None,
    row: int,
    problem: Problem,
    signal: Signal,
    support: Support,
    size: int,
    coefs: np.ndarray,
) -> tuple[int, int]:
    """Make ``coefs`` exact, or say that the row needs care. Return the size and the status."""
    atoms, values, own = support.atoms, exact.values[row], row * lasso.is_per_row
    given, weights, alpha = lasso.given_weights[own], lasso.weights[own], lasso.row_alphas[row]
    scale = rounding_scale(support.coefs, size, signal.norm)
    noise, margin = EPSILON * scale, exact.doubt * scale
    for _ in range(_MOST_REPAIRS):
        for i in range(size):
            exact.pulls[i] = support.signs[i] * given[atoms[i]] * lasso.inverse_norms[atoms[i]]
        alpha, shift = refine(
            exact, bound, alpha, values, problem, signal, support, size, coefs, noise
        )
        if bound is not None and not (alpha > 0.0 or bound.kind == EXACT_L1):
            break
        # No correlation has changed by more than the residual has.
        margin += 1.1 * shift
        if not margin < np.inf:
            break

        leaving, least = -1, noise
        for i in range(size):
            if coefs[i] * support.signs[i] <= least:
                leaving, least = i, coefs[i] * support.signs[i]
        if leaving >= 0:
            signal.correlations[atoms[leaving]], margin = np.inf, margin + abs(least)  # in doubt
            inverse.delete(support, size, leaving)
            size, coefs[leaving] = size - 1, coefs[size - 1]
            continue

        entering, worst, has_residual = -1, noise, False
        for start in range(0, weights.shape[0], tile_length(weights)):
            tile = load_tile(signal.correlations, start)
            penalties = alpha * load_tile(weights, start)
            lanes = lanes_of(violations_of(tile, penalties, problem.positive) > -margin)
            while lanes:
                lane = trailing_zeros(lanes)
                atom, lanes = start + lane, lanes ^ (1 << lane)
                if not has_residual:
                    form_residual(exact, values, signal, support, size, coefs)
                    has_residual = True
                correlation = padded_dot(exact.residual, exact.atoms[atom])
                sign = 1.0 if problem.positive or correlation > 0.0 else -1.0
                violation = sign * correlation - alpha * given[atom] * lasso.inverse_norms[atom]
                if violation > worst:
                    entering, worst, support.signs[size] = atom, violation, sign
        if entering < 0:
            return size, SOLVED

        atoms[size], coefs[size], signal.correlations[entering] = entering, 0.0, np.nan
        measure_overlaps(problem, signal, entering, atoms, size + 1, support.overlaps)
        pivot = support.overlaps[size] + problem.l2[entering] - inverse.solve(support, size)
        is_full = size + 2 >= support.factor.shape[-2] or size == problem.max_size
        if is_full or pivot < problem.min_pivot:
            break
        inverse.extend(support, size, pivot)
        size += 1
    return size, NEEDS_CARE
