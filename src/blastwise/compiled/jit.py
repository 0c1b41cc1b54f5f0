"""The decorators that compile and cache the Numba kernels."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from blastwise.compiled import MISSING_NUMBA_TEXT, emit_compilation_notice, has_numba
from blastwise.errors import BlastwiseError

if not has_numba():
    raise BlastwiseError(
        "missing-dependency", f"The ELM and SVR models, and the studies, need {MISSING_NUMBA_TEXT}"
    )

from llvmlite import binding
from numba import jit, types
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _WholeProgramLibrary(JITCodeLibrary):
    """Optimises and generates machine code once, for a kernel and all that it calls.

    Numba's own library does both for each function, and again in each of its callers. Here only a
    kernel's Python wrapper is exported, so LLVM discards a subroutine's own copy as dead code.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._run_passes(module, "sroa", "simplify_cfg", "instruction_combine")

    def _optimize_final_module(self) -> None:
        module = self._final_module
        self._shared_module = module.clone()
        for function in self._shared_module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        for function in self.get_defined_functions():
            if not function.name.startswith("_ZN7cpython"):
                function.linkage = "internal"
        self._run_passes(module, "global_dead_code_eliminate")
        if any(self.get_defined_functions()):
            builder = self._create_pass_builder()
            builder.getModulePassManager().run(module, builder)

    def _create_pass_builder(self) -> Any:
        # The hot loops are unrolled by hand, and unrolling the rest only slows compilation.
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        options.loop_unrolling = options.loop_interleaving = False
        return binding.create_pass_builder(self._codegen._tm, options)

    def _run_passes(self, module: Any, *names: str) -> None:
        manager = binding.create_new_module_pass_manager()
        for name in names:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, self._create_pass_builder())


class _WholeProgramCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _WholeProgramLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        return super().define_pipelines()


# No kernel is called through a C pointer, and that wrapper is much of the compilation time.
# Reference counting (_nrt) took a sixth of the SVR's time, so kernels are passed their workspaces.
_OPTIONS: dict[str, Any] = {
    "nopython": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "fastmath": {"contract", "reassoc"},
}


class _CompilationListener(event.Listener):
    def on_start(self, _: event.Event) -> None:
        emit_compilation_notice()

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())


@cache
def _compute_fingerprint(directory: Path) -> str:
    sources = sorted([*directory.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that is cached on disk, releases the GIL and preserves NaN and infinity.

    A kernel cannot allocate arrays. Numba invalidates its cache only when the function's own file
    changes, so the cache name includes a hash of the files that the function may call into. If no
    cache directory is writable, each process compiles the kernel again.
    """
    function.__qualname__ += f"_{_compute_fingerprint(Path(function.__code__.co_filename).parent)}"
    options: dict[str, Any] = {"nogil": True, "pipeline_class": _WholeProgramCompiler, **_OPTIONS}
    try:
        return jit(cache=True, **options)(function)
    except RuntimeError:
        # Numba raises "no locator available" here, at decoration, before it compiles anything.
        return jit(cache=False, **options)(function)


class _Subroutine(CPUDispatcher):
    """Ignores literal types, for which Numba would compile a specialisation per constant."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def subroutine(function: Callable[..., Any], *, forceinline: bool = False) -> Any:
    """Compile a function that only kernels call. It may take and return SIMD vectors."""
    options = {"no_cpython_wrapper": True, "forceinline": forceinline, **_OPTIONS}
    return _Subroutine(function, targetoptions=options, pipeline_class=_WholeProgramCompiler)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a subroutine that is always inlined."""
    return subroutine(function, forceinline=True)
