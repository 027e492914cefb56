"""The host's cycle: for each controller a setpoint, which also feeds its timeout, and a request for a few values.

A limit that has changed is written ahead of the setpoint, and asked for ahead of the values.
"""

from __future__ import annotations

import math

import numpy as np

from rtsim.devices.binary import BIG, get_float, get_int, get_uint, nearest, put_float, put_int
from rtsim.devices.codec import (
    BAD,
    BRAKE,
    COAST,
    CURRENT,
    GOOD,
    IGNORED,
    MAX_UNITS,
    POSITION,
    VELOCITY,
    VOLTAGE,
    Bytes,
    Codec,
    Io,
    UnitIo,
)
from rtsim.devices.exchange import abandon, answered, awaited, expect, find_unit, sampled, unwrap
from rtsim.native.kernel import kernel
from rtsim.native.record import Floats, Records, array, record
from rtsim_drivers._rounding import target_in_steps
from rtsim_drivers.vesc import packet as p


@record
class HostedController:
    """What the host knows of one controller."""

    inspected: (
        int  # 1 if its settings were asked for. In a log of release 0.1.0 it is 0, which keeps that release's ways.
    )
    pole_pairs: int
    brake_current: float  # A
    seen: int  # 1 once its values have been read
    tachometer_angle: float  # rad, the shaft's angle by the last reading of the tachometer

    # The rig's limits, which go to the controller's RAM. The arrays are indexed by `packet.BRAKING_SCALE` and so on.
    limits_current: int  # 1 if the host writes a limit on current
    limits_speed: int  # 1 if it writes one on speed
    full_currents: Floats = array(np.float64, 2)  # A at a scale of 1
    own_limits: Floats = array(np.float64, p.N_LIMITS)  # as the host found them
    written_limits: Floats = array(np.float64, p.N_LIMITS)
    may_have_lost_limits: int  # 1 if it may have restarted since they were written
    was_overdue: int  # 1 if an answer has ended a short silence since then
    unconfirmed: int  # 1 until they have been read back
    unanswered_reads: int  # of them, in a row
    limit_refused: int  # 1 from a failed reading until the motor coasts


@record
class HostState:
    """The state of the host's codec."""

    shaft_encoder: int  # 1 if position comes from the controller's encoder, and 0 if from its tachometer
    local_id: int  # the CAN id of the controller on the port; -1 if it is not known
    in_turn: int  # 1 if each controller is asked only when the one before has answered

    # The reply about limits does not say whose it is, so only one is asked for at a time.
    awaits_limits: int
    checked_unit: int  # the index of the controller that was last asked
    checked_ns: int  # the host's time of that
    expected_limits: Floats = array(np.float64, p.N_LIMITS)

    controllers: Records[HostedController] = array(HostedController, MAX_UNITS)
    volts: Floats = array(np.float64, MAX_UNITS)  # each controller's supply; 0 until it has been heard
    values: Floats = array(np.float64, p.N_FIELDS)  # scratch: the fields of one reply, by mask bit
    reported_limits: Floats = array(np.float64, p.N_LIMITS)  # scratch, likewise


_NEEDED = sum(1 << bit for bit in (p.IQ, p.ERPM, p.INPUT_VOLTAGE, p.TACHOMETER, p.FAULT, p.ANGLE, p.CONTROLLER_ID))
WANTED = _NEEDED | 1 << p.STATUS
KILLED, LIMIT_REFUSED = 0x100, 0x200
"""A unit's error is one of these, or the controller's own fault code."""
_REACH = 0.45 * math.tau
"""The controller takes the short way round to an angle, so a goal stays within half a turn."""
_LIMITS_PATIENCE_NS = 100_000_000
"""The wait for the reply about limits. It is some twenty times that reply's time on the wire at 115200 baud."""
_QUICKEST_RESTART_NS = 20_000_000
"""Far less than the firmware takes to boot."""
_LONG_CYCLE_BITS = 1000
"""More than a cycle that writes the limits takes on the wire, so that writing them cannot make a controller overdue."""
_MOST_READS = 3
"""Of limits that get no answer. One lost packet is no reason to stop."""
_FLOAT_ERROR = 1e-6
"""More than the share by which a 32-bit float is rounded."""
_MOST = 2**31 - 1


