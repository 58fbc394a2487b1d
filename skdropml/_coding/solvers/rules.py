"""What the active-set kernel is to do at each step, for a chunk of rows."""

import numpy as np

from skdropml._coding.kernels import bounds, pursuit
from skdropml._coding.kernels.lasso import Lasso
from skdropml._coding.kernels.state import Chunk, Problem
from skdropml._coding.settings import PURSUITS, Settings
from skdropml._coding.signals import MIN_VISIBILITY, Signals
from skdropml._coding.solvers.prepared import Precision
from skdropml._common.compile.simd import aligned_empty

Rules = tuple[Lasso | None, bounds.Bound | None, pursuit.Pursuit | None]

_PURSUIT_RULES = {"omp": pursuit.OMP, "ormp": pursuit.ORMP, "lars": pursuit.LARS}
# The α, as a share of a row's norm, from which smaller ones are approached.
_FIRST_ALPHA = 1e-7


def make_rules(
    settings: Settings, precision: Precision, problem: Problem, chunk: Chunk, signals: Signals
) -> Rules:
    """Set up the lasso with or without a bound, or a pursuit."""
    if settings.algorithm in PURSUITS:
        return None, None, _pursuit(settings, precision, problem, chunk, signals)
    atoms, screen, alpha = precision.atoms, precision.screen, settings.penalty.alpha
    given = signals.weights_under(settings.penalty)
    own = np.atleast_2d(
        np.where(atoms.norms > 0, atoms.inverse_norms, np.nan) * (1 if given is None else given)
    )
    weights = np.full((len(own), screen.width), np.nan)
    weights[:, : own.shape[1]] = own
    typical = (1.0 if given is None else given.mean() or 1.0) / atoms.typical_norm
    floors = _FIRST_ALPHA / typical * chunk.norms
    is_coarse = screen.dtype == np.float32 and not settings.sum_to_one
    max_noise = (
        is_coarse * (0.1 if problem.doubt else 1e-3) * float(own[own > 0].min(initial=typical))
    )
    # The dearer a pass over all atoms is, the more is taken from one shortlist.
    pass_bytes = screen.width * screen.dtype.itemsize if len(problem.screen) else np.inf
    patience = max(0.2, min(0.9, (700 / pass_bytes) ** 0.45))
    screened = weights.clip(None, np.finfo(screen.dtype).max).astype(screen.dtype)
    lasso = Lasso(patience, max_noise, weights, screened, floors.clip(alpha), alpha)
    if settings.bound is None:
        return lasso, None, None
    brackets = np.tile([-np.inf, np.inf], (len(floors), 1))
    if settings.sum_to_one:
        bound = bounds.Bound(bounds.EXACT_L1, 1.0, typical, brackets[:, 0].copy(), brackets)
        return lasso._replace(row_alphas=0 * floors, alpha=np.inf), bound, None
    kind = bounds.MAX_L1 if settings.max_error is None else bounds.MAX_ERROR
    first = np.abs(chunk.products).max(axis=1) / (2 * typical)
    bound = bounds.Bound(
        kind, settings.max_error or settings.max_l1 or 0.0, typical, floors, brackets
    )
    return lasso._replace(row_alphas=first.clip(floors), alpha=np.inf), bound, None


def _pursuit(
    settings: Settings, precision: Precision, problem: Problem, chunk: Chunk, signals: Signals
) -> pursuit.Pursuit:
    atoms, screen, n_slots = precision.atoms, precision.screen, len(chunk.signs)
    n_atoms, min_seen = atoms.shape[0], np.zeros(n_slots)
    energies, divisors, earlier = aligned_empty((3, n_slots, screen.width), screen.dtype)
    energies[:] = 1
    if signals.observed is not None:
        energies[:, :n_atoms] = np.maximum(signals.observed @ screen.squares.T, problem.epsilon**2)
        min_seen += (settings.algorithm != "lars") * MIN_VISIBILITY * signals.observed.mean(axis=1)
    inverse_norms = np.ones(screen.width)
    np.copyto(inverse_norms[:n_atoms], atoms.inverse_norms, where=atoms.norms > 0)
    return pursuit.Pursuit(
        rule=_PURSUIT_RULES[settings.algorithm],
        n_nonzero=settings.n_nonzero,
        max_error=settings.max_error or 0.0,
        inverse_norms=inverse_norms.astype(screen.dtype),
        energies=energies,
        min_seen=min_seen,
        divisors=divisors,
        earlier=earlier,
        path_coefs=np.empty_like(chunk.signs),
        scalars=np.empty((n_slots, 2)),
    )
