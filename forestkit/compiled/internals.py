"""All that builds on numba's private parts. It is the reason why pyproject.toml bounds numba's version."""

import contextlib
import gc
import hashlib
import pickle
from collections.abc import Callable, Iterator
from graphlib import TopologicalSorter
from types import SimpleNamespace
from typing import Any, ClassVar

import llvmlite.binding as llvm
import numba
from numba._dispatcher import compute_fingerprint
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.itanium_mangler import mangle_identifier
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.sigutils import normalize_signature

from forestkit.compiled import cache

# For all compiled code. Division by zero does not raise, and `_nrt` turns reference counting off.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}
# Compiler passes for closures, with-blocks, literal values and inlining in numba's own IR, none of which kernels use.
_NEEDLESS_PASSES = {
    "inline_closure_likes",
    "with_lifting",
    "inline_inlinables",
    "inline_overloads",
    "LiteralPropagation",
    "literal_unroll",
    "find_literally",
    "ir_legalization",  # Ends each variable's life, which matters to reference counts only.
}


def processor_features() -> list[str]:
    """The processor features that code is compiled for, such as "+avx2"."""
    return (get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES).split(",")


class _HelperLibrary(JITCodeLibrary):
    """A helper's code, which is only ever linked into a kernel, and optimised there.

    numba would link, optimise and emit a helper once more for each level of callers above it. This library is not
    linked with the helpers that it calls, so only a `_KernelLibrary` can use it.
    """

    @property
    def codegen(self) -> Any:
        # numba would write the function's Python environment into machine code that does not exist.
        return SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(JITCodeLibrary):
    """A kernel's code, which is linked with all its helpers at once, and optimised once.

    numba's earlier optimisation passes are skipped: they serve reference counting, which is off.
    """

    unrolls = False
    _linking_libraries: list[Any]

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.enable_object_caching()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=int(numba.config.OPT))
        options.loop_vectorization = True
        options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = self.unrolls
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)

    def finalize(self) -> None:
        callees = {}
        waiting = list(self._linking_libraries)
        while waiting:
            if (library := waiting.pop()) not in callees:
                callees[library] = library._linking_libraries if isinstance(library, _HelperLibrary) else []
                waiting += callees[library]
        # Callers go first, since the linker drops a function that nothing has asked for yet.
        self._linking_libraries = list(TopologicalSorter(callees).static_order())[::-1]
        super().finalize()


class _UnrollingLibrary(_KernelLibrary):
    unrolls = True


def _short_symbol(name: str, argument_types: Any, *, abi_tags: Any = (), uid: int | None = None) -> str:
    """A function's name in LLVM. numba's names spell out every nested type, in kilobytes that each call repeats."""
    digest = hashlib.sha256(repr((name, tuple(argument_types), abi_tags, uid)).encode()).hexdigest()[:16]
    return "_Z" + mangle_identifier(f"{name}.{digest}")


class _Pipeline(Compiler):
    """numba's compiler with a `library_class` for its output, short symbols, and none of the needless passes."""

    library_class: ClassVar[type]

    def __init__(self, typing_context: Any, target_context: Any, _library: None, *rest: Any) -> None:
        library = self.library_class(target_context.codegen(), "forestkit")
        super().__init__(typing_context, target_context, library, *rest)
        self.state.targetctx.mangler = _short_symbol  # The context is this compilation's own copy.

    def define_pipelines(self) -> list[Any]:
        (manager,) = super().define_pipelines()
        manager.passes = [entry for entry in manager.passes if entry[0].name() not in _NEEDLESS_PASSES]
        manager.finalize()
        return [manager]


class _HelperPipeline(_Pipeline):
    library_class = _HelperLibrary
    _results: ClassVar[dict[Any, Any]] = {}

    def compile_extra(self, function: Any) -> Any:
        """Compile a helper once for each signature. numba would do so again for each set of its callers' options."""
        if (key := (function, tuple(self.state.args), self.state.flags.forceinline)) not in self._results:
            self._results[key] = super().compile_extra(function)
        return self._results[key]._replace(metadata={})  # numba writes timings into the metadata of each result.


