"""Threads over fixed pieces of work, with BLAS held to one thread meanwhile.

Pieces never depend on ``n_jobs``, so neither do results.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import joblib
import numpy as np

from skdropml._common.arrays import Array
from skdropml._common.batches import even_slices
from skdropml._common.parallel.blas import BLAS_LIMIT

Piece = TypeVar("Piece")
Result = TypeVar("Result")

N_CORES = joblib.cpu_count()
# Multiplications that are worth waking a thread for.
WORK_PER_THREAD = 4_000_000
# This follows the machine and not n_jobs, on which results must not depend.
_FEWEST_PIECES = min(max(N_CORES, 2), 8)


def rows_per_piece(n_rows: int, fewest: int, most: int) -> int:
    """Share rows among the cores, in pieces that are worth a thread and that fit in memory."""
    n_pieces = _FEWEST_PIECES * max(-(-n_rows // (_FEWEST_PIECES * most)), 1)  # none left idle
    n_pieces = max(min(n_pieces, n_rows // max(fewest, 1)), 1)
    return min(-(-n_rows // n_pieces), most)


def rows_per_product(n_rows: int, n_inputs: int, n_outputs: int) -> int:
    """Size the pieces of rows that are each multiplied by one matrix, which is packed anew."""
    fewest = WORK_PER_THREAD // ((n_inputs + 8) * (n_outputs + 8))
    widest = max(n_inputs, n_outputs)
    return rows_per_piece(n_rows, fewest, max(2**19 // widest, min(256, 2**23 // widest), 1))


@functools.cache
def _keep_freed_memory() -> None:
    """Free one large block, after which glibc reuses smaller ones.

    Until then it hands each step's temporaries back to the system, and faulting them in again
    takes longer than computing on them.
    """
    np.empty(2**24, np.uint8)


@functools.cache
def _helpers() -> ThreadPoolExecutor:
    """Get the threads that all calls share. Starting one would double a short call."""
    return ThreadPoolExecutor(max(N_CORES - 1, 1), "skdropml", BLAS_LIMIT.limit_this_thread)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


class Workers:
    """The calling thread, and as many helpers as are free and allowed."""

    def __init__(self, n_threads: int, cancelled: threading.Event | None = None) -> None:
        self.n_threads = n_threads
        self._is_inside_piece = cancelled is not None
        self._cancelled = cancelled or threading.Event()
        self._asked: list[Future[None]] = []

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

        jobs = [drain]
        self._ask_helpers(lambda: jobs[0](), n_helpers)
        drain()
        self._dismiss_helpers()
        jobs.clear()  # A cancelled request may stay queued for long, and must not hold on to data.
        if failures:
            raise failures[0]
        return results

    def _ask_helpers(self, job: Callable[[], None], count: int) -> None:
        try:
            self._asked.extend(_helpers().submit(job) for _ in range(count))
        except RuntimeError as error:
            # The helpers end with the main thread. A thread that outlives it works alone.
            if "shutdown" not in str(error):
                raise

    def _dismiss_helpers(self) -> None:
        """Wait for those that have begun. The others may be busy with another call."""
        for helper in [helper for helper in self._asked if not helper.cancel()]:
            helper.result()
        self._asked = []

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
        """Make the helpers abandon this call's work."""
        self._cancelled.set()
        self._dismiss_helpers()


def with_workers(n_jobs: int | None, task: Callable[[Workers], Result]) -> Result:
    """Run a task with ``n_jobs`` threads; for ``None``, as many as BLAS is allowed."""

    def run(allowed: int) -> Result:
        count = min(allowed, N_CORES) if n_jobs is None else n_jobs
        workers = Workers(count if count > 0 else max(N_CORES + 1 + count, 1))
        try:
            return task(workers)
        finally:
            workers.close()

    _keep_freed_memory()
    return BLAS_LIMIT.run(run)
