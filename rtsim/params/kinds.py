"""The kinds of value that a Param can hold.

A kind turns what was written into what the code uses, says in words what it expects, and gives its JSON Schema.
pydantic judges types and bounds; its validators are built on first use.
"""

from __future__ import annotations

import functools
import math
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.params import units
from rtsim.params.errors import ConfigError, Problems, suggest
from rtsim.params.table import Entry, Table, inside
from rtsim.params.text import show
from rtsim.params.units import Refused

if TYPE_CHECKING:
    from pydantic_core import SchemaValidator

    from rtsim.params.parameterized import Parameterized

Schema = dict[str, Any]
Shape = tuple[int | None, ...]

_CAUSES = {
    "greater_than": "is too small",
    "greater_than_equal": "is too small",
    "less_than_equal": "is too large",
    "finite_number": "is not finite",
    "too_short": "is too short",
    "string_too_short": "is too short",
    "too_long": "is too long",
    "string_too_long": "is too long",
    "bool_type": "is not true or false",
    "int_type": "is not a whole number",
    "string_type": "is not text",
    "list_type": "is not a list",
}


@functools.cache
def _validator(schema: tuple[tuple[str, Any], ...]) -> SchemaValidator:
    from pydantic_core import SchemaValidator

    return SchemaValidator({key: value for key, value in schema if value is not None})


def _judge(value: Any, **schema: Any) -> Any:
    """Validate against a pydantic core schema."""
    try:
        return _validator(tuple(schema.items())).validate_python(value, strict=True)
    except ValueError as error:
        detail = error.errors()[0]  # type: ignore[attr-defined]
        raise Refused(_CAUSES.get(detail["type"], f"is refused ({detail['msg']})")) from None


class Kind:
    """Any value at all, kept as it was given."""

    name = "any"
    unit = ""
    numeric = False
    """Whether the value is a float or an array of floats."""

    def read(self, entry: Entry) -> Any:
        try:
            return self.convert(entry)
        except Refused as cause:
            raise ConfigError(f"{show(entry.value)} {cause}; expected {self.expected()}", entry.place) from None

    def convert(self, entry: Entry) -> Any:
        return entry.value

    def expected(self) -> str:
        return "any value"

    def in_unit(self, unit: str) -> Kind:
        """The same kind and rules, for another quantity."""
        return replace(self, unit=unit)  # type: ignore[type-var]

    def schema(self) -> Schema:
        return {}


@dataclass(frozen=True)
class Bounds:
    minimum: float | str | None = None
    maximum: float | str | None = None
    positive: bool = False
    non_negative: bool = False

    def limits(self, unit: str) -> dict[str, float]:
        """In pydantic's words."""
        limits = {"gt": 0.0} if self.positive else {"ge": 0.0} if self.non_negative else {}
        if self.minimum is not None:
            limits["ge"] = max(units.to_si(self.minimum, unit), limits.get("ge", -math.inf))
        if self.maximum is not None:
            limits["le"] = units.to_si(self.maximum, unit)
        return limits

    def words(self, unit: str) -> str:
        words = {"gt": "above", "ge": "at least", "le": "at most"}
        return "".join(f", {words[name]} {limit:.12g}" for name, limit in self.limits(unit).items())

    def schema(self, unit: str) -> Schema:
        words = {"gt": "exclusiveMinimum", "ge": "minimum", "le": "maximum"}
        return {words[name]: limit for name, limit in self.limits(unit).items() if math.isfinite(limit)}


@dataclass(frozen=True)
class Number(Kind):
    unit: str = ""
    bounds: Bounds = Bounds()
    finite: bool = True
    name = "float"
    numeric = True

    def convert(self, entry: Entry) -> float:
        number = units.convert(entry.value, self.unit)
        if math.isnan(number):
            raise Refused("is not a number")
        _judge(number, type="float", allow_inf_nan=not self.finite, **self.bounds.limits(self.unit))
        return number

    def expected(self) -> str:
        return units.describe(self.unit) + self.bounds.words(self.unit)

    def schema(self) -> Schema:
        text = {"type": "string", "pattern": r"^\s*[+\u2212-]?(\.?\d|inf)"}
        return {"anyOf": [{"type": "number", **self.bounds.schema(self.unit)}, text]}


@dataclass(frozen=True)
class Integer(Kind):
    bounds: Bounds = Bounds()
    name = "integer"

    def convert(self, entry: Entry) -> int:
        value = entry.value
        whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
        if whole and not isinstance(value, bool):
            value = int(value)
        limits = {name: int(limit) for name, limit in self.bounds.limits("").items()}
        return int(_judge(value, type="int", **({"ge": -(2**63), "le": 2**64 - 1} | limits)))

    def expected(self) -> str:
        return "a whole number" + self.bounds.words("")

    def schema(self) -> Schema:
        return {"type": "integer", **self.bounds.schema("")}


