"""The group lasso on the CPU: prepares arrays for its kernel."""

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import DenseCodes
from skdropml._coding.kernels.groups import Groups, solve_groups
from skdropml._coding.penalties import GroupPenalty
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._common.batches import slices_of
from skdropml._common.parallel.threads import Workers

_MOST_NEWTON_ATOMS = 1024
_ROWS_PER_CALL = 64  # between which Ctrl-C is noticed


class GroupLassoSolver:
    """Codes rows of unit norm on atoms sorted by group, each group scaled as a whole."""

    def __init__(self, atoms: Atoms, settings: Settings, penalty: GroupPenalty) -> None:
        self._dtype, self._settings, self._penalty = atoms.unit.dtype, settings, penalty
        self._atoms = atoms = atoms.in_float64().sharing_norms(penalty)
        self._order = np.argsort(penalty.groups, kind="stable")
        self._sorted = atoms.unit[self._order]
        self._starts = np.cumsum([0, *np.bincount(penalty.groups)])
        self._l2 = penalty.of_parts(atoms.l2_weights(penalty.l2))
        self._curvatures = self._l2.copy()
        for size in np.unique(sizes := np.diff(self._starts)):
            blocks = self._sorted[self._starts[:-1][sizes == size, None] + np.arange(size)]
            self._curvatures[sizes == size] += np.linalg.eigvalsh(blocks @ blocks.mT)[:, -1].clip(1)

    def solve(self, signals: Signals, workers: Workers) -> DenseCodes:
        """Code a chunk."""
        penalty, (n_atoms, n_features) = self._penalty, self._atoms.shape
        norms = np.where(signals.norms > 0, signals.norms, 1)[:, None]
        residuals, codes = signals.dense().X / norms, np.zeros((len(norms), n_atoms))
        observed = (
            np.ones((1, n_features)) if signals.observed is None else signals.observed.astype(float)
        )
        weights = signals.weights_under(penalty)
        penalties = np.ascontiguousarray(
            penalty.of_parts(self._atoms.l1_weights(penalty.alpha, weights)) / norms
        )
        groups = Groups(
            atoms=self._sorted,
            norms=np.linalg.norm(self._sorted, axis=1),
            starts=self._starts,
            curvatures=self._curvatures,
            l2=self._l2,
            positive=penalty.positive,
            max_iter=self._settings.max_iter,
            free=np.empty((2, n_atoms), np.int64),
            steps=np.empty(n_atoms),
            sizes=np.empty(len(self._l2)),
            pulls=np.empty(len(self._l2)),
            duals=np.empty(n_atoms),
            hessian=np.empty(2 * [min(n_atoms, _MOST_NEWTON_ATOMS)]),
            scratch=np.empty(n_features),
        )
        n_unconverged = 0
        for rows in slices_of(len(codes), _ROWS_PER_CALL):
            workers.checkpoint()
            seen = observed if signals.observed is None else observed[rows]
            n_unconverged += solve_groups(
                groups, residuals[rows], seen, penalties[rows], codes[rows]
            )
        codes = codes[:, np.argsort(self._order)] * norms * self._atoms.inverse_norms
        return DenseCodes(codes.astype(self._dtype, copy=False), n_unconverged)
