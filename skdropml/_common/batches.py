"""Ways to cut rows into pieces, none of which needs memory per row."""

import itertools
from collections.abc import Iterator

import numpy as np


def even_slices(length: int, n_slices: int) -> list[slice]:
    """Cut ``range(length)`` into at most ``n_slices`` slices of nearly one size, none empty."""
    n_slices = max(min(n_slices, length), 1)
    bounds = [length * i // n_slices for i in range(n_slices + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def slices_of(length: int, max_size: int) -> list[slice]:
    """Cut ``range(length)`` into the fewest even slices of at most ``max_size``."""
    if length <= max_size:
        return [slice(0, length)]
    return even_slices(length, -(-length // max(max_size, 1)))


def count_rows(rows: slice | np.ndarray) -> int:
    """Count the rows that a slice or an array of indices selects."""
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def as_indices(rows: slice | np.ndarray) -> np.ndarray:
    """List the rows that a slice or an array of indices selects."""
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def without(rows: slice | np.ndarray, excluded: np.ndarray) -> slice | np.ndarray:
    """Leave out the rows in a sorted array."""
    if not len(excluded):
        return rows
    rows = as_indices(rows)
    return rows[excluded.take(np.searchsorted(excluded, rows), mode="clip") != rows]


def shuffled_batches(n_rows: int, max_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Deal every row to one batch.

    The rows are cut into runs, and each batch takes one row of each run, from a random
    starting point. So a batch is a fair sample even of sorted data, and is read in order.
    """
    n_batches = -(-n_rows // max_size)
    run_starts = np.arange(0, n_rows, n_batches)
    offsets = rng.integers(n_batches, size=len(run_starts))
    for turn in rng.permutation(n_batches):
        rows = run_starts + (offsets + turn) % n_batches
        yield rows[rows < n_rows]


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw at most ``size`` distinct rows, in increasing order."""
    return np.sort(rng.choice(n_rows, min(size, n_rows), replace=False, shuffle=False))