class _KernelPipeline(_Pipeline):
    library_class = _KernelLibrary


class _UnrollingPipeline(_Pipeline):
    library_class = _UnrollingLibrary


HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": _HelperPipeline}


class _DiskCache(NullCache):
    """Connects a kernel's dispatcher to the files of `cache.py`."""

    def __init__(self, kernel_name: str, settings: str, on_miss: Callable[[], None]) -> None:
        self._kernel_name = kernel_name
        self._settings = settings
        self._on_miss = on_miss

    def _variant(self, signature: Any, context: Any) -> str:
        return repr((tuple(normalize_signature(signature)[0]), context.codegen().magic_tuple(), self._settings))

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if (content := cache.read(self._kernel_name, self._variant(signature, context))) is not None:
            loaded = CompileResult._rebuild(context, *pickle.loads(content))
            if loaded.signature.args == tuple(normalize_signature(signature)[0]):  # Two classes may share a name.
                return loaded
        self._on_miss()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Addresses in this process would mean nothing to another.
            variant = self._variant(signature, result.target_context)
            cache.write(self._kernel_name, variant, serialize.dumps(result._reduce()))


_CALL_SIGNATURES: dict[Any, Any] = {}


def _resolve_call_once(function: Any, argument_types: Any, keywords: Any) -> Any:
    """The signature of a call, memoised. numba would try all its templates again for each `+` between two integers."""
    context = cpu_target.typing_context
    key = function, tuple(argument_types), tuple(dict(keywords).items())
    if _CALL_SIGNATURES.get(key) is None:
        _CALL_SIGNATURES[key] = type(context).resolve_function_type(context, function, argument_types, keywords)
    return _CALL_SIGNATURES[key]


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Change global settings only while a kernel compiles, so that other packages' numba functions never see them."""
    with global_compiler_lock:
        was_disabled = numba.config.DISABLE_JIT
        was_collecting = gc.isenabled()
        try:
            numba.config.DISABLE_JIT = False  # Kernels cannot run as plain Python.
            gc.disable()  # The collector would spend a tenth of the time on the compiler's many objects.
            cpu_target.typing_context.resolve_function_type = _resolve_call_once
            yield
        finally:
            vars(cpu_target.typing_context).pop("resolve_function_type", None)
            numba.config.DISABLE_JIT = was_disabled
            if was_collecting:
                if not gc.get_freeze_count():
                    # Freezing and thawing moves the new objects to the oldest generation without a pass over them.
                    gc.freeze()
                    gc.unfreeze()
                gc.enable()


class _Kernel(CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        with _compiling():
            return super().compile(signature)


def make_kernel(function: Callable[..., Any], unrolls: bool, settings: str, on_miss: Callable[[], None]) -> Any:
    """A numba dispatcher for `function` that uses forestkit's compiler pipeline and disk cache.

    `settings` joins the cache key, and names whatever the machine code depends on besides the sources, the argument
    types and the processor. `on_miss` is called before compiling.
    """
    options = {**_OPTIONS, "nopython": True, "nogil": True, "boundscheck": None}
    kernel = _Kernel(function, targetoptions=options, pipeline_class=_UnrollingPipeline if unrolls else _KernelPipeline)
    if function.__module__.startswith("forestkit."):  # The cache would not notice an edit to any other source.
        kernel._cache = _DiskCache(f"{function.__module__}.{function.__name__}", settings, on_miss)
    return kernel


_MACHINE_CODE: dict[tuple[Any, bytes], Any] = {}


def machine_code(kernel: Any, arguments: tuple[Any, ...]) -> Any:
    """The kernel's compiled function for the types of `arguments`. It does not check the types when it is called."""
    key = kernel, compute_fingerprint(arguments)  # Many times faster than finding the types.
    if key not in _MACHINE_CODE:
        _MACHINE_CODE[key] = kernel.compile(tuple(map(numba.typeof, arguments)))
    return _MACHINE_CODE[key]
