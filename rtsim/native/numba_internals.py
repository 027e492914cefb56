"""With `numba_pipeline`, all that uses numba's private API, and so all that a new release of numba can break.

Two things here change how numba works:

- `KernelCache` replaces numba's disk cache, which misses a change in another source file, and is made of pickles.
- `link_into_callers` halves the time of a cold start. It is only an optimisation: where this numba lacks what it
  overrides, kernels are compiled in numba's own way, without `numba_pipeline` too, and those that Python calls are
  not cached.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import msgpack
import numba
import numpy as np
from numba.core import ccallback, codegen, compiler, config, funcdesc, sigutils, typing
from numba.core.environment import Environment
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python, rtsys
from numba.core.types import misc

from rtsim.native.numba_pipeline import KernelCompiler
from rtsim.support import cache, progress

_COMPILING = "compiling rtsim for this processor"
# With `_nrt` off, numba's runtime is left out, so code that would allocate does not compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


# Looking inside numba's objects


def kernel_options(dispatcher: Any) -> Mapping[str, Any]:
    """The options that a function was given to `numba.njit` with."""
    options: Mapping[str, Any] = _OPTIONS if isinstance(dispatcher, LazyDispatcher) else dispatcher.targetoptions
    return options


def intrinsic_definition(value: object) -> Any:
    """The Python function behind a `numba.extending.intrinsic`, or None for any other value."""
    return getattr(value, "_defn", None)


@contextlib.contextmanager
def counting_allocations() -> Iterator[Callable[[], int]]:
    """Yields a function that says how many allocations numba's runtime has made since the block began."""
    rtsys.initialize(cpu_target.target_context)
    _nrt_python.memsys_enable_stats()
    try:
        before = rtsys.get_allocation_stats().alloc
        yield lambda: int(rtsys.get_allocation_stats().alloc - before)
    finally:
        _nrt_python.memsys_disable_stats()


# The cache


class KernelCache:
    """One function's compiled versions in rtsim's disk cache, behind the interface that numba expects of a cache.

    `fingerprint` gives a digest of all the code and constants that go into the function. It is called at the first
    use, when every global that the function names has been defined.

    An entry travels in bundles, so it is plain data: a msgpack list of machine code and the names of its symbols.
    """

    cache_path = None

    def __init__(self, fingerprint: Callable[[], str], kind: str) -> None:
        self._fingerprint = functools.cache(fingerprint)
        self._kind = kind

    def _name(self, signature: Any, code_generator: Any) -> str:
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        flags = repr((self._kind, _OPTIONS, bool(config.BOUNDSCHECK), int(config.OPT), code_generator.magic_tuple()))
        arguments = repr([_layout(argument) for argument in getattr(signature, "args", signature)])
        return cache.digest(*versions, flags, arguments, self._fingerprint()) + ".native"

    def holds(self, signature: Any) -> bool:
        return cache.load(self._name(signature, cpu_target.target_context.codegen())) is not None

    def load_overload(self, signature: Any, context: Any) -> Any:
        data = cache.load(self._name(signature, context.codegen()))
        if data is None:
            progress.report(_COMPILING)
            return None
        return _rebuild(context, tuple(getattr(signature, "args", signature)), *msgpack.unpackb(data))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals or result.reload_init:
            return
        environments = [result.environment, *result._find_referenced_environments()]
        if not any(environment.consts for environment in environments):  # Python objects that the code refers to
            code, names = result.library.serialize_using_object_code(), [each.env_name for each in environments]
            entry = [code, result.fndesc.qualname, result.fndesc.mangled_name, names]
            cache.save(self._name(signature, result.codegen), msgpack.packb(entry))

    def flush(self) -> None:
        """Entries never go stale, so there is nothing to drop."""


