"""Where the first atoms come from."""

import numpy as np

from skdropml._common.arrays import Rows, as_dense_floats, float_dtype, move_to, to_numpy
from skdropml._common.batches import count_rows, sample_rows, without
from skdropml._common.blocks import gather_rows
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.spread import Ball, Spread
from skdropml._dictionary.state import State

_CORNER_ROWS = 2048  # among which the first archetypes are sought


def atoms_from_rows(X: Rows, constraint: AtomConstraint) -> np.ndarray:
    """Make an atom, on the host, of each row that has an allowed direction."""
    atoms, is_usable = constraint.project(np.nan_to_num(to_numpy(as_dense_floats(X))))
    return atoms[is_usable]


def initial_state(
    n_atoms: int,
    given: np.ndarray | None,
    like: Rows,
    constraint: AtomConstraint,
    seed: int,
    spread: Spread,
) -> State:
    """Put the usable given atoms first, and random stand-ins after them."""
    stand_ins = np.random.default_rng(seed).random((n_atoms, like.shape[1])) - 0.5
    stand_ins[:, 0] = np.abs(stand_ins[:, 0])  # So each has an allowed direction.
    atoms = constraint.project(stand_ins)[0]
    given = atoms[:0] if given is None else atoms_from_rows(given[:n_atoms], constraint)
    atoms[: len(given)] = given
    return State.start(move_to(atoms, like, float_dtype(like)), len(given), seed, spread)


def seed_vacancies(state: State, X: Rows, held_out: np.ndarray, constraint: AtomConstraint) -> None:
    """Replace stand-ins by rows of ``X``, as far as those go."""
    if (n_vacant := state.n_atoms - state.n_seeded) == 0:
        return
    rng = state.rng(purpose=1)
    # Some rows may be zero or held out.
    count = n_vacant + n_vacant // 4 + (8 if constraint.is_unit else _CORNER_ROWS)
    rows = without(sample_rows(X.shape[0], count, rng), held_out)
    if count_rows(rows):
        atoms = rng.permutation(atoms_from_rows(gather_rows(X, rows), constraint))
        atoms = (
            atoms[:n_vacant] if constraint.is_unit else _corners(state.spread.ball, atoms, n_vacant)
        )
        state.put_atoms(state.n_seeded + np.arange(len(atoms)), atoms, constraint.is_unit)
        state.n_seeded += len(atoms)
        if not constraint.is_unit:  # Even a stand-in for an archetype must be a row.
            vacant = np.arange(state.n_seeded, state.n_atoms)
            state.put_atoms(vacant, atoms[vacant % len(atoms)], is_unit=False)


def _corners(ball: Ball, rows: np.ndarray, count: int) -> np.ndarray:
    """Pick usual rows one by one, each as far as can be from the affine span of those before.

    This is the successive projection algorithm (Araújo et al., 2001).
    """
    offsets = rows - ball.center
    distances = np.linalg.norm(offsets, axis=1)
    is_usual = distances <= max(ball.radius, np.median(distances))
    rows, offsets, chosen = rows[is_usual], offsets[is_usual], [distances[is_usual].argmax()]
    rest = offsets = offsets - offsets[chosen[0]]
    nearest = np.vecdot(offsets, offsets)
    while len(chosen) < min(count, len(rows)):
        squares = np.vecdot(rest, rest)
        # Once the span holds all rows, the one farthest from those chosen is next.
        chosen.append(best := (squares + 1e-9 * nearest).argmax())
        rest = rest - np.outer(rest @ rest[best], rest[best]) / (squares[best] or 1)
        nearest = np.minimum(nearest, np.square(offsets - offsets[best]).sum(axis=1))
    return rows[chosen]
