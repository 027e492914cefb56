"""A small process that outlives pytest. If pytest dies in a test, it disarms the rig and ends what was started."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from rtsim.params.errors import ConfigError
from rtsim.service.client import Client, Refused

GRACE_S = 10.0


class Guard:
    def __init__(self) -> None:
        self._charges: list[str | int] = []
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @contextlib.contextmanager
    def watching(self, charge: str | int) -> Iterator[None]:
        """A charge is a rig's control socket, or a process group."""
        self._charges.append(charge)
        self._tell()
        try:
            yield
        finally:
            self._charges.remove(charge)
            self._tell()

    def _tell(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), json.dumps(self._charges).encode() + b"\n")

    def close(self) -> None:
        self._process.communicate()


def signal_group(group: int, *numbers: int) -> bool:
    """False if it has gone."""
    try:
        for number in numbers:
            os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _keep_watch() -> None:
    charges: list[Any] = []
    for line in sys.stdin:
        charges = json.loads(line)
    groups = [charge for charge in charges if isinstance(charge, int)]
    for address in (charge for charge in charges if isinstance(charge, str)):
        with contextlib.suppress(OSError, ConfigError, Refused), Client(address, timeout=GRACE_S) as client:
            client.cancel()  # or an arming that is scheduled would follow
            client.disarm()
    for group in reversed(groups):
        signal_group(group, signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_S
    while groups := [group for group in groups if signal_group(group, signal.SIGKILL * (time.monotonic() > deadline))]:
        if time.monotonic() > deadline + 1:
            break
        time.sleep(0.1)


if __name__ == "__main__":
    _keep_watch()
