"""The host's codec. A cycle is a command and an `f` for each axis, and now and then a read of one property.

Replies do not name their request, so a lost one could give one axis the other's position. With two axes each cycle
therefore ends in a read, and feedback counts only when exactly two pairs of numbers came before its answer.

Firmware 0.6 has one axis, and discards a reply while it is still sending the last. It gets one request at a time.
"""

from __future__ import annotations

from rtsim.devices.binary import put_byte, put_bytes
from rtsim.devices.codec import BAD, BRAKE, COAST, GOOD, IGNORED, POSITION, TORQUE, Bytes, Codec, Io, UnitIo
from rtsim.devices.exchange import abandon, answered, awaited, expect, sampled, unwrap
from rtsim.devices.text import POINT, SPACE, STAR, ZERO, after, parse_float, put_number, skip_blanks
from rtsim.native.kernel import kernel
from rtsim_drivers._rounding import target_in_steps
from rtsim_drivers.odrive import errors, settings
from rtsim_drivers.odrive.host_state import AxisState, HostState
from rtsim_drivers.odrive.lines import CLOSED_LOOP, IDLE, TURN, avoid_full_packet, end_line, find_line, text_end

CYCLES_A_READ = 4
_READ_NS = 50_000_000
"""At a low rate, a property is read at least this often."""
_SETTLE_NS = 100_000_000
"""The time allowed for a change of state. Firmware 0.5.6 looks for a request every millisecond."""
IDLE_REPEATS = 3
"""A request for idle has no answer, so it is repeated in case one is lost."""
_MOST_MISSED_ERRORS = 8
"""So many error reads in a row are not lost by chance while the feedback between them arrives."""
_LAST_STATE = 15
_STEP = 1e-6
"""A command has six decimals."""

# What a request asks for. Firmware 0.5 has neither _ACTIVE nor _RESULT. Setting k of an axis is _SETTING + k.
_FEEDBACK, _ERROR, _STATE, _ACTIVE, _RESULT, _SETTING = range(6)
_C, _D, _F, _P, _U, _V = b"cdfpuv"


