"""Checks of input that leave large arrays where and as they are."""

from numbers import Integral, Real
from typing import Any

import array_api_compat
import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from skdropml._common.arrays import (
    Array,
    Rows,
    as_dense_floats,
    float_dtype,
    is_dask,
    location,
    namespace,
    take_rows,
    to_numpy,
)
from skdropml._common.batches import slices_of
from skdropml._common.sklearn_private import Interval, StrOptions

COUNT = Interval(Integral, 1, None, closed="left")
COUNT_OR_ZERO = Interval(Integral, 0, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="neither")
ON_MISSING = StrOptions({"raise", "ignore"})
N_JOBS = [COUNT, Interval(Integral, None, -1, closed="right"), None]


def check_rows(X: Any, name: str = "X", estimator: BaseEstimator | None = None) -> Rows:
    """Check the shape and the type of a table of rows.

    Values are converted and checked later, a batch at a time, so a memmap is not read here.
    """
    if sp.issparse(X):
        _check_sparse_structure(X, name)
    elif is_dask(X):
        return _check_dask_rows(X, name)
    elif isinstance(X, np.ma.MaskedArray):
        X = _plain_block(X)
    elif not isinstance(X, np.ndarray) and array_api_compat.is_array_api_obj(X):
        if get_config()["array_api_dispatch"]:
            if array_api_compat.is_jax_array(X):
                raise TypeError(
                    "JAX arrays cannot be changed in place, which the solvers need. Use "
                    "numpy.asarray(X), or turn off array_api_dispatch."
                )
            return _check_table(X.detach() if array_api_compat.is_torch_array(X) else X, name)
        X = to_numpy(X)
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return np.asarray(X)  # check_array would take longer than coding a row does.
    X = check_array(
        X, accept_sparse="csr", ensure_all_finite=False, input_name=name, estimator=estimator
    )
    # Lists that hold None come back as objects.
    return X if X.dtype.kind in "fiub" else X.astype(np.float64)


def validate_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> Rows:
    """Check ``X``, and record its features or compare them with the recorded ones."""
    if hasattr(X, "to_dask_array"):
        X = X.compute()  # scikit-learn would gather a Dask DataFrame too, but lose its names.
    if not reset and hasattr(X, "columns"):
        # Wrong names explain more than whatever they have done to the values.
        validate_data(estimator, X, reset=False, skip_check_array=True)
        return check_rows(X, estimator=estimator)
    rows = check_rows(X, estimator=estimator)
    is_as_recorded = rows.shape[1] == getattr(estimator, "n_features_in_", rows.shape[1])
    if reset or not is_as_recorded or hasattr(estimator, "feature_names_in_"):
        named = X if hasattr(X, "columns") else rows
        validate_data(estimator, named, reset=reset, skip_check_array=True)
    return rows


def require_same_location(estimator: BaseEstimator, X: Rows) -> None:
    """Under array API dispatch, refuse to move a fitted model to the data without being told.

    ``_marker`` is an empty array on the model's device, which ``move_estimator_to`` takes along.
    """
    fitted_on = location(getattr(estimator, "_marker", X))
    if fitted_on != location(X) and get_config()["array_api_dispatch"]:
        raise ValueError(
            f"Inputs passed to {type(estimator).__name__}.transform() must use the same namespace "
            f"and device as those it was fitted on: {fitted_on}, not {location(X)}. Move the data, "
            "or turn off array_api_dispatch to compute on the host."
        )


def check_matrix(matrix: Any, name: str) -> Array:
    """Check a parameter that is a matrix, and return it as dense, finite floats."""
    matrix = check_rows(np.asarray(matrix) if is_dask(matrix) else matrix, name)
    matrix = as_dense_floats(matrix)
    require_finite(matrix, name)
    return matrix


def _stored_values(X: Rows) -> Array:
    return X.data if sp.issparse(X) else X


def _is_finite(values: Array) -> bool:
    xp = namespace(values)
    return bool(xp.all(xp.isfinite(values)))


def require_finite(values: Rows, name: str = "X", nan_advice: str | None = "") -> None:
    """Refuse infinity, and NaN too unless ``nan_advice`` is ``None``."""
    values = _stored_values(values)
    if _is_finite(values):
        return
    xp = namespace(values)
    if xp.any(xp.isinf(values)):
        raise ValueError(f"Input {name} contains infinity.")
    if nan_advice is not None:
        raise ValueError(f"Input {name} contains NaN. {nan_advice}".strip())


def require_finite_rows(X: Rows, nan_advice: str | None = "") -> None:
    """Check the values of all rows, a batch at a time. A Dask array is left unread."""
    if sp.issparse(X):
        require_finite(X, nan_advice=nan_advice)
    elif not is_dask(X) and namespace(X).isdtype(X.dtype, "real floating"):
        for rows in slices_of(X.shape[0], 2**20 // X.shape[1]):
            require_finite(take_rows(X, rows), nan_advice=nan_advice)


def require_memory(n_bytes: int, what: str, advice: str) -> None:
    """Refuse at once what the system would not allocate."""
    try:
        np.empty(n_bytes, np.uint8)  # Never touched, so it costs nothing.
    except (MemoryError, ValueError, OverflowError):
        message = f"{what} would need {n_bytes / 1e9:,.1f} GB, more than is available. {advice}"
        raise ValueError(message) from None


def _check_table(X: Rows, name: str) -> Rows:
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"{name} must be 2D, with at least one row and one feature; "
            f"its shape is {tuple(X.shape)}."
        )
    if not namespace(X).isdtype(X.dtype, ("real floating", "integral", "bool")):
        raise ValueError(f"{name} must hold real numbers; its dtype is {X.dtype}.")
    return X


def _plain_block(block: Rows) -> Rows:
    """Turn masked entries into NaN, and any sparse format into CSR."""
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(float_dtype(block)), np.nan)
    return block.tocsr() if sp.issparse(block) else block


def _check_dask_rows(X: Rows, name: str) -> Rows:
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    _check_table(X, name)
    X = X.map_blocks(_plain_block, meta=_plain_block(X._meta))
    # Every block gets all the columns, and empty blocks go.
    return X.rechunk((tuple(size for size in X.chunks[0] if size), -1))


def _check_sparse_structure(X: Any, name: str) -> None:
    """Check the indices, which SciPy's compiled routines trust."""
    if X.format not in ("csr", "csc") or X.ndim != 2:
        return
    n_lines, line_length = X.shape if X.format == "csr" else X.shape[::-1]
    pointers, indices = X.indptr, X.indices
    if len(pointers) != n_lines + 1 or pointers[0] != 0 or np.any(pointers[1:] < pointers[:-1]):
        fault = f"indptr must rise from 0, and have {n_lines + 1} entries"
    elif len(indices) != len(X.data) or pointers[-1] > len(indices):
        fault = "indices and data must both have indptr[-1] entries"
    elif len(used := indices[: pointers[-1]]) and (used.min() < 0 or used.max() >= line_length):
        fault = f"indices must lie between 0 and {line_length - 1}"
    else:
        return
    raise ValueError(f"{name} is a malformed {X.format.upper()} matrix: {fault}.")
