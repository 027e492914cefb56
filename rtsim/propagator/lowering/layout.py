"""Hands out the slots of a program's memory, and keeps the image that a new machine starts from."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rtsim.propagator.machine import ALIGNED, HEADER, SAVED_FIELDS, Floats
from rtsim.systems.flat.flatten import PortRef
from rtsim.systems.flat.resolved import ModelPort

# The kinds of block that a checkpoint holds, and what names each. Checkpoints store these words, so they never change.
HEADER_FIELD = "header"  # a field of the machine's header, or a setting
VALUE = "value"  # a state, parameter or fixed input, by its key
ROW, SCALE, OFFSET = "row", "scale", "offset"  # by signal: its last value, and how injected faults distort it
EVENT_DUE = "event due"  # by event: when its own clock next strikes
EVENT_TIME = "event time"  # by self-timed event: the next time that its model gave
ABOVE_ZERO = "above zero"  # by zero-crossing event: whether each of its witnesses was above zero
OUTPUT = "output"  # by port: what a task's output shows
TASK_DUE = "task due"  # by model: when its task's staged result is due, and when the last one was
TASK_STARTED = "task started"  # by model: whether its compiled task has had its first request
STAGED = {"output": "staged output", "state": "staged state"}  # by port: its part of the result that waits to be shown
TASK_STATE = "task state"  # by state: the task's own value, which is a period ahead of what the tick sees
HELD_INPUTS = "held inputs"  # by continuous native model: the time and the inputs at the start of its period
NATIVE_STATE = "native state"  # by native model: what its instance keeps for itself
FOREIGN_STATE = "foreign state"  # by foreign model: the same, of any size. It has no place in memory


class MemoryBlock(NamedTuple):
    """A run of slots that a checkpoint holds under a name."""

    slot: int
    size: int
    shape: tuple[int, ...] = ()
    """Of a matrix; for a delay line, its length and the size of each value."""
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, slot: int, size: int, port: ModelPort | None) -> MemoryBlock:
        if port is None:
            return cls(slot, size)
        return cls(slot, size, (port.length, port.size or 1) if port.length else port.shape, port.labels)

    @property
    def slots(self) -> slice:
        return slice(self.slot, self.slot + self.size)


class Form(NamedTuple):
    """How a run of numbers stands for a value: as an array, as a float, int or bool, or as an object's handle."""

    shape: tuple[int, ...]
    cast: type = np.ndarray

    @classmethod
    def of(cls, value: Any) -> Form:
        return cls((), type(value)) if type(value) in (float, int, bool) else cls(np.shape(value))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def decode(self, numbers: Floats) -> Any:
        return numbers.reshape(self.shape).copy() if self.cast is np.ndarray else self.cast(numbers[0])


HANDLE = Form((1,), object)


class Region(NamedTuple):
    """Where a state, a parameter or a fixed input lives."""

    slot: int
    form: Form
    found: PortRef

    @property
    def slots(self) -> slice:
        return slice(self.slot, self.slot + self.form.size)


class Layout:
    """The slots of a program's memory that have been handed out so far, with their names and first values."""

    def __init__(self) -> None:
        self.size = HEADER
        self.regions: dict[str, Region] = {}
        self.blocks = {(HEADER_FIELD, name): MemoryBlock(slot, 1) for name, slot in SAVED_FIELDS.items()}
        """All that a checkpoint holds, by kind and name. Every other slot is scratch, or is worked out again."""
        self.set_aside = 0
        """How many slots hold changes until the end of their phase."""
        self._initial: list[tuple[int, Any]] = []

    def reserve(self, count: int) -> int:
        self.size += count
        return self.size - count

    def align(self) -> int:
        """Skip to the next slot at which a vector starts, and return it."""
        self.size += -self.size % ALIGNED
        return self.size

    def hold(self, values: Any, dtype: type = np.float64) -> int:
        """Slots that start with these values."""
        numbers = np.array(values, dtype).reshape(-1).view(np.float64)
        self._initial.append((self.size, numbers))
        return self.reserve(len(numbers))

    def keep(self, kind: str, name: str, values: Any, port: ModelPort | None = None) -> int:
        """Slots that start with these values, and that a checkpoint holds."""
        slot = self.hold(values)
        self.name(kind, name, slot, self.size - slot, port)
        return slot

    def name(self, kind: str, name: str, slot: int, size: int, port: ModelPort | None = None) -> None:
        """Have checkpoints hold slots that were already handed out."""
        self.blocks[kind, name] = MemoryBlock.of(slot, size, port)

    def place(self, key: str, found: PortRef, value: Any, form: Form | None = None) -> Region:
        if key not in self.regions:
            form = form or Form.of(value)
            port = replace(found.port, shape=form.shape) if len(form.shape) > 1 else found.port
            self.regions[key] = Region(self.keep(VALUE, key, value, port), form, found)
        return self.regions[key]

    def image(self) -> Floats:
        mem = np.zeros(self.size)
        for slot, numbers in self._initial:
            mem[slot : slot + len(numbers)] = numbers
        return mem
