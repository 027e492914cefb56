"""The text of a rig file that includes a rig, and lays over it the overrides and the values that were set in a run."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rtsim.models.actuators.impedance import PARTS
from rtsim.models.procedures.sequence import Sequence
from rtsim.params import Table, unit_of
from rtsim.params.document import parse_key, parse_value
from rtsim.params.errors import ConfigError
from rtsim.params.parameterized import key_of
from rtsim.params.text import is_name
from rtsim.params.units import ANY_UNIT, same_quantity
from rtsim.plant.system import TunableInertia
from rtsim.plant.tunable_joint import TunableJoint
from rtsim.propagator.machine import Machine
from rtsim.rig.commands import ImpedanceCommand
from rtsim.rig.entries import RigEntry
from rtsim.rig.relays import Join
from rtsim.rig.rig import Rig
from rtsim.rig.snapshot import is_bundle, open_bundle
from rtsim.rig.tables import FORMAT

HEADING = "# Written by `rtsim ctl save`: the included rig, with its overrides and all that was set while it ran."
_PLACE_KEYS = ("port", "directory", "debug_file", "key", "allow", "search", "mesh_root")
"""The keys whose paths need not be among a rig's source files."""
_ACTUATOR = re.compile(r"actuator\.(.+)\.command")
_PRESCRIBED = re.compile(r"plant\.joint\.(.+)\.prescribed_(position|velocity|acceleration)")


class _Home(NamedTuple):
    """The place in a rig file of something that can be set."""

    keys: tuple[str, ...]
    item: int | None = None
    """Which item it is, if the key holds a list of signals and constants."""


class TunedFile(NamedTuple):
    """A rig file that is ready to be written."""

    text: str
    left_out: list[str]
    """The names that no key of a rig file stands for. Their values are in comments."""
    warnings: list[str]


def tuned_file(
    rig: Rig, machine: Machine, typed: Mapping[str, Any], folder: Path, zeros: Mapping[str, float] | None = None
) -> TunedFile:
    """The file, to be kept in `folder`, that starts `rig` with the values that `machine` has for the names in `typed`.

    `typed` gives each value as the user wrote it, or None. `zeros` has those of encoders, by their paths.
    """
    included, overrides, working_directory, warnings = _origin(rig)
    tables = _tables_of(overrides, working_directory, rig)
    left_out = {}
    for name in _with_whole_bodies(rig, list(typed)):
        entry = _entry_of(rig, name)
        home = _home(rig, entry, name)
        if home is None:
            left_out[name] = _numbers(rig, machine, name)
            continue
        written = _look_up(tables, home.keys)
        if written is None:
            written = _look_up(rig.document.to_dict(), home.keys)
        if home.item is None:
            value = _spelled(rig, machine, name, _unit(rig, entry, name, written), typed.get(name))
        else:
            value = list(written)
            unit = _unit(rig, entry, name, written[home.item])
            value[home.item] = _spelled(rig, machine, name, unit, typed.get(name))
        tables = _laid_over(tables, home.keys, value)
    comments = [f"# No key of a rig file holds {name} = {numbers}" for name, numbers in left_out.items()]
    for path, moved in (zeros or {}).items():
        zero = rig.assembly.guard.zeros[path]
        key, number = zero.key_for(moved)
        unit, table = zero.setup.unit, ("encoder", zero.entry.name)
        if unit == "m" and abs(zero.shaft_per_signal) != 1:  # a sliding joint's keys take no angle
            unit = ""
            comments.append(f"# {path}.{key} is the angle of its shaft, in rad.")
        tables = _laid_over(tables, (*table, key), _with_unit(number, unit))
        if zero.can_be_lost:
            tables = _laid_over(tables, (*table, "absolute"), False)
            warnings.append(
                f"the saved zero of {path} holds only until its device restarts, unless the encoder is absolute; "
                f"if it is, make {path}.absolute true in the saved file, and if not, home it in each run"
            )

    if left_out:
        warnings.append(
            f"no key of a rig file holds {', '.join(left_out)}, so the file has that only as a comment; "
            "make it a parameter of the model that the rig file names"
        )
    return TunedFile("\n".join([HEADING, *comments, _text(included, tables, folder)]), list(left_out), warnings)


