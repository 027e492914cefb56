"""One `[device.NAME]` table, checked and laid out. Nothing is opened or compiled here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rtsim.devices.attachment import SharedBus
from rtsim.devices.bridging import limits
from rtsim.devices.bridging.budget import choose_rate
from rtsim.devices.bridging.nodes import make_units
from rtsim.devices.calibration import UNIT_FIELDS, Values, lay_out, reports_of
from rtsim.devices.can import CanDriver
from rtsim.devices.cells import OUTPUTS, unit_cell
from rtsim.devices.codec import MAX_VALUES, Io
from rtsim.devices.conversation import Findings
from rtsim.devices.driver import HOST, DeviceTable, MotorController, Part, Setup, blaming_the_driver
from rtsim.devices.idle_keys import idle_device_keys
from rtsim.devices.ports import Address
from rtsim.devices.registry import driver_names, find_driver
from rtsim.devices.runtime import device_state, emulator, host
from rtsim.devices.runtime.device_state import (
    BUS_SIGNALS,
    NEVER_S,
    STATE_OFFSET,
    STATUS_SIGNALS,
    DeviceMemory,
    DeviceState,
)
from rtsim.devices.transports import pipe
from rtsim.multibody.scene import Scene
from rtsim.params import Param, Parameterized, Table
from rtsim.params.errors import ConfigError, suggest
from rtsim.systems.loading import files_of
from rtsim.systems.signal import Signal

_LEAST_TIMEOUT_S = 0.1
_FOR_EVER_NS = 1 << 60
LINK_FAULTS = {
    "flip": pipe.FLIP,
    "lose": pipe.LOSE,
    "repeat": pipe.REPEAT,
    "late": pipe.DELAY,
    "garbage": pipe.GARBAGE,
    "unplug": pipe.UNPLUG,
}


class LinkFault(NamedTuple):
    """The arguments of `set_link_fault` between the device's index and the seed."""

    directions: int
    fault: int
    amount: float


class _FaultOptions(Parameterized):
    probability = Param("", default=None, minimum=0, maximum=1, description="For each frame; for flip, each byte.")
    delay = Param("s", default=0.01, minimum=0, maximum=10, description="For late frames.")
    from_ = Param.choice("device", "host", "both", default="device", description="Whose bytes suffer.")


