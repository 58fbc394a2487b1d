"""All that training carries from step to step, and a stream from call to call."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from skdropml._common.arrays import Array, Rows, move_to, to_numpy
from skdropml._common.persistence import record
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.spread import Spread
from skdropml._dictionary.statistics import Inertia, Sums


@record("dictionary.Swap")
class Swap(NamedTuple):
    """New atoms on trial for the places of idle ones."""

    positions: np.ndarray
    atoms: np.ndarray
    gain: float  # in the objective, summed over the rows so far
    n_rows: int


def with_atoms(dictionary: Array, positions: np.ndarray, atoms: np.ndarray) -> Array:
    """Copy a dictionary, with some atoms replaced."""
    changed = np.array(to_numpy(dictionary))
    changed[positions] = atoms
    return move_to(changed, dictionary)


@record("dictionary.State")
@dataclass
class State:
    """A dictionary in training. Its arrays are never written to, so a copy can share them."""

    dictionary: Array  # codes the next batch
    sums: Sums
    # Means over the recent steps, which are less noisy than any one of them.
    mean_dictionary: Array
    mean_usage: np.ndarray  # the share of rows that use each atom
    mean_squares: np.ndarray  # of each atom's coefficients
    spread: Spread
    seed: int
    n_seeded: int = 0  # the atoms after these are stand-ins, until rows arrive to seed them
    n_rows: int = 0
    next_atom: int = 0  # whose turn it is to move
    last_review: int = 0  # n_rows when idle atoms were last looked for
    n_refusals: int = 0  # swaps in a row that failed their trial
    swap: Swap | None = None

    @classmethod
    def start(cls, dictionary: Array, n_seeded: int, seed: int, spread: Spread) -> Self:
        """Begin with no rows seen."""
        unused = np.zeros(dictionary.shape[0])
        return cls(dictionary, Inertia(unused), dictionary, unused, unused, spread, seed, n_seeded)

    @property
    def n_atoms(self) -> int:
        """The number of atoms."""
        return self.dictionary.shape[0]

    def rng(self, purpose: int = 0) -> np.random.Generator:
        """Make a generator that depends only on how far training has come."""
        return np.random.default_rng([self.seed, self.n_rows, purpose])

    def moved_to(self, like: Rows) -> Self:
        """Copy the state, with its atoms in the library and the device of ``like``."""
        return replace(
            self,
            dictionary=move_to(self.dictionary, like),
            mean_dictionary=move_to(self.mean_dictionary, like),
        )

    def measure_spread(self, X: Rows, share: float, *, rescale: bool) -> None:
        """Let the rows of ``X`` decide ``share`` of the spread.

        With ``rescale``, earlier rows that would now be outliers lose their extra weight.
        """
        before, self.spread = self.spread, self.spread.updated(X, share, self.rng(purpose=2))
        if rescale and self.spread.ball.radius < before.ball.radius:
            factor = (self.spread.ball.radius / before.ball.radius) ** 2
            self.sums = self.sums.scaled(factor)
            self.mean_squares = factor * self.mean_squares

    def put_atoms(
        self, positions: np.ndarray, atoms: np.ndarray, constraint: AtomConstraint
    ) -> None:
        """Set some atoms, with enough inertia that their first few rows do not carry them off."""
        if not len(positions):
            return
        inertia = constraint.typical_square(self.spread) / self.n_atoms
        self.sums = self.sums.with_new_atoms(self.dictionary, positions, atoms, inertia)
        self.dictionary = with_atoms(self.dictionary, positions, atoms)
        self.mean_dictionary = with_atoms(self.mean_dictionary, positions, atoms)
        is_new = np.isin(np.arange(self.n_atoms), positions)
        self.mean_usage = np.where(is_new, 0.0, self.mean_usage)
        self.mean_squares = np.where(is_new, inertia, self.mean_squares)
        self.swap = None
