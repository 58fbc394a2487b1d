"""Coding a chunk of rows for training: its codes, its residuals and its objective."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import Codes
from skdropml._coding.encoder import Encoder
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
    xp, dictionary, penalty = namespace(X), encoder.atoms.unscaled, encoder.settings.penalty
    X = X.astype(dictionary.dtype) if sp.issparse(X) else move_to(X, dictionary, dictionary.dtype)
    signals = encoder.signals(X)
    X, codes = signals.X, encoder.solver.solve(signals, workers)
    if is_on_host(X):
        codes = lists = codes.to_lists()
        n_uses, parts = np.zeros(len(dictionary)), (lists.sizes, lists.atoms, lists.coefs)
        l1, l2 = measure_codes(*parts, n_uses)
        cost = (
            penalty.alpha * l1 + penalty.l2 * l2 / 2
            if penalty.is_plain
            else penalty.total(lists.to_dense())
        )
        if sp.issparse(X) and encoder.atoms.prepared.gram_bytes <= MAX_GRAM_BYTES:
            errors = (signals.norms**2 - _explained(encoder.atoms, X, lists.to_dense())).clip(0)
            return CodedChunk(X, codes, None, errors, float(errors.sum() / 2 + cost), n_uses)
        X = signals.dense().X
        fit = np.empty_like(X)
        reconstruct(*parts, read_only(dictionary), fit)
    else:
        H = codes.to_dense()
        fit, cost = H @ dictionary, penalty.total(H)
        n_uses = to_numpy(xp.sum(xp.astype(H != 0, H.dtype), axis=0))
    if signals.observed is not None:
        X = xp.where(signals.observed > 0, X, fit)
    fit -= X
    errors = to_numpy(row_dots(fit, fit))
    return CodedChunk(
        X, codes, fit, errors, float(errors.sum(dtype=float) / 2 + float(cost)), n_uses
    )
