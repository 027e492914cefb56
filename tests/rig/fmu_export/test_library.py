"""An FMU's code needs no more of a processor than the PC that exported it has."""

import platform
import re
import shutil
import subprocess

import pytest

from rtsim.compiler import machine_code
from rtsim.rig.fmu_export import library
from tests.compiler.test_lanes import every_kind_of_operation, in_lanes


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs objdump for x86-64")
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", "+avx,+fma", "+avx"])
def test_it_uses_avx2_and_fused_multiply_adds_only_where_the_pc_has_them(features, monkeypatch, tmp_path):
    triple = machine_code.processor()[0]
    for module in (machine_code, library):
        monkeypatch.setattr(module, "processor", lambda: (triple, "x86-64", features))
    (traced,) = library.compile_objects(in_lanes(every_kind_of_operation(), 4), {})
    (tmp_path / "f.o").write_bytes(traced)
    listing = subprocess.run(["objdump", "-d", tmp_path / "f.o"], capture_output=True, text=True, check=True).stdout
    assert ("vfmadd" in listing) == ("+fma" in features)
    assert bool(re.search(r"vpaddq.*ymm", listing)) == ("+avx2" in features)
