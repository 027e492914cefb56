"""Jiminy judges the sensors and motors, reading the same URDF and hardware file.

jiminy-py needs an older NumPy, so it has an environment of its own: set JIMINY_PYTHON to that interpreter.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tests.models.rigs import simulate

PYTHON = os.environ.get("JIMINY_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="JIMINY_PYTHON names no interpreter with jiminy-py")

FIRST, SECOND = "PendulumJoint", "SecondPendulumJoint"
IMPERFECT = f"""
[Motor.SimpleMotor.{FIRST}]
joint_name = "{FIRST}"
mechanicalReduction = 5.0
armature = 0.04
effortLimitFromUrdf = false
effortLimit = 12.0
enableVelocityLimit = true
velocityLimitFromUrdf = false
velocityLimit = 20.0
velocityEffortInvSlope = 0.8

[Motor.SimpleMotor.{SECOND}]
joint_name = "{SECOND}"
mechanicalReduction = 2.0
enableFriction = true
frictionViscousPositive = -0.5
frictionViscousNegative = -1.5
frictionDryPositive = -2.0
frictionDryNegative = -1.0
frictionDrySlope = 10.0

[Sensor.ImuSensor.SecondPendulumArm]
frame_name = "chip"
body_name = "SecondPendulumMass"
frame_pose = [0.1, 0.2, -0.3, 0.4, 0.5, 0.6]
bias = [0.02, -0.03, 0.05, 0.1, 0.2, 0.3, -0.4, 0.5, 0.6]

[Sensor.EncoderSensor.{FIRST}]
motor_name = "{FIRST}"
bias = [0.25, -0.5]

[Sensor.EncoderSensor.{SECOND}]
joint_name = "{SECOND}"
delay = 0.004

[Sensor.EffortSensor.{FIRST}]
motor_name = "{FIRST}"

[Sensor.EffortSensor.{SECOND}]
motor_name = "{SECOND}"
bias = [0.125]
"""
PORTS = {
    "ImuSensor": ("imu", "gyro", "accel"),
    "EncoderSensor": ("encoder", "position", "velocity"),
    "EffortSensor": ("effort", "effort"),
    "ForceSensor": ("force", "force", "torque"),
}


def jiminy(folder, shared, hardware, *arguments):
    for name in ("double_pendulum.urdf", "double_pendulum_hardware.toml"):
        shutil.copyfile(shared / "samples/jiminy" / name, folder / name)
    if hardware:
        (folder / "double_pendulum_hardware.toml").write_text(hardware)
    command = [
        PYTHON,
        Path(__file__).with_name("jiminy_run.py"),
        folder / "double_pendulum.urdf",
        json.dumps(arguments),
    ]
    peer = subprocess.run(command, capture_output=True, text=True)
    assert peer.returncode == 0, peer.stderr
    return json.loads(peer.stdout.splitlines()[-1])


@pytest.mark.parametrize(("hardware", "reductions"), [(None, (1, 1)), (IMPERFECT, (5, 2))], ids=["sample", "imperfect"])
def test_sensors_and_motors_agree_on_the_double_pendulum(tmp_path, shared, hardware, reductions):
    q, v, commands, count = [2.0, 0.7], [0.5, -1.0], {FIRST: 15.0, SECOND: -2.0}, 1500
    readings = jiminy(tmp_path, shared, hardware, q, v, commands, count, {"tolAbs": 1e-11, "tolRel": 1e-11})
    assert len(readings) >= 5

    text = '[executive]\nsubsteps = 10\n[plant]\ndescription = "double_pendulum.urdf"\n'
    for i, (name, command) in enumerate(commands.items()):
        text += f"[joint.{name}]\nposition = {q[i]}\nvelocity = {v[i]}\n"
        text += f"[motor.{name}]\ncommand = {command * reductions[i]}\n"
    run = simulate(tmp_path, text).advance_to((count + 1) / 1000, record=True)
    for sensor, theirs in readings.items():
        kind, name = sensor.split(".")
        table, *ports = PORTS[kind]
        ours = np.column_stack([run[f"{table}.{name}.{port}"] for port in ports])[1:]
        # Jiminy gives NaN at the instant when a delayed sensor's history first reaches back far enough.
        assert ours[5:] == approx(np.array(theirs)[5:], abs=1e-5), sensor
    if hardware:
        rotor, speed = run[f"effort.{FIRST}.effort"], run[f"joint.{SECOND}.velocity"]
        assert rotor.max() == approx(12) and rotor[1:].min() < 6, "the run meets the effort and the speed limit"
        assert speed.min() < -1 < 1 < speed.max(), "and friction in both directions"


def test_backlash_agrees_but_for_the_softness_of_the_teeth(tmp_path, shared):
    hardware = f"""
    [Motor.SimpleMotor.m]
    joint_name = "{SECOND}"
    mechanicalReduction = 2.0
    armature = 0.1
    enableBacklash = true
    backlash = 0.2
    [Sensor.EncoderSensor.e]
    motor_name = "m"
    """
    readings = jiminy(tmp_path, shared, hardware, [3, 0, 0], [0, 0, 0], {"m": 2}, 1000, {"dtMax": 1e-4})
    # With backlash on, Jiminy 1.8.13 gives the joint its armature twice.
    text = f'[plant]\ndescription = "double_pendulum.urdf"\n[joint.{FIRST}]\nposition = 3\n'
    run = simulate(tmp_path, text + "[motor.m]\ncommand = 4\narmature = 0.2").advance_to(1.001, record=True)
    assert run["encoder.e.position"][1:] == approx(np.array(readings["EncoderSensor.e"])[:, 0], abs=0.015)
