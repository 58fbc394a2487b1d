"""The constraint of archetypal analysis."""

from dataclasses import dataclass

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.encoder import Encoder
from skdropml._coding.penalties import Penalty
from skdropml._coding.settings import Settings
from skdropml._common.arrays import Array
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.spread import Ball, Spread
from skdropml._dictionary.statistics import Statistics

_ROWS_PER_ARCHETYPE = 8


@dataclass
class MixturesOfRows(AtomConstraint):
    """Archetypes (Cutler and Breiman, 1994).

    A step keeps them in the hull of the present atoms and of the rows that lie furthest in the
    directions in which they are pulled. A target's projection on that hull is itself a code.
    """

    floor = None
    can_swap = False
    n_spare_rows = 2048
    n_guiding_rows = 4096
    relaxation = 1.8
    hull: Encoder | None = None

    def first_atoms(self, offered: np.ndarray, count: int, ball: Ball) -> tuple[np.ndarray, int]:
        """See :class:`AtomConstraint`. Even a stand-in for an archetype must be a row."""
        corners = _corners(ball, offered, count)
        return corners[np.arange(count) % len(corners)], len(corners)

    def typical_square(self, spread: Spread) -> float:
        """See :class:`AtomConstraint`. A new archetype starts with a small share."""
        return 1e-3

    def for_step(self, dictionary: Array, sums: Statistics, rows: np.ndarray) -> "MixturesOfRows":
        """See :class:`AtomConstraint`."""
        settings = Settings("lasso", Penalty(positive=True), sum_to_one=True, max_iter=1000)
        pulls = (sums.B - sums.A @ dictionary) @ rows.T
        furthest = np.unique(np.argsort(-pulls, axis=1)[:, :_ROWS_PER_ARCHETYPE])
        corners = Atoms(np.vstack([dictionary, rows[furthest]]), dictionary)
        return MixturesOfRows(Encoder(corners, settings, Workers(1)))

    def project(self, targets: Array) -> tuple[Array, Array]:
        """See :class:`AtomConstraint`. Outside a step, targets are rows or mixtures already."""
        if self.hull is not None:
            codes = self.hull.solver.solve(self.hull.signals(targets), Workers(1))
            targets = codes.to_dense() @ self.hull.atoms.unscaled
        return targets, np.ones(targets.shape[0], bool)


def _corners(ball: Ball, rows: np.ndarray, count: int) -> np.ndarray:
    """Pick usual rows one by one, each as far as can be from the affine span of those before.

    This is the successive projection algorithm (Araújo et al., 2001).
    """
    offsets = rows - ball.center
    distances = np.linalg.norm(offsets, axis=1)
    is_usual = distances <= max(ball.radius, np.median(distances))
    rows, offsets, chosen = rows[is_usual], offsets[is_usual], [distances[is_usual].argmax()]
    rest = offsets = offsets - offsets[chosen[0]]
    nearest = np.vecdot(offsets, offsets)
    while len(chosen) < min(count, len(rows)):
        squares = np.vecdot(rest, rest)
        # Once the span holds all rows, the one farthest from those chosen is next.
        chosen.append(best := (squares + 1e-9 * nearest).argmax())
        rest = rest - np.outer(rest @ rest[best], rest[best]) / (squares[best] or 1)
        nearest = np.minimum(nearest, np.square(offsets - offsets[best]).sum(axis=1))
    return rows[chosen]
