"""The dropout rules. Masks are drawn on the host, so every array library sees the same ones."""

import math

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import Array, Rows, device, move_to, namespace, scale_columns

ENTRY_RULES = {"frobenius", "l1", "structured_frobenius", "structured_l1"}
# Their rate is a probability. That of the others is a threshold or a variance.
PROBABILITY_RULES = {"frobenius", "structured_frobenius", "units"}
RULES = ENTRY_RULES | {"trace", "units"}

# A feature whose square is below this share of the rate would be blown up without bound.
_SMALLEST_SAMPLED_SQUARE = 1 / 16


def unit_mask(shape: tuple[int, ...], rate: float, like: Array, rng: np.random.Generator) -> Array:
    """Draw inverted dropout's factors: zero with probability ``rate``, else 1 / (1 - rate)."""
    size, cut = math.prod(shape), min(round(rate * 2**16), 2**16 - 1)
    # Four draws from each 64 random bits are several times faster than floats.
    draws = rng.bit_generator.random_raw(-(-size // 4)).view(np.uint16)[:size]
    mask = move_to((draws >= cut).reshape(shape), like, like.dtype)
    mask *= 2**16 / (2**16 - cut)
    return mask


def drop_inputs(Z: Rows, rate: float, rng: np.random.Generator, *, is_shared: bool) -> Rows:
    """Drop features, with one mask for the whole batch or one for each row.

    A linear metric shares the mask, which drops features of the differences. Separate masks
    would add noise as large as the features are, and drown small differences between them.
    """
    if is_shared:
        return scale_columns(Z, unit_mask(Z.shape[1:], rate, Z, rng))
    if sp.issparse(Z):
        values = Z.data * unit_mask(Z.data.shape, rate, Z, rng)
        return sp.csr_array((values, Z.indices, Z.indptr), shape=Z.shape)
    return Z * unit_mask(Z.shape, rate, Z, rng)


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
