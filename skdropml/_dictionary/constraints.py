"""The sets that atoms are kept in. Each holds unit vectors only."""

from typing import ClassVar

from skdropml._common.algebra import at_least, unit_rows
from skdropml._common.arrays import Array


class AtomConstraint:
    """Atoms of unit norm. A subclass narrows that down."""

    # The least entry of an atom, if that is all there is to the constraint. The compiled sweep can
    # then apply it. With None, atoms move in blocks, through `project`.
    floor: ClassVar[float | None] = float("-inf")

    def restrict(self, targets: Array) -> Array:
        """Find the nearest allowed direction to each row, at any length."""
        return targets

    def project(self, targets: Array) -> tuple[Array, Array]:
        """Find the nearest atom to each row, and tell which rows have one."""
        atoms, norms = unit_rows(self.restrict(targets))
        return atoms, norms > 0


class NonNegative(AtomConstraint):
    """Atoms with no negative entry."""

    floor = 0.0

    def restrict(self, targets: Array) -> Array:
        """See :class:`AtomConstraint`."""
        return at_least(targets, 0.0)


def choose_constraint(positive: bool) -> AtomConstraint:
    """Turn the learner's parameters into a constraint."""
    return NonNegative() if positive else AtomConstraint()
