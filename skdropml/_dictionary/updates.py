"""Atom updates. Each lowers ½·tr(DᵀAD) - tr(DᵀB) over unit atoms, and returns a new array."""

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import at_least
from skdropml._common.arrays import Array, copy_of, is_on_host, namespace
from skdropml._common.batches import slices_of
from skdropml._common.compile.simd import aligned_empty, whole_tiles
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.kernels.sweep import sweep_block, sweep_rows
from skdropml._dictionary.statistics import Inertia, Statistics

# One matrix product serves a block of atoms; the work within a block grows with its square.
_HOST_BLOCK = 128
_CACHED_BYTES = 2**20  # Long atoms are swept in shorter runs, which stay in the cache.
_DEVICE_BLOCK = 32
_MOST_BLOCKS = 12  # of a sweep in Python
_MAX_SETTLING_SWEEPS = 20


def _descend_together(
    dictionary: Array, sums: Statistics, block: slice, constraint: AtomConstraint
) -> Array:
    """Take a gradient step on a block of atoms, and normalise them.

    The sum of an atom's couplings within the block bounds its curvature, by Gershgorin's
    theorem, so the step is safe without a learning rate. For one atom it is exact.
    """
    xp, atoms = namespace(dictionary), dictionary[block, :]
    curvatures = xp.sum(xp.abs(sums.A[block, block]), axis=1, keepdims=True)
    curvatures = at_least(curvatures, float(xp.finfo(atoms.dtype).smallest_normal) ** 0.9)
    targets = atoms + (sums.B[block, :] - sums.A[block, :] @ dictionary) * (
        constraint.relaxation / curvatures
    )
    moved, is_usable = constraint.project(targets)
    return xp.where(is_usable[:, None], moved, atoms)


def gradient_step(
    dictionary: Array,
    sums: Statistics,
    atoms: np.ndarray,
    constraint: AtomConstraint,
    workers: Workers,
) -> Array:
    """Move all atoms at once."""
    return _descend_together(dictionary, sums, slice(None), constraint)


def coordinate_sweep(
    dictionary: Array,
    sums: Statistics,
    atoms: np.ndarray,
    constraint: AtomConstraint,
    workers: Workers,
) -> Array:
    """Move each of ``atoms`` in turn to its optimum: dⱼ + (Bⱼ - AⱼD)/Aⱼⱼ, normalised."""
    dictionary = copy_of(dictionary)
    if not is_on_host(dictionary) or constraint.floor is None:
        # A launch for each atom would leave a GPU idle, so there the coordinates are blocks.
        size = (
            _DEVICE_BLOCK if not is_on_host(dictionary) else 1 + dictionary.shape[0] // _MOST_BLOCKS
        )
        for part in slices_of(dictionary.shape[0], size):
            dictionary[part, :] = _descend_together(dictionary, sums, part, constraint)
        return dictionary

    n_features, dtype = dictionary.shape[1], dictionary.dtype
    pulls = aligned_empty((_HOST_BLOCK, whole_tiles(n_features, dtype)), dtype)
    pulls[:, n_features:] = 0
    order = np.arange(_HOST_BLOCK, dtype=np.uint32)
    for part in slices_of(len(atoms), _HOST_BLOCK):
        block = atoms[part]
        couplings, moving = sums.A[block], dictionary[block]
        explained = workers.matmul(couplings, dictionary)
        np.subtract(sums.B[block], explained, out=pulls[: len(block), :n_features])
        own = couplings.take(block, axis=1)
        for run in slices_of(len(block), max(_CACHED_BYTES // pulls[0].nbytes, 8)):
            if run.start:
                pulls[run] -= workers.matmul(own[run, : run.start], pulls[: run.start])
            square = np.ascontiguousarray(own[run, run])
            sweep_block(square, order, pulls[run], constraint.floor, moving[run])
        dictionary[block] = moving
    return dictionary


def sweep_with_inertia(
    dictionary: np.ndarray, sums: Inertia, floor: float
) -> tuple[np.ndarray, Inertia]:
    """Move each atom that the latest batch used, in turn, and let that batch become inertia."""
    H = sp.vstack([chunk.codes.to_csr() for chunk in sums.chunks]).tocsc()
    excess, dictionary = np.concatenate([chunk.excess for chunk in sums.chunks]), dictionary.copy()
    A = sums.A + sums.weight * H.power(2).sum(axis=0)
    pull = np.empty(excess.shape[1], excess.dtype)
    sweep_rows((H.data, H.indices, H.indptr), excess, A / sums.weight, floor, pull, dictionary)
    return dictionary, Inertia(A)


UPDATES = {"bcd": coordinate_sweep, "gradient": gradient_step}


def settle(
    rule: str,
    dictionary: Array,
    sums: Statistics,
    atoms: np.ndarray,
    constraint: AtomConstraint,
    workers: Workers,
) -> Array:
    """Repeat an update until it moves the atoms a hundredth as far as it did at first."""
    xp, first_change = namespace(dictionary), 0.0
    for _ in range(_MAX_SETTLING_SWEEPS):
        previous, dictionary = (
            dictionary,
            UPDATES[rule](dictionary, sums, atoms, constraint, workers),
        )
        change = float(xp.linalg.vector_norm(dictionary - previous))
        first_change = first_change or change
        if change <= 0.01 * first_change:
            break
    return dictionary
