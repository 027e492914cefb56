"""What a model can ask of the rig that it is in, and what models on a joint have in common."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from rtsim.multibody.parts import Joint
from rtsim.params import Param
from rtsim.params.errors import ConfigError, Problem, Problems
from rtsim.systems import System

if TYPE_CHECKING:
    from rtsim.plant.system import PlantSystem

# A field that means one thing on a turning joint and another on a sliding one lists its units in that order.
POSITION, VELOCITY, EFFORT = "rad|m", "rad/s|m/s", "N*m|N"
STIFFNESS, DAMPING = "N*m/rad|N/m", "N*m*s/rad|N*s/m"


@dataclass(frozen=True)
class Wiring:
    """The wires that a model's `attach` asks for, each keyed by the model's own port."""

    inputs: dict[str, str] = field(default_factory=dict)
    """From the plant's outputs."""
    outputs: dict[str, str] = field(default_factory=dict)
    """To the plant's inputs."""
    signals: dict[str, str] = field(default_factory=dict)
    """Inputs from other signals of the rig."""


@runtime_checkable
class AttachesToPlant(Protocol):
    """A model that acts on the plant or reads it."""

    def attach(self, plant: PlantSystem) -> Wiring:
        """Find what the model names in the plant. A rig calls this once, before `declare`. It may raise ConfigError."""


@runtime_checkable
class MayBeReal(Protocol):
    """A sensor or a motor, which a device may stand in for."""

    @property
    def simulated(self) -> bool:
        """Whether it names a place on the plant. One that does not is never attached or added to the diagram."""


@runtime_checkable
class WarnsOfStep(Protocol):
    """A model that can tell when the step is too long for it."""

    def warnings(self, step_s: float) -> list[Problem]:
        """What to warn of at this integrator step. A rig calls this once, after `attach`."""


@runtime_checkable
class ReadsFiles(Protocol):
    """A model that was made from files, which logs and bundles must then hold."""

    sources: dict[Path, bytes]


class OnJoint(System):
    """A model on a joint with one axis. Its units are angular until it is attached to one that slides."""

    joint = Param.reference("joint", description="The joint, which has one axis.")
    _slides: bool | None = None
    _joint_inertia = 1.0

    def joint_unit(self, units: str) -> str:
        """Of two units such as "rad|m", the one for this joint."""
        return units.split("|")[-1 if self._slides else 0]

    def find_joint(self, plant: PlantSystem) -> Joint:
        """Look the joint up, and refuse any value that was given in the other kind of joint's unit."""
        joint = plant.joint(self.joint, self.place("joint"))
        if joint.nv != 1:
            message = f'"{joint.name}" is a {joint.type} joint, with {joint.nv} axes; name a joint with one axis'
            raise ConfigError(message, self.place("joint"))
        self._slides = joint.unit == "m"
        OnJoint.check(self)
        return joint

    def find_inertia(self, plant: PlantSystem) -> None:
        """Note what the joint's effort has to move, which sizes the default gains."""
        inertia = plant.joint_inertia(self.joint)
        if inertia is not None and math.isfinite(inertia):
            self._joint_inertia = inertia

    def joint_state(self) -> dict[str, str]:
        """The wires that bring the joint's position and velocity from the plant."""
        return {f"joint_{port}": f"joint.{self.joint}.{port}" for port in ("position", "velocity")}

    def given_or(self, values: Any, name: str, otherwise: Any) -> Any:
        """An optional field's value, or else `otherwise`. `values` is `c` in a run, and the model before one."""
        return getattr(values, name) if self.given(name) else otherwise

    def check(self) -> None:
        if self._slides is None:
            return
        problems = Problems()
        for name, param in self.params().items():
            if "|" in param.unit and self.given(name):
                with problems.gather():
                    self.value_in(name, self.joint_unit(param.unit))
        problems.raise_if_any()


def frame_port(model: System, plant: PlantSystem, key: str = "frame") -> str:
    """The prefix of the plant's ports for the frame that a model's field names."""
    return f"frame.{plant.scene.frame(getattr(model, key), model.place(key)).name}"
