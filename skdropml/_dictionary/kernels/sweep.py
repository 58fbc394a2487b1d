"""The sequential part of block coordinate descent."""

import numpy as np

from skdropml._coding.kernels.products import subtract_rows
from skdropml._common.compile.jit import kernel


@kernel
def sweep_block(
    A: np.ndarray, order: np.ndarray, pulls: np.ndarray, floor: float, atoms: np.ndarray
) -> None:
    """Update a block of atoms one after another, and leave their changes in ``pulls``.

    ``pulls`` comes in as B - A·D, padded to whole tiles, and ``A`` is the block's own square.
    Entries of the atoms stay above ``floor``.
    """
    for j in range(atoms.shape[0]):
        target = pulls[j]
        subtract_rows(target, pulls, order, A[j], j, target)
        rate = atoms.dtype.type(1.0 / A[j, j])
        energy = 0.0
        for feature in range(atoms.shape[1]):
            value = atoms[j, feature] + rate * target[feature]
            target[feature] = value if value > floor else floor
            energy += np.float64(target[feature]) ** 2
        is_usable = 0.0 < energy < np.inf
        scale = atoms.dtype.type(1.0 / np.sqrt(energy))
        for feature in range(atoms.shape[1]):
            new = scale * target[feature] if is_usable else atoms[j, feature]
            target[feature] = new - atoms[j, feature]
            atoms[j, feature] = new
