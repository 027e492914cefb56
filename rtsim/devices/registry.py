"""Drivers by name: an entry point in the group `rtsim.drivers`, or "file.py:ClassName". Only that one is imported."""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import sys
import traceback
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rtsim.params.errors import NOWHERE, ConfigError, Place, suggest
from rtsim.params.text import read_bytes

if TYPE_CHECKING:
    from rtsim.devices.driver import DeviceTable

_MOST_SOURCE_BYTES = 1_000_000


@cache
def _entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    return {point.name: point for point in importlib.metadata.entry_points(group="rtsim.drivers")}


def driver_names() -> list[str]:
    return sorted(_entry_points())


def driver_file(name: str, folder: Path) -> Path | None:
    file = name.rpartition(":")[0]
    return folder / file if file.endswith(".py") else None


def _from_file(path: Path, attribute: str) -> object:
    source = read_bytes(path, _MOST_SOURCE_BYTES, "driver file")
    name = f"rtsim_driver_{hashlib.sha256(source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(path)]
            place = Place(str(path), lines[-1] if lines else getattr(error, "lineno", None))
            raise ConfigError(f"{type(error).__name__}: {error}; mend the driver", place) from None
    known = {key: value for key, value in vars(sys.modules[name]).items() if isinstance(value, type)}
    if attribute not in known:
        raise ConfigError(f'{path} has no class "{attribute}"; {suggest(attribute, known)}')
    return known[attribute]


def find_driver(name: str, folder: Path = Path(), place: Place = NOWHERE) -> type[DeviceTable]:
    from rtsim.devices.driver import DeviceTable

    try:
        if path := driver_file(name, folder):
            found = _from_file(path, name.rpartition(":")[2])
        elif name in _entry_points():
            found = _entry_points()[name].load()
        else:
            raise ConfigError(f'there is no driver "{name}"; {suggest(name, _entry_points())}')
    except ImportError as error:
        raise ConfigError(f'the driver "{name}" cannot be imported ({error}); install what it needs', place) from None
    except ConfigError as error:
        raise (error if error.problems[0].place.file else ConfigError(str(error), place)) from None
    if not (isinstance(found, type) and issubclass(found, DeviceTable)):
        raise ConfigError(f'"{name}" is not a driver; derive it from rtsim.devices.Driver or PythonDriver', place)
    return found
