"""Holding BLAS to one thread while the package's own threads run.

Calls can overlap, so the first to begin notes the limit, and the last to end puts it back. The
usual OpenBLAS has one limit for the process, and MKL has one for each thread.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

from skdropml._common.lazy import lazy

Result = TypeVar("Result")


def _set_limit(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Since threadpoolctl 3.8, the thread that sets the limit locks all others out of it.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


class BlasLimit:
    """The limit on all BLAS libraries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[object, dict[Any, int]] = {}  # and the limits that each one found
        self._allowed: dict[Any, int] = {}
        self._per_thread: set[Any] = set()

    @lazy
    def _libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def run(self, task: Callable[[int], Result]) -> Result:
        """Call ``task`` under the limit, with the number of threads that BLAS was allowed."""
        call = object()
        try:
            try:
                return task(self._begin(call))
            finally:
                self._end(call)
        finally:
            self._end(call)  # again, since Ctrl-C can strike in the first

    def _begin(self, call: object) -> int:
        with self._lock:
            found = {library: library.get_num_threads() for library in self._libraries}
            if self._calls:
                self._per_thread |= {library for library, count in found.items() if count > 1}
            else:
                self._allowed, self._per_thread = found, set()
            self._calls[call] = found
            self.limit_this_thread()
            # A sequential library says nothing of the user's wish, so the largest limit counts.
            # For a BLAS that is out of sight, joblib gives Numba the same share.
            return max(self._allowed.values(), default=numba.config.NUMBA_NUM_THREADS)

    def _end(self, call: object) -> None:
        with self._lock:
            for library, count in self._calls.get(call, {}).items():
                if len(self._calls) == 1:
                    _set_limit(library, self._allowed[library])
                elif library in self._per_thread:
                    _set_limit(library, count)
            self._calls.pop(call, None)

    def limit_this_thread(self) -> None:
        """Set the limit to one. A helper thread does so during a call, and keeps it for good."""
        for library in self._libraries if self._calls else ():
            _set_limit(library, 1)

    def reset_after_fork(self) -> None:
        """Start afresh in a child, where the threads that held the limit are gone."""
        for library, count in self._allowed.items() if self._calls else ():
            _set_limit(library, count)
        self._lock, self._calls = threading.Lock(), {}


BLAS_LIMIT = BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BLAS_LIMIT.reset_after_fork)
