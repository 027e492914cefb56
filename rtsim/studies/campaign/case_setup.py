"""Sets a rig up for a case, compiling as little as it can.

A case is the rig as written, with its values set before the first tick. Only a key that compiled code does not read
from memory makes another rig. Whatever ran before, and wherever, a case starts from the same numbers.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rtsim.multibody.tree import Tree
from rtsim.params import Table, read_document, to_si
from rtsim.params.errors import ConfigError, Problems, suggest
from rtsim.params.table import PlacedValue
from rtsim.params.text import is_name
from rtsim.propagator import Simulator
from rtsim.propagator.faults.fault import Fault
from rtsim.rig import Rig
from rtsim.rig.entries import named_tables, subtable
from rtsim.rig.netlist import whole_of
from rtsim.rig.rig import read_rig
from rtsim.rig.sweep import SweepSettings, as_overrides
from rtsim.studies.campaign.cases import Axis, Case, Cases, is_quantity

_KEPT_RIGS = 16
_INERTIAL = ("mass", "center_of_mass", "inertia")
_UNUSED = ("sweep", "log", "telemetry", "control", "format", "include")
_SEED = ("executive", "seed")
_building = threading.RLock()
"""Loading a user's file changes the interpreter's search path, so one thread builds at a time."""


class SettableKey(NamedTuple):
    """The name by which `Simulator.set` knows a varied key, and its unit."""

    name: str
    unit: str
    bare: bool = False
    """It takes only a number in SI, since it is an element of a vector of mixed units."""


class SetupPlan(NamedTuple):
    """Which varied keys need a rig of their own. It is plain data, decided once for all workers."""

    structural: tuple[str, ...]
    """The keys that each make another rig."""
    primed: dict[str, Any]
    """Keys that are in memory only if the rig is built with a value for them, as a noise that is left out is not."""
    units: dict[str, str]


class CaseSetup:
    """The maker of a rig and a simulator for each case. It reuses compiled rigs where it can.

    A rig that comes with a `plan` has been read with the `overrides` of whoever made that plan.
    """

    def __init__(self, rig: Rig, cases: Cases, plan: SetupPlan | None = None) -> None:
        self._rig, self._axes = rig, cases.axes
        self._faults = [key for key, axis in self._axes.items() if axis.parts[0] == "fault"]
        self._seeds = [key for key, axis in self._axes.items() if axis.parts == _SEED]
        self._others = [key for key in self._axes if key not in (*self._faults, *self._seeds)]
        self._inertial = _not_yet_tunable(rig.document, cases)
        self._built_in = None if self._inertial else json.dumps(plan.primed if plan else {}, default=str)
        """The values for which the rig serves as it is, if any."""
        self._built = functools.lru_cache(_KEPT_RIGS)(self._build)
        self._local = threading.local()
        self.sources: dict[Path, bytes] = {}
        """The files of every rig that has been built, since a varied key may name one."""
        self.plan = plan or self._make_plan()
        for key, unit in self.plan.units.items():
            self._axes[key].si = unit

    def overrides(self) -> list[str]:
        """What makes the rig as written into the one that is compiled, so that a worker compiles no other."""
        primed = {self._axes[key].parts: value for key, value in self.plan.primed.items()}
        return _making_tunable(self._inertial) + as_overrides(primed)

    def variant(self, case: Case) -> str:
        """A key for the rig that a case needs. Cases with the same key share a rig."""
        return json.dumps([case.values[key] for key in self.plan.structural], default=str)

    def seed(self, case: Case) -> int:
        return int(case.values[self._seeds[0]]) if self._seeds else case.seed

    def set_up(self, case: Case) -> tuple[Rig, Simulator]:
        """The rig and the simulator for a case. The simulator belongs to this thread until its next case."""
        built_in = self.plan.primed | {key: case.values[key] for key in self.plan.structural}
        live = [key for key in self._others if key not in self.plan.structural]
        rig, handles = self._rig_with(built_in)
        if folded := [key for key in live if key not in handles]:  # in this variant only
            rig, handles = self._rig_with(built_in | {key: case.values[key] for key in folded})
        if getattr(self._local, "rig", None) is not rig:
            self._local.rig, self._local.simulator = rig, Simulator(rig.program)
        simulator: Simulator = self._local.simulator
        simulator.reset(self.seed(case))
        _set_all(simulator, [(handles[key], case.values[key]) for key in live if key not in folded])
        self._inject(simulator, {key: case.values[key] for key in self._faults})
        return rig, simulator

    def _rig_with(self, values: Mapping[str, Any]) -> tuple[Rig, dict[str, SettableKey]]:
        with _building:
            return self._built(json.dumps(values, default=str))

    def _build(self, values: str) -> tuple[Rig, dict[str, SettableKey]]:
        rig = self._rig if values == self._built_in else self._rig_of(json.loads(values))
        refuse_real_devices(rig)
        self.sources |= rig.sources
        return rig, {key: handle for key in self._others if (handle := _handle(rig, self._axes[key].parts))}

    def _rig_of(self, values: Mapping[str, Any]) -> Rig:
        document = self._rig.document.without("fault") if self._faults else self._rig.document
        for axis in self._inertial:
            document = self._with(document, axis, True, (*axis.parts[:2], "tunable"))
        for key, value in values.items():
            document = self._with(document, self._axes[key], value)
        return Rig(document, self._rig.path, self._rig.overrides)

    def _with(self, document: Table, axis: Axis, value: Any, parts: tuple[str, ...] = ()) -> Table:
        """Errors then point at the line that varies the key, and a path starts at that file."""
        folder = self._rig.document["sweep"]["vary"].folder(axis.key)
        over: Any = Table.of(value, axis.place, folder) if isinstance(value, dict) else value
        for part in reversed(parts or axis.parts):
            over = Table({part: PlacedValue(over, axis.place, folder)}, axis.place, folder)
        merged = document.merged(over)
        merged.sources = document.sources
        return merged

    def _inject(self, simulator: Simulator, values: Mapping[str, Any]) -> None:
        """Inject all of the rig file's faults, varied or not, so that they keep their order."""
        if not values:
            return
        document, problems, injector = self._rig.document.only("fault"), Problems(), simulator.program.injector
        for key, value in values.items():
            document = self._with(document, self._axes[key], value)
        assert injector is not None
        injector.remove_all(simulator.machine.mem)
        for _, table in named_tables(document, "fault", problems):
            injector.add(simulator.machine.mem, Fault.from_table(table))
        problems.raise_if_any()

    def _make_plan(self) -> SetupPlan:
        """Tries each key's examples, so that a wrong name, unit or range is refused before any case runs."""
        problems, structural, primed, units = Problems(), [], dict[str, Any](), dict[str, str]()
        for axis in self._axes.values():
            with problems.gather(axis.place):
                self._check_key(axis)
        problems.raise_if_any()
        for key, axis in self._axes.items():
            with problems.gather(axis.place):
                if key in self._faults:
                    units |= self._try_fault(axis)
                elif key in self._others:
                    handle, values = self._try_in_memory(axis)
                    primed |= values
                    units |= {key: handle.unit} if handle else {}
                    structural += [] if handle else [key]
        problems.raise_if_any()
        return SetupPlan(tuple(structural), primed, units)

    def _check_key(self, axis: Axis) -> None:
        if axis.parts[0] in _UNUSED:
            raise ConfigError("has no effect on a case; vary a key of the plant, a part, a model or a fault")
        if axis.key in self._seeds and not (axis.lists or axis.kind == "range"):
            raise ConfigError("each sample has a seed of its own already; give samples, or a grid of whole numbers")
        if axis.key in self._seeds and any(type(value) is not int for value in axis.examples()):
            raise ConfigError("a seed is a whole number; give those")
        if axis.key in self._faults:
            faults = subtable(self._rig.document, "fault")
            if len(axis.parts) != 3 or axis.parts[1] not in faults:
                known = [f"fault.{name}.{key}" for name in faults for key in ("enabled", *faults[name])]
                raise ConfigError(f"is no key of a [fault.NAME] table in this rig; {suggest(axis.key, known)}")

    def _try_fault(self, axis: Axis) -> dict[str, str]:
        """Returns the key's unit, where that is its signal's."""
        simulator, name = Simulator(self._rig_with({})[0].program), axis.parts[1]
        switch = [key for key in self._faults if self._axes[key].parts[1:] == (name, "enabled")]
        if not switch and name not in self._rig.faults:
            raise ConfigError(f"has no effect while fault.{name} is not enabled; enable it, or vary that too")
        alike = {key: self._axes[key].examples()[-1] for key in self._faults if self._axes[key].parts[1] == name}
        for value in axis.examples():
            simulator.reset()
            self._inject(simulator, alike | dict.fromkeys(switch, True) | {axis.key: value})
        fault = self._rig.document["fault"][name]
        signal = simulator.program.signals.get(whole_of(target := str(fault.get("target"))))
        signal = simulator.program.signals.get(target, signal)
        own_unit = (
            signal and axis.parts[2] == "value" and all(is_quantity(value, signal.unit) for value in axis.examples())
        )
        return {axis.key: signal.unit} if signal and own_unit and fault.get("kind") != "scale" else {}

    def _try_in_memory(self, axis: Axis) -> tuple[SettableKey | None, dict[str, Any]]:
        """The key's handle if it can live in memory, and the value that the rig must be built with for that."""
        examples = axis.examples()
        for values in ({}, {axis.key: examples[-1]}, {axis.key: examples[0]}):
            rig, handles = self._rig_with(values)
            if handle := handles.get(axis.key):
                simulator = Simulator(rig.program)
                try:
                    for value in examples:
                        _set_all(simulator, [(handle, value)])
                except ConfigError:
                    if not axis.lists and values:
                        raise
                else:
                    return handle, values
        # Any text may name a file that the workers will need.
        for value in [*examples[:_KEPT_RIGS], *(value for value in examples[_KEPT_RIGS:] if is_name(value))]:
            self._rig_with({axis.key: value})
        return None, {}


