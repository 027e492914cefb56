"""Works out a unit's signals and its `Bridge` from its parts: zero offset, direction, gears, wrapping and mounting."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from rtsim.devices import rotations
from rtsim.devices.bridging.drive_state import drive_signals
from rtsim.devices.bridging.nodes import MODES
from rtsim.devices.codec import BRAKE, COAST, CURRENT, IMPEDANCE, POSITION, TORQUE, VELOCITY, VOLTAGE, UnitIo
from rtsim.devices.driver import HOST, DeviceTable, MotorController, Part, Unit
from rtsim.devices.runtime.device_state import Bridge
from rtsim.params.errors import ConfigError
from rtsim.systems.signal import Signal

UNIT_FIELDS = {
    "imu": {"gyro": "gyro", "accel": "accel", "orientation": "orientation", "mag": "magnetic_field"},
    "encoder": {"position": "position", "velocity": "velocity"},
}
"""For each kind of sensor that passes through a unit, the unit's field for each of its ports."""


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


def reports_of(used: Unit) -> dict[str, str]:
    """The signals that an emulated motor controller reports, each with the signal that it is but for faults."""
    motor, encoder = used.parts["motor"], used.parts.get("encoder")
    shaft = encoder.path if encoder else f"joint.{motor.model.joint}"
    true = {"position": f"{shaft}.position", "velocity": f"{shaft}.velocity", "effort": f"{motor.path}.drive.effort"}
    return {f"{motor.path}.reported.{port}": signal for port, signal in true.items()}


def is_geared(used: Unit) -> bool:
    """Whether the unit's encoder names a shaft other than the joint."""
    return "encoder" in used.parts and bool(used.parts["encoder"].model.given("reduction"))


def drive_uses_encoder(motor: Any) -> bool:
    """Whether a motor's drive closes a loop on the encoder at its address, to follow a command or to stop."""
    return motor.mode in ("velocity", "position", "impedance") or motor.safe_action != "coast"


def lay_out(driver: DeviceTable, used: Unit, unit: UnitIo, bridge: Bridge, reads: Values, writes: Values) -> None:
    """Fill in one unit and its bridge, and add its signals."""
    bridge.gyro_at = bridge.accel_at = bridge.orientation_at = bridge.magnetic_field_at = -1
    bridge.position_at = bridge.velocity_at = bridge.torque_at = bridge.command_at = bridge.enabled_at = -1
    bridge.reported_at = -1
    bridge.supply_at, bridge.limit_at[:], bridge.limit_given[:] = -1, -1, math.inf
    bridge.bounds_at[:], bridge.bounds_given[:] = -1, (-math.inf, math.inf)
    unit.address, unit.orientation[3] = used.address, 1.0
    unit.has_imu, unit.has_encoder, unit.has_motor = (kind in used.parts for kind in ("imu", "encoder", "motor"))
    _add_sensors(driver, used, unit, bridge, writes if driver.role == HOST else reads)

    imu, encoder, motor = (used.parts[k].model if k in used.parts else None for k in ("imu", "encoder", "motor"))
    if imu and imu.mounting is not None:
        bridge.mounted, bridge.mounting[:] = True, rotations.from_euler(*map(float, imu.mounting))
    if isinstance(driver, MotorController):
        unit.supply_voltage = driver.supply_voltage
    direction = encoder.direction if encoder else motor.direction if motor else 1.0
    rotor_per_joint = motor.reduction if motor and (is_geared(used) or not driver.generic) else 1.0
    shaft_per_joint = direction * (encoder.reduction if encoder and is_geared(used) else rotor_per_joint)
    bridge.shaft_per_signal = direction if encoder and encoder.side == "motor" else shaft_per_joint
    if encoder:
        unit.position = bridge.zero = encoder.offset  # a host that unwraps an angle starts within half a turn of this
        if encoder.wrap != "none" and (driver.role == HOST or not driver.generic):
            bridge.turn, bridge.wrap_from = math.tau, -math.pi if encoder.wrap == "signed" else 0.0
    if motor:
        if encoder and motor.direction < 0 and drive_uses_encoder(motor):
            way_out = "reverse both with the encoder's direction, or mend the drive"
            raise ConfigError(
                f"would set it against the encoder that its drive uses; {way_out}", motor.place("direction")
            )
        pushes = direction * motor.direction if encoder else direction
        mode, bridge.torque_scale = MODES[motor.mode], pushes * rotor_per_joint
        bridge.shaft_per_joint = abs(shaft_per_joint)
        scales = {TORQUE: 1 / bridge.torque_scale, CURRENT: pushes, VOLTAGE: pushes}
        bridge.command_scale = scales.get(mode, shaft_per_joint)
        bridge.command_zero = bridge.zero if mode in (POSITION, IMPEDANCE) else 0.0
        _describe_motor(driver, motor, unit, shaft_per_joint)
        (_add_real_motor if driver.role == HOST else _add_emulated_motor)(driver, used, unit, bridge, reads, writes)


