"""Sees that no Ctrl-C is lost. Python drops an exception that is raised inside a finalizer, and Dask has many."""

from __future__ import annotations

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_AGAIN_S = 0.05


@contextlib.contextmanager
def kept_interrupts() -> Iterator[None]:
    earlier = sys.unraisablehook

    def hook(lost: sys.UnraisableHookArgs) -> None:
        if lost.exc_type is not KeyboardInterrupt or threading.current_thread() is not threading.main_thread():
            earlier(lost)
            return
        heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is signal.default_int_handler]
        again = threading.Timer(_AGAIN_S, _thread.interrupt_main, heeded[:1])  # at once, it would land in this hook
        again.daemon = True
        again.start()

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = earlier
