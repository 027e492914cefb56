"""Units, validated fields, and errors that point at the line.

Names are imported on first use, so that `rtsim.params.errors` costs nothing to import.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtsim.params.document import read_document
    from rtsim.params.param import Param
    from rtsim.params.parameterized import Parameterized
    from rtsim.params.table import Table
    from rtsim.params.text import read_text
    from rtsim.params.units import ANY_UNIT, same_quantity, to_si, unit_of

__all__ = [
    "ANY_UNIT",
    "Param",
    "Parameterized",
    "Table",
    "read_document",
    "read_text",
    "same_quantity",
    "to_si",
    "unit_of",
]

_HOMES = {
    "Param": "param",
    "Parameterized": "parameterized",
    "Table": "table",
    "read_document": "document",
    "read_text": "text",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'units')}"), name)
