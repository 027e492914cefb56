"""System, its ports, state and events, and Diagram. Names are imported on first use, so `signal` stays light."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtsim.systems.context import Context, SimulationFault
    from rtsim.systems.diagram import Diagram
    from rtsim.systems.events import (
        after_derivative,
        after_step,
        before_derivative,
        before_step,
        constraint,
        derivative,
        hold,
        initialize,
        projection,
        publish,
        sample,
        update,
    )
    from rtsim.systems.external import External
    from rtsim.systems.ports import DelayLine, Input, Member, Output, State, output
    from rtsim.systems.system import System
    from rtsim.systems.view import View

__all__ = [
    "Context",
    "DelayLine",
    "Diagram",
    "External",
    "Input",
    "Member",
    "Output",
    "SimulationFault",
    "State",
    "System",
    "View",
    "after_derivative",
    "after_step",
    "before_derivative",
    "before_step",
    "constraint",
    "derivative",
    "hold",
    "initialize",
    "output",
    "projection",
    "publish",
    "sample",
    "update",
]  # fmt: skip

_MODULES = ("ports", "events", "system", "diagram", "external", "view", "context")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := vars(importlib.import_module(f"{__name__}.{module}")).get(name):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
