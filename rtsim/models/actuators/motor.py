"""A motor: its drive, with the friction and the gears between that and the joint.

Every kind of command becomes a demanded effort, which goes through the limits, the windings, friction and backlash, in
that order. Positions, speeds and efforts are the joint's; only the armature and the electrical values are the rotor's.
A part that was not given is not in the code at all.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.models.actuators.gearbox import GearedMotor
from rtsim.models.actuators.impedance import Impedance
from rtsim.models.stepping import Stepping
from rtsim.models.wiring import EFFORT, POSITION, STIFFNESS, VELOCITY, Wiring
from rtsim.params.errors import ConfigError, Place, Problem
from rtsim.plant.penalty.contact_law import Spring
from rtsim.systems import Input, Member, Output, State, View, derivative, initialize, output, update

if TYPE_CHECKING:
    from rtsim.plant.system import PlantSystem

_JAM_RAD_PER_STEP = 0.25
"""The natural frequency of the spring that holds a jammed rotor, times the step. RK4 is stable up to 2.78."""
_STEEPEST_FRICTION = 1.0
"""Dry friction that would stop the joint in less than about a step (its rate of decay times the step) gets a spring."""
_GRIP_SHARE = 0.4
"""That spring's rate of decay times the step. All springs on one joint, contacts too, must add up to under 2."""
_FITTED_KEYS = (
    "viscous_friction",
    "viscous_friction_reverse",
    "torque_constant",
    "resistance",
    "inductance",
    "backlash_stiffness",
    "backlash_damping",
)
"""The keys for whose values the model was fitted to the step."""
_LAGGED_EMF_MARGIN = 2.0
"""A back EMF that lags by a step counts this many times more, since Euler steps follow only half the rate of it."""


