"""Threads over fixed pieces of work, with BLAS held to one thread meanwhile.

Pieces never depend on the number of threads, so neither do results.
"""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from skdropml._common.arrays import Array
from skdropml._common.batches import even_slices

Piece = TypeVar("Piece")
Result = TypeVar("Result")

# Multiplications that are worth waking a thread for.
WORK_PER_THREAD = 4_000_000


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


@functools.cache
def _keep_freed_memory() -> None:
    """Free one large block, after which glibc reuses smaller ones.

    Until then it hands each step's temporaries back to the system, and faulting them in again
    takes longer than computing on them.
    """
    np.empty(2**24, np.uint8)


class _BlasLimit:
    """The limit is global to the process: the first caller sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._allowed: list[int] = []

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

    def forget_holders(self) -> None:
        """Start afresh in a forked child, where the threads that held the limit are gone."""
        if self._holders:
            _set_blas_threads(self._allowed)
        self._lock = threading.Lock()
        self._holders = 0


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BLAS_LIMIT.forget_holders)


class Workers:
    """The calling thread and its helpers."""

    def __init__(self, n_threads: int, cancelled: threading.Event | None = None) -> None:
        self.n_threads = n_threads
        self._is_inside_piece = cancelled is not None
        self._cancelled = cancelled or threading.Event()

    @functools.cached_property
    def _helpers(self) -> ThreadPoolExecutor:
        # Some BLAS libraries have a limit for each thread.
        return ThreadPoolExecutor(self.n_threads - 1, "skdropml", _set_blas_threads)

    def alone(self) -> "Workers":
        """Make the workers for use inside a piece: one thread, cancelled along with these."""
        return Workers(1, self._cancelled)

    def checkpoint(self) -> None:
        """Abandon a piece if another has failed, or the user has pressed Ctrl-C."""
        if self._cancelled.is_set():
            raise CancelledError

    def map(self, function: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
        """Apply a function to each piece, and return the results in order."""
        n_helpers = min(self.n_threads, len(pieces)) - 1
        if n_helpers < 1:
            return [function(piece) for piece in pieces]
        results: list[Any] = [None] * len(pieces)
        failures: list[BaseException] = []
        queue = iter(range(len(pieces)))

        def drain() -> None:
            try:
                for index in queue:
                    self.checkpoint()
                    results[index] = function(pieces[index])
            except BaseException as failure:
                failures.append(failure)
                self._cancelled.set()

        helpers = [self._helpers.submit(drain) for _ in range(n_helpers)]
        drain()
        wait([helper for helper in helpers if not helper.cancel()])
        if failures:
            raise failures[0]
        return results

    def matmul(self, left: Array, right: Array) -> Array:
        """Multiply matrices, in blocks of rows or columns where that is worth threads."""
        (height, inner), width = left.shape, right.shape[1]
        work = height * inner * width
        is_dense_numpy = isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
        if self._is_inside_piece or not is_dense_numpy or work < 4 * WORK_PER_THREAD:
            return left @ right
        # Each block packs the other operand anew, so there are few of them.
        n_blocks = min(2 * round(max(1.0, work / (128 * WORK_PER_THREAD)) ** 0.5), 16)
        out = np.empty((height, width), np.result_type(left, right))
        if height >= width:
            blocks = even_slices(height, n_blocks)
            self.map(lambda rows: np.matmul(left[rows], right, out=out[rows]), blocks)
        else:
            blocks = even_slices(width, n_blocks)
            self.map(lambda part: np.matmul(left, right[:, part], out=out[:, part]), blocks)
        return out

    def close(self) -> None:
        """Stop the helpers."""
        self._cancelled.set()
        if "_helpers" in vars(self):
            self._helpers.shutdown()


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide ``n_jobs`` threads; for ``None``, as many as BLAS is allowed."""
    _keep_freed_memory()
    with _BLAS_LIMIT.held() as allowed:
        if n_jobs is None:
            n_jobs = allowed
        elif n_jobs < 0:
            n_jobs = max(joblib.cpu_count() + 1 + n_jobs, 1)
        workers = Workers(n_jobs)
        try:
            yield workers
        finally:
            workers.close()
