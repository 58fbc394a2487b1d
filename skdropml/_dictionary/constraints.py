"""The sets that atoms are kept in. To add one, subclass AtomConstraint; see choose_constraint."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.encoder import Encoder
from skdropml._coding.penalties import Penalty
from skdropml._coding.settings import Settings
from skdropml._common.algebra import at_least, unit_rows
from skdropml._common.arrays import Array, namespace
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary.statistics import Statistics

_ROWS_PER_ARCHETYPE = 8


class AtomConstraint:
    """Atoms of unit norm. A subclass narrows that down."""

    # The least entry of an atom, if that is all there is to the constraint. The compiled sweep can
    # then apply it. With None, atoms move through `project`.
    floor: ClassVar[float | None] = float("-inf")
    is_unit: ClassVar[bool] = True
    relaxation: ClassVar[float] = 1.0  # lengthens the steps through `project`; below 2

    def restrict(self, targets: Array) -> Array:
        """Find the nearest allowed direction to each row, at any length."""
        return targets

    def project(self, targets: Array) -> tuple[Array, Array]:
        """Find the nearest atom to each row, and tell which rows have one."""
        atoms, norms = unit_rows(self.restrict(targets))
        return atoms, norms > 0

    def for_step(self, dictionary: Array, sums: Statistics, rows: np.ndarray) -> "AtomConstraint":
        """Get the set that the atoms may move in, after a batch with these rows."""
        return self


class NonNegative(AtomConstraint):
    """Atoms with no negative entry."""

    floor = 0.0

    def restrict(self, targets: Array) -> Array:
        """See :class:`AtomConstraint`."""
        return at_least(targets, 0.0)


@dataclass
class FewEntries(AtomConstraint):
    """Atoms with at most ``count`` non-zero entries."""

    floor = None
    count: int
    positive: bool

    def restrict(self, targets: Array) -> Array:
        """See :class:`AtomConstraint`."""
        xp, targets = namespace(targets), at_least(targets, 0.0) if self.positive else targets
        if self.count >= targets.shape[1]:
            return targets
        if xp is not np:
            return targets * xp.astype(
                xp.argsort(xp.argsort(-xp.abs(targets))) < self.count, targets.dtype
            )
        kept, largest = (
            np.zeros_like(targets),
            np.argpartition(-np.abs(targets), self.count)[:, : self.count],
        )
        each = np.arange(len(targets))[:, None]
        kept[each, largest] = targets[each, largest]
        return kept


@dataclass
class MixturesOfRows(AtomConstraint):
    """Archetypes (Cutler and Breiman, 1994).

    A step keeps them in the hull of the present atoms and of the rows that lie furthest in the
    directions in which they are pulled. A target's projection on that hull is itself a code.
    """

    floor = None
    is_unit = False
    relaxation = 1.8
    hull: Encoder | None = None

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


def choose_constraint(
    positive: bool, atom_n_nonzero: int | None, sum_to_one: bool
) -> AtomConstraint:
    """Turn the learner's parameters into a constraint."""
    if sum_to_one and (positive or atom_n_nonzero):
        name = "positive_dict" if positive else "atom_n_nonzero"
        raise ValueError(f"sum_to_one cannot be combined with {name}: atoms are mixtures of rows.")
    if sum_to_one:
        return MixturesOfRows()
    if atom_n_nonzero:
        return FewEntries(int(atom_n_nonzero), positive)
    return NonNegative() if positive else AtomConstraint()
