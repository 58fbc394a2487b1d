"""A chunk of rows as every solver takes it: checked, and with its gaps as a mask."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.kernels.products import row_norms
from skdropml._coding.penalties import Penalty
from skdropml._common.algebra import row_sums
from skdropml._common.arrays import Array, Rows, as_dense_floats, is_on_host, namespace, read_only
from skdropml._common.validation import require_finite

# A pursuit passes over an atom if the observed features hold less than this much of their fair
# share of what it would add. Fitting it there would put far larger values in the gaps.
_MIN_VISIBILITY = 0.05


class Signals(NamedTuple):
    """Rows of floats."""

    X: Rows  # with zeros in the gaps; CSR only if there are none
    observed: Array | None  # ones and zeros, or None if all entries were
    norms: Array  # in float64; only on the host
    weights: np.ndarray | None  # of the penalty, if each row has its own

    @classmethod
    def of(cls, X: Rows, nan_advice: str | None, weights: np.ndarray | None = None) -> "Signals":
        """Refuse infinity, and NaN too unless there is no advice to give."""
        if is_on_host(X) and np.isfinite((norms := _norms(X)).max()):
            return cls(X, None, norms, weights)
        X, observed = as_dense_floats(X), None
        xp = namespace(X)
        if not xp.all(is_observed := xp.isfinite(X)):
            require_finite(X, nan_advice=nan_advice)
            X, observed = (
                xp.where(is_observed, X, xp.zeros_like(X)),
                xp.astype(is_observed, X.dtype),
            )
        return cls(X, observed, _norms(X) if is_on_host(X) else None, weights)

    def select(self, rows: np.ndarray | slice) -> "Signals":
        """Take some rows, on the host."""
        return Signals(*(None if part is None else part[rows] for part in self))

    def weights_under(self, penalty: Penalty) -> np.ndarray | None:
        """Get these rows' own weights, or else those that the penalty has for all rows."""
        return penalty.weights if self.weights is None else self.weights

    def min_seen(self) -> Array:
        """Tell what share of an atom a pursuit must see in each row. There must be gaps."""
        assert self.observed is not None
        return _MIN_VISIBILITY / self.X.shape[1] * row_sums(self.observed)

    def dense(self) -> "Signals":
        """Make the rows dense."""
        return self._replace(X=self.X.toarray()) if sp.issparse(self.X) else self


def _norms(X: Rows) -> np.ndarray:
    if sp.issparse(X):
        return np.sqrt(X.astype(np.float64).power(2).sum(axis=1))
    norms = np.empty(len(X))
    row_norms(read_only(X), norms)
    return norms
