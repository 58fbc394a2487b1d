"""Holding BLAS to one thread while the package's own threads run.

Some libraries have one limit for the process, as the usual OpenBLAS has. Others have one for each
thread, as MKL may. Calls can overlap, so the first to begin sets a limit and the last lifts it.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

N_CORES = os.cpu_count() or 1


def _set_limit(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Since threadpoolctl 3.8, the thread that sets the limit locks all others out of it.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


def _is_per_thread(library: Any) -> bool:
    """Try it out: the answer depends on the library, its build, the system and threadpoolctl."""
    before = library.get_num_threads()
    other = threading.Thread(target=_set_limit, args=(library, 1 if before > 1 else 2))
    other.start()
    other.join()
    is_unchanged = library.get_num_threads() == before
    _set_limit(library, before)
    return is_unchanged


class _Holders:
    """Counts the calls that hold some libraries to one thread."""

    def __init__(self, libraries: list[Any]) -> None:
        self.libraries = libraries
        self.allowed: list[int] = []
        self._count = 0

    def add(self) -> None:
        if self._count == 0:
            self.allowed = [library.get_num_threads() for library in self.libraries]
            for library in self.libraries:
                _set_limit(library, 1)
        self._count += 1

    def remove(self) -> None:
        if self._count == 1:
            self.clear()
        self._count = max(self._count - 1, 0)

    def clear(self) -> None:
        if self._count:
            for library, allowed in zip(self.libraries, self.allowed, strict=True):
                _set_limit(library, allowed)
        self._count = 0


class _OwnHolders(_Holders, threading.local):
    """The same, with a count for each thread."""


def _find_libraries() -> tuple[_Holders, _Holders]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    own = list(filter(_is_per_thread, libraries))
    return _Holders([library for library in libraries if library not in own]), _OwnHolders(own)


class BlasLimit:
    """The limit on all BLAS libraries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: tuple[_Holders, ...] = ()

    @contextmanager
    def held(self) -> Iterator[int]:
        """Yield the number of threads that BLAS was allowed."""
        with self._lock:
            shared, own = self._holders = self._holders or _find_libraries()
            shared.add()
            own.add()
        try:
            yield min(shared.allowed + own.allowed, default=N_CORES)
        finally:
            with self._lock:
                own.remove()
                shared.remove()

    def extend_to_helper(self) -> None:
        """Limit the present thread for good, in the libraries that have a limit for each."""
        self._holders[1].add()

    def forget_holders(self) -> None:
        """Start afresh in a forked child, where the threads that held the limit are gone."""
        self._lock = threading.Lock()
        for holders in self._holders:
            holders.clear()


BLAS_LIMIT = BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BLAS_LIMIT.forget_holders)
