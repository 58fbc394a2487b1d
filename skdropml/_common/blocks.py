"""Running a function on the row blocks of a Dask array, where they lie."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import config_context, get_config

from skdropml._common.arrays import Rows, float_dtype, is_dask, take_rows
from skdropml._common.batches import as_indices, slices_of


def _call_with(
    block: Rows, model: Any, *others: Rows, function: Callable[..., Any], config: Any
) -> Rows:
    with config_context(**config):
        return function(model, block, *others)


def map_blocks(
    function: Callable[..., Rows],
    model: Any,
    X: Rows,
    n_columns: int,
    meta: Rows = None,
    per_row: Any = None,
) -> Rows:
    """Apply ``function(model, block)`` lazily, with the model as it is now.

    With a table ``per_row``, the function also gets the block's rows of that.
    """
    import dask.array  # noqa: PLC0415 (optional)

    meta = np.empty((0, 0)) if meta is None else meta
    frozen = dask.delayed(copy.deepcopy(model), traverse=False)
    others = [] if per_row is None else [dask.array.from_array(per_row, (X.chunks[0], -1))]
    # scikit-learn's configuration would stay in this thread.
    call = functools.partial(_call_with, function=function, config=get_config())
    chunks = X.chunks[0], (n_columns,)
    return X.map_blocks(call, frozen, *others, chunks=chunks, meta=meta.astype(float_dtype(X)))


def block_starts(X: Rows) -> np.ndarray:
    """Get the first row of each block, and the number of rows after them."""
    return np.cumsum([0, *X.chunks[0]])


def compute_per_block(
    function: Callable[..., Any],
    X: Rows,
    arguments: dict[int, Any],
    shared: Any,
    combine: Callable[..., Any],
) -> Any:
    """Compute ``function(block, argument, shared)`` for the blocks that have an argument.

    The results are combined in order, a few at a time, so that only one reaches the client.
    """
    import dask  # noqa: PLC0415 (optional)

    # Wrapped in a function, the shared objects are not searched for collections.
    call = dask.delayed(functools.partial(_call_on_block, function, shared), traverse=False)
    blocks = X.blocks[list(arguments)].to_delayed(optimize_graph=False).ravel()
    parts = [call(*pair) for pair in zip(blocks, arguments.values(), strict=True)]
    while len(parts) > 1:
        parts = [dask.delayed(combine)(*parts[group]) for group in slices_of(len(parts), 4)]
    return parts[0].compute()


def _call_on_block(function: Callable[..., Any], shared: Any, block: Rows, argument: Any) -> Any:
    return function(block, argument, shared)


def map_rows(
    function: Callable[..., Any],
    X: Rows,
    rows: slice | np.ndarray,
    shared: Any,
    combine: Callable[..., Any],
) -> Any:
    """Compute ``function(block, rows of that block, shared)`` for rows in increasing order.

    An array that is not Dask's is one block.
    """
    if not is_dask(X):
        return function(X, rows, shared)
    rows, starts = as_indices(rows), block_starts(X)
    groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    local = {block: group - starts[block] for block, group in enumerate(groups) if len(group)}
    return compute_per_block(function, X, local, shared, combine)


def stack(*parts: Rows) -> Rows:
    """Join the results of blocks along their first axis."""
    return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)


def gather_rows(X: Rows, rows: slice | np.ndarray) -> Rows:
    """Fetch some rows, given in increasing order, from any kind of array."""
    return map_rows(lambda block, rows, _: take_rows(block, rows), X, rows, None, stack)


def sample_from_blocks(X: Rows, size: int, n_blocks: int, rng: np.random.Generator) -> np.ndarray:
    """Draw about ``size`` rows from a few blocks, evenly spread, with the same chance for all."""
    starts = block_starts(X)
    points = (np.arange(n_blocks) + rng.random()) * (starts[-1] / n_blocks)
    picks = np.searchsorted(starts, points, side="right") - 1
    blocks, counts = np.unique(picks, return_counts=True)
    samples = []
    for block, count in zip(blocks, counts, strict=True):
        length, share = starts[block + 1] - starts[block], -(-size * count // n_blocks)
        samples.append(starts[block] + rng.choice(length, share, replace=share > length))
    return np.sort(np.concatenate(samples))
