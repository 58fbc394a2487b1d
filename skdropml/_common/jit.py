"""How kernels are compiled and cached."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they can do without reference counts on array views.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _digest_of_compiled_sources() -> str:
    here = Path(__file__)
    package = here.parents[1]
    sources = [here, here.with_name("simd.py"), *sorted(package.glob("*/kernels/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


_DIGEST = _digest_of_compiled_sources()


def kernel(function: Function) -> Function:
    """Compile on first use, for calls from Python. Sums may be reordered; NaN is kept."""
    # Numba checks only a kernel's own file. With the digest in its name, the cache entry
    # also expires when a callee or an option changes.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(fastmath={"contract", "reassoc"}, **_OPTIONS)(function)
    # If no folder is writable, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile as a part of the kernels that call it."""
    compile_ = numba.njit(
        fastmath={"contract"}, no_cpython_wrapper=True, forceinline=True, **_OPTIONS
    )
    return cast(Function, compile_(function))
