"""The manual's examples, run as they are printed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rtsim
from rtsim.devices.conformance import Conformance
from rtsim.devices.harness import Bench, build

DOCS = Path(__file__).parents[2] / "docs"
PENDULUM = """
format = 1
[plant]
description = "p.urdf"
[encoder.hinge]
joint = "hinge"
[motor.hinge]
joint = "hinge"
[telemetry]
publish = false
"""
URDF = """<robot name="p"><link name="base"/><link name="bob"><inertial><mass value="1"/>
<inertia ixx="0.02" iyy="0.02" izz="0.02" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="hinge" type="continuous"><parent link="base"/><child link="bob"/><axis xyz="0 0 1"/></joint></robot>"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


class TestCompiledExample(Conformance):
    @pytest.fixture
    def name(self, tmp_path_factory):
        file = tmp_path_factory.getbasetemp() / "dial.py"
        file.write_text(blocks("writing-drivers.md", "python")[1])
        return f"{file}:Dial"


def test_the_python_example_drives_its_sdk(tmp_path, monkeypatch, wait_for):
    class Sdk:
        calls = []

        def __getattr__(self, name):
            return lambda *values, **options: (
                self.calls.append((name, *values)) or (self if name == "connect" else 0.25)
            )

    monkeypatch.setitem(sys.modules, "vendor_sdk", Sdk())
    (tmp_path / "stage.py").write_text(blocks("writing-drivers.md", "python")[0])
    keys = {"driver": "stage.py:Stage", "role": "host", "bridge": ["motor.x", "encoder.x"], "timeout": 20}
    with Bench(build(keys, folder=tmp_path)) as rig:
        rig["motor.x.setpoint"], rig["motor.x.enabled"] = 2, 1
        wait_for(lambda: ("push", 2) in Sdk.calls and rig["encoder.x.position"] == 0.25)
    assert Sdk.calls[-2:] == [("release",), ("disconnect",)]


def test_the_zmq_example_closes_a_loop_in_lockstep(tmp_path, cli):
    table, program = (blocks("drivers/zmq.md", language)[0] for language in ("toml", "python"))
    endpoint = "tcp://127.0.0.1:5560", f"ipc://{tmp_path}/link"
    (tmp_path / "p.urdf").write_text(URDF)
    (tmp_path / "rig.toml").write_text(PENDULUM + table.replace(*endpoint))
    with subprocess.Popen([sys.executable, "-c", program.replace(*endpoint)]) as controller:
        try:
            result = cli("run", "rig.toml", "--fast", "--duration", "2s", "--log", "a.mcap", "--report", "a.json")
        finally:
            controller.kill()
    assert result.returncode == 0, result.stderr
    log = rtsim.read_log(tmp_path / "a.mcap")
    position, velocity = log["encoder.hinge.position"], log["encoder.hinge.velocity"]
    assert list(log["motor.hinge.command"][1:]) == list((4.0 * (0.5 - position) - 0.5 * velocity)[:-1])
    assert position[-1] == pytest.approx(0.5, abs=1e-4)
    assert json.loads((tmp_path / "a.json").read_text())["devices"]["pc"]["frames_out"] == 2000
