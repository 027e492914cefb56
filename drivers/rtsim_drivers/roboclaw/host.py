"""The host's cycle: a command for each motor, then the reads of each board. Each waits for the answer to the last.

A cycle whose answer is lost starts again from the top, so every value of a sample comes from one cycle.
"""

from __future__ import annotations

import math

import numpy as np

from rtsim.devices.binary import BIG, get_int, get_uint, nearest, put_int
from rtsim.devices.codec import COAST, GOOD, IGNORED, MORE, POSITION, VOLTAGE, Bytes, Codec, Floats, Io, UnitIo
from rtsim.devices.exchange import answered, awaited, end_frame, expect, find_unit, sampled, unwrap
from rtsim.native.kernel import kernel
from rtsim.native.record import Records, array, fixed, formerly, record
from rtsim_drivers._rounding import target_in_steps
from rtsim_drivers.roboclaw import packet as p

POLLS = (p.STATUS, p.CURRENTS, p.INSTANT_SPEEDS, p.ENCODERS)
"""The last completes a sample."""

LIMIT_REFUSED, OUT_OF_RANGE, RESTARTED = 1 << 16, 1 << 17, 1 << 18
"""Errors that the host finds by itself. The bits below them are the board's."""
_BOARD_ERRORS = 0xFFFF
"""The status bits that are errors. The rest are warnings."""
_OF_M1, _OF_M2 = 0x1540, 0x2A80
"""The errors that concern one motor only."""
_RANGE_MARGIN = 0.02
"""In rad, about a degree: a shaft that rests at the end of the board's range may be a little past it."""

# The tag of a read is the request itself: the board << 8 | the command. These are the tags of writes, which for a
# timeout and a limit have the unit's index added.
_COMMAND, _TIMEOUT, _LIMIT, _FIRST_READ = 0, 1, 1 + p.MOTORS, p.FIRST_BOARD << 8
# How far a current limit has got.
_CONFIRMED, _UNWRITTEN, _UNREAD = range(3)


@record
class CycleStep:
    """One exchange of the host's cycle."""

    read: int  # the two bytes of a read request; 0 for a motor's command
    unit: int  # that motor's index in `io.units`


@record
class ChannelState:
    """What the host keeps for one unit. Currents are in 10 mA, and positions in the board's counts."""

    # Set by `start`.
    ramps_slowly: int  # 1 if the board would ramp a plain duty of 0 more slowly than it can
    has_range: int  # 1 if the board keeps position goals between the next two
    least_position: int
    most_position: int
    limits_current: int  # 1 if the board is to enforce the unit's `current_limit`
    own_most_current: int  # the board's limit at the start, which is never loosened
    own_least_current: int  # likewise its limit on regeneration, which is negative; or 0 if it has none
    looks_for_restarts: int  # 1 if the host has written settings that a restart would lose

    was_silent: int  # 1 from a lost answer until the board has shown that it still has its timeout
    written_current: int  # the last limit that was sent
    limit_stage: int  # _CONFIRMED, _UNWRITTEN or _UNREAD
    limit_sent: int  # 1 once a limit has been sent in this cycle, so that one that keeps changing starves nothing
    wraps: int  # how often the board's 32-bit count has wrapped, upwards less downwards
    moves: int  # 1 if the last command was a move to a position
    finding: int  # LIMIT_REFUSED, OUT_OF_RANGE, RESTARTED or 0; it lasts until the board is set up again


@record
class HostState:
    """The state of the host's codec."""

    rad_per_count: float = fixed()
    profile_speed: int = fixed()  # counts/s, in a move to a position
    profile_acceleration: int = fixed()  # counts/s^2
    timeout_tenths: int = formerly("timeout")  # the serial timeout, written at each arming; 0 to leave it alone
    volts: Floats = array(np.float64, p.BOARDS)  # each board's supply, which a full duty stands for

    n_steps: int = fixed()
    steps: Records[CycleStep] = array(CycleStep, p.BOARDS * (2 + len(POLLS)), fixed=True)
    step: int  # the next one

    enabled_units: int = formerly("driven")  # a bit for each unit that was enabled at the last `encode`
    guarded_units: int = formerly("guarded")  # a bit for each whose board has had its timeout since it was enabled
    channels: Records[ChannelState] = array(ChannelState, p.MOTORS)  # in the order of `io.units`


@kernel
def _begin(io: Io, unit: UnitIo, m1_command: int) -> int:
    """Put the unit's board, and the command for its side. Returns the two as one number."""
    board, side = divmod(int(unit.address) - 1, 2)
    request = (p.FIRST_BOARD + board) << 8 | (m1_command + side)
    put_int(io, request, 2, BIG)
    return request


