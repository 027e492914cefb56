"""Checks a constraint during a run. NaN breaks every constraint."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtsim.params import to_si
from rtsim.params.errors import ConfigError
from rtsim.systems.events import Constraint
from rtsim.systems.ports import Handler
from rtsim.systems.system import System


def _bound(bound: Any, c: Any) -> Any:
    if not isinstance(bound, str):
        return bound
    return to_si(bound, "*") if bound[:1] in "+-.0123456789" else c[bound]


@dataclass(frozen=True)
class Checker:
    """A constraint as a publish that fails."""

    name: str
    constraint: Constraint

    @property
    def func(self) -> Handler:
        return self.constraint.function

    def __call__(self, system: System, c: Any) -> None:
        result = self.func(system, c)
        values = list(result) if isinstance(result, list | tuple) or np.ndim(result) else [result]
        lower, upper, tolerance = self.constraint.lower, self.constraint.upper, self.constraint.tolerance
        bounds = [-math.inf if lower is None else _bound(lower, c), math.inf if upper is None else _bound(upper, c)]
        if wrong := [np.size(bound) for bound in bounds if np.size(bound) not in (1, len(values))]:
            raise ConfigError(f"{self.name} gives {len(values)} values and has {wrong[0]} bounds; give as many, or one")
        lows, highs = (np.broadcast_to(bound, len(values)) for bound in bounds)
        for i, (value, low, high) in enumerate(zip(values, lows, highs, strict=True)):
            name = f"{self.name}[{i}]" if len(values) > 1 else self.name
            kept = np.logical_and(value >= low - tolerance, value <= high + tolerance)
            c.fail(
                f"the constraint {name} is broken: {{}} is outside [{{}}, {{}}]",
                np.logical_not(kept),
                (value, low, high),
            )
