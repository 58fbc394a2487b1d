"""A dictionary as unit atoms and their norms.

Solvers work on unit atoms, where rounding treats all atoms alike, and carry the norms in
the penalties.
"""

import functools
from dataclasses import dataclass

import numpy as np

from skdropml._common.arrays import (
    Array,
    Rows,
    float_dtype,
    move_to,
    namespace,
    to_numpy,
    unit_rows,
)


@dataclass(frozen=True)
class Atoms:
    """Unit atoms in the library and precision of the data, and float64 norms on the host."""

    given: Array
    unit: Array
    norms: np.ndarray

    @classmethod
    def of(cls, dictionary: Array, like: Rows) -> "Atoms":
        """Normalise any dictionary for coding rows like ``like``."""
        dtype = float_dtype(like)
        moved = move_to(dictionary, like)
        precise = move_to(moved, like, namespace(like).result_type(moved.dtype, dtype))
        unit, norms = unit_rows(precise)
        return cls(dictionary, move_to(unit, like, dtype), to_numpy(norms).astype(np.float64))

    @classmethod
    def of_unit(cls, dictionary: Array) -> "Atoms":
        """Wrap a dictionary that is known to have unit atoms."""
        return cls(dictionary, dictionary, np.ones(dictionary.shape[0]))

    def in_float64(self) -> "Atoms":
        """Normalise again, in float64 on the host."""
        return Atoms.of(self.given, np.empty(0))

    @functools.cached_property
    def inverse_norms(self) -> np.ndarray:
        """What turns coefficients of unit atoms into those of the given ones."""
        return 1 / np.where(self.norms > 0, self.norms, np.inf)

    def l1_weights(self, alpha: float) -> np.ndarray:
        """Compute each unit atom's L1 penalty."""
        largest = float(namespace(self.unit).finfo(self.unit.dtype).max)
        return np.minimum(alpha * self.inverse_norms, largest)

    def l2_weights(self, l2_penalty: float) -> np.ndarray:
        """Compute each unit atom's L2 penalty."""
        return l2_penalty * self.inverse_norms * self.inverse_norms
