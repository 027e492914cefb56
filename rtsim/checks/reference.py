"""What a signal is compared with: a constant, a function of time, another signal, or the same in an earlier run."""

from __future__ import annotations

from os import PathLike
from typing import Any

import numpy as np

from rtsim.checks.judge import EPSILON, Judge
from rtsim.checks.quantities import clock, value_of
from rtsim.checks.series import Series
from rtsim.params.errors import ConfigError
from rtsim.telemetry.log.reader import Log
from rtsim.telemetry.rows import Floats

__tracebackhide__ = True


def sample_reference(signal: Series, judge: Judge, reference: Any, window: Floats) -> tuple[str, Floats, slice]:
    """The reference's name, its values over the whole run (NaN where it has none), and the window's rows."""
    other, time = _other_signal(signal, reference), signal.time
    rows = slice(first := time.searchsorted(window[0]), first + len(window))
    if other is None:
        name = "the reference" if callable(reference) else judge.plot.unit.value(value_of(reference, signal.unit))
        wanted = np.asarray(reference(time) if callable(reference) else value_of(reference, signal.unit), float)
        if wanted.shape not in ((), time.shape):
            raise ConfigError(f"the reference gave an array of shape {wanted.shape}; give one value for each time")
        wanted = np.broadcast_to(wanted, time.shape)
    else:
        signal.require_same_quantity(other)
        if other.size > 1:
            raise ConfigError(f'{other.name} is a vector; choose an element, as "{other.name}[0]"')
        name = other.name if other.run is signal.run else f"the earlier {other.name}"
        wanted = other.values
        if other.time is not time:
            row = other.time.searchsorted(time + EPSILON) - 1
            absent = time > np.append(other.time, -np.inf)[row] + other.run.step - EPSILON
            uncovered = window[absent[rows]]
            if len(uncovered):
                judge.require(False, f"{name} has no sample at {clock(uncovered[0])}; narrow the window")
            wanted = np.where(absent, np.nan, np.interp(time, other.time, other.values))
    judge.plot.lines[name] = window, wanted[rows]
    judge.require_finite(name, window, wanted[rows])
    return name, wanted, rows


def _other_signal(signal: Series, reference: Any) -> Series | None:
    run_class: type[Any] = type(signal.run)
    if isinstance(reference, PathLike | Log) or (isinstance(reference, str) and reference.endswith(".mcap")):
        reference = run_class(reference)
    if isinstance(reference, run_class):
        reference = reference[signal.name]
    if isinstance(reference, str) and reference[:1].isalpha():
        reference = signal.run[reference]
    return reference if isinstance(reference, Series) else None


def greatest_near(values: Floats, reach: int) -> Floats:
    """The greatest value within `reach` rows of each row. The span doubles at each pass."""
    if not reach:
        return values
    reach = min(reach, len(values))
    padded, span = np.pad(values, reach, "edge"), 1
    while (shift := min(span, 2 * reach + 1 - span)) > 0:
        padded, span = np.fmax(padded[:-shift], padded[shift:]), span + shift
    return padded
