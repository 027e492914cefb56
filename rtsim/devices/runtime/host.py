"""A host's state machine: what each event does to a real device. There is no system call and no clock here.

Rules kept:
- A motor gets the rig's command only while the gate enables it and its device is heard and free of errors. At all other
  times it gets its safe action.
- A safe action is put at once, whatever the rate, the backlog or the lateness.
- A motor that lost its command for any reason stays safe until the gate has disabled it, so it cannot restart unasked.
- Only a few cycles go unanswered, then one for each reply timeout, so no backlog of commands can build up.
"""

from __future__ import annotations

import math

import numpy as np

from rtsim.devices.bridging import host_side, jumps
from rtsim.devices.codec import COAST, PAUSED, POSITION, RUNNING, Io
from rtsim.devices.runtime import cycles, health, receiving
from rtsim.devices.runtime.device_state import IO_OFFSET, NEVER_NS, STATE_OFFSET, UNIT_SHIFT, DeviceState
from rtsim.devices.runtime.receiving import BoundCodec
from rtsim.native import journal
from rtsim.native.intrinsics import view
from rtsim.native.kernel import CFunction, kernel
from rtsim.native.record import Floats, record_at

_RESTART_NS = 1_000_000_000
"""A device is configured again after this much silence or error."""
_STALL_SHOWN_NS = 500_000_000
"""How long NOT_READING is reported: long enough to be seen in the status, and too short to bring on a restart."""


@kernel
def _oldest_sample(device: DeviceState, io: Io) -> tuple[int, int]:
    """The host's time of the last sample of the unit that was heard longest ago, and a count of samples."""
    oldest_ns, samples, has_sensors, has_motors = io.now_ns, 0, False, False
    for index in range(io.n_units):
        unit = io.units[index]
        if unit.samples or unit.has_imu or unit.has_encoder:
            oldest_ns = min(oldest_ns, unit.sampled_ns if unit.samples else NEVER_NS)
            samples, has_sensors = unit.samples, True
        if unit.has_motor:
            has_motors = True
    if has_sensors:
        return oldest_ns, samples
    # A controller that measures nothing for the rig must still answer what it is asked, before its motors are armed.
    may_be_asked = device.cycle_requests > 0 or io.frames_out == 0
    if has_motors and may_be_asked and not device.heard_from and not device.replays_format_1:
        return device.heard_ns if device.frames_in else NEVER_NS, device.frames_in
    return health.last_delivery(device, io)


@kernel
def _reported_error(io: Io) -> int:
    """The device's own error, or else that of its first unit that has one."""
    if io.error:
        return io.error
    for index in range(io.n_units):
        code = io.units[index].error
        if code:
            return code + ((index + 1) << UNIT_SHIFT) if io.n_units > 1 else code
    return 0


@kernel
def _decide_on_restart(device: DeviceState, io: Io) -> None:
    """Decide whether to configure the device again. That lets go of its motors, so a held one waits for a reset."""
    holding = False
    for index in range(io.n_units):
        if device.bridges[index].energised:
            holding = True
    if (device.lockstep or health.is_heard(device)) and not device.error:
        device.healthy_ns = io.now_ns
    stuck = io.now_ns - device.healthy_ns > _RESTART_NS and (io.condition == RUNNING or not holding)
    rebooted = device.settled and io.reboots != device.known_reboots
    device.restart = stuck or rebooted
    device.known_reboots, device.settled = io.reboots, device.heard_ns >= device.connected_ns


@kernel
def _has_a_zero(device: DeviceState, io: Io, memory: Floats) -> bool:
    """Whether the rig relies on a zero that the device would lose by restarting."""
    for index in range(io.n_units):
        slot = device.bridges[index].zeroings_slot
        if slot and memory[slot]:
            return True
    return device.is_homed


@kernel
def _look_for_jumps(device: DeviceState, io: Io) -> None:
    """An encoder whose count has jumped is a sign of a restart. A motor that it holds must not follow the jump."""
    for index in range(io.n_units):
        unit, watch = io.units[index], device.bridges[index].jumps
        if not watch.margin or not unit.samples:
            continue
        counts_afresh = io.reboots != watch.reboots and unit.samples != watch.samples
        if jumps.has_jumped(io, unit, watch, device.timeout_ns):
            io.may_have_rebooted, counts_afresh = 1, True
        if counts_afresh and unit.mode == POSITION and not unit.enabled:
            unit.target = unit.position


@kernel
def _receive(device: DeviceState, io: Io, codec: BoundCodec, tick: int, memory: Floats) -> None:
    """The start of a pass: judge the device's health, and give the rig its measurements."""
    receiving.give_up_on_late_bytes(device, io, codec)
    oldest_ns, samples = _oldest_sample(device, io)
    was_heard = health.is_heard(device)
    health.update_age(device, io, tick, oldest_ns)
    if io.condition == PAUSED and was_heard and not health.is_heard(device):  # no model sees its age now
        io.may_have_rebooted = 1
    _look_for_jumps(device, io)
    if io.may_have_rebooted and _has_a_zero(device, io, memory):
        device.suspected_reboots += 1
    io.may_have_rebooted = 0
    health.update_error(device, io, tick, _reported_error(io))
    health.update_rate(device, io, samples if device.heard_from else io.frames_out)
    if device.connected and device.reconfigurable:
        _decide_on_restart(device, io)
    for index in range(io.n_units):
        unit, bridge = io.units[index], device.bridges[index]
        if bridge.zero_slot and memory[bridge.zero_slot] != bridge.moved_zero:
            host_side.move_zero(io, bridge, memory[bridge.zero_slot])
        if unit.samples:
            host_side.publish_measurements(io, unit, bridge, device.lockstep)
    health.write_signals(device, io, tick, io.device_ns, memory)


