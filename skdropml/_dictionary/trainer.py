"""The step that all fitting shares: code a batch, update the sums, move the atoms.

The method is that of Mairal, Bach, Ponce and Sapiro, "Online Learning for Matrix Factorization and
Sparse Coding" (2010), with a shorter memory and a mean over the steps (Polyak and Juditsky, 1992).
"""

import math
from dataclasses import dataclass

import numpy as np

from skdropml._coding.settings import Settings
from skdropml._common.arrays import Array, Rows
from skdropml._common.batches import count_rows
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary import replacement
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.schedule import MANY_ATOMS, Schedule
from skdropml._dictionary.seeding import atoms_from_rows
from skdropml._dictionary.spread import Ball
from skdropml._dictionary.state import State, with_atoms
from skdropml._dictionary.statistics import Inertia, Sums
from skdropml._dictionary.summary import Request, Summary, summarize
from skdropml._dictionary.updates import UPDATES, settle, sweep_with_inertia

_MOVES_PER_MEMORY = 2.5
_FEWEST_MOVED = 128
_FEWEST_ROUNDED = 128  # atoms; with fewer, the products are a small part of a step


@dataclass
class Trainer:
    """One call's work on a state."""

    state: State
    schedule: Schedule
    settings: Settings
    constraint: AtomConstraint
    update: str
    ball: Ball | None  # Rows outside it are scaled down. None keeps the objective exact.
    workers: Workers
    n_unconverged: int = 0
    _best: tuple[float, Array] = (math.inf, None)

    def step(self, X: Rows, rows: slice | np.ndarray) -> float:
        """Learn from some rows of ``X``, and return their mean objective before doing so."""
        state, schedule, n_rows = self.state, self.schedule, count_rows(rows)
        decay, horizon = schedule.decay(state, n_rows), schedule.horizon(state)
        n_worst = replacement.count_candidates(state, n_rows, schedule.memory(state))
        weight = (1 - decay) / n_rows
        if not (isinstance(state.sums, Inertia) and self._needs_only_inertia(X)):
            state.sums = state.sums.in_full(state.dictionary)
        is_review, n_worst = n_worst > 0, max(n_worst, self.constraint.n_guiding_rows)
        summary = self._summarize(X, rows, state.dictionary, n_worst, state.sums, decay, weight)
        assert summary.sums is not None
        loss = summary.loss / n_rows
        if swap := state.swap:
            challenger = with_atoms(state.dictionary, swap.positions, swap.atoms)
            gain = summary.loss - self._summarize(X, rows, challenger).loss
        if schedule.batch_size is None and self.settings.n_nonzero and not decay:
            # A greedy pursuit may code a better dictionary worse, so the best one is kept.
            self._best = min(self._best, (loss, state.dictionary), key=lambda pair: pair[0])
            loss = self._best[0]

        state.sums = summary.sums
        self._move_atoms(summary, n_rows / schedule.memory(state))
        state.n_rows += n_rows
        self._update_means(summary.n_uses / n_rows, n_rows, decay)
        if swap:
            replacement.judge_swap(state, swap, gain, n_rows, self.constraint)
        elif is_review:
            candidates = atoms_from_rows(summary.worst_rows, self.constraint)
            has_replaced = replacement.replace_unused(state, candidates, horizon, self.constraint)
            if not has_replaced and schedule.batch_size is not None and self.constraint.can_swap:
                replacement.propose_swap(state, candidates, self.workers)
        return loss

    def _needs_only_inertia(self, X: Rows) -> bool:
        is_plain = self.update == "bcd" and self.constraint.floor is not None
        is_many = self.state.n_atoms > MANY_ATOMS and self.schedule.batch_size is not None
        return is_plain and is_many and isinstance(X, np.ndarray)

    def _move_atoms(self, summary: Summary, share_of_memory: float) -> None:
        """Move atoms towards their optimum. While the sums change slowly, they take turns."""
        state = self.state
        if isinstance(state.sums, Inertia):
            assert self.constraint.floor is not None
            state.dictionary, state.sums = sweep_with_inertia(
                state.dictionary, state.sums, self.constraint.floor
            )
            return
        # The sums of an atom that the batch did not use have only shrunk, so it stays where it is.
        atoms = np.flatnonzero(summary.n_uses)
        allowed = self.constraint.for_step(state.dictionary, state.sums, summary.worst_rows)
        count = max(math.ceil(_MOVES_PER_MEMORY * share_of_memory * state.n_atoms), _FEWEST_MOVED)
        if len(atoms) > count:
            atoms = np.roll(atoms, -np.searchsorted(atoms, state.next_atom))[:count]
            state.next_atom = int(atoms[-1]) + 1
        problem = state.dictionary, state.sums, atoms, allowed, self.workers
        if self.schedule.batch_size is None:
            state.dictionary = settle(self.update, *problem)
        else:
            state.dictionary = UPDATES[self.update](*problem)

    def _update_means(self, usage: np.ndarray, n_rows: int, decay: float) -> None:
        state = self.state
        rate = self.schedule.averaging_rate(state, n_rows) if decay else 1.0
        squares = state.sums.diagonal()
        state.mean_usage = state.mean_usage + rate * (usage - state.mean_usage)
        state.mean_squares = state.mean_squares + rate * (squares - state.mean_squares)
        if rate == 1 or self.schedule.forgetting is not None:
            state.mean_dictionary = state.dictionary
        else:
            mean = state.dictionary - state.mean_dictionary
            mean *= rate
            mean += state.mean_dictionary
            state.mean_dictionary = mean

    def result(self) -> Array:
        """Make the dictionary that training has found so far."""
        return self.constraint.project(self.state.mean_dictionary)[0]

    def finish(self) -> None:
        """End with the dictionary whose objective the last step reported, if one was kept."""
        if self._best[1] is not None:
            self.state.dictionary = self.state.mean_dictionary = self._best[1]

    def evaluate(self, X: Rows, rows: np.ndarray, dictionary: Array) -> float:
        """Compute the mean objective of some rows."""
        return self._summarize(X, rows, dictionary).loss / len(rows)

    @property
    def _codes_in_float32(self) -> bool:
        """Whether to halve the cost of coding. A batch's own noise dwarfs that rounding."""
        state, settings, norm = self.state, self.settings, self.state.spread.typical_norm
        is_large = state.n_atoms >= _FEWEST_ROUNDED and isinstance(state.dictionary, np.ndarray)
        is_resolved = settings.n_nonzero > 0 or settings.penalty.alpha > 0.01 * norm
        return is_large and is_resolved and 1e-8 < norm < 1e8 and bool(self.schedule.batch_size)

    def _summarize(
        self,
        X: Rows,
        rows: slice | np.ndarray,
        dictionary: Array,
        n_worst: int = 0,
        sums: Sums | None = None,
        decay: float = 1.0,
        weight: float = 1.0,
    ) -> Summary:
        if self._codes_in_float32:
            dictionary = dictionary.astype(np.float32, copy=False)
        request = Request(dictionary, self.settings, self.ball, n_worst, sums, decay, weight)
        summary = summarize(X, rows, request, self.workers)
        self.n_unconverged += summary.n_unconverged
        return summary
