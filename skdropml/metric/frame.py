"""The coordinates in which training happens, measured on a sample of the rows.

They make training independent of each feature's unit and offset. Results are given back in
the user's coordinates.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import scale_columns
from skdropml._common.arrays import Array, Rows, as_dense_floats, as_floats, move_to, namespace
from skdropml._common.threads import Workers
from skdropml.metric.sample import Sample, leading_directions, stays_sparse

# Added to the deviation, so that a feature that is nearly always the same is not blown up.
_SPAN_SHARE = 0.1
# Coordinates are of size one on average. A wild value must not decide a whole step.
_LARGEST_VALUE = 50.0
_RELEVANCE_POWER = 0.375


@dataclass
class Frame:
    """z = (x - center)·scale, and a preconditioner I - basis·diag(damping)·basisᵀ."""

    center: Array
    scale: Array
    basis: Array
    damping: Array

    def apply(self, X: Rows) -> Rows:
        """Convert a batch to these coordinates. Those of wide sparse data have no centre."""
        if stays_sparse(X) and not self.center.any():
            return scale_columns(as_floats(X), self.scale).astype(self.basis.dtype)
        X = as_dense_floats(X)
        Z = X - move_to(self.center, X, X.dtype)
        Z *= move_to(self.scale, X, X.dtype)
        return move_to(namespace(Z).clip(Z, -_LARGEST_VALUE, _LARGEST_VALUE), X, self.basis.dtype)

    def beside(self, like: Rows) -> "Frame":
        """Move the preconditioner to the library and the device of ``like``."""
        return replace(self, basis=move_to(self.basis, like), damping=move_to(self.damping, like))

    def precondition(self, gradient: Array, workers: Workers) -> Array:
        """Damp a gradient, in place, along the directions in which classes spread most.

        Those would otherwise dictate the step size for all. Unlike whitening the starting point,
        this does not blow up the directions that are mere noise.
        """
        along = workers.matmul(self.basis.T, gradient)
        gradient -= workers.matmul(self.basis, self.damping[:, None] * along)
        return gradient


def measure_frame(sample: Sample, n_damped: int, rng: np.random.Generator) -> Frame:
    """Standardise the features, and favour those that tell the groups apart."""
    n_rows = sample.X.shape[0]
    variances, separations = sample.variances()
    if sp.issparse(sample.X):
        # In text and the like all features are rare, and a rare one can never show much evidence.
        scale = 1 / (np.sqrt(variances) + _SPAN_SHARE / 10)
    else:
        chance = (sample.n_groups - 1) / max(n_rows - 1, 1)
        standard_error = np.sqrt(2 * sample.n_groups) / n_rows
        evidence = np.maximum(separations - chance, 0) + standard_error
        # Features that matter only together show no evidence, so none is switched off.
        relevance = (evidence + 0.3 * evidence.mean()) ** _RELEVANCE_POWER
        scale = relevance / (np.sqrt(variances) + _SPAN_SHARE)
    scale /= np.sqrt(np.mean(variances * scale**2)) or 1.0
    mean_within = np.mean(variances * scale**2 * (1 - separations))
    scale /= sample.spans
    spreads, basis = leading_directions(sample.covariance(scale, 1, 0), n_damped, rng)
    spreads += max(0.1 * mean_within, 1e-3)
    damping = 1 - np.sqrt(spreads[-1] / spreads)
    return Frame(sample.center, scale, basis, damping.astype(sample.dtype))
