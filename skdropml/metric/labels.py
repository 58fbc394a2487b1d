"""Class labels of any type, read a piece at a time."""

from typing import Any

import array_api_compat
import numpy as np
from sklearn.utils.validation import column_or_1d

from skdropml._common.arrays import Array, Rows, is_dask, move_to, to_numpy
from skdropml._common.batches import slices_of


def check_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels as a NumPy vector, and the sorted classes."""
    if y is None:
        raise ValueError(
            "DropoutMetricLearner requires y to be passed, but the target y is None. Without "
            "class labels, use fit_pairs or fit_triplets."
        )
    if is_dask(y):
        y = y.compute()
    y = column_or_1d(to_numpy(y) if array_api_compat.is_array_api_obj(y) else y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_rows}, and y has {len(y)}."
        )
    classes = y[:0]
    for rows in slices_of(n_rows, 2**17):
        classes = np.union1d(classes, _distinct(y[rows]))
    return y, classes


def _distinct(labels: np.ndarray) -> np.ndarray:
    try:
        distinct = np.unique(labels)
        is_missing = distinct != distinct
    except TypeError:
        raise ValueError("y has missing labels, or mixes labels of different types.") from None
    if is_missing.any() or (distinct.dtype.kind == "f" and np.isinf(distinct).any()):
        raise ValueError("Input y contains NaN or infinity.")
    if distinct.dtype.kind == "f" and (distinct != distinct.round()).any():
        raise ValueError("Unknown label type: continuous. y must hold class labels.")
    if distinct.dtype == object and not isinstance(distinct[0], str | int):
        raise ValueError(f"Unknown label type: y holds objects of type {type(distinct[0])}.")
    return distinct


def merge_classes(known: Array, new: np.ndarray) -> np.ndarray:
    """Add a chunk's classes to those known."""
    known = to_numpy(known)
    if isinstance(known[0], str) != isinstance(new[0], str):
        raise ValueError(f"y mixes strings and numbers: {new[0]!r} comes after {known[0]!r}.")
    return np.union1d(known, new)


def classes_beside(classes: np.ndarray, X: Rows) -> Array:
    """Put numbers where ``X`` is. Only NumPy holds strings."""
    return move_to(classes, X) if classes.dtype.kind in "biuf" else classes


def number_by_appearance(labels: np.ndarray) -> np.ndarray:
    """Encode the classes in the order in which they appear, so that their names do not matter."""
    _, first_rows, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows)).astype(np.int32)[codes]
