"""The manual's examples, run as they are printed."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rtsim
from rtsim.cli.devices import devices
from rtsim.devices import registry
from rtsim.devices.conformance import Conformance
from rtsim.devices.harness import Bench, build
from rtsim.params.errors import ConfigError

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


SDK = """
calls = []

class Stage:
    def __getattr__(self, name):
        return lambda *values: calls.append((name, *values)) or 0.25

def connect(port, channel, watchdog_ms):
    return Stage()
"""
ENTRY_POINTS = """[rtsim.drivers]
stage = acme_stage:Stage
dial = acme_dial:Dial
broken = acme_absent:Broken
odrive = acme_dial:Dial
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The manual's two drivers as a third party's distribution."""
    site = tmp_path_factory.mktemp("site")
    (site / "acme-1.0.dist-info").mkdir()
    stage, dial, _ = blocks("writing-drivers.md", "python")
    files = {"acme_stage.py": stage, "acme_dial.py": dial, "vendor_sdk.py": SDK}
    files["acme-1.0.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n"
    files["acme-1.0.dist-info/entry_points.txt"] = ENTRY_POINTS
    for name, text in files.items():
        (site / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=":")
        registry._entry_points.cache_clear()
        yield
    registry._entry_points.cache_clear()
    for name in "acme_stage", "acme_dial", "vendor_sdk":
        sys.modules.pop(name, None)


class TestInstalledExamples(Conformance):
    @pytest.fixture(params=["dial", "stage"])
    def name(self, request, installed):
        return request.param


def test_installed_drivers_are_listed_and_a_broken_or_ambiguous_one_hides_no_other(installed, capsys):
    devices(as_json=True)
    listed = {each["name"]: each["description"] for each in json.loads(capsys.readouterr().out)["drivers"]}
    assert (listed["dial"], listed["stage"]) == ("A polled encoder.", "A stage with a vendor's SDK.")
    assert "No module named 'acme_absent'" in listed["broken"]
    assert 'write "acme_dial:Dial" or "rtsim_drivers.odrive:ODrive"' in listed["odrive"]


def test_the_python_example_drives_its_sdk(installed, wait_for):
    calls = importlib.import_module("vendor_sdk").calls
    with Bench(build({"driver": "stage", "role": "host", "bridge": ["motor.x", "encoder.x"], "timeout": 20})) as rig:
        rig["motor.x.setpoint"], rig["motor.x.enabled"] = 2, 1
        wait_for(lambda: ("push", 2) in calls and rig["encoder.x.position"] == 0.25)
    assert calls[-2:] == [("release",), ("disconnect",)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def cycle_bytes", "def other", "give it cycle_bytes"),
        ("host_codec =", "other =", 'Dial has no role "host"'),
        ("return 1, 6", "return 1 / 0", r"dial\.py: line \d+: the driver failed \(ZeroDivisionError"),
        ("!= SYNC:", "!= data.sync:", r"dial\.py: line 14: this kernel does not compile \(Unknown attribute 'sync'"),
    ],
)
def test_a_mistake_in_a_driver_is_named(tmp_path, old, new, message):
    (tmp_path / "dial.py").write_text(blocks("writing-drivers.md", "python")[1].replace(old, new))
    with pytest.raises(ConfigError, match=message):
        Bench(build({"driver": "dial.py:Dial", "role": "host", "bridge": ["encoder.a"]}, folder=tmp_path))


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
