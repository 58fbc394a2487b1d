"""A dictionary as unit atoms and their norms.

Solvers work on unit atoms, where rounding treats all atoms alike, and carry the norms in
the penalties.
"""

import numpy as np

from skdropml._coding.penalties import Penalty
from skdropml._coding.prepared import Prepared
from skdropml._common.algebra import unit_rows
from skdropml._common.arrays import Array, Rows, move_to, namespace, to_numpy, zeros
from skdropml._common.lazy import lazy


class Atoms:
    """Any dictionary, for coding rows like ``like``. Each form is made when it is first needed."""

    def __init__(self, dictionary: Array, like: Rows) -> None:
        self.given = dictionary
        self.shape: tuple[int, int] = tuple(dictionary.shape)
        self.like = zeros((0,), like)

    @classmethod
    def of_unit(cls, dictionary: Array) -> "Atoms":
        """Wrap a dictionary that is known to have unit atoms."""
        atoms = cls(dictionary, dictionary)
        atoms._normalised = dictionary, np.ones(dictionary.shape[0])
        return atoms

    def in_float64(self) -> "Atoms":
        """Start again, in float64 on the host, without the atoms that count as zero here."""
        return Atoms(to_numpy(self.given) * (self.norms > 0)[:, None], np.empty(0))

    def without_copies(self) -> "Atoms":
        """Let each later copy of an atom count as zero. Rounding would decide which one is used."""
        keys = np.vecdot(self.unit, np.cos(np.arange(self.shape[1], dtype=self.unit.dtype)))
        order = np.argsort(keys)
        if not len(ties := np.flatnonzero(np.diff(keys[order]) == 0)):
            return self
        suspects, is_first = np.union1d(order[ties], order[ties + 1]), np.ones(len(keys), bool)
        _, firsts = np.unique(to_numpy(self.given)[suspects], axis=0, return_index=True)
        is_first[np.delete(suspects, firsts)] = False
        if is_first.all():
            return self
        distinct = Atoms(self.given, self.like)
        distinct._normalised = self.unit * is_first[:, None], self.norms * is_first
        return distinct

    def sharing_norms(self, penalty: Penalty) -> "Atoms":
        """Scale the atoms as a penalty allows. Those of a group then have at most unit norm."""
        if (norms := penalty.shared_norms(self.norms)) is self.norms:
            return self
        shared = Atoms(self.given, self.like)
        factors = move_to(self.norms / np.where(norms > 0, norms, 1), self.unit, self.unit.dtype)
        shared._normalised = self.unit * factors[:, None], norms
        return shared

    @lazy
    def unscaled(self) -> Array:
        """The atoms as given, in the library and precision of the data."""
        return move_to(self.given, self.like, self.like.dtype)

    @lazy
    def transposed(self) -> np.ndarray:
        """Those atoms as columns, in the layout that products with sparse rows need."""
        return np.ascontiguousarray(self.unscaled.T)

    @lazy
    def prepared(self) -> Prepared:
        """The unit atoms as the kernels take them."""
        return Prepared(self.unit)

    @lazy
    def _normalised(self) -> tuple[Array, np.ndarray]:
        # Atoms from the host are normalised there, since a device may have no float64.
        like, xp = self.like, namespace(self.given)
        unit, norms = unit_rows(self.given if self.given.dtype == xp.float64 else self.unscaled)
        norms = to_numpy(norms).astype(np.float64)
        # An atom this faint counts as zero, since its coefficients would overflow.
        precision = namespace(like).finfo(like.dtype)
        tiny, eps = float(precision.smallest_normal), float(precision.eps)
        is_faint = norms < max(tiny / eps, tiny**0.5 * norms.max())
        if is_faint.any():
            unit = unit * move_to(~is_faint[:, None], unit, unit.dtype)
        return move_to(unit, like, like.dtype), np.where(is_faint, 0.0, norms)

    @property
    def unit(self) -> Array:
        """The unit atoms, in the library and precision of the data."""
        return self._normalised[0]

    @property
    def norms(self) -> np.ndarray:
        """The norms of the given atoms, in float64 on the host."""
        return self._normalised[1]

    @lazy
    def inverse_norms(self) -> np.ndarray:
        """What turns coefficients of unit atoms into those of the given ones."""
        return 1 / np.where(self.norms > 0, self.norms, np.inf)

    @lazy
    def typical_norm(self) -> float:
        """The geometric mean of the norms that are not zero."""
        return float(
            np.exp(np.log(self.norms[self.norms > 0]).sum() / max((self.norms > 0).sum(), 1))
        )

    def l1_weights(self, alpha: float, weights: np.ndarray | None) -> np.ndarray:
        """Compute each unit atom's L1 penalty."""
        largest = float(namespace(self.unit).finfo(self.unit.dtype).max)
        return np.minimum(alpha * self.inverse_norms * (1 if weights is None else weights), largest)

    def l2_weights(self, l2_penalty: float) -> np.ndarray:
        """Compute each unit atom's L2 penalty."""
        return l2_penalty * self.inverse_norms * self.inverse_norms
