"""Products with codes that are held as lists."""

import numpy as np

from skdropml._common.compile.jit import kernel


@kernel
def reconstruct(
    sizes: np.ndarray,
    atoms: np.ndarray,
    coefs: np.ndarray,
    dictionary: np.ndarray,
    out: np.ndarray,
    norms: np.ndarray,
    n_uses: np.ndarray,
) -> None:
    """Add up each code's reconstruction, its L1 and squared L2 norm, and each atom's uses."""
    for row in range(sizes.shape[0]):
        for i in range(sizes[row]):
            atom, coef = atoms[row, i], out.dtype.type(coefs[row, i])
            n_uses[atom] += coef != 0
            norms[0, row] += abs(coef)
            norms[1, row] += coef * coef
            for feature in range(out.shape[1]):
                out[row, feature] += coef * dictionary[atom, feature]


@kernel
def accumulate(
    sizes: np.ndarray,
    atoms: np.ndarray,
    coefs: np.ndarray,
    X: np.ndarray,
    weight: float,
    start: int,
    stop: int,
    A: np.ndarray,
    B: np.ndarray,
) -> None:
    """Add weight·hᵀh and weight·hᵀx, for the atoms from ``start`` to ``stop``."""
    for row in range(sizes.shape[0]):
        for i in range(sizes[row]):
            atom = atoms[row, i]
            if start <= atom < stop:
                scaled = B.dtype.type(weight * coefs[row, i])
                for other in range(sizes[row]):
                    A[atom, atoms[row, other]] += scaled * coefs[row, other]
                for feature in range(X.shape[1]):
                    B[atom, feature] += scaled * X[row, feature]
