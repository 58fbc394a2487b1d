"""Small operations on matrices of any array library."""

import array_api_compat
import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import Array, Rows, device, namespace, to_numpy


def row_dots(left: Array, right: Array) -> Array:
    """Compute the inner product of each row with its counterpart."""
    if isinstance(left, np.ndarray):
        return np.vecdot(left, right)
    return namespace(left).sum(left * right, axis=-1)


def row_sums(matrix: Array) -> Array:
    """Sum each row, by a product, which is several times faster than a reduction."""
    xp = namespace(matrix)
    return matrix @ xp.ones(matrix.shape[1], dtype=matrix.dtype, device=device(matrix))


def at_least(array: Array, floor: float) -> Array:
    """Raise the entries below ``floor`` to it."""
    if isinstance(array, np.ndarray | np.generic):
        return array.clip(floor, np.inf)  # NumPy vectorises this, and not a maximum with a scalar.
    if array_api_compat.is_torch_array(array):
        return array.clamp(min=floor)
    xp = namespace(array)
    return xp.maximum(array, xp.full((), floor, dtype=array.dtype, device=device(array)))


def add_in_each_row(matrix: Array, columns: Array, values: Array) -> None:
    """Add ``values[i]`` to ``matrix[i, columns[i]]``, in place."""
    xp, where = namespace(matrix), device(matrix)
    if (
        xp is np
        or array_api_compat.is_torch_array(matrix)
        or array_api_compat.is_cupy_array(matrix)
    ):
        matrix[xp.arange(matrix.shape[0], device=where), columns] += values
    else:
        # The standard has no assignment by index, and this costs a pass over the matrix.
        is_chosen = columns[:, None] == xp.arange(matrix.shape[1], device=where)
        matrix += xp.astype(is_chosen, matrix.dtype) * values[:, None]


def scale_columns(X: Rows, factors: Array) -> Rows:
    """Multiply each column of a dense or CSR matrix by its factor."""
    if sp.issparse(X):
        return sp.csr_array((X.data * factors[X.indices], X.indices, X.indptr), shape=X.shape)
    return X * factors


def unit_rows(matrix: Array) -> tuple[Array, Array]:
    """Scale rows to unit norm, leaving zero rows zero. Return them and their norms."""
    xp = namespace(matrix)
    tiny = float(xp.finfo(matrix.dtype).smallest_normal)
    # Dividing by the largest entry first keeps the squares in range.
    peaks = xp.max(xp.abs(matrix), axis=1)
    peaks = xp.where(peaks > 0, peaks, xp.ones_like(peaks))
    scaled = matrix / peaks[:, None]
    lengths = xp.sqrt(row_dots(scaled, scaled))
    scaled /= at_least(lengths, tiny)[:, None]
    return scaled, lengths * peaks


def column_quantiles(matrix: np.ndarray, *levels: float) -> np.ndarray:
    """Find each column's quantiles without its NaN, several times faster than ``nanquantile``."""
    ranked = np.sort(matrix.T)
    places = np.outer(levels, np.count_nonzero(~np.isnan(ranked), axis=1) - 1).clip(0)
    below, above = (
        ranked[np.arange(len(ranked)), rounded(places).astype(int)]
        for rounded in (np.floor, np.ceil)
    )
    return below / 2 + above / 2


def largest_eigenvalue(symmetric: Array) -> Array:
    """Compute the spectral norm of a positive semidefinite matrix.

    Not every GPU has an eigensolver, so there it is a bound from above, by repeated squaring.
    """
    xp = namespace(symmetric)
    if xp is np:
        return np.linalg.eigvalsh(symmetric)[-1]
    bound = 1.0
    for squaring in range(8):
        size = at_least(xp.sqrt(squared_norm(symmetric)), 1e-30)
        bound, symmetric = bound * size ** (0.5**squaring), symmetric / size
        symmetric = symmetric @ symmetric
    return bound


def squared_norm(array: Array) -> Array:
    """Sum the squares of all entries. The result stays on the array's device."""
    entries = namespace(array).reshape(array, (-1,))
    return entries @ entries


def squared_norms(arrays: list[Array]) -> list[float]:
    """Do so for several arrays, and wait for their device only once."""
    return to_numpy(namespace(arrays[0]).stack(list(map(squared_norm, arrays)))).tolist()


def product_precision(like: Array) -> Array:
    """Measure the relative error of matrix products on a device. With TF32 it is about 1e-3."""
    xp, dtype, where = namespace(like), like.dtype, device(like)
    matrix = xp.reshape(xp.sqrt(xp.linspace(1, 3, 64**2, dtype=dtype, device=where)), (64, 64))
    errors = matrix @ xp.eye(64, dtype=dtype, device=where) - matrix
    return at_least(xp.max(xp.abs(errors)), float(xp.finfo(dtype).eps))
