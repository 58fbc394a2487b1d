"""The loops around the step: one pass over a stream's chunk, and a fit that stops by itself."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from skdropml._common.arrays import Rows, take_rows
from skdropml._common.batches import count_rows, sample_rows
from skdropml._common.plateau import Plateau
from skdropml._dictionary.replacement import FEW_ATOMS, worth_of_atoms
from skdropml._dictionary.seeding import initial_state, seed_vacancies
from skdropml._dictionary.state import State
from skdropml._dictionary.trainer import Trainer

# Checks are spread out so that ten of them span a doubling of the rows seen.
_CHECK_GROWTH = 2**0.1 - 1
# Rows trained on for each row checked, at least, unless a whole pass is shorter than that.
_ROWS_PER_CHECKED_ROW = 4
_CHECKED_ROWS = 4096
_UNCHECKED_GAPS = 5
_MAX_VALIDATION_ROWS = 8192
# With fewer rows for each atom, the atoms can learn rows by heart.
_SAFE_ROWS_PER_ATOM = 50
_FEWEST_HELD_OUT = 16
# The share of a fit's length that it goes on for, once the held-out rows have joined in.
_CLOSING_SHARE = 0.25
_STEPS_BEFORE_PRUNING = 16
_NO_ROWS = np.empty(0, int)


@dataclass
class Run:
    """One call's passes over ``X``."""

    X: Rows
    trainer: Trainer
    # Called with the passes begun and each step's loss. It returns True to stop.
    on_step: Callable[[int, float], bool]
    max_passes: int = 1
    checks: dict[int, float] = field(default_factory=dict)  # the checked rows' loss, by step
    _n_passes: int = 0
    _n_steps: int = 0
    _n_rows: int = 0

    def learn_chunk(self) -> None:
        """Make one pass."""
        seed_vacancies(self.trainer.state, self.X, _NO_ROWS, self.trainer.constraint)
        self._train(_NO_ROWS, lambda _: False)

    def fit(self, plateau: Plateau, validation_fraction: float | None) -> None:
        """Train until the objective levels off. With a fraction, end at its rows' best state."""
        trainer, n_rows = self.trainer, self.X.shape[0]
        checked, held_out = self._choose_rows(plateau, validation_fraction)
        trainer.schedule = replace(trainer.schedule, n_distinct=n_rows - len(held_out))
        is_given = trainer.state.n_seeded > 0
        if (
            not is_given
            and trainer.settings.penalty.is_plain
            and trainer.constraint.can_swap
            and self._is_worth_pruning()
        ):
            self._seed_by_pruning(held_out)
        seed_vacancies(trainer.state, self.X, held_out, trainer.constraint)
        trainer.state.n_seeded = trainer.state.n_atoms  # There are no further rows to wait for.
        start = copy.copy(trainer.state)
        has_levelled_off = self._train(held_out, self._monitor(checked, held_out, plateau))
        if validation_fraction is not None:
            if self._n_steps not in self.checks:
                self._check(checked, plateau)
            trainer.state = plateau.best_state
            return
        if has_levelled_off and len(held_out):
            trainer.schedule = replace(trainer.schedule, n_distinct=n_rows)
            end = (1 + _CLOSING_SHARE) * self._n_rows
            self._train(_NO_ROWS, lambda _: self._n_rows >= end)
        trainer.finish()
        if is_given and self._n_steps:
            self._keep_the_better(start)

    def _choose_rows(self, plateau: Plateau, fraction: float | None) -> tuple[np.ndarray, ...]:
        """Choose the rows that tell when to stop, and those that training must not see."""
        n_rows, state = self.X.shape[0], self.trainer.state
        rng = np.random.default_rng(state.seed + 1)
        if fraction is not None:
            size = min(math.ceil(fraction * n_rows), _MAX_VALIDATION_ROWS)
            if size >= n_rows:
                raise ValueError(f"early_stopping leaves no row to train on: n_samples={n_rows}.")
            return 2 * (sample_rows(n_rows, size, rng),)
        gap = min(_ROWS_PER_CHECKED_ROW * _CHECKED_ROWS, n_rows)
        if plateau.patience is None or self.max_passes * n_rows <= (plateau.patience + 1) * gap:
            return _NO_ROWS, _NO_ROWS  # The passes will run out first.
        size = min(n_rows // 10, _CHECKED_ROWS)
        can_spare = size >= _FEWEST_HELD_OUT and n_rows - size > state.n_atoms
        can_memorize = n_rows < _SAFE_ROWS_PER_ATOM * state.n_atoms
        if can_spare and can_memorize and self.trainer.schedule.batch_size is not None:
            return 2 * (sample_rows(n_rows, size, rng),)
        return sample_rows(n_rows, _CHECKED_ROWS, rng), _NO_ROWS

    def _train(self, held_out: np.ndarray, is_done: Callable[[float], bool]) -> bool:
        """Take steps, and tell whether it was ``is_done`` that ended them."""
        trainer = self.trainer
        while self._n_passes < self.max_passes:
            self._n_passes += 1
            for rows in trainer.schedule.one_pass(self.X, trainer.state, held_out):
                loss = trainer.step(self.X, rows)
                self._n_steps += 1
                self._n_rows += count_rows(rows)
                if self.on_step(self._n_passes, loss):
                    return False
                if is_done(loss):
                    return True
        return False

    def _monitor(
        self, checked: np.ndarray, held_out: np.ndarray, plateau: Plateau
    ) -> Callable[[float], bool]:
        """Follow the objective of fixed rows, which is far less noisy than that of the batches."""
        schedule = self.trainer.schedule
        if not len(checked):
            return lambda _: False
        if not len(held_out) and (schedule.batch_size or math.inf) >= schedule.n_distinct:
            return lambda loss: plateau.is_reached(loss, None)  # Each step sees all rows.
        gap = min(_ROWS_PER_CHECKED_ROW * _CHECKED_ROWS, schedule.n_distinct)
        # On many rows the objective is still falling fast at first, so early checks tell nothing.
        next_check = min(_UNCHECKED_GAPS * gap, schedule.n_distinct)

        def has_levelled_off(_: float) -> bool:
            nonlocal next_check
            if self._n_rows < next_check:
                return False
            next_check = self._n_rows + max(gap, _CHECK_GROWTH * self._n_rows)
            return self._check(checked, plateau)

        return has_levelled_off

    def _check(self, rows: np.ndarray, plateau: Plateau) -> bool:
        trainer = self.trainer
        self.checks[self._n_steps] = loss = trainer.evaluate(self.X, rows, trainer.result())
        return plateau.is_reached(loss, copy.copy(trainer.state))

    def _keep_the_better(self, start: State) -> None:
        """Go back to a start that was already so good that the noise of the steps spoilt it."""
        trainer, end = self.trainer, self.trainer.state
        rows = sample_rows(self.X.shape[0], min(2 * _CHECKED_ROWS, self._n_rows), end.rng())
        first = trainer.constraint.project(start.mean_dictionary)[0]
        if trainer.evaluate(self.X, rows, first) < trainer.evaluate(self.X, rows, trainer.result()):
            end.mean_dictionary = first

    def _is_worth_pruning(self) -> bool:
        n_rows, n_atoms = self.X.shape[0], self.trainer.state.n_atoms
        steps_per_pass = math.ceil(n_rows / (self.trainer.schedule.batch_size or n_rows))
        is_long = self.max_passes * steps_per_pass >= 8 * (_STEPS_BEFORE_PRUNING + n_atoms)
        return is_long and 1 < n_atoms <= min(FEW_ATOMS, n_rows // 20)

    def _seed_by_pruning(self, held_out: np.ndarray) -> None:
        """Train twice the atoms, and drop the least useful ones, a few at a time.

        Among few atoms each one counts, and a random start often misses one for good.
        """
        own, constraint = self.trainer.state, self.trainer.constraint
        schedule = replace(self.trainer.schedule, batch_size=1024, forgetting=0.2, shuffle=True)
        state = initial_state(2 * own.n_atoms, None, self.X, constraint, own.seed, own.spread)
        seed_vacancies(state, self.X, held_out, constraint)
        trainer, n_steps = replace(self.trainer, schedule=schedule), _STEPS_BEFORE_PRUNING
        rng = own.rng(purpose=3)
        while state.n_atoms > own.n_atoms:
            trainer.state = state
            for _ in range(n_steps):
                rows = sample_rows(self.X.shape[0], 512, rng)
                trainer.step(self.X, np.setdiff1d(rows, held_out, assume_unique=True))
            worth = worth_of_atoms(state, trainer.workers)[0]
            kept = np.sort(np.argsort(worth)[math.ceil((state.n_atoms - own.n_atoms) / 5) :])
            atoms, n_steps = take_rows(state.dictionary, kept), 2
            state = State.start(atoms, len(kept), own.seed, own.spread)
        self.trainer.state = state
