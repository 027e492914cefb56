"""The drag of air or water on a body."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.models.forces.frame import OnFrame
from rtsim.models.stepping import Stepping
from rtsim.models.wiring import Wiring, frame_port
from rtsim.multibody.rotations import rotation_from_quaternion
from rtsim.multibody.spatial import elements, length
from rtsim.params import Param
from rtsim.params.errors import ConfigError, Problem
from rtsim.systems import Input, View, output

if TYPE_CHECKING:
    from rtsim.plant.system import PlantSystem


def _by_axis(unit: str, description: str) -> Param:
    return Param.vector(unit, scalar=True, non_negative=True, default=None, description=description)


class Drag(OnFrame):
    """Drag at a frame's origin, against its motion through the `wind`. Each value may differ along the frame's axes."""

    drag_area = _by_axis("m^2", "The drag coefficient times the area, for the force that goes as the speed squared.")
    density = Param("kg/m^3", positive=True, default=1.225, description="Of the fluid; by default air at sea level.")
    damping = _by_axis("N*s/m", "Force for each m/s of airspeed, as of a multirotor's propellers.")
    angular_damping = _by_axis("N*m*s/rad", "Torque for each rad/s of turning.")

    wind = Input(3, "m/s", default=0.0)
    """The fluid's velocity, in the world's axes."""
    linear_velocity, body_angular_velocity = Input(3, "m/s"), Input(3, "rad/s")
    _inverse_inertia = 0.0

    def check(self) -> None:
        if not any(map(self.given, ("drag_area", "damping", "angular_damping"))):
            raise ConfigError("gives no drag; give drag_area, damping or angular_damping")
        if self.given("density") and not self.given("drag_area"):
            raise ConfigError("has no effect without drag_area; give that too", self.place("density"))

    def attach(self, plant: PlantSystem) -> Wiring:
        wiring, frame = super().attach(plant), frame_port(self, plant)
        wiring.inputs.update({port: f"{frame}.{port}" for port in ("linear_velocity", "body_angular_velocity")})
        self._inverse_inertia = plant.frame_inverse_inertia(self.frame)
        return wiring

    def stability_warnings(self, stepping: Stepping) -> list[Problem]:
        rate = float(np.max(self.damping)) * self._inverse_inertia if self.given("damping") else 0.0
        return stepping.spring_warnings(1.0, 0.0, rate, "the drag", "lower its damping", self.place("damping"))

    @output(3, "m/s")
    def air_velocity(self, c: View) -> Any:
        """The frame's velocity through the fluid, in its own axes."""
        return rotation_from_quaternion(c.orientation).T @ (c.linear_velocity - c.wind)

    @output(1, "m/s")
    def airspeed(self, c: View) -> Any:
        return length(elements(c.air_velocity))

    def wrench(self, c: View) -> tuple[Any, Any]:
        area, damping, angular = (c[k] if self.given(k) else 0.0 for k in ("drag_area", "damping", "angular_damping"))
        R_WF = rotation_from_quaternion(c.orientation)
        force = -(0.5 * c.density * area * c.airspeed + damping) * c.air_velocity
        return R_WF @ force, R_WF @ (-angular * c.body_angular_velocity)
