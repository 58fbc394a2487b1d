"""Where atoms come from, and which of them are worth replacing."""

import numpy as np

from skdropml._common.algebra import unit_rows
from skdropml._common.arrays import (
    Array,
    Rows,
    as_dense_floats,
    move_to,
    namespace,
    take_rows,
    to_numpy,
)
from skdropml._common.threads import Workers
from skdropml.dictionary.statistics import Statistics

# An atom is idle if it is worth less than this share of what a usual one is.
_IDLE_SHARE = 0.15


def atoms_from_rows(X: Rows, positive: bool) -> np.ndarray:
    """Make a unit atom, on the host, of each row that has a direction."""
    rows = np.nan_to_num(to_numpy(as_dense_floats(X)))
    atoms, norms = unit_rows(rows.clip(0) if positive else rows)
    return atoms[norms > 0]


def initial_dictionary(
    shape: tuple[int, int], given: np.ndarray | None, positive: bool, seed: int
) -> tuple[np.ndarray, int]:
    """Put the usable given atoms first, and random stand-ins after them. Count the former."""
    stand_ins = np.random.default_rng(seed).random(shape) - (0 if positive else 0.5)
    atoms = unit_rows(stand_ins)[0]
    if given is None:
        return atoms, 0
    given = atoms_from_rows(given[: len(atoms)], positive)
    atoms[: len(given)] = given
    return atoms, len(given)


def idle_atoms(dictionary: Array, sums: Statistics, workers: Workers) -> np.ndarray:
    """List the atoms that add far less than most do, the least useful first.

    An atom's worth is the energy that it carries, less the part that its nearest stronger
    neighbour could take over. So both unused atoms and the weaker of two twins count as idle.
    """
    energies = to_numpy(namespace(sums.A).linalg.diagonal(sums.A))
    order = np.argsort(-energies, kind="stable")
    ranked = take_rows(dictionary, order)
    cosines = np.tril(to_numpy(workers.matmul(ranked, ranked.T)), -1)
    nearest = np.maximum(cosines.max(axis=1), -cosines.min(axis=1))
    worth = energies[order] * np.maximum(1 - nearest**2, 0)
    ranks = np.argsort(worth, kind="stable")
    threshold = _IDLE_SHARE * np.quantile(worth, 0.6)
    return order[ranks[worth[ranks] <= threshold]]


def replace_atoms(
    dictionary: Array, sums: Statistics, positions: np.ndarray, atoms: np.ndarray, inertia: float
) -> tuple[Array, Statistics]:
    """Put new atoms in, with the statistics of having coded themselves with energy ``inertia``."""
    like, dictionary = dictionary, np.array(to_numpy(dictionary))
    A, B, usage = (np.array(to_numpy(part)) for part in sums)
    # The other atoms must not be pulled towards what the old ones explained.
    B -= A[:, positions] @ dictionary[positions]
    A[:, positions] = A[positions] = usage[positions] = 0
    A[positions, positions] = inertia
    dictionary[positions], B[positions] = atoms, inertia * atoms
    return move_to(dictionary, like), Statistics(*(move_to(part, like) for part in (A, B, usage)))
