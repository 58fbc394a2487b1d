"""The sets that atoms are kept in. To add one, subclass AtomConstraint."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from skdropml._common.algebra import at_least, unit_rows
from skdropml._common.arrays import Array, namespace
from skdropml._dictionary.spread import Ball, Spread
from skdropml._dictionary.statistics import Statistics


class AtomConstraint:
    """Atoms of unit norm. A subclass narrows that down."""

    # The least entry of an atom, if that is all there is to the constraint. The compiled sweep can
    # then apply it. With None, atoms move through `project`.
    floor: ClassVar[float | None] = float("-inf")
    can_swap: ClassVar[bool] = True  # An atom's worth can be told from its coefficients.
    n_spare_rows: ClassVar[int] = 8  # that are offered for the first atoms
    n_guiding_rows: ClassVar[int] = 0  # of each batch, which `for_step` needs
    relaxation: ClassVar[float] = 1.0  # lengthens the steps through `project`; below 2

    def restrict(self, targets: Array) -> Array:
        """Find the nearest allowed direction to each row, at any length."""
        return targets

    def project(self, targets: Array) -> tuple[Array, Array]:
        """Find the nearest atom to each row, and tell which rows have one."""
        atoms, norms = unit_rows(self.restrict(targets))
        return atoms, norms > 0

    def first_atoms(self, offered: np.ndarray, count: int, ball: Ball) -> tuple[np.ndarray, int]:
        """Pick up to ``count`` atoms. Return them, and how many are more than stand-ins."""
        return offered[:count], len(offered[:count])

    def typical_square(self, spread: Spread) -> float:
        """Estimate the sum of a row's squared coefficients."""
        return spread.typical_norm**2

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
