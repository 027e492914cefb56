"""The host's cycle: a command for each motor, then the reads of each board. Each waits for the answer to the last."""

from __future__ import annotations

import math

import numpy as np

from rtsim.devices.binary import BIG, get_int, get_uint, nearest, put_int
from rtsim.devices.codec import COAST, GOOD, IGNORED, MORE, POSITION, VOLTAGE, Bytes, Codec, Record, layout
from rtsim.devices.exchange import answered, awaited, end_frame, expect, find_unit, sampled, unwrap
from rtsim.native.kernel import kernel
from rtsim_drivers.roboclaw import packet as p

POLLS = (p.STATUS, p.CURRENTS, p.INSTANT_SPEEDS, p.ENCODERS)
"""The last completes a sample."""

# plan: for each request of a cycle, board << 8 | command for a read, or the unit's index for a write.
# driven: a bit for each unit that was enabled at the last `encode`. guarded: one for each whose board has been given
# its timeout, in tenths of a second, since the unit was enabled.
STATE = layout(
    integers="n_steps step driven guarded timeout profile_speed profile_acceleration",
    floats="rad_per_count",
    plan=(np.int64, p.BOARDS * (2 + len(POLLS))),
    volts=(np.float64, p.BOARDS),
)

_WRITTEN = 0
_ERRORS = 0xFFFF
_OF_M1, _OF_M2 = 0x1540, 0x2A80


@kernel
def _finish_write(io: Record, start: int) -> None:
    sent = io.out[start : io.out_size]
    put_int(io, p.checksum(get_uint(sent, 0, 1, BIG), get_uint(sent, 1, 1, BIG), sent[2:]), 2, BIG)
    end_frame(io)
    expect(io, _WRITTEN)


@kernel
def _set_timeout(io: Record, state: Record, unit: Record) -> None:
    """A board may have restarted unnoticed since it was configured, and so have lost its timeout."""
    start = io.out_size
    put_int(io, (p.FIRST_BOARD + (unit.address - 1) // 2) << 16 | p.SET_TIMEOUT << 8 | state.timeout, 3, BIG)
    _finish_write(io, start)


@kernel
def _write(io: Record, state: Record, unit: Record) -> None:
    board, channel = divmod(int(unit.address) - 1, 2)
    start, counts = io.out_size, unit.target / state.rad_per_count
    put_int(io, p.FIRST_BOARD + board, 1, BIG)
    if unit.mode == COAST or unit.mode == VOLTAGE:
        put_int(io, p.DUTY + channel, 1, BIG)
        put_int(io, nearest(unit.target / state.volts[board] * p.FULL_DUTY, -p.FULL_DUTY, p.FULL_DUTY), 2, BIG)
    elif unit.mode == POSITION:
        put_int(io, p.MOVE + channel, 1, BIG)
        for value in (state.profile_acceleration, state.profile_speed, state.profile_acceleration):
            put_int(io, value, 4, BIG)
        put_int(io, nearest(counts, -(2**31), 2**31 - 1) << 8 | 1, 5, BIG)
    else:
        put_int(io, p.DRIVE_SPEED + channel, 1, BIG)
        put_int(io, nearest(counts, -(2**31), 2**31 - 1), 4, BIG)
    _finish_write(io, start)


@kernel
def _ask_next(io: Record, state: Record) -> None:
    if io.n_requests or state.step >= state.n_steps:
        return
    request = state.plan[state.step]
    state.step += 1
    if request >> 8:
        put_int(io, request, 2, BIG)
        end_frame(io)
        expect(io, request)
    elif state.timeout and io.units[request].enabled and not state.guarded >> request & 1:
        _set_timeout(io, state, io.units[request])
        state.guarded |= 1 << request
        state.step -= 1
    else:
        _write(io, state, io.units[request])


@kernel
def encode(io: Record, state: Record) -> None:
    """A safe action does not wait its turn: a board takes packets in order, and its wire is full duplex."""
    for index in range(io.n_units):
        unit = io.units[index]
        if unit.has_motor and not unit.enabled and (state.driven >> index & 1 or unit.mode != unit.previous_mode):
            _write(io, state, unit)
        state.driven = state.driven & ~(1 << index) | unit.enabled << index
    state.guarded &= state.driven
    if not io.n_requests:
        state.step = 0
        _ask_next(io, state)


@kernel
def frame(io: Record, state: Record, data: Bytes) -> int:
    """An FF that nothing waits for answers the stop bytes."""
    request = awaited(io)
    if request <= _WRITTEN:
        return 1 if data[0] == p.ACK else -1
    size = int(p.READ_SIZES[request & 0xFF])
    if len(data) < size + 2:
        return MORE
    if p.checksum(request >> 8, request & 0xFF, data[:size]) == get_uint(data, size, 2, BIG):
        return size + 2
    return 1 if data[0] == p.ACK else -1


@kernel
def _take(io: Record, state: Record, unit: Record, channel: int, command: int, reply: Bytes) -> None:
    if command == p.STATUS:
        unit.error = get_uint(reply, 0, 4, BIG) & _ERRORS & ~(_OF_M1 if channel else _OF_M2)
    elif command == p.CURRENTS:
        unit.torque = get_int(reply, 2 * channel, 2, BIG) * 0.01 * unit.torque_constant
    elif command == p.INSTANT_SPEEDS:
        unit.velocity = get_int(reply, 4 * channel, 4, BIG) * state.rad_per_count
    else:
        angle = get_int(reply, 4 * channel, 4, BIG) * state.rad_per_count
        unit.position = unwrap(unit.position, angle, math.ldexp(state.rad_per_count, 32))
        sampled(io, unit)


@kernel
def decode(io: Record, state: Record, reply: Bytes) -> int:
    request = awaited(io)
    if len(reply) == 1 and request != _WRITTEN:
        return IGNORED
    for channel in range(2 if request else 0):
        index = find_unit(io, 2 * ((request >> 8) - p.FIRST_BOARD) + channel + 1)
        if index >= 0:
            _take(io, state, io.units[index], channel, request & 0xFF, reply)
    answered(io)
    _ask_next(io, state)
    return GOOD


CODEC = Codec(STATE, frame, decode, encode)