class Device:
    """A driver as one rig uses it. `reads` and `writes` are in the order of `io.inputs` and `io.outputs`."""

    def __init__(self, driver: DeviceTable, setup: Setup, address: Address | None, sources: list[Path]) -> None:
        self.driver, self.setup, self.address, self.sources = driver, setup, address, sources
        self.name = setup.name
        self.role: str = driver.role
        self.bridged = [part.path for unit in setup.units for part in unit.parts.values()]
        self.real_motors = [unit.parts["motor"].path for unit in setup.motors] if self.role == HOST else []
        self.lockstep = driver.in_lockstep()
        self.rate = setup.rate
        self.timeout = setup.timeout
        self.attachment = driver.attachment(setup)
        self.codec = driver.codec(self.role)
        self.engine = host.apply if self.role == HOST else emulator.apply
        self.findings = Findings(self.name)
        self.zeros: dict[int, str] = {}
        """By the index of a unit, the name of the state that holds its encoder's zero."""
        self.zeroings: dict[int, str] = {}
        """Likewise the state that counts the settings of that zero, if a restart of the device would matter then."""
        self._required: list[str] = []
        """The signal of each of the cells that `require_fresh` has added."""
        self._fresh = DeviceMemory(np.zeros(STATE_OFFSET + self.codec.state.itemsize, np.uint8), self.codec.state)
        self.read_signals, self.writes = self._lay_out(self._fresh.core, self._fresh.io)
        self.reads = [signal.name for signal in self.read_signals]
        self.reports: dict[str, str] = {}
        """The signals that it reads only to report them, each with the signal that the rig must make it a copy of."""
        for used, bridge in zip(setup.units, self._fresh.core.bridges, strict=False):
            self.reports |= reports_of(used) if bridge.reported_at >= 0 else {}
        self._set_timing(self._fresh.core, self._fresh.io)
        driver.prepare(setup, self._fresh.io, self._fresh.state)
        for unit in self._fresh.io.units[: len(setup.units)]:
            unit.torque_constant, unit.resistance = unit.torque_constant or 1.0, unit.resistance or 1.0
        self.stop_bytes = driver.stop_bytes(setup) if self.real_motors else b""
        self.terminator = self.attachment.terminator
        self._check_stopping()
        self.warnings = [*driver.setup_warnings(setup), *idle_device_keys(driver, setup, address)]
        self.warnings += address.warnings() if address else []

    def new_block(self) -> DeviceMemory:
        """The device's memory as it is before a run, but for where its signals lie."""
        return DeviceMemory(self._fresh.data.copy(), self.codec.state)

    def describe_error(self, code: float) -> str:
        """The meaning of a value of `device.NAME.error`."""
        timeout = f"{1e3 * self.timeout:g} ms"
        if 0 <= (required := device_state.FIRST_STALE_VALUE - int(code)) < len(self._required):
            return (
                f"a real motor depends on {self._required[required]}, which has not come for over {timeout}; "
                "have the device send it more often, or raise this device's timeout"
            )
        if code < 0:
            return {
                device_state.UNPLUGGED: "the link is lost",
                device_state.BROKEN_CODEC: "the driver's codec raised an exception",
                device_state.NOT_READING: f"commands have not left for over {timeout}, so they were dropped; check "
                "that the device still reads its port, and mind that it may yet act on what is in its own buffer",
                device_state.BUS_OFF: "its bus's controller has gone bus-off after too many errors; check the wiring, "
                "the termination and the bitrate, and restart the interface",
                device_state.ADAPTER_REFUSES: "its bus's adapter refused a frame; check the wiring, and lower the load",
                device_state.NO_LOCKSTEP_ANSWER: "the peer in lockstep has stopped answering, and real motors cannot "
                "wait for it; start it again, or raise this device's timeout",
            }.get(int(code), f"error {code:g}")
        index, own = divmod(int(code), 1 << device_state.UNIT_SHIFT)
        units = self.setup.units
        unit = units[index - 1] if 0 < index <= len(units) else units[0] if len(units) == 1 else None
        if unit is None:
            return self.driver.describe_error(own)
        part = unit.parts.get("motor") or next(iter(unit.parts.values()))
        return f"{part.path}: {self.driver.describe_error(own)}"

    def write_bus_signals(self) -> list[Signal]:
        """Make this the device that writes its bus's signals, and return those."""
        assert self.setup.bus is not None
        core, signals = self._fresh.core, [Signal(f"bus.{self.setup.bus.name}.{name}") for name in BUS_SIGNALS]
        self._check_size(core.n_writes + len(signals))
        core.bus_health_at, core.n_writes = core.n_writes, core.n_writes + len(signals)
        self.writes += signals
        return signals

    def enforceable(self, motor: str) -> set[str]:
        """Which limits of a real motor, by its path, the device itself can enforce: "effort", "current", "speed"."""
        return set(self._limit_routes(motor)[1])

    def enforce(self, motor: str, quantity: str, limit: float, signal: str | None = None) -> None:
        """Have the device enforce an `enforceable` limit at the joint. `signal` carries its value during the run."""
        index, routes = self._limit_routes(motor)
        used, unit, bridge = self.setup.units[index], self._fresh.io.units[index], self._fresh.core.bridges[index]
        limits.add_limit(used, unit, bridge, quantity, routes[quantity], limit, self._read_too(signal))
        self.stop_bytes = self.driver.stop_bytes(self.setup)  # a ready-made brake keeps to the limit too
        self.warnings += [each for each in self.driver.setup_warnings(self.setup) if each not in self.warnings]

    def bound(
        self, motor: str, lower: float, upper: float, lower_signal: str | None = None, upper_signal: str | None = None
    ) -> None:
        """Tell the codec the gate's bounds on a real motor's command. The signals carry them during the run."""
        bridge = self._fresh.core.bridges[self._unit_of(motor)]
        bridge.bounds_given[:] = lower, upper
        bridge.bounds_at[:] = self._read_too(lower_signal), self._read_too(upper_signal)

    def follow_zero(self, encoder: str, state: str, *, is_homed: bool) -> float:
        """Count a real encoder from the zero in a state of the rig. Returns its shaft's angle for each unit of that."""
        index = self._unit_of(encoder)
        self.zeros[index] = state
        self._fresh.core.is_homed |= is_homed
        return float(self._fresh.core.bridges[index].shaft_per_signal)

    def watch_for_jumps(self, encoder: str, margin: float) -> None:
        """Take a jump of a real encoder for a restart, once it has a zero. `margin` is in the unit of its signal."""
        bridge = self._fresh.core.bridges[self._unit_of(encoder)]
        bridge.jumps.margin = abs(margin * bridge.shaft_per_signal)
        bridge.jumps.period = abs(bridge.turn * bridge.shaft_per_signal)

    def watch_zero(self, encoder: str, zeroings: str, *, from_the_start: bool) -> None:
        """Count each sign of a restart as a reboot, once the state `zeroings` says that the encoder has a zero."""
        self.zeroings[self._unit_of(encoder)] = zeroings
        self._fresh.core.is_homed |= from_the_start

    def _read_too(self, signal: str | None) -> int:
        """Add a signal of one value to `io.inputs`, and return its index there; -1 for None."""
        if signal is None:
            return -1
        core = self._fresh.core
        self._check_size(core.n_reads + 1)
        self.read_signals.append(Signal(signal))
        self.reads.append(signal)
        core.n_reads += 1
        return int(core.n_reads) - 1

    def _unit_of(self, path: str) -> int:
        return next(k for k, unit in enumerate(self.setup.units) if any(p.path == path for p in unit.parts.values()))

    def _limit_routes(self, motor: str) -> tuple[int, dict[str, tuple[str, float]]]:
        index = self._unit_of(motor)
        used = self.setup.units[index]
        return index, limits.routes(used, self._fresh.core.bridges[index], self.driver.enforces(used))

    def never_received(self, io: Io) -> list[str]:
        """The signals that a driver with `separate_values` has never stored."""
        if not self.driver.separate_values:
            return []
        return [
            name
            for name, cells in self._cells().items()
            if not any(io.cell_set_ns[cell] or (unit >= 0 and io.units[unit].derives_velocity) for cell, unit in cells)
        ]

    def require_fresh(self, signals: Iterable[str]) -> None:
        """Make it an error for any of these signals to be older than the timeout, whatever else the device sends.

        Where all of a device's values come together, its age says as much. Names that are not its own are passed over.
        """
        if not self.driver.separate_values:
            return
        core, cells = self._fresh.core, self._cells()
        for name in signals:
            if name in self._required:
                continue
            for cell, unit in cells.get(name, ()):
                self._check_size(core.n_required + 1)
                core.required_cells[core.n_required], core.required_units[core.n_required] = cell, unit
                core.n_required += 1
                self._required.append(name)
                if unit >= 0:
                    self.require_fresh([name.removesuffix("velocity") + "position"])

    def _cells(self) -> dict[str, list[tuple[int, int]]]:
        """For each signal that the device writes, the cells that it comes from; with a velocity, its unit's index."""
        cells, at = {}, OUTPUTS
        for signal in self.driver.written_signals(self.setup):
            cells[signal.name] = [(at + k, -1) for k in range(signal.size)]
            at += signal.size
        sizes = {signal.name: signal.size for signal in self.writes}
        for index, unit in enumerate(self.setup.units):
            for part in unit.parts.values():
                fields = UNIT_FIELDS.get(part.kind, {"command": "target", "measured_effort": "torque"})
                for port, field in fields.items():
                    name, may_be_derived = f"{part.path}.{port}", index if field == "velocity" else -1
                    if name in sizes and name not in cells:
                        cells[name] = [(unit_cell(index, field) + k, may_be_derived) for k in range(sizes[name])]
        return cells

    def _check_size(self, size: int) -> None:
        if size > MAX_VALUES:
            message = f"carries {size} values, over the limit of {MAX_VALUES}; use two devices"
            raise ConfigError(message, self.driver.place())

    def link_fault(self, kind: str, options: Mapping[str, Any]) -> LinkFault:
        """Check a fault on this link: flip, lose, repeat, late, garbage or unplug."""
        table = Table.of(options)
        if kind not in LINK_FAULTS:
            raise ConfigError(f'a link has no fault "{kind}"; {suggest(kind, LINK_FAULTS)}', table.place())
        given = _FaultOptions.from_table(table)
        corrupts = kind in ("flip", "garbage") and given.from_ != "device"
        if corrupts and self.real_motors and not self.driver.allow_corruption:
            raise ConfigError(
                f"this would corrupt commands to the real {self.real_motors[0]}; "
                f'use from = "device", or set device.{self.name}.allow_corruption = true',
                table.place(),
            )
        inbound = given.from_ == ("device" if self.role == HOST else "host")
        probability = (0.01 if kind == "flip" else 1.0) if given.probability is None else given.probability
        amount = given.delay if kind == "late" else probability
        directions = pipe.INBOUND if inbound else pipe.OUTBOUND
        if given.from_ == "both":
            directions = pipe.INBOUND | pipe.OUTBOUND
        return LinkFault(directions, LINK_FAULTS[kind], amount)

    def _lay_out(self, core: DeviceState, io: Io) -> tuple[list[Signal], list[Signal]]:
        driver, setup = self.driver, self.setup
        reads, writes = Values(driver.read_signals(setup)), Values(driver.written_signals(setup))
        io.n_units, io.n_inputs, io.n_outputs = len(setup.units), reads.size, writes.size
        for used, unit, bridge in zip(setup.units, io.units, core.bridges, strict=False):
            lay_out(driver, used, unit, bridge, reads, writes)
        if not reads.size + writes.size and not driver.sends_constants:
            raise ConfigError("carries nothing; list its parts in bridge", driver.place("bridge"))
        core.heard_from = writes.size > 0
        core.status_at = writes.size
        for port, unit_name in STATUS_SIGNALS.items():
            writes.add(Signal(f"device.{self.name}.{port}", unit=unit_name))
        core.bus_health_at = -1
        if twice := [name for name, count in Counter(each.name for each in writes.signals).items() if count > 1]:
            raise ConfigError(f"{twice[0]} would be written twice; choose another name", driver.place())
        self._check_size(max(reads.size, writes.size))
        core.n_reads, core.n_writes = reads.size, writes.size
        return reads.signals, writes.signals

    def _set_timing(self, core: DeviceState, io: Io) -> None:
        setup, attachment = self.setup, self.attachment
        core.lockstep, core.step_ns, core.timeout_ns = self.lockstep, setup.step_ns, round(self.timeout * 1e9)
        core.streams, core.half_duplex = attachment.streams, attachment.half_duplex
        core.whole_frames, core.reconfigurable = attachment.whole_frames, attachment.reconfigurable
        core.bad_frames_answer = attachment.whole_frames and attachment.bad_frames_answer
        core.age, core.servo_tick = NEVER_S, -1
        reply_timeout = self.driver.reply_timeout(setup) + 2 * attachment.cycle_seconds(setup.baud)
        core.reply_timeout_ns = _FOR_EVER_NS if math.isinf(reply_timeout) else round(reply_timeout * 1e9)
        if attachment.frame_gap:  # and two bytes' time
            core.gap_ns = round((attachment.frame_gap + 20 / (setup.baud or math.inf)) * 1e9)
        io.period_ns = setup.step_ns if attachment.encodes_every_tick else round(1e9 / setup.rate)
        io.baud, io.sequence = setup.baud, -1

    def _check_stopping(self) -> None:
        driver = self.driver
        if not self.real_motors:
            return
        watched = driver.has_watchdog(self.setup)
        if not (watched or driver.allow_unstoppable or (self.stop_bytes and self.attachment.supervisor_can_stop)):
            raise ConfigError(
                f"if the executive died, nothing would stop {self.real_motors[0]}: this device has no watchdog, and "
                "the supervisor cannot send it a stop; give it either, or accept that with allow_unstoppable = true",
                driver.place(),
            )
        if watched and isinstance(driver, MotorController) and driver.watchdog < 2 / self.rate:
            raise ConfigError(
                f"{driver.watchdog:g} s would expire between commands at {self.rate:g} Hz; "
                f'use "{3 / self.rate:.2g} s" or more, or a higher rate or baud rate',
                driver.place("watchdog"),
            )


