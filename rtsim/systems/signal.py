"""The description of a named signal, shared by the program, devices, telemetry and the log."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Signal:
    """`size` float64 values that start at `column` of a row. One of size 1 is a scalar to its readers."""

    name: str
    size: int = 1
    unit: str = ""
    """SI, such as "rad/s"; "" where it is unknown or there is none."""
    column: int = -1
    """-1 until a program has laid out its row."""
    labels: tuple[str, ...] = ()
    """The elements' names, if they have any."""

    @property
    def columns(self) -> slice:
        return slice(self.column, self.column + self.size)
