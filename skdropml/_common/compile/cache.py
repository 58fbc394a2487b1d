"""Numba's cache on disk, made safe for several processes and for a full disk."""

import contextlib
import hashlib
from importlib.resources import files
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_COMPILED_FOLDERS = "_common/compile", "_coding/kernels", "_dictionary/kernels"


def _digest_of_compiled_sources() -> str:
    """Numba checks only a kernel's own file, and would miss a change in a callee."""
    folders = (files("skdropml").joinpath(name) for name in _COMPILED_FOLDERS)
    sources = sorted(
        path.read_bytes() for part in folders for path in part.iterdir() if path.name[-3:] == ".py"
    )
    return hashlib.sha256(b"".join(sources)).hexdigest()


_DIGEST = _digest_of_compiled_sources()


class _FilePerVariant(IndexDataCacheFile):
    """Names each compiled variant by its key. Numba numbers them, without a lock."""

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((key, numba.__version__, _DIGEST)).encode()).hexdigest()
        return self._data_name(int(digest[:15], 16))

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        return self._load_data(self._name(key))


class KernelCache(FunctionCache):
    """A cache whose failure to read or write costs only a compilation."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _FilePerVariant(self._cache_path, self._impl.filename_base, None)

    def _guard_against_spurious_io_errors(self) -> Any:
        return contextlib.suppress(OSError)
