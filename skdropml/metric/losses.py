"""Losses. Each takes a comparison's distances, and returns its mean and their weights in it.

The weights are the loss's derivatives. The arguments are overwritten.
"""

import math

from skdropml._common.algebra import add_in_each_row, at_least, row_dots, row_sums
from skdropml._common.arrays import Array, namespace
from skdropml.metric.comparisons import FAR

# Added to the mass on an anchor's own class, so that a mislabelled row has a bounded loss.
MASS_FLOOR = 0.15
# Beyond this the exponential would give denormal numbers, which are slow.
_LARGEST_GAP = 30.0


def softmax_loss(distances: Array, is_near: Array, n_neighbors: int) -> tuple[float, Array]:
    """Compute -log of the mass that softmax(-d²) puts on the candidates that should be near."""
    xp = namespace(distances)
    distances -= xp.min(distances, axis=1, keepdims=True)
    distances *= -1
    weights = xp.exp(at_least(distances, -_LARGEST_GAP))
    totals = row_sums(weights)
    masses = row_dots(weights, is_near) / totals
    floored = masses + MASS_FLOOR
    is_near -= masses[:, None]
    weights *= is_near
    weights *= (1 / (totals * floored * distances.shape[0]))[:, None]
    return math.log1p(MASS_FLOOR) - float(xp.mean(xp.log(floored))), weights


def hinge_loss(distances: Array, is_near: Array, n_neighbors: int) -> tuple[float, Array]:
    """Sum max(0, 1 + d²(i, j) - d²(i, k)) over the triplets that the present metric gives.

    j is one of the anchor's nearest candidates that should be near, and k any that should not.
    """
    xp = namespace(distances)
    n_anchors, n_candidates = distances.shape
    is_near *= FAR
    to_far = distances + is_near
    is_near -= FAR
    distances -= is_near
    total, weights = 0.0, xp.zeros_like(distances)
    n_targets = min(n_neighbors, n_candidates - 1)
    for _ in range(n_targets):
        targets, reach = xp.argmin(distances, axis=1), 1 + xp.min(distances, axis=1)
        # A small class has run out of neighbours.
        reach = xp.where(reach < FAR / 2, reach, xp.full_like(reach, -FAR))
        margins = reach[:, None] - to_far
        is_active = xp.astype(margins > 0, distances.dtype)
        total += float(xp.sum(row_dots(margins, is_active)))
        weights -= is_active
        add_in_each_row(weights, targets, row_sums(is_active))
        add_in_each_row(distances, targets, xp.full_like(reach, FAR))
    weights /= n_anchors * n_targets
    return total / (n_anchors * n_targets), weights


LOSSES = {"softmax": softmax_loss, "hinge": hinge_loss}
