"""Learning from chunks: rows pass through a reservoir, and batches are drawn from that."""

from dataclasses import dataclass

import numpy as np

from skdropml.metric.reservoir import Reservoir

# The size of the pieces in which a long chunk enters the reservoir.
PIECE_ROWS = 512
_ROWS_PER_STEP = 64
_CATCH_UP_STEPS = 40
_HALVING_STEPS = 50


@dataclass
class Stream:
    """Counters that decide when a stream trains, and when it starts over."""

    n_rows: int = 0
    n_unspent: int = 0  # rows that have not yet paid for a step
    rows_at_start: int = 0  # what the model's frame was measured on
    classes_at_start: int = 0
    is_settled: bool = False  # the model knows more than the reservoir holds

    def can_wait(self, piece: Reservoir, reservoir: Reservoir) -> bool:
        """Tell whether counted rows pay for no step yet, and are little news to the reservoir."""
        is_early = self.n_unspent < _ROWS_PER_STEP and len(reservoir.y) >= PIECE_ROWS
        return is_early and bool(np.isin(piece.y, reservoir.y).all())

    def should_restart(self, reservoir: Reservoir, n_classes: int) -> bool:
        """Tell whether a frame measured now would rest on twice the evidence.

        Until the reservoir overflows it holds all that was seen, so nothing is lost.
        """
        has_doubled = (
            len(reservoir.y) >= 2 * self.rows_at_start or n_classes >= 2 * self.classes_at_start
        )
        return has_doubled and not self.is_settled

    def note_restart(self, reservoir: Reservoir, n_classes: int) -> None:
        """Record a fresh start, and owe it the steps that bring it up to date."""
        self.rows_at_start, self.classes_at_start = len(reservoir.y), n_classes
        self.n_unspent = max(self.n_unspent, _CATCH_UP_STEPS * _ROWS_PER_STEP)

    def take_steps(self) -> int:
        """Spend the rows that have arrived on steps."""
        n_steps, self.n_unspent = divmod(self.n_unspent, _ROWS_PER_STEP)
        return n_steps


def stream_pace(n_steps: int) -> float:
    """Slow down without a horizon, but never so far that a late class cannot be learned."""
    return min((n_steps + 1) / 5, max(1 / (1 + n_steps / _HALVING_STEPS), 0.05))
