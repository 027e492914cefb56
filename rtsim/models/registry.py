"""The models that a rig file can name."""

from __future__ import annotations

from rtsim.models.frame_sensors import Force, Imu, Touch
from rtsim.models.joint_sensors import Effort, Encoder
from rtsim.models.motor import Motor
from rtsim.models.navigation_sensors import Barometer, Gnss
from rtsim.models.pid import PID
from rtsim.models.sources import Chirp, Constant, Ramp, Sine, Step, Steps
from rtsim.systems import System

PARTS: dict[str, type[System]] = {
    "imu": Imu,
    "encoder": Encoder,
    "effort": Effort,
    "force": Force,
    "touch": Touch,
    "barometer": Barometer,
    "gnss": Gnss,
    "motor": Motor,
}
"""By the name of their table, as in `[imu.NAME]`."""

BUILT_INS: dict[str, type[System]] = {
    model.__name__: model for model in (PID, Constant, Step, Steps, Ramp, Sine, Chirp)
}
"""By the `type` of a `[model.NAME]` table."""
