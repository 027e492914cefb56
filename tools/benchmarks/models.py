"""A diagram of 100 models written in Python, beside the same diagram written as Drake's Python systems.

Both sides take fixed steps of 1 ms through a chain of saturating lags, and their final states must agree.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

import rtsim
from tools.benchmarks.harness import Result, interleaved

MODELS = 100
STEP = 1e-3
TAU = 0.002


class Lag(rtsim.System):
    tau = rtsim.Param("s", positive=True, default=TAU)
    u = rtsim.Input(1)
    x = rtsim.State(1)

    @rtsim.derivative("x")
    def approach(self, c: Any) -> Any:
        return (c.u / (1 + 0.01 * c.u**2) - c.x) / c.tau

    @rtsim.output
    def y(self, c: Any) -> Any:
        return c.x


def _ours(duration: float) -> Callable[[], Any]:
    diagram = rtsim.Diagram()
    for i in range(MODELS):
        diagram.add(f"lag{i}", Lag())
        if i:
            diagram.connect(f"lag{i - 1}.y", f"lag{i}.u")
    diagram.fix("lag0.u", 1.0)
    sim = rtsim.Simulator(diagram, step=STEP)

    def simulate() -> Any:
        sim.reset()
        sim.advance_to(duration)
        return np.array([sim[f"lag{i}.y"] for i in range(MODELS)])

    return simulate


def _drakes(duration: float) -> Callable[[], Any] | None:
    try:
        from pydrake.systems import analysis, framework
    except ImportError:
        return None

    class DrakeLag(framework.LeafSystem):
        def __init__(self) -> None:
            super().__init__()
            self.u = self.DeclareVectorInputPort("u", 1)
            self.DeclareStateOutputPort("y", self.DeclareContinuousState(1))

        def DoCalcTimeDerivatives(self, context: Any, derivatives: Any) -> None:
            u, x = self.u.Eval(context)[0], context.get_continuous_state_vector()[0]
            derivatives.get_mutable_vector()[0] = (u / (1 + 0.01 * u**2) - x) / TAU

    builder = framework.DiagramBuilder()
    lags = [builder.AddSystem(DrakeLag()) for _ in range(MODELS)]
    for before, after in pairwise(lags):
        builder.Connect(before.get_output_port(), after.u)
    builder.ExportInput(lags[0].u)
    diagram = builder.Build()
    sim = analysis.Simulator(diagram)
    # Drake has no classical RK4. Its second-order method takes half as many evaluations, which favours it.
    analysis.ApplySimulatorConfig(analysis.SimulatorConfig(integration_scheme="runge_kutta2", max_step_size=STEP), sim)
    context = sim.get_mutable_context()
    diagram.get_input_port().FixValue(context, [1.0])

    def simulate() -> Any:
        context.SetTime(0.0)
        context.SetContinuousState(np.zeros(MODELS))
        sim.Initialize()
        sim.AdvanceTo(duration)
        return context.get_continuous_state_vector().CopyToVector()

    return simulate


def run(quick: bool) -> list[Result]:
    duration = 0.5 if quick else 2.0
    contenders = {"rtsim": _ours(duration)}
    note = ""
    if drake := _drakes(duration):
        contenders["Drake"] = drake
        difference = np.abs(contenders["rtsim"]() - drake()).max()
        if not difference < 1e-6:
            raise AssertionError(f"the final states differ by {difference:g}")
        note = f"four evaluations a step against Drake's two; final states within {difference:.0e}"
    times = {name: 1e6 * STEP * t / duration for name, t in interleaved(contenders, 2 if quick else 5).items()}
    what = f"a step of {MODELS} models written in Python"
    return [Result(what, times["rtsim"], "us", "Drake", times.get("Drake"), target=100, note=note)]
