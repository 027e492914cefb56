"""Kernels between the rig's signals and a unit's fields: calibration, safe actions and an emulator's inner loops."""

from __future__ import annotations

from rtsim.devices import rotations
from rtsim.devices.codec import BRAKE, COAST, CURRENT, POSITION, TORQUE, VOLTAGE, Floats, Record
from rtsim.native.kernel import kernel

_INTEGRAL_LEAK = 0.99
"""For each tick in saturation."""


@kernel
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def _turn(core: Record, sense: float, source: Floats, start: int, target: Floats, at: int) -> None:
    """Copy a vector from the sensor's axes to the part's (sense 1), or back (-1)."""
    vector = source[start], source[start + 1], source[start + 2]
    if core.mounted:
        q = core.mounting
        vector = rotations.rotate((q[0], q[1], q[2], sense * q[3]), vector)
    target[at], target[at + 1], target[at + 2] = vector


@kernel
def _turn_attitude(core: Record, sense: float, source: Floats, start: int, target: Floats, at: int) -> None:
    m = core.mounting
    q = source[start], source[start + 1], source[start + 2], source[start + 3]
    if core.mounted:
        q = rotations.multiply(q, (-sense * m[0], -sense * m[1], -sense * m[2], m[3]))
    target[at], target[at + 1], target[at + 2], target[at + 3] = q


@kernel
def publish_measurements(core: Record, io: Record, unit: Record, bridge: Record) -> None:
    """A host's measurements become signals."""
    values = io.outputs[:]
    for at, vector in (
        (bridge.gyro_at, unit.gyro[:]),
        (bridge.accel_at, unit.accel[:]),
        (bridge.magnetic_field_at, unit.magnetic_field[:]),
    ):
        if at >= 0:
            _turn(core, 1.0, vector, 0, values, at)
    if bridge.orientation_at >= 0:
        _turn_attitude(core, 1.0, unit.orientation[:], 0, values, bridge.orientation_at)
    if bridge.position_at >= 0:
        values[bridge.position_at] = (unit.position - bridge.zero) / bridge.shaft_per_signal
    if bridge.velocity_at >= 0:
        values[bridge.velocity_at] = unit.velocity / bridge.shaft_per_signal
    if bridge.torque_at >= 0:
        values[bridge.torque_at] = unit.torque * bridge.torque_scale


@kernel
def take_measurements(core: Record, io: Record, unit: Record, bridge: Record) -> None:
    """Signals become an emulator's measurements. A plant that is paused or faulted is at rest."""
    values = io.inputs[:]
    for at, vector in (
        (bridge.gyro_at, unit.gyro[:]),
        (bridge.accel_at, unit.accel[:]),
        (bridge.magnetic_field_at, unit.magnetic_field[:]),
    ):
        if at >= 0:
            _turn(core, -1.0, values, at, vector, 0)
    if bridge.orientation_at >= 0:
        _turn_attitude(core, -1.0, values, bridge.orientation_at, unit.orientation[:], 0)
    if bridge.position_at >= 0:
        unit.position = bridge.zero + values[bridge.position_at] * bridge.shaft_per_signal
    if bridge.velocity_at >= 0:
        unit.velocity = values[bridge.velocity_at] * bridge.shaft_per_signal


@kernel
def come_to_rest(unit: Record) -> None:
    unit.velocity = unit.gyro[0] = unit.gyro[1] = unit.gyro[2] = 0.0


@kernel
def take_command(io: Record, unit: Record, bridge: Record, heard: bool, healthy: bool, running: bool) -> bool:
    """Set a host motor's mode and target from the gate. True if it has just been made safer.

    Only a motor that has been driven is braked or held, and only while it reports no error. Otherwise it coasts.
    """
    wanted = io.inputs[bridge.enabled_at] == 1.0
    target = io.inputs[bridge.command_at] * bridge.command_scale + (bridge.zero if bridge.mode == POSITION else 0.0)
    was_enabled, was_mode = unit.enabled, unit.mode
    if not wanted:
        bridge.blocked = 0
    elif was_enabled and not healthy:
        bridge.blocked = 1
    unit.enabled = wanted and healthy and not bridge.blocked and running and abs(target) < 1e300
    if unit.enabled:
        unit.mode, unit.target, bridge.energised = bridge.mode, target, 1
        return False
    if unit.error or io.error or not bridge.energised:
        unit.mode, unit.target, bridge.energised = COAST, 0.0, 0
    elif was_enabled:
        unit.mode = bridge.safe_mode if heard else bridge.blind_mode
        unit.target, bridge.energised = unit.position if unit.mode == POSITION else 0.0, unit.mode != COAST
    return bool(was_enabled or unit.mode != was_mode)


@kernel
def _loop_torque(unit: Record, dt: float) -> float:
    """Position feeds velocity, and velocity feeds torque, as in most servo drives."""
    speed = unit.target
    if unit.mode == POSITION:
        speed = unit.position_gain * (unit.target - unit.position) + unit.feed_velocity
    error = _clip(speed, unit.velocity_limit) - unit.velocity
    torque = unit.velocity_gain * error + unit.integral + unit.feed_torque
    if abs(torque) < unit.torque_limit:
        unit.integral += unit.integral_gain * error * dt
    elif dt:
        unit.integral *= _INTEGRAL_LEAK
    return float(torque)


@kernel
def run_servo(io: Record, unit: Record, bridge: Record, dt: float) -> None:
    """One step of an emulated motor controller, which ends in the motor model's command."""
    if unit.watchdog_ns and io.now_ns - unit.fed_ns > unit.watchdog_ns and not unit.expired:
        unit.expired, unit.mode = 1, unit.expiry_mode
        unit.target = unit.integral = unit.feed_velocity = unit.feed_torque = 0.0
    back_emf = unit.torque_constant * unit.velocity
    if unit.mode == COAST:
        torque = 0.0
    elif unit.mode == BRAKE:
        torque = _clip(-unit.velocity_gain * unit.velocity, abs(unit.target) if unit.target else unit.torque_limit)
    elif unit.mode == VOLTAGE:
        torque = unit.torque_constant * (_clip(unit.target, unit.supply_voltage) - back_emf) / unit.resistance
    elif unit.mode == TORQUE or unit.mode == CURRENT:
        torque = unit.target * (unit.torque_constant if unit.mode == CURRENT else 1.0)
        if unit.governed:
            damping = unit.velocity_gain * unit.velocity
            torque = _clip(torque + damping, unit.velocity_gain * unit.velocity_limit) - damping
    else:
        torque = _loop_torque(unit, dt)
    torque = _clip(torque, unit.torque_limit)
    unit.torque = effort = torque if abs(torque) < 1e300 else 0.0
    if bridge.mode != TORQUE:
        effort /= unit.torque_constant
    if bridge.mode == VOLTAGE:
        effort = _clip(effort * unit.resistance + back_emf, unit.supply_voltage)
    io.outputs[bridge.command_at] = effort * bridge.command_scale
