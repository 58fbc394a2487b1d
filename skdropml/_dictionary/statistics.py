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
    as_dense_floats,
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
from skdropml._dictionary.kernels.statistics import accumulate, reconstruct


class CodedChunk(NamedTuple):
    """Rows with their codes."""

    X: Array  # holes are filled by the reconstruction, as in expectation maximisation
    codes: Codes
    errors: np.ndarray  # each row's squared residual
    loss: float  # the sum of the rows' objectives
    n_uses: np.ndarray  # of each atom


def code_chunk(encoder: Encoder, X: Rows, workers: Workers) -> CodedChunk:
    """Code a chunk of floats on a dictionary of unit atoms."""
    xp, dictionary, settings = namespace(X), encoder.atoms.unit, encoder.settings
    X = (
        move_to(X, dictionary, dictionary.dtype)
        if not sp.issparse(X)
        else X.astype(dictionary.dtype)
    )
    codes = encoder.solver.solve(X, workers)
    X = as_dense_floats(X)
    if is_on_host(X):
        codes = lists = codes.to_lists()
        fit, norms = np.zeros_like(X), np.zeros((2, len(X)))
        n_uses = np.zeros(len(dictionary))
        reconstruct(
            lists.sizes, lists.atoms, lists.coefs, read_only(dictionary), fit, norms, n_uses
        )
        l1, l2 = norms.sum(axis=1)
    else:
        H = codes.to_dense()
        fit, l1, l2 = H @ dictionary, float(xp.sum(xp.abs(H))), float(xp.sum(H * H))
        n_uses = to_numpy(xp.sum(xp.astype(H != 0, H.dtype), axis=0))
    if settings.allow_missing:
        X = xp.where(xp.isnan(X), fit, X)
    fit -= X
    errors = to_numpy(row_dots(fit, fit))
    loss = errors.sum(dtype=float) / 2 + settings.alpha * l1 + settings.l2_penalty * l2 / 2
    return CodedChunk(X, codes, errors, float(loss), n_uses)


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
        lists = [(chunk.codes.to_lists(), read_only(chunk.X)) for chunk in chunks]

        def fill(atoms: slice) -> None:
            for old, new in zip(self, result, strict=True):
                np.multiply(old[atoms], decay, out=new[atoms])
            for codes, X in lists:
                parts = codes.sizes, codes.atoms, codes.coefs
                accumulate(*parts, X, weight, atoms.start, atoms.stop, *result)

        # Each atom's sums are formed in one order, so this split may follow the threads.
        n_parts = min(workers.n_threads, 16 * (self.A.size + 4 * self.B.size) // WORK_PER_THREAD)
        workers.map(fill, even_slices(len(self.A), n_parts))
        return result
