"""The manual's tables of parameters, made from the fields themselves."""

from __future__ import annotations

from collections.abc import Iterator

from rtsim.params.containers import Either, ListOf, MappingOf, Subtable
from rtsim.params.kinds import Kind
from rtsim.params.parameterized import Parameterized, key_of
from rtsim.params.text import show

Listed = dict[type[Parameterized], str]
"""The path under which each kind of subtable has had its rows."""


def markdown_table(cls: type[Parameterized]) -> str:
    """A row for each field, those of subtables included. A kind of subtable that comes again is listed only once."""
    return "\n".join(["| key | value | default | meaning |", "|---|---|---|---|", *_rows(cls, "", {})]) + "\n"


def _rows(cls: type[Parameterized], prefix: str, listed: Listed) -> Iterator[str]:
    for name, param in cls.params().items():
        key = prefix + key_of(name)
        default = "required" if param.required else "none" if param.default is None else f"`{show(param.default)}`"
        meaning = param.description + (f" Source: {param.source}" if param.source else "")
        subtables = list(_subtables(param.kind, key))
        if earlier := dict.fromkeys(f"`{listed[table]}`" for table, _ in subtables if table in listed):
            meaning += f" A table here has the keys of {' or '.join(earlier)}."
        cells = (f"`{key}`", param.kind.expected().replace("*", "\\*"), default, meaning)
        yield "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"
        for table, path in subtables:
            if table not in listed:
                listed[table] = path
                yield from _rows(table, f"{path}.", listed)


def _subtables(kind: Kind, key: str) -> Iterator[tuple[type[Parameterized], str]]:
    """Each kind of subtable that a field can hold, with its path."""
    if isinstance(kind, Subtable):
        yield kind.of, key
    elif isinstance(kind, MappingOf | ListOf):
        yield from _subtables(kind.item, key + (".NAME" if isinstance(kind, MappingOf) else "[]"))
    elif isinstance(kind, Either):
        for one in kind.kinds:
            yield from _subtables(one, key)