class Motor(GearedMotor):
    """A motor on a joint, commanded by effort, current, voltage, velocity, position or impedance."""

    setpoint = Input(lambda self: self.command_parts or 1, lambda self: self.command_unit)
    enabled = Input(1, default=1.0)
    joint_position = Input(1, lambda self: self.joint_unit(POSITION), default=0.0)
    joint_velocity = Input(1, lambda self: self.joint_unit(VELOCITY), default=0.0)
    counted_from = Input(1, default=0.0)
    """The zero of the joint's encoder, from which its servo counts positions."""
    told_limit = Input(1, default=math.inf)
    """An effort limit that the gate has the servo keep to, as it would a real drive."""
    anchor = State(1)
    """Where the rotor last was while it was free and enabled, or else where it jammed."""
    jam_rate = State(1, "1/s")
    """The natural frequency of a jam, which is the stiffest spring that the step can follow; zero with none."""
    _grip: Spring | None = None
    """Dry friction that is too steep for the step would leave the joint creeping; it slips on this spring instead."""
    _step_s = 0.0
    """The integrator's step, once it is attached."""

    def attach(self, plant: PlantSystem) -> Wiring:
        self.find_joint(plant)
        self.find_inertia(plant)
        self._step_s = plant.step_s
        steepness = max(self.dry_friction or 0.0, self.dry_friction_reverse or 0.0) * self.dry_friction_slope
        steep = steepness * plant.step_s > _STEEPEST_FRICTION * self._moved_inertia
        self._grip = Spring.stable_at(1 / self._moved_inertia, plant.step_s, _GRIP_SHARE) if steep else None
        return Wiring(self.joint_state(), {"effort": f"joint.{self.joint}.applied"})

    def fit_to_step(self, plant: PlantSystem, stepping: Stepping) -> None:
        """Make the model one that the step can follow. A rig calls this before `attach`; `joint_armature` may grow."""
        self.find_joint(plant)
        self.find_inertia(plant)
        self.step_fit = replace(self.step_fit, stepping=stepping)
        damping = self._passive_damping(stepping)
        moves = self._has_own_rotor or math.isfinite(plant.joint_inertia(self.joint))
        # The gears' damping acts on the same rotor, and may be as much as stops their twist within a step.
        of_gears = self._gear_inertia / stepping.step_s if self._has_own_rotor else 0.0
        if moves and (substeps := stepping.substeps_for(self._moved_inertia, 0.0, damping + of_gears)) > 1:
            # As much as an implicit integrator would add.
            self.step_fit = replace(self.step_fit, added_inertia=damping * stepping.step_s, substeps=substeps)
        if self._has_own_rotor:
            self._fit_gears(stepping, damping, self.joint in plant.transmissions)

    def _passive_damping(self, stepping: Stepping) -> float:
        """Of friction and back EMF, over one step. A drive that keeps to its current hides the back EMF."""
        damping = max(self.viscous_friction or 0.0, self.viscous_friction_reverse or 0.0)
        if self.resistance and (self.mode == "voltage" or self.supply_voltage or self.safe_action == "brake"):
            impedance = max(self.resistance, (self.inductance or 0.0) / stepping.step_s)
            if self.inductance and stepping.is_euler:
                lag = min(self.inductance / (self.resistance * stepping.step_s), 1.0)
                impedance = self.resistance / (1.0 + _LAGGED_EMF_MARGIN * lag)
            damping += (self.torque_constant * self.reduction) ** 2 / impedance
        return float(damping)

    def _is_stable(self) -> bool:
        stepping = self.step_fit.stepping
        return not stepping or (
            stepping.follows(self._moved_inertia, 0.0, self._passive_damping(stepping))
            and (not self._has_own_rotor or stepping.follows(self._gear_inertia, *self._gear(self)))
        )

    def validated(self, name: str, value: Any) -> Any:
        new = super().validated(name, value)
        if name == "supply_voltage" and isinstance(new, str):
            raise ConfigError("supply_voltage cannot become a signal in a run; name the signal in the rig file")
        if name in _FITTED_KEYS and self._is_stable() and not self._trial(name, value)._is_stable():
            raise ConfigError(
                f"{name} would be too fast for the step that the model was fitted to; give it in the rig file"
            )
        return new

    def _fit_warnings(self) -> list[Problem]:
        """What was changed to suit the step, where that can be seen in the results."""
        fit, found = self.step_fit, []
        if fit.added_inertia:
            message = (
                "its friction and back EMF would stop so little inertia within a step, so the joint was given "
                f"{fit.added_inertia:.3g} {'kg' if self._slides else 'kg*m^2'} more; to avoid that, give the motor its "
                f"armature, or take {fit.substeps} times as many substeps"
            )
            found.append(Problem(message, self.place()))
        if fit.softening < 1 and (self.given("backlash_stiffness") or self.given("backlash_damping")):
            message = (
                f"the gears are too stiff for the step, so they were softened to {self._gear(self)[0]:.3g} "
                f"{self.joint_unit(STIFFNESS)}; to avoid that, take {fit.substeps} times as many substeps"
            )
            found.append(Problem(message, self.place("backlash_stiffness" if self.backlash_stiffness else None)))
        if fit.coupled:
            message = (
                "the rotor's inertia couples the joints of its transmission, which takes a flexible drive, so it was "
                f"given one of {self._gear(self)[0]:.3g} {self.joint_unit(STIFFNESS)}; give backlash_stiffness"
            )
            found.append(Problem(message, self.place("armature")))
        return found

    def corrections(self) -> list[str]:
        """What is not modelled as it was in release 0.1.0."""
        fit, found = self.step_fit, []
        if self._has_own_rotor and not self.backlash:
            found.append("is a flexible joint, and was rigid")
        lags = fit.stepping and self.inductance and self.inductance < self.resistance * fit.stepping.shortest_lag
        if lags or fit.added_inertia or fit.softening < 1:
            found.append("is too fast for the step, and has been made stable")
        return found

    def _states_from_first_release(self, states: dict[str, Any]) -> dict[str, Any]:
        # Dry friction no longer needs its spring where the rotor has been given more inertia.
        return {name: value for name, value in states.items() if name != "stretch" or self._grip}

    def warnings(self, step_s: float) -> list[Problem]:
        found = self._fit_warnings()
        if self.speed_limit and self.effort_limit:
            damping = self.effort_limit / (self.speed_limit_band or 0.1 * self.speed_limit)
            way_out = "widen speed_limit_band, or give an armature"
            found += self._too_fast(0.0, damping, step_s, "the speed limit", way_out, self.place("speed_limit"))
        if self.mode in ("velocity", "position") or self.safe_action == "hold":
            stiffness, damping, _ = self._gains(self)
            place = self.place("velocity_gain" if self.given("velocity_gain") else "bandwidth")
            found += self._too_fast(stiffness, damping, step_s, "the servo", "lower its gains", place)
        return found

    def impedance_warnings(self, kp: float, kd: float, step_s: float, place: Place) -> list[Problem]:
        """What to warn of for the gains of an impedance command, where those are known before the run."""
        return self._too_fast(kp, kd, step_s, "the impedance", "lower kp and kd, give the motor its armature", place)

    def _too_fast(
        self, stiffness: float, damping: float, step_s: float, what: str, way_out: str, place: Place
    ) -> list[Problem]:
        """A warning if the rig's own integrator cannot follow these gains. An effort limit hides that, as a chatter."""
        stepping = self.step_fit.stepping or Stepping(step_s, "rk4")
        return stepping.spring_warnings(self._moved_inertia, stiffness, damping, what, way_out, place)

    def check_gains(self, c: View) -> None:
        """End the run at gains that the step cannot follow. An effort limit would hide that, as a chatter."""
        command, stepping = Impedance(*c.setpoint), self.step_fit.stepping or Stepping(self._step_s, "rk4")
        if self._has_own_rotor:  # the gains act on that, and it is no part of a plant that takes its own steps
            stepping = replace(stepping, held=False)
        c.fail(
            f"kp = {{:g}} with kd = {{:g}} is too fast to simulate at a step of {1e3 * self._step_s:.3g} ms; lower "
            "them, give the motor its armature, or take more substeps",
            when=stepping.diverges(self._moved_inertia, command.kp, command.kd),
            values=(command.kp, command.kd),
        )

    def declare(self) -> dict[str, Member]:
        members: dict[str, Member] = {}
        if self.torque_constant:
            members["current"] = Output(lambda self, c: c.cached(self._drive).effort / self._per_ampere(c), 1, "A")
        if self.resistance:
            members["voltage"] = Output(lambda self, c: c.cached(self._drive).voltage, 1, "V")
        if self.supply_signal:
            members["supply"] = Input(1, "V")
            members["supply_current"] = Output(Motor._supply_current, 1, "A")
        if self.inductance:
            members["winding_current"] = State(1, "A")
            members["charge"] = derivative("winding_current")(Motor._current_rate)
        if self._integrates:
            members["integral"] = State(1)
            members["integrate"] = derivative("integral")(Motor._integral_rate)
        if self._grip:
            members["stretch"] = State(1)
            members["slip"] = derivative("stretch")(lambda self, c: c.cached(self._gripping)[1])
        if self._has_own_rotor:
            members |= self._rotor_members()
            members["spin"] = derivative("rotor_speed")(Motor._rotor_acceleration)
        return members

    @output(1, lambda self: self.joint_unit(EFFORT))
    def effort(self, c: View) -> Any:
        """What the joint gets."""
        if not self._has_own_rotor:
            return self._shaft_effort(c)
        share = self._rigid_share
        return self._tooth_effort(c) * (1.0 - share) + (self._shaft_effort(c) * share if share else 0.0)

    @output(1)
    def rotor_effort(self, c: View) -> Any:
        return c.cached(self._drive).effort * (1.0 - c.weak) * (1.0 / self.reduction)

    @output(1, lambda self: self.joint_unit(POSITION))
    def position(self, c: View) -> Any:
        """The rotor's, over the reduction."""
        return c.joint_position + self._twist(c) if self._has_own_rotor else c.joint_position

    @output(1, lambda self: self.joint_unit(VELOCITY))
    def velocity(self, c: View) -> Any:
        return self._rotor_velocity(c) if self._has_own_rotor else c.joint_velocity

    @initialize("anchor")
    def start(self, c: View) -> Any:
        return c.joint_position

    @update("anchor", "jam_rate")
    def follow(self, c: View) -> Any:
        if self.mode == "impedance":
            self.check_gains(c)
        stays = np.where(c.jammed, c.jam_rate, c.enabled == 0.0 if self.safe_action == "hold" else 0.0)
        return np.where(stays, c.anchor, c.position), np.where(c.jammed, _JAM_RAD_PER_STEP / c.dt, 0.0)

    def _friction(self, c: View) -> Any:
        friction = self._by_direction(c, "viscous_friction", c.velocity) * c.velocity
        if self._grip:
            return friction + c.cached(self._gripping)[0]
        if self.given("dry_friction") or self.given("dry_friction_reverse"):
            return friction + self._by_direction(c, "dry_friction", c.velocity) * np.tanh(
                c.dry_friction_slope * c.velocity
            )
        return friction

    def _gripping(self, c: View) -> tuple[Any, Any]:
        """The friction, and the rate of the spring's stretch."""
        assert self._grip
        limit = self._by_direction(
            c, "dry_friction", self._grip.stiffness * c.stretch + self._grip.damping * c.velocity
        )
        (force,), (rate,) = self._grip.friction_force([c.stretch], [c.velocity], limit)
        return -force, rate

    def _by_direction(self, c: View, name: str, direction: Any) -> Any:
        forward = self.given_or(c, name, 0.0)
        return np.where(direction > 0.0, forward, c[f"{name}_reverse"]) if self.given(f"{name}_reverse") else forward

    def _shaft_effort(self, c: View) -> Any:
        """On the rotor, from all but the joint."""
        jam = self._moved_inertia * c.jam_rate * (c.jam_rate * (c.anchor - c.position) - 2.0 * c.velocity)
        return np.where(c.jam_rate, jam, c.cached(self._drive).effort * (1.0 - c.weak) - self._friction(c))

    def _rotor_acceleration(self, c: View) -> Any:
        return (self._shaft_effort(c) - self._reaction(c)) * (1.0 / self._rotor_inertia)
