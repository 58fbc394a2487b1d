"""Random arrays of any array library."""

import array_api_compat
import numpy as np

from skdropml._common.arrays import Array, device, move_to, namespace


def uniform_like(like: Array, rng: np.random.Generator) -> Array:
    """Draw uniform numbers. A GPU makes its own, since uploading them would outlast a step."""
    xp = namespace(like)
    if array_api_compat.is_torch_array(like):
        generator = xp.Generator(device(like)).manual_seed(int(rng.integers(2**63)))
        return xp.rand(like.shape, generator=generator, dtype=like.dtype, device=device(like))
    if array_api_compat.is_cupy_array(like):
        return xp.random.default_rng(int(rng.integers(2**63))).random(like.shape, like.dtype)
    return move_to(rng.random(like.shape, np.float32), like, like.dtype)
