"""Jitter at 1 kHz of frames as they arrive at the far end of a pseudo-terminal, idle and under load.

Jitter is how far the time from one frame to the next is from 1 ms. Under load, a Python thread holds the GIL in the
process that sends, and two other processes run: both spin, or one spins and one writes and syncs a file. On a virtual
machine the writing can have the hypervisor stop every core, which no setting helps.

Each is measured on the PC as it is, and then with what `rtsim doctor` advises for the kernel's tty workers, for the
peers too. That takes root, changes settings of the whole PC, and is undone afterwards.
"""

from __future__ import annotations

import contextlib
import importlib.util
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

from rtsim.service.doctor.tty_workers import core_to_share
from tools.benchmarks.advice import following_advice
from tools.benchmarks.far_end import receive
from tools.benchmarks.harness import Result
from tools.benchmarks.senders import PRIORITY
from tools.benchmarks.timing import cyclictest

PEERS = {"python": ("serial", "a Python loop"), "drake": ("pydrake", "Drake"), "basilisk": ("Basilisk", "Basilisk")}
_SETTLING_FRAMES = 200
_BUSY = "import signal\nsignal.alarm(900)\nwhile True: pass"
_WRITING = """import os, signal
signal.alarm(900)
with open("load", "wb") as file:
    while True:
        file.seek(0)
        file.write(os.urandom(1 << 16) * 256)
        os.fsync(file.fileno())
"""
LOADS = {"idle": (), "cores busy": (_BUSY, _BUSY), "disk busy": (_BUSY, _WRITING)}


@contextlib.contextmanager
def _load(load: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for code in LOADS[load]:
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", code], cwd=folder)).kill)
        yield


def _measure(load: str, advised: bool, seconds: int, rounds: int) -> Iterator[Result]:
    loaded = bool(LOADS[load])
    options = ["--contend"] if loaded else []
    if advised and (core := core_to_share()) is not None:
        options.append(f"--cpu={core}")
    names = ["rtsim", *(name for name, (module, _) in PEERS.items() if importlib.util.find_spec(module))]
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in names}
    floors = []
    with _load(load):
        for _ in range(rounds):
            for name in names:
                if found := receive(name, 1000, seconds, *options):
                    jitter_us = np.abs(np.diff(found.times_ns[_SETTLING_FRAMES:]) / 1e3 - 1000)
                    runs[name].append((*np.percentile(jitter_us, [99, 50]), found.cpu_percent))
            floors += filter(None, [cyclictest(seconds, PRIORITY)])
    figures = {name: [*map(statistics.median, zip(*found, strict=True))] for name, found in runs.items() if found}
    what = f"jitter at 1 kHz, 99th percentile, {load}{', as advised' if advised else ''}"
    p99, median, cpu = figures["rtsim"]
    for name, (_, title) in PEERS.items():
        theirs = figures.get(name)
        note = f"median {median:.1f} and {theirs[1]:.1f} us; CPU {cpu:.0f}% and {theirs[2]:.0f}%" if theirs else ""
        yield Result(what, p99, "us", title, theirs[0] if theirs else None, 2 if loaded else 1, note=note)
    floor = statistics.median(each["p99"] for each in floors) if floors else None
    yield Result(what, p99, "us", "cyclictest's lateness", floor, 0.1 if loaded and advised else None)


def run(quick: bool) -> Iterator[Result]:
    seconds, rounds = (2, 1) if quick else (4, 5)
    for load in LOADS:
        yield from _measure(load, False, seconds, rounds)
    with following_advice() as refusal:
        if refusal:
            yield Result("jitter at 1 kHz, as advised", math.nan, "us", target=0.1, note=refusal)
            return
        for load in LOADS:
            yield from _measure(load, True, seconds, rounds)
