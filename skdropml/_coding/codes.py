"""The codes of a chunk of rows, in the form that their solver gives them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from skdropml._coding.kernels.rows import scatter
from skdropml._common.arrays import Array, namespace


@dataclass
class DenseCodes:
    """Codes as a matrix of any array library."""

    values: Array
    n_unconverged: int = 0

    def to_dense(self) -> Array:
        """Get the matrix."""
        return self.values

    def write_to(self, out: Array, rows: slice) -> None:
        """Write the codes to rows of zeros."""
        out[rows, ...] = self.values

    def to_csr(self) -> sp.csr_array:
        """Compress the matrix."""
        return sp.csr_array(self.values)

    def to_lists(self) -> "ListCodes":
        """List each row's non-zeros."""
        n_rows, n_atoms = self.values.shape
        is_used = self.values != 0
        sizes = np.count_nonzero(is_used, axis=1)
        codes = ListCodes.empty(n_rows, sizes.max() + 1, n_atoms, self.values.dtype)
        codes.sizes[:], codes.n_unconverged = sizes, self.n_unconverged
        codes.atoms[codes.is_filled()] = np.nonzero(is_used)[1]
        codes.coefs[codes.is_filled()] = self.values[is_used]
        return codes


@dataclass
class ListCodes:
    """Codes as lists: row i has the atoms ``atoms[i, :sizes[i]]``, in no order."""

    sizes: np.ndarray
    atoms: np.ndarray
    coefs: np.ndarray  # float64
    n_atoms: int
    dtype: np.dtype
    n_unconverged: int = 0

    @classmethod
    def empty(cls, n_rows: int, width: int, n_atoms: int, dtype: np.dtype) -> "ListCodes":
        """Make codes of zeros, with room for ``width`` atoms a row."""
        atoms, coefs = np.empty((n_rows, width), np.uint32), np.empty((n_rows, width))
        return cls(np.zeros(n_rows, np.int64), atoms, coefs, n_atoms, dtype)

    @property
    def is_crowded(self) -> bool:
        """Whether so many entries are in use that products are faster with the dense matrix."""
        return 8 * int(self.sizes.sum()) > len(self.sizes) * self.n_atoms

    def is_filled(self) -> tuple[np.ndarray, ...]:
        """Index the entries of ``atoms`` and ``coefs`` that are in use."""
        return np.nonzero(np.arange(self.sizes.max()) < self.sizes[:, None])

    def replace_rows(self, rows: np.ndarray, other: "ListCodes") -> None:
        """Take the codes of some rows from ``other``."""
        width = other.sizes.max()
        self.sizes[rows] = other.sizes
        self.atoms[rows, :width] = other.atoms[:, :width]
        self.coefs[rows, :width] = other.coefs[:, :width]
        self.n_unconverged += other.n_unconverged

    def to_dense(self) -> np.ndarray:
        """Make the matrix."""
        out = np.zeros((len(self.sizes), self.n_atoms), self.dtype)
        self.write_to(out, slice(None))
        return out

    def write_to(self, out: np.ndarray, rows: slice) -> None:
        """Write the codes to rows of zeros."""
        scatter(self.sizes, self.atoms, self.coefs, out[rows])

    def to_csr(self) -> sp.csr_array:
        """Make the compressed matrix."""
        filled = self.is_filled()
        pointers = np.concatenate([[0], np.cumsum(self.sizes)]).astype(np.int32)
        parts = self.coefs[filled].astype(self.dtype), self.atoms[filled].astype(np.int32), pointers
        matrix = sp.csr_array(parts, shape=(len(self.sizes), self.n_atoms))
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return matrix

    def to_lists(self) -> "ListCodes":
        """Get these codes."""
        return self


Codes = DenseCodes | ListCodes


def split_signs(codes: Codes) -> Codes:
    """Move negative coefficients to a second set of columns, and drop their sign."""
    if isinstance(codes, DenseCodes):
        xp = namespace(codes.values)
        positive = codes.values * xp.astype(codes.values > 0, codes.values.dtype) + 0.0
        halves = xp.concat([positive, positive - codes.values], axis=1)
        return DenseCodes(halves, codes.n_unconverged)
    filled = codes.is_filled()
    codes.atoms[filled] += np.uint32(codes.n_atoms) * (codes.coefs[filled] < 0)
    codes.coefs[filled] = np.abs(codes.coefs[filled])
    codes.n_atoms *= 2
    return codes
