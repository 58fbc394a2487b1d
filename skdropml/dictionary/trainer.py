"""The step that all fitting shares: code a batch, update the sums, move the atoms."""

import math
from dataclasses import dataclass

import numpy as np

from skdropml._common.arrays import Array, Rows, namespace, to_numpy
from skdropml._common.batches import count_rows, sample_rows, without
from skdropml._common.blocks import gather_rows
from skdropml._common.threads import Workers
from skdropml.coding.settings import Settings
from skdropml.dictionary.seeding import atoms_from_rows, idle_atoms, replace_atoms
from skdropml.dictionary.statistics import Statistics
from skdropml.dictionary.summary import Request, Summary, summarize
from skdropml.dictionary.updates import UPDATES, settle

_FIRST_ROWS_PER_ATOM = 0.75
_SHORTEST_MEMORY = 320
_MEMORY_GROWTH = 1 / 6
_MOVES_PER_MEMORY = 2.5
_FEWEST_MOVED = 128
# A new atom is judged only after the sums have had time to turn over.
_MEMORIES_PER_REVIEW = 1.5
_MOST_REPLACED = 0.05


@dataclass(frozen=True)
class Recipe:
    """How to train."""

    settings: Settings
    update: str
    positive: bool
    forgetting: float | None  # for a batch of ``batch_size`` rows; None for the schedule
    batch_size: int | None  # None for the batch algorithm


@dataclass
class Progress:
    """Counters that a stream carries from call to call."""

    seed: int
    n_seeded: int = 0  # the atoms after these are stand-ins, until rows arrive to seed them
    n_rows: int = 0
    last_review: int = 0  # n_rows when idle atoms were last replaced
    mean_norm: float = 0.0  # of the first non-zero rows
    n_norms: int = 0
    next_atom: int = 0  # whose turn it is to move
    mass: float = 0.0  # the total weight of the rows in the sums

    def rng(self, purpose: int = 0) -> np.random.Generator:
        """Make a generator that depends only on how far training has come."""
        return np.random.default_rng([self.seed, self.n_rows, purpose])


