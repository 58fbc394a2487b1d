"""Penalties on a code. To add one, subclass :class:`Penalty`, and make it in `resolve_settings`.

A penalty is α·Σ weight·size over the code's parts, plus ½·l2·‖h‖². That is all that the proximal
solvers, thresholding and dictionary learning need to know.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import at_least, squared_norm
from skdropml._common.arrays import Array, is_on_host, move_to, namespace
from skdropml._common.lazy import lazy


@dataclass(frozen=True, eq=False)
class Penalty:
    """The lasso's and the elastic net's: each coefficient is a part (Tibshirani, 1996)."""

    alpha: float = 0.0
    l2: float = 0.0
    positive: bool = False
    weights: np.ndarray | None = None  # for each atom, and perhaps for each row

    def sizes(self, codes: Array) -> Array:
        """Measure each part of each code."""
        return namespace(codes).abs(codes)

    def of_parts(self, per_atom: Array) -> Array:
        """Turn values that agree within each part into one for each part."""
        return per_atom

    def shared_norms(self, norms: np.ndarray) -> np.ndarray:
        """Tell what to divide the atoms by. The atoms of a part must keep their proportions."""
        return norms

    def shrink(self, values: Array, thresholds: Array) -> Array:
        """Take the proximal step, perhaps in place: each part's size falls by its threshold."""
        xp = namespace(values)
        if self.positive:
            return at_least(values - thresholds, 0.0)
        if xp is np:
            return np.subtract(values, values.clip(-thresholds, thresholds), out=values)
        return values - xp.minimum(xp.maximum(values, -thresholds), thresholds)

    def total(self, codes: Array) -> Array:
        """Sum the penalty over some codes."""
        xp, sizes = namespace(codes), self.sizes(codes)
        if self.weights is not None:
            sizes = sizes * self.of_parts(move_to(self.weights, codes, codes.dtype))
        return self.alpha * xp.sum(sizes) + self.l2 / 2 * squared_norm(codes)

    @property
    def is_plain(self) -> bool:
        """Whether the codes' L1 and L2 norms are all that counts."""
        return type(self) is Penalty and self.weights is None


@dataclass(frozen=True, eq=False)
class GroupPenalty(Penalty):
    """The group lasso's: a part's size is its Euclidean norm (Yuan and Lin, 2006)."""

    groups: Any = None  # each atom's, numbered from zero

    @lazy
    def _membership(self) -> sp.csr_array:
        atoms = np.arange(len(self.groups))
        return sp.csr_array((np.ones(len(atoms), np.float32), (atoms, self.groups)))

    def sizes(self, codes: Array) -> Array:
        """See :class:`Penalty`."""
        members = self._membership
        members = members if is_on_host(codes) else move_to(members.toarray(), codes, codes.dtype)
        return namespace(codes).sqrt((codes * codes) @ members)

    def of_parts(self, per_atom: Array) -> Array:
        """See :class:`Penalty`."""
        firsts = np.unique(self.groups, return_index=True)[1]
        return namespace(per_atom).take(per_atom, move_to(firsts, per_atom), axis=-1)

    def shared_norms(self, norms: np.ndarray) -> np.ndarray:
        """See :class:`Penalty`."""
        largest = np.zeros(self.groups.max() + 1)
        np.maximum.at(largest, self.groups, norms)
        return largest[self.groups]

    def shrink(self, values: Array, thresholds: Array) -> Array:
        """See :class:`Penalty`."""
        xp, values = namespace(values), at_least(values, 0.0) if self.positive else values
        sizes = at_least(self.sizes(values), float(xp.finfo(values.dtype).smallest_normal))
        factors = at_least(sizes - thresholds, 0.0) / sizes
        return values * xp.take(factors, move_to(self.groups, values), axis=1)
