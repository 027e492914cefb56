"""The gears between a motor's rotor and its joint, where they have play or give.

The rotor then moves by itself, and meets the joint through a spring and a damper. A spring that is too stiff for the
step is kept stable by an inertia m on the twist alone (selective mass scaling). With a rotor J, that comes to giving
the joint the share m / (J + m) of the rotor's inertia and effort directly, and the rest through the spring.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rtsim.models.actuators.drive import MotorDrive
from rtsim.models.stepping import Stepping
from rtsim.systems import Member, State, View, derivative, hold, initialize

_GEAR_RAD_S = math.tau * 100
"""How fast gear teeth ring by default: stiff, and still a quarter of what RK4 can follow at 1 kHz."""
_GEAR_DAMPING_RATIO = 0.7
"""The usual ratio for settling quickly with little overshoot."""


class GearedMotor(MotorDrive):
    """The part of the motor model that lies between a rotor of its own and the joint."""

    @property
    def _gear_inertia(self) -> float:
        return self.step_fit.gear_inertia or 1 / (1 / self._rotor_inertia + 1 / self._joint_inertia)

    def _gear(self, values: Any) -> tuple[Any, Any]:
        """The stiffness and the damping."""
        softening = self.step_fit.softening
        stiffness = self.given_or(values, "backlash_stiffness", self._gear_inertia * _GEAR_RAD_S**2) * softening
        if self.given("backlash_damping"):
            return stiffness, values.backlash_damping * softening
        return stiffness, _GEAR_DAMPING_RATIO * (2 * (stiffness * self._gear_inertia) ** 0.5)

    def _fit_gears(self, stepping: Stepping, rotor_damping: float, on_transmission: bool) -> None:
        """Slow a spring that the step cannot follow.

        An inertia on the twist would drag the joint through the play, or couple a transmission's joints. There the
        spring is softened instead.
        """
        inertia, (stiffness, damping) = self._gear_inertia, self._gear(self)
        damping += rotor_damping * inertia / self._rotor_inertia
        if (substeps := stepping.substeps_for(inertia, stiffness, damping)) == 1:
            return
        needed = max(stepping.easy_inertia(stiffness, self.backlash_damping or 0.0), inertia)
        if self.backlash or on_transmission:
            substeps = max(substeps, self.step_fit.substeps)
            self.step_fit = replace(self.step_fit, softening=inertia / needed, substeps=substeps)
        else:
            self.step_fit = replace(self.step_fit, twist_inertia=needed - inertia, gear_inertia=needed)

    def _rotor_members(self) -> dict[str, Member]:
        members: dict[str, Member] = {
            "play": State(1, position=True),
            "rotor_speed": State(1),
            "start_rotor": initialize("rotor_speed", "play")(GearedMotor._start_rotor),
            "take_up": derivative("play")(GearedMotor._twist_rate),
        }
        if stepping := self._held_stepping:
            members["held_effort"] = State(1)
            members["hold_effort"] = hold("held_effort", period=stepping.step_s)(GearedMotor._tooth_effort)
        return members

    @property
    def _held_stepping(self) -> Stepping | None:
        stepping = self.step_fit.stepping
        return stepping if stepping and stepping.held else None

    def _start_rotor(self, c: View) -> Any:
        return c.joint_velocity, -self._lead(c.joint_velocity, c.joint_velocity)

    def _lead(self, rotor_speed: Any, joint_velocity: Any) -> Any:
        """What the state `play` lacks of the twist, beside a plant that takes steps of its own.

        Such a plant moves by the velocity at each step's end, while `play` has seen that at its start. With this the
        rotor moves by its last velocity too, so that the spring neither gains energy nor drifts.
        """
        if not (stepping := self._held_stepping):
            return 0.0
        share_of_step = 0.0 if stepping.integrator == "semi_implicit_euler" else 0.5
        return (share_of_step * rotor_speed - joint_velocity) * (stepping.step_s * (1.0 - self._rigid_share))

    def _twist(self, c: View) -> Any:
        return c.play + self._lead(c.rotor_speed, c.joint_velocity)

    def _reaction(self, c: View) -> Any:
        """The teeth's effort on the rotor. It is held where that on the joint is, or momentum would not be kept."""
        return c.held_effort if self._held_stepping else self._tooth_effort(c)

    def _twist_rate(self, c: View) -> Any:
        return (c.rotor_speed - c.joint_velocity) * (1.0 - self._rigid_share)

    def _rotor_velocity(self, c: View) -> Any:
        return c.joint_velocity + self._twist_rate(c) if self._rigid_share else c.rotor_speed

    def _tooth_effort(self, c: View) -> Any:
        (stiffness, damping), twist = self._gear(c), self._twist(c)
        if not self.backlash:
            return stiffness * twist + damping * self._twist_rate(c)
        side, depth = np.sign(twist), abs(twist) - 0.5 * c.backlash
        contact_effort = stiffness * depth + damping * side * self._twist_rate(c)
        return np.where(depth > 0.0, side * np.maximum(contact_effort, 0.0), 0.0)
