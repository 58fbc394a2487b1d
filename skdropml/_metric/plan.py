"""The batches, the length and the step size of one run."""

import math
from typing import NamedTuple, Self

from skdropml._metric.config import Config

_POOL_SIZE = 512
_FEWEST_ANCHORS = 128
_ROWS_PER_POOLED_ROW = 12
_WARM_UP_STEPS = 5
_LEARNING_RATES = {"factored": 0.08, "projected": 0.18, "network": 0.06}


def warm_up(step: int) -> float:
    """Shorten the first steps, while the running norm of the gradient is still unsure."""
    return min((step + 1) / _WARM_UP_STEPS, 1)


class Plan(NamedTuple):
    """What the parameters come to, for a number of rows or constraints."""

    learning_rate: float
    n_batches: int  # in a step; each has its own comparison, and they run side by side
    n_anchors: int  # in each of those
    pool_size: int
    steps_per_pass: int
    n_steps: int

    @classmethod
    def of(cls, config: Config, size: int, *, is_averaged: bool = False) -> Self:
        """Plan a run. One that is averaged with others can be shorter."""
        is_network = bool(config.hidden_layer_sizes)
        # A pool that is only part of a small set changes each row's neighbours, which regularises.
        pool_size = min(_POOL_SIZE, max(round(0.4 * size), 64))
        if config.batch_size is not None:
            batch_size = min(int(config.batch_size), size)
            n_batches = math.ceil(batch_size / _POOL_SIZE) if is_network else 1
            n_anchors = math.ceil(batch_size / n_batches)
        elif is_network:
            # With many rows there are steps to spare, and larger ones share out over threads.
            n_batches, n_anchors = 1 if size < 2**14 else 2 if size < 2**15 else 4, pool_size
        else:
            pool_size = min(pool_size, max(2 * _FEWEST_ANCHORS, size // _ROWS_PER_POOLED_ROW))
            n_batches, n_anchors = 1, min(max(_FEWEST_ANCHORS, pool_size // 2), pool_size)
        steps_per_pass = math.ceil(size / (n_anchors * n_batches))
        if config.max_iter is not None:
            n_steps = int(config.max_iter) * steps_per_pass
        elif is_network:
            n_steps = min(max(50 * steps_per_pass, 300), 6000)
        else:
            n_steps = min(automatic_steps(config, size) * (1 if is_averaged else 2), 400)
        rate = config.learning_rate or _LEARNING_RATES["network" if is_network else config.solver]
        return cls(
            float(rate), n_batches, n_anchors, max(pool_size, n_anchors), steps_per_pass, n_steps
        )

    def shortened(self, config: Config, size: int) -> Self:
        """Cut a long run down for a trial."""
        return self._replace(n_steps=min(self.n_steps, automatic_steps(config, size)))

    def learning_rate_at(self, step: int) -> float:
        """Let the step size fall to zero over the run."""
        return self.learning_rate * warm_up(step) * (1 - step / self.n_steps)


def automatic_steps(config: Config, size: int) -> int:
    """Count the steps that a linear metric needs."""
    rows_per_step = 20 if config.n_knots else 40  # Curves are more to learn than slopes.
    return min(10 + size, 100 + size // rows_per_step, 266)
