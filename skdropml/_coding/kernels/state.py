"""The arrays that the per-row solvers work on.

Atoms have unit norm here. Axes that run over all atoms are padded to whole tiles.
"""

from typing import NamedTuple

import numpy as np

from skdropml._common.compile.jit import subroutine

# What has become of a row.
RUNNING = 0
SOLVED = 1
OUT_OF_ITERATIONS = 2
NEEDS_CARE = 3  # too ill-conditioned for this precision: the next, more careful solver gets it


class Problem(NamedTuple):
    """What all rows have in common, in the precision in which their supports are sought."""

    # One of these has no rows. Without a Gram matrix, the caller correlates the residuals.
    atoms: np.ndarray  # (n_atoms, padded features)
    gram: np.ndarray  # (n_atoms, padded)
    l2: np.ndarray  # (n_atoms,)
    positive: bool
    max_size: int  # of a support
    max_iter: int
    epsilon: float  # the relative error of a correlation
    min_pivot: float  # a smaller one needs care; zero where that is being taken


class Exact(NamedTuple):
    """Float64 rows and atoms, for supports that are sought in float32, and room to work in."""

    values: np.ndarray  # (n_rows, n_features)
    atoms: np.ndarray  # (n_atoms, padded features)
    gram: np.ndarray  # (n_atoms, padded), or no rows where it would not pay
    doubt: float  # the relative error of a correlation in float32, at most
    residual: np.ndarray  # (padded features,)
    system: np.ndarray  # (capacity, capacity) the support's part of the Gram matrix
    products: np.ndarray  # (capacity,) of the support with the row
    correlations: np.ndarray  # (capacity,) and with the residual
    pulls: np.ndarray  # (capacity,) the support's signs times their weights
    rates: np.ndarray  # (capacity,) at which its coefficients fall as α rises


class Support(NamedTuple):
    """The active atoms of one row. Its size is passed beside it; arrays are whole lines long."""

    atoms: np.ndarray
    coefs: np.ndarray
    signs: np.ndarray
    places: np.ndarray  # of their rows in the lasso's table of overlaps
    # Their Gram matrix's inverse, with three axes, or its Cholesky factor, with two.
    factor: np.ndarray
    updates: np.ndarray  # that an inverse has yet to take
    inverse_pivots: np.ndarray  # of those, or of a Cholesky factor
    overlaps: np.ndarray  # of a candidate atom with each of them
    link: np.ndarray  # the row that the candidate would add to a Cholesky factor
    direction: np.ndarray  # the candidate, as a combination of them


@subroutine
def copy_entry(support: Support, source: int, target: int) -> None:
    """Put an atom in another position of the support."""
    support.atoms[target], support.places[target] = support.atoms[source], support.places[source]
    support.coefs[target], support.signs[target] = support.coefs[source], support.signs[source]
    support.overlaps[target] = support.overlaps[source]


class Signal(NamedTuple):
    """One row, as the atoms see it."""

    norm: float
    observed: np.ndarray  # (padded features,) ones and zeros, or empty where all are
    masked: np.ndarray  # (padded features,) room for the observed part of an atom
    products: np.ndarray  # (padded,) with the row
    correlations: np.ndarray  # (padded,) with its residual


class Chunk(NamedTuple):
    """Several rows, each of which can be paused and resumed.

    With a Gram matrix, rows are solved one after another and share slot 0. Without, they
    advance together, a slot each, so that one matrix product correlates all residuals.
    """

    # One entry per row.
    norms: np.ndarray
    observed: np.ndarray
    products: np.ndarray
    status: np.ndarray
    passes: np.ndarray
    sizes: np.ndarray
    atoms: np.ndarray
    results: np.ndarray  # the coefficients of finished rows, in float64
    # One entry per slot.
    coefs: np.ndarray
    signs: np.ndarray
    factors: np.ndarray
    updates: np.ndarray
    inverse_pivots: np.ndarray
    # Scratch space.
    masked: np.ndarray
    places: np.ndarray
    work: np.ndarray


@subroutine
def open_row(chunk: Chunk, row: int, slot: int, correlations: np.ndarray) -> tuple[Support, Signal]:
    """Gather the views of a row."""
    support = Support(
        chunk.atoms[row],
        chunk.coefs[slot],
        chunk.signs[slot],
        chunk.places,
        chunk.factors[slot],
        chunk.updates[slot],
        chunk.inverse_pivots[slot],
        chunk.work[0],
        chunk.work[1],
        chunk.work[2],
    )
    norm, observed, products = chunk.norms[row], chunk.observed[row], chunk.products[row]
    return support, Signal(norm, observed, chunk.masked, products, correlations)
