"""rtsim: a real-time hardware-in-the-loop runtime.

Names are imported on first use, so that `rtsim ctl` and `rtsim --help` start without numba or pint.
"""

from __future__ import annotations

import importlib
from typing import Any

from rtsim.version import __version__

_HOMES = {
    "rtsim.params.errors": ["ConfigError"],
    "rtsim.params": ["Param"],
    "rtsim.systems": ["System", "Diagram", "Input", "State", "output", "derivative"],
    "rtsim.models.plant": ["Plant"],
    "rtsim.propagator": ["Simulator"],
    "rtsim.rig": ["load_rig"],
    "rtsim.telemetry.reader": ["read_log"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}

__all__ = ["__version__", *_HOME_OF]


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'rtsim' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOME_OF[name]), name)
