"""The examples of docs/models.md, run as a user would run them."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import rtsim

PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
QUIET = ("--set", "executive.priority=0", "--set", "executive.spin=0", "--set", "telemetry.publish=false")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_python_examples_hold(tmp_path, capsys):
    (tmp_path / "tutorial.py").write_text("\n".join(blocks("python")))
    runpy.run_path(str(tmp_path / "tutorial.py"))
    assert f"# {capsys.readouterr().out}" in PAGE


@pytest.fixture
def rig(tmp_path):
    (tmp_path / "my_models.py").write_text(blocks("python")[0] + PYTHON_MODELS)
    (tmp_path / "rig.toml").write_text(blocks("toml")[0])
    return tmp_path / "rig.toml"


PYTHON_MODELS = """

class Historian(rtsim.System):
    u = rtsim.Input(1)
    past = rtsim.State(list, initial=[0.0])

    @rtsim.update("past", period="250 ms")
    def remember(self, c):
        if len(c.past) == 4:
            raise RuntimeError("out of room")
        return [*c.past, c.u]

    @rtsim.output
    def total(self, c):
        return sum(c.past)
"""


def test_the_rig_example_runs_and_can_be_linearised(rig):
    sim = rtsim.Simulator(rtsim.load_rig(rig))
    sim.set("model.lag.tau", "20 ms")
    sim.advance_to(0.02)
    assert sim["model.lag.y"] == pytest.approx(1 - np.exp(-1))
    found = rtsim.linearize(sim, inputs="model.lag.u", outputs="model.lag.y")
    assert [matrix.tolist() for matrix in found] == [[[-50]], [[50]], [[1]], [[0]]]


@pytest.mark.parametrize("python", ["beside", "inside"])
def test_a_python_model_runs_in_real_time_as_in_the_simulator_until_its_exception(rig, cli, tmp_path, python):
    historian = f'[model.h]\ntype = "my_models.py:Historian"\npython = "{python}"\ninputs.u = "model.lag.y"\n'
    rig.write_text(rig.read_text() + historian)
    done = cli("run", rig, "--duration", "10s", "--log", "run.mcap", "--report", "report.json", *QUIET)
    fault = json.loads((tmp_path / "report.json").read_text())["fault"]
    assert done.returncode == 1 and "model.h raised RuntimeError: out of room" in fault and "in remember" in fault
    logged = rtsim.read_log(tmp_path / "run.mcap")["model.h.total"]
    simulated = rtsim.Simulator(rtsim.load_rig(rig)).advance_to(0.7, record=True)["model.h.total"]
    assert list(dict.fromkeys(logged[:750])) == list(dict.fromkeys(simulated)) and simulated[-1] > 0.9