def read_rig_to_sweep(path: str | os.PathLike[str], overrides: Iterable[str]) -> Rig:
    """As `read_rig`, with the inertias that vary already in memory. That spares compiling the rig as written too."""
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    if isinstance(path, str | os.PathLike):
        with contextlib.suppress(ConfigError):  # the rig as written, and then the plan, name the place of a mistake
            document = read_document(Path(path), overrides)
            cases = Cases(SweepSettings.from_table(subtable(document, "sweep")), 0)
            if tunable := _making_tunable(_not_yet_tunable(document, cases)):
                return read_rig(path, overrides + tunable)
    return read_rig(path, overrides)


def _not_yet_tunable(document: Table, cases: Cases) -> list[Axis]:
    """The varied keys of bodies' inertias that are not in memory."""
    axes = (axis for axis in cases.axes.values() if len(axis.parts) == 3 and axis.parts[0] == "body")
    tunable = [name for name, body in named_tables(document, "body", Problems()) if body.get("tunable") is True]
    return [axis for axis in axes if axis.parts[2] in _INERTIAL and axis.parts[1] not in tunable]


def _making_tunable(axes: list[Axis]) -> list[str]:
    return as_overrides({(*axis.parts[:2], "tunable"): True for axis in axes})


def refuse_real_devices(rig: Rig) -> None:
    for device in rig.devices:
        if device.role == "host":
            raise ConfigError(
                "is a real device, and a campaign only simulates; "
                f"sweep the simulated rig, or add --set device.{device.name}.enabled=false",
                device.driver.place(),
            )


