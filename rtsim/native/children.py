"""Child processes that cannot outlive their parent, and compiling in them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rtsim.params import cache, progress

if TYPE_CHECKING:
    from rtsim.native.kernel import Entry

_PR_SET_PDEATHSIG = 1


def end_with_parent(number: int = signal.SIGTERM) -> None:
    """Have the kernel send this process a signal when its parent dies, however it does."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


@contextlib.contextmanager
def compiling_beside(entries: Iterable[Entry]) -> Iterator[None]:
    """While the block runs, compile these into the cache on other cores. One that fails is compiled when it is used."""
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and len(os.sched_getaffinity(0)) > 1
    children = []
    for entry in dict.fromkeys(entries) if can_fork and os.access(cache.folder(), os.W_OK) else ():
        if not entry.is_cached():
            children.append(os.fork())
            if children[-1] == 0:
                try:
                    end_with_parent(signal.SIGKILL)
                    progress.silence()
                    _ = entry.address
                finally:
                    os._exit(0)
    try:
        yield
    finally:
        for child in children:
            os.waitpid(child, 0)
