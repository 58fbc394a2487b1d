"""Telling when a loss has stopped falling."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Plateau:
    """Watches whether the last ``patience`` checks have lowered the loss by the share ``tol``."""

    tol: float
    patience: int | None
    best_state: Any = None
    _lowest: list[float] = field(default_factory=list)  # so far, after each check

    def is_reached(self, loss: float, state: Any) -> bool:
        """Record a check, and keep its state if that is the best."""
        lowest = self._lowest
        if not lowest or loss < lowest[-1]:
            self.best_state = state
        lowest.append(min([loss, *lowest[-1:]]))
        if self.patience is None or len(lowest) <= (window := max(self.patience, 1)):
            return False
        return lowest[-1] >= (1 - self.tol) * lowest[-1 - window]