def _add_sensors(driver: DeviceTable, used: Unit, unit: UnitIo, bridge: Bridge, values: Values) -> None:
    host, measured = driver.role == HOST, driver.measured(used)
    unit.derives_velocity = host and "position" in measured and "velocity" not in measured
    for part in used.parts.values():
        if not host and not part.model.simulated:
            raise ConfigError(
                f"{part.path} is not on the plant, so there is nothing to emulate; give it a joint or a frame",
                driver.place("bridge"),
            )
        for port, name in UNIT_FIELDS.get(part.kind, {}).items():
            if not host or name in measured or (name == "velocity" and unit.derives_velocity):
                setattr(bridge, f"{name}_at", values.add(measured_signals(part)[port]))


def _describe_motor(driver: DeviceTable, motor: Any, unit: UnitIo, shaft_per_joint: float) -> None:
    unit.torque_constant, unit.resistance = motor.torque_constant or 0.0, motor.resistance or 0.0
    unit.torque_limit = (motor.effort_limit or math.inf) / motor.reduction
    unit.current_limit, unit.lowest_target, unit.highest_target = math.inf, -math.inf, math.inf
    unit.velocity_limit = (motor.speed_limit or math.inf) * abs(shaft_per_joint)
    if isinstance(driver, MotorController):
        unit.position_gain, unit.velocity_gain = driver.position_gain, driver.velocity_gain
        unit.integral_gain = driver.integral_gain


def _add_real_motor(
    driver: DeviceTable, used: Unit, unit: UnitIo, bridge: Bridge, reads: Values, writes: Values
) -> None:
    path, motor = used.parts["motor"].path, used.parts["motor"].model
    if used.mode != MODES[motor.mode]:
        bridge.command_scale *= motor.torque_constant if used.mode == TORQUE else 1 / motor.torque_constant
    bridge.armed_mode, bridge.safe_mode = used.mode, used.safe_mode
    bridge.blind_mode = BRAKE if used.safe_mode != COAST and BRAKE in driver.modes else COAST
    bridge.command_size = 5 if used.mode == IMPEDANCE else 1
    bridge.command_at = reads.add(Signal(f"{path}.setpoint", int(bridge.command_size)))
    bridge.enabled_at = reads.add(Signal(f"{path}.enabled"))
    if "torque" in driver.measured(used) and (motor.torque_constant or TORQUE in driver.modes):
        bridge.torque_at = writes.add(Signal(f"{path}.measured_effort"))


def _add_emulated_motor(
    driver: DeviceTable, used: Unit, unit: UnitIo, bridge: Bridge, reads: Values, writes: Values
) -> None:
    path, motor = used.parts["motor"].path, used.parts["motor"].model
    bridge.command_at = writes.add(Signal(f"{path}.command", unit=motor.command_unit))
    bridge.drive_at = writes.size
    writes.signals += drive_signals(path)
    bridge.model_mode = MODES[motor.mode]
    if motor.supply_signal and isinstance(driver, MotorController):
        bridge.supply_at = reads.add(Signal(motor.supply_signal, unit="V"))
    if driver.generic:
        bridge.open_loop, unit.target = True, bridge.command_zero
    elif bridge.model_mode in (VELOCITY, POSITION, IMPEDANCE):
        raise ConfigError(
            f'is "{motor.mode}", but the emulator closes that loop itself; give mode = "effort" (or current or '
            "voltage), and command = false in place of any command",
            motor.place("mode"),
        )
    elif not unit.has_encoder:
        bridge.position_at = reads.add(Signal(f"joint.{motor.joint}.position"))
        bridge.velocity_at = reads.add(Signal(f"joint.{motor.joint}.velocity"))
    if isinstance(driver, MotorController) and not driver.generic:
        effort = Signal(f"{path}.drive.effort", unit=motor.joint_unit("N*m|N"))
        bridge.torque_at, bridge.reported_at = writes.add(effort), reads.size
        reads.signals += [*map(Signal, reports_of(used)), effort]
