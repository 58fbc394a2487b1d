"""The size of the rows, and the penalty that suits it."""

import math
import warnings

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import Array, Rows, as_floats, namespace, take_rows, to_numpy
from skdropml._common.batches import sample_rows, slices_of
from skdropml._common.blocks import map_rows, stack
from skdropml.coding.settings import Settings
from skdropml.dictionary.trainer import Progress

# Enough for a mean. After these a stream's penalty is fixed, and so is what it minimises.
_MEASURED_ROWS = 2048


def _norms(block: Rows, rows: np.ndarray, _: None) -> np.ndarray:
    X = as_floats(take_rows(block, rows))
    squares = X.astype(float).power(2) if sp.issparse(X) else np.square(to_numpy(X), dtype=float)
    values = squares.data if sp.issparse(X) else squares
    values[~np.isfinite(values)] = 0
    return np.sqrt(squares.sum(axis=1))


def measure_scale(X: Rows, progress: Progress, *, afresh: bool) -> None:
    """Update the mean norm of the non-zero rows."""
    if afresh:
        progress.n_norms = 0
    if progress.n_norms >= _MEASURED_ROWS:
        return
    if X.shape[0] <= _MEASURED_ROWS:
        rows = np.arange(X.shape[0])  # This spares a short call the making of a generator.
    else:
        rows = sample_rows(X.shape[0], _MEASURED_ROWS, progress.rng(purpose=2))
    norms = map_rows(_norms, X, rows, None, stack)
    if n_new := np.count_nonzero(norms):
        total = progress.mean_norm * progress.n_norms + norms.sum()
        progress.n_norms = progress.n_norms + int(n_new) if not afresh else _MEASURED_ROWS
        progress.mean_norm = float(total / (n_new if afresh else progress.n_norms))


def require_usable_scale(mean_norm: float, dictionary: Array) -> None:
    """Refuse rows whose squares the running sums could not hold."""
    limit = float(namespace(dictionary).finfo(dictionary.dtype).max) ** 0.4
    if mean_norm and not 1 / limit < mean_norm < limit:
        raise ValueError(
            f"The rows of X have norms of about {mean_norm:.1e}, and learning in "
            f"{dictionary.dtype} needs {1 / limit:.0e} to {limit:.0e}. Rescale X."
        )


def auto_alpha(mean_norm: float, n_features: int) -> float:
    """Set the penalty a little above the correlation that a row has with an atom by chance."""
    return mean_norm * min(1.2 / math.sqrt(n_features), 0.25)


def warn_if_alpha_is_too_large(X: Rows, settings: Settings) -> None:
    """Explain why every code was zero, if the penalty is the reason."""
    # No unit atom correlates with a row by more than the row's norm.
    largest = max(
        map_rows(_norms, X, rows, None, stack).max() for rows in slices_of(X.shape[0], 2**16)
    )
    if settings.alpha > 0 and largest > 0:
        warnings.warn(
            f"Every code is zero with alpha={settings.alpha:g}, so nothing was learned. For these "
            f"rows alpha must be below {largest:.4g}, and is best far below. Try alpha='auto'.",
            UserWarning,
            stacklevel=5,
        )
