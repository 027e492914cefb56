"""From a `bridge` key to units, and from their parts to the signals and calibration that the kernels use."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from rtsim.devices.codec import BRAKE, COAST, CURRENT, MAX_UNITS, POSITION, TORQUE, VELOCITY, VOLTAGE, Record
from rtsim.devices.core import PLACES
from rtsim.devices.driver import HOST, DeviceTable, Driver, MotorDriver, Part, Unit
from rtsim.params.errors import ConfigError, suggest
from rtsim.systems.signal import Signal

_log = logging.getLogger("rtsim")
_MODES = {"effort": TORQUE, "current": CURRENT, "voltage": VOLTAGE, "velocity": VELOCITY, "position": POSITION}
_SAFE_MODES = {"coast": COAST, "brake": BRAKE, "hold": POSITION}
_STAND_INS = {TORQUE: CURRENT, CURRENT: TORQUE}
# A sensor's ports, and the unit's field for each.
_FIELDS = {
    "imu": {"gyro": "gyro", "accel": "accel", "orientation": "orientation", "mag": "magnetic_field"},
    "encoder": {"position": "position", "velocity": "velocity"},
}


@dataclass
class Values:
    """Signals laid end to end, as in `io.inputs` or `io.outputs`."""

    signals: list[Signal] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(signal.size for signal in self.signals)

    def add(self, signal: Signal) -> int:
        """Returns the index of its first value."""
        self.signals.append(signal)
        return self.size - signal.size


def measured_signals(part: Part) -> dict[str, Signal]:
    """A sensor's signals, by port."""
    return {
        port.name: Signal(f"{part.path}.{port.name}", port.size, port.unit, labels=port.labels)
        for port in part.model.measured
    }


def _address(driver: DeviceTable, key: str) -> int:
    try:
        address = driver.parse_address(key)
    except ValueError:
        address = None
    if address is None or address not in driver.addresses:
        known = driver.addresses
        which = ", ".join(map(str, known)) if len(known) < 5 else f"{known[0]}, {known[1]} and so on to {known[-1]}"
        raise ConfigError(f'"{key}" is no address on this device; it has {which}', driver.place("bridge"))
    return address


def make_units(driver: DeviceTable, parts: Mapping[str, Part]) -> list[Unit]:
    place = driver.place("bridge")
    keyed = isinstance(driver.bridge, Mapping)
    units: dict[int, Unit] = {}
    seen = set()
    for key, listed in driver.bridge.items() if keyed else [("", driver.bridge or [])]:
        paths = [listed] if isinstance(listed, str) else listed
        if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
            raise ConfigError('is not a list of parts; write ["motor.a", "encoder.a"], or { 1 = ["motor.a"] }', place)
        first = _address(driver, str(key)) if keyed else driver.default_address
        for path in paths:
            if path not in parts:
                raise ConfigError(f'there is no part "{path}"; {suggest(path, parts)}', place)
            part = parts[path]
            if part.kind not in driver.kinds:
                others = f"it bridges {', '.join(driver.kinds)}" if driver.kinds else "leave out bridge"
                raise ConfigError(f"this driver cannot bridge {path}; {others}", place)
            later = [each for each in driver.addresses if each > first] if driver.spreads and not keyed else []
            free = [each for each in (first, *later) if each not in units or part.kind not in units[each].parts]
            if path in seen or not free:
                why = "is listed twice" if path in seen else f"is a second {part.kind} at one address"
                lists = ", ".join(f"{each} = [...]" for each in driver.addresses[:2])
                way = (
                    f"give each its own, as in {{ {lists} }}" if len(driver.addresses) > 1 else "use a device for each"
                )
                raise ConfigError(f"{path} {why}; {way}", place)
            seen.add(path)
            units.setdefault(free[0], Unit(free[0])).parts[part.kind] = part
    if len(units) > MAX_UNITS:
        raise ConfigError(f"has {len(units)} addresses, over the limit of {MAX_UNITS}; use a second port", place)
    for unit in units.values():
        if "motor" in unit.parts and driver.role == HOST:
            _choose_modes(driver, unit)
    return list(units.values())


def _choose_modes(driver: DeviceTable, unit: Unit) -> None:
    motor = unit.parts["motor"].model
    unit.mode, unit.safe_mode = _MODES[motor.mode], _SAFE_MODES[motor.safe_action]
    if unit.mode not in driver.modes and _STAND_INS.get(unit.mode) in driver.modes:
        if motor.torque_constant is None:
            raise ConfigError(
                f'is missing, and this driver needs it for mode = "{motor.mode}"; give the motor\'s, in N*m/A',
                motor.place("torque_constant"),
            )
        unit.mode = _STAND_INS[unit.mode]
    for key, mode, names in ("mode", unit.mode, _MODES), ("safe_action", unit.safe_mode, _SAFE_MODES):
        if mode not in (COAST, *driver.modes):
            has = ", ".join(name for name, each in names.items() if each in (COAST, *driver.modes))
            raise ConfigError(f'the {driver.driver} driver has no "{getattr(motor, key)}"; use {has}', motor.place(key))


