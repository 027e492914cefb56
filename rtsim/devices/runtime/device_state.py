"""All that one device remembers from tick to tick.

It is one block of memory: a `DeviceState`, the codec's `Io`, then the codec's own state. It holds no address or
descriptor, and only the journal's events change it, so a copy of it is a checkpoint and the journal is a replay.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rtsim.devices.bridging.jumps import JumpWatch
from rtsim.devices.codec import BUFFER_BYTES, MAX_UNITS, MAX_VALUES, Io, Record
from rtsim.devices.transports.state import BusHealth
from rtsim.native.journal import BYTES, CONDITION, CONGESTION, CONNECTED, DISCONNECTED, RECEIVE, SEND, STOP
from rtsim.native.record import Bytes, Floats, Records, Words, array, fixed, formerly, record, record_in, size_of

__all__ = ["BYTES", "CONDITION", "CONGESTION", "CONNECTED", "DISCONNECTED", "RECEIVE", "SEND", "STOP"]

# Values of `device.NAME.error` that rtsim gives. A driver's own codes are positive.
UNPLUGGED = -1
BROKEN_CODEC = -2
NOT_READING = -3
"""Commands did not leave the port within the device's timeout."""
NO_LOCKSTEP_ANSWER = -4
"""A peer in lockstep has kept real motors waiting for too long."""
BUS_OFF = -5
ADAPTER_REFUSES = -6
FIRST_STALE_VALUE = -100
"""A value that real motors depend on is too old. The code counts down by its index in `required_cells`."""
UNIT_SHIFT = 32
"""On a device with several units, a unit's code carries its index + 1 above this bit."""

NEVER_S = 1e6
"""The age before the first sample."""
NEVER_NS = -(1 << 62)
"""The time of a sample that has not come."""
QUOTED_BYTES = 96

# The limits that a device may have to enforce. They index the `limit_*` fields of a Bridge.
EFFORT_LIMIT, CURRENT_LIMIT, SPEED_LIMIT = range(3)


@record
class Status:
    """The signals `device.NAME.*`, as they lie at the end of `io.outputs`."""

    age: float
    error: float
    arrival_time: float
    device_time: float
    drift: float
    frames_in: float
    frames_out: float
    bad_frames: float
    gaps: float
    timeouts: float
    reconnects: float
    reboots: float


STATUS_SIGNALS = dict.fromkeys(np.dtype(Status).names or (), "") | {"age": "s", "arrival_time": "s", "device_time": "s"}
"""The unit of each."""
BUS_SIGNALS = ("load", "errors", "transmit_errors", "receive_errors", "off")
"""The signals `bus.NAME.*`: the first fields of a BusHealth."""


