"""A whole humanoid rig at 10 kHz, with its telemetry and a full log, beside its period and an empty rig."""

from __future__ import annotations

import statistics
import tempfile
from pathlib import Path

import rtsim
from tools.benchmarks.engines import ROBOTS
from tools.benchmarks.harness import Result
from tools.benchmarks.rates import run_rig

RATE = 10_000
PERIOD_US = 1e6 / RATE
_ROBOT = """
plant.description = "{urdf}"
imu.body = {{ frame = "torso_link", gyro_noise = 0.001 }}
model.sway = {{ type = "Sine", amplitude = 0.2, frequency = 0.5 }}
"""
_JOINT = """
[encoder.{joint}]
joint = "{joint}"
counts = 16384

[motor.{joint}]
joint = "{joint}"
command = "model.{joint}.output"
armature = 0.01

[model.{joint}]
type = "PID"
kp = 100
ki = 100
kd = 3
inputs.target = "model.sway.output"
inputs.measured = "encoder.{joint}.position"
inputs.measured_velocity = "encoder.{joint}.velocity"
"""


def humanoid() -> str:
    """The tables of a rig that sways a G1, as its makers describe it, with an encoder, a motor and a PID a joint."""
    urdf = next(ROBOTS.rglob("g1_29dof_rev_1_0.urdf"))
    joints = rtsim.Plant.from_file(urdf).joint_names
    return _ROBOT.format(urdf=urdf) + "".join(_JOINT.format(joint=joint) for joint in joints)


def run(quick: bool) -> list[Result]:
    seconds, rounds = (2, 1) if quick else (60, 3)
    with tempfile.TemporaryDirectory() as name:
        reports = [run_rig(text, Path(name), seconds, f"executive.rate={RATE}") for text in ["", humanoid()] * rounds]
    full = reports[1::2]
    work = statistics.median(report["work_us"]["p50"] for report in full)
    shares = [100 * report["overruns"] / report["ticks"] for report in reports]
    floor, share = statistics.median(shares[::2]), statistics.median(shares[1::2])
    firsts = [report["first_work_us"] for report in reports]

    def in_turn(figures: list[float]) -> str:
        return "empty and G1 in turn: " + ", ".join(f"{figure:.2f}" for figure in figures)

    what, first = f"G1 at 10 kHz for {seconds} s", statistics.median(firsts[1::2])
    return [
        Result(f"{what}: median work", work, "us", "a tenth of the period", PERIOD_US / 10, 1),
        Result(f"{what}: tick 0's work", first, "us", "the period", PERIOD_US, 1, note=in_turn(firsts)),
        Result(f"{what}: overruns", share, "%", "the empty rig's plus 0.1", floor + 0.1, 1, note=in_turn(shares)),
        Result(f"{what}: ticks missing from the log", sum(report["missing"] for report in full), "", "none", 0, 1),
    ]