@blaming_the_driver()
def make_device(
    name: str,
    table: Mapping[str, Any],
    parts: Mapping[str, Part],
    signals: Mapping[str, Signal],
    step_ns: int,
    buses: Mapping[str, SharedBus] | None = None,
    scene: Scene | None = None,
    urdf: str | None = None,
) -> Device:
    """Check a `[device.NAME]` table against the rig's parts and signals, and lay the device out."""
    table = Table.of(table)
    named, folder = table.get("driver"), table.folder("driver")
    if not isinstance(named, str):
        raise ConfigError(f"must name a driver; choose from {', '.join(driver_names())}", table.place("driver"))
    driver = find_driver(named, folder, table.place("driver")).from_table(table)
    setup = Setup(
        name, make_units(driver, parts), parts, signals, step_ns, table.folder("port"), scene=scene, urdf=urdf
    )
    if isinstance(driver, CanDriver) and driver.bus is not None:
        setup.bus = (buses or {}).get(driver.bus.removeprefix("bus."))
        if setup.bus is None:
            way_out = suggest(driver.bus, buses) if buses else f"add a [bus.{driver.bus}] table"
            raise ConfigError(f'there is no bus "{driver.bus}"; {way_out}', driver.place("bus"))
    attachment = driver.attachment(setup)
    setup.baud = attachment.baud
    setup.rate = choose_rate(driver, setup, attachment)
    setup.timeout = driver.timeout or max(_LEAST_TIMEOUT_S, 3 / setup.rate)
    sources = files_of(type(driver))
    if isinstance(driver, CanDriver):  # other drivers' files may be secret keys, which are never stored
        sources += driver.files()
    return Device(driver, setup, attachment.address, sources)