@record
class Bridge:
    """How one unit's fields meet the rig's signals."""

    # Where each signal lies in io.inputs or io.outputs; -1 if the unit has none.
    gyro_at: int = fixed()
    accel_at: int = fixed()
    orientation_at: int = fixed()
    magnetic_field_at: int = fixed()
    position_at: int = fixed()
    velocity_at: int = fixed()
    torque_at: int = fixed()
    command_at: int = fixed()
    enabled_at: int = fixed()
    supply_at: int = fixed()

    # Calibration.
    mounted: bool = fixed()  # the IMU is turned within its part's frame
    mounting: Floats = array(np.float64, 4, fixed=True)  # by this quaternion
    zero: float = fixed()  # the shaft's angle is zero + shaft_per_signal * the encoder's signal
    shaft_per_signal: float = fixed()
    shaft_per_joint: float = fixed()  # without its sign
    turn: float = fixed()  # the signal wraps, within one turn from `wrap_from`; 0 if it does not
    wrap_from: float = fixed()
    torque_scale: float = fixed()  # joint effort for each N*m of the shaft
    command_scale: float = fixed()  # the device's command is command_zero + command_scale * the motor's
    command_zero: float  # a host moves it by whole turns, so that a wrapped position command does not unwind

    # A host's motor.
    armed_mode: int = fixed()
    command_size: int = fixed()  # 5 in impedance mode: position, velocity, kp, kd, effort
    safe_mode: int = fixed()  # the safe action: COAST, BRAKE, or POSITION to hold
    blind_mode: int = fixed()  # the safe action while the device is silent, and its position is not known
    blocked: bool  # the motor keeps its safe action until the gate has disabled it
    energised: bool  # it has been driven since the device was connected, and has not coasted since

    # The gate's lower and upper bound on that motor's command.
    bounds_at: Words = array(np.int64, 2, fixed=True)  # where the present ones lie in io.inputs; -1 for a constant one
    bounds_given: Floats = array(np.float64, 2, fixed=True)

    # The limits that a host has the device enforce, by EFFORT_LIMIT, CURRENT_LIMIT and SPEED_LIMIT.
    limit_at: Words = array(np.int64, 3, fixed=True)  # where the present value lies in io.inputs; -1 if it is constant
    limit_given: Floats = array(np.float64, 3, fixed=True)  # the rig file's value; infinite if there is none
    limit_as_torque: Floats = array(np.float64, 2, fixed=True)  # to the device's torque limit; 0 if it does not count
    limit_as_current: Floats = array(np.float64, 2, fixed=True)  # to its current limit
    limit_as_velocity: float = fixed()
    follows_limits: bool = fixed()  # one of them can change during a run

    # A host's encoder.
    zero_slot: int = fixed()  # where the machine keeps the zero that a run can move; 0 if there is none
    zeroings_slot: int = fixed()  # where it counts the settings of that zero; 0 if no motor relies on those
    moved_zero: float  # that zero as it was last read, which is subtracted from the signal
    turned: float  # the shaft's angle in the whole turns that a wrapped signal leaves out
    samples: int  # the unit's count of samples when its position was last published
    sampled_ns: int  # the time of that sample
    usual_interval_ns: float  # between samples, smoothed
    jumps: JumpWatch

    # An emulator's.
    model_mode: int = fixed()  # the mode in which the motor's model is commanded
    open_loop: bool = fixed()  # there are no inner loops, so the unit's target goes straight to the model
    has_position: bool = formerly("samples")  # the shaft's angle has been read once, so it can be followed over a wrap
    drive_at: int = fixed()  # where its DriveSignals lie in io.outputs
    expired_ns: int  # the host's time at which its watchdog expired; 0 once it has been fed since

    # An emulated motor controller's position, velocity and effort as it reports them, which faults may touch.
    reported_at: int = fixed()  # where the three lie in io.inputs, with its true effort after them; -1 if it has none