class Boolean(Kind):
    name = "boolean"

    def convert(self, entry: Entry) -> bool:
        return bool(_judge(bool(entry.value) if isinstance(entry.value, np.bool_) else entry.value, type="bool"))

    def expected(self) -> str:
        return "true or false, with no quotes"

    def schema(self) -> Schema:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Text(Kind):
    min_length: int = 0
    max_length: int | None = None
    name = "string"

    def convert(self, entry: Entry) -> str:
        return str(_judge(entry.value, type="str", min_length=self.min_length, max_length=self.max_length))

    def expected(self) -> str:
        return "text" + _count(self.min_length, self.max_length, " of {} characters")

    def schema(self) -> Schema:
        return {"type": "string", **_present(minLength=self.min_length or None, maxLength=self.max_length)}


@dataclass(frozen=True)
class Reference(Kind):
    """The name of something else in the rig. Whoever holds those things checks that it exists."""

    target: str
    name = "reference"

    def convert(self, entry: Entry) -> str:
        return str(_judge(entry.value, type="str", min_length=1))

    def expected(self) -> str:
        return f"the name of {'an' if self.target[0] in 'aeiou' else 'a'} {self.target}"

    def schema(self) -> Schema:
        return {"type": "string", "minLength": 1}


@dataclass(frozen=True)
class Choice(Kind):
    options: tuple[Any, ...]
    name = "choice"

    def convert(self, entry: Entry) -> Any:
        value = entry.value
        if isinstance(value, str | numbers.Real):
            for option in self.options:
                if option == value and isinstance(option, bool) == isinstance(value, bool):
                    return option
        hint = suggest(str(value).lower(), map(str, self.options))
        hint = f"{hint} Expected" if hint.endswith("?") else "expected"
        raise ConfigError(f"{show(value)} is not a choice; {hint} {self.expected()}", entry.place)

    def expected(self) -> str:
        return ("one of " if len(self.options) > 1 else "") + ", ".join(map(show, self.options))

    def schema(self) -> Schema:
        return {"enum": list(self.options)}


