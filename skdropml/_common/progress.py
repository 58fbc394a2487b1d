"""Reporting on training: the bar that ``verbose`` turns on, and callbacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def asks_to_stop(callback: Callable[[Any], Any], estimator: Any) -> bool:
    """Call a user's callback. Only a true Boolean stops training, not any value it returns."""
    answer = callback(estimator)
    return isinstance(answer, bool | np.bool_) and bool(answer)


@contextmanager
def progress(verbose: int, name: str, n_steps: int | None) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each step's loss."""
    if not verbose:
        yield lambda loss: None
        return
    from tqdm.auto import tqdm  # noqa: PLC0415 (slow to import, and seldom needed)

    with tqdm(desc=name, total=n_steps, unit="step") as bar:

        def report(loss: float) -> None:
            bar.set_postfix(loss=loss, refresh=False)
            bar.update()

        yield report
