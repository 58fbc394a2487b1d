"""Coding a chunk of rows for training: its codes, its residuals and its objective."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import Codes
from skdropml._coding.encoder import Encoder
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.exact import MAX_GRAM_BYTES
from skdropml._common.algebra import row_dots
from skdropml._common.arrays import (
    Array,
    Rows,
    is_on_host,
    move_to,
    namespace,
    read_only,
    to_numpy,
)
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary.kernels.statistics import measure_codes, reconstruct


class CodedChunk(NamedTuple):
    """Rows with their codes."""

    X: Rows  # holes are filled by the reconstruction, as in expectation maximisation
    codes: Codes
    excess: Array | None  # of the reconstructions over the rows, unless those are sparse
    errors: np.ndarray  # each row's squared residual
    loss: float  # the sum of the rows' objectives
    n_uses: np.ndarray  # of each atom


def _explained(atoms: Atoms, X: Rows, codes: np.ndarray) -> np.ndarray:
    """Compute ‖x‖² - ‖x - hD‖² as h·(2·Dx - Gh), which needs no dense row."""
    H, prepared = codes * atoms.norms.astype(codes.dtype), atoms.prepared
    products, gram = (
        part[:, : H.shape[1]] for part in (prepared.correlate(X), prepared.gram(Workers(1)))
    )
    return np.vecdot(H, 2 * products - H @ gram)


def code_chunk(encoder: Encoder, X: Rows, workers: Workers) -> CodedChunk:
    """Code a chunk of floats. Sparse rows with no gaps stay sparse."""
    dictionary = encoder.atoms.unscaled
    X = X.astype(dictionary.dtype) if sp.issparse(X) else move_to(X, dictionary, dictionary.dtype)
    signals = encoder.signals(X)
    codes = encoder.solver.solve(signals, workers)
    return (_measure_on_host if is_on_host(X) else _measure_on_device)(encoder, signals, codes)


def _compare(signals: Signals, fit: Array) -> tuple[Array, Array]:
    """Fill the rows' gaps from their reconstructions, and turn those into the excess."""
    X = signals.X
    if signals.observed is not None:
        X = namespace(X).where(signals.observed > 0, X, fit)
    fit -= X
    return X, fit


def _measure_on_host(encoder: Encoder, signals: Signals, codes: Codes) -> CodedChunk:
    atoms, penalty, lists = encoder.atoms, encoder.settings.penalty, codes.to_lists()
    n_uses, parts = np.zeros(atoms.shape[0]), (lists.sizes, lists.atoms, lists.coefs)
    l1, l2 = measure_codes(*parts, n_uses)
    cost = penalty.alpha * l1 + penalty.l2 * l2 / 2
    if not penalty.is_plain:
        cost = penalty.total(lists.to_dense())
    if sp.issparse(signals.X) and atoms.prepared.gram_bytes <= MAX_GRAM_BYTES:
        X, excess = signals.X, None
        errors = (signals.norms**2 - _explained(atoms, X, lists.to_dense())).clip(0)
    else:
        signals = signals.dense()
        if lists.is_crowded:
            fit = lists.to_dense() @ atoms.unscaled
        else:
            reconstruct(*parts, read_only(atoms.unscaled), fit := np.empty_like(signals.X))
        X, excess = _compare(signals, fit)
        errors = row_dots(excess, excess)
    return CodedChunk(X, lists, excess, errors, float(errors.sum(dtype=float) / 2 + cost), n_uses)


def _measure_on_device(encoder: Encoder, signals: Signals, codes: Codes) -> CodedChunk:
    xp, H = namespace(signals.X), codes.to_dense()
    X, excess = _compare(signals, H @ encoder.atoms.unscaled)
    cost = xp.reshape(encoder.settings.penalty.total(H), (1,))
    figures = [cost, row_dots(excess, excess), xp.sum(xp.astype(H != 0, H.dtype), axis=0)]
    cost, errors, n_uses = np.split(to_numpy(xp.concat(figures)), [1, 1 + H.shape[0]])  # one wait
    return CodedChunk(
        X, codes, excess, errors, float(errors.sum(dtype=float) / 2 + cost[0]), n_uses
    )
