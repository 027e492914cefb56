"""Passive efforts on a joint, and a limit on an active one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.models.stepping import Stepping
from rtsim.models.wiring import DAMPING, EFFORT, POSITION, STIFFNESS, VELOCITY, OnJoint, Wiring
from rtsim.params import Param
from rtsim.params.errors import ConfigError, Problem
from rtsim.systems import Input, View, output

if TYPE_CHECKING:
    from rtsim.plant.system import PlantSystem

_STOP_RAD_S = math.tau * 50


class _Passive(OnJoint):
    joint_position = Input(1, lambda self: self.joint_unit(POSITION))
    joint_velocity = Input(1, lambda self: self.joint_unit(VELOCITY))

    def attach(self, plant: PlantSystem) -> Wiring:
        self.find_joint(plant)
        self.find_inertia(plant)
        return Wiring(self.joint_state(), {"effort": f"joint.{self.joint}.applied"})

    def stability_warnings(self, stepping: Stepping) -> list[Problem]:
        way_out, place = "lower its stiffness or damping", self.place("stiffness")
        return stepping.spring_warnings(self._joint_inertia, *self.spring(self), "the spring", way_out, place)

    def spring(self, values: Any) -> tuple[Any, Any]:
        """Stiffness and damping. `values` is `c` in a run and the model itself before one."""
        return values.stiffness, values.damping


class JointSpringDamper(_Passive):
    """A linear spring and damper on a joint."""

    stiffness = Param(STIFFNESS, non_negative=True, default=0.0, description="Effort for each unit of displacement.")
    damping = Param(DAMPING, non_negative=True, default=0.0, description="Effort for each unit of speed.")
    rest = Param(POSITION, default=0.0, description="Where the spring is slack.")

    @output(1, lambda self: self.joint_unit(EFFORT))
    def effort(self, c: View) -> Any:
        return c.stiffness * (c.rest - c.joint_position) - c.damping * c.joint_velocity


class JointStops(_Passive):
    """End stops, which push a joint back into its range and never pull."""

    limits = Param.limits(POSITION, default=None, description="Where the stops are; by default the joint's own limits.")
    stiffness = Param(STIFFNESS, positive=True, default=None, description="By default the joint rings at 50 Hz on it.")
    damping = Param(DAMPING, non_negative=True, default=None, description="By default, critical.")
    _described = (-math.inf, math.inf)

    def attach(self, plant: PlantSystem) -> Wiring:
        joint = self.find_joint(plant)
        self._described = (joint.lower, joint.upper)
        if not self.given("limits") and self._described == JointStops._described:
            raise ConfigError(f'"{joint.name}" has no limits of its own; give limits', self.place("joint"))
        return super().attach(plant)

    def spring(self, values: Any) -> tuple[Any, Any]:
        stiffness = self.given_or(values, "stiffness", self._joint_inertia * _STOP_RAD_S**2)
        return stiffness, self.given_or(values, "damping", 2 * (stiffness * self._joint_inertia) ** 0.5)

    @output(1, lambda self: self.joint_unit(EFFORT))
    def effort(self, c: View) -> Any:
        depth = c.joint_position - np.clip(c.joint_position, *self.given_or(c, "limits", self._described))
        (stiffness, damping), side = self.spring(c), np.sign(depth)
        return -side * np.maximum(side * (stiffness * depth + damping * c.joint_velocity), 0.0)


class EffortLimit(OnJoint):
    """Applies its input to a joint, kept within a limit."""

    limit = Param(EFFORT, non_negative=True, default=None, description="By default, the joint's own effort limit.")
    _described = math.inf

    input = Input(1, lambda self: self.joint_unit(EFFORT))

    def attach(self, plant: PlantSystem) -> Wiring:
        self._described = self.find_joint(plant).effort_limit
        if not self.given("limit") and not 0 < self._described < math.inf:
            raise ConfigError(f'"{self.joint}" has no effort limit of its own; give limit', self.place("joint"))
        return Wiring(outputs={"effort": f"joint.{self.joint}.applied"})

    @output(1, lambda self: self.joint_unit(EFFORT))
    def effort(self, c: View) -> Any:
        limit = self.given_or(c, "limit", self._described)
        return np.clip(c.input, -limit, limit)
