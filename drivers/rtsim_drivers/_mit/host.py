"""What a host does with each drive, whatever the frames look like: one frame in each cycle, and one answer to it.

Rules kept:
- A drive that is to coast gets the disable frame, which is also how it is polled.
- A drive is enabled only once it has answered a neutral command, and has shown that it still has its settings.
- A drive that switched itself off is not enabled again until its motor has been disarmed.
- No stiffness goes out near or past the end of the position range. There the position in a reply wraps, and makers do
  not say whether the one that the drive compares with the target does.
"""

from __future__ import annotations

import math

import numpy as np

from rtsim.devices.codec import BRAKE, COAST, IMPEDANCE, MAX_UNITS, POSITION, TORQUE, VELOCITY, Io, UnitIo
from rtsim.devices.exchange import answered, expect, sampled, unwrap
from rtsim.native.kernel import kernel
from rtsim.native.record import Records, Words, array, fixed, record
from rtsim_drivers._mit.fields import TOP_16, Codes, Ranges, code_within, gain_code, value_of

OFF, PREPARING, ENABLING, DRIVING = range(4)
"""A drive's stage."""
SEND_DISABLE, SEND_CLEAR, SEND_READ, SEND_ENABLE, SEND_COMMAND = range(5)
"""From `next_frame`. SEND_READ asks for `register_to_check`, and SEND_COMMAND sends the drive's `command`."""
STOPPED, RUNNING, TIMED_OUT, UNTOLD = range(4)
"""What a reply says of its drive."""

SWITCHED_OFF, NOT_ENABLED, SETTINGS_LOST, SHAFT_OUT_OF_RANGE, TARGET_OUT_OF_RANGE, SATURATED = range(0x1000, 0x1006)
ERRORS = {
    SWITCHED_OFF: "the drive switched itself off, as it does when its watchdog expires or it restarts; "
    "check its power and the bus, or raise this device's watchdog",
    NOT_ENABLED: "the drive would not be enabled; check its supply, and look for a fault with its maker's tool",
    SETTINGS_LOST: "the drive has lost its watchdog or its mode, so it has restarted; check its power, and arm again",
    SHAFT_OUT_OF_RANGE: "the shaft is at or past the end of the drive's position range, where a stiffness could make "
    "it jump; turn it back, or use no stiffness",
    TARGET_OUT_OF_RANGE: "the position wanted is outside the drive's position range; limit the command, or set the "
    "drive's zero nearer to the joint's travel",
    SATURATED: "the shaft has turned past the end of the drive's position range, and the drive no longer says where "
    "it is; turn it back",
}
"""The errors that a host finds itself. A drive's own have lower codes."""

_ERROR_SHOWN_NS = 200_000_000
"""Long enough to be seen in the status, and too short to bring on a restart of the device."""
_ENABLING_NS, _ENABLING_CYCLES = 200_000_000, 10
"""The patience with a drive that is being enabled. It takes five cycles, or four round trips if those are longer."""
_END_MARGIN, _LATENCY_S = 0.1, 0.01
"""Stiffness ends this many radians short of the range, plus the travel in a cycle and a USB adapter's round trip."""
_MOST_UNSEEN_TRAVEL = 0.05
"""In rad, by the velocity, while the position stays at its last code. That is over a hundred codes."""
_START_TOLERANCE = 1.0
"""In rad: how far a shaft may have moved between the start-up conversation and the first reply."""
_LONGEST_PREDICTION_S = 1.0
"""Over a longer silence the velocity says little about how far a shaft has turned."""


