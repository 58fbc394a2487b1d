"""Which distances in a batch are compared with which.

A comparison has one row for each anchor and one column for each of its candidates, some of
which should be near. It turns the batch's points into that table of squared distances, and a
table of slopes back into a gradient. Points come as ``left`` and ``right``, whose products are
the metric's inner products: both are the embedding for L, and they are Z·M and Z for M.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from skdropml._common.algebra import at_least, row_dots, row_sums
from skdropml._common.arrays import Array, move_to, namespace
from skdropml._common.parallel.threads import Workers

# Farther than any candidate, yet safe to add and subtract in float32.
FAR = 1e30
# The squared distance that training puts between similar and dissimilar pairs.
_PAIR_THRESHOLD = 4.0
# At the start, the tenth neighbour is this much farther than the first, in squared distance.
_NEIGHBOUR_GAP = 1.5


class Comparison(Protocol):
    """What losses and solvers need of a batch."""

    # For each anchor, or None where all are alike: its weight in the loss, and the size of its
    # class as a share of the largest.
    weights: np.ndarray | None
    shares: np.ndarray | None

    def outcomes(self, like: Array) -> Array:
        """Mark with ones the candidates that should be near, or list the rows' targets."""

    def distances(self, left: Array, right: Array, workers: Workers) -> Array:
        """Tabulate the squared distances, up to a constant for each anchor."""

    def backward(self, slopes: Array, points: Array, workers: Workers) -> Array:
        """Compute half the gradient of Σ slopes·distances with respect to the points.

        Each anchor's slopes sum to zero.
        """

    def pulled_differences(
        self, slopes: Array, points: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw each anchor's difference from a candidate that it pulls, and give the whole pull."""

    def calibrate(self, distances: np.ndarray) -> float:
        """Find the factor for distances at which a loss is neither flat nor saturated."""


@dataclass
class Pool:
    """Each of the first rows against all the others."""

    labels: np.ndarray  # a class for each row, or a row of continuous targets
    n_anchors: int
    weights: np.ndarray | None = None
    shares: np.ndarray | None = None

    def outcomes(self, like: Array) -> Array:
        """See :class:`Comparison`."""
        if self.labels.ndim == 2:
            return move_to(self.labels, like, like.dtype)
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

    def backward(self, slopes: Array, points: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        n = self.n_anchors
        result = row_sums(slopes.T)[:, None] * points
        result -= workers.matmul(slopes.T, points[:n, :])
        result[:n, :] -= workers.matmul(slopes, points)
        return result

    def pulled_differences(
        self, slopes: Array, points: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """See :class:`Comparison`."""
        xp = namespace(points)
        running = xp.cumulative_sum(at_least(slopes, 0.0), axis=1)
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


class Listed:
    """Each constraint's first distance should be below its second. The rows come role by role."""

    roles: ClassVar[tuple[tuple[int, int], ...]]  # between which the distances are
    weights: np.ndarray | None = None
    shares: np.ndarray | None = None

    def _differences(self, points: Array) -> list[Array]:
        n = points.shape[0] // (self.roles[-1][1] + 1)
        return [
            points[i * n : (i + 1) * n, :] - points[j * n : (j + 1) * n, :] for i, j in self.roles
        ]

    def outcomes(self, like: Array) -> Array:
        """See :class:`Comparison`."""
        return move_to(np.tile([1, 0], (like.shape[0], 1)), like, like.dtype)

    def distances(self, left: Array, right: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        lengths = map(row_dots, self._differences(left), self._differences(right))
        return namespace(left).stack(list(lengths), axis=1)

    def backward(self, slopes: Array, points: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        totals: list[Array] = [0.0] * (self.roles[-1][1] + 1)
        for column, difference in enumerate(self._differences(points)):
            (first, second), pull = self.roles[column], slopes[:, column : column + 1] * difference
            totals[first], totals[second] = totals[first] + pull, totals[second] - pull
        return namespace(points).concat(totals)

    def pulled_differences(
        self, slopes: Array, points: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """See :class:`Comparison`."""
        return self._differences(points)[0], at_least(slopes[:, 0], 0.0)

    def calibrate(self, distances: np.ndarray) -> float:
        """See :class:`Comparison`."""
        return _ratio(1.0, np.mean(np.abs(distances[:, 1] - distances[:, 0])))


class Triplets(Listed):
    """Row i should be nearer to row j than to row k."""

    roles = (0, 1), (0, 2)


class Quadruplets(Listed):
    """Rows i and j should be nearer to each other than rows k and l."""

    roles = (0, 1), (2, 3)


class Pairs(Listed):
    """Each pair competes with a fixed threshold, which a similar pair should be within."""

    roles = ((0, 1),)

    def __init__(self, is_similar: np.ndarray) -> None:
        self.is_similar = is_similar

    def outcomes(self, like: Array) -> Array:
        """See :class:`Comparison`."""
        return move_to(np.column_stack([self.is_similar, ~self.is_similar]), like, like.dtype)

    def distances(self, left: Array, right: Array, workers: Workers) -> Array:
        """See :class:`Comparison`."""
        xp, lengths = namespace(left), super().distances(left, right, workers)
        return xp.concat([lengths, xp.full_like(lengths, _PAIR_THRESHOLD)], axis=1)

    def calibrate(self, distances: np.ndarray) -> float:
        """See :class:`Comparison`."""
        return _ratio(_PAIR_THRESHOLD, np.mean(distances[:, 0]))


def _ratio(wanted: float, found: float) -> float:
    return wanted / float(found) if found > 1e-12 else 1.0
