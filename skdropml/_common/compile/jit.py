"""How kernels are compiled."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from skdropml._common.compile.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they can do without reference counts on array views.
_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class _Compiled(CPUDispatcher):
    """Like ``njit``, but deaf to NUMBA_DISABLE_JIT: vectors have no meaning in plain Python."""

    @global_compiler_lock
    def compile(self, signature: Any) -> Any:
        was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            return super().compile(signature)
        finally:
            numba.config.DISABLE_JIT = was_disabled


class _LinkedOnly(JITCodeLibrary):
    """A subroutine's code, which only its kernel optimises and turns into machine code.

    Numba would do both at every level of the calls, and take twice as long.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _SubroutineCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), "subroutine")
        return super().define_pipelines()


def kernel(function: Function) -> Function:
    """Compile on first use, for calls from Python. Sums may be reordered; NaN is kept."""
    compiled = _Compiled(function, targetoptions=_OPTIONS | {"fastmath": {"contract", "reassoc"}})
    # If no folder is writable, each process compiles for itself.
    with contextlib.suppress(RuntimeError, OSError):
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile as a part of the kernels that call it."""
    options = {"fastmath": {"contract"}, "no_cpython_wrapper": True, "forceinline": True}
    return cast(
        Function,
        _Compiled(function, targetoptions=_OPTIONS | options, pipeline_class=_SubroutineCompiler),
    )
