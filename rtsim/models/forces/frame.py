"""Forces on frames. The plant takes a force at a frame's origin, and both it and a torque in the world's axes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.compiler import array
from rtsim.models.stepping import Stepping
from rtsim.models.wiring import Wiring, frame_port
from rtsim.multibody.parts import Inertia
from rtsim.multibody.rotations import rotation_from_quaternion
from rtsim.params import Param
from rtsim.params.errors import ConfigError, Problem
from rtsim.systems import Input, Member, Output, State, System, View, derivative, output

if TYPE_CHECKING:
    from rtsim.plant.system import PlantSystem

# Under a square root, this keeps a direction finite where its vector is zero.
_TINY = 1e-300
_NO_TURN = (0.0, 0.0, 0.0, 1.0)


class UniformGravity(System):
    """The same pull everywhere. It adds to the plant's own gravity and, unlike that, can be set during a run."""

    acceleration = Param.vector("m/s^2", description="Of free fall, in the world's axes.")

    def attach(self, plant: PlantSystem) -> Wiring:
        return Wiring(outputs={"field": "plant.gravity"})

    @output(3, "m/s^2")
    def field(self, c: View) -> Any:
        return c.acceleration


class PointMassGravity(System):
    """The inverse-square pull of a fixed point on every body. Set the plant's own gravity to zero."""

    mu = Param(
        "m^3/s^2",
        positive=True,
        default=3.986004418e14,
        description="The gravitational constant times the attracting mass; by default the Earth's.",
        source="WGS 84",
    )
    center = Param.vector("m", default=(0, 0, 0), description="Where the mass is, in the world.")
    gradient = Param.boolean(default=True, description="Whether the field's gradient puts a torque on each body.")
    _bodies: Mapping[str, Inertia] = {}

    def attach(self, plant: PlantSystem) -> Wiring:
        self._bodies, wiring = plant.bodies, Wiring()
        for name, member in self.declare().items():
            (wiring.inputs if isinstance(member, Input) else wiring.outputs)[name] = name
        return wiring

    def declare(self) -> dict[str, Member]:
        """Each port has the name of the plant's port that it is wired to."""
        members: dict[str, Member] = {}
        for name in self._bodies:
            members[f"frame.{name}.center_of_mass"] = Input(3, "m")
            members[f"frame.{name}.gravity"] = Output(partial(PointMassGravity._field, body=name), 3, "m/s^2")
            if self.gradient:
                members[f"frame.{name}.orientation"] = Input(4)
                members[f"frame.{name}.torque"] = Output(partial(PointMassGravity._torque, body=name), 3, "N*m")
        return members

    def _field(self, c: View, body: str) -> Any:
        r = c[f"frame.{body}.center_of_mass"] - c.center
        return r * (-c.mu * np.linalg.norm(r) ** -3)

    def _torque(self, c: View, body: str) -> Any:
        r = c[f"frame.{body}.center_of_mass"] - c.center
        R_WF = rotation_from_quaternion(c[f"frame.{body}.orientation"])
        return np.cross(r, R_WF @ (self._bodies[body].tensor @ (R_WF.T @ r))) * (3.0 * c.mu * np.linalg.norm(r) ** -5)


class SpringDamper(System):
    """A spring and a damper along the line between two frames' origins."""

    frame_a = Param.reference("frame", default="world", description="One end.")
    frame_b = Param.reference("frame", description="The other end.")
    stiffness = Param("N/m", non_negative=True, default=0.0, description="Force for each metre of stretch.")
    damping = Param("N*s/m", non_negative=True, default=0.0, description="Force for each m/s of stretching.")
    rest_length = Param("m", non_negative=True, default=0.0, description="Its length when slack.")

    position_a, position_b = Input(3, "m"), Input(3, "m")
    velocity_a, velocity_b = Input(3, "m/s"), Input(3, "m/s")
    _inverse_inertia = 0.0

    def attach(self, plant: PlantSystem) -> Wiring:
        ends = {end: frame_port(self, plant, f"frame_{end}") for end in "ab"}
        if ends["a"] == ends["b"]:
            raise ConfigError("both ends are on one frame; name two", self.place("frame_b"))
        self._inverse_inertia = plant.frame_inverse_inertia(self.frame_a) + plant.frame_inverse_inertia(self.frame_b)
        inputs = {f"position_{end}": f"{frame}.position" for end, frame in ends.items()}
        inputs |= {f"velocity_{end}": f"{frame}.linear_velocity" for end, frame in ends.items()}
        return Wiring(inputs, {f"force_{end}": f"{frame}.force" for end, frame in ends.items()})

    def stability_warnings(self, stepping: Stepping) -> list[Problem]:
        if self._inverse_inertia <= 0:
            return []
        mass, way_out = 1 / self._inverse_inertia, "lower its stiffness or damping"
        return stepping.spring_warnings(
            mass, self.stiffness, self.damping, "the spring", way_out, self.place("stiffness")
        )

    @output(1, "m")
    def length(self, c: View) -> Any:
        span = c.position_b - c.position_a
        return np.sqrt(span @ span + _TINY)

    @output(1, "N")
    def tension(self, c: View) -> Any:
        stretching = (c.position_b - c.position_a) @ (c.velocity_b - c.velocity_a) / c.length
        return c.stiffness * (c.length - c.rest_length) + c.damping * stretching

    @output(3, "N")
    def force_a(self, c: View) -> Any:
        return (c.position_b - c.position_a) / c.length * c.tension

    @output(3, "N")
    def force_b(self, c: View) -> Any:
        return -c.force_a