def _rebuild(context: Any, arguments: Any, code: Any, name: str, symbol: str, environment_names: list[str]) -> Any:
    """numba's result of a compilation, from an entry of the cache.

    It claims to return any Python object. Only a compiled caller would need the true type, and none is given this
    result: see `link_into_callers`.
    """
    signature = typing.signature(numba.types.pyobject, *arguments)
    known = {"native": True, "modname": __name__, "qualname": name, "unique_name": name, "argtypes": arguments}
    unused = {"doc": "", "typemap": None, "calltypes": None, "args": (), "kws": ()}
    descriptors = [
        funcdesc.FunctionDescriptor(
            **known, **unused, restype=signature.return_type, mangler=lambda *_, **__: symbol, env_name=each
        )
        for each in environment_names
    ]
    own, *of_callees = map(Environment.from_fndesc, descriptors)
    library_name, kind, (machine_code, bitcode) = code
    if b"NRT_" in machine_code:  # it calls a function that was compiled with numba's runtime
        rtsys.initialize(context)
    # numba would parse the bitcode only to learn which entries the machine code has.
    entries = descriptors[0].llvm_cpython_wrapper_name, descriptors[0].llvm_cfunc_wrapper_name
    outline = llvm.parse_assembly("".join(f'define void @"{entry}"() {{ret void}}' for entry in entries))
    code = library_name, kind, (machine_code, outline.as_bitcode())
    result = compiler.CompileResult._rebuild(
        context, code, descriptors[0], own, signature, False, (), "", (), of_callees
    )
    result.library.stored_bitcode = bitcode
    return result


def _layout(argument: Any) -> object:
    """An argument's type in full: numba's own name for a named tuple leaves out the order of its fields."""
    if hasattr(argument, "types"):
        return (str(argument), getattr(argument, "fields", None), [_layout(item) for item in argument.types])
    return str(argument)


# Compiling


def _pipeline() -> Any:
    return KernelCompiler if _compiler_fits() else compiler.Compiler


class LazyDispatcher:
    """A kernel. It stands for numba's callable, which compiles a version for each set of argument types that it meets.

    That is made at its first use, since a warm start imports hundreds of kernels and calls ten.
    """

    def __init__(self, function: Callable[..., Any], kernel_cache: KernelCache) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self._kernel_cache = function, kernel_cache

    @functools.cached_property
    def _dispatcher(self) -> Any:
        dispatcher: Any = numba.njit(**_OPTIONS, no_cfunc_wrapper=True, pipeline_class=_pipeline())(self.py_func)
        if can_link_into_callers(dispatcher):
            dispatcher._cache = self._kernel_cache
            link_into_callers(dispatcher)
        return dispatcher

    __call__ = property(operator.attrgetter("_dispatcher"))  # so that a call passes through no Python code

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_dispatcher"), name)

    def __reduce__(self) -> Any:
        return self._dispatcher.__reduce__()

    def is_compiled(self, arguments: tuple[Any, ...]) -> bool:
        """Whether this process or the disk cache holds its machine code for these types of argument."""
        return arguments in self._dispatcher.overloads or self._kernel_cache.holds(arguments)


def compile_c_function(function: Callable[..., Any], signature: Any, kernel_cache: KernelCache) -> Any:
    """What `numba.cfunc` returns, with a kernel's options and cache."""
    options = {name: value for name, value in _OPTIONS.items() if name != "nogil"}
    compiled: Any = ccallback.CFunc(function, signature, locals={}, options=options, pipeline_class=_pipeline())
    compiled._cache = kernel_cache
    compiled.compile()
    return compiled


def bitcode_of(c_function: Any, symbol: str) -> bytes:
    """The optimised LLVM module of a function of integers from `compile_c_function`, with `symbol` as its C entry.

    numba's own entry reports an exception to Python. This one needs no Python, and like that, then returns 0.
    """
    inner = '@"{}"'.format(c_function.native_name.removeprefix("cfunc."))
    arguments = ", ".join(f"i64 %argument{number}" for number in range(len(c_function._sig.args)))
    entry = llvm.parse_assembly(f"""
        declare i32 {inner}(ptr, ptr, {arguments})
        define i64 @{symbol}({arguments}) {{
            %result = alloca i64
            %exception = alloca ptr
            store i64 0, ptr %result
            call i32 {inner}(ptr %result, ptr %exception, {arguments})
            %value = load i64, ptr %result
            ret i64 %value
        }}""")
    library = c_function._library
    bitcode = getattr(library, "stored_bitcode", None) or library._get_module_for_linking().as_bitcode()
    entry.link_in(llvm.parse_bitcode(bitcode))
    return bytes(entry.as_bitcode())


