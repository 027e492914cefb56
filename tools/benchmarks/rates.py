"""The highest rate that a pendulum with one serial link holds."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rtsim
from tools.benchmarks.far_end import receive
from tools.benchmarks.harness import Result

LADDER_KHZ = (2, 5, 10, 20, 25, 40, 50, 62.5, 80, 100, 125, 160, 200, 250)
MOST_MISSED = 0.01
# Like the Python loop, drop the time slots that are missed, and spin for up to 200 us before each deadline.
_FLAT_OUT = ("executive.overrun=skip", "executive.spin=200us")


def run_rig(text: str, folder: Path, seconds: float, *settings: str) -> dict[str, Any]:
    """The report of a whole `rtsim run`, with the ticks that are `missing` from its log, and `first_work_us`."""
    (folder / "rig.toml").write_text(f"format = 1\n{text}")
    options = ["--duration", str(seconds), "--report", "report.json", "--quiet", *(f"--set={s}" for s in settings)]
    subprocess.run([sys.executable, "-m", "rtsim", "run", "rig.toml", *options], cwd=folder, check=True)
    report = json.loads((folder / "report.json").read_text())
    log = rtsim.read_log(report["log"])
    logged, first_work_us = len(np.unique(log.time)), 1e6 * float(log["executive.work"][0])
    Path(report["log"]).unlink()
    return {**report, "missing": report["ticks"] - logged, "first_work_us": first_work_us}


def _highest(attempt: Callable[[float], dict[str, Any] | None], rounds: int) -> float:
    """The top of the ladder's rungs at which the median run misses under 1% of its time slots."""
    best, failures = 0.0, 0
    for khz in LADDER_KHZ:
        reports = [attempt(1000 * khz) for _ in range(rounds)]
        missed = [r["skipped"] / (r["skipped"] + r["ticks"]) if r else 1.0 for r in reports]
        best, failures = (khz, 0) if statistics.median(missed) < MOST_MISSED else (best, failures + 1)
        if failures == 2:
            break
    return best


def _highest_rates(seconds: float, rounds: int) -> Iterator[Result]:
    def pendulum(sender: str) -> Callable[[float], dict[str, Any] | None]:
        options = ["--pendulum", *(f"--set={setting}" for setting in _FLAT_OUT)]
        return lambda rate: (found := receive(sender, rate, seconds, *options, urgent=False)) and found.report

    ours, theirs = _highest(pendulum("rtsim"), rounds), _highest(pendulum("python"), rounds)
    with tempfile.TemporaryDirectory() as name:
        empty = _highest(lambda rate: run_rig("", Path(name), seconds, f"executive.rate={rate}", *_FLAT_OUT), rounds)
    what = "highest rate with under 1% missed: pendulum and serial link"
    excused = empty <= ours < 3 * theirs  # the machine's own limit
    yield Result(what, ours, "kHz", "Python, pyserial and MuJoCo", theirs, None if excused else 3, True)
    yield Result(what, ours, "kHz", "the empty rig", empty, higher_is_better=True)


def run(quick: bool) -> list[Result]:
    return list(_highest_rates(*((0.5, 1) if quick else (1, 3))))
