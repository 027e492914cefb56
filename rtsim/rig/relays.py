"""Systems that only pass values on, which the rig puts where a rig file needs a signal that no model gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rtsim.params import Param
from rtsim.systems import Input, Member, Output, System, View, output


def _reader(name: str) -> Any:
    return lambda self, c: c[name]


class Relay(System):
    """Each input is also an output of the same name, so that it is a signal, and a constant on it can be set."""

    units = Param.any(description="The unit of each scalar port, by name.")

    def declare(self) -> Mapping[str, Member]:
        members: dict[str, Member] = {}
        for name, unit in self.units.items():
            members[name] = Input(1, unit)
            members[f"{name} out"] = Output(_reader(name), 1, unit, name)
        return members


class Join(System):
    """Its inputs "0", "1" and so on, end to end, times a gain."""

    count = Param.integer(description="The number of inputs.")
    unit = Param.string(default="", description="The unit of every input, and of the output.")
    gain = Param("", default=1.0, description="Multiplies the output.")

    def declare(self) -> Mapping[str, Member]:
        return {str(i): Input(None, self.unit) for i in range(self.count)}

    @output(unit=lambda self: self.unit)
    def value(self, c: View) -> Any:
        return np.hstack([c[str(i)] for i in range(self.count)]) * self.gain
