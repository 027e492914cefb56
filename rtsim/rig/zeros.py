"""Gives each encoder of a rig a zero that can move during a run, and has what holds its positions move with it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rtsim.devices import Device
from rtsim.models.blocks.arithmetic import RateLimit
from rtsim.models.blocks.computed_torque import ComputedTorque
from rtsim.models.blocks.pid import PID
from rtsim.models.gate import HOMING, Cause, GateCondition, GateLimit, SignalWithin
from rtsim.models.procedures.sequence import Sequence as Procedure
from rtsim.models.zero import CarriedState, Zero, ZeroSetup, ZeroWatch, carrying
from rtsim.params import to_si
from rtsim.params.errors import ConfigError, Problems, located
from rtsim.params.text import is_name
from rtsim.rig.entries import RigEntry
from rtsim.rig.gated_motor import GatedMotor, GatePlan
from rtsim.systems.signal import Signal, split_element

_LEAST_JUMP = {"rad": 0.05, "m": 0.005}
"""At the joint. It is well above an encoder's noise, and a quarter of the default `arm_tolerance`."""


@dataclass(frozen=True)
class EncoderZero:
    """The zero of one encoder, as the rest of a rig and the supervisor know it."""

    entry: RigEntry
    setup: ZeroSetup
    device: Device | None
    """The host that reads it, if it is real."""
    shaft_per_signal: float
    refusal: str | None
    """Why it cannot be moved, if it cannot."""
    is_homed_in_each_run: bool
    can_be_lost: bool
    """It is real, is not known to be absolute, and has no `homing` table to say when its count may be gone."""

    @property
    def path(self) -> str:
        """That of its system, and the name of the signal that shows it if the rig can move it by itself."""
        return f"{self.entry.path}.zero"

    @property
    def watch(self) -> str:
        """The path of its `ZeroWatch`, if it has one."""
        return f"{self.path}_watch"

    @property
    def reading(self) -> str:
        """The state that holds the encoder's position."""
        return f"{self.entry.path}.position" + (".value" if self.device else "")

    def key_for(self, value: float) -> tuple[str, float]:
        """The key of the encoder's table, and its value, that starts a run with this zero."""
        if self.device:
            return "offset", self.entry.model.offset + value * self.shaft_per_signal
        return "zero", value


def add_zeros(plan: GatePlan, motors: Sequence[GatedMotor], problems: Problems) -> dict[str, EncoderZero]:
    """Add a `Zero` for each encoder that has a position. Returns them by the encoders' paths."""
    zeros = {}
    for entry in plan.parts.values():
        if entry.kind == "encoder" and f"{entry.path}.position" in plan.netlist.signals and not plan.first_rules:
            with problems.gather(entry.table.place()):
                zeros[entry.path] = zero = _describe(plan, entry, motors)
                _wire(plan, zero, [motor for motor in motors if motor.counted_from is entry])
    return zeros


