"""Inner products among rows, residuals and atoms."""

import numpy as np

from skdropml._common.compile.jit import kernel, subroutine
from skdropml._common.compile.simd import (
    add_lanes,
    full_line,
    full_tile,
    line_length,
    load_line,
    load_tile,
    store,
    tile_length,
)


@kernel
def row_norms(X: np.ndarray, out: np.ndarray) -> None:
    """Sum in float64, where the squares of float32 neither overflow nor vanish."""
    for row in range(X.shape[0]):
        total = 0.0
        for feature in range(X.shape[1]):
            value = np.float64(X[row, feature])
            total += value * value
        out[row] = np.sqrt(total)


@subroutine
def subtract_rows(
    base: np.ndarray,
    matrix: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    size: int,
    out: np.ndarray,
) -> None:
    """Compute ``base - weights[:size] @ matrix[rows[:size]]``, a tile at a time."""
    for start in range(0, out.shape[0], tile_length(out)):
        total = load_tile(base, start)
        for i in range(size):
            total = total - weights[i] * load_tile(matrix, (rows[i], start))
        store(out, start, total)


@subroutine
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Compute an inner product over the length of ``left``, which need not be padded."""
    n_tiled, whole = left.shape[0] & -tile_length(left), left.shape[0] & -line_length(left)
    tiles, lines = full_tile(left, 0.0), full_line(left, 0.0)
    for start in range(0, n_tiled, tile_length(left)):
        tiles = tiles + load_tile(left, start) * load_tile(right, start)
    for start in range(n_tiled, whole, line_length(left)):
        lines = lines + load_line(left, start) * load_line(right, start)
    total = np.float64(add_lanes(tiles) + add_lanes(lines))
    for i in range(whole, left.shape[0]):
        total += left[i] * right[i]
    return total


@subroutine
def padded_dot(left: np.ndarray, right: np.ndarray) -> float:
    """Compute an inner product of whole tiles."""
    total = full_tile(left, 0.0)
    for start in range(0, left.shape[0], tile_length(left)):
        total = total + load_tile(left, start) * load_tile(right, start)
    return add_lanes(total)


@subroutine
def distance_from_mixture(
    atoms: np.ndarray, atom: int, others: np.ndarray, weights: np.ndarray, size: int
) -> float:
    """Compute the squared norm of ``atoms[atom] - weights[:size] @ atoms[others[:size]]``."""
    total = full_tile(atoms, 0.0)
    for start in range(0, atoms.shape[1], tile_length(atoms)):
        rest = load_tile(atoms, (atom, start))
        for i in range(size):
            rest = rest - weights[i] * load_tile(atoms, (others[i], start))
        total = total + rest * rest
    return add_lanes(total)


@kernel
def write_residuals(
    X: np.ndarray,
    observed: np.ndarray,
    dictionary: np.ndarray,
    sizes: np.ndarray,
    atoms: np.ndarray,
    coefs: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the residuals of ``rows``, zero where unobserved, to the first rows of ``out``."""
    for i in range(rows.shape[0]):
        row = rows[i]
        residual = out[i]
        subtract_rows(X[row], dictionary, atoms[row], coefs[row], sizes[row], residual)
        for start in range(0, observed.shape[1], tile_length(out)):
            store(residual, start, load_tile(residual, start) * load_tile(observed, (row, start)))
