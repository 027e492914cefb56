"""Room for Python's own stack of frames."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def call_with_room(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function from a frame so large that Python maps 2 MB for it, half of which is left for deeper frames.

    Python otherwise maps 16 kB at a time, and unmaps it on return: again and again, if a loop calls across the edge.
    That is a tenth of the time of compiling a kernel, and a thirtieth of a warm start.
    """
    return function(*arguments)


call_with_room.__code__ = call_with_room.__code__.replace(co_stacksize=1 << 17)
