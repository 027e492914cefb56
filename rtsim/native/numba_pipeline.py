"""A quicker way through numba's compiler, for kernels. Like `numba_internals`, it uses numba's private API.

Much of numba's work serves the counting of references, which a kernel does not do. Without that work, and without
asking the same question twice, a kernel compiles in about two thirds of the time.
"""

from __future__ import annotations

import collections
import gc
import inspect
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, compiler_machinery, config, ir, lowering, typed_passes, types, untyped_passes

_OPTIMISATION_LEVEL = 2  # level 3 takes a third longer, and the tick and the codecs are no faster for it
_NEEDLESS_PASSES = (
    untyped_passes.InlineClosureLikes,
    typed_passes.IRLegalization,  # it marks where each variable dies
    typed_passes.AnnotateTypes,  # for `inspect_types`
)


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """numba's `pipeline_class` for a kernel."""

    def compile_extra(self, function: Any) -> Any:
        if self.state.library is not None:  # another kernel calls this one, and is being compiled
            return super().compile_extra(function)
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting, type_call = gc.isenabled(), types.Function.get_call_type
        gc.disable()  # compiling makes millions of objects and little garbage
        types.Function.get_call_type = _type_call_once
        try:
            return _call_with_room(super().compile_extra, function)
        finally:
            types.Function.get_call_type = type_call
            if was_collecting:
                gc.enable()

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


def _call_with_room(function: Callable[[Any], Any], argument: Any) -> Any:
    """Call a function from a frame so large that Python maps 2 MB for it, half of which is left for deeper frames.

    Python otherwise maps 16 kB at a time, and unmaps it on return: again and again, if a loop calls across the edge.
    """
    return function(argument)


_call_with_room.__code__ = _call_with_room.__code__.replace(co_stacksize=1 << 17)

_signatures: dict[Any, Any] = {}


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
            isinstance(each, types.StringLiteral) for each in state.typemap.values()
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
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal  # so that LLVM may drop the arguments that it does not use
        builder = self._codegen._pass_builder(opt=min(int(config.OPT), _OPTIMISATION_LEVEL))
        builder.getModulePassManager().run(self._final_module, builder)