def _describe(plan: GatePlan, entry: RigEntry, motors: Sequence[GatedMotor]) -> EncoderZero:
    model, keys, device = entry.model, entry.keys, plan.host_of(entry.path)
    unit = model.joint_unit("rad|m")
    homed = [motor for motor in motors if motor.counted_from is entry and motor.homing]
    if len(homed) > 1:
        raise ConfigError(f"{homed[0].path} homes {entry.path} already; leave this out", homed[1].homing.place())
    search = homed[0].homing if homed and homed[0].searches else None
    with located(keys.place("zero_to")):
        signal_to = 0.0 if is_name(keys.zero_to) else to_si(keys.zero_to or 0.0, unit)
    wraps = {"signed": (-math.pi, math.pi), "unsigned": (0.0, math.tau)}
    setup = ZeroSetup(
        encoder=entry.path,
        unit=unit,
        gearing=model.gearing,
        wrap=wraps.get(model.wrap, (-math.inf, math.inf)),
        initial=0.0 if device else keys.value_in("zero", unit),
        timeout=device.timeout if device else math.inf,
        moves_itself=bool(search or keys.zero_on),
        signal_to=signal_to,
        found_at=search.value_in("position", homed[0].length) * model.gearing if search else 0.0,
    )
    if not setup.wrap[0] <= signal_to < setup.wrap[1]:
        raise ConfigError(
            f"{entry.path} wraps, and never reads this; give a value within its turn", keys.place("zero_to")
        )
    refusal = _refusal(entry, motors)
    if refusal and (homed or keys.zero_on):
        raise ConfigError(refusal, homed[0].homing.place() if homed else keys.place("zero_on"))
    scale = device.follow_zero(entry.path, f"{entry.path}.zero.value", is_homed=bool(homed)) if device else 1.0
    if device and not keys.absolute:
        device.watch_for_jumps(entry.path, _LEAST_JUMP[unit] * model.gearing)
    can_be_lost = bool(device and not homed and not keys.absolute)
    return EncoderZero(entry, setup, device, scale, refusal, bool(homed or keys.zero_on), can_be_lost)


def _refusal(entry: RigEntry, motors: Sequence[GatedMotor]) -> str | None:
    """The gate compares a servo's command with an encoder, so the two must go on counting from one place."""
    for motor in (motor for motor in motors if motor.is_servo and motor.counted_from):
        assert motor.counted_from is not None
        judged_by, own = motor.counted_from.path, motor.drives_encoder
        if judged_by != own and entry.path in (judged_by, own):
            return (
                f"{motor.path} is sent positions that its drive does not count by {judged_by}, so a new zero of "
                f"{entry.path} would part the two; change the encoder's offset in the rig file instead"
            )
    return None


def _wire(plan: GatePlan, zero: EncoderZero, motors: Sequence[GatedMotor]) -> None:
    netlist, entry, path, place = plan.netlist, zero.entry, zero.path, zero.entry.table.place()
    netlist.add(path, Zero(setup=zero.setup), place, logged=False)
    if not zero.device:
        netlist.feed(f"{entry.path}.counted_from", f"{path}.value", place, raw=True)
        netlist.feed(f"{path}.joint", f"joint.{entry.model.joint}.position", place, raw=True)
        for motor in (motor for motor in motors if motor.is_servo and not motor.real):
            netlist.feed(f"{motor.path}.counted_from", f"{path}.joint_value", place, raw=True)
    if not zero.setup.moves_itself:
        return
    netlist.name(Signal(path, 1, zero.setup.unit), f"{path}.value")
    netlist.feed(f"{path}.reading", f"{entry.path}.position", place, raw=True)
    if zero.device:
        netlist.feed(f"{path}.age", f"device.{zero.device.name}.age", place, raw=True)
    for port, key in (("on", "zero_on"), ("to", "zero_to")):
        if is_name(signal := getattr(entry.keys, key)):
            netlist.feed(f"{path}.{port}", signal, entry.keys.place(key), raw=True)


def watch_zero(plan: GatePlan, zero: EncoderZero) -> None:
    """Keep the rig from being armed on a zero that the encoder's device may have lost since it was set."""
    entry, device, place = zero.entry, zero.device, zero.entry.table.place()
    assert device is not None
    saved = entry.keys.given("absolute") and entry.model.given("offset")
    if saved:
        plan.warn(
            f"{entry.path} is not known to be absolute, so its offset and the limits on its position are wrong if "
            f"device.{device.name} has restarted since that was found; check its reading before arming, home it in "
            "each run, or make this true if it keeps its count",
            entry.keys.place("absolute"),
        )
    device.watch_zero(entry.path, f"{zero.path}.count", from_the_start=saved)
    plan.netlist.add(zero.watch, ZeroWatch(setup=zero.setup, saved=saved), place, logged=False)
    plan.netlist.feed(f"{zero.watch}.zeroings", f"{zero.path}.count", place, raw=True)
    for port in ("age", "reboots", "reconnects"):
        plan.netlist.feed(f"{zero.watch}.{port}", f"device.{device.name}.{port}", place, raw=True)
    text = (
        f"{entry.path} may have lost its zero, since device.{device.name} has restarted or been silent, or a "
        f"count has jumped; set it again with `rtsim ctl zero {entry.path}`, and give it absolute = true if it keeps "
        "its count without power"
    )
    kept = SignalWithin(f"{zero.watch}.lost", GateLimit(0.0, 0.0))
    plan.require(GateCondition(Cause.LIMIT, kept, text, lambda *_: text, device=device.name))


