"""Reading ``y``: class labels of any type, or continuous targets."""

from numbers import Real
from typing import Any

import array_api_compat
import numpy as np
from sklearn.utils.validation import column_or_1d

from skdropml._common.arrays import Array, Rows, is_dask, move_to, to_numpy
from skdropml._common.batches import slices_of

_MIXED = "y has missing labels, or mixes labels of different types."


def check_y(y: Any, n_rows: int) -> np.ndarray:
    """Return a vector of labels or numbers, or a table of numbers with several columns."""
    if y is None:
        raise ValueError(
            "DropoutMetricLearner requires y to be passed, but the target y is None. Without "
            "labels, use fit_pairs or fit_triplets."
        )
    y = y.compute() if is_dask(y) else y
    if np.ma.is_masked(y):
        raise ValueError("y has missing labels: some are masked.")
    given = to_numpy(y) if array_api_compat.is_array_api_obj(y) else y
    y = np.asarray(given)
    if y.dtype == object or (y.dtype.kind in "US" and not isinstance(given, np.ndarray)):
        y = _of_one_type(np.asarray(given, object))  # NumPy would turn 1 and nan into strings.
    if y.ndim != 2 or y.shape[1] == 1 or y.dtype.kind not in "biuf":
        y = column_or_1d(y)
    if len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_rows}, and y has {len(y)}."
        )
    if y.dtype.kind == "f" and not np.isfinite([y.min(), y.max()]).all():
        raise ValueError("Input y contains NaN or infinity.")
    return y


def _of_one_type(objects: np.ndarray) -> np.ndarray:
    kinds = set(map(type, objects.flat))
    if all(issubclass(kind, str) for kind in kinds):
        return objects
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array(objects.tolist())
    if len(kinds) == 1:
        raise ValueError(f"Unknown label type: y holds objects of type {kinds.pop()}.")
    raise ValueError(_MIXED)


def is_fractional(y: np.ndarray) -> bool:
    """Tell whether ``y`` cannot be class labels."""
    parts = (y[rows] for rows in slices_of(len(y), 2**17))
    return y.ndim == 2 or (y.dtype.kind == "f" and any((p != p.round()).any() for p in parts))


def count_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the sorted classes and their sizes, with no memory for each row."""
    parts = [np.unique(y[rows], return_counts=True) for rows in slices_of(len(y), 2**17)]
    labels, counts = map(np.concatenate, zip(*parts, strict=True))
    classes, codes = np.unique(labels, return_inverse=True)
    return classes, np.bincount(codes, counts).astype(int)


def weigh_classes(class_weight: Any, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Turn the parameter into a weight for each class. Keys of absent classes are ignored."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return counts.sum() / (len(counts) * counts)
    weights = np.array([class_weight.get(label, 1) for label in classes.tolist()], float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite weights ≥ 0; got {class_weight}.")
    if any(isinstance(key, str) != isinstance(classes[0], str) for key in class_weight):
        raise ValueError(
            f"class_weight has keys {list(class_weight)}, unlike the label {classes[0]!r}."
        )
    return weights


def merge_classes(known: Array, new: np.ndarray) -> np.ndarray:
    """Add a chunk's classes to the sorted ones that are known."""
    known = to_numpy(known)
    if isinstance(known[0], str) != isinstance(new[0], str):
        raise ValueError(f"y mixes strings and numbers: {new[0]!r} comes after {known[0]!r}.")
    known = known.astype(np.result_type(known, new), copy=False)
    places = np.searchsorted(known, new)
    is_new = known.take(places, mode="clip") != new
    return np.insert(known, places[is_new], new[is_new]) if is_new.any() else known


def on_device_of(X: Rows, classes: np.ndarray) -> Array:
    """Put numeric labels where ``X`` is. Only NumPy holds strings."""
    return move_to(classes, X) if classes.dtype.kind in "biuf" else classes


def number_by_appearance(labels: np.ndarray) -> np.ndarray:
    """Encode the classes in the order in which they appear, so that their names do not matter."""
    _, first_rows, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows)).astype(np.int32)[codes]