def _check_real_encoder(driver: DeviceTable, part: Part) -> None:
    """A key that changes the model's reading, or another driver's, must not be passed over in silence."""
    encoder = part.model
    if not driver.verbatim:
        if encoder.wrap != "none":
            _log.warning(
                "%s: wrap applies only to the model; the real encoder's position counts whole turns", part.path
            )
        return
    geared = encoder.reduction != 1 and not encoder.simulated and encoder.side == "joint"
    for key, used in ("offset", encoder.offset != 0), ("direction", encoder.direction != 1), ("reduction", geared):
        if used:
            where = "the field's scale and offset" if isinstance(driver, Driver) else "the other program"
            raise ConfigError(
                f"would have no effect, since the {driver.driver} driver takes the joint's own values; "
                f"leave it out, and calibrate in {where}",
                encoder.place(key),
            )


def lay_out(driver: DeviceTable, used: Unit, unit: Record, bridge: Record, reads: Values, writes: Values) -> None:
    """Fill in one unit and its bridge, and add its signals."""
    for place in PLACES.split():
        bridge[f"{place}_at"] = -1
    host, verbatim = driver.role == HOST, driver.verbatim
    unit.address, unit.orientation[3] = used.address, 1.0
    unit.has_imu, unit.has_encoder, unit.has_motor = (kind in used.parts for kind in ("imu", "encoder", "motor"))
    unit.derives_velocity = host and unit.has_encoder and "velocity" not in driver.measured()
    for part in used.parts.values():
        if not host and not part.model.simulated:
            raise ConfigError(
                f"{part.path} is not on the plant, so there is nothing to emulate; give it a joint or a frame",
                driver.place("bridge"),
            )
        for port, signal in measured_signals(part).items() if part.kind in _FIELDS and not verbatim else ():
            name = _FIELDS[part.kind].get(port)
            if name and not host:
                bridge[f"{name}_at"] = reads.add(signal)
            elif name in driver.measured() or (name == "velocity" and unit.derives_velocity):
                bridge[f"{name}_at"] = writes.add(signal)

    motor, encoder = (used.parts[kind].model if kind in used.parts else None for kind in ("motor", "encoder"))
    direction = encoder.direction if encoder else 1.0
    geared = encoder if encoder and (encoder.given("reduction") or not motor) else motor
    shaft_per_joint = direction * (geared.reduction if geared else 1.0)
    bridge.zero = encoder.offset if encoder and not verbatim else 0.0
    unit.position = bridge.zero  # so a host that unwraps an angle starts within half a turn of the joint's zero
    if encoder and host:
        _check_real_encoder(driver, used.parts["encoder"])
    bridge.shaft_per_signal = direction if encoder and encoder.side == "motor" else shaft_per_joint
    if not motor or (verbatim and not host):
        return
    path = used.parts["motor"].path
    bridge.torque_scale = direction * motor.reduction
    unit.torque_constant, unit.resistance = motor.torque_constant or 0.0, motor.resistance or 0.0
    unit.torque_limit = (motor.effort_limit or math.inf) / abs(motor.reduction)
    unit.velocity_limit = (motor.speed_limit or math.inf) * abs(shaft_per_joint)
    if isinstance(driver, MotorDriver):
        for name in "position_gain", "velocity_gain", "integral_gain", "supply_voltage":
            unit[name] = getattr(driver, name)
    native = _MODES[motor.mode]
    if host:
        scale = {TORQUE: 1 / bridge.torque_scale, CURRENT: direction, VOLTAGE: direction}.get(native, shaft_per_joint)
        if used.mode != native:
            scale *= motor.torque_constant if native == CURRENT else 1 / motor.torque_constant
        bridge.mode, bridge.safe_mode, bridge.command_scale = used.mode, used.safe_mode, 1.0 if verbatim else scale
        bridge.blind_mode = BRAKE if used.safe_mode != COAST and BRAKE in driver.modes else COAST
        bridge.command_at = reads.add(Signal(f"{path}.setpoint"))
        bridge.enabled_at = reads.add(Signal(f"{path}.enabled"))
        if "torque" in driver.measured() and (motor.torque_constant or TORQUE in driver.modes):
            bridge.torque_at = writes.add(Signal(f"{path}.measured_effort"))
        return
    if native in (VELOCITY, POSITION):
        raise ConfigError(
            f'is "{motor.mode}", but the emulator closes that loop itself; use effort, current or voltage',
            motor.place("mode"),
        )
    bridge.mode, bridge.command_scale = native, bridge.torque_scale if native == TORQUE else direction
    bridge.command_at = writes.add(Signal(f"{path}.command", unit=motor.command_unit))
    if not encoder:
        bridge.position_at = reads.add(Signal(f"joint.{motor.joint}.position"))
        bridge.velocity_at = reads.add(Signal(f"joint.{motor.joint}.velocity"))
