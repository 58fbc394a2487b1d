"""Losses on a comparison's distances. To add one, subclass :class:`Loss` and list it in LOSSES."""

import math
from dataclasses import dataclass
from typing import ClassVar

from skdropml._common.algebra import add_in_each_row, at_least, row_dots, row_sums
from skdropml._common.arrays import Array, move_to, namespace
from skdropml._metric.supervision.comparisons import FAR, Comparison

# Added to the mass on an anchor's own class, so that a mislabelled row has a bounded loss.
MASS_FLOOR = 0.15
# Beyond this the exponential would give denormal numbers, which are slow.
_LARGEST_GAP = 30.0


@dataclass(frozen=True)
class Loss:
    """A loss for each anchor, from its squared distances to its candidates."""

    name: ClassVar[str]
    n_neighbors: int = 1

    def evaluate(self, distances: Array, comparison: Comparison) -> tuple[Array, Array]:
        """Compute each anchor's loss and its slopes in the distances, which may be overwritten."""
        raise NotImplementedError

    def mean(self, distances: Array, comparison: Comparison) -> tuple[Array, Array]:
        """Compute the weighted mean over the anchors, and its slopes."""
        losses, slopes = self.evaluate(distances, comparison)
        if comparison.weights is None:
            slopes *= 1 / losses.shape[0]
            return namespace(losses).mean(losses), slopes
        weights = move_to(comparison.weights / losses.shape[0], losses, losses.dtype)
        slopes *= weights[:, None]
        return losses @ weights, slopes


def exponentials(distances: Array) -> Array:
    """Compute softmax(-d²) along the last axis, up to a factor for each anchor."""
    xp = namespace(distances)
    return xp.exp(at_least(xp.min(distances, axis=-1, keepdims=True) - distances, -_LARGEST_GAP))


class Softmax(Loss):
    """-log of the mass that softmax(-d²) puts on the candidates that should be near.

    This is the likelihood of Goldberger, Roweis, Hinton and Salakhutdinov, "Neighbourhood
    Components Analysis" (2004), with a floor under the mass.
    """

    name = "softmax"

    def evaluate(self, distances: Array, comparison: Comparison) -> tuple[Array, Array]:
        """See :class:`Loss`."""
        slopes, is_near = exponentials(distances), comparison.outcomes(distances)
        totals = row_sums(slopes)
        masses = row_dots(slopes, is_near) / totals
        # A rare class has little mass by chance, and would vanish under the whole floor.
        shares = (
            1.0 if comparison.shares is None else move_to(comparison.shares, masses, masses.dtype)
        )
        floored = masses + MASS_FLOOR * shares
        is_near -= masses[:, None]
        slopes *= is_near
        slopes *= (1 / (totals * floored))[:, None]
        return math.log1p(MASS_FLOOR) - namespace(masses).log(floored), slopes


class SquaredError(Loss):
    """Half the squared error of the candidates' mean target under softmax(-d²).

    See Weinberger and Tesauro, "Metric Learning for Kernel Regression" (2007).
    """

    name = "softmax"

    def evaluate(self, distances: Array, comparison: Comparison) -> tuple[Array, Array]:
        """See :class:`Loss`."""
        xp, slopes, targets = (
            namespace(distances),
            exponentials(distances),
            comparison.outcomes(distances),
        )
        totals = row_sums(slopes)[:, None]
        means = slopes @ targets / totals
        errors = means - targets[: distances.shape[0], :]
        # The slope is mass·error·(mean - target), and one product makes the last two factors.
        left = xp.concat([-errors, row_dots(errors, means)[:, None]], axis=1) / totals
        slopes *= left @ xp.concat([targets, xp.ones_like(targets[:, :1])], axis=1).T
        return row_dots(errors, errors) / 2, slopes


class Hinge(Loss):
    """The sum of max(0, 1 + d²(i, j) - d²(i, k)) over the triplets that the present metric gives.

    j is one of the anchor's nearest candidates that should be near, and k any that should not. See
    Weinberger and Saul, "Distance Metric Learning for Large Margin Nearest Neighbor
    Classification" (2009).
    """

    name = "hinge"

    def evaluate(self, distances: Array, comparison: Comparison) -> tuple[Array, Array]:
        """See :class:`Loss`."""
        xp, offsets = namespace(distances), FAR * comparison.outcomes(distances)
        to_far = distances + offsets
        offsets -= FAR
        distances -= offsets
        losses, slopes = 0.0, xp.zeros_like(distances)
        n_targets = min(self.n_neighbors, distances.shape[1] - 1)
        for _ in range(n_targets):
            targets, limits = xp.argmin(distances, axis=1), 1 + xp.min(distances, axis=1)
            # A small class has run out of neighbours.
            limits = xp.where(limits < FAR / 2, limits, xp.full_like(limits, -FAR))
            margins = limits[:, None] - to_far
            is_active = xp.astype(margins > 0, distances.dtype)
            losses = losses + row_dots(margins, is_active)
            slopes -= is_active
            add_in_each_row(slopes, targets, row_sums(is_active))
            add_in_each_row(distances, targets, xp.full_like(limits, FAR))
        slopes /= n_targets
        return losses / n_targets, slopes


LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (Softmax, Hinge)}
CONTINUOUS_LOSSES: dict[str, type[Loss]] = {SquaredError.name: SquaredError}
