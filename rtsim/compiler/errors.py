"""The error for code that cannot be traced, placed at the user's own line."""

from __future__ import annotations

import functools
import inspect
import os
import sysconfig
import traceback
from pathlib import Path

import numpy as np

from rtsim.params.errors import NOWHERE, ConfigError, Place

_LIBRARIES = (
    *(f"{package}{os.sep}" for package in (Path(__file__).parent.parent, Path(np.__file__).parent)),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


class TraceError(ConfigError):
    """Code did something with a signal that has no compiled form."""


@functools.cache
def is_users_file(path: str) -> bool:
    return not path.startswith(_LIBRARIES) and not {"site-packages", "dist-packages"} & {*Path(path).parts}


def user_place(error: BaseException | None = None) -> Place:
    """The innermost line outside rtsim and its libraries: of `error`'s traceback, or else of the current stack."""
    frames = (
        list(traceback.walk_tb(error.__traceback__))[::-1] if error else traceback.walk_stack(inspect.currentframe())
    )
    for frame, line in frames:
        if is_users_file(frame.f_code.co_filename):
            return Place(frame.f_code.co_filename, line)
    return NOWHERE


def untraceable(message: str) -> TraceError:
    return TraceError(message, user_place())