@record
class HostedDrive:
    """What a host knows of one drive."""

    # From the rig and the start-up conversation.
    ranges: Ranges
    reply_id: int  # the identifier of its replies, where the protocol leaves that open
    reports_errors: int = fixed()  # `mit` only: the last byte of a reply is an error code
    n_settings: int  # those that a restart would lose, which are read again at each arming
    registers: Words = array(np.int64, 2)  # where they are
    settings: Words = array(np.int64, 2)  # what they must be
    has_start_position: int  # 1 until the first reply, if its position was read with the whole turns
    start_position: float  # rad

    # Enabling.
    stage: int
    armed_ns: int  # the host's time at which it left OFF
    last_sent: int  # one of SEND_*
    n_checked: int  # of the settings, at this arming
    n_waiting: int  # frames that it has not answered
    n_earlier: int  # of those, the ones that were sent before the frame that must now be confirmed
    confirmed: int  # 1 once that frame has been answered
    status: int  # by its last reply: STOPPED, RUNNING, TIMED_OUT or UNTOLD

    # Errors.
    error: int  # kept until the drive is off and `error_until_ns` has passed
    error_until_ns: int
    needs_clearing: int  # 1 if its last reply showed a fault or a timeout
    clear_from_ns: int  # the host's time from which that may be tried
    unseen_travel: float  # rad, by the velocity, since the position reached an end of its range

    command: Codes
    was_clamped: int  # 1 once a gain, a velocity or a torque has been wanted beyond its range


@record
class HostState:
    """The state of a host's codec."""

    flags: int = fixed()  # of every frame: 0, or FD | FAST
    stiffness: float = fixed()  # N*m/rad, to reach or hold a position
    damping: float = fixed()  # N*m*s/rad, for that, for a velocity and for braking
    drives: Records[HostedDrive] = array(HostedDrive, MAX_UNITS)
    reply: Codes  # scratch


@kernel
def raise_error(io: Io, unit: UnitIo, drive: HostedDrive, code: int) -> None:
    """Give a unit an error. The first cause is kept."""
    if not drive.error:
        drive.error = code
    if drive.error == code:
        drive.error_until_ns = io.now_ns + _ERROR_SHOWN_NS
    unit.error = drive.error


@kernel
def _choose_codes(unit: UnitIo, drive: HostedDrive, velocity: float, kp: float, kd: float, torque: float) -> None:
    """Fill in the drive's command. Neither clamping nor rounding takes the torque that it implies past the limit."""
    ranges, codes, top = drive.ranges, drive.command, drive.ranges.top
    position, lowest, highest = 0.0, -math.inf, math.inf
    if unit.mode == POSITION or unit.mode == IMPEDANCE:
        position, lowest, highest = unit.target, unit.lowest_target, unit.highest_target
    codes.position = code_within(position, lowest, highest, ranges.position, TOP_16)
    if unit.mode == VELOCITY:
        codes.velocity = code_within(velocity, unit.lowest_target, unit.highest_target, ranges.velocity, top)
    else:
        codes.velocity = code_within(velocity, -unit.velocity_limit, unit.velocity_limit, ranges.velocity, top)

    # The terms may cancel each other, so clamping one of them could add torque.
    most = unit.torque_limit
    if kp > ranges.stiffness or kd > ranges.damping or abs(velocity) > ranges.velocity or abs(torque) > ranges.torque:
        drive.was_clamped = 1
        most = min(most, abs(kp * (position - unit.position) + kd * (velocity - unit.velocity) + torque))
    kp, kd = min(kp, ranges.stiffness), min(kd, ranges.damping)

    # Lower the gains until the torque field can bring the sum within the limit.
    position_error = value_of(codes.position, ranges.position, TOP_16) - unit.position
    velocity_error = value_of(codes.velocity, ranges.velocity, top) - unit.velocity
    room = most + ranges.torque / 2 if unit.mode == IMPEDANCE else most
    feedback = abs(kp * position_error + kd * velocity_error)
    share = room / feedback if feedback > room else 1.0
    codes.stiffness = gain_code(kp * share, ranges.stiffness, top)
    codes.damping = gain_code(kd * share, ranges.damping, top)

    kp, kd = codes.stiffness * ranges.stiffness / top, codes.damping * ranges.damping / top
    feedback = kp * position_error + kd * velocity_error
    codes.torque = code_within(torque, -most - feedback, most - feedback, ranges.torque, top)


@kernel
def _choose_torque(drive: HostedDrive, torque: float, lowest: float, highest: float) -> None:
    codes, top = drive.command, drive.ranges.top
    codes.position, codes.velocity, codes.stiffness, codes.damping = TOP_16 // 2, top // 2, 0, 0
    codes.torque = code_within(torque, lowest, highest, drive.ranges.torque, top)


