"""The driver contract, serial and ZeroMQ links, and bridging. Names load on first use, so numba is not imported here."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtsim.devices.driver import Driver, ImuDriver, MotorDriver, Part, Setup

_HOMES = {"Driver": "driver", "ImuDriver": "driver", "MotorDriver": "driver", "Part": "driver", "Setup": "driver"}

__all__ = ["Driver", "ImuDriver", "MotorDriver", "Part", "Setup"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
