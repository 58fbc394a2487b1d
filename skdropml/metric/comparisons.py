"""Which distances in a batch are compared with which.

A comparison has one row for each anchor and one column for each of its candidates, some of
which should be near. It turns the batch's points into that table of squared distances, and a
table of weights back into a gradient. Points come as ``left`` and ``right``, whose products are
the metric's inner products: both are the embedding for L, and they are Z·M and Z for M.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skdropml._common.algebra import at_least, row_dots, row_sums
from skdropml._common.arrays import Array, move_to, namespace
from skdropml._common.threads import Workers

# Farther than any candidate, yet safe to add and subtract in float32.
FAR = 1e30
# The squared distance that training puts between similar and dissimilar pairs.
_PAIR_THRESHOLD = 4.0
# At the start, the tenth neighbour is this much farther than the first, in squared distance.
_NEIGHBOUR_GAP = 2.0


class Comparison(Protocol):
    """What losses and solvers need of a batch."""

    def is_near(self, like: Array) -> Array:
        """Mark with ones the candidates that should be near."""

    def distances(self, left: Array, right: Array, workers: Workers) -> Array:
        """Tabulate the squared distances, up to a constant for each anchor."""

    def spread(self, weights: Array, points: Array, workers: Workers) -> Array:
        """Compute half the gradient of Σ weights·distances with respect to the points.

        Each anchor's weights sum to zero.
        """

    def pulled_differences(
        self, weights: Array, points: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw for each anchor its difference from a near candidate, and the pull on those."""

    def calibrate(self, distances: np.ndarray) -> float:
        """Find the factor for distances at which a loss is neither flat nor saturated."""


@dataclass
class Pool:
    """Each of the first rows against all the others, where its own class should be near."""

    labels: np.ndarray
    n_anchors: int

    def is_near(self, like: Array) -> Array:
        """See :class:`Comparison`."""
        is_few = self.labels.max() < 256  # Bytes compare four times faster.
        labels = move_to(self.labels.astype(np.uint8) if is_few else self.labels, like)
        return move_to(labels[: self.n_anchors, None] == labels, like, like.dtype)

    def distances(self, left: Array, right: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        xp, n = namespace(left), self.n_anchors
        table = workers.matmul(-2 * left[:n, :], right.T)
        table += row_dots(left, right)
        entries = xp.reshape(table, (-1,))
        entries[:: table.shape[1] + 1] = FAR  # No row is its own neighbour.
        return xp.reshape(entries, table.shape)

    def spread(self, weights: Array, points: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        n = self.n_anchors
        result = row_sums(weights.T)[:, None] * points
        result -= workers.matmul(weights.T, points[:n, :])
        result[:n, :] -= workers.matmul(weights, points)
        return result

    def pulled_differences(
        self, weights: Array, points: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """See :class:`Comparison`."""
        xp = namespace(points)
        running = xp.cumulative_sum(weights * self.is_near(weights), axis=1)
        draws = running[:, -1] * move_to(rng.random(self.n_anchors), points, points.dtype)
        partners = xp.argmax(xp.astype(running > draws[:, None], xp.int8), axis=1)
        return points[: self.n_anchors, :] - xp.take(points, partners, axis=0), running[:, -1]

    def calibrate(self, distances: np.ndarray) -> float:
        """Spread the softmax over an anchor's nearest ten or so."""
        ranked = np.sort(distances, axis=1)[:, :-1]
        if not ranked.size:
            return 1.0
        gap = np.mean(ranked[:, min(9, ranked.shape[1] - 1)] - ranked[:, 0])
        # In few dimensions, or where rows repeat, that alone would hide all but local structure.
        return _ratio(_NEIGHBOUR_GAP, max(gap, 0.03 * np.mean(ranked - ranked[:, :1])))


class _Listed:
    """Anchors, then as many first candidates, then as many second ones if there are any."""

    n_parts: int

    def _differences(self, points: Array) -> list[Array]:
        n = points.shape[0] // self.n_parts
        return [points[:n, :] - points[i * n : (i + 1) * n, :] for i in range(1, self.n_parts)]

    def _lengths(self, left: Array, right: Array) -> list[Array]:
        return list(map(row_dots, self._differences(left), self._differences(right)))

    def spread(self, weights: Array, points: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        pulls = [weights[:, i : i + 1] * part for i, part in enumerate(self._differences(points))]
        return namespace(points).concat([sum(pulls), *(-pull for pull in pulls)])

    def pulled_differences(
        self, weights: Array, points: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """See :class:`Comparison`."""
        return self._differences(points)[0], at_least(weights[:, 0], 0.0)


class Triplets(_Listed):
    """Each anchor should be nearer to its first candidate than to its second."""

    n_parts = 3

    def is_near(self, like: Array) -> Array:
        """See :class:`Comparison`."""
        return move_to(np.tile([1, 0], (like.shape[0], 1)), like, like.dtype)

    def distances(self, left: Array, right: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        return namespace(left).stack(self._lengths(left, right), axis=1)

    def calibrate(self, distances: np.ndarray) -> float:
        """See :class:`Comparison`."""
        return _ratio(1.0, np.mean(np.abs(distances[:, 1] - distances[:, 0])))


@dataclass
class Pairs(_Listed):
    """Each pair competes with a fixed threshold, which a similar pair should be within."""

    is_similar: np.ndarray
    n_parts = 2

    def is_near(self, like: Array) -> Array:
        """See :class:`Comparison`."""
        return move_to(np.column_stack([self.is_similar, ~self.is_similar]), like, like.dtype)

    def distances(self, left: Array, right: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        xp, (lengths,) = namespace(left), self._lengths(left, right)
        return xp.stack([lengths, xp.full_like(lengths, _PAIR_THRESHOLD)], axis=1)

    def calibrate(self, distances: np.ndarray) -> float:
        """See :class:`Comparison`."""
        return _ratio(_PAIR_THRESHOLD, np.mean(distances[:, 0]))


def _ratio(wanted: float, found: float) -> float:
    return wanted / float(found) if found > 1e-12 else 1.0
