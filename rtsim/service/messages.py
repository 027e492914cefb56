"""A rig's messages: throttled, and with their levels where systemd's journal is listening."""

from __future__ import annotations

import logging
import os
import time

UNTHROTTLED = {"unthrottled": True}
"""Give this as `extra` for a message that keeps its own pace."""
_BURST, _WINDOW_S = 5, 30.0


class Throttle(logging.Filter):
    """Passes a few messages of each kind in each window. The next one passed says how many were left out.

    A kind is a line of the source, and the `kind` in a message's `extra` if it has one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[tuple[str, int, str], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        kind, now = (record.pathname, record.lineno, getattr(record, "kind", "")), time.monotonic()
        start, count = self._windows.get(kind, (now, 0))
        if now - start >= _WINDOW_S:
            if count > _BURST:
                record.msg, record.args = f"{record.getMessage()} (and {count - _BURST} like it, not shown)", ()
            start, count = now, 0
        self._windows[kind] = start, count + 1
        return count < _BURST or hasattr(record, "unthrottled")


class JournalFormatter(logging.Formatter):
    """Starts each line with its syslog level, which the journal takes off and keeps."""

    def format(self, record: logging.LogRecord) -> str:
        level = 3 if record.levelno >= logging.ERROR else 4 if record.levelno >= logging.WARNING else 6
        return "\n".join(f"<{level}>{line}" for line in super().format(record).splitlines())


def speak_as_a_service() -> None:
    """Show changes of state, throttled, and with their levels if the journal is listening."""
    logging.getLogger("rtsim").setLevel(logging.DEBUG)
    stream = os.fstat(2)
    for handler in logging.getLogger().handlers:
        if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
            handler.setFormatter(JournalFormatter())


def throttle_messages() -> None:
    for handler in logging.getLogger().handlers:
        handler.addFilter(Throttle())
