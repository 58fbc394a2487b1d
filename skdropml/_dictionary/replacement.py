"""Replacing idle atoms, where rows that had no part in the choice show that the objective gains."""

import math

import numpy as np

from skdropml._common.algebra import unit_rows
from skdropml._common.arrays import to_numpy
from skdropml._common.batches import slices_of
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.state import State, Swap

# An atom is idle if it is worth less than this share of what a usual one is.
_IDLE_SHARE = 0.15
_MOST_REPLACED = 0.05
# A new atom is judged only after the running sums have had time to turn over.
_MEMORIES_PER_REVIEW = 1.5
_SHARE_BETWEEN_REVIEWS = 1 / 12  # of the rows seen, so that a long fit spends little on trials
_MOST_REFUSALS = 3  # that are counted
# The rows that judge a swap, and how many of them must use an old atom to show its value.
_TRIAL_ROWS = 256
_FEWEST_USES = 4
_TWIN_COSINE = 0.9
_CLEAR_GAIN = 0.5  # as a share of the worth of an atom that is not idle
FEW_ATOMS = 32
# Beyond so many entries of the dictionary, a review and its trial cost as much as a step.
_MANY_ENTRIES, _STEPS_PER_DEAR_REVIEW = 2**18, 3


def worth_of_atoms(state: State, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Estimate what the mean objective would lose with each atom, and find its neighbour.

    The loss is half its squared coefficients, less the part that its nearest stronger neighbour
    could take over. So both unused atoms and the weaker of two twins are worth little.
    """
    order = np.argsort(-state.mean_squares, kind="stable")
    ranked, ranks = to_numpy(state.dictionary)[order], np.argsort(order)

    def compare(rows: slice) -> np.ndarray:
        cosines = np.abs(ranked[rows] @ ranked[: rows.stop].T)
        cosines[:, rows] = np.tril(cosines[:, rows], -1)
        return cosines.argmax(axis=1)

    nearest = np.concatenate(workers.map(compare, slices_of(state.n_atoms, 256)))
    cosines = np.vecdot(ranked, ranked[nearest])
    cosines[0] = 0  # The strongest has no neighbour.
    return state.mean_squares * (1 - cosines[ranks] ** 2).clip(0) / 2, order[nearest[ranks]]


def count_candidates(state: State, n_rows: int, memory: float) -> int:
    """Tell how many of a batch's worst rows to offer as atoms: none until a review is due."""
    wait = max(_MEMORIES_PER_REVIEW * memory, _TRIAL_ROWS, _SHARE_BETWEEN_REVIEWS * state.n_rows)
    if math.prod(state.dictionary.shape) > _MANY_ENTRIES:
        wait = max(wait, _STEPS_PER_DEAR_REVIEW * n_rows)
    if state.swap or state.n_rows + n_rows - state.last_review < wait:
        return 0
    return math.ceil(_MOST_REPLACED * min(state.n_atoms, 4 * n_rows))


def replace_unused(
    state: State, candidates: np.ndarray, horizon: float, constraint: AtomConstraint
) -> bool:
    """Replace the atoms that no remembered row has used, which can do no harm."""
    unused = np.flatnonzero(state.mean_usage * horizon < 0.1)[: len(candidates)]
    state.put_atoms(unused, candidates[: len(unused)], constraint)
    state.last_review = state.n_rows
    return len(unused) > 0


def propose_swap(state: State, candidates: np.ndarray, workers: Workers) -> None:
    """Put candidates on trial for the places of the atoms that add far less than most do."""
    worth, neighbors = worth_of_atoms(state, workers)
    ranks = np.argsort(worth, kind="stable")
    idle = ranks[worth[ranks] <= _IDLE_SHARE * worth[ranks[int(0.6 * len(ranks))]]]
    # After a refusal fewer are tried, since one good atom among them spoils the whole swap.
    idle = idle[: math.ceil(len(candidates) / 2**state.n_refusals)]
    margin = 0.0
    if not len(idle) and state.n_atoms <= FEW_ATOMS:
        # Here trials are cheap and each atom counts, so the weakest is challenged in any case.
        idle, margin = ranks[: min(len(candidates), 1)], _CLEAR_GAIN
    if not len(idle):
        return
    # Old atoms that are too rare to show up in the trial are charged to it in advance.
    is_rare = state.mean_usage[idle] * _TRIAL_ROWS < _FEWEST_USES
    charge = _TRIAL_ROWS * float(worth[idle] @ (is_rare + margin))
    twins, merged = _merge_twins(state, idle, neighbors[idle])
    atoms = np.vstack([candidates[: len(idle)], merged])
    state.swap = Swap(np.concatenate([idle, twins]), atoms, -charge, 0)


def _merge_twins(state: State, idle: np.ndarray, neighbors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Twins lie on either side of what they stand for, so the one that stays moves between."""
    atoms, weights = to_numpy(state.mean_dictionary), state.mean_squares[:, None]
    cosines = np.vecdot(atoms[idle], atoms[neighbors])
    is_twin = (np.abs(cosines) > _TWIN_COSINE) & ~np.isin(neighbors, idle)
    leaving = np.sign(cosines)[:, None] * weights[idle] * atoms[idle]
    merged = weights[neighbors] * atoms[neighbors] + leaving
    return neighbors[is_twin], unit_rows(merged[is_twin])[0]


def judge_swap(
    state: State, swap: Swap, gain: float, n_rows: int, constraint: AtomConstraint
) -> None:
    """Add a batch's evidence to a trial, and carry out its verdict once there is enough."""
    state.swap = swap = swap._replace(gain=swap.gain + gain, n_rows=swap.n_rows + n_rows)
    if swap.n_rows < _TRIAL_ROWS:
        return
    state.swap, state.last_review = None, state.n_rows
    state.n_refusals = 0 if swap.gain > 0 else min(state.n_refusals + 1, _MOST_REFUSALS)
    if swap.gain > 0:
        state.put_atoms(swap.positions, swap.atoms, constraint)
