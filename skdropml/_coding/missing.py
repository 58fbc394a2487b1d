"""Rows with unobserved entries."""

from skdropml._coding.settings import Settings
from skdropml._common.arrays import Array, Rows, as_dense_floats, namespace
from skdropml._common.validation import require_finite

# A pursuit passes over an atom if the observed features hold less than this much of their fair
# share of what it would add. Fitting it there would put far larger values in the gaps.
MIN_VISIBILITY = 0.05


def fill_with_zeros(X: Rows, settings: Settings) -> tuple[Array, Array | None]:
    """Make a chunk dense floats, and refuse the values that the settings do not allow.

    Return it with zeros for NaN, and a matrix that is one where an entry was observed and
    zero elsewhere, or ``None`` if all were.
    """
    X = as_dense_floats(X)
    xp = namespace(X)
    is_observed = xp.isfinite(X)
    if xp.all(is_observed):
        return X, None
    require_finite(X, nan_advice=settings.nan_advice)
    return xp.where(is_observed, X, xp.zeros_like(X)), xp.astype(is_observed, X.dtype)
