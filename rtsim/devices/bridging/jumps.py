"""Finds a jump in an encoder's count that its shaft cannot have made, as when a board restarts and counts afresh.

One wild reading is noise, and a sudden start goes on in the next sample. So a reading that is out of reach is only
suspected, and the sample after it decides. A sensor that is slower than its link repeats each reading, so there it is
the sensor's next update that decides.
"""

from __future__ import annotations

import math

from rtsim.devices.codec import Io, UnitIo
from rtsim.native.kernel import kernel
from rtsim.native.record import fixed, record

_SLOW_GAP_S = 0.03
"""Over a gap this long, a joint may start and stop unseen by one more `margin`. For 0.05 rad that takes 220 rad/s^2."""
_COARSEST_STEP = math.tau / 6
"""That of Hall sensors on a motor with two poles."""
_SWIFT_STEPS = 2.5
"""A reading that changes by more steps than this would have changed sooner, had its sensor been updated."""
_ROUNDING = 0.01
"""In rad: how far past the end of its turn a wrapping angle may be rounded."""


@record
class JumpWatch:
    """What is remembered of one encoder's readings. Distances are on the shaft."""

    margin: float = fixed()  # a smaller change is never a jump; 0 if this encoder is not watched
    period: float = fixed()  # at which the encoder's signal wraps, so that whole ones do not matter; else 0

    samples: int  # the unit's count of samples at the last reading that was believed
    sampled_ns: int  # the host's time of that reading
    reboots: int  # `io.reboots` then
    position: float
    speed: float  # as the device reported it; 0 if it reports none
    interval: float  # s, since the reading before. A long one may mean that this reading came late.
    travel: float  # over about the last timeout, which is as late as a reading can be
    most_travel: float  # the recent peak of its size, which outlasts a reversal
    least_step: float  # of all changes so far, which is about the encoder's resolution; 0 before the first
    unchanged: float  # s, for which the reading has been the same
    update_period: float  # s, of the sensor itself, judged by how often a moving reading changes; 0 before it has moved

    suspect_samples: int  # as `samples`, for a reading that was out of reach; 0 if the last one was not
    suspect_ns: int
    suspect_position: float


@kernel
def _change(watch: JumpWatch, before: float, now: float) -> float:
    """From one reading to another. Where both lie in one turn, the board may wrap, so it is the short way round."""
    change, least, most = now - before, min(before, now) + _ROUNDING, max(before, now) - _ROUNDING
    in_one_turn = (least >= 0 and most <= math.tau) or (least >= -math.pi and most <= math.pi)
    period = watch.period or (math.tau if in_one_turn else 0.0)
    return change - period * math.floor(change / period + 0.5) if period else change


@kernel
def _seconds(io: Io, elapsed_ns: int, samples: int) -> float:
    """The time that so many samples span. Those that arrive in a burst were taken a period apart."""
    return max(elapsed_ns, samples * io.period_ns) / 1e9


@kernel
def _reach(io: Io, watch: JumpWatch, samples: int, sampled_ns: int, speed: float) -> float:
    """How far a later reading can be from the one that was last believed."""
    seconds = max(_seconds(io, sampled_ns - watch.sampled_ns, samples - watch.samples), watch.interval)
    seconds = max(seconds, watch.update_period)
    step = watch.least_step
    if not step and seconds < 1.5e-9 * io.period_ns:  # the first step of a coarse encoder, with no sample missed
        step = _COARSEST_STEP
    unseen = watch.margin * (1 + (seconds / _SLOW_GAP_S) ** 2)
    return unseen + 1.5 * min(step, _COARSEST_STEP) + watch.most_travel + 2 * max(speed, watch.speed) * seconds


@kernel
def _awaits_update(io: Io, watch: JumpWatch, seconds: float) -> bool:
    """Whether a sensor that is slower than its link may have had no update, so long after its last."""
    cycle = io.period_ns / 1e9
    return watch.update_period > 1.5 * cycle and seconds < watch.update_period + cycle / 2


@kernel
def _learn_from(watch: JumpWatch, change: float) -> None:
    """Take in a change of the reading that is believed."""
    watch.travel += change
    watch.least_step = min(watch.least_step or math.inf, abs(change))
    is_swift = abs(change) > _SWIFT_STEPS * watch.least_step
    longest = watch.update_period if watch.update_period and not is_swift else _SLOW_GAP_S
    watch.update_period, watch.unchanged = min(watch.unchanged, longest), 0.0


@kernel
def has_jumped(io: Io, unit: UnitIo, watch: JumpWatch, timeout_ns: int) -> bool:
    """Judge a unit's newest sample. True, once, when a jump is certain."""
    if unit.samples in (watch.samples, watch.suspect_samples):
        return False
    elapsed_ns, speed = unit.sampled_ns - watch.sampled_ns, 0.0 if unit.derives_velocity else abs(unit.velocity)
    change, jumped = _change(watch, watch.position, unit.position), False
    if not watch.samples or io.reboots != watch.reboots:
        change, elapsed_ns = 0.0, 0
    elif watch.suspect_samples:
        since = _seconds(io, unit.sampled_ns - watch.suspect_ns, unit.samples - watch.suspect_samples)
        if unit.position == watch.suspect_position and _awaits_update(io, watch, since):
            return False
        onward = abs(_change(watch, watch.suspect_position, unit.position)) / since
        reach = _reach(io, watch, watch.suspect_samples, watch.suspect_ns, max(speed, onward))
        jumped = min(abs(change), abs(_change(watch, watch.position, watch.suspect_position))) > reach
    elif abs(change) > _reach(io, watch, unit.samples, unit.sampled_ns, speed):
        watch.suspect_samples, watch.suspect_ns, watch.suspect_position = unit.samples, unit.sampled_ns, unit.position
        return False

    watch.interval = elapsed_ns / 1e9
    fading = math.exp(-_seconds(io, elapsed_ns, 1) * 1e9 / timeout_ns)
    watch.travel *= fading
    watch.unchanged += _seconds(io, elapsed_ns, unit.samples - watch.samples)
    if change and not jumped:
        _learn_from(watch, change)
    watch.most_travel = max(watch.most_travel * fading, abs(watch.travel))
    watch.samples, watch.sampled_ns, watch.reboots = unit.samples, unit.sampled_ns, io.reboots
    watch.position, watch.speed, watch.suspect_samples = unit.position, speed, 0
    return jumped
