"""How well codes predict entries that they have not seen."""

import numpy as np

from skdropml._coding.encoder import Encoder, warn_if_unconverged
from skdropml._coding.settings import Settings
from skdropml._common.arrays import Rows, as_dense_floats, move_to, namespace, to_numpy
from skdropml._common.parallel.threads import Workers
from skdropml._common.validation import require_finite

HIDDEN_SHARE = 0.2
# Rows take turns with this many patterns. A prime does not fall in step with the data.
_N_PATTERNS = 251


def _hidden_patterns(n_features: int) -> np.ndarray:
    n_hidden = max(round(HIDDEN_SHARE * n_features), 1)
    patterns = np.tile(np.arange(n_features) < n_hidden, (_N_PATTERNS, 1))
    # The legacy generator's stream is frozen, so scores compare across NumPy versions.
    generator = np.random.RandomState(0)
    for pattern in patterns:
        generator.shuffle(pattern)
    return patterns


def hidden_entry_sums(
    encoder: Encoder, X: Rows, first_row: int, settings: Settings, workers: Workers
) -> np.ndarray:
    """Hide entries, and predict them with an encoder that allows missing values.

    Return for each chunk the count and the mean of its hidden entries, their sum of squares
    about that mean, and the sum of squared errors. ``settings`` say what ``X`` may hold.
    """
    xp, patterns = namespace(X), _hidden_patterns(X.shape[1])
    dictionary = encoder.atoms.unscaled

    def measure(rows: slice, chunk: Rows) -> list[float]:
        chunk = as_dense_floats(chunk)
        require_finite(chunk, nan_advice=settings.nan_advice)
        is_hidden = patterns[(first_row + np.arange(rows.start, rows.stop)) % _N_PATTERNS]
        holed = xp.where(move_to(is_hidden, chunk), xp.full_like(chunk, xp.nan), chunk)
        codes = encoder.solver.solve(encoder.signals(holed), workers)
        truth = to_numpy(chunk).astype(np.float64)
        is_hidden &= ~np.isnan(truth)
        truth, guess = truth[is_hidden], to_numpy(codes.to_dense() @ dictionary)[is_hidden]
        mean = truth.sum() / max(len(truth), 1)
        spread, error = np.square(truth - mean).sum(), np.square(truth - guess).sum()
        return [len(truth), mean, spread, error, codes.n_unconverged]

    sums = np.array(encoder.map_chunks(measure, X, workers))
    warn_if_unconverged(int(sums[:, 4].sum()), settings)
    return sums[:, :4]


def r2_from_sums(sums: np.ndarray) -> float:
    """Pool the chunks' sums. Constant entries score as in ``sklearn.metrics.r2_score``."""
    counts, means, spreads, errors = sums.T
    if not counts.any():
        raise ValueError("X has too few observed entries to hide any for scoring.")
    spread = spreads.sum() + counts @ np.square(means - np.average(means, weights=counts))
    return float(1 - errors.sum() / spread if spread > 0 else errors.sum() == 0)
