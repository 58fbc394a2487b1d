"""Applying a learned map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import at_least
from skdropml._common.arrays import (
    Array,
    Rows,
    as_floats,
    float_dtype,
    is_on_host,
    move_to,
    take_rows,
    zeros,
)
from skdropml._common.batches import slices_of
from skdropml._common.threads import rows_per_product, start_workers
from skdropml._common.validation import is_finite_product, require_finite

Layers = tuple[Sequence[Array], Sequence[Array]]


def _last_hidden(values: Rows, weights: Sequence[Array], biases: Sequence[Array]) -> Rows:
    for layer, bias in zip(weights[:-1], biases, strict=True):
        values = at_least(values @ layer + bias, 0.0)
    return values


def embed(task: tuple[Layers, int | None], X: Rows) -> Array:
    """Map rows through weights and biases, a chunk at a time, on ``n_jobs`` threads."""
    layers, n_jobs = task
    weights, biases = ([move_to(part, X, float_dtype(X)) for part in parts] for parts in layers)
    if sp.issparse(X):
        weights[0] = np.ascontiguousarray(weights[0])

    def apply(rows: slice) -> Array:
        values = as_floats(take_rows(X, rows))
        with np.errstate(invalid="ignore"):
            result = _last_hidden(values, weights, biases) @ weights[-1]
        if biases or not is_finite_product(values, result):
            require_finite(values)
        return result

    def fill(rows: slice) -> None:
        out[rows, ...] = apply(rows)

    pieces = slices_of(X.shape[0], _piece_size(X, max(layer.shape[1] for layer in weights)))
    with start_workers(n_jobs if is_on_host(X) else 1) as workers:
        if len(pieces) == 1:
            return apply(pieces[0])
        out = zeros((X.shape[0], weights[-1].shape[1]), X)
        workers.map(fill, pieces)
    return out


def _piece_size(X: Rows, width: int) -> int:
    n_rows, n_inputs = X.shape
    if not is_on_host(X):
        return 2**26 // max(n_inputs, width)
    return rows_per_product(n_rows, X.nnz // n_rows if sp.issparse(X) else n_inputs, width)


def distance(
    weights: Sequence[np.ndarray],
    biases: Sequence[np.ndarray],
    u: Any,
    v: Any,
    squared: bool = False,
) -> float:
    """Measure the learned distance between two rows."""
    values = np.array([u, v], dtype=float)
    if values.shape != (2, len(weights[0])):
        raise ValueError(f"u and v must be vectors of {len(weights[0])} features.")
    values = _last_hidden(values, weights, biases)
    difference = (values[0] - values[1]) @ weights[-1]
    return float(difference @ difference) ** (1 if squared else 0.5)
