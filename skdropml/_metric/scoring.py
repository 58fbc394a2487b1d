"""How well the other rows predict each row of an embedding."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score
from sklearn.neighbors import NearestNeighbors

from skdropml._metric.supervision.classes import Classes

# One neighbour would double the noise of a target, and score below zero on most real data.
_REGRESSION_NEIGHBORS = 5


def leave_one_out_score(points: np.ndarray, y: np.ndarray, target: str, class_weight: Any) -> float:
    """Compute the accuracy or the R². Classes of weight zero are left out."""
    if target == "classes":
        classes = Classes(y, class_weight)
        is_counted = classes.is_counted[np.searchsorted(classes.classes, y)]
        points, y = points[is_counted], y[is_counted]
    if len(y) < 2:
        raise ValueError(f"score needs at least two rows, and got n_samples={len(y)}.")
    count = 1 if target == "classes" else min(_REGRESSION_NEIGHBORS, len(y) - 1)
    search = NearestNeighbors(n_neighbors=count).fit(points - np.median(points, axis=0))
    theirs = y[search.kneighbors(return_distance=False)]
    return float(
        np.mean(theirs[:, 0] == y) if target == "classes" else r2_score(y, theirs.mean(axis=1))
    )
