"""The columns that the map acts on: the user's, centred and filled, and then those of the knots."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import scale_columns
from skdropml._common.arrays import Array, Rows, as_dense_floats, as_floats, move_to, namespace
from skdropml._common.persistence import record
from skdropml._metric.preprocessing.imputation import estimate_precision, fill_gaps
from skdropml._metric.preprocessing.knots import Knots
from skdropml._metric.preprocessing.moments import MAX_NARROW_FEATURES, Moments, stays_sparse
from skdropml._metric.whitening import Whitener

# Added to the deviation, so that a feature that is nearly always the same is not blown up.
_RANGE_SHARE = 0.1
# At the start, a feature's ramps together count this much beside the feature itself.
_KNOTS_WEIGHT = 0.7
_IMPUTER_ROWS = 4096


def spreads_of(moments: Moments) -> np.ndarray:
    """Compute the unit in which each column is trained. It is zero for a constant one."""
    share = _RANGE_SHARE if len(moments.mean) <= MAX_NARROW_FEATURES else _RANGE_SHARE / 10
    return moments.deviation + share * (moments.high - moments.low)


@record("metric.Features")
@dataclass(frozen=True)
class Features:
    """Statistics of the columns, on the host."""

    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray  # Training cuts values off here, so that a wild one cannot decide a step.
    high: np.ndarray
    scale: np.ndarray  # of all columns: makes training independent of their units
    precision: Whitener | None = None  # of the standardised features, to fill gaps
    knots: Knots | None = None
    knot_covariance: Any = None  # of all columns, within each feature only; CSR

    @classmethod
    def of(cls, moments: Moments) -> Self:
        """Take the user's columns as they are."""
        spreads = spreads_of(moments)
        scale = 1 / np.where(spreads > 0, spreads, np.maximum(np.abs(moments.mean), 1))
        return cls(moments.mean, moments.deviation, moments.low, moments.high, scale)

    def with_imputer(self, sample: np.ndarray, rng: np.random.Generator) -> Self:
        """Learn to fill gaps."""
        rows = sample[:: -(-len(sample) // _IMPUTER_ROWS)].clip(self.low, self.high)
        Z = (rows - self.mean) * self.inverse_deviation
        return replace(self, precision=estimate_precision(Z.astype(np.float32), rng))

    def with_knots(self, sample: np.ndarray, knots: Knots) -> Self:
        """Add columns, and measure them."""
        n_features, unmeasured = len(self.mean), replace(self, knots=knots)
        columns, owners = unmeasured.expand(sample.astype(float)), unmeasured.owners
        means = columns.mean(axis=0)
        columns -= means
        order = np.argsort(owners, kind="stable")
        parts = (columns[:, own] for own in np.split(order, np.cumsum(np.bincount(owners))[:-1]))
        blocks = sp.csr_array(sp.block_diag([part.T @ part / len(part) for part in parts]))
        covariance = blocks[np.argsort(order)][:, np.argsort(order)]
        weights = _KNOTS_WEIGHT / np.sqrt(np.bincount(knots.features)[knots.features])
        scale = weights / (np.sqrt(covariance.diagonal()[n_features:]) + _RANGE_SHARE)
        return replace(
            self,
            scale=np.concatenate([self.scale, scale]),
            knots=knots._replace(means=means[n_features:]),
            knot_covariance=covariance,
        )

    @property
    def owners(self) -> np.ndarray:
        """The feature that each column belongs to."""
        own = np.arange(len(self.mean))
        return np.concatenate([own, self.knots.features]) if self.knots else own

    @property
    def n_knots(self) -> int | None:
        """The most knots that a feature has."""
        ramps = self.knots.features[: len(self.knots.starts)] if self.knots else np.empty(0, int)
        return int(np.bincount(ramps).max()) + 1 if len(ramps) else None

    @property
    def inverse_deviation(self) -> np.ndarray:
        """What standardises each feature. It is zero for a constant one."""
        return 1 / np.where(self.deviation > 0, self.deviation, np.inf)

    @property
    def is_varying(self) -> np.ndarray:
        """Which columns can carry information; all, if none does."""
        return (self.deviation > 0)[self.owners] | (not self.deviation.any())

    def expand(self, X: Array, *, clip: bool = False, mean: Any = None) -> Array:
        """Make all columns from dense floats. With knots, values are always cut off."""
        xp, mean = namespace(X), move_to(self.mean if mean is None else mean, X, X.dtype)
        if clip or self.knots:
            X = xp.minimum(
                xp.maximum(X, move_to(self.low, X, X.dtype)), move_to(self.high, X, X.dtype)
            )
        centered = X - mean
        if not (self.precision or self.knots):
            return centered
        is_missing = xp.isnan(X)
        if xp.any(is_missing):
            observed = xp.where(is_missing, xp.zeros_like(X), centered)
            if self.precision:
                Z = observed * move_to(self.inverse_deviation, X, X.dtype)
                guess = fill_gaps(Z, is_missing, self.precision) * move_to(
                    self.deviation, X, X.dtype
                )
                observed = xp.where(is_missing, guess, observed)
            centered, X = observed, xp.where(is_missing, observed + mean, X)
        if not self.knots:
            return centered
        return xp.concat([centered, self.knots.columns(X, is_missing)], axis=1)

    def fill_sparse(self, X: Rows) -> Rows:
        """Put means in the gaps of CSR floats, which are too wide for a better guess."""
        values = np.where(np.isnan(X.data), self.mean[X.indices].astype(X.dtype), X.data)
        return sp.csr_array((values, X.indices, X.indptr), X.shape)

    def for_training(self, X: Rows, dtype: Any) -> Rows:
        """Convert rows to columns of about size one. Wide sparse ones are not centred."""
        if stays_sparse(X):
            return scale_columns(self.fill_sparse(as_floats(X)), self.scale).astype(dtype)
        columns = self.expand(as_dense_floats(X), clip=True)
        columns *= move_to(self.scale, columns, columns.dtype)
        return move_to(columns, columns, dtype)

    def contributions(self, weights: np.ndarray) -> np.ndarray:
        """Compute the variance that each feature, by itself, gives to the product with a matrix."""
        n_features = len(self.mean)
        lengths = np.square(weights[:n_features]).sum(axis=1)
        if self.knots is None:
            return lengths * self.deviation**2
        sums = np.bincount(self.owners, np.vecdot(weights, self.knot_covariance @ weights))
        # In a stream, a feature may have grown since the knots were measured.
        growth = (self.deviation**2 - self.knot_covariance.diagonal()[:n_features]).clip(0)
        return sums.clip(0) + lengths * growth
