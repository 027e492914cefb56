"""From a system to a Program."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np

from rtsim.compiler import compile_functions
from rtsim.params.errors import ConfigError, Problems, suggest
from rtsim.propagator import machine as k
from rtsim.propagator.integrators import INTEGRATORS
from rtsim.propagator.lowering.assembly import LoweredProgram
from rtsim.propagator.lowering.clocks import Clocks
from rtsim.propagator.lowering.cross_check import check_once
from rtsim.propagator.lowering.placement import Placements
from rtsim.propagator.lowering.plan import make_plan
from rtsim.propagator.lowering.tracing import refuse_if_broken
from rtsim.propagator.program import Program, seed_number
from rtsim.support import cache
from rtsim.systems.analysis.untraceable import Untraceable
from rtsim.systems.context import Context
from rtsim.systems.flat.flatten import Flat, Leaf, PortRef
from rtsim.systems.system import System

MAX_SUBSTEPS = 1_000_000


def build_program(
    system: System | Context,
    *,
    step_ns: int = 1_000_000,
    integrator: str = "rk4",
    substeps: int = 1,
    tolerance: float = 1e-9,
    seed: int = 0,
    signals: Mapping[str, str] | None = None,
    protected: Collection[str] = (),
    injectable: bool = False,
    aligned: bool = True,
    python: Literal["beside", "inside"] = "beside",
    critical: Collection[str] = (),
    armed: str | None = None,
) -> Program:
    """Check, trace and compile a system, which starts from its initial values or from a context's.

    `signals` maps names to the paths of ports; left out, every declared output is one. If `aligned`, periods must be
    multiples of the step. `python` is where a model runs that cannot be compiled and has no setting of its own.

    `critical` has the paths of the models on which real motors depend. One of them that is a task may be only a few
    periods late while the signal `armed`, which shows an External, is nonzero; with no such signal, at any time.
    """
    if integrator not in INTEGRATORS:
        raise ConfigError(f'there is no integrator "{integrator}"; {suggest(integrator, INTEGRATORS)}')
    if not (isinstance(substeps, int) and 1 <= substeps <= MAX_SUBSTEPS):
        raise ConfigError(f"substeps is {substeps!r}; give a whole number from 1 to {MAX_SUBSTEPS:,}")
    if not 1 <= step_ns <= 10**18 or not tolerance > 0:
        raise ConfigError("the step must be from 1 ns to 1e9 s and the tolerance above zero; check both")
    context = system.at_step(step_ns / 1e9) if isinstance(system, Context) else Context(system, step=step_ns / 1e9)
    if not 0 <= context.time <= 1e9:
        raise ConfigError(f"the context's time is {context.time:g} s; give one from 0 to 1e9 s")
    start_ns = round(context.time * 1e9)
    ports = _find_signals(context.flat, signals)
    injected = [name for name in ports if name not in protected] if injectable else []
    placements = Placements(context.flat, python)
    while True:
        placements.check()
        try:
            assembly = LoweredProgram(context, placements, Clocks(step_ns, aligned, start_ns))
            assembly.assemble(
                ports, dict.fromkeys(injected), _under(context.flat, critical), integrator == "semi_implicit_euler"
            )
            assembly.place_the_rest(tolerance)
            if armed:
                found = ports[armed]
                assembly.plan.armed_slot = assembly.layout.regions[found.leaf.key(found.port.state)].slot
            assembly.share_derivative()
            functions = {str(number): stores for number, stores in enumerate(assembly.code.functions)}
            stages = {str(assembly.hooks.derivative): assembly.rk4_stages()} if integrator == "rk4" else {}
            with cache.recording() as entries:
                code = compile_functions(functions, stages=stages)
            check_once(assembly.tracing, entries)
            break
        except Untraceable as failure:
            refuse_if_broken(context, placements, failure)
            placements.give_way(failure)
    plan = make_plan(assembly, code, INTEGRATORS[integrator].address, substeps)
    image = assembly.layout.image()
    image[[k.SEED, k.TRIAL_STEP]] = seed_number(seed), step_ns / 1e9
    image[k.TIME], image.view(np.int64)[k.NOW] = start_ns / 1e9, start_ns
    return Program(assembly, code, plan, image, integrator)


def _find_signals(flat: Flat, signals: Mapping[str, str] | None) -> dict[str, PortRef]:
    if signals is None:
        paths = [leaf.key(name) for leaf in flat.leaves.values() for name in leaf.members.outputs]
        signals = {path: path for path in (*flat.outputs, *paths)}
    found, problems = {}, Problems()
    for name, path in signals.items():
        with problems.gather():
            found[name] = flat.find(path, ("output", "input", "state"))
    problems.raise_if_any()
    return {name: end for name, end in found.items() if not end.port.abstract and not end.port.length}


def _under(flat: Flat, paths: Collection[str]) -> set[Leaf]:
    """The models at these paths, or in diagrams at them."""
    return {leaf for leaf in flat.leaves.values() if any(f"{leaf.path}.".startswith(f"{path}.") for path in paths)}
