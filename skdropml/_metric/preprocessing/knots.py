"""Ramps between a feature's quantiles, whose sums are all its piecewise linear functions.

This is the encoding of Gorishniy, Rubachev and Babenko, "On Embeddings for Numerical Features in
Tabular Deep Learning" (2022).
"""

from typing import NamedTuple, Self

import numpy as np

from skdropml._common.arrays import Array, move_to, namespace
from skdropml._common.persistence import record


def _place_knots(values: np.ndarray, n_knots: int) -> np.ndarray:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= n_knots:
        return distinct
    # Ranks by rows alone would put most knots on one common value.
    ranks = (np.cumsum(counts) - counts / 2) / counts.sum() + np.linspace(0, 1, len(distinct))
    return np.unique(distinct[np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], n_knots))])


@record("metric.Knots")
class Knots(NamedTuple):
    """Further columns: ramps from 0 to 1, and then indicators of missing entries."""

    features: np.ndarray  # that each column belongs to
    starts: np.ndarray  # of the ramps
    ends: np.ndarray
    means: np.ndarray

    @classmethod
    def place(cls, sample: np.ndarray, n_knots: int) -> Self:
        """Give ramps to features with three values or more, and indicators to those with gaps."""
        knots = [_place_knots(column, n_knots) for column in sample.T]
        knots = [own if len(own) > 2 else own[:0] for own in knots]
        starts, ends = [own[:-1] for own in knots], [own[1:] for own in knots]
        ramps = np.repeat(np.arange(len(knots)), [len(own) for own in starts])
        features = np.concatenate([ramps, np.flatnonzero(np.isnan(sample).any(axis=0))])
        return cls(features, np.concatenate(starts), np.concatenate(ends), np.zeros(len(features)))

    @classmethod
    def none(cls) -> Self:
        """Add no column."""
        return cls(np.empty(0, int), np.empty(0), np.empty(0), np.empty(0))

    def columns(self, X: Array, is_missing: Array) -> Array:
        """Compute the centred columns, for rows whose gaps have been filled."""
        xp, n_ramps = namespace(X), len(self.starts)
        ramps = xp.take(X, move_to(self.features[:n_ramps], X), axis=1)
        ramps -= move_to(self.starts, X, X.dtype)
        ramps /= move_to(self.ends - self.starts, X, X.dtype)
        gaps = xp.take(is_missing, move_to(self.features[n_ramps:], X), axis=1)
        columns = xp.concat([xp.clip(ramps, 0.0, 1.0), xp.astype(gaps, X.dtype)], axis=1)
        return columns - move_to(self.means, X, X.dtype)
