import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

from skdropml._common import blas


class SharedLibrary:
    count = 4

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count


class PerThreadLibrary(SharedLibrary, threading.local):
    pass


@pytest.mark.parametrize("kind", ["installed", "shared", "per thread", "both"])
def test_overlapping_calls_are_each_limited_and_leave_the_limit_as_it_was(kind, monkeypatch):
    controller = ThreadpoolController().select(user_api="blas")
    controller.lib_controllers = libraries = {
        "installed": controller.lib_controllers,
        "shared": [SharedLibrary()],
        "per thread": [PerThreadLibrary()],
        "both": [SharedLibrary(), PerThreadLibrary()],
    }[kind]
    monkeypatch.setattr(ThreadpoolController, "select", lambda *_, **__: controller)

    def counts():
        return [library.get_num_threads() for library in libraries]

    limit, before = blas.BlasLimit(), counts()
    theirs = limit.held()
    with ThreadPoolExecutor(1) as other:
        with limit.held() as allowed:
            assert allowed == other.submit(theirs.__enter__).result() == min(before)
            assert set(counts()) == {1}
        assert set(other.submit(counts).result()) == {1}
        other.submit(theirs.__exit__, None, None, None).result()
        assert counts() == other.submit(counts).result() == before
