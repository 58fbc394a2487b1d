"""What the active-set kernel is to do at each step, for a chunk of rows."""

import numpy as np

from skdropml._coding.kernels import bounds, pursuit
from skdropml._coding.kernels.lasso import Lasso
from skdropml._coding.kernels.state import Chunk, Problem
from skdropml._coding.settings import PURSUITS, Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.precision import Precision
from skdropml._common.arrays import read_only
from skdropml._common.compile.simd import aligned_empty, whole_tiles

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
    atoms, search, alpha = precision.atoms, precision.search, settings.penalty.alpha
    given, n_atoms = signals.weights_under(settings.penalty), atoms.shape[0]
    given = np.ones((1, n_atoms)) if given is None else np.ascontiguousarray(np.atleast_2d(given))
    inverse_norms = np.where(atoms.norms > 0, atoms.inverse_norms, np.nan)
    weights = aligned_empty((len(given), search.width), search.dtype)
    with np.errstate(over="ignore"):
        np.multiply(given, inverse_norms, out=weights[:, :n_atoms], casting="same_kind")
    weights[:, n_atoms:], mean = np.nan, given[0].mean() or 1.0
    typical = mean / atoms.typical_norm
    floors = _FIRST_ALPHA / typical * chunk.norms
    is_coarse = search.dtype == np.float32 and not settings.sum_to_one
    lightest = mean / (atoms.norms.max() or 1.0)
    tile, room = whole_tiles(1, search.dtype), chunk.coefs.shape[1]
    lasso = Lasso(
        max_noise=is_coarse * (0.1 if precision.exact else 1e-3) * float(lightest),
        weights=weights,
        given_weights=read_only(given),
        inverse_norms=inverse_norms,
        is_per_row=len(given) > 1,
        row_alphas=floors.clip(alpha),
        alpha=alpha,
        candidates=np.empty(tile, np.uint32),
        shortlist=aligned_empty((3, tile), search.dtype),
        table=aligned_empty((room + tile, tile), search.dtype),
    )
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
    atoms, search, n_slots = precision.atoms, precision.search, len(chunk.signs)
    n_atoms, min_seen = atoms.shape[0], np.zeros(n_slots)
    energies, divisors, earlier = aligned_empty((3, n_slots, search.width), search.dtype)
    energies[:] = 1
    if signals.observed is not None:
        energies[:] = search.observed_energies(signals.observed).clip(problem.epsilon**2)
        min_seen += (settings.algorithm != "lars") * signals.min_seen()
    inverse_norms = np.ones(search.width)
    np.copyto(inverse_norms[:n_atoms], atoms.inverse_norms, where=atoms.norms > 0)
    return pursuit.Pursuit(
        rule=_PURSUIT_RULES[settings.algorithm],
        n_nonzero=settings.n_nonzero,
        max_error=settings.max_error or 0.0,
        inverse_norms=inverse_norms.astype(search.dtype),
        energies=energies,
        min_seen=min_seen,
        divisors=divisors,
        earlier=earlier,
        path_coefs=np.empty_like(chunk.signs),
        scalars=np.empty((n_slots, 2)),
    )
