"""Speaking to systemd: its notify protocol, and messages fit for its journal."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import time

UNTHROTTLED = {"unthrottled": True}
"""Give this as `extra` for a message that keeps its own pace."""
_BURST, _WINDOW_S = 5, 30.0
_SLOW_START_USEC = 120_000_000


class Notifier:
    """Does nothing unless `NOTIFY_SOCKET` is set."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")  # so that no child speaks for us
        self._address = "\0" + address[1:] if address.startswith("@") else address
        interval = os.environ.get("WATCHDOG_USEC", "")
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._ping_every_s = int(interval) / 4e6 if ours and interval.isdecimal() else None
        self._next_ping = self._next_extension = 0.0
        self._status = ""

    def _send(self, text: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(text.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)

    def starting(self, activity: str) -> None:
        """Compiling and waiting for devices may take longer than any fixed timeout."""
        self.status(activity)
        if time.monotonic() >= self._next_extension:
            self._next_extension = time.monotonic() + 1.0
            self._send(f"EXTEND_TIMEOUT_USEC={_SLOW_START_USEC}")

    def ready(self) -> None:
        self._send("READY=1")

    def status(self, text: str) -> None:
        if text != self._status:
            self._status = text
            self._send("STATUS=" + " ".join(text.split())[:500])

    def ping(self) -> None:
        if self._ping_every_s and time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + self._ping_every_s
            self._send("WATCHDOG=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")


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
