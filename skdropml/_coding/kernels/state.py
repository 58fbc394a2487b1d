"""The arrays that the per-row solvers work on.

Atoms have unit norm here. Axes that run over all atoms are padded to whole tiles.
"""

from typing import NamedTuple

import numpy as np

# What has become of a row.
RUNNING = 0
SOLVED = 1
OUT_OF_ITERATIONS = 2
NEEDS_CARE = 3  # too ill-conditioned for this precision: the next, more careful solver gets it


class Problem(NamedTuple):
    """What all rows have in common.

    Passes over all atoms only *screen* them, and may do so in float32 for float64 rows. A candidate
    is then priced exactly, so the result does not depend on that rounding.
    """

    atoms: np.ndarray  # (n_atoms, padded features)
    gram: np.ndarray  # (n_atoms, padded), or no rows where overlaps are made on demand
    screen: np.ndarray  # the Gram matrix for the passes, or no rows where the caller makes those
    l2: np.ndarray  # (n_atoms,)
    positive: bool
    max_size: int  # no support can be larger and have independent atoms
    max_iter: int
    epsilon: float  # the relative error of an exact correlation
    doubt: float  # that of a screened one, if it is larger, and otherwise zero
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
    values: np.ndarray  # (n_features,) only where screening has doubt
    observed: np.ndarray  # (padded features,) ones and zeros, or empty where all are
    masked: np.ndarray  # (padded features,) room for the observed part of an atom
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
    values: np.ndarray
    observed: np.ndarray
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
    # Scratch space.
    masked: np.ndarray
    work: np.ndarray
    shortlist: np.ndarray
