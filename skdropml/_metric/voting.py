"""Judging a metric by how well each row's neighbours predict it, at the best temperature."""

from typing import NamedTuple

import numpy as np

from skdropml._metric.losses import exponentials

MOST_NEIGHBORS = 128  # behind a prediction
# Bounds the log loss of a row that its neighbours get wrong.
_MASS_FLOOR = 0.03
_TEMPERATURES = 2.0 ** np.arange(-4, 6)  # in units of the gap between near neighbours


class Votes(NamedTuple):
    """What some rows' candidates say of them."""

    # (rows, candidates): whether each has the row's class; or with a last axis, by how much its
    # standardised targets differ from the row's.
    outcomes: np.ndarray
    weights: np.ndarray  # of the rows
    shares: np.ndarray  # the size of each row's class, as a share of the largest

    def losses(self, distances: np.ndarray, temperature: float) -> np.ndarray:
        """Compute each row's weighted log loss, or squared error."""
        masses = exponentials(distances * np.float32(1 / temperature))
        totals = masses.sum(axis=1)
        if self.outcomes.ndim == 2:
            own = np.vecdot(masses, self.outcomes) / totals
            return -self.weights * np.log(own + _MASS_FLOOR * self.shares)
        errors = (masses[:, None, :] @ self.outcomes)[:, 0] / totals[:, None]
        return np.square(errors).sum(axis=1)

    def best_temperature(self, distances: np.ndarray) -> tuple[float, float]:
        """Find the temperature with the least loss, and return it with the summed loss."""
        nearest = np.sort(distances, axis=1)[:, :8]
        gaps = np.where(nearest < 1e20, nearest - nearest[:, :1], 0).max(axis=1)
        grid = _TEMPERATURES * (float(gaps.mean()) if gaps.mean() > 1e-12 else 1.0)
        totals = [self.losses(distances, temperature).sum() for temperature in grid]
        best = int(np.argmin(totals))
        temperature = grid[best]
        if 0 < best < len(grid) - 1:  # The vertex of a parabola refines it.
            below, at, above = totals[best - 1 : best + 2]
            temperature *= 2 ** ((below - above) / (2 * (below - 2 * at + above)))
        return float(temperature), float(self.losses(distances, temperature).sum())
