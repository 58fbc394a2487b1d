"""Where the first atoms come from."""

import numpy as np

from skdropml._common.arrays import Rows, as_dense_floats, float_dtype, move_to, to_numpy
from skdropml._common.batches import count_rows, sample_rows, without
from skdropml._common.blocks import gather_rows
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.spread import Spread
from skdropml._dictionary.state import State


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
    count = n_vacant + n_vacant // 4 + constraint.n_spare_rows
    rows = without(sample_rows(X.shape[0], count, rng), held_out)
    if count_rows(rows):
        offered = rng.permutation(atoms_from_rows(gather_rows(X, rows), constraint))
        atoms, n_real = constraint.first_atoms(offered, n_vacant, state.spread.ball)
        state.put_atoms(state.n_seeded + np.arange(len(atoms)), atoms, constraint)
        state.n_seeded += n_real
