"""A quicker way through numba's compiler, for kernels. Like `numba_internals`, it uses numba's private API.

Much of numba's work serves the counting of references, which a kernel does not do. Without that work, and without
asking the same question twice, a kernel compiles in 60% of the time.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import inspect
from collections.abc import Iterator
from typing import Any

from numba.core import (
    base,
    codegen,
    compiler,
    compiler_machinery,
    config,
    ir,
    lowering,
    postproc,
    transforms,
    typed_passes,
    types,
    typing,
    untyped_passes,
)
from numba.core.types import misc

from rtsim.support.frames import call_with_room

_OPTIMISATION_LEVEL = 2  # level 3 takes a third longer, and the tick and the codecs are no faster for it
_NEEDLESS_PASSES = (
    untyped_passes.InlineClosureLikes,
    typed_passes.IRLegalization,  # it marks where each variable dies
    typed_passes.AnnotateTypes,  # for `inspect_types`
)
_tidy_blocks_in_full = postproc.PostProcessor.run
_signatures: dict[Any, Any] = {}


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """numba's `pipeline_class` for a kernel."""

    def compile_extra(self, function: Any) -> Any:
        if self.state.library is not None:  # another kernel calls this one, and is being compiled
            return super().compile_extra(function)
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _shortcuts():
            return call_with_room(super().compile_extra, function)

    def define_pipelines(self) -> list[Any]:
        (usual,) = super().define_pipelines()
        function = self.state.func_id.func
        if inspect.isgeneratorfunction(function) or any(map(inspect.iscode, function.__code__.co_consts)):
            return [usual]
        self.state.type_annotation = None
        passes = _Passes(usual.pipeline_name)
        for step, description in usual.passes:
            if step not in _NEEDLESS_PASSES:
                passes.add_pass(_LoweringPass if step is typed_passes.NativeLowering else step, description)
        passes.finalize()
        return [passes]


@contextlib.contextmanager
def _shortcuts() -> Iterator[None]:
    """Put quicker functions in the place of some of numba's. The caller holds numba's lock on compiling."""
    from numba.np import arrayobj  # a warm start does without it

    same_answer_each_time = [
        (arrayobj, "make_array"),
        (base, "_has_loc"),
        (base.BaseContext, "declare_function"),
        (types.Record, "__repr__"),
        (typing.BaseContext, "resolve_getattr"),
    ]
    quicker: dict[tuple[Any, str], Any] = {place: functools.cache(getattr(*place)) for place in same_answer_each_time}
    quicker[types.Function, "get_call_type"] = _type_call_once
    quicker[postproc.PostProcessor, "run"] = _tidy_blocks
    with contextlib.ExitStack() as undo:
        for (owner, name), function in quicker.items():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, function)
        if gc.isenabled():
            undo.callback(gc.enable)
            gc.disable()  # compiling makes millions of objects and little garbage
        yield


def _tidy_blocks(processor: Any, emit_dels: bool = False, extend_lifetimes: bool = False) -> None:
    """What numba does after each change to a function, but for listing the live variables, unless they are needed."""
    function = processor.func_ir
    if emit_dels or function.is_generator:
        _tidy_blocks_in_full(processor, emit_dels, extend_lifetimes)
    else:
        function.blocks = transforms.canonicalize_cfg(function.blocks)
        function.variable_lifetime = postproc.VariableLifetime(function.blocks)


def _type_call_once(function: Any, context: Any, arguments: Any, options: Any) -> Any:
    """The signature of a call such as `a + b`. numba tries every definition of `+` each time that it meets one."""
    key = function, *arguments, *options.items()
    if signature := _signatures.get(key):
        function._impl_keys[signature.args] = function.typing_key
        return signature
    signature = types.BaseFunction.get_call_type(function, context, arguments, options)
    if (
        function.get_impl_key(signature) is function.typing_key
    ):  # not an overload, which depends on the caller's options
        _signatures[key] = signature
    return signature


class _Passes(compiler_machinery.PassManager):  # type: ignore[misc]
    """The passes over one kernel, without numba's event for each, which spells out every field of every record."""

    def _runPass(self, index: int, step: Any, state: Any) -> None:
        # These rewrite expressions that allocate, and `record[name]`.
        if isinstance(step, typed_passes.NopythonRewrites) and not any(
            isinstance(each, misc.StringLiteral) for each in state.typemap.values()
        ):
            return
        step.analysis = self._analysis
        step.run_pass(state)


class _Lowering(lowering.Lower):  # type: ignore[misc]
    """Keeps arguments off the stack, from which each use of a tuple of arrays would load all of it."""

    def _find_singly_assigned_variable(self) -> None:
        super()._find_singly_assigned_variable()
        assignments = [each for block in self.blocks.values() for each in block.find_insts(ir.Assign)]
        counts = collections.Counter(each.target.name for each in assignments)
        arguments = (each.target.name for each in assignments if isinstance(each.value, ir.Arg))
        self._singly_assigned_vars.update(name for name in arguments if counts[name] == 1)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "rtsim_lowering"
    lowering_class = _Lowering


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The LLVM IR of a kernel with all that it calls, optimised once where numba does so three times."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder(opt=min(int(config.OPT), _OPTIMISATION_LEVEL))
        builder.getModulePassManager().run(self._final_module, builder)
