"""Child processes that cannot outlive their parent, and compiling in them."""

from __future__ import annotations

import array
import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

from rtsim.support import cache, progress

_PR_SET_PDEATHSIG = 1


def end_with_parent(number: int = signal.SIGTERM) -> None:
    """Have the kernel send this process a signal when its parent dies, however it does."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


@contextlib.contextmanager
def compiling_beside(jobs: Iterable[Callable[[], object]]) -> Iterator[None]:
    """Fill the cache of compiled code on the other cores while the block runs, and then on this one too.

    Each core takes the next job when it is free, so give the longest first. A job that fails, or is not run because
    this process cannot fork, does no harm: its code is compiled when it is first used.
    """
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and len(os.sched_getaffinity(0)) > 1
    waiting = list(jobs) if can_fork and cache.is_writable() else []
    if not waiting:
        yield
        return
    tickets, feed = os.pipe()
    os.write(feed, array.array("I", range(len(waiting))))
    os.close(feed)

    def work() -> None:
        while ticket := array.array("I", os.read(tickets, 4)):
            with contextlib.suppress(Exception):
                waiting[ticket[0]]()

    children = []
    try:
        for _ in range(min(len(waiting), len(os.sched_getaffinity(0)) - 1)):
            children.append(os.fork())
            if children[-1] == 0:
                try:
                    end_with_parent(signal.SIGKILL)
                    progress.silence()
                    work()
                finally:
                    os._exit(0)
        yield
        work()
    except BaseException:
        for child in children:
            os.kill(child, signal.SIGKILL)
        raise
    finally:
        os.close(tickets)
        for child in children:
            os.waitpid(child, 0)