@record
class DeviceState:
    """What rtsim keeps about one device, beside what it shares with the codec."""

    # Set from the rig.
    streams: bool = fixed()  # the device sends at its own rate, unasked
    whole_frames: bool = fixed()  # each BYTES event is exactly one frame
    bad_frames_answer: bool = fixed()  # such a frame answers a request even if it is bad
    half_duplex: bool = fixed()
    lockstep: bool = fixed()
    reconfigurable: bool = fixed()  # a host can hold its start-up conversation again
    heard_from: bool = fixed()  # the peer is expected to send something
    step_ns: int = fixed()
    timeout_ns: int = fixed()  # the age at which the device counts as silent
    reply_timeout_ns: int = fixed()  # after which unanswered requests are forgotten
    lockstep_patience_ns: int = fixed()  # how long real motors may wait for this peer; 0 if the rig has none
    gap_ns: int = fixed()  # the silence after which an unfinished frame is noise; 0 for never
    replays_format_1: bool = fixed()  # such a log has ages in the host's time even in lockstep, and none for each value

    # Where io.inputs and io.outputs lie in the program's memory.
    memory_size: int = fixed()
    n_reads: int = fixed()
    n_writes: int = fixed()
    status_at: int = fixed()  # the index of the Status in io.outputs
    bus_health_at: int = fixed()  # the same for its bus's signals, which the first device on it writes; else -1
    read_slots: Words = array(np.int64, MAX_VALUES, fixed=True)
    write_slots: Words = array(np.int64, MAX_VALUES, fixed=True)

    # The values that must each be fresh, since real motors depend on them.
    n_required: int = fixed()
    required_cells: Words = array(np.int64, MAX_VALUES, fixed=True)
    required_units: Words = array(np.int64, MAX_VALUES, fixed=True)  # for a velocity, which may be derived; else -1

    # The connection.
    connected: bool
    connected_ns: int  # the host's time of the last connection or disconnection
    unplugged: bool  # the port is gone, rather than being configured again
    congested: bool  # the peer takes no bytes
    stalled_until_ns: int  # NOT_READING is reported until then

    bus: BusHealth  # of a shared transport

    # Bytes received.
    rx: Bytes = array(np.uint8, BUFFER_BYTES)  # those that are not yet a whole frame
    rx_size: int
    rx_ns: int  # when the last arrived
    in_noise: bool  # the last were noise, which has been counted
    heard_ns: int  # when the last good frame arrived

    # What a warning quotes.
    recent: Bytes = array(np.uint8, QUOTED_BYTES)  # the last bytes received, at its end
    fruitless_bytes: int  # received since the last sample
    fruitless_since_ns: int  # when the first of those arrived
    rejected: Bytes = array(np.uint8, QUOTED_BYTES)  # the start of the last bad frame
    rejected_size: int

    # Counters.
    bytes_in: int
    frames_in: int
    bad_frames: int
    timeouts: int
    reconnects: int
    crashes: int  # exceptions in the codec

    # Health, worked out at the start of each pass.
    age: float  # seconds
    error: int
    oldest_sample_ns: int  # the host's time of the sample that `age` counts from
    oldest_sample_tick: int  # the tick at which that sample was first seen
    sample_delay_ns: int  # how long it had been on its way, if that was longer than the timeout; else 0
    oldest_value_ns: int  # as oldest_sample_ns and its tick, for the required values
    oldest_value_tick: int
    rate: float  # samples a second, over the last window
    rate_ns: int  # when that window ended
    rate_samples: int  # the count of samples then

    # Sending.
    last_tick: int  # of the last SEND
    last_send_ns: int  # the host's time of it
    due_ns: int  # when the next cycle is, on io.clock_ns
    cycle_requests: int  # the most requests that one cycle has made
    unanswered_since_ns: int  # since when requests have gone without a good answer; 0 if they have not

    # A host's.
    urgent: bool  # what the last event put is a safe action
    restart: bool  # the device should be configured again
    healthy_ns: int  # when it was last neither silent nor in error
    known_reboots: int
    is_homed: bool = fixed()  # a joint's homing, or a saved zero, depends on its not having restarted
    suspected_reboots: int  # signs of one while a zero mattered, such as a jump, or a silence that a pause hid
    settled: bool  # it has been heard since it was connected, so a reboot now is a new one
    unblock_tick: int  # the first tick after a pause or a fault whose row is surely new; 0 if none is awaited

    # An emulator's.
    servo_tick: int  # the last tick for which its inner loops took a step

    bridges: Records[Bridge] = array(Bridge, MAX_UNITS)


IO_OFFSET = size_of(DeviceState)
STATE_OFFSET = IO_OFFSET + size_of(Io)


class DeviceMemory:
    """A device's block of memory, with its three records as Python sees them."""

    def __init__(self, data: Bytes, state: np.dtype[Any]) -> None:
        self.data = data
        self.address: int = data.ctypes.data
        self.core = record_in(data, DeviceState)
        self.io = record_in(data[IO_OFFSET:], Io)
        self.state: Record = data[STATE_OFFSET:].view(state).view(np.recarray)[0]
