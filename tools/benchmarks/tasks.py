"""A model that takes 5 ms, as a task at 50 Hz beside a loop at 1 kHz, and the same loop without it.

The model is the core of an MPC: projected gradient steps on a dense quadratic program. Their number is chosen so that
it takes at least 5 ms on this PC. Its matrix is 18 MB, so it also competes with the tick for the cache and the memory.

The PC's own stalls cause overruns too, a few at a time, so two counts differ by chance. The rigs therefore take turns
in many short rounds, and Wilcoxon's signed-rank test says whether the task's rounds are worse than chance explains.
"""

from __future__ import annotations

import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import rtsim
from tools.benchmarks.harness import Result
from tools.benchmarks.rates import run_rig

SIZE, PERIOD, LENGTH = 1500, 0.02, 0.005
_MARGIN = 1.1  # on the number of steps, since the PC's speed varies
_SIGNIFICANT = 5.0  # in percent
_LOOP = f"""
executive.rate = "1 kHz"
plant.description = "{Path(__file__).parents[2] / "configs/robots/pendulum.urdf"}"
encoder.hinge.joint = "hinge"
motor.hinge = {{ joint = "hinge", command = "model.pid.output" }}
[model.pid]
type = "PID"
kp = 2.0
inputs.measured = "encoder.hinge.position"
"""


class Planner(rtsim.System):
    iterations = rtsim.Param.integer(default=4)
    measured = rtsim.Input(1, default=0.0)
    target = rtsim.State(1, output=True)

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        noise = np.random.default_rng(0).normal(size=(SIZE, SIZE)) / (10 * SIZE**0.5)
        self.descent = 0.5 * np.eye(SIZE) + noise + noise.T
        self.start = np.linspace(-1, 1, SIZE)

    @rtsim.update("target", period=PERIOD)
    def solve(self, c: Any) -> Any:
        plan = self.start + c.measured
        for _ in range(self.iterations):
            plan = np.minimum(self.descent @ plan, 1.0)
        return plan[0]


def _seconds(iterations: int) -> float:
    """The processor time of one update, in the tick of a Simulator."""
    sim = rtsim.Simulator(Planner(iterations=iterations), {"measured": 0.1}, step=PERIOD)
    ends = []
    for _ in range(21):
        sim.advance_to(sim.time + PERIOD)
        ends.append(time.thread_time())
    return float(np.median(np.diff(ends)))


def _compare(what: str, ours: list[int], floor: list[int], ticks: int) -> Iterator[Result]:
    """Judge the overruns of each round with the task against those of the same round without it."""
    excess = np.subtract(ours, floor)
    resampled = np.random.default_rng(0).choice(excess, (10_000, len(excess))).sum(axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    note = f"the task adds {low:.0f} to {high:.0f}, with 95% confidence"
    yield Result(f"{what}: overruns in {ticks} ticks", sum(ours), "", "without it", sum(floor), note=note)
    chance = 100 * stats.wilcoxon(excess, alternative="greater").pvalue if excess.any() else 100.0
    note = f"worse in {np.sum(excess > 0)} rounds, better in {np.sum(excess < 0)}, of {len(excess)}"
    what += ": chance of such an excess from noise alone"
    yield Result(what, chance, "%", "a real difference", _SIGNIFICANT, 1, higher_is_better=True, note=note)


def run(quick: bool) -> Iterator[Result]:
    seconds, rounds = (2, 1) if quick else (4, 24)
    iterations = math.ceil(_MARGIN * 4 * LENGTH / _seconds(4))
    planner = f"""inputs.target = "model.planner.target"
[model.planner]
type = "{__file__}:Planner"
iterations = {iterations}
inputs.measured = "encoder.hinge.position"
"""
    rigs = {"without": _LOOP, "task": f"{_LOOP}{planner}task = true"}
    reports: dict[str, list[dict[str, Any]]] = {name: [] for name in rigs}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(rounds):
            for name in sorted(rigs, reverse=number % 2 == 1):
                reports[name].append(run_rig(rigs[name], Path(folder), seconds))
        in_tick = run_rig(_LOOP + planner, Path(folder), 1)
    what = f"1 kHz beside a task of {1e3 * _seconds(iterations):.1f} ms at 50 Hz"
    overruns = {name: [report["overruns"] for report in found] for name, found in reports.items()}
    yield from _compare(what, overruns["task"], overruns["without"], sum(r["ticks"] for r in reports["task"]))
    yield Result("the same model in the tick: overruns", 100 * in_tick["overruns"] / in_tick["ticks"], "%")
    for label, key, part in (("median work", "work_us", "p50"), ("lateness, 99%", "lateness_us", "p99")):
        ours, floor = (statistics.median(r[key][part] for r in reports[name]) for name in ("task", "without"))
        yield Result(f"{what}: {label}", ours, "us", "without it", floor)
