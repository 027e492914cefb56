"""Layouts: which signals share which plots. One is made from the rig's wiring, unless one was saved beside the rig."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pydantic

from rtsim.params.errors import ConfigError, Place
from rtsim.support.files import replacing
from rtsim.systems.signal import Signal, split_element
from rtsim.telemetry.info import RunInfo
from rtsim.telemetry.names import choose_known, element_names, matches

_MOST_PAIRED_PLOTS = 3  # with one of efforts, they fill a laptop's screen
_MOST_FIRST_CURVES = 6
_LARGEST_FILE = 1 << 20

_log = logging.getLogger("rtsim")


class Curve(pydantic.BaseModel):
    """A line on a plot: an element of a signal, and the name of the rig that it comes from."""

    rig: str
    signal: str


class PlotLayout(pydantic.BaseModel):
    """The content of a layout file. Keys that a later release adds are passed over."""

    format: Literal[1] = 1
    plots: list[list[Curve]]
    window_s: float = pydantic.Field(default=10.0, gt=0, allow_inf_nan=False)
    degrees: bool = False
    rpm: bool = False


def rig_file(info: RunInfo) -> Path | None:
    """The run's rig file, if it is on this PC."""
    path = Path(info.rig_file or "")
    try:
        return path if path.suffix == ".toml" and path.is_file() else None
    except OSError:
        return None


def layout_path(info: RunInfo) -> Path:
    """RIG.layout.json beside the rig file, or in the working directory if that file is on another PC."""
    if path := rig_file(info):
        return path.with_suffix(".layout.json")
    stem = re.sub(r"[^\w-]+", "_", info.name)[:100]
    return Path(f"{stem}.layout.json").absolute()


def save_layout(info: RunInfo, content: object) -> Path:
    path, text = layout_path(info), PlotLayout.model_validate(content).model_dump_json(indent=2)
    try:
        with replacing(path) as draft:
            draft.write_text(text + "\n", "utf-8")
    except OSError as error:
        raise ConfigError(f"cannot save the layout: {error.strerror}", Place(str(path))) from None
    return path


def opening_layout(info: RunInfo, signals: Mapping[str, Signal], patterns: Sequence[str]) -> dict[str, Any]:
    """The layout that a page opens with. Its `origin` is "asked" (by --plot), "saved", "paired" or "plain"."""
    found, mistakes = choose_known(list(signals.values()), patterns)
    for mistake in mistakes:
        _log.warning("--plot: %s: %s", info.name, mistake)
    if found:
        origin, plots = "asked", _by_unit(found)
    elif saved := _read_saved(layout_path(info)):
        return {**saved.model_dump(), "origin": "saved"}
    elif pairs := list(targets_and_measurements(info, signals)):
        origin, plots = "paired", [*pairs[:_MOST_PAIRED_PLOTS], _efforts(signals)]
    else:
        motion = _first_matches(signals, ["joint.*.position", "encoder.*.position", "imu.*.gyro", "model", "*"])
        origin, plots = "plain", [motion, _efforts(signals)]
    curves = [[Curve(rig=info.name, signal=name) for name in plot] for plot in plots if plot]
    return {**PlotLayout(plots=curves).model_dump(), "origin": origin}


def _read_saved(path: Path) -> PlotLayout | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return PlotLayout.model_validate_json(file.read(_LARGEST_FILE))
    except OSError as error:
        _log.warning("%s cannot be read (%s), so the page opens without it", path, error.strerror)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        _log.warning("%s is passed over: %s %s; mend it, or save the layout again", path, key, first["msg"])
    return None


def _by_unit(signals: Iterable[Signal]) -> list[list[str]]:
    plots: dict[str, list[str]] = {}
    for signal in signals:
        plots.setdefault(signal.unit, []).extend(element_names(signal))
    return list(plots.values())


def _first_matches(signals: Mapping[str, Signal], patterns: Sequence[str]) -> list[str]:
    """The first few elements that the first fruitful pattern finds, all in one unit."""
    for pattern in patterns:
        found = [signal for signal in signals.values() if matches(signal.name, pattern)]
        if found:
            scalars = [signal for signal in found if signal.size == 1]
            return _by_unit(scalars or found)[0][:_MOST_FIRST_CURVES]
    return []


def _efforts(signals: Mapping[str, Signal]) -> list[str]:
    """The motors' own efforts, and not their limits. Failing that, what drives measure or actuators give."""
    own = {name: signal for name, signal in signals.items() if name.count(".") == 2}
    return _first_matches(own, ["motor.*.effort", "motor.*.measured_effort", "actuator.*.force"])


def targets_and_measurements(info: RunInfo, signals: Mapping[str, Signal]) -> Iterator[list[str]]:
    """What each controller is wired to follow and to measure, and what each servo is told and does."""
    for inputs in info.extra.get("inputs", {}).values():
        targets, measured = (_elements(inputs.get(port), signals) for port in ("target", "measured"))
        if len(targets) == 1:
            targets *= len(measured)
        yield from map(list, zip(targets, measured, strict=False))
    for name, setpoint in signals.items():
        motor = re.fullmatch(r"motor\.(.+)\.setpoint", name)
        quantity = {"rad": "position", "m": "position", "rad/s": "velocity", "m/s": "velocity"}.get(setpoint.unit)
        if "position" in setpoint.labels:  # an impedance
            name, quantity = f"{name}[position]", "position"
        if motor and quantity:
            candidates = [f"{part}.{motor[1]}.{quantity}" for part in ("encoder", "motor", "joint")]
            yield [name, *[candidate for candidate in candidates if candidate in signals][:1]]


def _elements(wired: object, signals: Mapping[str, Signal]) -> list[str]:
    """The elements that an input is wired to, which a rig file gives as a name or a list of names."""
    if isinstance(wired, list):
        found = [_elements(each, signals) for each in wired]
        return [name for some in found for name in some] if all(found) else []
    if not isinstance(wired, str):
        return []
    if wired in signals:
        return element_names(signals[wired])
    whole, element = split_element(wired)
    names = element_names(signals[whole]) if whole in signals else []
    if isinstance(element, int):
        return names[element : element + 1]
    return [name for name in names if name == f"{whole}[{element}]"]