@kernel
def _finish_write(io: Io, start: int, tag: int) -> None:
    sent = io.out[start : io.out_size]
    put_int(io, p.checksum(get_uint(sent, 0, 1, BIG), get_uint(sent, 1, 1, BIG), sent[2:]), 2, BIG)
    end_frame(io)
    expect(io, tag)


@kernel
def _write_timeout(io: Io, state: HostState, index: int) -> None:
    start, board = io.out_size, p.FIRST_BOARD + (io.units[index].address - 1) // 2
    put_int(io, board << 16 | p.SET_TIMEOUT << 8 | state.timeout_tenths, 3, BIG)
    _finish_write(io, start, _TIMEOUT + index)


@kernel
def current_limit(amperes: float, own_limit: int) -> int:
    """A limit in the board's steps: rounded down, and no looser than the board's own."""
    return int(min(amperes * p.STEPS_AN_AMPERE + 1e-6, own_limit))


@kernel
def _write_limit(io: Io, index: int, own: ChannelState) -> None:
    start = io.out_size
    own.written_current = current_limit(io.units[index].current_limit, own.own_most_current)
    own.limit_stage, own.limit_sent = _UNWRITTEN, 1
    _begin(io, io.units[index], p.SET_CURRENT_LIMIT)
    put_int(io, own.written_current, 4, BIG)
    put_int(io, max(own.own_least_current, -own.written_current), 4, BIG)
    _finish_write(io, start, _LIMIT + index)


@kernel
def _board_count(own: ChannelState, counts: float) -> int:
    """An unwrapped count as the board has it now. One beyond the next wrap is cut short there."""
    return nearest(counts - math.ldexp(float(own.wraps), 32), -(2**31), 2**31 - 1)


@kernel
def _would_jump(state: HostState, unit: UnitIo, own: ChannelState) -> bool:
    """Whether a move that began now would first pull the shaft into the board's range of positions."""
    if own.moves or not own.has_range:
        return False
    count, margin = _board_count(own, unit.position / state.rad_per_count), _RANGE_MARGIN / state.rad_per_count
    return not own.least_position - margin <= count <= own.most_position + margin


