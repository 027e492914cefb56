"""The penalty laws that contacts, end stops and dry joint friction share, and the springs that suit a step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rtsim.multibody.spatial import Scalar, Vector, choose, length, scale

FINEST_STEP = 1e-3
"""A default gets no stiffer at shorter steps unless a motor needs that, so results converge as the step is cut."""
_RELAXATION_STEPS = 4.0
"""A default spring's damping over its stiffness, in steps. At a decay of one per step, this is critical damping."""


@dataclass(frozen=True)
class Spring:
    """A spring with a damper in parallel."""

    stiffness: float
    damping: float

    @classmethod
    def stable_at(cls, inverse_inertia: float, step: float, decay: float) -> Spring:
        """The spring whose damping rate times the step is `decay`, for this inverse inertia.

        The integrator is stable while the decays of all springs on one mode add up to less than about 2.
        """
        step = max(step, FINEST_STEP)
        damping = decay / (inverse_inertia * step)
        return cls(damping / (_RELAXATION_STEPS * step), damping)

    def overridden(self, stiffness: float | None, damping: float | None) -> Spring:
        """This spring with the user's values, where given. A softer spring keeps this one's damping ratio."""
        stiffness = stiffness or self.stiffness
        return Spring(
            stiffness, self.damping * min(1.0, stiffness / self.stiffness) ** 0.5 if damping is None else damping
        )

    def quickened(self, factor: float) -> Spring:
        """The spring that acts this many times as fast, and so suits a step that is as many times shorter."""
        return Spring(self.stiffness * factor**2, self.damping * factor)

    def in_series(self, other: Spring) -> Spring:
        return Spring(1 / (1 / self.stiffness + 1 / other.stiffness), 1 / (1 / self.damping + 1 / other.damping))

    def longest_step(self, inverse_inertia: float) -> float:
        """The longest step at which semi-implicit Euler is stable, with a margin. RK4 is stable there too."""
        k, c = self.stiffness * inverse_inertia, self.damping * inverse_inertia
        return float(3.6 / (c + np.sqrt(c * c + 3.6 * k)))

    def advice(self, inverse_inertia: float, step: float, suitable: Spring) -> str:
        """What to say of a spring that is too stiff for the step."""
        return (
            f"can be unstable at a step of {step * 1e3:g} ms; leave them out, or use a stiffness of at most "
            f"{_floor(suitable.stiffness):g} with a damping of at most {_floor(suitable.damping):g}, or "
            f"multiply executive.substeps by {np.ceil(step / self.longest_step(inverse_inertia)):g}"
        )

    def normal_force(self, depth: Scalar, speed: Scalar) -> Scalar:
        """The force against a penetration that grows at `speed`. It never pulls."""
        return choose(depth > 0.0, np.maximum(self.stiffness * depth + self.damping * speed, 0.0), 0.0)

    def friction_force(self, stretch: Vector, velocity: Vector, limit: Scalar) -> tuple[Vector, Vector]:
        """Coulomb friction: this spring in series with a slider. Returns the force and the stretch's rate."""
        borne = self.slider_force(stretch, velocity, limit)
        return scale(borne, -1.0), [
            self.relaxation(x) + f * (1 / self.damping) for f, x in zip(borne, stretch, strict=True)
        ]

    def slider_force(self, stretch: Vector, velocity: Vector, limit: Scalar) -> Vector:
        """What the slider bears. Below `limit` nothing creeps, and at it the force is exact."""
        held = [self.stiffness * x + self.damping * v for x, v in zip(stretch, velocity, strict=True)]
        return scale(held, np.minimum(limit / length(held), 1.0))

    def relaxation(self, stretch: Scalar) -> Scalar:
        """The rate of a friction spring's stretch while it bears nothing. A force adds itself over the damping."""
        # Rounding makes the rates of like springs one number, so that they compile to one loop.
        rate = float(np.format_float_scientific(self.stiffness / self.damping, 13))
        # The tiny term keeps a relaxing stretch out of the subnormal numbers, which are slow.
        return stretch * -rate + 1e-40


def _floor(value: float) -> float:
    """A value rounded down to two significant digits."""
    unit = 10.0 ** (np.floor(np.log10(value)) - 1)
    return float(np.floor(value / unit) * unit)
