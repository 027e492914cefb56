"""Drivers by name: an entry point in the group `rtsim.drivers`, or "file.py:ClassName". Only that one is imported."""

from __future__ import annotations

import importlib.metadata
from functools import cache
from pathlib import Path

from rtsim.devices.driver import DeviceTable
from rtsim.params.errors import NOWHERE, ConfigError, Place, suggest
from rtsim.systems.loading import load_class


@cache
def _entry_points() -> dict[str, set[str]]:
    """The classes that claim each name."""
    found: dict[str, set[str]] = {}
    for point in importlib.metadata.entry_points(group="rtsim.drivers"):
        found.setdefault(point.name, set()).add(f"{point.module}:{point.attr}")
    return found


def driver_names() -> list[str]:
    return sorted(_entry_points())


def find_driver(name: str, folder: Path = Path(), place: Place = NOWHERE) -> type[DeviceTable]:
    if ":" not in name and name not in _entry_points():
        raise ConfigError(f'there is no driver "{name}"; {suggest(name, _entry_points())}', place)
    first, *others = sorted(_entry_points().get(name, [name]))
    if others:
        raise ConfigError(f'two packages have a driver "{name}"; write "{first}" or "{others[0]}"', place)
    found: type[DeviceTable] = load_class(first, folder, place, DeviceTable, "driver")
    return found