# Kernels that other kernels call
#
# numba gives each called function a Python wrapper, optimises it with all that it calls, and generates its machine
# code, only for the caller to do it all again. Here a called kernel is only typed and lowered to LLVM IR.


def _has(owner: object, *paths: str) -> bool:
    """Whether each dotted path names an attribute."""
    try:
        for path in paths:
            functools.reduce(getattr, path.split("."), owner)
    except AttributeError:
        return False
    return True


@functools.cache
def _compiler_fits() -> bool:
    overridden = ("add_linking_library", "_optimize_functions", "_optimize_final_module", "_finalize_final_module")
    if not (
        _has(getattr(codegen, "JITCodeLibrary", None), *overridden)
        and _has(compiler, "compile_extra", "Flags.no_compile", "Flags.no_cpython_wrapper")
        and _has(typing, "make_concrete_template")
        and _has(sigutils, "normalize_signature")
        and _has(misc, "unliteral")
    ):
        return False
    expected = ["typingctx", "targetctx", "func", "args", "return_type", "flags", "locals", "library", "pipeline_class"]
    return list(inspect.signature(compiler.compile_extra).parameters) == expected


def can_link_into_callers(dispatcher: Any) -> bool:
    """Whether this numba has everything that `link_into_callers` calls or overrides."""
    return _compiler_fits() and _has(
        dispatcher,
        "get_call_template",
        "get_overload",
        "typingctx",
        "targetctx.codegen",
        "targetctx.insert_user_function",
        "targetdescr.options.parse_as_flags",
        "_compiler.fold_argument_types",
    )


@functools.cache
def _unoptimised_library_class() -> Any:
    """Made on first use, since its base class may be missing from another numba."""

    class UnoptimisedLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
        """The LLVM IR of one called kernel, which is neither optimised nor turned into machine code."""

        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self.callees: dict[Any, None] = {}
            """The libraries of all that it calls, in order. They are linked once, into the outermost kernel."""

        def add_linking_library(self, library: Any) -> None:
            self.callees[library] = None

        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalized = True

    return UnoptimisedLibrary


def link_into_callers(dispatcher: Any) -> None:
    """Leave a kernel for its caller to optimise, whenever compiled code calls it. Calls from Python do not change.

    A constant argument is typed as any other value of its type, so it does not get a version of its own.
    """
    versions: dict[tuple[Any, ...], Any] = {}
    target = dispatcher.targetctx

    def lower(types: tuple[Any, ...]) -> Any:
        progress.report(_COMPILING)
        flags = compiler.Flags()
        dispatcher.targetdescr.options.parse_as_flags(flags, dispatcher.targetoptions)
        flags.no_compile = flags.no_cpython_wrapper = True
        library = _unoptimised_library_class()(target.codegen(), dispatcher.py_func.__qualname__)
        result = compiler.compile_extra(
            dispatcher.typingctx, target, dispatcher.py_func, types, None, flags, {}, library, KernelCompiler
        )
        target.insert_user_function(result.fndesc, result.fndesc, [library, *library.callees])
        return result

    def get_call_template(arguments: Any, options: Any) -> Any:
        return template_for(*map(misc.unliteral, arguments), **options)

    @functools.cache
    def template_for(*arguments: Any, **options: Any) -> Any:
        python_signature, folded = dispatcher._compiler.fold_argument_types(arguments, options)
        types = tuple(folded)
        if types not in versions:
            versions[types] = lower(types)
        name = dispatcher.py_func.__name__
        return typing.make_concrete_template(name, name, [versions[types].signature]), python_signature, types, {}

    def get_overload(signature: Any) -> Any:
        types, _ = sigutils.normalize_signature(signature)
        return versions[tuple(types)].fndesc

    dispatcher.get_call_template = get_call_template
    dispatcher.get_overload = get_overload
