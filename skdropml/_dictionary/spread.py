"""How far ordinary rows lie from their centre, and the penalty that suits that.

All measures are medians or quantiles, so outliers and a common offset do not move them.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import at_least, column_quantiles, row_dots
from skdropml._common.arrays import Array, Rows, as_dense_floats, move_to, namespace, to_numpy
from skdropml._common.batches import sample_rows, slices_of
from skdropml._common.blocks import gather_rows
from skdropml._common.lazy import lazy
from skdropml._common.persistence import record

_SAMPLE_ROWS = 1024
_SAMPLE_ENTRIES = 2**20
_CENTER_ROWS = 256


class Ball(NamedTuple):
    """Where ordinary rows lie."""

    center: Array
    radius: float

    def shrink_outliers(self, X: Rows) -> Rows:
        """Scale each row that lies k radii out by 1/k, so that it counts as one on the edge."""
        xp = namespace(X)
        if sp.issparse(X):
            X64 = sp.csr_array((np.nan_to_num(X.data.astype(float)), X.indices, X.indptr), X.shape)
            squares = X64.power(2).sum(axis=1) - 2 * (X64 @ self.center) + self.center @ self.center
            squares /= self.radius**2
        else:
            offsets = X - move_to(self.center, X, X.dtype)
            offsets /= self.radius
            with np.errstate(over="ignore"):
                # A device does all the work, since asking whether it must would make the host wait.
                if xp is not np or np.isnan(squares := row_dots(offsets, offsets)).any():
                    offsets = xp.where(xp.isnan(offsets), xp.zeros_like(offsets), offsets)
                    squares = row_dots(offsets, offsets)
        if xp is np and squares.max() <= 1:
            return X
        # The floor keeps an infinite entry infinite, so that it is refused as such.
        factors = at_least(1 / xp.sqrt(at_least(squares, 1.0)), 1e-37)
        if sp.issparse(X):
            return sp.csr_array(sp.diags_array(factors.astype(X.dtype)) @ X)
        return X * factors[:, None]


@record("dictionary.Spread")
class Spread:
    """A centre, and measurements of a sample of the non-zero rows. It is never changed."""

    def __init__(self, center: np.ndarray, distances: np.ndarray, observed: np.ndarray) -> None:
        self.center = center
        self.distances = distances  # from the centre, as they would be with no entry missing
        self.observed = observed  # the share of each row's entries

    @classmethod
    def unknown(cls, n_features: int) -> "Spread":
        """Start with no rows."""
        return cls(np.zeros(n_features), np.empty(0), np.empty(0))

    def updated(self, X: Rows, share: float, rng: np.random.Generator) -> "Spread":
        """Let rows of ``X`` fill up the sample, or take over ``share`` of it if that is more."""
        capacity = min(_SAMPLE_ROWS, max(_SAMPLE_ENTRIES // X.shape[1], 32))
        count = max(capacity - len(self.distances), int(share * capacity + rng.random()))
        if not count:
            return self
        rows = to_numpy(as_dense_floats(gather_rows(X, sample_rows(X.shape[0], count, rng))))
        rows = rows[(np.abs(rows) > 0).any(axis=1) & ~np.isinf(rows).any(axis=1)]
        if not len(rows):
            return self
        n_kept = min(len(self.distances), capacity - len(rows), round((1 - share) * capacity))
        shift = column_quantiles(rows[:: -(-len(rows) // _CENTER_ROWS)], 0.5)[0] - self.center
        shift = np.nan_to_num(shift)
        if n_kept > len(rows):
            # The median of a few rows may be an outlier.
            shift *= self.ball.radius / max(self.ball.radius, math.hypot(*shift))
        center = self.center + shift * len(rows) / (len(rows) + n_kept)
        with np.errstate(over="ignore"):
            squares = np.square(rows - center)
        observed = 1 - np.isnan(squares).mean(axis=1)
        distances = np.sqrt(np.nansum(squares, axis=1) / observed)
        kept = sample_rows(len(self.distances), n_kept, rng)
        return Spread(
            center,
            np.concatenate([self.distances[kept], distances]),
            np.concatenate([self.observed[kept], observed]),
        )

    def _quantile(self, level: float) -> float:
        distances = np.sort(self.distances[self.distances > 0])
        if not len(distances):
            return math.hypot(*self.center)  # Rows that are all alike have only their size.
        return float(distances[int(level * len(distances))])

    @lazy
    def ball(self) -> Ball:
        """The rows that are at most twice as far out as nine in ten are."""
        return Ball(self.center, 2 * self._quantile(0.9))

    @lazy
    def typical_norm(self) -> float:
        """The norm of an ordinary row, roughly."""
        return math.hypot(float(np.linalg.norm(self.center)), self._quantile(0.5))

    def auto_alpha(self) -> float:
        """Set the penalty a little above the correlation that a row has with an atom by chance.

        A row's correlations shrink with the share of it that is observed, and so does the penalty.
        """
        observed = np.sort(self.observed)[len(self.observed) // 2] if len(self.observed) else 1
        return float(observed * self._quantile(0.5) * min(1.2 / math.sqrt(len(self.center)), 0.25))


def largest_norm(X: Rows) -> float:
    """Find the largest norm of a row's observed entries."""
    parts = (gather_rows(X, rows) for rows in slices_of(X.shape[0], _SAMPLE_ENTRIES // X.shape[1]))
    dense = (np.nan_to_num(to_numpy(as_dense_floats(part))) for part in parts)
    return max(np.linalg.norm(part, axis=1).max() for part in dense)


def require_usable_scale(norm: float, dictionary: Array) -> None:
    """Refuse rows whose squares the running sums could not hold."""
    limit = float(namespace(dictionary).finfo(dictionary.dtype).max) ** 0.4
    if norm and not 1 / limit < norm < limit:
        raise ValueError(
            f"The rows of X have norms of about {norm:.1e}, and learning in "
            f"{dictionary.dtype} needs {1 / limit:.0e} to {limit:.0e}. Rescale X."
        )