@kernel
def _choose_command(io: Io, state: HostState, unit: UnitIo, drive: HostedDrive) -> bool:
    """Fill in the command for the unit's mode. False, with an error, if the drive cannot be given it."""
    if unit.mode == TORQUE:
        if abs(unit.target) > drive.ranges.torque:
            drive.was_clamped = 1
        _choose_torque(drive, unit.target, unit.lowest_target, unit.highest_target)
        return True
    velocity, kp, kd, torque = 0.0, state.stiffness, state.damping, 0.0
    if unit.mode == IMPEDANCE:
        velocity, kp, kd, torque = unit.feed_velocity, unit.stiffness, unit.damping, unit.feed_torque
    elif unit.mode == VELOCITY:
        velocity, kp = unit.target, 0.0
    elif unit.mode == BRAKE:
        kp = 0.0

    reach = abs(unit.position) + _END_MARGIN + abs(unit.velocity) * (_LATENCY_S + io.period_ns / 1e9)
    near_the_end = reach > drive.ranges.position
    if kp > 0 and (near_the_end or abs(unit.target) > drive.ranges.position):
        if unit.enabled:
            raise_error(io, unit, drive, SHAFT_OUT_OF_RANGE if near_the_end else TARGET_OUT_OF_RANGE)
            return False
        kp = 0.0  # a motor that cannot be held here is braked
    _choose_codes(unit, drive, velocity, kp, kd, torque)
    return True


@kernel
def _enter(drive: HostedDrive, stage: int) -> None:
    drive.stage, drive.n_earlier, drive.confirmed = stage, drive.n_waiting, 0


@kernel
def _advance(io: Io, unit: UnitIo, drive: HostedDrive) -> None:
    """Move a drive on to the stage that its unit's mode and its answers call for."""
    if unit.mode == COAST or unit.error:
        drive.stage = OFF
    elif drive.stage == OFF or (unit.enabled and unit.previous_mode == COAST):
        drive.armed_ns, drive.n_checked = io.now_ns, 0
        _enter(drive, PREPARING)
    elif drive.stage == PREPARING and drive.confirmed and drive.n_checked == drive.n_settings:
        _enter(drive, ENABLING)
    elif drive.stage == ENABLING and drive.confirmed and (drive.status == RUNNING or drive.status == UNTOLD):
        drive.stage = DRIVING
    elif drive.stage == DRIVING:
        if drive.status == STOPPED or drive.status == TIMED_OUT:
            raise_error(io, unit, drive, SWITCHED_OFF)
            io.may_have_rebooted |= drive.status == STOPPED
            drive.stage = OFF
    elif io.now_ns - drive.armed_ns > _ENABLING_NS + _ENABLING_CYCLES * io.period_ns:
        raise_error(io, unit, drive, NOT_ENABLED)
        drive.stage = OFF


@kernel
def _choose_frame(io: Io, state: HostState, unit: UnitIo, drive: HostedDrive) -> int:
    if drive.stage != OFF and not _choose_command(io, state, unit, drive):
        drive.stage = OFF
    if drive.stage == DRIVING:
        return SEND_COMMAND
    if drive.stage == ENABLING:
        return SEND_ENABLE
    if drive.stage == PREPARING and not drive.needs_clearing:
        if drive.n_checked < drive.n_settings and drive.last_sent != SEND_READ:  # a reading brings no measurements
            return SEND_READ
        _choose_torque(drive, 0.0, -math.inf, math.inf)
        return SEND_COMMAND

    drive.n_earlier, drive.confirmed = drive.n_waiting + 1, 0
    if drive.needs_clearing and drive.last_sent == SEND_DISABLE and io.now_ns >= drive.clear_from_ns:
        drive.needs_clearing = 0
        return SEND_CLEAR
    return SEND_DISABLE