def including(rig: Rig, values: Mapping[tuple[str, ...], tuple[Any, str]], folder: Path) -> str:
    """A file, to be kept in `folder`, that is `rig` with these keys changed. Each has a value, and its unit or ""."""
    included, overrides, working_directory, _ = _origin(rig)
    tables = _tables_of(overrides, working_directory, rig)
    for keys, (value, unit) in values.items():
        tables = _laid_over(tables, keys, _with_unit(value, unit))
    return _text(included, tables, folder)


def _text(included: Path, tables: Mapping[str, Any], folder: Path) -> str:
    include = os.path.relpath(included.parent.resolve() / included.name, folder.resolve())
    import tomlkit

    return tomlkit.dumps({"format": FORMAT, "include": include, **tables})


def _origin(rig: Rig) -> tuple[Path, list[str], Path, list[str]]:
    """The file to include, the overrides, the folder where their paths start, and warnings about that file."""
    if is_bundle(rig.path):
        made = open_bundle(rig.path)
        overrides = [*made.overrides, *rig.overrides[len(made.overrides) :]]
        warning = f"a bundle cannot be included, so the file includes {made.rig_file}, from which it was compiled"
        return Path(made.rig_file), overrides, Path(made.working_directory), [warning]
    warnings = []
    for path, data in rig.document.sources.items():
        if not path.is_file() or path.read_bytes() != data:
            warnings.append(f"{path} has changed since the run began, so the saved rig may differ from this one")
    return rig.path.absolute(), rig.overrides, Path(rig.snapshot().working_directory), warnings


def _tables_of(overrides: list[str], working_directory: Path, rig: Rig) -> dict[str, Any]:
    """The overrides as nested tables. Their paths are made absolute, since those of a file start at that file."""

    def anchored(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: anchored(inner, item) for inner, item in value.items()}
        if isinstance(value, list):
            return [anchored(key, item) for item in value]
        if not isinstance(value, str) or not value:
            return value
        if key == "port" and value.startswith("pty:"):
            return f"pty:{working_directory / value.removeprefix('pty:')}"
        file, colon, rest = value.partition(":")
        path = working_directory / file
        is_place = key in _PLACE_KEYS and not colon and (key in ("directory", "debug_file") or os.path.lexists(path))
        if is_place or Path(os.path.realpath(path)) in rig.sources:
            return f"{path}{colon}{rest}"
        return value

    tables: dict[str, Any] = {}
    for override in overrides:
        key, _, text = override.partition("=")
        if keys := parse_key(key):
            tables = _laid_over(tables, keys, anchored(keys[-1], parse_value(text)))
    return tables


def _laid_over(tables: dict[str, Any], keys: tuple[str, ...], value: Any) -> dict[str, Any]:
    for key in reversed(keys):
        value = {key: value}
    return Table.of(tables).merged(Table.of(value)).to_dict()