@kernel
def erpm_of(speed: float, pole_pairs: int) -> float:
    return speed * pole_pairs * 60 / math.tau


@kernel
def choose_limits(limits: Floats, own: Floats, full_currents: Floats, current: float, erpm: float) -> bool:
    """Make `limits` the controller's own, tightened to a current and a speed. True if that changed them."""
    changed = False
    for k in range(p.N_LIMITS):
        value = own[k]
        if (k == p.BRAKING_SCALE or k == p.DRIVING_SCALE) and current < value * full_currents[k]:
            value = current / full_currents[k]
        elif k == p.LEAST_ERPM:
            value = max(value, -erpm)
        elif k == p.MOST_ERPM:
            value = min(value, erpm)
        changed |= value != limits[k]
        limits[k] = value
    return changed


@kernel
def within(reported: Floats, limits: Floats) -> bool:
    """Whether the limits on current and speed that a controller reports are at least as tight as those written."""
    for k in range(p.MOST_ERPM + 1):
        if not abs(reported[k]) <= abs(limits[k]) * (1 + _FLOAT_ERROR):
            return False
    return True


@kernel
def _bounded(value: float, limit: float) -> int:
    """The nearest whole number that is within a limit either way."""
    most = int(min(limit * (1 + 1e-12), float(_MOST)))
    return nearest(value, -most, most)


@kernel
def _setpoint(unit: UnitIo, controller: HostedController, volts: float) -> tuple[int, int]:
    """A command and its argument, in the steps of the wire."""
    milliamperes = unit.current_limit * 1e3
    if unit.mode == CURRENT:
        return p.SET_CURRENT, _bounded(target_in_steps(unit, 1e-3), milliamperes)
    if unit.mode == BRAKE:
        return p.SET_BRAKE, _bounded(controller.brake_current * 1e3, milliamperes)
    if unit.mode == VELOCITY:
        step = 1 / erpm_of(1.0, controller.pole_pairs)
        return p.SET_RPM, _bounded(target_in_steps(unit, step), unit.velocity_limit / step)
    if unit.mode == VOLTAGE and volts > 0:
        return p.SET_DUTY, _bounded(target_in_steps(unit, volts / 1e5), 1e5)
    if unit.mode == POSITION and volts > 0:
        goal = min(max(unit.target, unit.position - _REACH), unit.position + _REACH)
        return p.SET_POS, nearest(math.degrees(goal % math.tau) * 1e6, 0, _MOST)
    return p.SET_CURRENT, 0


