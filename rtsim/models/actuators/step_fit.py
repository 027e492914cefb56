"""What keeps a motor's model stable where its windings, friction or gears are faster than the integrator's step."""

from __future__ import annotations

from dataclasses import dataclass

from rtsim.models.stepping import Stepping


@dataclass(frozen=True)
class StepFit:
    """How a motor's model departs from its keys, so that the step can follow it. By default it does not."""

    stepping: Stepping | None = None
    coupled: bool = False
    """Its rotor's inertia would couple the joints of a transmission, so the rotor moves by itself, on a spring."""
    added_inertia: float = 0.0
    """More for the rotor, as the joint feels it, where friction or back EMF would stop the rotor within a step."""
    twist_inertia: float = 0.0
    """An inertia that only the twist of a flexible joint meets. It slows the ringing, and changes no steady twist."""
    softening: float = 1.0
    """The share that is left of the gears' stiffness and damping."""
    substeps: int = 1
    """With this many times as many, no inertia would be added and nothing softened."""
    gear_inertia: float | None = None
    """What rings on the gears' spring, where that has been changed."""
