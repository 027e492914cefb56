"""The host's codec. A cycle is one setpoint to each motor. The boards send their estimates and heartbeats unasked.

It never polls: in firmware 0.5 any frame feeds the watchdog, so a poll could keep a stale command alive.
"""

from __future__ import annotations

import math

from rtsim.devices.binary import LITTLE, get_float, get_uint, put_byte
from rtsim.devices.can import DATA, finish_frame, identifier, length, whole_frame
from rtsim.devices.codec import BAD, BRAKE, COAST, GOOD, IGNORED, POSITION, TORQUE, Bytes, Codec, Io, UnitIo
from rtsim.devices.exchange import find_unit, sampled, unwrap
from rtsim.native.kernel import kernel
from rtsim_drivers._float32 import single_within
from rtsim_drivers.odrive import errors
from rtsim_drivers.odrive.axis import POSITION_CONTROL, TORQUE_CONTROL, VELOCITY_CONTROL
from rtsim_drivers.odrive.lines import CLOSED_LOOP, IDLE, PASSTHROUGH, TURN
from rtsim_drivers.odrive_can import messages as m
from rtsim_drivers.odrive_can import parameters
from rtsim_drivers.odrive_can.host_state import HostState, Node

REPEATS = 3
"""A change of mode has no answer, so it is sent this often in case one is lost."""
_IN_FLIGHT_NS = 50_000_000
"""A heartbeat that arrives this soon after arming may have been sent before it."""
_SWITCH_ON_NS = 2_000_000_000
"""The wait for closed loop from an axis that gives no reason. A board needs milliseconds, and simulators up to 1 s."""
_ERROR_SHOWN_NS = 500_000_000
"""An error is shown for at least this long, so that it is seen in the status."""
_BUSY = 1
"""A `procedure_result`."""


@kernel
def _put_setpoint(io: Io, unit: UnitIo) -> int:
    """Returns the control mode that it needs. Feed-forward terms are 0."""
    command, control, scale = m.SET_VELOCITY, VELOCITY_CONTROL, TURN
    if unit.mode == TORQUE:
        command, control, scale = m.SET_TORQUE, TORQUE_CONTROL, 1.0
    elif unit.mode == POSITION:
        command, control = m.SET_POSITION, POSITION_CONTROL
    value = single_within(unit.target / scale, unit.lowest_target / scale, unit.highest_target / scale)
    m.put_floats(io, unit.address, command, 0.0 if unit.mode == BRAKE else value, 0.0)
    return control


@kernel
def _clear_errors(io: Io, node: int, own: Node) -> None:
    start = m.begin(io, node, m.CLEAR_ERRORS)
    if own.is_0_6:
        put_byte(io, 0)  # do not blink
    finish_frame(io, start, 0)
    own.must_clear = 0


@kernel
def _command(io: Io, state: HostState, unit: UnitIo, own: Node) -> None:
    node, switches_on = unit.address, unit.mode != COAST and unit.previous_mode == COAST
    if unit.mode != unit.previous_mode:
        own.repeats_owed = REPEATS
    if unit.mode == COAST:
        if own.repeats_owed:
            m.put_integers(io, node, m.SET_STATE, IDLE, 0)
        else:
            m.put_floats(io, node, m.SET_TORQUE, 0.0, 0.0)  # the watchdog counts in idle too
        parameters.keep(io, state, unit, own)
    else:
        parameters.keep(io, state, unit, own)
        control = _put_setpoint(io, unit)  # first, so that a new mode never acts on an old setpoint
        if own.repeats_owed:
            m.put_integers(io, node, m.SET_MODE, control, PASSTHROUGH)
    own.repeats_owed = max(own.repeats_owed - 1, 0)

    if own.must_clear or switches_on:  # the watchdog may have expired unseen
        _clear_errors(io, node, own)
    if switches_on:
        m.put_integers(io, node, m.SET_STATE, CLOSED_LOOP, 0)
        own.switched_ns, own.has_run, own.checks_owed = io.now_ns, 0, own.n_settings


@kernel
def encode(io: Io, state: HostState) -> None:
    for index in range(io.n_units):
        if io.units[index].has_motor:
            _command(io, state, io.units[index], state.nodes[index])


@kernel
def _take_heartbeat(io: Io, unit: UnitIo, own: Node, data: Bytes) -> None:
    bits, axis_state = get_uint(data, 0, 4, LITTLE), get_uint(data, 4, 1, LITTLE)
    result = get_uint(data, 5, 1, LITTLE) if own.is_0_6 and len(data) > 5 else 0
    only_watchdog = bits == (errors.WATCHDOG_EXPIRED_0_6 if own.is_0_6 else errors.WATCHDOG_EXPIRED)
    driven = unit.mode != COAST and unit.previous_mode != COAST  # arming waits for the next cycle
    since_ns = io.now_ns - own.switched_ns if driven else 0
    if unit.mode == COAST:
        own.must_clear, own.checks_owed = only_watchdog, 1
        if axis_state != IDLE:
            own.repeats_owed |= 1

    code = 0
    if bits and (since_ns > _IN_FLIGHT_NS or not only_watchdog):
        code = errors.OF_0_6 | bits if own.is_0_6 else bits
    elif parameters.refused(own) >= 0:
        code = errors.SETTING_REFUSED + parameters.refused(own)
    elif since_ns > _IN_FLIGHT_NS:
        if axis_state == CLOSED_LOOP:
            own.has_run = 1
        elif own.has_run or result > _BUSY or since_ns > _SWITCH_ON_NS:
            code = errors.NOT_RUNNING + result
            if own.has_run and not unit.error:  # it has left closed loop with no error to show for it
                io.may_have_rebooted = 1
    if code:
        unit.error, own.error_ns = code, io.now_ns
    elif io.now_ns - own.error_ns > _ERROR_SHOWN_NS:
        unit.error = 0


@kernel
def _take_estimates(io: Io, unit: UnitIo, own: Node, data: Bytes) -> int:
    position, velocity = get_float(data, 0, 4, LITTLE) * TURN, get_float(data, 4, 4, LITTLE) * TURN
    if not math.isfinite(position + velocity):  # firmware 0.6 sends NaN until its encoder is ready
        return BAD
    if own.position_period:
        position = unwrap(unit.position, position, own.position_period)
    unit.position, unit.velocity = position, velocity
    sampled(io, unit)
    return GOOD


@kernel
def decode(io: Io, state: HostState, frame: Bytes) -> int:
    index = find_unit(io, identifier(frame) >> m.COMMAND_BITS)  # a remote or extended frame is no node's
    command, data = identifier(frame) & m.COMMAND, frame[DATA : DATA + length(frame)]
    if index < 0 or not len(data):
        return IGNORED
    unit, own = io.units[index], state.nodes[index]
    if command == m.ESTIMATES:
        return _take_estimates(io, unit, own, data) if len(data) >= 8 else BAD
    if command == m.HEARTBEAT:
        if len(data) < 5:
            return BAD
        if unit.has_motor:
            _take_heartbeat(io, unit, own, data)
        return GOOD
    if command == m.PARAMETER_VALUE and own.is_0_6 and len(data) > 4:
        parameters.take_value(io, state, own, data)
        return GOOD
    return IGNORED


CODEC = Codec(HostState, whole_frame, decode, encode)
