"""Coding a batch where its rows lie, and reducing it to what a step needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.encoder import Encoder
from skdropml._coding.settings import Settings
from skdropml._common.arrays import Array, Rows, as_dense_floats, is_dask, take_rows, to_numpy
from skdropml._common.batches import count_rows, slices_of
from skdropml._common.blocks import map_rows
from skdropml._common.parallel.threads import Workers, with_workers
from skdropml._dictionary.chunks import CodedChunk, code_chunk
from skdropml._dictionary.spread import Ball
from skdropml._dictionary.statistics import Statistics, Sums

# The rows whose codes are held at one time, however large the batch.
_ENTRIES_AT_ONCE = 2**24


class Request(NamedTuple):
    """What to code a batch with, and what to find out."""

    dictionary: Array
    settings: Settings
    ball: Ball | None  # Rows outside it are scaled down.
    n_worst: int = 0
    # The sums are wanted as decay·sums + weight·(those of the batch); not at all for None.
    sums: Sums | None = None
    decay: float = 1.0
    weight: float = 1.0


class Summary(NamedTuple):
    """The outcome of coding a batch."""

    loss: float
    n_unconverged: int
    n_uses: np.ndarray  # of each atom
    sums: Sums | None
    worst_rows: np.ndarray  # those with the largest errors, the worst first
    worst_errors: np.ndarray


def summarize(X: Rows, rows: slice | np.ndarray, request: Request, workers: Workers) -> Summary:
    """Code some rows of ``X``. For a Dask array, that happens on the cluster."""
    if not is_dask(X):
        return _summarize_here(X, rows, request, workers)
    task = request._replace(sums=None), request.sums is not None
    total = map_rows(_summarize_block, X, rows, task, lambda *parts: _merge(parts, request.n_worst))
    if request.sums is None:
        return total
    assert isinstance(request.sums, Statistics)
    return total._replace(sums=request.sums.blend(request.decay, total.sums, request.weight))


def _summarize_block(block: Rows, rows: np.ndarray, task: tuple[Request, bool]) -> Summary:
    request, wants_sums = task
    sums = Statistics.zeros(request.dictionary) if wants_sums else None
    request = request._replace(sums=sums, weight=1.0)
    return with_workers(None, lambda workers: _summarize_here(block, rows, request, workers))


def _summarize_here(
    X: Rows, rows: slice | np.ndarray, request: Request, workers: Workers
) -> Summary:
    n_rows, dictionary = count_rows(rows), request.dictionary
    atoms = (
        Atoms(dictionary, dictionary) if request.settings.sum_to_one else Atoms.of_unit(dictionary)
    )
    encoder = Encoder(atoms, request.settings, workers, n_rows)
    sums, decay = request.sums, request.decay
    tamed = request.ball.shrink_outliers if request.ball else lambda chunk: chunk
    parts: list[Summary] = []
    width = max(dictionary.shape[0], encoder.row_length(X))
    for part in slices_of(n_rows, max(_ENTRIES_AT_ONCE // width, 256)):
        if isinstance(rows, slice):
            batch = take_rows(X, slice(rows.start + part.start, rows.start + part.stop))
        else:
            batch = take_rows(X, rows[part])
        chunks = encoder.map_chunks(
            lambda _, chunk: code_chunk(encoder, tamed(chunk), workers), batch, workers
        )
        if sums is not None:
            sums, decay = sums.absorb(decay, chunks, request.weight, workers), 1.0
        parts += [_of_chunk(chunk, request.n_worst) for chunk in chunks]
        parts = [_merge(parts, request.n_worst)]
    return parts[0]._replace(sums=sums)


def _of_chunk(chunk: CodedChunk, n_worst: int) -> Summary:
    worst = np.argsort(-chunk.errors, kind="stable")[:n_worst] if n_worst else np.empty(0, int)
    rows = (
        to_numpy(as_dense_floats(take_rows(chunk.X, worst)))
        if n_worst
        else np.empty((0, chunk.X.shape[1]))
    )
    return Summary(
        chunk.loss, chunk.codes.n_unconverged, chunk.n_uses, None, rows, chunk.errors[worst]
    )


def _merge(parts: Sequence[Summary], n_worst: int) -> Summary:
    if len(parts) == 1:
        return parts[0]
    losses, unconverged, n_uses, sums, rows, errors = zip(*parts, strict=True)
    total = (
        None if sums[0] is None else Statistics(*(sum(terms) for terms in zip(*sums, strict=True)))
    )
    worst = np.argsort(-np.concatenate(errors), kind="stable")[:n_worst]
    return Summary(
        sum(losses),
        sum(unconverged),
        np.sum(n_uses, axis=0),
        total,
        np.concatenate(rows)[worst],
        np.concatenate(errors)[worst],
    )
