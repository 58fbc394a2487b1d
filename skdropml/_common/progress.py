"""Reporting on training: the loss curve, the bar that ``verbose`` turns on, and callbacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from tqdm.auto import tqdm

# Takes a step's loss, and a function that brings the learner's attributes up to date. It returns
# True to stop training.
Report = Callable[[float, Callable[[], None]], bool]


@contextmanager
def reporting(learner: Any) -> Iterator[Report]:
    """Yield the function that a learner's training calls after each step."""
    bar = tqdm(desc=type(learner).__name__, unit="step") if learner.verbose else None

    def report(loss: float, publish: Callable[[], None]) -> bool:
        learner.n_steps_ += 1
        learner.loss_curve_.append(loss)
        if bar is not None:
            bar.set_postfix(loss=loss, refresh=False)
            bar.update()
        if learner.callback is None:
            return False
        publish()
        answer = learner.callback(learner)
        # Only a true Boolean stops training, and not any value that a callback happens to return.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    with nullcontext() if bar is None else bar:
        yield report
