"""The dropout rules. To add one, subclass :class:`Dropout` and list it in RULES.

All but "units" are from Qian, Hu, Jin, Pei and Zhu, "Distance Metric Learning Using Dropout: A
Structured Regularization Approach" (2014). "units" is that of Srivastava et al. (2014).
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from skdropml._common.arrays import Array, Rows, as_dense_floats, device, move_to, namespace
from skdropml._common.noise import uniform_like
from skdropml._metric.supervision.comparisons import Comparison

# A feature whose square is below this share of the rate would be blown up without bound.
_SMALLEST_SAMPLED_SQUARE = 1 / 16


@dataclass(frozen=True)
class Dropout:
    """No dropout. A rule overrides one of the three places where it can act."""

    name: ClassVar[str | None] = None
    # The rates that "auto" tries. Thresholds are in units of an entry's change in one step.
    grid: ClassVar[tuple[float, ...]] = (0.0,)
    rate_is: ClassVar[str] = "probability"
    solvers: ClassVar[tuple[str, ...]] = ("factored", "projected")  # the usual one first
    rate: float = 0.0

    def on_units(self, factors: Array, share: float, rng: np.random.Generator) -> Array:
        """Change the factors of a layer's inputs for one batch, at a share of the rate."""
        return factors

    def on_gradient(
        self, comparison: Comparison, slopes: Array, Z: Rows, rng: np.random.Generator
    ) -> Array | None:
        """Draw what is to be added to the gradient with respect to M."""
        return None

    def on_matrix(self, M: Array, rng: np.random.Generator) -> Array:
        """Change M after a step."""
        return M


class Units(Dropout):
    """Drop inputs and hidden units, and scale up the survivors.

    A whole batch shares the mask, so that its rows are compared within one thinned map. A mask for
    each row would add noise as large as the units are, and drown the small differences.
    """

    name = "units"
    grid = 0.1, 0.25, 0.45

    def on_units(self, factors: Array, share: float, rng: np.random.Generator) -> Array:
        """See :class:`Dropout`."""
        rate = share * self.rate
        return factors * move_to(
            (rng.random(factors.shape) >= rate) / (1 - rate), factors, factors.dtype
        )


class Frobenius(Dropout):
    """Set entries of M to zero, symmetrically, and rescale none."""

    name = "frobenius"
    grid = 0.01, 0.03, 0.1
    solvers = ("projected",)
    is_structured: ClassVar[bool] = False

    def on_matrix(self, M: Array, rng: np.random.Generator) -> Array:
        """See :class:`Dropout`."""
        xp, uniform = namespace(M), uniform_like(M, rng)
        draws = uniform + uniform.T
        if self.is_structured:
            draws /= 2  # uniform on the diagonal, and seldom small off it
        else:
            draws -= xp.floor(draws)  # uniform everywhere
        if self.rate_is == "threshold":
            draws *= xp.abs(M)
        return M * xp.astype(draws > self.rate, M.dtype)


class L1(Frobenius):
    """Drop small entries more often, which on average is soft-thresholding."""

    name = "l1"
    grid = 0.1, 0.2, 0.45
    rate_is = "threshold"


class StructuredFrobenius(Frobenius):
    """Drop entries on the diagonal more often than those off it."""

    name = "structured_frobenius"
    grid = 0.03, 0.07, 0.15
    is_structured = True


class StructuredL1(L1):
    """Soft-threshold the diagonal on average, and shrink the rest less."""

    name = "structured_l1"
    grid = 0.1, 0.25, 0.6
    is_structured = True


class Trace(Dropout):
    """Drop features of the pulled differences u, which on average adds rate·I to each uuᵀ."""

    name = "trace"
    grid = 0.03, 0.1, 0.3
    rate_is = "variance"
    solvers = "projected", "factored"

    def on_gradient(
        self, comparison: Comparison, slopes: Array, Z: Rows, rng: np.random.Generator
    ) -> Array:
        """See :class:`Dropout`."""
        return self.perturbation(
            *comparison.pulled_differences(slopes, as_dense_floats(Z), rng), rng
        )

    def perturbation(self, u: Array, pulls: Array, rng: np.random.Generator) -> Array:
        """Draw what is added to Σ pull·uuᵀ. Features near zero add their expectation instead."""
        xp, squares = namespace(u), u * u
        is_sampled = squares > _SMALLEST_SAMPLED_SQUARE * self.rate
        ones = xp.ones_like(u)
        chances = xp.where(is_sampled, squares, ones) / xp.where(
            is_sampled, squares + self.rate, ones
        )
        dropped = xp.astype(uniform_like(u, rng) < chances, u.dtype) * u / chances
        diagonal = self.rate * (pulls @ xp.astype(~is_sampled, u.dtype))
        identity = xp.eye(u.shape[1], dtype=u.dtype, device=device(u))
        return (dropped.T * pulls) @ dropped - (u.T * pulls) @ u + identity * diagonal


RULES: dict[str | None, type[Dropout]] = {
    rule.name: rule
    for rule in (Dropout, Units, Frobenius, L1, StructuredFrobenius, StructuredL1, Trace)
}
