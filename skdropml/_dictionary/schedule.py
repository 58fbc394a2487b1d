"""Which rows each step sees, and how long they are remembered."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import Rows, is_dask
from skdropml._common.batches import count_rows, shuffled_batches, slices_of, without
from skdropml._common.blocks import sample_from_blocks
from skdropml._dictionary.state import State

MANY_ATOMS = 2048
_MANY_FEATURES, _ENTRIES_PER_FEATURE = 2048, 8
_FEWEST_STEPS_PER_PASS = 20
_FIRST_ROWS_PER_ATOM = 0.75
_SHORTEST_MEMORY = 320
_MEMORY_GROWTH = 0.45
_AVERAGED_SHARE = 1 / 6
# Archetypes are made of rare, extreme rows, and creep outwards while old codes hold them back.
_ARCHETYPE_BATCH, _ARCHETYPE_FORGETTING = 3000, 0.03
_MIN_BLOCKS_PER_STEP = 4
_ROWS_PER_BLOCK = 2048


def _first_memory(state: State) -> float:
    return max(_FIRST_ROWS_PER_ATOM * state.n_atoms, _SHORTEST_MEMORY)


def _automatic_batch_size(X: Rows, n_atoms: int, may_follow_rows: bool) -> int:
    """Take enough rows to outweigh a step's work on the atoms, as long as a pass has many steps."""
    if n_atoms > MANY_ATOMS:
        return max(n_atoms, min(2 * n_atoms, 8192))
    size = 512
    # A fixed forgetting is for each batch, so its meaning must not change with a chunk's length.
    if may_follow_rows and n_atoms >= 128:
        size = min(max(X.shape[0] // _FEWEST_STEPS_PER_PASS, size), 2048)
    if sp.issparse(X) and X.shape[1] > _MANY_FEATURES:
        size = max(size, min(_ENTRIES_PER_FEATURE * X.shape[1] * X.shape[0] // max(X.nnz, 1), 4096))
    return size


@dataclass(frozen=True)
class Schedule:
    """The size of the batches, and the weight that each one gets."""

    batch_size: int | None  # None for the batch algorithm
    forgetting: float | None  # for a full batch; None for a memory that grows
    shuffle: bool
    n_distinct: float = math.inf  # the rows that keep coming round, if this is no stream

    @classmethod
    def of(
        cls,
        batch_size: int | str | None,
        forgetting: float | str,
        shuffle: bool,
        X: Rows,
        n_atoms: int,
        fits_archetypes: bool,
    ) -> Self:
        """Settle the parameters that are "auto"."""
        if isinstance(batch_size, str):
            automatic = _automatic_batch_size(X, n_atoms, isinstance(forgetting, str))
            batch_size = _ARCHETYPE_BATCH if fits_archetypes else automatic
        if isinstance(forgetting, str):
            return cls(
                batch_size,
                _ARCHETYPE_FORGETTING if fits_archetypes and batch_size else None,
                shuffle,
            )
        return cls(batch_size, float(forgetting), shuffle)

    def memory(self, state: State) -> float:
        """Tell how many recent rows the running sums stand for.

        Codes made with an old dictionary hold the atoms back, and few rows make them noisy. The
        mean over the steps takes out much of that noise, so the memory can grow slowly.
        """
        if self.forgetting is not None:
            full_batch = min(self.batch_size or _SHORTEST_MEMORY, self.n_distinct)
            return full_batch / (1 - self.forgetting)
        memory = _first_memory(state) + _MEMORY_GROWTH * math.sqrt(state.n_rows * state.n_atoms)
        return min(memory, self.n_distinct) if state.n_rows >= self.n_distinct else memory

    def horizon(self, state: State) -> float:
        """Tell how many recent rows the means over the steps stand for."""
        if self.forgetting is not None:
            return max(self.memory(state), _first_memory(state))
        return _first_memory(state) + _AVERAGED_SHARE * state.n_rows

    def decay(self, state: State, n_rows: int) -> float:
        """Get the share of the running sums that outlasts a batch."""
        if n_rows >= self.n_distinct and (self.forgetting is None or self.batch_size is None):
            return 0.0
        if self.forgetting is None:
            return math.exp(-n_rows / self.memory(state))
        return self.forgetting ** (n_rows / min(self.batch_size or n_rows, self.n_distinct))

    def averaging_rate(self, state: State, n_rows: int) -> float:
        """Get the weight in the means of a batch that has just been counted."""
        earlier = _AVERAGED_SHARE * (state.n_rows - n_rows)
        if self.forgetting is not None:
            earlier = min(earlier, self.horizon(state))
        return n_rows / (n_rows + earlier)

    def one_pass(self, X: Rows, state: State, held_out: np.ndarray) -> Iterator[slice | np.ndarray]:
        """Yield the rows of each step."""
        return filter(count_rows, (without(rows, held_out) for rows in self._batches(X, state)))

    def _batches(self, X: Rows, state: State) -> Iterator[slice | np.ndarray]:
        n_rows, size = X.shape[0], self.batch_size
        if size is None or n_rows <= size:
            yield slice(0, n_rows)
            return
        rng = state.rng()
        if not is_dask(X):
            yield from (
                shuffled_batches(n_rows, size, rng) if self.shuffle else slices_of(n_rows, size)
            )
            return
        done = 0
        while done < n_rows:
            # Each step waits for the cluster, so it takes as many rows as the sums remember.
            grown = max(size, int(self.memory(state)) if self.forgetting is None else 0)
            grown = min(grown, n_rows - done)
            n_blocks = max(_MIN_BLOCKS_PER_STEP, grown // _ROWS_PER_BLOCK)
            rows = slice(done, done + grown)
            yield sample_from_blocks(X, grown, n_blocks, rng) if self.shuffle else rows
            done += grown
