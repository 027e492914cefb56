"""The models that a rig file can name."""

from __future__ import annotations

from rtsim.models.blocks import Delay, Gain, RateLimit, Saturation, Sum
from rtsim.models.computed_torque import ComputedTorque
from rtsim.models.excitation import Excitation
from rtsim.models.forces import PointMassGravity, Rotor, SpringDamper, Thruster, UniformGravity, Wrench
from rtsim.models.frame_sensors import Force, Imu, Touch
from rtsim.models.joint_forces import EffortLimit, JointSpringDamper, JointStops
from rtsim.models.joint_sensors import Effort, Encoder
from rtsim.models.linear import Filter, StateSpace
from rtsim.models.motor import Motor
from rtsim.models.navigation_sensors import Barometer, Gnss
from rtsim.models.pid import PID
from rtsim.models.sources import Chirp, Constant, Ramp, Sine, Step, Steps
from rtsim.models.table_source import Table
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

_MODELS: tuple[type[System], ...] = (
    *(Constant, Step, Steps, Ramp, Sine, Chirp, Excitation, Table),
    *(Gain, Sum, Saturation, RateLimit, Filter, Delay, StateSpace),
    *(PID, ComputedTorque),
    *(UniformGravity, PointMassGravity, SpringDamper, Wrench, Thruster, Rotor),
    *(JointSpringDamper, JointStops, EffortLimit),
)
BUILT_INS: dict[str, type[System]] = {model.__name__: model for model in _MODELS}
"""By the `type` of a `[model.NAME]` table."""
