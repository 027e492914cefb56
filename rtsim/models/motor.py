"""A motor with its gears and its drive.

Every kind of command becomes a demanded effort, which goes through the limits, the windings, friction and backlash, in
that order. Positions, speeds and efforts are the joint's; only the armature and the electrical values are the rotor's.
A part that was not given is not in the code at all.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rtsim.models.contact_law import Spring
from rtsim.models.wiring import DAMPING, EFFORT, POSITION, STIFFNESS, VELOCITY, OnJoint, Wiring, mode_rate, too_fast
from rtsim.params import Param
from rtsim.params.errors import Problem, Problems
from rtsim.systems import Input, Member, Output, State, View, derivative, initialize, output, update

if TYPE_CHECKING:
    from rtsim.models.plant_system import PlantSystem

_COMMAND_UNITS = {"effort": EFFORT, "current": "A", "voltage": "V", "velocity": VELOCITY, "position": POSITION}
_GEAR_RAD_S = math.tau * 100
_GEAR_DAMPING_RATIO = 0.7
_JAM_RAD_PER_STEP = 0.25
_STEEPEST_FRICTION, _GRIP_SHARE = 1.0, 0.4
"""As rates of decay, times the step."""
_NEEDS = {
    "resistance": "torque_constant",
    "current_limit": "torque_constant",
    "inductance": "resistance",
    "supply_voltage": "resistance",
    "speed_limit_band": "speed_limit",
    "backlash_stiffness": "backlash",
    "backlash_damping": "backlash",
}


def _optional(unit: str, description: str, zero: bool = False) -> Param:
    return Param(unit, positive=not zero, non_negative=zero, default=None, description=description)


class Drive(NamedTuple):
    """What the drive does at one instant."""

    demand: Any
    available: Any
    """The demand, as far as the limits and the supply allow."""
    voltage: Any
    effort: Any
    """What the windings make."""


class Motor(OnJoint):
    """A motor on a joint, commanded by effort, current, voltage, velocity or position."""

    joint = Param.reference("joint", default=None, description="The joint that it drives; a real motor needs none.")
    mode = Param.choice(*_COMMAND_UNITS, default="effort", description="What the command is.")
    safe_action = Param.choice(
        "coast", "brake", "hold", default="coast", description="What it does while disarmed or after a fault."
    )
    reduction = Param("", positive=True, default=1.0, description="The rotor's speed over the joint's.")
    armature = Param(
        "kg*m^2|kg",
        non_negative=True,
        default=0.0,
        description="The rotor's inertia, which the joint feels times the reduction squared.",
    )
    effort_limit = _optional(EFFORT, "The most that it can give the joint, before friction.", zero=True)
    speed_limit = _optional(VELOCITY, "The joint speed at which it can push no further.")
    speed_limit_band = _optional(VELOCITY, "Its effort fades over this much speed; by default a tenth of the limit.")
    viscous_friction = _optional(DAMPING, "Friction for each unit of joint speed.", zero=True)
    viscous_friction_reverse = _optional(DAMPING, "The same at negative speeds, if it differs.", zero=True)
    dry_friction = _optional(EFFORT, "Friction that does not grow with speed.", zero=True)
    dry_friction_reverse = _optional(EFFORT, "The same at negative speeds, if it differs.", zero=True)
    dry_friction_slope = Param(
        "s/rad|s/m", non_negative=True, default=100.0, description="Dry friction goes as tanh(this times the speed)."
    )
    backlash = _optional(POSITION, "The whole play between the rotor and the joint. It needs an armature.", zero=True)
    backlash_stiffness = _optional(STIFFNESS, "Of the teeth in contact; by default they ring at 100 Hz.")
    backlash_damping = _optional(DAMPING, "Of the teeth in contact; by default 0.7 of critical.", zero=True)
    torque_constant = _optional("N*m/A|N/A", "The rotor's effort for each ampere, and so its back EMF constant.")
    resistance = _optional("ohm", "Of the windings. It turns the electrical model on.")
    inductance = _optional("H", "Of the windings; by default the current follows at once.")
    supply_voltage = _optional("V", "The most that the drive can put on the windings.")
    current_limit = _optional("A", "The most current that the drive asks for.")
    bandwidth = Param("Hz", positive=True, default=20.0, description="Sets the servo gains that are not given.")
    position_gain = _optional(STIFFNESS, "The servo's effort for each unit of position error.", zero=True)
    velocity_gain = _optional(DAMPING, "The servo's effort for each unit of velocity error.", zero=True)
    integral_gain = _optional("*", "The servo's effort for each unit of the command's integrated error.", zero=True)
    weak = Param("", minimum=0, maximum=1, default=0.0, description="A fault: this share of its effort is lost.")
    jammed = Param("", minimum=0, maximum=1, default=0.0, description="A fault: at 1 the rotor is stuck where it is.")
    runaway = Param(
        EFFORT,
        default=0.0,
        description="A fault: unless zero, the effort it asks for while enabled, whatever its command.",
    )

    setpoint = Input(1, lambda self: self.command_unit)
    enabled = Input(1, default=1.0)
    joint_position = Input(1, lambda self: self.joint_unit(POSITION), default=0.0)
    joint_velocity = Input(1, lambda self: self.joint_unit(VELOCITY), default=0.0)
    anchor = State(1)
    """Where the rotor last was while it was free and enabled, or else where it jammed."""
    jam_rate = State(1, "1/s")
    """The natural frequency of a jam, which is the stiffest spring that the step can follow; zero with none."""
    _grip: Spring | None = None
    """Dry friction that is too steep for the step would leave the joint creeping; it slips on this spring instead."""

    def check(self) -> None:
        super().check()
        problems = Problems()
        for key, needed in _NEEDS.items():
            if self.given(key) and not self.given(needed) and (self.simulated or key != "current_limit"):
                problems.add(f"has no effect without {needed}; give that too", self.place(key))
        if self.simulated:
            needed = {"current": "torque_constant", "voltage": "resistance"}.get(self.mode, "")
            if needed and not self.given(needed):
                problems.add(f"a motor commanded by {self.mode} needs its {needed}; give that too", self.place("mode"))
        if self.backlash and not self.armature:
            problems.add("a rotor with play needs an inertia; give armature too", self.place("backlash"))
        problems.raise_if_any()

    @property
    def simulated(self) -> bool:
        return self.joint is not None

    @property
    def command_unit(self) -> str:
        return self.joint_unit(_COMMAND_UNITS[self.mode])

    @property
    def joint_armature(self) -> float:
        """The inertia that the plant is to add to the joint. A rotor with play moves by itself, and adds none."""
        return 0.0 if self.backlash else self._rotor_inertia

    def attach(self, plant: PlantSystem) -> Wiring:
        self.find_joint(plant)
        self.find_inertia(plant)
        steepness = max(self.dry_friction or 0.0, self.dry_friction_reverse or 0.0) * self.dry_friction_slope
        steep = steepness * plant.step_s > _STEEPEST_FRICTION * self._moved_inertia
        self._grip = Spring.suiting(1 / self._moved_inertia, plant.step_s, _GRIP_SHARE) if steep else None
        return Wiring(self.joint_state(), {"effort": f"joint.{self.joint}.applied"})

    def joint_unit(self, units: str) -> str:
        # A screw or a belt puts a turning rotor on a sliding joint, so the rotor's values may be in either unit.
        return units if self._slides and units in ("kg*m^2|kg", "N*m/A|N/A") else super().joint_unit(units)

    def warnings(self, step_s: float) -> list[Problem]:
        modes = []
        if self.inductance:
            modes.append((self.resistance / self.inductance, "the current", "leave it out", "inductance"))
        if self.resistance and not self.inductance:
            rate = (self.torque_constant * self.reduction) ** 2 / self.resistance / self._moved_inertia
            modes.append((rate, "the back EMF", "give the motor its armature", "resistance"))
        for key in filter(self.given, ("viscous_friction", "viscous_friction_reverse")):
            modes.append((getattr(self, key) / self._moved_inertia, "the friction", "give the motor its armature", key))
        if self.speed_limit and self.effort_limit:
            rate = self.effort_limit / (self.speed_limit_band or 0.1 * self.speed_limit) / self._moved_inertia
            modes.append((rate, "the speed limit", "widen speed_limit_band, or give an armature", "speed_limit"))
        if self.backlash:
            modes.append((mode_rate(self._gear_inertia, *self._gear(self)), "the contact", "soften it", "backlash"))
        if self.mode in ("velocity", "position") or self.safe_action == "hold":
            stiffness, damping, _ = self._gains(self)
            key = "velocity_gain" if self.given("velocity_gain") else "bandwidth"
            modes.append((mode_rate(self._moved_inertia, stiffness, damping), "the servo", "lower its gains", key))
        found = (too_fast(rate, step_s, what, way_out, self.place(key)) for rate, what, way_out, key in modes)
        return [problem for problems in found for problem in problems]

    def declare(self) -> dict[str, Member]:
        members: dict[str, Member] = {}
        if self.torque_constant:
            members["current"] = Output(lambda self, c: c.cached(self._drive).effort / self._per_ampere(c), 1, "A")
        if self.resistance:
            members["voltage"] = Output(lambda self, c: c.cached(self._drive).voltage, 1, "V")
        if self.inductance:
            members["winding_current"] = State(1, "A")
            members["charge"] = derivative("winding_current")(Motor._current_rate)
        if self._integrates:
            members["integral"] = State(1)
            members["integrate"] = derivative("integral")(Motor._integral_rate)
        if self._grip:
            members["stretch"] = State(1)
            members["slip"] = derivative("stretch")(lambda self, c: c.cached(self._gripping)[1])
        if self.backlash:
            members["play"], members["rotor_speed"] = State(1, position=True), State(1)
            members["start_rotor"] = initialize("rotor_speed")(lambda self, c: c.joint_velocity)
            members["take_up"] = derivative("play")(lambda self, c: c.rotor_speed - c.joint_velocity)
            members["spin"] = derivative("rotor_speed")(Motor._rotor_acceleration)
        return members

    @output(1, lambda self: self.joint_unit(EFFORT))
    def effort(self, c: View) -> Any:
        """What the joint gets."""
        return self._tooth_effort(c) if self.backlash else self._shaft_effort(c)

    @output(1)
    def rotor_effort(self, c: View) -> Any:
        return c.cached(self._drive).effort * (1.0 - c.weak) * (1.0 / self.reduction)

    @output(1, lambda self: self.joint_unit(POSITION))
    def position(self, c: View) -> Any:
        """The rotor's, over the reduction."""
        return c.joint_position + c.play if self.backlash else c.joint_position

    @output(1, lambda self: self.joint_unit(VELOCITY))
    def velocity(self, c: View) -> Any:
        return c.rotor_speed if self.backlash else c.joint_velocity

    @initialize("anchor")
    def start(self, c: View) -> Any:
        return c.joint_position

    @update("anchor", "jam_rate")
    def follow(self, c: View) -> Any:
        stays = np.where(c.jammed, c.jam_rate, c.enabled == 0.0 if self.safe_action == "hold" else 0.0)
        return np.where(stays, c.anchor, c.position), np.where(c.jammed, _JAM_RAD_PER_STEP / c.dt, 0.0)

    @property
    def _rotor_inertia(self) -> float:
        return float(self.armature * self.reduction**2)

    @property
    def _moved_inertia(self) -> float:
        return self._rotor_inertia if self.backlash else self._joint_inertia

    @property
    def _gear_inertia(self) -> float:
        return 1 / (1 / self._rotor_inertia + 1 / self._joint_inertia)

    @property
    def _integrates(self) -> bool:
        return self.mode == "velocity" or (self.mode == "position" and self.given("integral_gain"))

    def _gains(self, values: Any) -> tuple[Any, Any, Any]:
        """Position, velocity and integral. The defaults damp the joint's own inertia critically."""
        speed, inertia = math.tau * self.bandwidth, self._moved_inertia
        return (
            self.given_or(values, "position_gain", inertia * speed**2),
            self.given_or(values, "velocity_gain", 2 * inertia * speed),
            self.given_or(values, "integral_gain", 0.0 if self.given("velocity_gain") else inertia * speed**2),
        )

    def _gear(self, values: Any) -> tuple[Any, Any]:
        stiffness = self.given_or(values, "backlash_stiffness", self._gear_inertia * _GEAR_RAD_S**2)
        critical = 2 * (stiffness * self._gear_inertia) ** 0.5
        return stiffness, self.given_or(values, "backlash_damping", _GEAR_DAMPING_RATIO * critical)

    def _per_ampere(self, c: View) -> Any:
        """Joint effort for each ampere, which is also the back EMF for each unit of joint speed."""
        return c.torque_constant * self.reduction

    def _effort_at_voltage(self, c: View, voltage: Any) -> Any:
        return self._per_ampere(c) * (voltage - self._per_ampere(c) * c.velocity) / c.resistance

    def _commanded(self, c: View) -> Any:
        if self.mode == "effort":
            return c.setpoint
        if self.mode == "current":
            return c.setpoint * self._per_ampere(c)
        if self.mode == "voltage":
            return self._effort_at_voltage(c, c.setpoint)
        stiffness, damping, _ = self._gains(c)
        integral = c.integral if self._integrates else 0.0
        if self.mode == "velocity":
            return damping * (c.setpoint - c.velocity) + integral
        return stiffness * (c.setpoint - c.position) - damping * c.velocity + integral

    def _safe(self, c: View) -> Any:
        if self.safe_action == "coast":
            return 0.0
        if self.safe_action == "brake" and self.resistance:
            return self._effort_at_voltage(c, 0.0)
        stiffness, damping, _ = self._gains(c)
        return (stiffness * (c.anchor - c.position) if self.safe_action == "hold" else 0.0) - damping * c.velocity

    def _limited(self, c: View, demand: Any) -> Any:
        limit = self.given_or(c, "effort_limit", math.inf)
        if self.current_limit:
            limit = np.minimum(limit, c.current_limit * self._per_ampere(c))
        if not self.speed_limit:
            return np.clip(demand, -limit, limit)
        if not (self.given("effort_limit") or self.current_limit):
            limit = abs(demand)
        band = self.given_or(c, "speed_limit_band", 0.1 * c.speed_limit)
        up, down = (np.clip((c.speed_limit - speed) / band, 0.0, 1.0) for speed in (c.velocity, -c.velocity))
        return np.clip(demand, -limit * down, limit * up)

    def _drive(self, c: View) -> Drive:
        demand = np.where(c.enabled, np.where(c.runaway, c.runaway, self._commanded(c)), self._safe(c))
        available = self._limited(c, demand)
        voltage: Any = None
        if self.resistance:
            voltage = c.resistance * available / self._per_ampere(c) + self._per_ampere(c) * c.velocity
        if self.supply_voltage:
            wanted, voltage = voltage, np.clip(voltage, -c.supply_voltage, c.supply_voltage)
            available = np.where(voltage == wanted, available, self._effort_at_voltage(c, voltage))
        effort = c.winding_current * self._per_ampere(c) if self.inductance else available
        return Drive(demand, available, voltage, effort)

    def _current_rate(self, c: View) -> Any:
        drop = c.resistance * c.winding_current + self._per_ampere(c) * c.velocity
        return (c.cached(self._drive).voltage - drop) / c.inductance

    def _integral_rate(self, c: View) -> Any:
        """The integral stands still while it would push further into a limit, and a disabled drive forgets it."""
        drive, speed = c.cached(self._drive), math.tau * self.bandwidth
        error = c.setpoint - (c.velocity if self.mode == "velocity" else c.position)
        growth = self._gains(c)[2] * error
        winding_up = growth * (drive.demand - drive.available) > 0.0
        return np.where(c.enabled, np.where(winding_up, 0.0, growth), -speed * c.integral)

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
        (force,), (rate,) = self._grip.rub([c.stretch], [c.velocity], limit)
        return -force, rate

    def _by_direction(self, c: View, name: str, direction: Any) -> Any:
        forward = self.given_or(c, name, 0.0)
        return np.where(direction > 0.0, forward, c[f"{name}_reverse"]) if self.given(f"{name}_reverse") else forward

    def _shaft_effort(self, c: View) -> Any:
        """On the rotor, from all but the joint."""
        jam = self._moved_inertia * c.jam_rate * (c.jam_rate * (c.anchor - c.position) - 2.0 * c.velocity)
        return np.where(c.jam_rate, jam, c.cached(self._drive).effort * (1.0 - c.weak) - self._friction(c))

    def _tooth_effort(self, c: View) -> Any:
        stiffness, damping = self._gear(c)
        side, depth = np.sign(c.play), abs(c.play) - 0.5 * c.backlash
        push = stiffness * depth + damping * side * (c.rotor_speed - c.joint_velocity)
        return np.where(depth > 0.0, side * np.maximum(push, 0.0), 0.0)

    def _rotor_acceleration(self, c: View) -> Any:
        return (self._shaft_effort(c) - c.effort) * (1.0 / self._rotor_inertia)
