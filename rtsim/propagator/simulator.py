"""Runs a system or a rig as fast as it goes, in this process, with the kernels that run it in real time."""

from __future__ import annotations

import copy
import math
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rtsim.params import to_si
from rtsim.params.errors import ConfigError, RigWarning, listing, suggest
from rtsim.propagator import machine as k
from rtsim.propagator import step
from rtsim.propagator.build import build_program
from rtsim.propagator.checkpoints.checkpoint import Checkpoint
from rtsim.propagator.faults.fault import Fault
from rtsim.propagator.lowering.layout import HANDLE
from rtsim.propagator.machine import Floats, Words
from rtsim.propagator.program import Program
from rtsim.propagator.setting import set_together
from rtsim.systems.context import Context, SimulationFault
from rtsim.systems.signal import find_signal
from rtsim.systems.system import System

__all__ = ["Checkpoint", "Recording", "Simulator"]  # pickles from release 0.1.0 look for Checkpoint here

# Python handles signals, such as Ctrl-C, between stretches of this many steps.
STRETCH = 20_000
_NOT_GIVEN = object()
_NO_COLUMNS, _NO_ROWS = np.zeros(0, np.int64), np.zeros((0, 1))


class Recording(Mapping[str, Floats]):
    """The signals that a Simulator recorded, as a log has them: row k is at `time[k]`, after its updates."""

    def __init__(self, rows: Floats, columns: Mapping[str, slice]) -> None:
        self.time = rows[:, 0]
        self._rows, self._columns = rows, columns

    def __getitem__(self, name: str) -> Floats:
        if name not in self._columns:
            raise KeyError(f'"{name}" was not recorded; {suggest(name, self._columns)}')
        values = self._rows[:, self._columns[name]]
        return values[:, 0] if values.shape[1] == 1 else values

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<Recording of {len(self.time):,} rows: {listing(self._columns) or 'no signal'}>"


