"""Decorators for compiled code: `kernel` is called from Python, `helper` and `generic` from kernels.

Compiled code counts no references and so cannot allocate: Python allocates and kernels fill.
"""

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
import numpy as np
from numba._dispatcher import compute_fingerprint
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.sigutils import normalize_signature
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

if numba.config.DISABLE_JIT:
    raise ImportError("forestkit's kernels cannot run as plain Python. Unset NUMBA_DISABLE_JIT.")

CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)

as_int: Any = np.int64  # Widens an integer in a kernel, so that a helper is compiled for one width only.


def _digest_of_compiled_sources() -> str:
    """numba notices edits to a kernel's own file only, so cache files are named after every file with compiled code."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    compiled = b"".join(source for source in sources if b"forestkit.compiled" in source or b"numba" in source)
    return hashlib.sha256(compiled + bytes([CHECKS_BOUNDS])).hexdigest()[:12]


class _LinkOnlyLibrary(JITCodeLibrary):
    """Code that is only ever linked into a kernel, and optimised there.

    numba would optimise a helper and emit its machine code once more for each level of callers above it.
    """

    @property
    def codegen(self) -> Any:
        # numba would write the function's Python environment into machine code that does not exist.
        return SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):
    def __init__(self, typing_context: Any, target_context: Any, _library: None, *rest: Any) -> None:
        super().__init__(typing_context, target_context, _LinkOnlyLibrary(target_context.codegen(), "helper"), *rest)


class _KernelCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        _explain_the_wait()


class _CheckedCache(FunctionCache):
    """Processes that compile at once may give the code for different types the same file name."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        loaded = super().load_overload(signature, context)
        return loaded if loaded and loaded.signature.args == tuple(normalize_signature(signature)[0]) else None


@functools.cache
def _explain_the_wait() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("forestkit is compiling for this kind of model. It takes some seconds, once.", file=sys.stderr)


_DIGEST = _digest_of_compiled_sources()
_MACHINE_CODE: dict[tuple[Any, bytes], Any] = {}
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}
_HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": _HelperCompiler}


def kernel(function: Function) -> Function:
    """Compile an entry point that releases the GIL and is cached on disk."""
    compiled = numba.njit(nogil=True, pipeline_class=_KernelCompiler, **_OPTIONS)(function)
    name = function.__qualname__
    function.__qualname__ = f"{name}.{_DIGEST}"
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = _CheckedCache(function)
    function.__qualname__ = name
    return compiled


class Specialized:
    """A kernel for a caller whose arguments keep their types, as they must: only the first call looks at them.

    numba takes longer to find the types in a large tuple than a small tree takes to grow.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._machine_code: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._machine_code is None:
            key = self._kernel, compute_fingerprint(arguments)
            if key not in _MACHINE_CODE:
                _MACHINE_CODE[key] = self._kernel.compile(tuple(map(numba.typeof, arguments)))
            self._machine_code = _MACHINE_CODE[key]
        return self._machine_code(*arguments)


def dispatch(stub: Function, choose: Callable[..., Callable[..., Any]], inline: bool = True) -> Function:
    """Compile calls of `stub` as whichever function `choose` returns for the types of the arguments."""
    overload(stub, jit_options={**_HELPER_OPTIONS, "forceinline": inline}, strict=False)(functools.wraps(stub)(choose))
    return stub


def helper(function: Function) -> Function:
    """Make a function callable from kernels, which inline it."""
    return dispatch(function, lambda *_: function)


def subroutine(function: Function) -> Function:
    """A helper that is too long to be copied into each of its callers."""
    return dispatch(function, lambda *_: function, inline=False)


def generic(stub: Function) -> Function:
    """Compile `stub(first, ...)` as the method of that name on the NamedTuple `first`, or else as the stub's body."""
    return dispatch(stub, lambda first, *_: getattr(getattr(first, "instance_class", None), stub.__name__, stub))


def optional(needs: str = "_fields", inline: bool = True) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """A helper that is compiled only if its first argument is a NamedTuple (with the method `needs`, if given).

    Otherwise it does nothing, and any result is its second argument. So an unused feature costs nothing to compile.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        names = list(signature.parameters)
        result = None if signature.return_annotation is None else names[1]
        skipped = eval(f"lambda {', '.join(names)}: {result}", function.__globals__)  # numba cannot match *args.
        return dispatch(
            function,
            lambda first, *_: function if hasattr(getattr(first, "instance_class", None), needs) else skipped,
            inline,
        )

    return decorate
