"""How a rig's costs grow with its joints, its models and its signals. Each size is built in a process of its own."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rtsim
from tools.benchmarks.harness import Result, interleaved

MOST_GROWTH = 13
COSTS = {"step time": "us", "compile time": "s", "memory": "MB"}


def _joints(count: int, rng: np.random.Generator) -> list[str]:
    """One chain of links whose axes and inertias have no zeros to fold away."""
    lines = []
    for i in range(count):
        center, inertia, axis = rng.uniform(-0.05, 0.05, 3), rng.uniform(0.02, 0.03, 3), rng.normal(size=3)
        lines += [
            f"body.b{i} = {{ mass = 1, center_of_mass = {center.tolist()}, inertia = {inertia.tolist()} }}",
            f'joint.j{i} = {{ parent = "{f"b{i - 1}" if i else "world"}", child = "b{i}", axis = {axis.tolist()}, '
            "parent_offset.position = [0, 0, -0.1], limits = [-2, 2], damping = 0.01 }",
        ]
    return lines


def _models(count: int, rng: np.random.Generator) -> list[str]:
    """A chain of PID controllers."""
    lines = ['model.m0 = { type = "Sine", amplitude = 1, frequency = 1 }']
    for i, gain in enumerate(rng.uniform(0.1, 0.9, count - 1), 1):
        lines.append(
            f'model.m{i} = {{ type = "PID", kp = {gain}, limit = 1, inputs.measured = "model.m{i - 1}.output" }}'
        )
    return lines


def _signals(count: int, rng: np.random.Generator) -> list[str]:
    return [f'model.s{i} = {{ type = "Ramp", slope = {slope} }}' for i, slope in enumerate(rng.normal(size=count))]


KINDS = {"joints": (_joints, 30), "models": (_models, 10), "signals": (_signals, 100)}


def _write(kind: str, count: int, folder: Path) -> Path:
    path = folder / f"{kind}{count}.toml"
    path.write_text("\n".join(["format = 1", *KINDS[kind][0](count, np.random.default_rng(0))]))
    return path


def measure(kind: str, count: int) -> dict[str, float]:
    """A small rig goes first, so that imports and numba's kernels are not counted."""
    with tempfile.TemporaryDirectory() as folder:
        rtsim.Simulator(rtsim.load_rig(_write(kind, 2, Path(folder)))).advance_to(0.01)
        path, resident = _write(kind, count, Path(folder)), _memory_mb("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        os.environ["RTSIM_CACHE"] = folder
        start = time.perf_counter()
        sim = rtsim.Simulator(rtsim.load_rig(path))
        compile_s = time.perf_counter() - start
    peak = _memory_mb("VmHWM")

    def run() -> None:
        sim.reset()
        sim.advance_to(1.0, record=kind == "signals")

    return dict(zip(COSTS, (1e3 * interleaved({"": run}, 5)[""], compile_s, peak - resident), strict=True))


def _memory_mb(key: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{key}:")[2].split()[0]) / 1024


def _growth(kind: str, rounds: int) -> list[Result]:
    sizes, found = (KINDS[kind][1], 10 * KINDS[kind][1]), {}
    for _ in range(rounds):
        for size in sizes:
            command = [sys.executable, "-m", __name__, kind, str(size)]
            found.setdefault(size, []).append(json.loads(subprocess.check_output(command)))
    small, large = ({cost: statistics.median(one[cost] for one in found[size]) for cost in COSTS} for size in sizes)
    return [
        Result(f"{cost}, {sizes[1]} {kind}", large[cost], unit, f"{sizes[0]} {kind}", small[cost], 1 / MOST_GROWTH)
        for cost, unit in COSTS.items()
    ]


def run(quick: bool) -> list[Result]:
    return [result for kind in KINDS for result in _growth(kind, 1 if quick else 3)]


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
