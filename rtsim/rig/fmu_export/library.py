"""Compiles an FMU's library: the rig's code with LLVM, and the C around it with Zig, which also links them."""

from __future__ import annotations

import os
import platform
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from rtsim.compiler.machine_code import MachineCode, has_fma, processor
from rtsim.native.kernel import CFunction
from rtsim.params.errors import ConfigError, require
from rtsim.support import cache, progress

_TARGET = "x86_64-linux-gnu.2.17"
_COMPILING = "compiling the FMU"


def find_zig() -> Path:
    """The compiler of the "fmu-export" extra."""
    if platform.machine() != "x86_64":
        raise ConfigError(f"FMI 2 has no platform for {platform.machine()}; export the rig on an x86-64 PC")
    return Path(str(require("ziglang", "fmu-export", "writing an FMU").__file__)).with_name("zig")


def compile_objects(code: MachineCode, kernels: Mapping[str, CFunction]) -> list[bytes]:
    """Object files that define the traced functions, and each kernel under the symbol that is its key."""
    traced = _compile(code.source, list(code.symbols().values()))
    return [traced, *(_compile(kernel.bitcode(symbol), [symbol]) for symbol, kernel in kernels.items())]


def _has_x86_64_v3() -> bool:
    """Whether this processor has both AVX2 and fused multiply-adds. Some have only the second."""
    return has_fma() and "+avx2" in processor()[2].split(",")


def _compile(source: str | bytes, symbols: Sequence[str]) -> bytes:
    """An object file of LLVM IR or bitcode, with only what the functions in `symbols` need."""
    # Fused multiply-adds round differently, so the FMU uses them exactly if a Simulator on this PC does.
    triple, level = processor()[0], ("x86-64-v3" if _has_x86_64_v3() else "x86-64", "+fma" if has_fma() else "")
    entry = cache.digest(source, repr((symbols, llvm.llvm_version_info, triple, level))) + ".fmu.o"
    if (object_code := cache.load(entry)) is None:
        progress.report(_COMPILING)
        module = llvm.parse_assembly(source) if isinstance(source, str) else llvm.parse_bitcode(source)
        module.triple = triple
        machine = llvm.Target.from_triple(triple).create_target_machine(*level, opt=2, reloc="pic", codemodel="small")
        _keep_only(module, symbols, machine)
        object_code = machine.emit_object(module)
        cache.save(entry, object_code)
    return object_code


def _keep_only(module: Any, symbols: Sequence[str], machine: Any) -> None:
    """Hide the symbols too, so that the FMUs of several rigs can share a process."""
    for value in [*module.functions, *module.global_variables]:
        if value.name in symbols:
            value.visibility = "hidden"
        elif not value.is_declaration and value.linkage != llvm.Linkage.private:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


def link(zig: Path, objects: Sequence[bytes], rig_header: str, guid: str) -> bytes:
    """The shared library, which needs only the C library."""
    progress.report(_COMPILING)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rig.h").write_text(rig_header, encoding="ascii")
        for number, object_code in enumerate(objects):
            (folder / f"{number}.o").write_bytes(object_code)
        command = [
            *(str(zig), "cc", "-target", _TARGET, "-shared", "-O1", "-s", "-fvisibility=hidden", "-Wl,-z,defs"),
            "-rtlib=none",  # Zig's runtime has a sin, an exp and so on of its own, which round differently
            *(
                "-I.",
                f'-DGUID="{guid}"',
                f"-DNEEDS_FMA={int(has_fma())}",
                f"-DNEEDS_X86_64_V3={int(_has_x86_64_v3())}",
                str(Path(__file__).with_name("fmi2.c")),
            ),
            *(f"{number}.o" for number in range(len(objects))),
            *("-lm", "-o", "rig.so"),
        ]
        kept = cache.folder().absolute() / "zig" if cache.is_writable() else folder
        caches = {"ZIG_GLOBAL_CACHE_DIR": str(kept), "ZIG_LOCAL_CACHE_DIR": name}
        done = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True)
        if done.returncode:
            raise ConfigError(f"the FMU's library could not be built; Zig says:\n{done.stderr.strip()}")
        return (folder / "rig.so").read_bytes()
