"""The Gram matrix as a row with missing entries sees it, for the projection kernel."""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels import cholesky
from skdropml._coding.kernels.products import distance_from_mixture, subtract_rows
from skdropml._coding.kernels.state import Problem, Support
from skdropml._common.compile.jit import subroutine


class Gaps(NamedTuple):
    """What rows with missing entries need besides."""

    energies: np.ndarray  # (n_rows, padded) the squared norms of the atoms' observed parts
    min_seen: np.ndarray  # (n_rows,) see `admit`
    atoms: np.ndarray  # (n_atoms, padded features)
    transposed: np.ndarray  # (n_features, padded)
    features: np.ndarray  # (n_features,) room to list a row's gaps
    entries: np.ndarray  # (n_features,) and an atom's entries there


@subroutine
def list_gaps(gaps: Gaps, observed: np.ndarray) -> int:
    """Note the features that a row lacks, and count them."""
    count = 0
    for feature in range(gaps.features.shape[0]):
        gaps.features[count] = feature
        count += observed[feature] == 0
    return count


@subroutine
def observed_gram_row(
    gaps: Gaps, n_gaps: int, problem: Problem, atom: int, out: np.ndarray
) -> None:
    """Compute an atom's products with all atoms, less what the gaps add to them."""
    for i in range(n_gaps):
        gaps.entries[i] = gaps.atoms[atom, gaps.features[i]]
    subtract_rows(problem.gram[atom], gaps.transposed, gaps.features, gaps.entries, n_gaps, out)


@subroutine
def over_whole_pivot(gaps: Gaps, support: Support, size: int, pivot: float) -> float:
    """Divide by the next atom's pivot on all features. A result above 2 is only a lower bound."""
    cholesky.substitute_back(support.factor, size, support.link, support.direction)
    longest, atom = 1.0, support.atoms[size]
    for i in range(size):
        longest += abs(support.direction[i])
    if pivot > 2 * longest**2:
        return pivot / longest**2
    return pivot / distance_from_mixture(gaps.atoms, atom, support.atoms, support.direction, size)
