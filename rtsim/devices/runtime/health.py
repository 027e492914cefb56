"""A device's age, error and rate, and the signals that show them. Both roles work these out at the start of a pass."""

from __future__ import annotations

import math

from rtsim.devices.codec import Io
from rtsim.devices.runtime.device_state import (
    ADAPTER_REFUSES,
    BROKEN_CODEC,
    BUS_OFF,
    BUS_SIGNALS,
    FIRST_STALE_VALUE,
    NEVER_NS,
    NEVER_S,
    NO_LOCKSTEP_ANSWER,
    NOT_READING,
    UNPLUGGED,
    DeviceState,
    Status,
)
from rtsim.devices.transports.state import BusHealth
from rtsim.native.intrinsics import address_of, copy_bytes
from rtsim.native.kernel import kernel
from rtsim.native.record import Floats, address_of_record, record_at, size_of

_RATE_WINDOW_NS = 500_000_000
_BUS_SIGNAL_BYTES, _BUS_HEALTH_BYTES = 8 * len(BUS_SIGNALS), size_of(BusHealth)


@kernel
def take_bus_health(device: DeviceState, address: int, size: int) -> None:
    copy_bytes(address_of_record(device.bus), address, min(size, _BUS_HEALTH_BYTES))


@kernel
def last_delivery(device: DeviceState, io: Io) -> tuple[int, int]:
    """For a device whose units take no samples: the host's time of its last news, and how many there have been."""
    if io.deliveries:
        return io.delivered_ns, io.deliveries
    if device.heard_from:
        return device.heard_ns if device.frames_in else NEVER_NS, device.frames_in
    return io.now_ns if device.connected else NEVER_NS, 0  # it only listens, so it is as fresh as its connection


@kernel
def _age_ns(device: DeviceState, io: Io, tick: int, sample_ns: int, sample_tick: int) -> int:
    """In lockstep an age counts simulated time, which stands still while the peer is waited for."""
    if device.lockstep and sample_ns != NEVER_NS and not device.replays_format_1:
        return (tick - sample_tick) * device.step_ns
    return max(io.now_ns - sample_ns, 0)


@kernel
def update_age(device: DeviceState, io: Io, tick: int, oldest_sample_ns: int) -> None:
    if oldest_sample_ns != device.oldest_sample_ns:
        device.oldest_sample_ns, device.oldest_sample_tick = oldest_sample_ns, tick
        if oldest_sample_ns != NEVER_NS:
            device.fruitless_bytes = 0
        # An answer that lay unread while the PC stalled is as old as its request, however lately it was read.
        is_late = io.slowest_answer_ns > device.timeout_ns and not device.lockstep and not device.replays_format_1
        device.sample_delay_ns, io.slowest_answer_ns = io.slowest_answer_ns if is_late else 0, 0
    age_ns = _age_ns(device, io, tick, oldest_sample_ns, device.oldest_sample_tick) + device.sample_delay_ns
    device.age = min(age_ns / 1e9, NEVER_S)


@kernel
def is_heard(device: DeviceState) -> bool:
    """Whether the device is connected and not silent."""
    if device.lockstep and device.replays_format_1:
        return device.connected
    return device.connected and device.age * 1e9 <= device.timeout_ns


@kernel
def _stale_value_error(device: DeviceState, io: Io, tick: int) -> int:
    """The error for the oldest required value, if that is past the timeout while the device goes on sending."""
    oldest_ns, oldest = io.now_ns, 0
    for index in range(device.n_required):
        unit = device.required_units[index]
        if unit >= 0 and io.units[unit].derives_velocity:
            continue  # the position that it comes from is required too
        set_ns = io.cell_set_ns[device.required_cells[index]] or NEVER_NS
        if set_ns < oldest_ns:
            oldest_ns, oldest = set_ns, index
    if oldest_ns != device.oldest_value_ns:
        device.oldest_value_ns, device.oldest_value_tick = oldest_ns, tick
    if is_heard(device) and _age_ns(device, io, tick, oldest_ns, device.oldest_value_tick) > device.timeout_ns:
        return FIRST_STALE_VALUE - oldest
    return 0


@kernel
def keeps_motors_waiting(device: DeviceState, now_ns: int) -> bool:
    """Whether a peer in lockstep has left a request unanswered for longer than real motors can wait."""
    if not device.lockstep_patience_ns or not device.unanswered_since_ns:
        return False
    return now_ns - device.unanswered_since_ns > device.lockstep_patience_ns


@kernel
def update_error(device: DeviceState, io: Io, tick: int, reported: int) -> None:
    """Set the device's error. Trouble with the link comes before what the device has `reported` over it."""
    if device.unplugged:
        device.error = UNPLUGGED
    elif device.crashes:
        device.error = BROKEN_CODEC
    elif device.bus.off:
        device.error = BUS_OFF
    elif io.now_ns < device.stalled_until_ns:
        device.error = NOT_READING
    elif device.bus.refusing and is_heard(device):  # a silent device is the likelier cause of a refusal
        device.error = ADAPTER_REFUSES
    elif reported or device.replays_format_1:
        device.error = reported
    elif keeps_motors_waiting(device, io.now_ns):
        device.error = NO_LOCKSTEP_ANSWER
    elif device.n_required:
        device.error = _stale_value_error(device, io, tick)
    else:
        device.error = 0


@kernel
def update_rate(device: DeviceState, io: Io, samples: int) -> None:
    if io.now_ns - device.rate_ns >= _RATE_WINDOW_NS:
        device.rate = max(samples - device.rate_samples, 0) * 1e9 / (io.now_ns - device.rate_ns)
        device.rate_ns, device.rate_samples = io.now_ns, samples


@kernel
def write_signals(device: DeviceState, io: Io, tick: int, device_time_ns: int, memory: Floats) -> None:
    """Fill in the status, and copy `io.outputs` to the program. Only finite values reach it."""
    status = record_at(address_of(io.outputs) + 8 * device.status_at, Status)
    status.age, status.error = device.age, device.error
    rig_time_ns = io.clock_ns + (tick - device.last_tick) * device.step_ns
    status.arrival_time = 0.0 if device.age == NEVER_S else rig_time_ns / 1e9 - device.age
    status.device_time, status.drift = device_time_ns / 1e9, io.drift
    status.frames_in, status.frames_out = device.frames_in, io.frames_out
    status.bad_frames, status.gaps = device.bad_frames, io.gaps
    status.timeouts, status.reconnects = device.timeouts, device.reconnects
    status.reboots = io.reboots + device.suspected_reboots
    if device.bus_health_at >= 0:
        copy_bytes(address_of(io.outputs) + 8 * device.bus_health_at, address_of_record(device.bus), _BUS_SIGNAL_BYTES)
    for k in range(device.n_writes):
        if math.isfinite(io.outputs[k]):
            memory[device.write_slots[k]] = io.outputs[k]