@kernel
def next_frame(io: Io, state: HostState, index: int) -> int:
    """Which frame a unit gets in this cycle: one of SEND_*. The caller puts it."""
    unit, drive = io.units[index], state.drives[index]
    drive.n_waiting = min(drive.n_waiting, io.n_requests)  # those that timed out have been forgotten
    _advance(io, unit, drive)
    drive.last_sent = _choose_frame(io, state, unit, drive)
    drive.n_waiting += 1
    expect(io, index)
    return drive.last_sent


@kernel
def register_to_check(drive: HostedDrive) -> int:
    return int(drive.registers[drive.n_checked])


@kernel
def _count_answer(io: Io, drive: HostedDrive) -> bool:
    """True unless it may answer a frame from an earlier stage. Arbitration reorders only different drives' answers."""
    if drive.n_waiting:
        drive.n_waiting -= 1
        answered(io)
    if drive.n_earlier:
        drive.n_earlier -= 1
        return False
    return True


@kernel
def take_setting(io: Io, unit: UnitIo, drive: HostedDrive, register: int, value: int) -> None:
    """A drive has answered a reading."""
    _count_answer(io, drive)
    if drive.stage != PREPARING or drive.n_checked >= drive.n_settings or register != register_to_check(drive):
        return
    if value == drive.settings[drive.n_checked]:
        drive.n_checked += 1
    elif not drive.error:
        raise_error(io, unit, drive, SETTINGS_LOST)
        io.reboots += 1  # so it is set up again


@kernel
def _with_whole_turns(unit: UnitIo, drive: HostedDrive, reported: float, travel: float) -> float:
    """A reported position, plus the wraps that it has been through."""
    span = 2 * drive.ranges.position
    if drive.has_start_position:
        drive.has_start_position = 0
        position = unwrap(drive.start_position, reported, span)
        if abs(position - drive.start_position) < _START_TOLERANCE:
            return position
    return unwrap(unit.position + travel, reported, span) if unit.samples else reported


@kernel
def take_reply(io: Io, unit: UnitIo, drive: HostedDrive, codes: Codes, status: int, fault: int) -> None:
    """A drive has sent its state. `fault` is its own code, or 0."""
    if _count_answer(io, drive):
        drive.confirmed = 1
    ranges = drive.ranges
    velocity = value_of(codes.velocity, ranges.velocity, ranges.top)
    seconds = (io.now_ns - unit.sampled_ns) / 1e9
    travel = (unit.velocity + velocity) / 2 * seconds if seconds < _LONGEST_PREDICTION_S else 0.0
    position = _with_whole_turns(unit, drive, value_of(codes.position, ranges.position, TOP_16), travel)
    if unit.samples and (codes.velocity == 0 or codes.velocity == ranges.top):
        # It is at least this fast. The positions tell how much faster, or a speed limit beyond the range never trips.
        moved = (position - unit.position) / max(seconds, io.period_ns / 1e9)
        velocity = max(velocity, moved) if velocity > 0 else min(velocity, moved)
    unit.position = position
    unit.velocity, unit.torque = velocity, value_of(codes.torque, ranges.torque, ranges.top)
    sampled(io, unit)

    # Some firmware does not wrap its position, but stays at the last code.
    drive.unseen_travel = drive.unseen_travel + travel if codes.position == 0 or codes.position == TOP_16 else 0.0
    if drive.stage == OFF and io.now_ns > drive.error_until_ns:
        drive.error = 0
    if fault:
        raise_error(io, unit, drive, fault)
    elif unit.has_encoder and abs(drive.unseen_travel) > _MOST_UNSEEN_TRAVEL:
        raise_error(io, unit, drive, SATURATED)
    unit.error, drive.status = drive.error, status

    if status == TIMED_OUT:
        drive.needs_clearing, drive.clear_from_ns = 1, io.now_ns
    elif fault and status != UNTOLD:
        note_fault(io, drive)


@kernel
def note_fault(io: Io, drive: HostedDrive) -> None:
    """A drive has a fault that it keeps until it is cleared. That is tried, with the drive off, until it works."""
    if not drive.needs_clearing:
        drive.needs_clearing, drive.clear_from_ns = 1, io.now_ns + _ERROR_SHOWN_NS // 2
