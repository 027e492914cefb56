"""What a rig's integrator can follow at its step, and the warnings for what it cannot."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rtsim.params.errors import Place, Problem

_RK4_BOUND = 2.5
"""RK4 follows a mode while its rate times the step is under 2.78. This leaves a margin."""
_UNSEEN_GROWTH = 0.01
"""In 1/s. Euler's method makes any undamped mode of a filter grow, and less than this draws no warning."""
_ROUNDING = 1e-9
_EULER_BOUND = 3.6
"""Semi-implicit Euler follows a mass m on a spring while (2 c h + k h²) / m is under 4. This leaves a margin."""


def mode_rate(inertia: float, stiffness: float, damping: float) -> float:
    """The size, in 1/s, of the faster eigenvalue of a mass on a spring and a damper."""
    decay, square = damping / (2 * inertia), stiffness / inertia
    return decay + math.sqrt(decay**2 - square) if decay**2 > square else math.sqrt(square)


@dataclass(frozen=True)
class Stepping:
    """How a rig's states are integrated."""

    step_s: float
    integrator: str
    held: bool = False
    """Whether the plant takes semi-implicit Euler steps of its own, with its efforts held over each."""

    @property
    def is_euler(self) -> bool:
        return self.held or self.integrator == "semi_implicit_euler"

    def substeps_for(self, inertia: float, stiffness: float, damping: float) -> int:
        """How many times as many substeps it takes to follow a mass on a spring and a damper."""
        if self.is_euler:
            rate = (damping + math.sqrt(damping**2 + _EULER_BOUND * stiffness * inertia)) / (_EULER_BOUND * inertia)
        else:
            rate = mode_rate(inertia, stiffness, damping) / _RK4_BOUND if self.integrator == "rk4" else 0.0
        return max(math.ceil(rate * self.step_s), 1)

    def follows(self, inertia: float, stiffness: float, damping: float) -> bool:
        return self.substeps_for(inertia, stiffness, damping) == 1

    @property
    def shortest_lag(self) -> float:
        """The least time constant that is integrated stably, in seconds."""
        most = {"rk4": _RK4_BOUND, "semi_implicit_euler": _EULER_BOUND / 2}.get(self.integrator)
        return self.step_s / most if most else 0.0

    def easy_inertia(self, stiffness: float, damping: float) -> float:
        """The inertia that a spring and a damper need for any integrator to follow them well, among other forces."""
        return max(3 * stiffness * self.step_s**2, 2 * damping * self.step_s)

    def diverges(self, inertia: float, stiffness: Any, damping: Any) -> Any:
        """Whether a mass on a spring and a damper gains energy at each step. There is no margin. It can be traced."""
        spring, damper = stiffness * (self.step_s**2 / inertia), damping * (self.step_s / inertia)
        if self.is_euler:
            return 2 * damper + spring > 4
        if self.integrator != "rk4":
            return False
        # A step multiplies the state by a polynomial of h A, which comes to p + q h A since A is 2 by 2.
        p, q = 1.0, 0.0
        for order in (4, 3, 2, 1):
            p, q = 1 - spring * q * (1 / order), (p - damper * q) * (1 / order)
        determinant, trace = p * (p - damper * q) + spring * q * q, 2 * p - damper * q
        return np.maximum(determinant, trace - determinant) > 1 + _ROUNDING

    def spring_warnings(
        self, inertia: float, stiffness: float, damping: float, what: str, way_out: str, place: Place
    ) -> list[Problem]:
        """A warning if the step cannot follow a spring and a damper that act on the plant."""
        times = self.substeps_for(inertia, stiffness, damping) if math.isfinite(inertia) else 1
        return self._too_fast(mode_rate(inertia, stiffness, damping), times, what, way_out, place)

    def pole_warnings(self, poles: Iterable[complex], what: str, way_out: str, place: Place) -> list[Problem]:
        """A warning if the step cannot follow a model's own states, which have these poles in 1/s."""
        poles = list(poles)
        rate = max(map(abs, poles), default=0.0)
        needed = rate / _RK4_BOUND if self.integrator == "rk4" else 0.0
        if self.integrator == "semi_implicit_euler" and poles:
            # Such states take plain Euler steps, which are stable while h |pole|² is under twice the pole's decay.
            needed = max(abs(pole) ** 2 / max(abs(pole.real), _UNSEEN_GROWTH) for pole in poles) / (_EULER_BOUND / 2)
            way_out += ', use integrator = "rk4"' if rate * self.step_s <= _RK4_BOUND else ""
        return self._too_fast(rate, math.ceil(needed * self.step_s), what, way_out, place)

    def _too_fast(self, rate: float, times: int, what: str, way_out: str, place: Place) -> list[Problem]:
        if times <= 1:
            return []
        cause = f"{what} acts in {1e3 / rate:.3g} ms, too fast for a step of {1e3 * self.step_s:.3g} ms"
        return [Problem(f"{cause}; {way_out}, or take {times} times as many substeps", place)]


@runtime_checkable
class WarnsOfInstability(Protocol):
    """A model that can tell when the rig's integrator cannot follow it."""

    def stability_warnings(self, stepping: Stepping) -> list[Problem]:
        """A rig calls this once, after `attach`."""
