import _thread
import multiprocessing
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from traceback import extract_stack

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from skdropml import SparseCoder
from skdropml._coding import atoms
from skdropml._coding.solvers import active_set
from skdropml._common.parallel.threads import N_CORES, with_workers
from tests.coding.problems import easy_problem
from tests.estimators import ESTIMATORS, fit_transform


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def in_threads(function, items):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(function, items))


def in_forks(function, items):
    # Forking while the limit is held is the hard case.
    def fork(_):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map_async(function, items).get(timeout=120)

    return with_workers(2, fork)


def in_joblib(backend):
    return lambda function, items: joblib.Parallel(2, backend)(map(joblib.delayed(function), items))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "run",
    [in_threads, in_forks, in_joblib("threading"), in_joblib("loky")],
    ids=["threads", "fork", "threading", "loky"],
)
def test_concurrent_use_changes_neither_results_nor_the_blas_limit(run):
    estimators, before = 3 * list(ESTIMATORS.values()), blas_threads()
    expected = [fit_transform(estimator) for estimator in estimators]
    for found, wanted in zip(run(fit_transform, estimators), expected, strict=True):
        assert_array_equal(found, wanted)
    assert blas_threads() == before


@pytest.mark.parametrize("limit", [1, 2])
def test_by_default_there_are_as_many_threads_as_blas_is_allowed(limit):
    def nest(outer):
        return with_workers(None, lambda inner: (outer.n_threads, inner.n_threads, *blas_threads()))

    with threadpool_limits(limit):
        outer, inner, *limits = with_workers(None, nest)
    assert outer == inner == min(limit, N_CORES)
    assert set(limits) == {1}


def share_out(function, pieces, n_threads=2):
    return with_workers(n_threads, lambda workers: workers.map(function, pieces))


def names_of_two_threads_that_meet(_=None):
    meeting = threading.Barrier(2, timeout=60)
    return set(share_out(lambda _: (meeting.wait(), threading.get_ident())[1], range(2)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_share_a_bounded_set_of_helpers_and_a_forked_child_has_its_own():
    seen = set().union(*(names_of_two_threads_that_meet() for _ in range(200)))
    assert 2 <= len(seen) <= max(N_CORES, 2)
    assert [len(names) for names in in_forks(names_of_two_threads_that_meet, [0])] == [2]


def test_a_call_does_not_wait_for_helpers_that_another_call_occupies():
    n_threads = max(N_CORES, 2)
    all_busy, release = threading.Barrier(n_threads + 1, timeout=60), threading.Event()

    def occupy():
        return share_out(
            lambda _: (all_busy.wait(), release.wait(60))[1], range(n_threads), n_threads
        )

    with ThreadPoolExecutor(1) as other:
        occupied = other.submit(occupy)
        all_busy.wait()
        pieces = np.arange(-3, 0)
        assert share_out(abs, pieces) == [3, 2, 1]
        reference = weakref.ref(pieces)
        del pieces
        assert reference() is None
        release.set()
        assert all(occupied.result())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_prepares_a_dictionary(monkeypatch):
    inside, release, unit_rows = threading.Event(), threading.Event(), atoms.unit_rows

    def stall_once(matrix):
        if not inside.is_set():
            inside.set()
            release.wait(150)
        return unit_rows(matrix)

    expected = fit_transform(ESTIMATORS["coder"])
    monkeypatch.setattr(atoms, "unit_rows", stall_once)
    with ThreadPoolExecutor(1) as other:
        other.submit(fit_transform, ESTIMATORS["coder"])
        assert inside.wait(60)
        try:
            assert_array_equal(in_forks(fit_transform, [ESTIMATORS["coder"]])[0], expected)
        finally:
            release.set()


def test_a_thread_that_outlives_the_main_one():
    script = """
import threading
from skdropml._common.parallel.threads import with_workers

def late():
    threading.main_thread().join()
    print(with_workers(2, lambda workers: workers.map(abs, [-1, -2])))

threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[1, 2]"


@pytest.fixture
def ctrl_c_enabled():
    # A shell starts background jobs with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c_enabled")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_reaches_a_call_in_the_middle_of_a_row(n_jobs, monkeypatch):
    X, D = easy_problem(64, 3000, 1000)
    advance, calls = active_set.advance, []

    def interrupted(*arguments):
        calls.append(advance(*arguments))
        if calls.count(0) == 3:
            _thread.interrupt_main()
        return calls[-1]

    monkeypatch.setattr(active_set, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        SparseCoder(D, transform_alpha=1e-6, n_jobs=n_jobs).transform(X)
    assert 0 in calls  # The kernel paused within a row.
    # No helper is still at work.
    assert not any(
        frame.name == "drain"
        for top in sys._current_frames().values()
        for frame in extract_stack(top)
    )


@pytest.mark.parametrize("shape", [(300, 200, 400), (700, 300, 100)])
def test_a_product_in_blocks(shape, rng):
    left, right = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    assert_allclose(
        with_workers(2, lambda workers: workers.matmul(left, right)),
        np.matmul(left, right),
        atol=1e-10,
    )
