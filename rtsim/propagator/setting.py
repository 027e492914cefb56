"""Setting several values at once: all of them, or none."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rtsim.params.errors import Problems
from rtsim.propagator.machine import Floats

Encode = Callable[[str, Any], Iterable[tuple[int, float]]]
"""Checks a name's value against the memory as it is then. Returns its slots and numbers, or raises ConfigError."""


def set_together(
    mem: Floats, values: Mapping[str, Any], encode: Encode, most_problems: float = math.inf
) -> dict[int, float]:
    """Write the values, and return the numbers by their slots. If any is refused, raise, and leave `mem` as it was.

    What fails is tried once more after the rest, so that two limits can pass each other in either order.
    """
    left = dict(values)
    before: dict[int, float] = {}
    for _ in range(2):
        problems = Problems()
        for name, value in list(left.items()):
            if len(problems.found) >= most_problems:
                break
            with problems.gather():
                for slot, number in encode(name, value):
                    before.setdefault(slot, mem[slot])
                    mem[slot] = number
                del left[name]
    if problems.found:
        for slot, number in before.items():
            mem[slot] = number
        problems.raise_if_any()
    return {slot: float(mem[slot]) for slot in before}
