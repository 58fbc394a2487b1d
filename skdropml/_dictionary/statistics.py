"""What the atom updates need to know of the rows that have been coded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.codes import Codes
from skdropml._coding.encoder import Encoder
from skdropml._common.algebra import row_dots
from skdropml._common.arrays import (
    Array,
    Rows,
    is_on_host,
    move_to,
    namespace,
    read_only,
    to_numpy,
    zeros,
)
from skdropml._common.batches import even_slices
from skdropml._common.parallel.threads import WORK_PER_THREAD, Workers
from skdropml._common.persistence import record
from skdropml._dictionary.kernels.statistics import accumulate, measure_codes, reconstruct


class CodedChunk(NamedTuple):
    """Rows with their codes."""

    X: Rows  # holes are filled by the reconstruction, as in expectation maximisation
    codes: Codes
    errors: np.ndarray  # each row's squared residual
    loss: float  # the sum of the rows' objectives
    n_uses: np.ndarray  # of each atom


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
        if sp.issparse(X):
            # ‖x - hD‖² = ‖x‖² - 2·h·Dx + h·Gh needs no dense row.
            H = lists.to_dense()
            explained = np.vecdot(H, 2 * (X @ encoder.atoms.transposed) - H @ encoder.atoms.gram)
            errors = (signals.norms**2 - explained).clip(0)
            return CodedChunk(X, codes, errors, float(errors.sum() / 2 + cost), n_uses)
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
    return CodedChunk(X, codes, errors, float(errors.sum(dtype=float) / 2 + float(cost)), n_uses)


@record("dictionary.Statistics")
class Statistics(NamedTuple):
    """Weighted sums over rows x with codes h. They are never changed in place."""

    A: Array  # of hᵀh
    B: Array  # of hᵀx

    @classmethod
    def zeros(cls, dictionary: Array) -> "Statistics":
        """Make the sums over no rows."""
        n_atoms, n_features = dictionary.shape
        shapes = (n_atoms, n_atoms), (n_atoms, n_features)
        return cls(*(zeros(shape, dictionary) for shape in shapes))

    def blend(self, decay: float, other: "Statistics", weight: float) -> "Statistics":
        """Compute decay·self + weight·other."""
        return Statistics(
            *(decay * own + weight * new for own, new in zip(self, other, strict=True))
        )

    def absorb(
        self, decay: float, chunks: Sequence[CodedChunk], weight: float, workers: Workers
    ) -> "Statistics":
        """Blend in the sums over some chunks."""
        if not is_on_host(self.A):
            xp = namespace(self.A)
            X = xp.concat([chunk.X for chunk in chunks])
            H = xp.concat([chunk.codes.to_dense() for chunk in chunks])
            return self.blend(decay, Statistics(H.T @ H, H.T @ X), weight)

        result = Statistics(*map(np.empty_like, self))
        nothing = np.empty((max(len(chunk.errors) for chunk in chunks), 0), self.B.dtype)
        lists = [
            (chunk.codes.to_lists(), read_only(nothing if sp.issparse(chunk.X) else chunk.X))
            for chunk in chunks
        ]

        def fill(atoms: slice) -> None:
            for old, new in zip(self, result, strict=True):
                np.multiply(old[atoms], decay, out=new[atoms])
            for codes, X in lists:
                parts = codes.sizes, codes.atoms, codes.coefs
                accumulate(*parts, X, weight, atoms.start, atoms.stop, *result)

        # Each atom's sums are formed in one order, so this split may follow the threads.
        n_parts = min(workers.n_threads, 16 * (self.A.size + 4 * self.B.size) // WORK_PER_THREAD)
        workers.map(fill, even_slices(len(self.A), n_parts))
        for chunk in chunks:
            if sp.issparse(chunk.X):
                products = (weight * chunk.codes.to_csr().T.tocsr() @ chunk.X).tocoo()
                result.B[products.coords] += products.data
        return result
