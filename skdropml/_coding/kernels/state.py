"""The arrays that the per-row solvers work on.

Atoms have unit norm here. Axes that run over all atoms are padded to whole tiles.
"""

from typing import NamedTuple

import numpy as np

# What has become of a row.
RUNNING = 0
SOLVED = 1
OUT_OF_ITERATIONS = 2
NEEDS_CARE = 3  # too ill-conditioned for this precision: solve it again, in float64 with a ridge


class Problem(NamedTuple):
    """What all rows have in common."""

    atoms: np.ndarray  # (n_atoms, n_features)
    gram: np.ndarray  # (n_atoms, padded), or no rows where overlaps are made on demand
    l1: np.ndarray  # (padded,) each atom's L1 penalty, as a multiple of a row's α
    l2: np.ndarray  # (n_atoms,)
    positive: bool
    max_size: int  # no support can be larger and have independent atoms
    max_iter: int
    epsilon: float  # the relative error of a correlation
    min_pivot: float  # a smaller one needs care; zero where that is being taken


class Support(NamedTuple):
    """The active atoms of one row. Its size is passed beside it; arrays are whole lines long."""

    atoms: np.ndarray
    coefs: np.ndarray
    signs: np.ndarray
    factor: np.ndarray  # of their Gram matrix; see the cholesky module
    inverse_pivots: np.ndarray  # of the factor
    overlaps: np.ndarray  # of a candidate atom with each of them
    link: np.ndarray  # the row that the candidate would add to the factor
    direction: np.ndarray  # the candidate, as a combination of them


class Signal(NamedTuple):
    """One row, as the atoms see it."""

    norm: float
    observed: np.ndarray  # (n_features,) ones and zeros; unused with a Gram matrix
    products: np.ndarray  # (padded,) with the row
    correlations: np.ndarray  # (padded,) with its residual
    shortlist: np.ndarray  # (2, tile) scores, and the starts of the tiles that they are from


class Chunk(NamedTuple):
    """Several rows, each of which can be paused and resumed.

    With a Gram matrix, rows are solved one after another and share slot 0. Without, they
    advance together, a slot each, so that one matrix product correlates all residuals.
    """

    # One entry per row.
    norms: np.ndarray
    products: np.ndarray
    status: np.ndarray
    passes: np.ndarray
    sizes: np.ndarray
    atoms: np.ndarray
    coefs: np.ndarray
    # One entry per slot.
    signs: np.ndarray
    factors: np.ndarray
    inverse_pivots: np.ndarray
    observed: np.ndarray
    # Scratch space.
    work: np.ndarray
    shortlist: np.ndarray
