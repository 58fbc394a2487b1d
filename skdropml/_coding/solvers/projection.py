"""Running the kernel for plain pursuits."""

import numpy as np

from skdropml._coding.codes import ListCodes
from skdropml._coding.kernels.gaps import Gaps
from skdropml._coding.kernels.projection import Projection, pursue_rows
from skdropml._coding.kernels.state import Problem
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.active_set import start_chunk
from skdropml._coding.solvers.precision import Precision
from skdropml._common.compile.simd import aligned_empty, whole_lines

_MOST_STEPS = 96  # Beyond them the support's directions fall out of the cache.
_MIN_PIVOTS = {4: 4e-3, 8: 1e-5}  # by the bytes of a float


def run_projection(
    settings: Settings, precision: Precision, problem: Problem, signals: Signals, codes: ListCodes
) -> np.ndarray:
    """Fill in codes for unit atoms, and return each row's status."""
    search, capacity, gaps = precision.search, min(settings.n_nonzero, _MOST_STEPS), None
    chunk = start_chunk(settings, precision, problem, signals, codes, capacity)
    exact = precision.exact_rows(signals, problem, capacity)
    # The Gram matrix's odd number of lines between the rows spreads a column over the cache.
    room = aligned_empty((capacity + 3, problem.gram.shape[1]), search.dtype)
    correlations, remainders, scores = room[:3, : search.width]
    work = Projection(
        is_recursive=settings.algorithm == "ormp",
        n_nonzero=settings.n_nonzero,
        max_error=settings.max_error or 0.0,
        doubt=8 * exact.doubt if exact else 0.0,
        directions=room[3:],
        remainders=remainders,
        scores=scores,
        links=np.empty(capacity, search.dtype),
        gains=np.empty(whole_lines(capacity)),
    )
    if signals.observed is not None:
        n_features = signals.X.shape[1]
        gaps = Gaps(
            energies=search.observed_energies(chunk.observed[:, :n_features]),
            min_seen=signals.min_seen().astype(float),
            atoms=search.padded,
            transposed=search.transposed,
            features=np.empty(n_features, np.uint32),
            entries=np.empty(n_features, search.dtype),
        )
    problem = problem._replace(min_pivot=_MIN_PIVOTS[search.dtype.itemsize])
    pursue_rows(work, gaps, exact, problem, chunk, correlations)
    return chunk.status
