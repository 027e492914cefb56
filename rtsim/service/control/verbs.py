"""The control verbs: a function for each, and the table `VERBS` that says when each is served.

A verb's function takes the manager of the sessions and the request. Its other parameters are the request's arguments.
It checks them all before it queues anything, and raises ConfigError for bad input or Refused for a bad moment.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rtsim.executive import commands, stages, state
from rtsim.executive.handle import Operation
from rtsim.executive.state import MAX_OPERATIONS
from rtsim.params.errors import ConfigError, Place
from rtsim.propagator.faults.fault import Fault
from rtsim.service.control import annotating
from rtsim.service.control.arguments import due_tick, expand_names, needed_tick, whole_number
from rtsim.service.control.catalogue import describe_parameters
from rtsim.service.control.parameters import PendingSet
from rtsim.service.control.pending import PendingCommand
from rtsim.service.control.protocol import Refused
from rtsim.service.control.request import Request
from rtsim.service.control.zeroing import set_zero
from rtsim.service.manager import SessionManager
from rtsim.service.session import Session, check_speed


def _due(session: Session, at: object, tick: object) -> int | None:
    return due_tick(session.rig.executive.step_ns, at, tick)


def _slots(session: Session, parameter: str) -> range:
    where = session.rig.program.slots(parameter)
    return range(where.start, where.stop)


def _warn(session: Session, request: Request, warnings: list[str]) -> None:
    request.warnings += warnings
    for text in warnings:
        session.notices.warn(text)


def _may_be_armed(session: Session, due: int | None) -> bool:
    """Whether the rig is armed, or an arming could land ahead of a command that is due then."""
    for command in session.pending.commands.values():
        if command.request.verb == "arm" and (command.due or 0) <= (due or session.handle.tick):
            return True
    return session.handle.armed


# Looking.


def _status(manager: SessionManager, request: Request) -> None:
    request.reply(**manager.status())


def _signals(manager: SessionManager, request: Request) -> None:
    session = manager.session
    signals = {n: {"size": s.size, "unit": s.unit, "labels": s.labels} for n, s in session.signals.items()}
    for name, signal in session.signals.items():
        if signal.value_names:
            signals[name]["states"] = signal.value_names
    parameters = describe_parameters(session.rig)
    request.reply(signals=signals, parameters=parameters, step_ns=session.rig.executive.step_ns)


def _get(manager: SessionManager, request: Request, names: object) -> None:
    session, signals = manager.session, manager.session.signals
    found = expand_names(names, (*signals, *session.rig.program.settable))
    slots = {name: _slots(session, name) for name in found if name not in signals}
    reads = [Operation(commands.READ, slot) for each in slots.values() for slot in each]

    def finish(tick: int, read: list[bytes]) -> None:
        row, numbers = np.frombuffer(read[0]), iter(np.frombuffer(b"".join(read[1:])))
        values, states = {}, {}
        for name in found:
            items = row[signals[name].columns] if name in signals else [next(numbers) for _ in slots[name]]
            values[name] = items[0] if len(items) == 1 else list(items)
            if name in signals and signals[name].value_names:
                states[name] = ", ".join(map(signals[name].name_of, items))
        request.reply(tick=tick - 1, values=values, **({"states": states} if states else {}))

    session.pending.submit(PendingCommand(request, None, [Operation(commands.READ_ROW), *reads], finish=finish))


def _flush(manager: SessionManager, request: Request) -> None:
    session, recorder = manager.session, manager.session.outlets.recorder
    if recorder.path is None:
        raise Refused("flush refused: this rig keeps no log")

    def finish(*_: object) -> None:
        session.drain()
        session.pending.answer_when(request, recorder.flush().is_set)

    # Once the tick has answered any command, every row before it is in the ring.
    session.pending.submit(PendingCommand(request, None, [Operation(commands.READ)], finish=finish))


# Changing values.


def _set(manager: SessionManager, request: Request, values: object, at: object = None, tick: object = None) -> None:
    session = manager.session
    if not isinstance(values, dict) or not 0 < len(values) <= MAX_OPERATIONS or None in values.values():
        raise ConfigError(f"give a map of 1 to {MAX_OPERATIONS} names to their values", Place(key="values"))
    due = _due(session, at, tick)
    session.jog.give_way(values)
    lands = session.handle.tick if due is None else due
    pending = [command.writes for command in session.pending.commands.values() if command.writes]
    writes = session.parameters.encode(values, lands, pending)
    _warn(session, request, session.rig.assembly.guard.review_set(values, armed=_may_be_armed(session, due)))
    if session.handle.paused:
        _warn(session, request, _limits_that_wait(session, values))

    def finish(tick: int, _: list[bytes]) -> None:
        session.parameters.landed(writes, values)
        request.reply(tick=tick)

    operations = [Operation(stages.WRITE, slot, number) for slot, number in writes.items()]
    spelled = " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
    text = f"set {spelled[: annotating.LONGEST_EVENT]}"
    session.pending.submit(PendingCommand(request, text, operations, due, finish, PendingSet(lands, values, writes)))


def _limits_that_wait(session: Session, names: Iterable[str]) -> list[str]:
    """A paused rig works out no limits, though it goes on braking or holding its real motors."""
    return [
        f"the rig is paused, so {motor.path} keeps its old limits in a {motor.model.safe_action} until start"
        for motor in session.rig.assembly.motors
        if motor.path in session.rig.real_motors
        and motor.model.safe_action != "coast"
        and any(name.startswith(f"{motor.path}.") and "limit" in name for name in names)
    ]


def _jog(
    manager: SessionManager,
    request: Request,
    name: object,
    value: object = None,
    rate: object = None,
    renew: object = False,
) -> None:
    _warn(manager.session, request, manager.session.jog.serve(request, name, value, rate, renew))


def _zero(manager: SessionManager, request: Request, encoder: object, to: object = 0.0) -> None:
    session = manager.session
    set_zero(session, request, encoder, to, lambda: _may_be_armed(session, state.NEVER))


def _inject(
    manager: SessionManager,
    request: Request,
    target: object,
    kind: object,
    settings: object = None,
    at: object = None,
    tick: object = None,
) -> None:
    if not isinstance(settings, dict | None):
        raise ConfigError("give the settings as a map")
    session, options = manager.session, dict(settings or {})
    due, fault = _due(session, options.pop("at", at), tick), Fault.of(target, kind, options)
    injector = session.rig.program.injector
    if injector is None:
        raise ConfigError("this rig has no signal to inject a fault into")
    writes, count = injector.encode(fault, armed=session.handle.armed)
    _warn(session, request, injector.warnings(fault))
    operations = [*(Operation(stages.WRITE, *write) for write in writes), Operation(stages.INJECT, staged=count)]
    session.pending.submit(PendingCommand(request, f"inject {fault}", operations, due))


def _cancel(manager: SessionManager, request: Request) -> None:
    manager.session.pending.submit(PendingCommand(request, "cancel", [Operation(commands.CANCEL)]))


# Arming and stopping the motors.


def _arm(
    manager: SessionManager, request: Request, at: object = None, tick: object = None, wait: object = False
) -> None:
    session, handle = manager.session, manager.session.handle
    due = _due(session, at, tick)
    on_start = bool(wait and due is None and handle.paused and handle.real_motors and not session.fault)
    # Nobody is there to hear the refusal of an arming that comes later, so that is a fault.
    arming = handle.arming(wait=bool(wait), refusal_is_fault=on_start or due is not None)
    was_armed = handle.armed
    if not was_armed or due is not None:
        _refuse_to_arm_before_a_blinding_set(session, due)

    def finish(tick: int, _: list[bytes]) -> None:
        if handle.real_motors and not was_armed:
            session.drain()  # the rows tell how far each joint is from its target
            request.warnings += session.notices.arming_warnings
        request.reply(tick=tick)

    session.pending.submit(PendingCommand(request, "arm", [arming], due, finish))
    if on_start:
        request.reply(tick=handle.tick, scheduled=True)


def _refuse_to_arm_before_a_blinding_set(session: Session, due: int | None) -> None:
    """A `set` that is refused while real motors are armed must not get there by having been scheduled first."""
    for command in session.pending.commands.values():
        if command.writes and command.due is not None and command.due > (due or 0):
            try:
                session.rig.assembly.guard.review_set(command.writes.values, armed=True)
            except ConfigError as error:
                way_out = "cancel it, or arm after it"
                raise Refused(f"arm refused: a set is scheduled for tick {command.due} ({error}); {way_out}") from None


def _disarm(manager: SessionManager, request: Request, at: object = None, tick: object = None) -> None:
    session = manager.session
    if session.closed:
        manager.abandon_loading("a disarm came after it")
        request.reply(tick=session.handle.tick)
        return
    due = _due(session, at, tick)
    session.pending.submit(PendingCommand(request, "disarm", [Operation(stages.DISARM)], due))
    if not session.ready:  # it is queued behind the arming of --arm, and the tick may be long in coming
        request.reply(tick=0)


def _estop(manager: SessionManager, request: Request) -> None:
    session = manager.session
    manager.abandon_loading("an emergency stop came after it")
    if session.closed:
        request.reply(tick=session.handle.tick)
        return
    # The halt overtakes the queue. The command follows it, so that a reset already queued cannot undo it.
    session.handle.halt(state.ESTOP)
    try:
        session.pending.submit(PendingCommand(request, "estop", [Operation(stages.FAULT, cause=state.ESTOP)]))
    except Refused:
        session.pending.answer_when(request, lambda: _halted_for_good(session))
    if not session.ready:
        request.reply(tick=0)


def _halted_for_good(session: Session) -> bool:
    """For an emergency stop that found the queue full: halt again after every reset that was ahead of it."""
    if any(command.request.verb == "reset" for command in session.pending.commands.values()):
        return False
    if session.fault is None:
        session.handle.halt(state.ESTOP)
    return session.fault is not None


def _reset(manager: SessionManager, request: Request) -> None:
    session = manager.session
    if manager.ends_at_its_fault:
        raise Refused("reset refused: `rtsim run` ends after a fault, once its captures are whole; use `rtsim daemon`")
    if session.needs_restart:
        manager.restart(request)
    elif session.fault is None:  # a fault that nobody has seen yet must not be cleared
        if any(command.scheduled for command in session.pending.commands.values()):
            _warn(session, request, ["there is no fault to reset, and commands are still scheduled; cancel drops them"])
        request.reply(tick=session.handle.tick)
    else:
        session.pending.submit(
            PendingCommand(request, "reset", [Operation(stages.RESET, estops=manager.estops_served)])
        )


# Time.


def _start(manager: SessionManager, request: Request, until_tick: object = None) -> None:
    pause_tick = state.NEVER if until_tick is None else whole_number(until_tick, "until_tick", 0)
    manager.session.pending.submit(PendingCommand(request, "start", [Operation(stages.START, pause_tick=pause_tick)]))


def _pause(manager: SessionManager, request: Request, at: object = None, tick: object = None) -> None:
    session = manager.session
    session.pending.submit(PendingCommand(request, "pause", [Operation(stages.PAUSE)], _due(session, at, tick)))
    if not session.ready:  # as for a disarm
        request.reply(tick=0)


def _step(manager: SessionManager, request: Request, ticks: object = 1) -> None:
    session, count = manager.session, whole_number(ticks, "ticks", 1)
    if refusal := check_speed(session.rig, None):
        raise Refused(f"step refused: {refusal}")
    if not session.handle.paused:
        raise Refused("step refused: the rig is running; pause it first")
    _run(manager, request, tick=session.handle.tick + count)


def _run(manager: SessionManager, request: Request, at: object = None, tick: object = None) -> None:
    session = manager.session
    until = needed_tick(session.rig.executive.step_ns, at, tick)
    was_faulted = session.fault is not None

    def is_over() -> bool:
        if session.handle.fault and not was_faulted:
            return session.fault is not None
        return session.handle.paused

    def finish(*_: object) -> None:
        session.pending.answer_when(request, is_over)

    start = Operation(stages.START, pause_tick=until)
    session.pending.submit(PendingCommand(request, f"run until tick {until}", [start], finish=finish))


def _wait(manager: SessionManager, request: Request, at: object = None, tick: object = None) -> None:
    session = manager.session
    until = needed_tick(session.rig.executive.step_ns, at, tick)
    session.pending.answer_when(request, lambda: session.handle.tick >= until or session.state != "running")


def _speed(manager: SessionManager, request: Request, factor: object) -> None:
    session, settings = manager.session, manager.session.rig.executive
    speed = None if factor == "fast" else settings.validated("speed", factor)
    if refusal := check_speed(session.rig, speed):
        raise Refused(f"speed refused: {refusal}")
    change = Operation(commands.SPEED, period_ns=0.0 if speed is None else settings.step_ns / speed)
    session.pending.submit(PendingCommand(request, f"speed {factor}", [change]))


# The run as a whole.


def _save(manager: SessionManager, request: Request, path: object) -> None:
    if not isinstance(path, str) or Path(path).suffix != ".toml" or not path.isprintable():
        raise ConfigError("give the path of a new file that ends in .toml", Place(key="path"))
    session = manager.session
    if session.jog.holds_a_value and not session.closed:
        raise Refused("save refused: a jog holds a value that is not meant to last; release it first")
    session.tuning.save(request, Path(path).absolute())


def _load(manager: SessionManager, request: Request, path: object, overrides: Any = ()) -> None:
    are_texts = isinstance(overrides, list | tuple) and all(isinstance(item, str) for item in overrides)
    if not isinstance(path, str) or not are_texts:
        raise ConfigError("give the rig file's path as text, and the overrides as a list of KEY=VALUE")
    manager.load(request, Path(path), overrides)


def _stop(manager: SessionManager, request: Request) -> None:
    session = manager.session
    if not manager.ending and not session.closed:
        session.outlets.event(session.handle.tick, "command", "stop")
    manager.end(request)


@dataclass(frozen=True)
class Verb:
    """A row of the table of verbs."""

    serve: Callable[..., None]
    overtakes: tuple[str, ...] = ()
    """The verbs that would undo it. It is served however busy the round is, and earlier requests of these verbs that
    are still held back are refused."""
    while_starting: bool = False
    """Unless it is scheduled, it is served while the devices are being opened. Other verbs are held back until then."""
    after_end: bool = False
    """It is served when the executive has gone. Other verbs are refused."""
    settled_by_end: bool = False
    """The end of the run gives it what it asked for."""


VERBS = {
    "status": Verb(_status, while_starting=True, after_end=True),
    "signals": Verb(_signals, while_starting=True, after_end=True),
    "get": Verb(_get),
    "flush": Verb(_flush, settled_by_end=True),
    "set": Verb(_set),
    "jog": Verb(_jog),
    "zero": Verb(_zero),
    "inject": Verb(_inject),
    "cancel": Verb(_cancel),
    "arm": Verb(_arm),
    "disarm": Verb(_disarm, ("arm",), while_starting=True, after_end=True, settled_by_end=True),
    "estop": Verb(_estop, ("arm", "reset", "load"), while_starting=True, after_end=True, settled_by_end=True),
    "reset": Verb(_reset, after_end=True),
    "start": Verb(_start),
    "pause": Verb(_pause, ("arm", "start", "run"), while_starting=True),
    "step": Verb(_step, settled_by_end=True),
    "run": Verb(_run, settled_by_end=True),
    "wait": Verb(_wait, settled_by_end=True),
    "speed": Verb(_speed),
    "note": Verb(annotating.note),
    "tag": Verb(annotating.tag),
    "test": Verb(annotating.test),
    "save": Verb(_save, after_end=True),
    "load": Verb(_load, after_end=True),
    "stop": Verb(_stop, ("arm",), while_starting=True, after_end=True),
}