@kernel
def _is_overdue(io: Io, state: HostState, unit: UnitIo) -> bool:
    """Whether a controller has missed a cycle, or been quiet for as long as a restart takes.

    Where controllers are asked in turn, cycles may be slow, and a lost answer always ends in a timeout.
    """
    long_cycle_ns = io.n_units * _LONG_CYCLE_BITS * 1_000_000_000 // io.baud if io.baud else 0
    usual_ns = max(min(3 * io.period_ns // 2, _QUICKEST_RESTART_NS), long_cycle_ns)
    return not state.in_turn and io.now_ns - unit.sampled_ns > usual_ns


@kernel
def _write_limits(io: Io, state: HostState, unit: UnitIo, controller: HostedController) -> None:
    """A VESC has no clock to show a restart, so the limits are written again after any coasting or silence.

    During a short silence they go ahead of each setpoint. They are not read back then, which would crowd the wire.
    """
    if unit.mode == COAST:
        controller.may_have_lost_limits = 1
        controller.unconfirmed = controller.unanswered_reads = controller.limit_refused = 0
        return
    current = unit.current_limit if controller.limits_current else math.inf
    erpm = erpm_of(unit.velocity_limit, controller.pole_pairs) if controller.limits_speed else math.inf
    limits = controller.written_limits[:]
    changed = choose_limits(limits, controller.own_limits[:], controller.full_currents[:], current, erpm)
    must_confirm = changed or controller.may_have_lost_limits or io.unanswered
    if must_confirm or controller.was_overdue or _is_overdue(io, state, unit):
        controller.may_have_lost_limits = controller.was_overdue = 0
        controller.unconfirmed |= must_confirm != 0
        start = p.begin(io, unit.address, p.SET_LIMITS)
        put_int(io, 0, p.LIMIT_FLAGS, BIG)
        for k in range(p.N_LIMITS):
            put_float(io, limits[k], 4, BIG)
        p.finish(io, start)


@kernel
def _next_to_check(io: Io, state: HostState) -> int:
    """The index of the controller whose limits are to be read back now, or -1."""
    if state.awaits_limits and io.now_ns - state.checked_ns < _LIMITS_PATIENCE_NS:
        return -1
    for step in range(1, io.n_units + 1):
        index = (state.checked_unit + step) % io.n_units
        if state.controllers[index].unconfirmed:
            return index
    return -1


@kernel
def _ask(io: Io, state: HostState, index: int) -> None:
    """Ask one controller for its values. It answers in order, so those end all that it has to say."""
    address, controller = io.units[index].address, state.controllers[index]
    if controller.unconfirmed and _next_to_check(io, state) == index:
        state.awaits_limits, state.checked_unit, state.checked_ns = 1, index, io.now_ns
        for k in range(p.N_LIMITS):
            state.expected_limits[k] = controller.written_limits[k]
        if not io.unanswered:  # a silent link is another fault
            controller.unanswered_reads += 1
        p.finish(io, p.begin(io, address, p.GET_LIMITS))
    start = p.begin(io, address, p.GET_SELECTED)
    put_int(io, WANTED, 4, BIG)
    p.finish(io, start)
    expect(io, index)


@kernel
def encode(io: Io, state: HostState) -> None:
    unfinished = state.in_turn and io.n_requests  # the last cycle still runs, so only safe actions go out
    for index in range(io.n_units):
        unit, controller = io.units[index], state.controllers[index]
        if not unit.has_motor or (unfinished and unit.enabled):
            continue
        if controller.limits_current or controller.limits_speed:
            _write_limits(io, state, unit, controller)
        command, argument = _setpoint(unit, controller, state.volts[index])
        start = p.begin(io, unit.address, command)
        put_int(io, argument, 4, BIG)
        p.finish(io, start)
    if not state.in_turn:
        for index in range(io.n_units):
            _ask(io, state, index)
    elif not unfinished:
        _ask(io, state, 0)


@kernel
def _take_limits(state: HostState, payload: Bytes) -> int:
    if not state.awaits_limits or len(payload) < 1 + 4 * p.N_LIMITS:
        return IGNORED
    controller = state.controllers[state.checked_unit]
    state.awaits_limits = controller.unanswered_reads = controller.unconfirmed = 0
    for k in range(p.N_LIMITS):
        state.reported_limits[k] = get_float(payload, 1 + 4 * k, 4, BIG)
        if controller.written_limits[k] != state.expected_limits[k]:  # it has changed since the request
            controller.unconfirmed = 1
    if not within(state.reported_limits[:], state.expected_limits[:]):
        controller.limit_refused = 1
    return GOOD


@kernel
def _read_fields(data: Bytes, mask: int, values: Floats) -> bool:
    """Fill in `values`. False if the data has another layout than the mask says, or lacks a field that is needed."""
    at = found = 0
    values[p.STATUS] = 0.0
    for bit in range(p.N_FIELDS):
        if not mask >> bit & 1 or at == len(data):  # older firmware ends sooner
            continue
        size = p.SIZES[bit]
        if at + size > len(data):
            return False
        values[bit] = (get_int(data, at, size, BIG) if size > 1 else get_uint(data, at, 1, BIG)) / p.SCALES[bit]
        found |= 1 << bit
        at += size
    may_go_on = mask >= p.ALL_FIELDS  # a later firmware may add fields to the whole set
    return found & _NEEDED == _NEEDED and (at == len(data) or may_go_on)


@kernel
def _sender(io: Io, state: HostState, id: int) -> int:
    """The index of the controller that has a CAN id, or -1."""
    index = find_unit(io, id) if id != p.LOCAL else -1
    if index < 0 and (id == state.local_id or state.local_id < 0):
        return find_unit(io, p.LOCAL)
    return index


@kernel
def _position(io: Io, state: HostState, unit: UnitIo, controller: HostedController, velocity: float) -> float:
    """The shaft's angle with its whole turns. The tachometer wraps at 32 bits, and the encoder at each turn."""
    step = math.tau / (p.STEPS_A_TURN * controller.pole_pairs)
    tachometer_angle, period = state.values[p.TACHOMETER] * step, 2**32 * step
    if not state.shaft_encoder:
        return unwrap(unit.position, tachometer_angle, period)

    # The tachometer tells how many turns lie between two readings of the encoder, unless a restart has cleared it.
    turned = unwrap(0.0, tachometer_angle - controller.tachometer_angle, period)
    seconds = (io.now_ns - unit.sampled_ns + io.period_ns) / 1e9
    possible = 2 * max(abs(velocity), abs(unit.velocity)) * seconds
    if not (controller.inspected and controller.seen and abs(turned) <= possible):
        turned = 0.0
    controller.tachometer_angle = tachometer_angle
    return unwrap(unit.position + turned, math.radians(state.values[p.ANGLE]), math.tau)


@kernel
def _take_values(io: Io, state: HostState, index: int) -> None:
    unit, controller, values = io.units[index], state.controllers[index], state.values
    velocity = values[p.ERPM] * math.tau / 60 / controller.pole_pairs
    unit.position = _position(io, state, unit, controller, velocity)
    unit.velocity = velocity
    unit.torque = values[p.IQ] * unit.torque_constant
    if int(values[p.STATUS]) & p.KILL_SWITCH:
        unit.error = KILLED
    elif not values[p.FAULT] and (controller.limit_refused or controller.unanswered_reads > _MOST_READS):
        unit.error = LIMIT_REFUSED
    else:
        unit.error = int(values[p.FAULT])
    state.volts[index], controller.seen = values[p.INPUT_VOLTAGE], 1
    controller.was_overdue |= _is_overdue(io, state, unit)
    sampled(io, unit)


@kernel
def decode(io: Io, state: HostState, frame: Bytes) -> int:
    payload = frame[frame[0] : len(frame) - 3]
    if payload[0] == p.GET_LIMITS:
        return _take_limits(state, payload)
    if payload[0] == p.GET_SELECTED and len(payload) > 5:
        mask = get_uint(payload, 1, 4, BIG)
        if not _read_fields(payload[5:], mask, state.values[:]):
            return BAD if mask == WANTED else IGNORED
    elif payload[0] != p.GET_VALUES or not _read_fields(payload[1:], p.ALL_FIELDS, state.values[:]):
        return IGNORED
    index = _sender(io, state, int(state.values[p.CONTROLLER_ID]))
    if index < 0:
        return IGNORED
    _take_values(io, state, index)
    if not state.in_turn:
        while awaited(io) >= 0 and awaited(io) != index:
            abandon(io)
        answered(io)
    elif awaited(io) == index:
        answered(io)
        if index + 1 < io.n_units:
            _ask(io, state, index + 1)
    return GOOD


CODEC = Codec(HostState, p.frame, decode, encode)