def _look_up(tables: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        tables = tables.get(key) if isinstance(tables, dict) else None
    return tables


def _with_whole_bodies(rig: Rig, names: list[str]) -> list[str]:
    """In a file a body's mass can scale its inertia, which it does not in a run. So all of a body's values are kept."""
    more = []
    for name in names:
        leaf = rig.program.regions[name].found.leaf
        if isinstance(leaf.system, TunableInertia):
            more += [leaf.key(key) for key in ("mass", "center_of_mass", "inertia")]
    return list(dict.fromkeys([*names, *more]))


def _entry_of(rig: Rig, name: str) -> RigEntry | None:
    owners = [entry for entry in rig.assembly.entries if name.startswith(f"{entry.path}.")]
    return max(owners, key=lambda entry: len(entry.path), default=None)


def _home(rig: Rig, entry: RigEntry | None, name: str) -> _Home | None:
    found = rig.program.regions[name].found
    path, system, port = found.leaf.path, found.leaf.system, found.port.name
    if found.kind != "parameter":
        if isinstance(system, Join):
            keys = _keys_of_input(rig, entry, path)
            return _Home(keys, int(port)) if keys else None
        keys = _keys_of_input(rig, entry, name)
        return _Home(keys) if keys else None
    if isinstance(system, TunableInertia):
        return _Home(("body", path.removeprefix("body."), port))
    if isinstance(system, TunableJoint):
        return _Home(("joint", path.removeprefix("joint."), port))
    if entry is None:
        return None
    table = (entry.kind, entry.name)
    if isinstance(system, ImpedanceCommand):
        if isinstance(entry.keys.command, list):
            return _Home((*table, "command"), PARTS.index(port))
        return _Home((*table, "command", port))
    if entry.kind == "motor" and path == f"{entry.path}.limits":
        return _Home((*table, "limits", port))
    is_twin = entry.kind != "model" and path == f"{entry.path}.model"
    if (path == entry.path or is_twin) and port in entry.model.params():
        return _Home((*table, *key_of(port).split(".")))  # an FMU's are in a table, as "parameters.R"
    return None


def _keys_of_input(rig: Rig, entry: RigEntry | None, name: str) -> tuple[str, ...] | None:
    if prescribed := _PRESCRIBED.fullmatch(name):
        return "joint", prescribed[1], "prescribed", prescribed[2]
    if commanded := _ACTUATOR.fullmatch(name):
        return "actuator", commanded[1], "command"
    if entry is None:
        return None
    port = name.removeprefix(f"{entry.path}.")
    if entry.kind == "motor" and port == "command":
        return "motor", entry.name, "command"
    keys = tuple(port.split("."))
    is_operand = isinstance(entry.model, Sequence) and port not in entry.keys.inputs
    if is_operand and _look_up(entry.table.to_dict(), keys) is not None:
        return "model", entry.name, *keys
    if entry.kind == "model" and port in rig.assembly.netlist.members[entry.path].inputs:
        return "model", entry.name, "inputs", port
    return None


def _numbers(rig: Rig, machine: Machine, name: str) -> Any:
    region = rig.program.regions[name]
    numbers = machine.mem[region.slots]
    if region.found.kind != "parameter" and len(numbers) == 1:
        return float(numbers[0])
    return numbers.reshape(region.form.shape).tolist()


def _unit(rig: Rig, entry: RigEntry | None, name: str, written: Any) -> str:
    """A value's SI unit, or "" if nothing tells it. `written` is what the rig file has for it."""
    unit = rig.program.settable[name]
    if "|" in unit and entry and hasattr(entry.model, "joint_unit"):
        unit = entry.model.joint_unit(unit)
    is_known = unit not in ("", ANY_UNIT) and "|" not in unit
    return unit if is_known else unit_of(written)


def _spelled(rig: Rig, machine: Machine, name: str, unit: str, typed: Any) -> Any:
    """A value for the file: as it was typed if that has a unit, and else in SI. It is read back before it is chosen."""
    numbers = _numbers(rig, machine, name)
    choices = [_with_unit(numbers, unit)]
    if isinstance(typed, bool) or (_has_unit(typed) and same_quantity(unit_of(typed), unit)):
        choices.insert(0, typed)
    for choice in choices:
        with contextlib.suppress(ConfigError):
            read = [number for _, number in rig.program.encode(name, choice, machine)]
            if np.array_equal(read, np.ravel(numbers)):
                return choice
    return numbers


def _has_unit(typed: Any) -> bool:
    if isinstance(typed, list):
        return bool(typed) and all(map(_has_unit, typed))
    return isinstance(typed, str) and not is_name(typed)


def _with_unit(numbers: Any, unit: str) -> Any:
    if isinstance(numbers, list):
        return [_with_unit(item, unit) for item in numbers]
    return f"{numbers!r} {unit}" if unit and math.isfinite(numbers) else numbers
