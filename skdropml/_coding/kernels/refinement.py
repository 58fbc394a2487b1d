"""Float64 coefficients from a float32 factor, by iterative refinement (Wilkinson, 1963)."""

import numpy as np

from skdropml._coding.kernels.bounds import MAX_ERROR, Bound
from skdropml._coding.kernels.products import dot, padded_dot, subtract_rows
from skdropml._coding.kernels.state import Exact, Problem, Signal, Support
from skdropml._coding.kernels.support import solve
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import LINE, load_line, store

EPSILON = float(np.finfo(np.float64).eps)
_MOST_STEPS = 20


@subroutine
def form_residual(
    exact: Exact, values: np.ndarray, signal: Signal, support: Support, size: int, coefs: np.ndarray
) -> float:
    """Fill in what a code leaves of the observed ``values``, and return its squared norm."""
    residual = exact.residual
    for feature in range(values.shape[0]):
        residual[feature] = values[feature]
    subtract_rows(residual, exact.atoms, support.atoms, coefs, size, residual)
    for feature in range(min(signal.observed.shape[0], values.shape[0])):
        residual[feature] *= signal.observed[feature]
    return padded_dot(residual, residual)


@subroutine
def _correlate(
    exact: Exact, values: np.ndarray, signal: Signal, support: Support, size: int, coefs: np.ndarray
) -> float:
    """Correlate the support with the residual, and return that residual's squared norm."""
    if exact.gram.shape[0] == 0:
        energy = form_residual(exact, values, signal, support, size, coefs)
        for i in range(size):
            exact.correlations[i] = padded_dot(exact.residual, exact.atoms[support.atoms[i]])
        return energy
    for start in range(0, size, LINE):
        line = load_line(exact.products, start)
        for i in range(size):
            line = line - coefs[i] * load_line(exact.system, (i, start))
        store(exact.correlations, start, line)
    energy = signal.norm**2
    for i in range(size):
        energy -= coefs[i] * (exact.products[i] + exact.correlations[i])
    return energy


@subroutine
def refine(
    exact: Exact,
    bound: Bound | None,
    alpha: float,
    values: np.ndarray,
    problem: Problem,
    signal: Signal,
    support: Support,
    size: int,
    coefs: np.ndarray,
    noise: float,
) -> tuple[float, float]:
    """Make ``coefs`` optimal on the support by Newton steps, which under a bound move α too.

    Return α and how far the residual has moved, which is NaN if the steps do not converge.
    """
    atoms, pulls = support.atoms, exact.pulls
    for i in range(size if exact.gram.shape[0] else 0):
        exact.products[i] = dot(values, exact.atoms[atoms[i]])
        for j in range(i + 1):
            exact.system[i, j] = exact.system[j, i] = exact.gram[atoms[i], atoms[j]]
    shift, before, rate, unit = 0.0, 0.0, 0.0, 1.0 / signal.norm
    if bound is not None:
        for i in range(size):
            support.overlaps[i] = pulls[i]
        rate = solve(support.factor, support, size)  # at which the L1 norm falls as α rises
        for i in range(size):
            exact.rates[i] = support.direction[i]
    for _ in range(_MOST_STEPS):
        energy, error = _correlate(exact, values, signal, support, size, coefs), 0.0
        for i in range(size):
            slope = exact.correlations[i] - alpha * pulls[i] - problem.l2[atoms[i]] * coefs[i]
            support.overlaps[i], error = slope * unit, max(error, abs(slope))
        shift += signal.norm * np.sqrt(abs(solve(support.factor, support, size)))
        l1, growth = 0.0, 0.0
        for i in range(size):
            step = signal.norm * support.direction[i]
            coefs[i] += step
            l1, growth = l1 + pulls[i] * coefs[i], growth + pulls[i] * step
        if bound is not None:
            excess = l1 - bound.target
            if bound.kind == MAX_ERROR:  # It aims a rounding error inside the bound.
                excess = growth - (energy + noise * signal.norm - bound.target**2) / (2 * alpha)
            change = excess / rate
            for i in range(size):
                coefs[i] -= change * exact.rates[i]
            alpha, shift = alpha + change, shift + abs(change) * np.sqrt(rate)
            error = max(error, abs(change) * bound.weight)
        # Each step shrinks the error by about the same factor, so this one may have been the last.
        if error <= noise or 16 * error * error <= before * noise:
            return alpha, shift
        before = error
    return alpha, np.nan
