"""Which rows each step sees, and when a fit has converged."""

import math
from collections.abc import Iterator

import numpy as np

from skdropml._common.arrays import Rows, is_dask
from skdropml._common.batches import count_rows, shuffled_batches, slices_of, without
from skdropml._common.blocks import sample_from_blocks
from skdropml._common.plateau import Plateau
from skdropml.dictionary.trainer import Trainer

# Checks are spread out so that ten of them span a doubling of the rows seen.
_CHECK_GROWTH = 2**0.1 - 1
# Rows trained on for each row checked, at least, unless a whole pass is shorter than that.
_ROWS_PER_CHECKED_ROW = 16
_MIN_BLOCKS_PER_STEP = 4
_ROWS_PER_BLOCK = 2048


def batches(
    X: Rows, trainer: Trainer, n_passes: int, shuffle: bool, held_out: np.ndarray
) -> Iterator[tuple[int, slice | np.ndarray]]:
    """Yield the number of the pass and the rows, for each step."""
    for index in range(n_passes):
        for batch in _one_pass(X, trainer, shuffle):
            if count_rows(rows := without(batch, held_out)):
                yield index, rows


def _one_pass(X: Rows, trainer: Trainer, shuffle: bool) -> Iterator[slice | np.ndarray]:
    n_rows, size = X.shape[0], trainer.recipe.batch_size
    if size is None or n_rows <= size:
        yield slice(0, n_rows)
        return
    rng = trainer.progress.rng()
    if not is_dask(X):
        yield from shuffled_batches(n_rows, size, rng) if shuffle else slices_of(n_rows, size)
        return
    done = 0
    while done < n_rows:
        # A round trip is dear, and a batch well within the sums' memory gains as much per row.
        is_scheduled = trainer.recipe.forgetting is None
        grown = min(max(size, int(trainer.memory() / 2) if is_scheduled else 0), n_rows - done)
        n_blocks = max(_MIN_BLOCKS_PER_STEP, grown // _ROWS_PER_BLOCK)
        yield sample_from_blocks(X, grown, n_blocks, rng) if shuffle else slice(done, done + grown)
        done += grown


class Monitor:
    """Follows the objective of a fixed set of rows, which is far less noisy than a batch's."""

    def __init__(self, X: Rows, rows: np.ndarray | None, n_distinct: int, plateau: Plateau) -> None:
        """Watch ``rows``, or for ``None`` the steps themselves, each of which sees all rows."""
        self._X, self._rows, self._plateau = X, rows, plateau
        self._losses: dict[int, float] = {}
        self._n_steps = 0
        self._n_rows = 0
        self._gap = 0 if rows is None else min(_ROWS_PER_CHECKED_ROW * len(rows), n_distinct)
        self._next_check = self._gap

    def has_converged(self, trainer: Trainer, n_rows: int, step_loss: float) -> bool:
        """Note a step over ``n_rows`` rows, and check the objective if that is due."""
        self._n_rows += n_rows
        self._n_steps += 1
        if self._n_rows < self._next_check:
            return False
        self._next_check = self._n_rows + max(self._gap, math.floor(_CHECK_GROWTH * self._n_rows))
        return self._check(
            trainer, step_loss if self._rows is None else trainer.evaluate(self._X, self._rows)
        )

    def _check(self, trainer: Trainer, loss: float) -> bool:
        self._losses[self._n_steps] = loss
        return self._plateau.is_reached(loss, (trainer.dictionary, trainer.sums))

    def restore_best(self, trainer: Trainer) -> dict[int, float]:
        """Check a last time, go back to the best state, and return the losses by step."""
        assert self._rows is not None
        if self._n_steps not in self._losses:
            self._check(trainer, trainer.evaluate(self._X, self._rows))
        trainer.dictionary, trainer.sums = self._plateau.best_state
        return self._losses
