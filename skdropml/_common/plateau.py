"""Telling when a loss has stopped falling."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass
class Plateau:
    """Counts the checks since the loss last fell by the share ``tol``, and keeps the best state."""

    tol: float
    patience: int | None
    best_loss: float = math.inf
    best_state: Any = None
    _reference: float = math.inf
    _n_stale: int = 0

    def is_reached(self, loss: float, state: Any) -> bool:
        """Record a check."""
        if loss < self.best_loss:
            self.best_loss, self.best_state = loss, state
        if loss < self._reference * (1 - self.tol):
            self._reference, self._n_stale = loss, 0
            return False
        self._n_stale += 1
        return self.patience is not None and self._n_stale >= self.patience