@dataclass(frozen=True)
class File(Kind):
    must_exist: bool = False
    name = "file"

    def convert(self, entry: Entry) -> Path:
        value = entry.value
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str) or not text or "\0" in text:
            raise Refused("is not a path")
        path = entry.folder / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (Path's own can raise)
        if self.must_exist and not os.path.exists(path):  # noqa: PTH110 (likewise)
            raise Refused(f"does not exist (looked for {path})")
        return path

    def expected(self) -> str:
        return "a path, absolute or from the folder of the file that gives it"

    def schema(self) -> Schema:
        return {"type": "string", "minLength": 1}


@dataclass(frozen=True)
class Array(Kind):
    """Numbers in nested lists, each with its own unit or all with one: "[1, 2, 3] mm"."""

    element: Number
    shape: Shape | None = None
    """None for any shape, a bare number included; None within it for any length."""
    scalar: bool = False
    """Whether one number may stand for all. Where the shape is not fixed it stays a float."""
    min_length: int = 0
    max_length: int | None = None
    increasing: bool = False
    unit_norm: bool = False
    name = "array"
    numeric = True

    @property
    def unit(self) -> str:  # type: ignore[override]
        return self.element.unit

    def in_unit(self, unit: str) -> Kind:
        return replace(self, element=replace(self.element, unit=unit))

    def convert(self, entry: Entry) -> Any:
        numbers = self._numbers(_listed(entry.value), entry, depth=0)
        if isinstance(numbers, float):
            if not self.scalar and self.shape not in (None, (1,)):
                raise Refused("is one number")
            fixed = self.shape is not None and None not in self.shape
            return np.full(self.shape, numbers) if fixed else numbers
        try:
            array = np.array(numbers, dtype=float)
        except ValueError:
            raise Refused("has rows of different lengths") from None
        if self.shape is not None:
            if not array.size:
                array = array.reshape([0, *(n or 0 for n in self.shape[1:])])
            sizes = zip(self.shape, array.shape, strict=False)
            if array.ndim != len(self.shape) or any(wanted not in (None, found) for wanted, found in sizes):
                raise Refused(f"has {' by '.join(map(str, array.shape))} elements")
        _judge(numbers, type="list", min_length=self.min_length, max_length=self.max_length)
        if self.increasing and len(array):
            steps = np.diff(array.reshape(len(array), -1)[:, 0])
            if (steps <= 0).any():
                raise Refused(f"does not increase at element {int(np.argmax(steps <= 0)) + 1} (counting from 0)")
        return normalized(array) if self.unit_norm else array

    def _numbers(self, value: Any, entry: Entry, depth: int) -> Any:
        if isinstance(value, list | tuple) and depth < 8:
            return [self._numbers(_listed(item), entry, depth + 1) for item in value]
        try:
            return self.element.convert(entry._replace(value=value))
        except Refused as cause:
            raise Refused(f"holds {show(value)}, which {cause}" if depth else str(cause)) from None

    def expected(self) -> str:
        if self.shape is None:
            layout = "one number or lists of them"
        else:
            *outer, inner = (f"{size} " if size else "" for size in self.shape)
            layout = "a list of " + "".join(f"{size}lists of " for size in outer) + f"{inner}numbers"
            layout = f"one number or {layout}" if self.scalar else layout
        layout += _count(0 if self.scalar else self.min_length, self.max_length, ", {} long")
        layout += ", increasing" * self.increasing + ", of length 1 as a vector" * self.unit_norm
        return f"{layout}, each {self.element.expected()}"

    def schema(self) -> Schema:
        number, packed = self.element.schema(), {"type": "string", "pattern": r"^\s*\["}
        if self.shape is None:
            return {"anyOf": [number, packed, {"type": "array"}]}
        schema = number
        for size in reversed(self.shape):
            schema = {"anyOf": [{"type": "array", "items": schema, **_present(minItems=size, maxItems=size)}, packed]}
        return {"anyOf": [*schema["anyOf"], number]} if self.scalar or self.shape == (1,) else schema


@dataclass(frozen=True)
class ListOf(Kind):
    item: Kind
    min_length: int = 0
    max_length: int | None = None
    name = "list"

    def convert(self, entry: Entry) -> tuple[Any, ...]:
        value = entry.value.tolist() if isinstance(entry.value, np.ndarray) else entry.value
        value = list(value) if isinstance(value, tuple) else value
        items = _judge(value, type="list", min_length=self.min_length, max_length=self.max_length)
        entries = [Entry(item, inside(entry.place, index), entry.folder) for index, item in enumerate(items)]
        return tuple(_read_all(self.item, entries))

    def expected(self) -> str:
        return f"a list{_count(self.min_length, self.max_length, ' of {}')}, each {self.item.expected()}"

    def schema(self) -> Schema:
        lengths = _present(minItems=self.min_length or None, maxItems=self.max_length)
        return {"type": "array", "items": self.item.schema(), **lengths}


@dataclass(frozen=True)
class Subtable(Kind):
    of: type[Parameterized]
    name = "table"

    def convert(self, entry: Entry) -> Parameterized:
        return entry.value if isinstance(entry.value, self.of) else self.of.from_table(_table(entry))

    def expected(self) -> str:
        return "a table"

    def schema(self) -> Schema:
        return self.of.json_schema()


@dataclass(frozen=True)
class MappingOf(Kind):
    item: Kind
    name = "mapping"

    def convert(self, entry: Entry) -> dict[str, Any]:
        entries = _table(entry).entries
        return dict(zip(entries, _read_all(self.item, list(entries.values())), strict=True))

    def expected(self) -> str:
        return f"a table of names, each {self.item.expected()}"

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": self.item.schema()}


@dataclass(frozen=True)
class Either(Kind):
    """The first of several kinds that takes the value."""

    kinds: tuple[Kind, ...]
    name = "either"

    def convert(self, entry: Entry) -> Any:
        causes = []
        for kind in self.kinds:
            try:
                return kind.convert(entry)
            except Refused as cause:
                causes.append(str(cause))
            except ConfigError:
                if not isinstance(kind, Choice):
                    raise
        # A kind that knew the value's type has the most to say.
        raise Refused(min(causes, key=lambda cause: cause.startswith("is not"), default="is not a choice"))

    def expected(self) -> str:
        return ", or ".join(kind.expected() for kind in self.kinds)

    def schema(self) -> Schema:
        return {"anyOf": [kind.schema() for kind in self.kinds]}


def normalized(vector: np.ndarray) -> np.ndarray:
    """Takes a unit vector typed to three places, and makes it exact."""
    norm = np.linalg.norm(vector, axis=-1, keepdims=True)
    if (abs(norm - 1) > 2e-3).any():
        raise Refused(f"has length {norm.flat[np.argmax(abs(norm - 1))]:.4g}, not 1")
    return np.asarray(vector / norm)


def _listed(value: Any) -> Any:
    """Turns an array, or "[1, 2] mm", into a list."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str) and (packed := re.fullmatch(r"\s*\[([^][]*)\]([^][]*)", value)):
        return [f"{number.strip()} {packed[2].strip()}" for number in packed[1].split(",")]
    return value


def _table(entry: Entry) -> Table:
    if not isinstance(entry.value, Mapping):
        raise Refused("is not a table")
    return Table.of(entry.value, entry.place, entry.folder)


def _read_all(kind: Kind, entries: Sequence[Entry]) -> list[Any]:
    values, problems = [], Problems()
    for entry in entries:
        try:
            values.append(kind.read(entry))
        except ConfigError as error:
            problems.found += error.problems
    problems.raise_if_any()
    return values


def _count(least: int, most: int | None, template: str) -> str:
    if most is None:
        return template.format(f"at least {least}") if least else ""
    return template.format(most if least == most else f"{least} to {most}")


def _present(**values: Any) -> Schema:
    return {key: value for key, value in values.items() if value is not None}
