"""The injector, which checks a fault against a program and turns it into the records that `injection` applies."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from rtsim.params import ANY_UNIT, to_si
from rtsim.params.errors import ConfigError, Problem, located, suggest
from rtsim.propagator.faults import injection as j
from rtsim.propagator.faults.fault import EVERYTHING, LINK_KINDS, MOTOR_KINDS, OWN_KEYS, Fault
from rtsim.propagator.machine import Floats
from rtsim.systems.flat.flatten import PortRef
from rtsim.systems.signal import Signal, element_index, split_element

_CODES = {"force": j.FORCE, "bias": j.BIAS, "spike": j.BIAS, "drift": j.DRIFT, "scale": j.SCALE, "noise": j.NOISE}
Fields = dict[str, float]
"""Some of an `InjectedFault`'s fields, by name."""


class FaultableProgram(Protocol):
    """What the injector needs to know of a `Program`."""

    @property
    def step_ns(self) -> int: ...
    @property
    def row(self) -> slice: ...
    @property
    def signals(self) -> Mapping[str, Signal]: ...
    @property
    def ports(self) -> Mapping[str, PortRef]: ...
    @property
    def fault_slots(self) -> Mapping[str, tuple[int, int]]: ...
    @property
    def settable(self) -> Mapping[str, str]: ...
    def slots(self, name: str) -> slice: ...


class MotorTarget(NamedTuple):
    """A motor that can be made weak, jammed or runaway."""

    mode: str
    simulated: bool
    """It is a model here, and no real motor."""
    effort_limit: float | None


class LinkTarget(NamedTuple):
    """A device whose link can take a fault."""

    number: int
    """The device's index in the rig."""
    check: Callable[[str, Mapping[str, Any]], tuple[int, int, float]]
    """Given a kind and its keys, returns the record's `directions`, `link_fault` and `value`."""
    blinds: Callable[[str, int, float], str | None]
    """Given a kind with those `directions` and that `value`, returns what the fault could blind, if anything."""


class GateLink(NamedTuple):
    """How the injector and the gate of a rig with real motors tell each other what they need to know."""

    armed_slot: int
    """Where `mem` says whether the rig is armed."""
    blinded: str
    """The signal that is forced to 1 while a fault that could blind the gate is active."""


class _Span(NamedTuple):
    """Neighbouring elements of one signal."""

    signal: Signal
    first: int
    size: int


class _Record(NamedTuple):
    """One record of a fault."""

    fields: Fields
    blinds: str | None = None
    """The trip or limit that it could blind."""


