"""Small dense systems, solved from scratch."""

import numpy as np

from skdropml._common.compile.jit import subroutine


@subroutine
def solve_definite(matrix: np.ndarray, vector: np.ndarray, size: int, min_pivot: float) -> None:
    """Overwrite ``vector`` with matrix⁻¹·vector, from the lower triangle, by L·diag(p)·Lᵀ."""
    for i in range(size):
        pivot = matrix[i, i]
        for j in range(i):
            entry = matrix[i, j]
            for k in range(j):
                entry -= matrix[i, k] * matrix[k, j]
            # Below the diagonal goes L·diag(p), above it Lᵀ, and on it 1/p.
            matrix[i, j], matrix[j, i] = entry, entry * matrix[j, j]
            pivot -= entry * matrix[j, i]
            vector[i] -= matrix[j, i] * vector[j]
        matrix[i, i] = 1.0 / max(pivot, min_pivot)
    for i in range(size - 1, -1, -1):
        total = vector[i] * matrix[i, i]
        for j in range(i + 1, size):
            total -= matrix[i, j] * vector[j]
        vector[i] = total
