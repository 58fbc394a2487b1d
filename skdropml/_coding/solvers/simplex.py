"""Non-negative codes that sum to one, as a lasso whose α is the sum's Lagrange multiplier."""

from dataclasses import replace

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import ListCodes
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.exact import ExactSolver
from skdropml._common.parallel.threads import Workers


class SimplexSolver:
    """Moves atoms and rows to the atoms' mean, and gives them all a further feature of one.

    Neither changes the error of a code that sums to one. The first makes the result independent of
    offsets, and the second makes atoms independent wherever they are affinely so.
    """

    def __init__(
        self, atoms: Atoms, settings: Settings, workers: Workers, n_rows: int | None
    ) -> None:
        given, self._dtype = np.asarray(atoms.given, float), atoms.unscaled.dtype
        self._center = given.mean(axis=0)
        peak = np.abs(given - self._center).max() or 1.0
        self._unit = peak * (np.linalg.norm((given - self._center) / peak, axis=1).mean() or 1.0)
        self._lifted = self._lift(given)
        penalty = replace(settings.penalty, l2=settings.penalty.l2 / self._unit / self._unit)
        self._solver = ExactSolver(
            Atoms(self._lifted, self._lifted), replace(settings, penalty=penalty), workers, n_rows
        )

    def _lift(self, rows: np.ndarray) -> np.ndarray:
        lifted = np.ones((len(rows), rows.shape[1] + 1))
        np.subtract(rows, self._center, out=lifted[:, :-1])
        lifted[:, :-1] /= self._unit
        return lifted

    def solve(self, signals: Signals, workers: Workers) -> ListCodes:
        """Code a chunk."""
        X, observed = self._lift(signals.dense().X), signals.observed
        if observed is not None:
            observed = np.column_stack([observed, np.ones(len(X))])
            X *= observed
        codes = self._solver.solve(Signals.of(X, "")._replace(observed=observed), workers)
        is_used = np.arange(width := max(codes.sizes.max(), 1)) < codes.sizes[:, None]
        coefs = np.where(is_used, codes.coefs[:, :width], 0)
        # A row so far out that the sum is lost in its rounding gets the atom that faces it.
        lost = np.flatnonzero(~(np.abs(coefs.sum(axis=1) - 1) < 0.5))
        codes.sizes[lost], codes.atoms[lost, 0] = 1, (X[lost] @ self._lifted.T).argmax(axis=1)
        coefs[lost] = np.arange(width) == 0
        codes.coefs[:, :width], codes.dtype = coefs / coefs.sum(axis=1, keepdims=True), self._dtype
        return codes
