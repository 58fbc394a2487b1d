"""The sequential part of block coordinate descent."""

import numpy as np

from skdropml._coding.kernels.products import dot, subtract_rows
from skdropml._common.compile.jit import kernel, subroutine


@subroutine
def _move(atom: np.ndarray, pull: np.ndarray, curvature: float, floor: float) -> None:
    """Move an atom to its optimum, with no entry below ``floor``. Leave its change in ``pull``."""
    rate = pull.dtype.type(1.0 / curvature)
    for feature in range(atom.shape[0]):
        value = atom[feature] + rate * pull[feature]
        pull[feature] = value if value > floor else floor
    energy = dot(pull[: atom.shape[0]], pull)
    is_usable = 0.0 < energy < np.inf
    scale = pull.dtype.type(1.0 / np.sqrt(energy))
    for feature in range(atom.shape[0]):
        new = scale * pull[feature] if is_usable else atom[feature]
        pull[feature] = new - atom[feature]
        atom[feature] = new


@kernel
def sweep_block(
    A: np.ndarray, order: np.ndarray, pulls: np.ndarray, floor: float, atoms: np.ndarray
) -> None:
    """Update a block of atoms one after another, and leave their changes in ``pulls``.

    ``pulls`` comes in as B - A·D, padded to whole tiles, and ``A`` is the block's own square.
    """
    for j in range(atoms.shape[0]):
        subtract_rows(pulls[j], pulls, order, A[j], j, pulls[j])
        _move(atoms[j], pulls[j], A[j, j], floor)


@kernel
def sweep_rows(
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
    excess: np.ndarray,
    curvatures: np.ndarray,
    floor: float,
    pull: np.ndarray,
    dictionary: np.ndarray,
) -> None:
    """Update each atom from the rows that use it, and keep their residuals up to date.

    The codes are in CSC format, and ``excess`` is hD - x. This is the sweep of approximate K-SVD
    (Rubinstein, Zibulevsky and Elad, 2008), with the codes held fixed.
    """
    coefs, rows, pointers = codes
    for atom in range(dictionary.shape[0]):
        if pointers[atom] == pointers[atom + 1]:
            continue
        for feature in range(pull.shape[0]):
            pull[feature] = 0
        for entry in range(pointers[atom], pointers[atom + 1]):
            coef, row = coefs[entry], excess[rows[entry]]
            for feature in range(pull.shape[0]):
                pull[feature] -= coef * row[feature]
        _move(dictionary[atom], pull, curvatures[atom], floor)
        for entry in range(pointers[atom], pointers[atom + 1]):
            coef, row = coefs[entry], excess[rows[entry]]
            for feature in range(pull.shape[0]):
                row[feature] += coef * pull[feature]
