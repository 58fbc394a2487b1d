"""Holding BLAS to one thread while the package's own threads run."""

import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: Iterable[int] = ()) -> None:
    """Give each library its count, or by default one thread."""
    for library, count in zip(_blas_libraries(), counts or itertools.repeat(1), strict=False):
        library.set_num_threads(count)
        # Since threadpoolctl 3.8, the thread that sets the limit locks all others out of it.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class _BlasLimit:
    """The limit is global to the process: the first caller sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._allowed: list[int] = []
        self._this_thread = threading.local()

    @contextmanager
    def held(self) -> Iterator[int]:
        """Yield the number of threads that BLAS was allowed."""
        with self._lock:
            if self._holders == 0:
                self._allowed = [library.get_num_threads() for library in _blas_libraries()]
                _set_blas_threads()
            self._holders += 1
        try:
            yield min(self._allowed, default=os.cpu_count() or 1)
        finally:
            with self._lock:
                if self._holders == 1:
                    _set_blas_threads(self._allowed)
                self._holders = max(self._holders - 1, 0)

    def extend_to_this_thread(self) -> None:
        """Limit a helper while the limit is held: some libraries have one for each thread."""
        if not hasattr(self._this_thread, "is_limited"):
            _set_blas_threads()
            self._this_thread.is_limited = True

    def forget_holders(self) -> None:
        """Start afresh in a forked child, where the threads that held the limit are gone."""
        if self._holders:
            _set_blas_threads(self._allowed)
        self._lock = threading.Lock()
        self._holders = 0


BLAS_LIMIT = _BlasLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BLAS_LIMIT.forget_holders)
