"""The dropout rules. Masks are drawn on the host, so every array library sees the same ones."""

import numpy as np

from skdropml._common.arrays import Array, device, move_to, namespace

ENTRY_RULES = {"frobenius", "l1", "structured_frobenius", "structured_l1"}
# Their rate is a probability. That of the others is a threshold or a variance.
PROBABILITY_RULES = {"frobenius", "structured_frobenius", "units"}
RULES = ENTRY_RULES | {"trace", "units"}

# A feature whose square is below this share of the rate would be blown up without bound.
_SMALLEST_SAMPLED_SQUARE = 1 / 16


def drop_units(factors: Array, rate: float, rng: np.random.Generator) -> Array:
    """Set each unit's factor to zero with probability ``rate``, and scale up the survivors.

    A whole batch shares them, so that its rows are compared within one thinned map. A mask for
    each row would add noise as large as the units are, and drown the small differences.
    """
    if not rate:
        return factors
    return factors * move_to(
        (rng.random(factors.shape) >= rate) / (1 - rate), factors, factors.dtype
    )


def drop_entries(M: Array, rule: str, rate: float, rng: np.random.Generator) -> Array:
    """Set entries of a symmetric matrix to zero, symmetrically, and rescale none."""
    xp = namespace(M)
    uniform = move_to(rng.random(M.shape, np.float32), M, M.dtype)
    draws = uniform + uniform.T
    if rule.startswith("structured"):
        draws /= 2  # uniform on the diagonal, and seldom small off it
    else:
        draws -= xp.floor(draws)  # uniform everywhere
    if rule.endswith("l1"):
        draws *= xp.abs(M)
    return M * xp.astype(draws > rate, M.dtype)


def trace_perturbation(
    differences: Array, pulls: Array, rate: float, rng: np.random.Generator
) -> Array:
    """Draw what the trace rule adds to Σ pull·uuᵀ. Its expectation is rate·Σ pull·I.

    Features at or near zero are not sampled: they add their expectation instead.
    """
    xp, u = namespace(differences), differences
    squares = u * u
    is_sampled = squares > _SMALLEST_SAMPLED_SQUARE * rate
    ones = xp.ones_like(u)
    chances = xp.where(is_sampled, squares / (squares + rate), ones)
    survives = move_to(rng.random(u.shape, np.float32), u, u.dtype) < chances
    dropped = xp.astype(survives, u.dtype) * u / chances
    diagonal = rate * (pulls @ xp.astype(~is_sampled, u.dtype))
    identity = xp.eye(u.shape[1], dtype=u.dtype, device=device(u))
    return (dropped.T * pulls) @ dropped - (u.T * pulls) @ u + identity * diagonal
