"""The manual's tables of parameters, made from the fields themselves."""

from __future__ import annotations

from collections.abc import Iterator

from rtsim.params.containers import Either, ListOf, MappingOf, Subtable
from rtsim.params.kinds import Kind
from rtsim.params.parameterized import Parameterized, key_of
from rtsim.params.text import show


def markdown_table(cls: type[Parameterized]) -> str:
    """A row for each field, those of subtables included."""
    return "\n".join(["| key | value | default | meaning |", "|---|---|---|---|", *_rows(cls, "")]) + "\n"


def _rows(cls: type[Parameterized], prefix: str) -> Iterator[str]:
    for name, param in cls.params().items():
        key = prefix + key_of(name)
        default = "required" if param.required else "none" if param.default is None else f"`{show(param.default)}`"
        meaning = param.description + (f" Source: {param.source}" if param.source else "")
        cells = (f"`{key}`", param.kind.expected().replace("*", "\\*"), default, meaning)
        yield "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"
        yield from _nested(param.kind, key)


def _nested(kind: Kind, key: str) -> Iterator[str]:
    if isinstance(kind, Subtable):
        yield from _rows(kind.of, f"{key}.")
    elif isinstance(kind, MappingOf | ListOf):
        yield from _nested(kind.item, key + (".NAME" if isinstance(kind, MappingOf) else "[]"))
    elif isinstance(kind, Either):
        for one in kind.kinds:
            yield from _nested(one, key)