class Simulator:
    """A simulation in this process, which runs as fast as it can and opens no device.

    It takes a System, a Context, a rig, or the `program` of another simulator, which is then not compiled again.
    `values` are set before the start. The other options are for a System or a Context; a rig has its own.

    A copy or a pickle goes on exactly as the original would, and apart from it.
    """

    def __init__(
        self,
        model: Any,
        values: Mapping[str, Any] | None = None,
        *,
        step: float | str | None = None,
        integrator: str | None = None,
        substeps: int | None = None,
        tolerance: float | None = None,
        seed: int | None = None,
    ) -> None:
        step_ns = None if step is None else _nanoseconds(step)
        chosen = {"step_ns": step_ns, "integrator": integrator, "substeps": substeps, "tolerance": tolerance}
        options: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
        if isinstance(model, System | Context):
            context = model.copy() if isinstance(model, Context) else Context(model)
            for name, value in (values or {}).items():
                context[name] = value
            self.program, values = _compile(context, options), None
            for text in self.program.warnings:
                warnings.warn(text, RigWarning, stacklevel=2)
        else:
            self.program = getattr(model, "program", model)
            if not isinstance(self.program, Program):
                raise ConfigError(f"{model!r} cannot be simulated; pass an instance of a System class, or a rig")
            if options:
                name = next(iter(options)).removesuffix("_ns")
                raise ConfigError(
                    f"{name} cannot be chosen for what is compiled already; set it in the rig's [executive]"
                )
            if hasattr(model, "_issue_warnings"):  # a rig, which is of a higher layer
                model._issue_warnings()
        self._open(seed, values or {})

    def _open(self, seed: int | None, values: Mapping[str, Any]) -> None:
        self.machine = self.program.new_machine()
        weakref.finalize(self, self.program.release, self.machine)
        self._runner = self.program.runner(self.machine)
        self._seed, self._values = seed, dict(values)
        self._row_is_fresh = False
        self.reset()

    def __getstate__(self) -> tuple[Program, int | None, dict[str, Any], Checkpoint]:
        return self.program, self._seed, self._values, self.checkpoint()

    def __setstate__(self, state: tuple[Program, int | None, dict[str, Any], Checkpoint]) -> None:
        self.program, seed, values, checkpoint = state
        self._open(seed, values)
        self.restore(checkpoint)

    def __deepcopy__(self, memo: object) -> Simulator:
        return copy.copy(self)  # all that the two share is the program, which never changes

    def __repr__(self) -> str:
        name = self.program.name
        latched = self.program.message(self.machine)
        ended = (
            f", {'stopped' if self._status() == k.STOPPED else 'fault'}: {latched.splitlines()[0]}" if latched else ""
        )
        return f"<Simulator of {name} at {self.time:g} s, in steps of {self.program.step_ns / 1e9:g} s{ended}>"

    @property
    def time(self) -> float:
        """The simulated time, in seconds."""
        return float(self.machine.mem[k.TIME])

    @property
    def stop_reason(self) -> str | None:
        """Why a model ended the last advance early, if one did."""
        return self.program.message(self.machine) if self._status() == k.STOPPED else None

    @property
    def context(self) -> Context:
        """A copy of the present state."""
        return self.program.context_of(self.machine)

    def reset(self, seed: int | None = None) -> None:
        """Go back to the start, and undo every `set`. Nothing is compiled again."""
        self.program.reset(self.machine, seed=self._seed if seed is None else seed)
        self.set(self._values)

    def advance_to(self, time: float | str, record: bool | str | Iterable[str] = False) -> Recording:
        """Run until the publishes at `time` are done and its updates are next, or until a model stops the run.

        Returns the signals or states named in `record` (True: every signal) at each step that was taken.
        """
        mem, words, plan = self.machine
        until = _nanoseconds(time)
        if until < words[k.NOW]:
            raise ConfigError(f"the time is {self.time:g} s, which is past {until / 1e9:g} s; call reset() to go back")
        slots, columns = recorded_columns(self.program, record)
        self._resume()
        stretches = []
        while True:
            end = min(until, (int(words[k.NOW]) // self.program.step_ns + STRETCH) * self.program.step_ns)
            count = (end - int(words[k.NOW])) // self.program.step_ns + 1
            rows = np.empty((count, 1 + len(slots))) if len(slots) else _NO_ROWS
            stretches.append(rows[: step.advance(mem, plan, end, slots, rows)])
            for message in self._runner.foreign.messages() if self._runner else ():
                message.show()
            if end == until or self._status() != k.RUNNING:
                break
        self._raise_fault()
        return Recording(stretches[0] if len(stretches) == 1 else np.concatenate(stretches), columns)

    def force(self, *events: str) -> None:
        """Run these events that were declared with on="force", or all of them, now."""
        forced = self.program.forced
        for name in events:
            if name not in forced:
                raise ConfigError(f'there is no event "{name}" with on="force"; {suggest(name, forced)}')
        words, plan = self.machine.words, k.plan_of(self.machine)
        if not words[k.STARTED]:
            self.advance_to(self.time)
        self._resume()
        due = words[plan.due_slot : plan.due_slot + plan.clocks.count]
        before, due[:] = due.copy(), k.NEVER
        due[[forced[name] for name in events or forced]] = words[k.NOW]
        step.fire(self.machine)
        due[:] = before
        self._raise_fault()

    def __getitem__(self, name: str) -> Any:
        """A signal, an element of one, or any output, input, state or parameter: a float, or an array for a vector."""
        if signal := find_signal(name, self.program.signals):
            if not self._row_is_fresh:
                before = self._status()
                step.write_row(self.machine)
                self._row_is_fresh = True
                if before < k.FAULT:
                    self._raise_fault()
            values = self.machine.mem[self.program.row][signal.columns]
            return float(values[0]) if signal.size == 1 else values.copy()
        if name not in self.program.regions:
            try:
                self.program.context.flat.find(name)
            except ConfigError:
                flat = self.program.context.flat
                outputs = (leaf.key(port) for leaf in flat.leaves.values() for port in leaf.names(("output",)))
                known = {*self.program.signals, *self.program.regions, *outputs}
                raise ConfigError(f'there is no signal "{name}"; {suggest(name, known)}') from None
        return self.context[name]

    def set(self, name: str | Mapping[str, Any], value: Any = _NOT_GIVEN) -> None:
        """Change a parameter, a fixed input, a state, or a joint's position or velocity.

        `set({name: value, ...})` changes several: all of them, or none if one is refused.
        """
        if isinstance(name, Mapping) != (value is _NOT_GIVEN):
            raise ConfigError("give set a name and a value, or one dict of them")
        set_together(self.machine.mem, name if isinstance(name, Mapping) else {name: value}, self._writes)
        self.machine.words[k.FRESH] = 0
        self._row_is_fresh = False

    def _writes(self, name: str, value: Any) -> list[tuple[int, float]]:
        program = self.program
        if name not in program.settable:
            if writes := program.encode_joint(name, value):
                return writes
            try:
                state = program.context.flat.find(name, ("state",))
            except ConfigError:
                pass
            else:
                return program.encode_state(state, value)
        return program.encode(name, value, self.machine)

    def inject(self, target: str, kind: str, /, **options: Any) -> None:
        """Inject a fault into a rig's signal, part or motor. The options are the keys of a `[fault.NAME]` table."""
        fault, injector = Fault.of(target, kind, options), self.program.injector
        if injector is None:
            raise ConfigError("faults go into the signals of a rig; simulate one from load_rig, or use set")
        if target in injector.links and kind != "clear":
            raise ConfigError(f"a Simulator opens no link, so {target} takes no fault; run the rig with rtsim run")
        if fault.at is not None and injector.ticks(fault.at) * self.program.step_ns < self.machine.words[k.NOW]:
            raise ConfigError(f"the time is {self.time:g} s, which is past {fault.at:g} s; leave out at, for now")
        injector.add(self.machine.mem, fault)

    def checkpoint(self) -> Checkpoint:
        """The simulation as it is now, for `restore`."""
        objects = self._runner.abstract_states() if self._runner else None
        return Checkpoint(self.program.checkpoint(self.machine), objects or None)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on exactly as the simulation that made the checkpoint would have.

        Values are found by name. A state or parameter that a model has gained since keeps its initial value.
        """
        if not isinstance(checkpoint, Checkpoint):
            raise ConfigError(f"a {type(checkpoint).__name__} is no checkpoint; pass Checkpoint.from_bytes(data)")
        self.program.restore(self.machine, checkpoint.numbers, checkpoint.objects)
        self._row_is_fresh = False

    def _status(self) -> int:
        return int(max(self.machine.mem[k.STATUS], self.machine.mem[k.PYTHON_STATUS]))

    def _resume(self) -> None:
        self._raise_fault()
        self.machine.mem[k.STATUS] = self.machine.mem[k.PYTHON_STATUS] = k.RUNNING
        self._row_is_fresh = False

    def _raise_fault(self) -> None:
        if self._status() >= k.FAULT:
            cause = self._runner.error if self._runner and self.machine.mem[k.PYTHON_STATUS] >= k.FAULT else None
            if isinstance(cause, KeyboardInterrupt):
                raise cause
            raise SimulationFault(self.program.message(self.machine)) from cause


def recorded_columns(program: Program, record: bool | str | Iterable[str]) -> tuple[Words, dict[str, slice]]:
    """The slots that a row takes after its time, and the columns of each name in that row."""
    if record is False:
        return _NO_COLUMNS, {}
    slots: list[int] = []
    columns = {}
    if record is True:
        record = program.signals
    elif isinstance(record, str):
        record = [record]
    for name in record:
        region = program.regions.get(name)
        if signal := find_signal(name, program.signals):
            start, size = program.row.start + signal.column, signal.size
        elif region and region.form != HANDLE and not region.found.port.length:
            start, size = region.slot, region.form.size
        else:
            raise ConfigError(f'there is no signal "{name}" to record; {suggest(name, program.signals)}')
        columns[name] = slice(1 + len(slots), 1 + len(slots) + size)
        slots.extend(range(start, start + size))
    return np.array(slots, np.int64), columns


def _compile(context: Context, options: Mapping[str, Any]) -> Program:
    program = build_program(context, aligned=False, python="inside", **options)
    program.recipe = partial(_compile, context, options)
    return program


def _nanoseconds(time: float | str) -> int:
    seconds = time if type(time) is float else to_si(time, "s")
    if not (math.isfinite(seconds) and 0 <= seconds <= 1e9):
        raise ConfigError(f'{time!r} is not a time from 0 to 1e9 s; give seconds, or text such as "10 ms"')
    return round(seconds * 1e9)