@kernel
def _read_signals(device: DeviceState, io: Io, memory: Floats) -> None:
    """Copy the rig's values to `io.inputs`. A command that is not finite makes its motor safe."""
    for k in range(device.n_reads):
        value = memory[device.read_slots[k]]
        if math.isfinite(value):
            io.inputs[k] = value
            continue
        for index in range(io.n_units):
            bridge = device.bridges[index]
            if bridge.command_at <= k < bridge.command_at + bridge.command_size:
                bridge.blocked = True


@kernel
def _send(device: DeviceState, io: Io, codec: BoundCodec, tick: int, on_time: bool, memory: Floats) -> None:
    """The end of a pass: take the gate's commands, and put a cycle if one is due or a motor must be made safe."""
    cycles.advance_clock(device, io, tick)
    if 0 < device.unblock_tick <= tick:
        device.unblock_tick = 0
        for index in range(io.n_units):
            device.bridges[index].blocked = False
    _read_signals(device, io, memory)

    heard, running = health.is_heard(device), cycles.is_running(device, io)
    healthy = heard and not device.error
    for index in range(io.n_units):
        unit, bridge = io.units[index], device.bridges[index]
        if bridge.command_at >= 0 and host_side.take_command(io, unit, bridge, heard, healthy, running):
            device.urgent = True

    # A tick that is catching up sends nothing, so the device gets no burst. In lockstep no tick is late.
    timely = io.condition != PAUSED if device.lockstep else on_time
    due = timely and cycles.may_ask(device, io) and cycles.is_due(device, io)
    if not device.connected or not (due or device.urgent):
        cycles.skip_sending(device, io)
        return
    cycles.encode(device, io, codec)
    if due:
        device.due_ns += io.period_ns
    cycles.end_sending(device, io)


@kernel
def _let_go_of_motors(device: DeviceState, io: Io) -> None:
    """After a change of connection nothing is known of the device, and its start-up leaves its motors off."""
    device.restart = device.settled = False
    device.healthy_ns = io.now_ns
    device.in_noise = True  # a stream is joined in the middle of a frame, which is no fault of the device's
    for index in range(io.n_units):
        unit, bridge = io.units[index], device.bridges[index]
        if unit.enabled:
            bridge.blocked = True
        unit.enabled, bridge.energised = 0, False
        unit.mode = unit.previous_mode = COAST
        unit.target = 0.0
        if device.connected:
            unit.error = io.error = 0


@kernel
def _note_stop(device: DeviceState, io: Io) -> None:
    """The stop frames have been sent, outside the codec."""
    device.unblock_tick = 0
    for index in range(io.n_units):
        unit, bridge = io.units[index], device.bridges[index]
        if unit.enabled:
            bridge.blocked = True
        if bridge.safe_mode != COAST and health.is_heard(device):
            unit.previous_mode = COAST  # they may have switched it off, so a hold must enable it again


def _apply(
    base: int, entry: int, memory: int, kind: int, tick: int, now_ns: int, value: int, payload: int, size: int
) -> int:
    """Apply one of the journal's events to the device at `base`. Returns how many bytes it put in `io.out`."""
    device, io = record_at(base, DeviceState), record_at(base + IO_OFFSET, Io)
    codec = BoundCodec(entry, base + IO_OFFSET, base + STATE_OFFSET)
    io.now_ns = max(io.now_ns, now_ns)
    io.out_size = io.overflowed = 0
    device.urgent = False
    if kind == journal.BYTES:
        receiving.take_bytes(device, io, codec, payload, size)
    elif kind == journal.RECEIVE:
        _receive(device, io, codec, tick, view(memory, device.memory_size, np.float64))
    elif kind == journal.SEND:
        _send(device, io, codec, tick, value != 0, view(memory, device.memory_size, np.float64))
    elif kind == journal.CONNECTED:
        cycles.connect(device, io, codec, value != 0, payload, size)
        _let_go_of_motors(device, io)
    elif kind == journal.DISCONNECTED:
        cycles.disconnect(device, io, value != 0)
        _let_go_of_motors(device, io)
    elif kind == journal.BUS:
        health.take_bus_health(device, payload, size)
    elif kind == journal.CONGESTION:
        device.congested = value != 0
    elif kind == journal.STALL:
        device.stalled_until_ns = io.now_ns + max(_STALL_SHOWN_NS, 2 * device.step_ns)
        _note_stop(device, io)
    elif kind == journal.CONDITION:
        io.condition = value
        device.unblock_tick = device.last_tick + 1 if value == RUNNING else 0
    elif kind == journal.STOP:
        _note_stop(device, io)
    return 0 if io.overflowed else io.out_size


apply = CFunction(_apply)