class OnFrame(System):
    """A force at a frame's origin, and a torque."""

    frame = Param.reference("frame", description="What it acts on.")

    orientation = Input(4, default=_NO_TURN)

    def attach(self, plant: PlantSystem) -> Wiring:
        frame = frame_port(self, plant)
        outputs = {f"applied_{port}": f"{frame}.{port}" for port in ("force", "torque")}
        return Wiring({"orientation": f"{frame}.orientation"}, outputs)

    def wrench(self, c: View) -> tuple[Any, Any]:
        """The force and the torque, in the world's axes."""
        raise NotImplementedError

    @output(3, "N")
    def applied_force(self, c: View) -> Any:
        return c.cached(self.wrench)[0]

    @output(3, "N*m")
    def applied_torque(self, c: View) -> Any:
        return c.cached(self.wrench)[1]


class Wrench(OnFrame):
    """An external force and torque. Both are inputs, zero unless they are given a signal or a constant."""

    axes = Param.choice("world", "frame", default="world", description="The axes that the inputs are in.")

    force = Input(3, "N", default=0.0)
    torque = Input(3, "N*m", default=0.0)

    def wrench(self, c: View) -> tuple[Any, Any]:
        R_WF = rotation_from_quaternion(c.orientation) if self.axes == "frame" else np.eye(3)
        return R_WF @ c.force, R_WF @ c.torque


class Propulsor(OnFrame):
    """A source of thrust along an axis of its frame. It lags its command, and is off until the rig is armed."""

    axis = Param.vector("", default=(0, 0, 1), description="The direction of the thrust, in the frame; of any length.")
    time_constant = Param("s", positive=True, default=None, description="Of its lag; by default it has none.")

    armed = Input(1, default=1.0)

    def check(self) -> None:
        if not self.axis.any():
            raise ConfigError("is all zeros, which is no direction; give one of any length", self.place("axis"))

    def stability_warnings(self, stepping: Stepping) -> list[Problem]:
        poles = [-1 / self.time_constant] if self.time_constant else []
        return stepping.pole_warnings(poles, "the lag", "leave it out", self.place("time_constant"))

    def declare(self) -> dict[str, Member]:
        if not self.time_constant:
            return {}
        approach = derivative("lagged")(lambda self, c: (self._wanted(c) - c.lagged) / c.time_constant)
        return {"lagged": State(1), "approach": approach}

    def demand(self, c: View) -> Any:
        """The command, within its limits."""
        raise NotImplementedError

    def level(self, c: View) -> Any:
        return c.lagged if self.time_constant else self._wanted(c)

    def direction(self, c: View) -> Any:
        return rotation_from_quaternion(c.orientation) @ (self.axis / np.linalg.norm(self.axis))

    def _wanted(self, c: View) -> Any:
        return np.where(c.armed, self.demand(c), 0.0)


class Thruster(Propulsor):
    """A thruster, commanded in newtons."""

    max_thrust = Param("N", positive=True, default=None, description="The most that it gives.")
    reversible = Param.boolean(default=False, description="Whether it can pull as well as push.")

    command = Input(1, "N")

    def demand(self, c: View) -> Any:
        limit = c.max_thrust if self.max_thrust else np.inf
        return np.clip(c.command, -limit if self.reversible else 0.0, limit)

    @output(1, "N")
    def thrust(self, c: View) -> Any:
        return self.level(c)

    def wrench(self, c: View) -> tuple[Any, Any]:
        return self.direction(c) * c.thrust, array([0.0, 0.0, 0.0])


class Rotor(Propulsor):
    """A propeller, whose thrust and drag torque go as its speed squared. The command is a throttle from 0 to 1."""

    max_speed = Param("rad/s", positive=True, description="Its speed at full throttle.")
    thrust_coefficient = Param("N*s^2/rad^2", positive=True, description="Thrust over the speed squared.")
    torque_coefficient = Param(
        "N*m*s^2/rad^2", non_negative=True, default=0.0, description="Drag torque over the speed squared."
    )
    spin = Param.choice(
        "counterclockwise",
        "clockwise",
        default="counterclockwise",
        description="As seen from where the axis points. The frame is turned the other way.",
    )

    command = Input(1)

    def demand(self, c: View) -> Any:
        return np.clip(c.command, 0.0, 1.0) * c.max_speed

    @output(1, "rad/s")
    def speed(self, c: View) -> Any:
        return self.level(c)

    @output(1, "N")
    def thrust(self, c: View) -> Any:
        return c.thrust_coefficient * c.speed**2

    def wrench(self, c: View) -> tuple[Any, Any]:
        drag = c.torque_coefficient * c.speed**2 * (1.0 if self.spin == "clockwise" else -1.0)
        return self.direction(c) * c.thrust, self.direction(c) * drag
