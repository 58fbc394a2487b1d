"""The lasso on a handful of independent atoms, such as stains or pure spectra."""

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import Codes, DenseCodes
from skdropml._coding.kernels.pivoting import Table, solve_by_pivoting
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.exact import ExactSolver
from skdropml._common.arrays import read_only
from skdropml._common.compile.simd import LINE, padded
from skdropml._common.parallel.threads import Workers

# The least eigenvalue of the Gram matrix, by the bytes of a float.
_MIN_EIGENVALUES = {4: 1e-3, 8: 1e-6}
_FEWEST_ROWS = 10_000  # that pay for the table


def suits_few_atoms(atoms: Atoms, settings: Settings, n_rows: int | None) -> bool:
    """Tell whether a table of all supports is small, accurate and worth making."""
    if (
        atoms.shape[0] > LINE
        or settings.algorithm != "lasso"
        or settings.bound
        or not settings.max_iter
    ):
        return False
    smallest = np.linalg.eigvalsh(atoms.unit @ atoms.unit.T)[0]
    return smallest > _MIN_EIGENVALUES[atoms.unit.itemsize] and (
        n_rows is None or n_rows >= _FEWEST_ROWS
    )


class FewAtomsSolver:
    """Hands rows with gaps or weights of their own, and the few that cycle, to the exact solver."""

    def __init__(self, atoms: Atoms, settings: Settings, workers: Workers) -> None:
        self._exact, self._atoms, self._penalty = (
            ExactSolver(atoms, settings, workers),
            atoms,
            settings.penalty,
        )
        unit, n_atoms = atoms.unit.astype(float), atoms.shape[0]
        gram = unit @ unit.T + np.diag(atoms.l2_weights(settings.penalty.l2))
        is_used = (np.arange(2**n_atoms)[:, None] >> np.arange(n_atoms)) % 2 > 0
        is_inside = is_used[:, None] & is_used[:, :, None]
        inverses = np.linalg.inv(np.where(is_inside, gram, np.eye(n_atoms))) * is_inside
        self._gram = padded(gram, LINE)
        self._inverses = padded(inverses.reshape(-1, n_atoms), LINE).reshape(-1, n_atoms, LINE)

    def solve(self, signals: Signals, workers: Workers) -> Codes:
        """Code a chunk."""
        X, atoms, penalty = signals.X, self._atoms, self._penalty
        is_plain = signals.observed is None and signals.weights is None and not sp.issparse(X)
        if not (is_plain and signals.norms.max() < float(np.finfo(X.dtype).max) ** 0.5):
            return self._exact.solve(signals, workers)
        bits = 2.0 ** np.arange(atoms.shape[0])
        lines = padded(
            np.array(
                [atoms.l1_weights(penalty.alpha, penalty.weights), atoms.inverse_norms, bits, bits]
            ),
            LINE,
        )
        table = Table(
            np.ascontiguousarray(atoms.unit),
            self._gram,
            self._inverses,
            lines[0],
            lines[1],
            lines[2],
            penalty.positive,
            lines[3],
        )
        codes, is_solved = (
            DenseCodes(np.empty((len(X), len(bits)), X.dtype)),
            np.empty(len(X), bool),
        )
        solve_by_pivoting(table, read_only(X), codes.values, is_solved)
        if len(rows := np.flatnonzero(~is_solved)):
            others = self._exact.solve(signals.select(rows), workers)
            codes.values[rows], codes.n_unconverged = others.to_dense(), others.n_unconverged
        return codes
