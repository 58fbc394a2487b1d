"""Running a function on the row blocks of a Dask array, where they lie."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from skdropml._common.arrays import Rows, float_dtype


def _call_with(block: Rows, function: Callable[..., Any], model: Any) -> Rows:
    return function(model, block)


def map_blocks(
    function: Callable[[Any, Rows], Rows], model: Any, X: Rows, n_columns: int, meta: Rows = None
) -> Rows:
    """Apply ``function(model, block)`` lazily, with the model as it is now."""
    import dask  # noqa: PLC0415 (optional)

    meta = np.empty((0, 0)) if meta is None else meta
    frozen = dask.delayed(copy.deepcopy(model), traverse=False)
    chunks = X.chunks[0], (n_columns,)
    return X.map_blocks(
        _call_with, function, frozen, chunks=chunks, meta=meta.astype(float_dtype(X))
    )


def block_starts(X: Rows) -> np.ndarray:
    """Get the first row of each block, and the number of rows after them."""
    return np.cumsum([0, *X.chunks[0]])


def compute_per_block(
    function: Callable[..., Any], X: Rows, shared: Any, arguments: dict[int, Any]
) -> list[Any]:
    """Compute ``function(block, shared, argument)`` for the blocks that have an argument."""
    import dask  # noqa: PLC0415 (optional)

    blocks = X.to_delayed().ravel()
    shared = dask.delayed(shared, traverse=False)
    task = dask.delayed(function, pure=False)
    return list(dask.compute(*(task(blocks[i], shared, value) for i, value in arguments.items())))
