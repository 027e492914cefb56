"""The state of the ODrive host's codec."""

from __future__ import annotations

from rtsim.native.record import Records, array, fixed, formerly, record
from rtsim_drivers.odrive.settings import MOST_SETTINGS, KeptSetting


@record
class AxisState:
    """What the host keeps for one unit."""

    # Set by `start`.
    position_period: float  # rad; the board's position wraps at this, or never if it is 0
    n_settings: int
    settings: Records[KeptSetting] = array(KeptSetting, MOST_SETTINGS)

    # Switching on and off.
    changed_ns: int  # when it was last switched on or off
    idles_owed: int  # how many more cycles must ask for the idle state
    must_clear: int  # 1 if its watchdog expired while it was idle, so the next cycle clears that error

    # What the reads of its errors and state have shown.
    wrong_states: int = formerly("refusals")  # reads in a row that found it out of closed loop while it was driven
    not_running: int = formerly("refused")  # 1 once that has happened twice
    has_run: int  # 1 if a read has found it in closed loop since it was last switched on
    doubtful_errors: int = formerly("ones")  # error reads in a row that gave 1, which is also the idle state
    missed_errors: int  # error reads in a row that got no answer
    disarm_reason: int  # firmware 0.6's property of that name
    active_errors: int  # likewise
    procedure_result: int  # likewise

    # Feedback, kept here until every axis has answered.
    position: float  # rad
    velocity: float  # rad/s


@record
class HostState:
    """The state of the host's codec."""

    signs: int = fixed()  # 1 if our lines carry a checksum
    unchecked: int = fixed()  # 1 with `configure = false`, when the board may have been silent at the start
    watchdog: float = fixed()  # s, written at each arming; 0 to leave the board's alone
    wants_signed: int  # 1 if the board signs its replies, so that an unsigned one is damaged
    is_0_6: int  # 1 for firmware 0.6, and 0 for 0.5

    feedback_owed: int  # firmware 0.6: 1 if a cycle's `f` is waiting for the last request to be answered
    cycles_unread: int  # cycles since a property was last asked for
    read_ns: int  # when that was
    read_a_setting: int  # 1 if that property was a setting, so that the next is an error or a state
    next_read: int  # which error or state is next, counting through the units
    pairs: int  # the feedback replies that have come since the last sample or property
    axes: Records[AxisState] = array(AxisState, 2)  # in the order of `io.units`
