import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from threadpoolctl import ThreadpoolController

from skdropml._common.parallel import blas


class SharedLibrary:
    count = 4

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count


class PerThreadLibrary(SharedLibrary, threading.local):
    pass


class SequentialLibrary(SharedLibrary):
    def get_num_threads(self):
        return 1


def limit_of(libraries):
    limit = blas.BlasLimit()
    vars(limit)["_libraries"] = libraries
    return limit


def counts(libraries):
    return [library.get_num_threads() for library in libraries]


@pytest.mark.parametrize("kind", ["installed", "shared", "per thread", "both"])
def test_overlapping_calls_are_each_limited_and_leave_the_limit_as_it_was(kind):
    libraries = {
        "installed": ThreadpoolController().select(user_api="blas").lib_controllers,
        "shared": [SharedLibrary()],
        "per thread": [PerThreadLibrary()],
        "both": [SharedLibrary(), PerThreadLibrary()],
    }[kind]
    limit, before = limit_of(libraries), counts(libraries)
    has_begun, may_end = threading.Event(), threading.Event()

    def second(allowed):
        has_begun.set()
        may_end.wait(60)
        return allowed, set(counts(libraries))

    def first(allowed):
        outcome = other.submit(limit.run, second)
        has_begun.wait(60)
        assert (allowed, set(counts(libraries))) == (max(before), {1})
        return outcome

    with ThreadPoolExecutor(1) as other:
        outcome = limit.run(first)
        may_end.set()
        assert outcome.result() == (max(before), {1})
        assert counts(libraries) == other.submit(counts, libraries).result() == before


def test_a_sequential_or_unseen_library_does_not_decide_the_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    assert limit_of([SequentialLibrary(), SharedLibrary()]).run(int) == 4
    assert limit_of([]).run(int) == 3


def test_ctrl_c_in_any_call_leaves_the_limit_as_it_was():
    libraries = [SharedLibrary(), SharedLibrary()]
    limit = limit_of(libraries)
    for countdown in itertools.count():
        calls = itertools.count()

        def strike(frame, event, _, calls=calls, countdown=countdown):
            if event == "call" and next(calls) == countdown:
                raise KeyboardInterrupt

        try:
            sys.settrace(strike)
            limit.run(int)
            break
        except KeyboardInterrupt:
            assert counts(libraries) == [4, 4]
        finally:
            sys.settrace(None)
    assert countdown > 10


def test_a_first_call_under_a_limit_and_then_threads():
    script = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from skdropml import sparse_encode

def code(_):
    sparse_encode(np.ones((500, 50)), np.eye(50), algorithm="threshold")

before = threadpool_info()
with threadpool_limits(2):
    code(0)
list(ThreadPoolExecutor(4).map(code, range(200)))
assert threadpool_info() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
