"""Filling a row's gaps with their expectation under a Gaussian, given its other entries."""

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from skdropml._common.algebra import at_least, row_dots
from skdropml._common.arrays import Array, namespace
from skdropml._common.parallel.threads import Workers
from skdropml._metric.whitening import Whitener, leading_directions

_N_DIRECTIONS = 64
# Added to each standardised variance. It keeps the system well conditioned, so few steps solve it.
_NOISE = 0.05
_N_STEPS = 12


def fill_gaps(Z: Array, is_missing: Array, precision: Whitener) -> Array:
    """Minimise zᵀ·precision·z over each row's gaps, which hold zero, by conjugate gradients."""
    xp, precision = namespace(Z), precision.moved_to(Z, Z.dtype)
    gaps = xp.astype(is_missing, Z.dtype)

    def multiply(rows: Array) -> Array:
        return gaps * precision.apply(rows.T, Workers(1)).T

    direction = residual = -multiply(Z)
    for _ in range(_N_STEPS):
        product, before = multiply(direction), at_least(row_dots(residual, residual), 1e-30)
        length = (before / at_least(row_dots(direction, product), 1e-30))[:, None]
        Z, residual = Z + length * direction, residual - length * product
        direction = residual + (row_dots(residual, residual) / before)[:, None] * direction
    return Z


def estimate_precision(Z: np.ndarray, rng: np.random.Generator) -> Whitener:
    """Fit the Gaussian to standardised rows with NaN in them, by filling and fitting in turn."""
    is_missing, observed = np.isnan(Z), np.nan_to_num(Z)

    def fit(filled: np.ndarray) -> Whitener:
        rows = aslinearoperator(filled / len(filled) ** 0.5)
        variances, basis = leading_directions(rows.T @ rows, _N_DIRECTIONS, rng)
        # With few rows the small variances are too small, so they get more noise.
        return Whitener.of(variances + _NOISE + Z.shape[1] / len(Z), basis, 1)

    precision = fit(observed)
    for _ in range(2 if is_missing.any() else 0):
        precision = fit(fill_gaps(observed, is_missing, precision))
    return precision
