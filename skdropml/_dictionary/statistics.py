"""What the atom updates need to know of the rows that have been coded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import (
    Array,
    device,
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
from skdropml._common.validation import require_memory
from skdropml._dictionary.chunks import CodedChunk
from skdropml._dictionary.kernels.statistics import accumulate


def _suits_dense_products(chunk: CodedChunk) -> bool:
    return not sp.issparse(chunk.X) and chunk.codes.to_lists().is_crowded


def _dense_sums(chunk: CodedChunk) -> tuple[Array, Array]:
    H = chunk.codes.to_dense()
    return H.T @ H, H.T @ chunk.X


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

    def diagonal(self) -> np.ndarray:
        """Get the mean square of each atom's coefficients."""
        return to_numpy(namespace(self.A).linalg.diagonal(self.A))

    def scaled(self, factor: float) -> "Statistics":
        """Give all rows another weight."""
        return Statistics(factor * self.A, factor * self.B)

    def in_full(self, dictionary: Array) -> "Statistics":
        """Get both sums, on the device of the dictionary."""
        return Statistics(move_to(self.A, dictionary), move_to(self.B, dictionary))

    def with_new_atoms(
        self, dictionary: Array, positions: np.ndarray, atoms: np.ndarray, inertia: float
    ) -> "Statistics":
        """Forget some atoms of a dictionary, and let new ones hold their places by ``inertia``."""
        A, B = (np.array(to_numpy(part)) for part in self)
        # The other atoms must not be pulled towards what the old ones explained.
        B -= A[:, positions] @ to_numpy(dictionary)[positions]
        A[:, positions] = A[positions] = 0
        A[positions, positions], B[positions] = inertia, inertia * atoms
        return Statistics(A, B).in_full(dictionary)

    def blend(self, decay: float, other: "Statistics", weight: float) -> "Statistics":
        """Compute decay·self + weight·other."""
        return Statistics(
            *(decay * own + weight * new for own, new in zip(self, other, strict=True))
        )

    def absorb(
        self, decay: float, chunks: Sequence[CodedChunk], weight: float, workers: Workers
    ) -> "Statistics":
        """Blend in the sums over some chunks."""
        if not is_on_host(self.A) or all(map(_suits_dense_products, chunks)):
            sums = (workers if is_on_host(self.A) else workers.alone()).map(_dense_sums, chunks)
            return self.blend(decay, Statistics(*map(sum, zip(*sums, strict=True))), weight)

        result = Statistics(*map(np.empty_like, self))
        lists = [chunk.codes.to_lists() for chunk in chunks]

        def fill(atoms: slice) -> None:
            for old, new in zip(self, result, strict=True):
                np.multiply(old[atoms], decay, out=new[atoms])
            for codes, chunk in zip(lists, chunks, strict=True):
                X = chunk.X
                parts = codes.sizes, codes.atoms, codes.coefs, weight, atoms.start, atoms.stop
                if sp.issparse(X):
                    accumulate(*parts, *result, None, (X.data, X.indices, X.indptr))
                else:
                    accumulate(*parts, *result, read_only(X), None)

        # Each atom's sums are formed in one order, so this split may follow the threads.
        n_parts = min(workers.n_threads, 16 * (self.A.size + 4 * self.B.size) // WORK_PER_THREAD)
        workers.map(fill, even_slices(len(self.A), n_parts))
        return result


@record("dictionary.Inertia")
@dataclass(frozen=True)
class Inertia:
    """The diagonal of A alone, for so many atoms that any two of them are seldom used together.

    Earlier rows then only hold each atom where it is. The latest batch counts in full, until the
    atoms have moved. Nothing here grows with the square of the atoms.
    """

    A: np.ndarray
    chunks: Sequence[CodedChunk] = ()
    weight: float = 0.0  # of each of their rows

    def diagonal(self) -> np.ndarray:
        """See :class:`Statistics`."""
        return self.A

    def scaled(self, factor: float) -> "Inertia":
        """See :class:`Statistics`."""
        return Inertia(factor * self.A)

    def in_full(self, dictionary: Array) -> Statistics:
        """See :class:`Statistics`."""
        what = f"Learning {len(self.A):,} atoms with these settings"
        require_memory(40 * len(self.A) ** 2, what, "Lower n_components.")
        A = move_to(self.A, dictionary, dictionary.dtype)
        identity = namespace(A).eye(len(self.A), dtype=A.dtype, device=device(A))
        return Statistics(A * identity, A[:, None] * dictionary)

    def with_new_atoms(
        self, dictionary: Array, positions: np.ndarray, atoms: np.ndarray, inertia: float
    ) -> "Inertia":
        """See :class:`Statistics`."""
        return Inertia(np.where(np.isin(np.arange(len(self.A)), positions), inertia, self.A))

    def absorb(
        self, decay: float, chunks: Sequence[CodedChunk], weight: float, workers: Workers
    ) -> "Inertia":
        """See :class:`Statistics`."""
        return Inertia(decay * self.A, [*self.chunks, *chunks], weight)


Sums = Statistics | Inertia