class Injector:
    """The way to inject faults into one program. A rig tells it of the motors, the links and the gate."""

    def __init__(self, program: FaultableProgram, slot: int) -> None:
        self.slot = slot
        """Where its block starts in `mem`."""
        self.motors: dict[str, MotorTarget] = {}
        self.links: dict[str, LinkTarget] = {}
        self.gate: GateLink | None = None
        self.blinding: dict[str, str] = {}
        """For each port, by its key, on which a fault could blind a trip or a limit: which one."""
        self._program = program
        ports = {name: (found.key, found.element) for name, found in program.ports.items()}
        barred = {key for name, (key, _) in ports.items() if name not in program.fault_slots}
        names: dict[object, list[str]] = {}
        for name in program.fault_slots:
            names.setdefault(ports[name], []).append(name)
        self._aliases = {name: names[ports[name]] for name in program.fault_slots if ports[name][0] not in barred}
        """For each signal that may take a fault, all the names of its port."""

    def ticks(self, seconds: float) -> int:
        return round(seconds * 1e9 / self._program.step_ns)

    def encode(self, fault: Fault, armed: bool = False) -> tuple[list[tuple[int, float]], int]:
        """The writes that stage a fault, and the count of records to pass to `injection.add`.

        While a rig with real motors is `armed`, a fault that could blind a trip or a limit is refused.
        """
        found = []
        for fields, blinds in self._checked_records(fault):
            found.append(fields)
            if blinds and self.gate:
                if armed:
                    way_out = "inject it at a bench that emulates the device, or disarm first"
                    raise ConfigError(f"could blind {blinds} while real motors run; {way_out}", fault.place("target"))
                (place,) = self._places(_Span(self._program.signals[self.gate.blinded], 0, 1))
                found.append({**place, "kind": j.MARK, "value": 1.0})
        if len(found) > j.MOST_STAGED:
            raise ConfigError(f"covers over {j.MOST_STAGED} signals or values; split it", fault.place("target"))
        shared = {"start": self.ticks(fault.at or 0.0), "ticks": self._duration_in_ticks(fault), "chance": 1}
        records = np.zeros(len(found), j.FAULT)
        for record, fields in zip(records, found, strict=True):
            for name, value in (shared | fields).items():
                record[name] = value
        if sum(j.FAULT_SIZE + records["count"] * records["depth"]) > j.CAPACITY:
            way_out = "shorten it, or delay fewer signals"
            raise ConfigError(f"needs over {j.CAPACITY:,} values kept; {way_out}", fault.place("delay"))
        numbers = records.view(np.float64)
        return [(self.slot + j.STAGING + int(i), float(numbers[i])) for i in np.flatnonzero(numbers)], len(found)

    def add(self, mem: Floats, fault: Fault) -> None:
        """Inject a fault into a machine that is not stepping."""
        writes, count = self.encode(fault, armed=bool(self.gate and mem[self.gate.armed_slot]))
        for slot, number in writes:
            mem[slot] = number
        if not j.add(mem[self.slot :], count):
            raise ConfigError("there is no room for another fault; clear some, or shorten a delay", fault.place())

    def remove_all(self, mem: Floats) -> None:
        """Take every fault out of a machine that has not yet stepped, such as those of the rig file."""
        block = mem[self.slot :]
        block[j.FAULTS : j.FAULTS + int(block[j.USED])] = 0.0
        block[j.USED], block[j.NEXT_NS] = 0.0, math.inf

    def warnings(self, fault: Fault) -> list[str]:
        """What the user should know of a fault that is accepted."""
        blinded = dict.fromkeys(blinds for _, blinds in self._checked_records(fault) if blinds)
        if self.gate:
            effect = "so real motors cannot be armed while it is active, and are stopped if it starts while they are"
        else:
            effect = "which sees the faulted value; with real motors it would be refused"
        return [f"a fault on {fault.target} could blind {blinds}, {effect}" for blinds in blinded]

    def _duration_in_ticks(self, fault: Fault) -> float:
        if fault.kind == "clear":
            return 0
        if fault.duration:
            return max(self.ticks(min(fault.duration, 1e9)), 1)
        return 1 if fault.kind == "spike" and fault.probability is None else math.inf

    def _checked_records(self, fault: Fault) -> list[_Record]:
        """A problem that names no key is put at the fault's target."""
        try:
            return list(self._records(fault))
        except ConfigError as error:
            here = fault.place("target")
            raise ConfigError(p if p.place.key else Problem(p.message, here) for p in error.problems) from None

    def _records(self, fault: Fault) -> Iterator[_Record]:
        target, kind = fault.target, fault.kind
        if kind == "clear":
            yield from map(_Record, self._clearing(target))
        elif kind in LINK_KINDS or target in self.links:
            yield self._on_link(fault)
        elif kind in MOTOR_KINDS:
            yield from self._on_motor(fault)
        elif target not in self.motors:
            yield from self._on_signals(fault, self._spans(target))
        elif self.motors[target].mode == "impedance" and (fault.value is not None or fault.rate is not None):
            # One amount cannot suit all five parts.
            yield from self._on_signals(fault, self._spans(f"{target}.command.position"))
        else:
            yield from self._on_signals(fault, self._spans(f"{target}.command"))

    def _clearing(self, target: str) -> Iterator[Fields]:
        if target == EVERYTHING:
            yield {"kind": j.CLEAR_ALL}
        elif target in self.links:
            yield {"kind": j.CLEAR, "slot": j.place_of_link(self.links[target].number), "count": 1}
        else:
            yield from ({**fields, "kind": j.CLEAR} for span in self._spans(target) for fields in self._places(span))
            for name in (f"{target}.{key}" for key in MOTOR_KINDS):
                if target in self.motors and name in self._program.settable:
                    yield {"kind": j.CLEAR, "slot": self._program.slots(name).start, "count": 1}

    def _on_link(self, fault: Fault) -> _Record:
        if fault.target not in self.links:
            raise ConfigError(
                f'{fault.kind} is for a device, and "{fault.target}" is none; {suggest(fault.target, self.links)}'
            )
        link = self.links[fault.target]
        keys = {key: fault.as_written(key) for key in OWN_KEYS if fault.given(key) and fault.kind in LINK_KINDS}
        directions, code, amount = link.check(fault.kind, keys)
        place = {"slot": j.place_of_link(link.number), "count": 1, "key": _key(fault, "")}
        fields = {"kind": j.LINK, **place, "directions": directions, "link_fault": code, "value": amount}
        return _Record(fields, link.blinds(fault.kind, directions, amount))

    def _on_motor(self, fault: Fault) -> Iterator[_Record]:
        """A fault of a motor. A real motor's, and any runaway, acts on the command, ahead of the gate."""
        path, kind = fault.target, fault.kind
        if path not in self.motors:
            raise ConfigError(f'{kind} is for a motor, and "{path}" is none; {suggest(path, self.motors)}')
        motor, command = self.motors[path], self._spans(f"{path}.command")
        if motor.mode == "impedance" and kind != "jammed":
            gains = [*self._spans(f"{path}.command.kp"), *self._spans(f"{path}.command.kd")]
            command = self._spans(f"{path}.command.effort")
        else:
            gains = []
        if kind == "runaway":
            takes_effort = motor.mode in ("effort", "impedance")
            value = motor.effort_limit if fault.value is None and takes_effort else fault.value
            if value is None:
                raise ConfigError("is missing; give the command that it runs away with", fault.place("value"))
            yield from self._on_signals(fault.replace(kind="force", value=value), command)
            if gains:
                yield from self._on_signals(fault.replace(kind="force", value=0.0), gains)
            return
        lost = 1.0 if kind == "jammed" else 0.5 if fault.value is None else _number(fault, "value", fault.value, "")
        if not 0 <= lost <= 1:
            raise ConfigError("is the share of the effort that is lost; give 0 to 1", fault.place("value"))
        if motor.simulated:
            slot = self._program.slots(f"{path}.{kind}").start
            yield _Record({"kind": j.PARAMETER, "slot": slot, "count": 1, "depth": 1, "value": lost})
        elif kind == "jammed" and motor.mode in ("position", "impedance"):
            yield from self._on_signals(fault.replace(kind="stuck"), command)
        elif motor.mode != "position":
            yield from self._on_signals(fault.replace(kind="scale", value=1.0 - lost), gains + command)
        else:
            raise ConfigError(f"{path} is real and is sent positions, so it cannot be made weak; try jammed or bias")

    def _on_signals(self, fault: Fault, spans: list[_Span]) -> Iterator[_Record]:
        """A fault on signals. Where those are all of a part's, a value with a unit goes to the ones that it fits."""
        kind, key = fault.kind, "rate" if fault.kind == "drift" else "value"
        given, refusals = getattr(fault, key), []
        fields: Fields = {"chance": 1 if fault.probability is None else fault.probability}
        if given is not None:
            fields["kind"] = _CODES.get(kind, j.FORCE)
        elif kind == "delay":
            fields |= {"kind": j.DELAY, "depth": max(self.ticks(fault.delay), 1)}
        else:
            fields |= {"kind": j.HOLD, "depth": 1}
        for span in spans:
            unit = "" if kind == "scale" else span.signal.unit or ANY_UNIT
            unit = "|".join(f"({one})/s" for one in unit.split("|")) if kind == "drift" and unit != ANY_UNIT else unit
            try:
                parts = self._valued(fault, key, span, unit) if given is not None else [(span, 0.0)]
            except ConfigError as error:
                refusals.append(error)
                continue
            for part, value in parts:
                # A sample is lost whole, but each element has noise of its own.
                random = _key(fault, f"{part.signal.name}{part.first}" if kind == "noise" else "")
                blinds = self.blinding.get(self._program.ports[part.signal.name].key)
                for place in self._places(part):
                    yield _Record({**place, **fields, "value": value, "key": random}, blinds)
        if len(refusals) == len(spans):
            raise refusals[0]

    def _valued(self, fault: Fault, key: str, span: _Span, unit: str) -> list[tuple[_Span, float]]:
        """The fault's value in SI, for the whole span or for each of its elements."""
        given = getattr(fault, key)
        if not isinstance(given, list | tuple | np.ndarray):
            return [(span, _number(fault, key, given, unit))]
        if len(given) != span.size:
            raise ConfigError(f"has {len(given)} values; give one, or {span.size}", fault.place(key))
        return [(_Span(span.signal, span.first + i, 1), _number(fault, key, v, unit)) for i, v in enumerate(given)]

    def _spans(self, target: str) -> list[_Span]:
        """What a target names: a signal, one element, or every signal of a part but those of its twin."""
        signals, (owner, element) = self._program.signals, split_element(target)
        whole = signals.get(owner)
        if target in signals:
            spans = [_Span(signals[target], 0, signals[target].size)]
        elif whole and (index := element_index(element, whole.size, whole.labels)) is not None:
            spans = [_Span(whole, index, 1)]
        elif whole and isinstance(element, int):
            raise ConfigError(f"{whole.name} has {whole.size} elements; count from 0")
        else:
            under = [s for name, s in signals.items() if name.startswith(f"{target}.")]
            spans = [_Span(s, 0, s.size) for s in under if ".model." not in s.name[len(target) :]]
        if not spans:
            known = {*signals, *(name.rpartition(".")[0] for name in signals)}
            raise ConfigError(f'there is no signal or part "{target}"; {suggest(target, known)}')
        marker = self.gate.blinded if self.gate else None
        if allowed := [span for span in spans if span.signal.name in self._aliases and span.signal.name != marker]:
            return list({(self._aliases[span.signal.name][0], span.first): span for span in allowed}.values())
        raise ConfigError(f"{target} belongs to the gate, which no fault may touch; inject into the motor's command")

    def _places(self, span: _Span) -> Iterator[Fields]:
        """Where a span lies in memory, under each name of its port."""
        program = self._program
        for name in self._aliases[span.signal.name]:
            scale, offset = (slot + span.first for slot in program.fault_slots[name])
            row = program.row.start + program.signals[name].column + span.first
            yield {"slot": scale, "offset": offset, "row": row, "count": span.size}


def _number(fault: Fault, key: str, value: Any, unit: str) -> float:
    """A fault's value in SI. It may be NaN or infinite only where it takes the signal's place."""
    if str(value) in ("nan", "inf", "-inf"):
        number = float(value)
    else:
        with located(fault.place(key)):
            number = to_si(value, unit)
    if not math.isfinite(number) and fault.kind not in ("force", "dropout"):
        raise ConfigError("is not finite; only force and dropout take that", fault.place(key))
    return number


def _key(fault: Fault, part: str) -> int:
    """What picks the random numbers of a fault, or of one part of it."""
    return zlib.crc32(f"{fault.target} {fault.kind} {fault.seed} {part}".encode(errors="replace"))
