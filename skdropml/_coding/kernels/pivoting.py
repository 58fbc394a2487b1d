"""The lasso on a handful of atoms, by block principal pivoting (Júdice and Pires, 1994).

Every support's inverse Gram matrix is in a table, so a try takes a few vector operations.
"""

from typing import Any, NamedTuple

import numpy as np

from skdropml._coding.kernels.products import dot
from skdropml._common.compile.jit import kernel, subroutine
from skdropml._common.compile.simd import (
    LINE,
    add_lanes,
    full_line,
    lane_of,
    lanes_of,
    load_line,
    maximum,
    store,
    where,
)

_MOST_TRIES = 8


class Table(NamedTuple):
    """Axes over the atoms are one line long. All is in float64."""

    atoms: np.ndarray  # (n_atoms, n_features) in the precision of the rows
    gram: np.ndarray  # (n_atoms, LINE)
    inverses: np.ndarray  # (2**n_atoms, n_atoms, LINE) zero outside each support
    penalties: np.ndarray
    scales: np.ndarray  # from coefficients of unit atoms to those of the given ones
    bits: np.ndarray  # 1, 2, 4, ...
    positive: bool
    scratch: np.ndarray


@subroutine
def _times(vector: Any, matrix: np.ndarray) -> Any:
    total = full_line(matrix, 0.0)
    for lane in range(LINE):
        if lane < matrix.shape[0]:
            total = total + lane_of(vector, lane) * load_line(matrix, (lane, 0))
    return total


@kernel
def solve_by_pivoting(table: Table, X: np.ndarray, out: np.ndarray, is_solved: np.ndarray) -> None:
    """Write the codes of the rows that settle within a few tries."""
    penalties, bits, scratch = (
        load_line(table.penalties, 0),
        load_line(table.bits, 0),
        table.scratch,
    )
    mirror, zero = 0.0 if table.positive else -1.0, full_line(scratch, 0.0)
    for row in range(X.shape[0]):
        products = zero
        for atom in range(table.atoms.shape[0]):
            products = where(
                bits > table.bits[atom] - 0.5, dot(X[row], table.atoms[atom]) + zero, products
            )
        products = where(bits > 0.0, products, 0.0)
        slopes, code, signs, is_solved[row] = products, zero, zero, False
        for _ in range(_MOST_TRIES):
            # Atoms with the wrong sign all leave, and those that are wanted all enter.
            stays = where(code * signs > 0.0, signs, 0.0)
            wanted = where(
                maximum(slopes, mirror * slopes) > penalties,
                where(slopes > 0.0, 1.0 + zero, -1.0),
                0.0,
            )
            new = where(signs * signs > 0.0, stays, wanted)
            if not lanes_of((new - signs) * (new - signs) > 0.0):
                is_solved[row] = True
                break
            signs = new
            inverse = table.inverses[int(add_lanes(signs * signs * bits))]
            code = _times(products - signs * penalties, inverse)
            slopes = products - _times(code, table.gram)
        if is_solved[row]:
            # One step of refinement makes up for the explicit inverse.
            inverse = table.inverses[int(add_lanes(signs * signs * bits))]
            code = code + _times(slopes - signs * penalties, inverse)
            store(scratch, 0, where(code * signs > 0.0, code, 0.0) * load_line(table.scales, 0))
            for atom in range(out.shape[1]):
                out[row, atom] = scratch[atom]
