"""What training needs of class labels, pairs and triplets alike: batches."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from skdropml._common.arrays import Rows, is_dask, take_rows
from skdropml._common.blocks import gather_rows
from skdropml._common.validation import require_finite
from skdropml.metric.choices import Plan
from skdropml.metric.comparisons import Comparison

MAX_VALIDATION_SIZE = 2048


class Batch(NamedTuple):
    """Some rows of ``X``, and how to compare them."""

    X: Rows
    rows: np.ndarray
    comparison: Comparison

    def read(self) -> Rows:
        """Get the rows, as the user gave them."""
        return fetch(self.X, self.rows)


class Supervision(Protocol):
    """A source of batches."""

    X: Rows
    size: int  # the rows or constraints to train on
    n_rows: int  # the distinct rows that they involve, roughly

    def hold_out(self, fraction: float, rng: np.random.Generator) -> Batch:
        """Set a part aside, and return it."""

    def groups(self, size: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
        """Sample rows, and number them by groups that should be close."""

    def batches(self, plan: Plan, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield batches without end."""


def validation_size(fraction: float, size: int) -> int:
    """Count what to hold out of ``size`` rows or constraints."""
    n_held_out = min(math.ceil(fraction * size), MAX_VALIDATION_SIZE)
    if size - n_held_out < 2:
        raise ValueError(f"early_stopping leaves too little to train on: n_samples={size}.")
    return n_held_out


def fetch(X: Rows, rows: np.ndarray) -> Rows:
    """Read rows in any order. Those of a Dask array have not been checked before."""
    if not is_dask(X):
        return take_rows(X, rows)
    distinct, positions = np.unique(rows, return_inverse=True)
    gathered = gather_rows(X, distinct)
    require_finite(gathered)
    return gathered[positions]
