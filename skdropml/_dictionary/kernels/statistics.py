"""Products with codes that are held as lists."""

import numpy as np

from skdropml._common.compile.jit import kernel


@kernel
def measure_codes(
    sizes: np.ndarray, atoms: np.ndarray, coefs: np.ndarray, n_uses: np.ndarray
) -> tuple[float, float]:
    """Count each atom's uses, and return the sums of the coefficients' sizes and squares."""
    l1, l2 = 0.0, 0.0
    for row in range(sizes.shape[0]):
        for i in range(sizes[row]):
            n_uses[atoms[row, i]] += coefs[row, i] != 0
            l1 += abs(coefs[row, i])
            l2 += coefs[row, i] ** 2
    return l1, l2


@kernel
def reconstruct(
    sizes: np.ndarray, atoms: np.ndarray, coefs: np.ndarray, dictionary: np.ndarray, out: np.ndarray
) -> None:
    """Write each code's product with the dictionary."""
    for row in range(sizes.shape[0]):
        for feature in range(out.shape[1]):
            out[row, feature] = 0
        for i in range(sizes[row]):
            atom, coef = atoms[row, i], out.dtype.type(coefs[row, i])
            for feature in range(out.shape[1]):
                out[row, feature] += coef * dictionary[atom, feature]


@kernel
def accumulate(
    sizes: np.ndarray,
    atoms: np.ndarray,
    coefs: np.ndarray,
    weight: float,
    start: int,
    stop: int,
    A: np.ndarray,
    B: np.ndarray,
    X: np.ndarray | None,
    csr: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
) -> None:
    """Add weight·hᵀh and weight·hᵀx, for the atoms from ``start`` to ``stop``. Rows may be CSR."""
    for row in range(sizes.shape[0]):
        for i in range(sizes[row]):
            atom = atoms[row, i]
            if start <= atom < stop:
                scaled = B.dtype.type(weight * coefs[row, i])
                for other in range(sizes[row]):
                    A[atom, atoms[row, other]] += scaled * coefs[row, other]
                if X is not None:
                    for feature in range(X.shape[1]):
                        B[atom, feature] += scaled * X[row, feature]
                if csr is not None:
                    values, features, pointers = csr
                    for entry in range(pointers[row], pointers[row + 1]):
                        B[atom, features[entry]] += scaled * values[entry]
