"""The rig file as a JSON Schema, and as the manual's reference. Both are made from the fields that check it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from rtsim.devices.can import CanDriver
from rtsim.devices.driver import DeviceTable, Driver
from rtsim.devices.registry import driver_names, find_driver
from rtsim.devices.transports.can.bus import BusTable
from rtsim.models.registry import MODEL_TYPES, PARTS, built_in
from rtsim.params import Parameterized
from rtsim.params.parameterized import key_of
from rtsim.params.reference import markdown_table
from rtsim.plant.config import PlantTables
from rtsim.rig.rig import SETTINGS
from rtsim.rig.tables import FORMAT, NAMED, OWN_KEYS, EncoderKeys, ModelKeys, MotorKeys, Safety, Switch
from rtsim.systems import System

Schema = dict[str, Any]
Classes = dict[str, type[Parameterized]]

_SUMMARIES: dict[type[Parameterized], str] = {
    System: "A model of your own also takes [`task`](models.md#networks-and-slow-models).",
    DeviceTable: "Every device has these keys. Its driver's section adds more, and may change a default.",
    Driver: "A device on a serial port or a plain socket also has these keys.",
    CanDriver: "A device on a [CAN bus](can.md) also has this key.",
}
"""For base classes, whose docstrings speak to those who write a subclass."""


def _drivers() -> Classes:
    return {name: find_driver(name) for name in driver_names()}


def _table(*classes: type[Parameterized]) -> Schema:
    """No key is required, since an included file may give it."""
    schemas = [cls.json_schema() for cls in classes]
    properties = {key: value for schema in schemas for key, value in schema["properties"].items()}
    return {**schemas[0], "properties": properties, "required": []}


def _named(table: Schema) -> Schema:
    return {"type": "object", "additionalProperties": table}


def _chosen_by(key: str, choices: Classes, common: type[Parameterized]) -> Schema:
    """A table whose other keys depend on one. Those of a user's own class cannot be known."""
    name = {"anyOf": [{"enum": list(choices)}, {"type": "string", "pattern": ":"}]}
    cases = [
        {"if": {"properties": {key: {"const": chosen}}, "required": [key]}, "then": _table(cls, common)}
        for chosen, cls in choices.items()
    ]
    return {"type": "object", "properties": {**_table(common)["properties"], key: name}, "allOf": cases}


def json_schema() -> Schema:
    files = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rtsim rig file",
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "format": {"const": FORMAT, "description": "The version of the rig file's format."},
            "include": {**files, "description": "Rig files that this one is laid over, key by key."},
            **{key: _table(cls) for key, cls in {**SETTINGS, "safety": Safety}.items()},
            **PlantTables.json_schema()["properties"],
            **{key: _named(_table(cls, OWN_KEYS.get(key, Switch))) for key, cls in PARTS.items()},
            **{key: _named(_table(cls, Switch)) for key, cls in NAMED.items()},
            "model": _named(_chosen_by("type", {name: built_in(name) for name in MODEL_TYPES}, ModelKeys)),
            "bus": _named(_table(BusTable, Switch)),
            "device": _named(_chosen_by("driver", _drivers(), Switch)),
        },
    }


def _section(title: str, cls: type[Parameterized], *described: type[Parameterized]) -> Iterator[str]:
    """A class's fields, less those that it has unchanged from one that is described elsewhere."""
    shared = {key_of(n) for base in described for n, param in base.params().items() if cls.params().get(n) is param}
    head, rule, *rows = markdown_table(cls).splitlines()
    rows = [row for row in rows if row.split("`")[1].split(".")[0] not in shared]
    summary = _SUMMARIES.get(cls) or inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0]
    yield f"### {title}\n\n{summary}\n" + ("\n" + "\n".join([head, rule, *rows]) + "\n" if rows else "")


def reference() -> str:
    """Every key of the rig file, as Markdown."""
    parts = [
        "# Rig file reference\n\nEvery key of a [rig file](rig-file.md). `rtsim schema --markdown` writes this page.\n"
    ]
    parts.append("## Running\n")
    for key, cls in {**SETTINGS, "safety": Safety}.items():
        parts += _section(f"`[{key}]`", cls)
    for key, cls in NAMED.items():
        parts += _section(f"`[{key}.NAME]`", cls, Switch)
    parts.append(f"## The plant\n\n{markdown_table(PlantTables)}")
    parts += ["## Sensors and motors\n", *_section("Every sensor, motor and model", System)]
    for key, part in PARTS.items():
        parts += _section(f"`[{key}.NAME]`", part, System)
    parts += _section("The zero of `[encoder.NAME]`", EncoderKeys, Switch)
    parts += [*_section("Commands and limits of `[motor.NAME]`", MotorKeys), "## Models\n"]
    parts += _section("`[model.NAME]`", ModelKeys)
    for name in MODEL_TYPES:
        model = built_in(name)
        parts += _section(f'`type = "{name}"`', model, System)
    parts += ["## Devices\n", *_section("`[device.NAME]`", DeviceTable), *_section("Byte streams", Driver, DeviceTable)]
    parts += [*_section("`[bus.NAME]`", BusTable), *_section("Devices on a bus", CanDriver, DeviceTable)]
    for name, driver in _drivers().items():
        parts += _section(f'`driver = "{name}"`', driver, Driver, CanDriver)
    return "\n".join(parts)
