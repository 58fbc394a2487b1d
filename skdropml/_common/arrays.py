"""The kinds of array that come in: NumPy, SciPy sparse, Dask and the array API's."""

import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
import scipy.sparse as sp

Array: TypeAlias = Any  # of any library that follows the array API
Rows: TypeAlias = Any  # an Array, a CSR matrix or a Dask array, of any real dtype

is_dask = array_api_compat.is_dask_array
_HAS_FLOAT64: dict[tuple[str, str], bool] = {}


def is_on_host(X: Rows) -> bool:
    """Tell whether the data is NumPy's or SciPy's, in blocks or not."""
    return isinstance(X, np.ndarray) or sp.issparse(X) or is_dask(X)


def namespace(X: Rows) -> Any:
    """Get the array library that computes on ``X``."""
    return np if is_on_host(X) else array_api_compat.array_namespace(X)


def device(X: Rows) -> Any:
    """Get the device that holds ``X``."""
    return None if is_on_host(X) else array_api_compat.device(X)


def location(X: Rows) -> str:
    """Name the library and the device of ``X``."""
    return "numpy" if is_on_host(X) else f"{type(X).__module__.partition('.')[0]} on {device(X)}"


def float_dtype(X: Rows) -> Any:
    """Get the dtype of results: float32 for float32, and float64 for all else."""
    xp = namespace(X)
    if xp is np:
        return np.dtype(np.float32 if X.dtype.char == "f" else np.float64)
    is_double = X.dtype == xp.float64 or not xp.isdtype(X.dtype, "real floating")
    return xp.float64 if is_double and _has_float64(xp, device(X)) else xp.float32


def _has_float64(xp: Any, where: Any) -> bool:
    """Apple's GPUs have none."""
    key = xp.__name__, str(where)
    if key not in _HAS_FLOAT64:
        _HAS_FLOAT64[key] = "float64" in xp.__array_namespace_info__().dtypes(device=where)
    return _HAS_FLOAT64[key]


def to_numpy(array: Array) -> np.ndarray:
    """Bring an array to the host."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if array_api_compat.is_torch_array(array):
        is_unknown_to_numpy = str(array.dtype) == "torch.bfloat16"
        return (array.float() if is_unknown_to_numpy else array).detach().cpu().numpy()
    if array_api_compat.is_cupy_array(array):
        return array.get()
    if array_api_compat.is_array_api_strict_namespace(_own_namespace(array)):
        array = array.to_device(array.__array_namespace__().Device("CPU_DEVICE"))
    return np.asarray(array)


def to_host(X: Rows) -> Rows:
    """Bring dense or sparse rows to the host."""
    return X if sp.issparse(X) else to_numpy(X)


def _own_namespace(array: Array) -> Any:
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else np


def move_to(array: Array, like: Rows, dtype: Any = None) -> Array:
    """Give an array the library and the device of ``like``, copying only if need be."""
    xp = namespace(like)
    if xp is np:
        return np.asarray(to_numpy(array), dtype)
    if is_on_host(array) or namespace(array) is not xp or device(array) != device(like):
        array = to_numpy(array)
        is_constant = array.dtype.kind == "f" and array.size and (array == array.flat[0]).all()
        if is_constant and dtype is not None:
            # An upload would wait for the device.
            return xp.full(array.shape, float(array.flat[0]), dtype=dtype, device=device(like))
        is_single = (dtype is not None and dtype == xp.float32) or (
            array.dtype == np.float64 and not _has_float64(xp, device(like))
        )
        array = xp.asarray(
            np.array(array, np.float32 if is_single else None, order="C"), device=device(like)
        )
    return array if dtype is None else xp.astype(array, dtype, copy=False)


def zeros(shape: tuple[int, ...], like: Rows) -> Array:
    """Make floats with the library, the device and the precision of ``like``."""
    return namespace(like).zeros(shape, dtype=float_dtype(like), device=device(like))


def take_rows(X: Rows, rows: slice | np.ndarray) -> Rows:
    """Read some rows as they are stored. The result may be a view."""
    if is_on_host(X):
        return X[rows]
    if isinstance(rows, slice):
        return X[rows, ...]
    return namespace(X).take(X, move_to(rows, X), axis=0)


def as_floats(X: Rows) -> Rows:
    """Convert rows that fit in memory to floats, keeping sparse ones sparse."""
    if sp.issparse(X):
        X = sp.csr_array(X, dtype=float_dtype(X), copy=True)
        X.sum_duplicates()
        return X
    if isinstance(X, np.ndarray):
        return np.ascontiguousarray(X, float_dtype(X))
    return move_to(X, X, float_dtype(X))


def as_dense_floats(X: Rows) -> Array:
    """Convert rows that fit in memory to dense floats."""
    return as_floats(X.toarray() if sp.issparse(X) else X)


def read_only(array: np.ndarray) -> np.ndarray:
    """Make a read-only view, so that a kernel is compiled once for both kinds of input."""
    view = array.view()
    view.flags.writeable = False
    return view


def map_arrays(function: Callable[[Array], Array], tree: Any) -> Any:
    """Apply a function to the arrays in nested dicts, lists and tuples."""
    if isinstance(tree, dict):
        return {key: map_arrays(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_arrays(function, item) for item in tree]
    return function(tree) if array_api_compat.is_array_api_obj(tree) else tree


def copy_of(array: Array) -> Array:
    """Copy an array of any library."""
    return namespace(array).asarray(array, copy=True)


def checksum(arrays: list[Array]) -> int:
    """Hash the contents of some arrays."""
    return sum(zlib.crc32(np.ascontiguousarray(to_numpy(array)).data) for array in arrays)
