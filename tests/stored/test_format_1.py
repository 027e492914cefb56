"""Files as release 0.1.0 stored them. Every later release opens them; they are never changed or made again."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import rtsim
from rtsim.rig.snapshot import Snapshot

FOLDER = Path(__file__).parent / "format-1"
ANGLE = "joint.hinge.position"


@pytest.fixture(scope="module")
def log():
    return rtsim.read_log(FOLDER / "run.mcap")


def test_the_log_opens_whole(log):
    assert log.time == pytest.approx(np.arange(100) / 1000)
    assert log[ANGLE][0] == pytest.approx(math.radians(30))
    assert (log["encoder.hinge.position"] - log[ANGLE])[[49, 50]] == pytest.approx([0, math.radians(1)], abs=2e-4)
    assert (log["imu.tip.gyro"].shape, log.signals["imu.tip.gyro"].unit) == ((100, 3), "rad/s")
    assert [(event.tick, event.kind) for event in log.events] == [(0, "state"), (50, "command"), (100, "state")]
    assert log.sources[log.info.rig_file] == (FOLDER / "rig.toml").read_bytes()
    assert (log.info.seed, log.closing["report"]["ticks"]) == (7, 100)


def test_the_rig_file_and_its_copy_in_the_log_still_give_that_run(log):
    for rig in (rtsim.load_rig(FOLDER / "rig.toml"), rtsim.Rig.from_snapshot(Snapshot.of_run(log.info, log.sources))):
        run = rtsim.Simulator(rig).advance_to(0.1, record=True)
        for name in (ANGLE, "imu.tip.gyro", "motor.hinge.effort"):
            assert run[name] == pytest.approx(log[name], abs=1e-9)


def test_the_checkpoint_goes_on_as_that_run_did(log):
    sim = rtsim.Simulator(rtsim.load_rig(FOLDER / "rig.toml"))
    sim.restore(pickle.loads((FOLDER / "checkpoint.pickle").read_bytes()))
    assert sim.advance_to(0.1, ANGLE)[ANGLE] == pytest.approx(log[ANGLE][70:], abs=1e-9)