@kernel
def _write_command(io: Io, state: HostState, index: int) -> None:
    unit, own, start = io.units[index], state.channels[index], io.out_size
    jumps = unit.mode == POSITION and _would_jump(state, unit, own)
    if jumps and unit.enabled:
        unit.error = own.finding = OUT_OF_RANGE
    coasts = unit.mode == COAST or own.finding != 0
    own.moves = unit.mode == POSITION and not coasts and not jumps

    if coasts:
        _begin(io, unit, p.RAMPED_DUTY if own.ramps_slowly else p.DUTY)
        put_int(io, 0, 2, BIG)
        if own.ramps_slowly:
            put_int(io, p.FASTEST_DUTY_RAMP, 4, BIG)
    elif unit.mode == VOLTAGE:
        _begin(io, unit, p.DUTY)
        duty = target_in_steps(unit, state.volts[(unit.address - 1) // 2] / p.FULL_DUTY)
        put_int(io, nearest(duty, -p.FULL_DUTY, p.FULL_DUTY), 2, BIG)
    elif own.moves:
        _begin(io, unit, p.MOVE)
        speed = max(int(min(unit.velocity_limit / state.rad_per_count, state.profile_speed)), 1)
        for value in (state.profile_acceleration, speed, state.profile_acceleration):
            put_int(io, value, 4, BIG)
        put_int(io, _board_count(own, target_in_steps(unit, state.rad_per_count)), 4, BIG)
        put_int(io, 1, 1, BIG)  # it replaces the last move
    else:  # a speed; or a brake, which also stands in for a hold that would jump
        _begin(io, unit, p.DRIVE_SPEED)
        put_int(io, 0 if jumps else nearest(target_in_steps(unit, state.rad_per_count), -(2**31), 2**31 - 1), 4, BIG)
    _finish_write(io, start, _COMMAND)


@kernel
def _guard(state: HostState, index: int) -> None:
    """A newly enabled unit has its timeout. Its current limit is next."""
    state.guarded_units |= 1 << index
    state.channels[index].limit_stage, state.channels[index].was_silent = _UNWRITTEN, 0


@kernel
def _ask_ahead_of_command(io: Io, state: HostState, index: int) -> bool:
    """Put the next request that must be answered before a motor's command, if there is one.

    Arming repeats the timeout and the limit, since the board may have restarted unnoticed and so have lost them. After
    a lost answer both are read again, since a board that has restarted obeys at once, and counts from zero again.
    """
    unit, own = io.units[index], state.channels[index]
    if unit.enabled and not state.guarded_units >> index & 1:
        if state.timeout_tenths:
            _write_timeout(io, state, index)
            return True
        _guard(state, index)
    if own.was_silent and unit.mode != COAST:
        request = (p.FIRST_BOARD + (unit.address - 1) // 2) << 8 | p.TIMEOUT
        put_int(io, request, 2, BIG)
        end_frame(io)
        expect(io, request)
        return True
    if not own.limits_current:
        return False
    if own.limit_stage == _UNREAD:
        expect(io, _begin(io, unit, p.CURRENT_LIMIT))
        end_frame(io)
        return True
    changed = current_limit(unit.current_limit, own.own_most_current) != own.written_current
    if own.limit_stage == _UNWRITTEN or (changed and not own.limit_sent):
        _write_limit(io, index, own)
        return True
    return False


@kernel
def _ask_next(io: Io, state: HostState) -> None:
    if io.n_requests or state.step >= state.n_steps:
        return
    step = state.steps[state.step]
    if step.read:
        put_int(io, step.read, 2, BIG)
        end_frame(io)
        expect(io, step.read)
    elif _ask_ahead_of_command(io, state, step.unit):
        return
    else:
        _write_command(io, state, step.unit)
    state.step += 1


@kernel
def encode(io: Io, state: HostState) -> None:
    """A safe action does not wait its turn: a board takes packets in order, and its wire is full duplex."""
    for index in range(io.n_units):
        unit, was_enabled = io.units[index], state.enabled_units >> index & 1
        if unit.has_motor and not unit.enabled and (was_enabled or unit.mode != unit.previous_mode):
            _write_command(io, state, index)
        state.enabled_units = state.enabled_units & ~(1 << index) | unit.enabled << index
    state.guarded_units &= state.enabled_units
    if not io.n_requests:
        state.step = 0
        for index in range(io.n_units):
            own = state.channels[index]
            own.limit_sent = 0
            if io.unanswered and own.looks_for_restarts:
                own.was_silent = 1
        _ask_next(io, state)


@kernel
def frame(io: Io, state: HostState, data: Bytes) -> int:
    """An FF that nothing waits for answers the stop bytes."""
    request = awaited(io)
    if request < _FIRST_READ:
        return 1 if data[0] == p.ACK else -1
    size = int(p.READ_SIZES[request & 0xFF])
    if len(data) < size + 2:
        return MORE
    if p.checksum(request >> 8, request & 0xFF, data[:size]) == get_uint(data, size, 2, BIG):
        return size + 2
    return 1 if data[0] == p.ACK else -1


@kernel
def _take_reading(io: Io, state: HostState, index: int, side: int, command: int, reply: Bytes) -> None:
    unit, own = io.units[index], state.channels[index]
    if command == p.STATUS:
        unit.error = get_uint(reply, 0, 4, BIG) & _BOARD_ERRORS & ~(_OF_M1 if side else _OF_M2) | own.finding
    elif command == p.CURRENTS:
        unit.torque = get_int(reply, 2 * side, 2, BIG) * 0.01 * unit.torque_constant
    elif command == p.INSTANT_SPEEDS:
        unit.velocity = get_int(reply, 4 * side, 4, BIG) * state.rad_per_count
    elif command == p.ENCODERS:
        angle, period = get_int(reply, 4 * side, 4, BIG) * state.rad_per_count, math.ldexp(state.rad_per_count, 32)
        unit.position = unwrap(unit.position, angle, period)
        own.wraps = nearest((unit.position - angle) / period, -(2**31), 2**31)
        sampled(io, unit)
    elif command == p.TIMEOUT and own.was_silent:
        own.was_silent = 0
        if reply[0] != state.timeout_tenths and unit.mode != COAST:
            unit.error = own.finding = RESTARTED
            io.may_have_rebooted = 1
        elif own.limits_current and own.limit_stage == _CONFIRMED:
            own.limit_stage = _UNREAD
    elif command == p.CURRENT_LIMIT + side and own.limit_stage == _UNREAD:
        own.limit_stage = _CONFIRMED
        if get_uint(reply, 0, 4, BIG) > own.written_current:
            unit.error = own.finding = LIMIT_REFUSED


@kernel
def decode(io: Io, state: HostState, reply: Bytes) -> int:
    request = awaited(io)
    if len(reply) == 1 and not 0 <= request < _FIRST_READ:
        return IGNORED
    if request >= _FIRST_READ:
        for side in range(2):
            index = find_unit(io, 2 * ((request >> 8) - p.FIRST_BOARD) + side + 1)
            if index >= 0:
                _take_reading(io, state, index, side, request & 0xFF, reply)
    elif request >= _LIMIT:
        state.channels[request - _LIMIT].limit_stage = _UNREAD
    elif request >= _TIMEOUT:
        _guard(state, request - _TIMEOUT)
    answered(io)
    _ask_next(io, state)
    return GOOD


CODEC = Codec(HostState, frame, decode, encode)
