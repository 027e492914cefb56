"""Chooses an FMU's inputs, outputs and parameters. FMI 2 has no arrays, so each element is a variable."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rtsim.models.actuators.motor import Motor
from rtsim.params.errors import ConfigError, Place, Problems, suggest
from rtsim.params.units import ANY_UNIT
from rtsim.propagator import machine as k
from rtsim.propagator.lowering.layout import Region
from rtsim.propagator.machine import Floats
from rtsim.rig.fmu_export.ranges import LARGEST_INTEGER, accepted_range
from rtsim.rig.fmu_export.unwiring import impedance_parts
from rtsim.rig.rig import Rig
from rtsim.systems.signal import Signal, find_signal, split_element
from rtsim.telemetry.names import choose, element_names

SEED = "executive.seed"
MOST_ELEMENTS = 256
"""A larger array, such as a recorded table, is built in and is no parameter."""
FmiType = Literal["Real", "Integer", "Boolean"]
_TYPES: dict[type, FmiType] = {int: "Integer", bool: "Boolean"}


@dataclass(frozen=True)
class ExportedVariable:
    """One number that an FMU's master can read, and unless it is an output, set."""

    name: str
    slot: int
    causality: Literal["input", "output", "parameter"]
    type: FmiType = "Real"
    unit: str = ""
    description: str = ""
    start: float = 0.0
    lowest: float = -math.inf
    highest: float = math.inf
    fixed: bool = False
    """It can be set only before the run."""

    @property
    def variability(self) -> str:
        if self.causality == "parameter":
            return "fixed" if self.fixed else "tunable"
        return "continuous" if self.type == "Real" else "discrete"


def choose_variables(rig: Rig, inputs: Sequence[str], outputs: Sequence[str]) -> list[ExportedVariable]:
    """The inputs and the outputs that are named, and as parameters, all else that can be set in a run.

    A constant command is both a signal and a value to set, and has one name. It is an input if it is named as that,
    else an output if it is one, and else a parameter.
    """
    program, problems = rig.program, Problems()
    machine = program.new_machine()
    program.release(machine)
    chosen: dict[str, ExportedVariable] = {}
    for name in inputs:
        with problems.gather(Place(key="--input")):
            chosen |= {variable.name: variable for variable in _inputs(rig, machine.mem, name)}
    for name in outputs or program.signals:
        with problems.gather(Place(key="--output")):
            for variable in _outputs(rig, name):
                if chosen.setdefault(variable.name, variable).causality == "input" and outputs:
                    raise ConfigError(f"{variable.name} is an input too, and a name has one variable; leave one out")
    problems.raise_if_any()

    taken = {variable.slot for variable in chosen.values()}
    for name in program.settable:
        if program.regions[name].form.size <= MOST_ELEMENTS:
            for variable in _settable(rig, machine.mem, program.regions[name]):
                if variable.slot not in taken:
                    chosen.setdefault(variable.name, variable)
    if (seed := float(machine.mem[k.SEED])) <= LARGEST_INTEGER:
        description = "Picks the random numbers."
        chosen[SEED] = ExportedVariable(
            SEED, k.SEED, "parameter", "Integer", "", description, seed, 0, LARGEST_INTEGER, fixed=True
        )
    return list(chosen.values())


def _outputs(rig: Rig, name: str) -> Iterator[ExportedVariable]:
    """The variables of a signal, of one element of it, or of the signals that a pattern matches."""
    program = rig.program
    exact = find_signal(name, program.signals)
    for signal in [exact] if exact else choose(list(program.signals.values()), name):
        states = ", ".join(f"{number} is {text}" for number, text in signal.value_names)
        for slot, element in enumerate(element_names(signal), program.row.start + signal.column):
            yield ExportedVariable(element, slot, "output", unit=_one_unit(signal.unit), description=states)


def _inputs(rig: Rig, mem: Floats, name: str) -> list[ExportedVariable]:
    """The variables of a constant input or a parameter, or of one element of it."""
    program = rig.program
    if name not in program.settable and (impedance := impedance_parts(rig, name)):
        motor, parts = impedance
        return [
            replace(variable, name=name if len(parts) == 1 else f"{name}[{part}]")
            for part in parts
            for variable in _inputs(rig, mem, f"{motor.path}.command.{part}")
        ]
    whole = split_element(name)[0]
    if name in program.settable or whole not in program.settable:
        whole = name
    slots = program.slots(whole)
    region = next(region for region in program.regions.values() if region.slots == slots)
    variables = [replace(variable, causality="input") for variable in _settable(rig, mem, region)]
    if not variables:
        raise ConfigError(f"the rules for {name} cannot be checked inside an FMU; give it in the rig file")
    if whole == name:
        return variables if len(variables) > 1 else [replace(variables[0], name=name)]
    if not (element := find_signal(name, {whole: _signal_of(region)})):
        raise ConfigError(f"{whole} has no such element; {suggest(name, (each.name for each in variables))}")
    return [replace(variables[element.column], name=name)]


def _settable(rig: Rig, mem: Floats, region: Region) -> list[ExportedVariable]:
    """The parameters for what `Simulator.set` can change, or none if a range cannot say which values it takes."""
    found, starts = region.found, mem[region.slots]
    if not (bounds := accepted_range(rig.program, region, starts)):
        return []
    signal = _signal_of(region)
    kind: FmiType = _TYPES.get(region.form.cast, "Real")
    declared = found.leaf.system.params().get(found.port.name) if found.kind == "parameter" else None
    unit, description = signal.unit if kind == "Real" else "", declared.description if declared else ""
    return [
        ExportedVariable(name, region.slot + i, "parameter", kind, unit, description, float(starts[i]), *bounds)
        for i, name in enumerate(element_names(signal))
    ]


def _signal_of(region: Region) -> Signal:
    """The name, unit and labels of what can be set. A motor knows whether its joint turns or slides."""
    found, unit = region.found, region.found.port.unit
    if isinstance(found.leaf.system, Motor) and "|" in unit:
        unit = found.leaf.system.joint_unit(unit)
    return Signal(found.key, region.form.size, _one_unit(unit), 0, found.port.labels)


def _one_unit(unit: str) -> str:
    return "" if unit == ANY_UNIT or "|" in unit else unit
