"""Decorators for compiled code: `kernel` is called from Python, `helper` and `generic` from kernels.

Compiled code has no reference counting and so cannot allocate: Python allocates and kernels fill.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from forestkit.compiled.internals import HELPER_OPTIONS, machine_code, make_kernel
from forestkit.compiled.processor import COMPRESS

CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)

as_int: Any = np.int64  # Widens an integer in a kernel, so that a helper is compiled for one width only.


@functools.cache
def _explain_the_wait() -> None:
    """Say once that compiling has begun, but only at a terminal or in a notebook, and not in logs."""
    is_notebook = "ipykernel" in sys.modules or "marimo" in sys.modules
    if sys.stderr is not None and (is_notebook or sys.stderr.isatty()):
        message = "forestkit is compiling for this kind of model. It takes some seconds, once."
        print(message, file=sys.stderr, flush=True)


def kernel[Function: Callable[..., Any]](function: Function, unrolls: bool = False) -> Function:
    """Compile an entry point that releases the GIL and is cached on disk."""
    return make_kernel(function, unrolls, f"{CHECKS_BOUNDS} {COMPRESS} {int(numba.config.OPT)}", _explain_the_wait)


def unrolled_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel whose scalar loops gain from unrolling, which takes LLVM 50% longer."""
    return kernel(function, unrolls=True)


class Specialized:
    """A kernel that looks at its arguments' types on the first call only. Later calls must pass the same types.

    numba takes longer to find the types in a large tuple than a small tree takes to grow.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._machine_code: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._machine_code is None:
            self._machine_code = machine_code(self._kernel, arguments)
        return self._machine_code(*arguments)


def dispatch[Function: Callable[..., Any]](
    stub: Function, choose: Callable[..., Callable[..., Any]], inline: bool = True
) -> Function:
    """Compile calls of `stub` as whichever function `choose` returns for the types of the arguments."""
    overload(stub, jit_options={**HELPER_OPTIONS, "forceinline": inline}, strict=False)(functools.wraps(stub)(choose))
    return stub


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from kernels, which inline it."""
    return dispatch(function, lambda *_: function)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from kernels without forcing it inline, if it is too long to copy into each caller."""
    return dispatch(function, lambda *_: function, inline=False)


def generic[Function: Callable[..., Any]](stub: Function) -> Function:
    """Compile `stub(first, ...)` as the method of that name on the NamedTuple `first`, or else as the stub's body."""
    return dispatch(stub, lambda first, *_: getattr(getattr(first, "instance_class", None), stub.__name__, stub))


def optional[Result](
    needs: str = "_fields", inline: bool = True, default: Any = inspect.Parameter.empty
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Decorate a helper that is compiled only if its first argument is a NamedTuple with the attribute `needs`.

    Every NamedTuple has `_fields`. For any other first argument, such as None, the call does nothing, so an unused
    option costs nothing to compile. It then returns `default` or, without one, its second argument unchanged.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        names = list(signature.parameters)
        result = (
            "None" if signature.return_annotation is None else names[1] if default is signature.empty else "default"
        )
        # The lambda is built from text since numba cannot match *args.
        skipped = eval(f"lambda {', '.join(names)}: {result}", {"__name__": function.__module__, "default": default})
        return dispatch(
            function,
            lambda first, *_: function if hasattr(getattr(first, "instance_class", None), needs) else skipped,
            inline,
        )

    return decorate
