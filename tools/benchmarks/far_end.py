"""The far end of a pseudo-terminal: it runs a sender, and notes when each of its frames arrives."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import tty
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from rtsim.native import libc
from rtsim.native.intrinsics import address_of
from rtsim.native.kernel import kernel
from tools.benchmarks.senders import FRAME, PRIORITY

_FRAME_BYTES = FRAME.size
_ROOT = str(Path(__file__).parents[2])


@kernel
def _stamp(descriptor: int, arrivals: Any, buffer: Any, timespec: Any) -> None:
    """Until the other side is closed."""
    total = 0
    while True:
        count = libc.read(descriptor, address_of(buffer), len(buffer))
        if count <= 0:
            return
        now = libc.monotonic_ns(timespec)
        for frame in range(total // _FRAME_BYTES, min((total + count) // _FRAME_BYTES, len(arrivals))):
            arrivals[frame] = now
        total += count


def _listen(descriptor: int, arrivals: Any, urgent: bool) -> None:
    with contextlib.suppress(PermissionError):
        if urgent:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY + 5))
    _stamp(descriptor, arrivals, np.zeros(4096, np.uint8), np.zeros(2, np.int64))


@dataclass(frozen=True)
class Arrivals:
    times_ns: Any
    cpu_percent: float
    """Of one core, for the sender's processes while frames flowed."""
    report: dict[str, Any]


def _cpu_s(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def receive(sender: str, rate: float, seconds: float, *options: str, urgent: bool = True) -> Arrivals | None:
    """None if the sender could not run. An `urgent` far end takes precedence over it."""
    _listen(-1, np.zeros(1, np.int64), urgent=False)
    arrivals = np.zeros(round(rate * seconds), np.int64)
    master, slave = os.openpty()
    tty.setraw(slave)
    listener = threading.Thread(target=_listen, args=(master, arrivals, urgent))
    listener.start()
    command = [sys.executable, "-m", "tools.benchmarks.senders", sender, os.ttyname(slave), str(rate), str(seconds)]
    cpu_percent = np.nan
    with tempfile.TemporaryDirectory() as folder:
        try:
            with psutil.Popen([*command, *options], cwd=folder, env={**os.environ, "PYTHONPATH": _ROOT}) as process:
                while process.poll() is None and not arrivals[0]:
                    time.sleep(0.05)
                with contextlib.suppress(psutil.Error):
                    start, before = time.monotonic(), _cpu_s(process)
                    time.sleep(0.7 * seconds)
                    cpu_percent = 100 * (_cpu_s(process) - before) / (time.monotonic() - start)
                try:
                    failed = process.wait(60 + 20 * seconds)
                except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    process.kill()
                    failed = 1
        finally:
            os.close(slave)
            listener.join()
            os.close(master)
        report = Path(folder, "report.json")
        figures = json.loads(report.read_text()) if report.exists() else {}
    return None if failed else Arrivals(arrivals[arrivals > 0], cpu_percent, figures)
