"""For codecs whose fields the rig file chooses: any float of `io`, reached by one index."""

from __future__ import annotations

from typing import Any

import numpy as np

from rtsim.devices.codec import IO, MAX_VALUES, UNIT, Record
from rtsim.native.intrinsics import address_of, view
from rtsim.native.kernel import kernel


def _offset(record: Any, name: str) -> int:
    return int(record.fields[name][1])


INPUTS, OUTPUTS = ((_offset(IO, name) - _offset(IO, "units")) // 8 for name in ("inputs", "outputs"))
"""The cells of `io.inputs[0]` and `io.outputs[0]`."""
_COUNT = OUTPUTS + MAX_VALUES


def unit_cell(index: int, field: str) -> int:
    """The first cell of a field of `io.units[index]`."""
    return (index * UNIT.itemsize + _offset(UNIT, field)) // 8


@kernel
def get_cell(io: Record, cell: int) -> float:
    return float(view(address_of(io.units), _COUNT, np.float64)[cell])


@kernel
def set_cell(io: Record, cell: int, value: float) -> None:
    view(address_of(io.units), _COUNT, np.float64)[cell] = value
