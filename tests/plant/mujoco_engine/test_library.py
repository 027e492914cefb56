"""Releases of MuJoCo other than the one that the extra installs."""

import ctypes
import tomllib
from pathlib import Path

import mujoco
import pytest

import rtsim
from rtsim.compiler import machine_code
from rtsim.formats.mjcf.version import CHECKED
from rtsim.plant.mujoco_engine import library
from tests.plant.mujoco_engine.rigs import free, load

BOX = free("box", (0, 0, 1))
ADVICE = r'install MuJoCo 4\.2 with: .*"mujoco[<>]'


def test_a_library_whose_errors_cannot_be_caught_is_refused_at_load(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_library", lambda: ctypes.CDLL("libm.so.6"))
    with pytest.raises(rtsim.ConfigError, match=f"plant.engine: .* has no _mjPRIVATE_setTlsLogHandler.*{ADVICE}"):
        load(tmp_path, BOX)


@pytest.mark.parametrize(("text", "engine"), [(BOX, "mujoco"), ('[plant]\ndescription = "a.xml"', "traced")])
def test_an_older_release_is_refused(tmp_path, monkeypatch, text, engine):
    monkeypatch.setattr(mujoco, "__version__", "3.10.0")
    with pytest.raises(rtsim.ConfigError, match=f"MuJoCo 3.10.0 is too old .*{ADVICE}"):
        load(tmp_path, text, engine, a_xml="<mujoco/>")


@pytest.mark.parametrize(("text", "engine"), [(BOX, "mujoco"), ('[plant]\ndescription = "a.xml"', "traced")])
def test_a_processor_that_the_library_would_crash_on_is_refused(tmp_path, monkeypatch, text, engine):
    monkeypatch.setattr(machine_code, "processor", lambda: ("x86_64-unknown-linux-gnu", "nehalem", "+sse4.2,-avx"))
    with pytest.raises(rtsim.ConfigError, match="needs a processor with AVX"):
        load(tmp_path, text, engine, a_xml="<mujoco/>")


@pytest.mark.filterwarnings("ignore::rtsim.RigWarning")
def test_a_newer_release_draws_a_warning_and_the_extra_does_not_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr(mujoco, "__version__", "4.10.0rc1")
    assert "not checked with MuJoCo 4.10.0rc1" in str(load(tmp_path, BOX).warnings)
    project, (major, minor) = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text()), CHECKED
    assert project["project"]["optional-dependencies"]["mujoco"] == [f"mujoco>={major}.{minor},<{major}.{minor + 1}"]
