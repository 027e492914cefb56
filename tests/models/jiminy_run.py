"""Runs a robot in Jiminy and prints its sensors' readings as JSON. For an interpreter that has jiminy-py.

Arguments: the URDF (with its hardware file beside it), then as JSON: q, v, each motor's command, the ticks of 1 ms,
and the stepper's options.
"""

import json
import sys

import jiminy_py.core as jiminy
import numpy as np
from jiminy_py.robot import BaseJiminyRobot

urdf, (q, v, commands, ticks, stepper) = sys.argv[1], json.loads(sys.argv[2])
robot = BaseJiminyRobot()
robot.initialize(urdf, has_freeflyer=False)
# Jiminy takes up an IMU's misalignment only when the sensor is initialised, which its loader does before setting it.
for imu in robot.sensors.get("ImuSensor", ()):
    imu.initialize(imu.frame_name)


def control(time, q, v, measurements, command):
    command[:] = [commands[motor.name] for motor in robot.motors]


robot.controller = jiminy.FunctionalController(control)
engine = jiminy.Engine()
engine.add_robot(robot)
options = engine.get_options()
options["stepper"] |= {"sensorsUpdatePeriod": 1e-3, "controllerUpdatePeriod": 1e-3} | stepper
engine.set_options(options)
engine.start(np.array(q, float), np.array(v, float))
readings = {}
for _ in range(ticks):
    engine.step(1e-3)
    for kind, sensors in robot.sensors.items():
        for sensor in sensors:
            readings.setdefault(f"{kind}.{sensor.name}", []).append(sensor.data.tolist())
print(json.dumps(readings))
