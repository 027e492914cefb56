"""The time from the command to the first tick, beside Python's own import of numba."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time

from rtsim.rig.shipped import configs_folder
from tools.benchmarks.harness import Result

COLD_LIMIT_S = 30


def _until(arguments: list[object], words: str, **environment: str) -> float:
    """Seconds until Python, given these arguments, says these words. A rig announces itself once it is ticking."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    options = {
        "env": {**os.environ, **environment},
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, cwd=folder, **options) as process:
        said = any(words in line for line in process.stderr)
        elapsed = time.perf_counter() - start
        rest = process.stderr.read()
    if words and not said:
        raise RuntimeError(f"{command} never said {words!r}: {rest}")
    return elapsed


def run(quick: bool) -> list[Result]:
    rigs = {
        name: ["-m", "rtsim", "run", configs_folder() / f"{name}.toml", "--duration", "10ms"]
        for name in ("pendulum", "demo_bench")
    }
    times: dict[str, list[float]] = {name: [] for name in ("numba", *rigs)}
    for _ in range(2 if quick else 8):
        times["numba"].append(_until(["-c", "import numba"], ""))
        for name, arguments in rigs.items():
            times[name].append(_until(arguments, f"{name}: running"))
    warm = {name: statistics.median(found[1:]) for name, found in times.items()}
    with tempfile.TemporaryDirectory() as cache:
        cold = _until(["-m", "rtsim", "demo", "--duration", "10ms"], "demo_controller: running", RTSIM_CACHE=cache)
    return [
        *(Result(f"warm start of {name}.toml", warm[name], "s", "import numba", warm["numba"], 1 / 4) for name in rigs),
        Result("cold start of the demo, both rigs", cold, "s", "the limit", COLD_LIMIT_S, 1),
    ]
