"""Keeps a bench to one test run at a time.

A lock is a socket in the abstract namespace, so it holds between users, and ends with its process however that ends.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import socket
import struct
import time
from collections.abc import Callable, Iterable

from rtsim.params.errors import ConfigError


class Locks:
    def __init__(self, timeout: float, say: Callable[[str], None]) -> None:
        self._timeout, self._say = timeout, say
        self._held: dict[str, socket.socket] = {}
        self._given_up: set[str] = set()

    def take(self, names: Iterable[str]) -> None:
        """All of them or none. Nothing is held while waiting, so two runs cannot wait for each other."""
        wanted, deadline, said = sorted(set(names)), time.monotonic() + self._timeout, False
        while busy := next((name for name in wanted if not self._try(name)), None):
            self.release()
            if time.monotonic() >= deadline or busy in self._given_up:
                self._given_up.add(busy)
                raise ConfigError(
                    f"the bench is locked: another test run{_holder(busy)} has {busy}; "
                    "wait for it, or raise --rig-lock-timeout"
                )
            if not said:
                self._say(f"waiting for the bench: another test run{_holder(busy)} has {busy}")
                said = True
            time.sleep(0.1)

    def _try(self, name: str) -> bool:
        if name not in self._held:
            lock = socket.socket(socket.AF_UNIX)
            try:
                lock.bind(_address(name))
            except OSError:
                lock.close()
                return False
            lock.listen()
            self._held[name] = lock
        return True

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].close()


def _address(name: str) -> bytes:
    return b"\0rtsim-bench-" + hashlib.sha256(os.fsencode(name)).hexdigest().encode()


def _holder(name: str) -> str:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        probe.connect(_address(name))
        pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return f" (process {pid})"
    return ""