def _handle(rig: Rig, parts: tuple[str, ...]) -> SettableKey | None:
    if len(parts) == 4 and parts[0] == "motor" and parts[2] == "limits":
        return None  # a run can only tighten a limit
    if len(parts) == 4 and parts[0] == "model" and parts[2] == "inputs":
        parts = (*parts[:2], parts[3])
    name, program, plant = ".".join(parts), rig.program, rig.plant
    kind, key = (parts[0], parts[2]) if len(parts) == 3 else ("", "")
    if plant and kind == "joint" and key in ("position", "velocity") and name in program.signals:
        # A closed loop is assembled around its start, and a prescribed joint or a mimic has no start of its own.
        at = Tree(plant.scene).coordinates[parts[1]]
        free = not plant.tables.loop and parts[1] in plant.plant.joint_names and len(at.q) == 1
        if free and not getattr(plant.tables.joint.get(parts[1]), "prescribed", None):
            state = f"plant.q[{at.q.start}]" if key == "position" else f"plant.v[{at.v.start}]"
            return SettableKey(state, program.signals[name].unit, bare=True)
    body = plant.tables.body.get(parts[1]) if plant and kind == "body" else None
    if body and key in _INERTIAL and (body.given("products") or body.given("inertia_about")):
        return None  # memory holds the plain tensor about the centre of mass
    if name in program.settable:
        return SettableKey(name, program.settable[name] or "*")
    region = program.regions.get(name)
    if region and region.found.kind == "state" and region.found.port.name not in region.found.leaf.members.params:
        return SettableKey(name, region.found.port.unit or "*")
    return None


def _set_all(simulator: Simulator, settings: list[tuple[SettableKey, Any]]) -> None:
    """Set the values, in whatever order works: a lower limit may be valid only once the upper has been raised."""
    while settings:
        refused = []
        for handle, value in settings:
            try:
                simulator.set(handle.name, to_si(value, handle.unit) if handle.bare else value)
            except ConfigError as error:
                refused.append((handle, value))
                refusal = error
        if len(refused) == len(settings):
            raise refusal
        settings = refused
