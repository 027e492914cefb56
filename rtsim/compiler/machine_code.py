"""LLVM IR to machine code for this processor, through the disk cache.

An entry is keyed on the IR itself, LLVM's version and the processor's name and features, so it cannot be stale, and
code built for one processor is never loaded on another.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Container, Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from rtsim.compiler.lanes import define_entry
from rtsim.compiler.remembered import module_text
from rtsim.compiler.stages import Stages
from rtsim.compiler.stores import Store
from rtsim.support import cache, progress

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Code reaches its constants by 32-bit offsets, so llvmlite's memory manager loads each module into one block. That
# block must have a writable page, for the addresses of the C library's functions, and this variable brings one.
_WRITABLE_PAGE = "\n@writable = global i64 0"


@functools.cache
def processor() -> tuple[str, str, str]:
    """The target triple, and this processor's name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def has_fma() -> bool:
    """Whether this processor has fused multiply-adds, which round once where others round twice."""
    triple, _, features = processor()
    return "+fma" in features.split(",") or triple.startswith(("aarch64", "arm64"))


def _target_machine() -> Any:
    triple, name, features = processor()
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features, opt=2, reloc="pic", codemodel="small", jit=True
    )


class MachineCode:
    """Compiled functions `void f(double *mem)`. Their addresses are good for as long as this object lives."""

    def __init__(self, object_code: bytes, names: Sequence[str], source: str) -> None:
        self.source = source
        """The LLVM IR that it was compiled from."""
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(), use_lmm=True)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        self._addresses = {name: int(self._engine.get_function_address(_symbol(i))) for i, name in enumerate(names)}
        self._callables = {name: _SIGNATURE(address) for name, address in self._addresses.items()}

    def address(self, name: str) -> int:
        return self._addresses[name]

    def symbols(self) -> dict[int, str]:
        """The name in `source` of the function at each address."""
        return {address: _symbol(number) for number, address in enumerate(self._addresses.values())}

    def run(self, name: str, mem: NDArray[np.float64]) -> None:
        """Call a function from Python. `mem` must be contiguous and hold every slot that the function touches."""
        self._callables[name](mem.ctypes.data)


def _symbol(number: int) -> str:
    return f"traced{number}"


def compile_functions(
    functions: Mapping[str, Sequence[Store]], stages: Mapping[str, Stages] | None = None
) -> MachineCode:
    """`stages` names a function that RK4 calls as its derivative, which may then take more slots of memory."""
    symbols = {name: _symbol(number) for number, name in enumerate(functions)}
    renamed = {symbols[name]: stores for name, stores in functions.items()}
    text = module_text(renamed, has_fma(), 1, {symbols[name]: each for name, each in (stages or {}).items()}, {})
    return compile_module(text, list(functions))


def compile_for_batch(
    functions: Mapping[str, Sequence[Store]], lanes: int, header: int, shared: int, unread: Mapping[str, Container[int]]
) -> MachineCode:
    """Functions that work on several runs at once, and give each the bits that it would get alone.

    `mem` is `header` words, and then each slot `lanes` times over, a power of two. Each function first gives the slot
    `shared`, in every lane, the value of the header's word of that number. It computes nothing for its `unread` slots.
    Raises NotInLanes for functions that cannot run so.
    """
    entries = [define_entry(_symbol(number), name, lanes, header, shared) for number, name in enumerate(functions)]
    return compile_module("\n".join([module_text(functions, has_fma(), lanes, {}, unread), *entries]), list(functions))


def compile_module(text: str, names: Sequence[str]) -> MachineCode:
    """Compile LLVM IR whose functions `traced0`, `traced1` and so on are to have these names."""
    entry = cache.digest(text, _WRITABLE_PAGE, repr(llvm.llvm_version_info), *processor()) + ".o"
    object_code = cache.load(entry)
    if object_code is None:
        progress.report("compiling the models")
        module = llvm.parse_assembly(text + _WRITABLE_PAGE)
        module.triple = processor()[0]
        module.verify()
        object_code = _target_machine().emit_object(module)
        cache.save(entry, object_code)
    return MachineCode(object_code, names, text)