@kernel
def _expect(io: Io, kind: int, index: int) -> None:
    """Await a reply about a unit. Tags come in blocks of three kinds by two units: checkpoints hold the first six."""
    expect(io, kind // 3 * 6 + index * 3 + kind % 3)


@kernel
def _awaited_kind(io: Io) -> int:
    return awaited(io) // 6 * 3 + awaited(io) % 3


@kernel
def _awaited_unit(io: Io) -> int:
    return awaited(io) % 6 // 3


# Sending


@kernel
def _motion(io: Io, state: HostState, letter: int, axis: int, value: float, numbers: int) -> None:
    """A one-letter command with so many numbers: its value, then feed-forward terms of 0."""
    start = io.out_size
    put_byte(io, letter)
    put_byte(io, SPACE)
    put_byte(io, ZERO + axis)
    for k in range(numbers):
        put_byte(io, SPACE)
        put_number(io, 0.0 if k else value, 6)
    end_line(io, start, state.signs, b"\n")


@kernel
def _property(io: Io, state: HostState, verb: bytes, axis: int, rest: bytes) -> None:
    start = io.out_size
    put_bytes(io, verb)
    put_byte(io, ZERO + axis)
    put_bytes(io, rest)
    end_line(io, start, state.signs, b"\n")


@kernel
def _feed_watchdog(io: Io, state: HostState, axis: int) -> None:
    """Of an axis that is not driven. The maker's client for 0.6 has no `u`, so there it is a torque of 0."""
    if state.is_0_6:
        _motion(io, state, _C, axis, 0.0, 1)
    else:
        _motion(io, state, _U, axis, 0.0, 0)


@kernel
def _clear_errors(io: Io, state: HostState, axis: int, own: AxisState) -> None:
    if state.is_0_6:
        start = io.out_size
        put_bytes(io, b"sc")
        end_line(io, start, state.signs, b"\n")
        own.disarm_reason = own.active_errors = own.procedure_result = 0
    else:
        _property(io, state, b"w axis", axis, b".error 0")  # `sc` would clear the other axis too


@kernel
def _switch_on(io: Io, state: HostState, axis: int, own: AxisState) -> None:
    if state.watchdog:  # the board may have restarted unnoticed, and so have lost it
        start = io.out_size
        put_bytes(io, b"w axis")
        put_byte(io, ZERO + axis)
        put_bytes(io, b".config.watchdog_timeout ")
        put_number(io, state.watchdog, 6)
        end_line(io, start, state.signs, b"\n")
        _feed_watchdog(io, state, axis)
        _property(io, state, b"w axis", axis, b".config.enable_watchdog 1")
    _motion(io, state, _C, axis, 0.0, 1)  # a neutral goal, which also feeds the watchdog
    _clear_errors(io, state, axis, own)  # the watchdog may have expired unseen, with nothing to stop
    _property(io, state, b"w axis", axis, b".requested_state 8")


@kernel
def _command(io: Io, state: HostState, unit: UnitIo, own: AxisState) -> None:
    axis = unit.address
    switches_on = unit.mode != COAST and unit.previous_mode == COAST
    if switches_on or (unit.mode == COAST and unit.previous_mode != COAST):
        own.changed_ns, own.idles_owed, own.has_run = io.now_ns, IDLE_REPEATS, 0

    if unit.mode == COAST:
        _feed_watchdog(io, state, axis)  # it counts in idle too
        if own.must_clear:
            _clear_errors(io, state, axis, own)
        if own.idles_owed:
            _property(io, state, b"w axis", axis, b".requested_state 1")
        own.must_clear, own.idles_owed = 0, max(own.idles_owed - 1, 0)

    for k in range(own.n_settings):
        if switches_on:
            own.settings[k].stage = settings.UNWRITTEN
        settings.write_if_due(io, state.signs, unit, own.settings[k])
    if switches_on:
        _switch_on(io, state, axis, own)

    if unit.mode == TORQUE:
        _motion(io, state, _C, axis, target_in_steps(unit, _STEP) * _STEP, 1)
    elif unit.mode == POSITION:
        _motion(io, state, _P, axis, target_in_steps(unit, _STEP * TURN) * _STEP, 3)
    elif unit.mode != COAST:
        _motion(io, state, _V, axis, 0.0 if unit.mode == BRAKE else target_in_steps(unit, _STEP * TURN) * _STEP, 2)


@kernel
def _ask_setting(io: Io, state: HostState) -> bool:
    """Read back the first setting that is waiting for it, if any is."""
    for index in range(io.n_units):
        own = state.axes[index]
        for k in range(own.n_settings):
            if own.settings[k].stage == settings.UNREAD:
                settings.ask_for(io, state.signs, io.units[index].address, own.settings[k])
                _expect(io, _SETTING + k, index)
                return True
    return False


@kernel
def _ask_status(io: Io, state: HostState) -> None:
    """Read the next error or state in turn."""
    kinds = 4 if state.is_0_6 else 2
    index, kind = state.next_read // kinds, _ERROR + state.next_read % kinds
    first = b".disarm_reason" if state.is_0_6 else b".error"
    paths = (first, b".current_state", b".active_errors", b".procedure_result")
    _property(io, state, b"r axis", io.units[index].address, paths[kind - _ERROR])
    _expect(io, kind, index)
    state.next_read = (state.next_read + 1) % (kinds * io.n_units)


@kernel
def _ask_property(io: Io, state: HostState) -> None:
    """Read one property, if it is time to. Settings take turns with the status, so that neither starves the other."""
    if not state.read_a_setting and _ask_setting(io, state):
        state.read_a_setting = 1
    elif io.n_units > 1 or state.cycles_unread >= CYCLES_A_READ or io.clock_ns - state.read_ns >= _READ_NS:
        _ask_status(io, state)
        state.cycles_unread, state.read_ns, state.read_a_setting = 0, io.clock_ns, 0


@kernel
def _ask_feedback(io: Io, state: HostState) -> None:
    for index in range(io.n_units):
        _motion(io, state, _F, io.units[index].address, 0.0, 0)
        _expect(io, _FEEDBACK, index)
    state.feedback_owed = 0


@kernel
def encode(io: Io, state: HostState) -> None:
    for index in range(io.n_units):
        if io.units[index].has_motor:
            _command(io, state, io.units[index], state.axes[index])
    state.cycles_unread += 1
    if not state.is_0_6:
        _ask_feedback(io, state)
        _ask_property(io, state)
    elif io.n_requests:
        state.feedback_owed = 1
    else:
        _ask_feedback(io, state)
    avoid_full_packet(io)


# Receiving


@kernel
def frame(io: Io, state: HostState, data: Bytes) -> int:
    return find_line(data, False)


@kernel
def _host_finding(own: AxisState) -> int:
    """The error of an axis that reports none itself, or 0."""
    for k in range(own.n_settings):
        if own.settings[k].stage == settings.REFUSED:
            return errors.SETTING_REFUSED + own.settings[k].path
    if own.not_running:
        return errors.NOT_RUNNING + min(own.procedure_result, errors.LAST_RESULT)
    return 0


@kernel
def _take_state(io: Io, unit: UnitIo, own: AxisState, value: int, asked_ns: int) -> None:
    settled = asked_ns - own.changed_ns > _SETTLE_NS
    driven = unit.mode != COAST and unit.previous_mode != COAST  # arming waits for the next cycle
    own.wrong_states = own.wrong_states + 1 if settled and driven and value != CLOSED_LOOP else 0
    if settled:  # twice, so that the error read in between can give the true cause
        own.not_running = own.wrong_states >= 2
    own.has_run |= driven and value == CLOSED_LOOP
    if own.not_running and own.has_run and not unit.error:  # it has left closed loop with no error to show for it
        io.may_have_rebooted = 1
    if unit.mode == COAST and value != IDLE:
        own.idles_owed |= 1
    if not unit.error:
        unit.error = _host_finding(own)


@kernel
def _take_error(unit: UnitIo, own: AxisState, code: int, only_watchdog: bool) -> None:
    own.missed_errors = 0
    if only_watchdog and unit.mode == COAST and not unit.error:
        own.must_clear = 1  # it expired with nothing to stop
    else:
        unit.error = code if code else _host_finding(own)


@kernel
def _take_status(io: Io, state: HostState, unit: UnitIo, own: AxisState, kind: int, value: int, asked_ns: int) -> None:
    if not unit.has_motor or (unit.mode != COAST and asked_ns < own.changed_ns):
        return
    if kind == _STATE:
        _take_state(io, unit, own, value, asked_ns)
    elif kind == _RESULT:
        own.procedure_result = value
    elif state.is_0_6:
        if kind == _ERROR:
            own.disarm_reason = value
        else:
            own.active_errors = value
        bits = own.disarm_reason | own.active_errors
        _take_error(unit, own, errors.OF_0_6 | bits if bits else 0, bits == errors.WATCHDOG_EXPIRED_0_6)
    else:
        own.doubtful_errors = own.doubtful_errors + 1 if value == IDLE else 0
        if own.doubtful_errors != 1:  # the first may be a late reply about the state
            _take_error(unit, own, value, value == errors.WATCHDOG_EXPIRED)


@kernel
def _judge_setting(unit: UnitIo, own: AxisState, setting: settings.KeptSetting, took: bool) -> None:
    settings.conclude(setting, took)
    if setting.stage == settings.REFUSED and not unit.error:
        unit.error = _host_finding(own)


@kernel
def _take_feedback(io: Io, state: HostState, turns: float, turns_a_second: float, asked_ns: int) -> None:
    own = state.axes[min(state.pairs, io.n_units - 1)]
    own.position, own.velocity = turns * TURN, turns_a_second * TURN
    state.pairs += 1
    # Replies come in order, so a setting that was asked for before this will get none.
    for index in range(io.n_units):
        for k in range(state.axes[index].n_settings):
            setting = state.axes[index].settings[k]
            if setting.stage == settings.AWAITED and setting.asked_ns < asked_ns:
                _judge_setting(io.units[index], state.axes[index], setting, False)


@kernel
def _take_sample(io: Io, state: HostState) -> None:
    """End a cycle's feedback. It counts only if each axis answered once."""
    if state.pairs == io.n_units:
        for index in range(io.n_units):
            unit, own = io.units[index], state.axes[index]
            if own.position_period:
                own.position = unwrap(unit.position, own.position, own.position_period)
            unit.position, unit.velocity = own.position, own.velocity
            sampled(io, unit)
    state.pairs = 0


@kernel
def _give_up(io: Io, state: HostState) -> None:
    """The oldest request will get no answer. An unchecked board may be of a firmware that has no such property."""
    unit, own = io.units[_awaited_unit(io)], state.axes[_awaited_unit(io)]
    if state.unchecked and unit.has_motor and _awaited_kind(io) == _ERROR:
        own.missed_errors += 1
        if own.missed_errors >= _MOST_MISSED_ERRORS:
            unit.error = errors.ERRORS_UNREADABLE
    abandon(io)


@kernel
def _could_answer(kind: int, is_pair: bool, value: float, only_a_setting: bool) -> bool:
    """Whether a reply of firmware 0.5 fits this kind of request. No state is 0 or over 15, and no error 2 to 15."""
    if is_pair or kind == _FEEDBACK:
        return is_pair and kind == _FEEDBACK
    if kind >= _SETTING or only_a_setting:
        return kind >= _SETTING
    return value == 1 or (kind == _ERROR) == (value == 0 or value > _LAST_STATE)


@kernel
def _take_words(io: Io, state: HostState, text: Bytes) -> int:
    """A line that starts with no number. A refusal is a bad frame; the debug output that shares the port is not."""
    if after(text, 0, b"invalid property") >= 0 and io.n_requests and _awaited_kind(io) != _FEEDBACK:
        _give_up(io, state)
    for word in (b"invalid ", b"not implemented", b"unknown command", b"nan", b"-nan", b"inf", b"-inf"):
        if after(text, 0, word) >= 0:
            return BAD
    return IGNORED


@kernel
def _take_reply(io: Io, state: HostState, first: float, second: float) -> None:
    """Act on the answer to the oldest request."""
    kind, asked_ns = _awaited_kind(io), io.request_times_ns[io.first_request]
    unit, own = io.units[_awaited_unit(io)], state.axes[_awaited_unit(io)]
    if io.unanswered and state.pairs:  # feedback from before a timeout must not complete a sample
        state.pairs = io.n_units + 1
    answered(io)
    if kind == _FEEDBACK:
        _take_feedback(io, state, first, second, asked_ns)
    elif kind < _SETTING:
        _take_status(io, state, unit, own, kind, int(first), asked_ns)
    else:
        setting = own.settings[kind - _SETTING]
        if setting.stage == settings.AWAITED and setting.asked_ns == asked_ns:  # else it has been written since
            _judge_setting(unit, own, setting, settings.same_value(first, setting.written))
    if (kind == _FEEDBACK) == (io.n_units == 1):
        _take_sample(io, state)

    if state.is_0_6:
        if kind == _FEEDBACK:
            _ask_property(io, state)
        if state.feedback_owed and not io.n_requests:
            _ask_feedback(io, state)


@kernel
def decode(io: Io, state: HostState, line: Bytes) -> int:
    end = text_end(line)
    text = line[:end]
    first, first_end = parse_float(text, 0)
    if first_end < 0:
        return _take_words(io, state, text)
    if state.wants_signed and line[end] != STAR:
        return BAD

    second, second_end = parse_float(text, first_end)
    is_pair = second_end >= 0
    if not is_pair and first_end < end and text[first_end] == _D:  # firmware 0.5.3 answers "0d" for 0
        first_end += 1
    if skip_blanks(text, second_end if is_pair else first_end) != end:
        return BAD
    keeps_settings = state.axes[0].n_settings + state.axes[1].n_settings > 0
    fits_status = 0 <= first < (errors.OF_0_6 if state.is_0_6 else errors.NOT_RUNNING)
    if not (is_pair or fits_status or keeps_settings):
        return BAD
    only_a_setting = not fits_status
    for at in range(end):
        only_a_setting |= keeps_settings and text[at] == POINT

    # Find the request that it answers.
    if state.is_0_6:
        kind = _awaited_kind(io)
        if is_pair != (kind == _FEEDBACK) or (only_a_setting and _FEEDBACK < kind < _SETTING):
            return IGNORED  # it is late, and its request has been forgotten
    else:
        while io.n_requests and not _could_answer(_awaited_kind(io), is_pair, first, only_a_setting):
            _give_up(io, state)
    if not io.n_requests:
        state.pairs = 0
        return IGNORED
    _take_reply(io, state, first, second)
    return GOOD


CODEC = Codec(HostState, frame, decode, encode)