@dataclass
class Trainer:
    """A dictionary in training. Steps replace its arrays, and never write to them."""

    dictionary: Array
    sums: Statistics
    progress: Progress
    recipe: Recipe
    workers: Workers
    n_distinct: float = math.inf  # the rows that keep coming round, if this is no stream
    n_unconverged: int = 0
    _best: tuple[float, Array] = (math.inf, None)

    @property
    def _first_memory(self) -> float:
        return max(_FIRST_ROWS_PER_ATOM * self.dictionary.shape[0], _SHORTEST_MEMORY)

    def memory(self) -> float:
        """Tell how many recent rows the sums stand for, under the automatic schedule.

        Codes made with an old dictionary hold the atoms back, and few rows make them noisy. So
        the memory starts at about a row per atom, and grows by a fixed share of the rows seen.
        Once ``n_distinct`` rows come round again, there is no gain in remembering more.
        """
        n_rows, n_distinct = self.progress.n_rows, self.n_distinct
        memory = self._first_memory + _MEMORY_GROWTH * n_rows
        return min(memory, n_distinct) if n_rows >= n_distinct else memory

    def _forgetting(self, n_rows: int) -> tuple[float, float]:
        """Get the share of the sums that outlasts a batch, and the rows that they stand for."""
        beta, batch_size = self.recipe.forgetting, self.recipe.batch_size
        if n_rows >= self.n_distinct and (beta is None or batch_size is None):
            return 0.0, n_rows
        if beta is None:
            return math.exp(-n_rows / self.memory()), self.memory()
        nominal = min(batch_size or n_rows, self.n_distinct)
        return beta ** (n_rows / nominal), nominal / (1 - beta)

    def step(self, X: Rows, rows: slice | np.ndarray) -> float:
        """Learn from some rows of ``X``, and return their mean objective before doing so."""
        recipe, progress, n_atoms = self.recipe, self.progress, self.dictionary.shape[0]
        n_rows = count_rows(rows)
        decay, memory = self._forgetting(n_rows)
        interval = _MEMORIES_PER_REVIEW * max(memory, self._first_memory)
        is_review_due = progress.n_rows + n_rows - progress.last_review >= interval
        n_worst = math.ceil(_MOST_REPLACED * min(n_atoms, 4 * n_rows)) if is_review_due else 0
        weight = (1 - decay) / n_rows
        request = Request(self.dictionary, recipe.settings, n_worst, self.sums, decay, weight)
        summary = self._summarize(X, rows, request)
        assert summary.sums is not None

        loss = summary.loss / n_rows
        if recipe.batch_size is None and recipe.settings.n_nonzero and n_rows >= self.n_distinct:
            # A greedy pursuit may code a better dictionary worse, so the best one is kept.
            self._best = min(self._best, (loss, self.dictionary), key=lambda pair: pair[0])
            loss = self._best[0]

        # An atom that the batch did not use has no news of its own.
        news = to_numpy(summary.sums.usage - decay * self.sums.usage)
        used = self._take_turns(np.flatnonzero(news > weight / 2), n_rows / memory)
        self.sums = summary.sums
        problem = self.dictionary, self.sums, used, recipe.positive, self.workers
        if recipe.batch_size is None:
            self.dictionary = settle(recipe.update, *problem)
        else:
            self.dictionary = UPDATES[recipe.update](*problem)
        progress.n_rows += n_rows
        progress.mass = decay * progress.mass + 1 - decay
        if is_review_due:
            self._review(summary)
        return loss

    def _take_turns(self, atoms: np.ndarray, share_of_memory: float) -> np.ndarray:
        """Choose the atoms to move now. While the sums change slowly, each waits for its turn."""
        n_atoms = self.dictionary.shape[0]
        count = max(math.ceil(_MOVES_PER_MEMORY * share_of_memory * n_atoms), _FEWEST_MOVED)
        if len(atoms) <= count:
            return atoms
        atoms = np.roll(atoms, -np.searchsorted(atoms, self.progress.next_atom))[:count]
        self.progress.next_atom = int(atoms[-1]) + 1
        return atoms

    def finish(self) -> None:
        """End with the dictionary whose objective the last step reported, if one was kept."""
        if self._best[1] is not None:
            self.dictionary = self._best[1]

    def usage(self) -> Array:
        """Compute the share of recent rows that used each atom."""
        return namespace(self.dictionary).clip(
            self.sums.usage / (self.progress.mass or 1.0), 0.0, 1.0
        )

    def seed_vacancies(self, X: Rows, held_out: np.ndarray) -> None:
        """Replace stand-ins by rows of ``X``, as far as those go."""
        progress, n_atoms = self.progress, self.dictionary.shape[0]
        if (n_vacant := n_atoms - progress.n_seeded) == 0:
            return
        rng = progress.rng(purpose=1)
        # Some rows may be zero or held out.
        rows = without(sample_rows(X.shape[0], n_vacant + n_vacant // 4 + 8, rng), held_out)
        if not count_rows(rows):
            return
        candidates = atoms_from_rows(gather_rows(X, rows), self.recipe.positive)
        atoms = rng.permutation(candidates)[:n_vacant]
        self._put_atoms(progress.n_seeded + np.arange(len(atoms)), atoms)
        # A fit has no further rows to wait for. Stand-ins that stay idle are replaced in time.
        progress.n_seeded += len(atoms) if math.isinf(self.n_distinct) else n_vacant

    def evaluate(self, X: Rows, rows: np.ndarray) -> float:
        """Compute the mean objective of some rows."""
        request = Request(self.dictionary, self.recipe.settings)
        return self._summarize(X, rows, request).loss / len(rows)

    def _summarize(self, X: Rows, rows: slice | np.ndarray, request: Request) -> Summary:
        summary = summarize(X, rows, request, self.workers)
        self.n_unconverged += summary.n_unconverged
        return summary

    def _review(self, summary: Summary) -> None:
        """Replace idle atoms by the rows that were coded worst."""
        if self.recipe.batch_size is None:
            # Only an atom that no code uses can go without the objective rising.
            idle = np.flatnonzero(to_numpy(self.sums.usage) == 0)
        else:
            idle = idle_atoms(self.dictionary, self.sums, self.workers)
        atoms = atoms_from_rows(summary.worst_rows, self.recipe.positive)[: len(idle)]
        self._put_atoms(idle[: len(atoms)], atoms)
        self.progress.last_review = self.progress.n_rows

    def _put_atoms(self, positions: np.ndarray, atoms: np.ndarray) -> None:
        """Seed atoms, with enough inertia that their first few rows do not carry them off."""
        if len(positions):
            inertia = self.progress.mean_norm**2 / self.dictionary.shape[0]
            self.dictionary, self.sums = replace_atoms(
                self.dictionary, self.sums, positions, atoms, inertia
            )