class Carriers:
    """The states of built-in models that hold a position of a joint whose zero the rig can move by itself.

    They are a PID's last measurement, and the targets that a RateLimit or a Sequence holds on the way to that joint.
    """

    def __init__(self, plan: GatePlan, zeros: Mapping[str, EncoderZero], motors: Sequence[GatedMotor]) -> None:
        self._plan = plan
        self._states: dict[str, dict[tuple[str, int], CarriedState]] = defaultdict(dict)
        moving = {f"{path}.position": zero for path, zero in zeros.items() if zero.setup.moves_itself}
        for reading, zero in moving.items():
            if not zero.device and zero.entry.model.given("rate"):  # it holds its last sample
                self._add(zero.entry.path, "position", 0, f"{zero.path}.jump", reading)
            self._find_in_controllers(reading, f"{zero.path}.jump")
        for motor in (motor for motor in motors if motor.is_servo and motor.zero_jump):
            assert motor.counted_from and motor.zero_jump
            target = plan.netlist.source_of(motor.command + (".position" if motor.model.mode == "impedance" else ""))
            self._find_behind(target, motor.zero_jump, f"{motor.counted_from.path}.zero.joint_reading")

    def _add(self, path: str, state: str, index: int, jump: str, position: str) -> bool:
        """Returns whether it is new."""
        carried = CarriedState(state, index, jump, position)
        return self._states[path].setdefault((state, index), carried) is carried

    def _find_in_controllers(self, reading: str, jump: str) -> None:
        plan = self._plan
        for path, members in plan.netlist.members.items():
            if type(members.system) not in (PID, ComputedTorque) or members.system.python:
                continue
            for index in range(members.inputs["measured"].size or 1):
                if plan.element_on(f"{path}.measured", index) == reading:
                    if isinstance(members.system, PID):
                        self._add(path, "previous", index, jump, reading)
                    self._find_behind(plan.element_on(f"{path}.target", index), jump, reading)

    def _find_behind(self, target: str | None, jump: str, position: str) -> None:
        while target:
            (path, system), (_, element) = self._plan.maker_of(target), split_element(target)
            output = self._plan.netlist.port_of(target).removeprefix(f"{path}.")
            index, target = element if isinstance(element, int) else 0, None
            if type(system) is RateLimit and not system.python and self._add(path, "output", index, jump, position):
                target = self._plan.element_on(f"{path}.input", index)
            elif type(system) is Procedure and output in system.idle:
                for end in ("origin", "goal"):
                    self._add(path, f"{end}.{output}", index, jump, position)

    def wire(self, homes: bool) -> None:
        """Put in each model's place one whose states move with the zeros, and follow the joints during homing."""
        netlist = self._plan.netlist
        for path, states in self._states.items():
            place = netlist.diagram.wiring.places[path]
            netlist.diagram.wiring.systems[path] = carrying(netlist.members[path].system, list(states.values()))
            for number, carried in enumerate(states.values()):
                netlist.feed(f"{path}.carried.{number}.jump", carried.jump, place, raw=True)
                netlist.feed(f"{path}.carried.{number}.position", carried.position, place, raw=True)
            if homes:
                netlist.feed(f"{path}.carried.homing", HOMING, place, raw=True)
