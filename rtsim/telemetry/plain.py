"""Turns values into what msgpack, strict JSON and a terminal can hold."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def plain(value: Any) -> Any:
    """The `default` of an encoder: NumPy values become numbers and lists, and anything else text."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def strict_json(value: Any, indent: int | None = None) -> str:
    """One line, unless indented. JSON has no NaN or infinity, so those become "NaN", "Infinity" and "-Infinity"."""
    return json.dumps(_finite(value), allow_nan=False, indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value if value is None or isinstance(value, str | int) else _finite(plain(value))


def printable(text: object) -> str:
    """Text from a file or another program, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def aligned(rows: Iterable[Iterable[object]], indent: str = "") -> Iterator[str]:
    """A table as printable lines."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)
