import _thread
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from skdropml import SparseCoder
from skdropml._common.threads import start_workers
from skdropml.coding import resuming
from tests.coding.problems import easy_problem
from tests.estimators import ESTIMATORS, fit_transform


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def in_threads(function, items):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(function, items))


def in_forks(function, items):
    # Forking while the limit is held is the hard case.
    with start_workers(2), multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map_async(function, items).get(timeout=120)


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
    with threadpool_limits(limit), start_workers(None) as outer, start_workers(None) as inner:
        assert outer.n_threads == inner.n_threads == limit
        assert set(blas_threads()) == {1}


def test_the_limit_is_lifted_by_whichever_thread_leaves_last():
    before, theirs = blas_threads(), start_workers(1)
    with ThreadPoolExecutor(1) as other:
        with start_workers(1):
            other.submit(theirs.__enter__).result()
        assert set(blas_threads()) == {1}
        other.submit(theirs.__exit__, None, None, None).result()
        assert blas_threads() == before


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
    advance, calls, n_threads = resuming.advance, [], threading.active_count()

    def interrupted(*arguments):
        calls.append(advance(*arguments))
        if len(calls) == 3:
            _thread.interrupt_main()
        return calls[-1]

    monkeypatch.setattr(resuming, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        SparseCoder(D, transform_alpha=1e-6, n_jobs=n_jobs).transform(X)
    assert not any(calls)
    assert threading.active_count() <= n_threads


@pytest.mark.parametrize("shape", [(300, 200, 400), (700, 300, 100)])
def test_a_product_in_blocks(shape, rng):
    left, right = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    with start_workers(2) as workers:
        assert_allclose(workers.matmul(left, right), np.matmul(left, right), atol=1e-10)
