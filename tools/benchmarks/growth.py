"""How a plant's costs grow from 30 to 300 joints. Each size is built in a process of its own."""

from __future__ import annotations

import json
import os
import resource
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


def chain(joints: int, folder: Path, seed: int) -> Path:
    """A rig with one chain of links whose axes and inertias have no zeros to fold away."""
    rng, lines = np.random.default_rng(seed), ["format = 1"]
    for i in range(joints):
        center, inertia, axis = rng.uniform(-0.05, 0.05, 3), rng.uniform(0.02, 0.03, 3), rng.normal(size=3)
        lines += [
            f"body.b{i} = {{ mass = 1, center_of_mass = {center.tolist()}, inertia = {inertia.tolist()} }}",
            f'joint.j{i} = {{ parent = "{f"b{i - 1}" if i else "world"}", child = "b{i}", axis = {axis.tolist()}, '
            "parent_offset.position = [0, 0, -0.1], limits = [-2, 2], damping = 0.01 }",
        ]
    path = folder / f"chain{joints}.toml"
    path.write_text("\n".join(lines))
    return path


def measure(joints: int, seed: int) -> dict[str, float]:
    """A small chain goes first, so that imports and numba's kernels are not counted. A new seed is never cached."""
    with tempfile.TemporaryDirectory() as folder:
        rtsim.Simulator(rtsim.load_rig(chain(2, Path(folder), 0))).advance_to(0.01)
        path, resident = chain(joints, Path(folder), seed), _resident_mb()
        start = time.perf_counter()
        sim = rtsim.Simulator(rtsim.load_rig(path))
        compile_s = time.perf_counter() - start

    def run() -> None:
        sim.reset()
        sim.advance_to(1.0)

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return dict(zip(COSTS, (1e3 * interleaved({"": run}, 5)[""], compile_s, peak - resident), strict=True))


def _resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def run(quick: bool) -> list[Result]:
    sizes, found = (30, 300), {}
    for _ in range(1 if quick else 3):
        for size in sizes:
            command = [sys.executable, "-m", __name__, str(size)]
            found.setdefault(size, []).append(json.loads(subprocess.check_output(command)))
    small, large = ({cost: statistics.median(one[cost] for one in found[size]) for cost in COSTS} for size in sizes)
    return [
        Result(f"{cost}, 300 joints", large[cost], unit, "30 joints", small[cost], 1 / MOST_GROWTH)
        for cost, unit in COSTS.items()
    ]


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]), int.from_bytes(os.urandom(4)))))
