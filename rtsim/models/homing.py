"""Homing: whether a joint's zero is known, and the search for it at a hard stop or a switch.

A search only proposes a command. The gate takes that in place of the motor's own, and limits it as it does any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np

from rtsim.models.actuators.impedance import PARTS, Impedance
from rtsim.models.flags import all_of, any_of
from rtsim.params import Param
from rtsim.systems import Input, Member, Output, State, System, View, after_step, update

SETTLE_S = 0.25
"""How long a joint must stand still to count as blocked, and how long it goes on once it is off its switch."""
MOST_LEAD = 1.5
"""The reference is never further from the joint than this many times the `lag`."""
MOST_VELOCITY = 1.5
"""A velocity command is at most this many times the search's, so that a joint can catch up."""
_BLOCKED_LEAD, _BLOCKED_EFFORT, _BLOCKED_SPEED = 1.25, 0.95, 0.1
"""A blocked joint trails by this many lags, gets this share of the effort, and has less than this of the speed."""
_STRAINED_EFFORT, _STRAINED_LAGS = 0.75, 0.25
"""A stop takes the effort from this share to the whole within so many lags. A load that grows takes longer."""
_VELOCITY_GAIN = 5.0  # 1/s: far slower than any drive's velocity loop


class HomingStage(IntEnum):
    """The values of `motor.NAME.homing`."""

    unhomed = 0
    leaving = 1  # it began on its switch
    seeking = 2
    parking = 3
    homed = 4


@dataclass(frozen=True)
class HomingSearch:
    """How one joint looks for its zero. All values are at the joint."""

    mode: str
    velocity: float
    effort: float
    lag: float
    """The distance from the joint to the reference at which the servo pushes with all of `effort`."""
    park: float
    pressed: bool | None
    """Whether the switch is non-zero when it is pressed; None for a hard stop."""
    gains: tuple[float, float, float] | None
    """kp, ki and kd, unless the drive closes the loop."""
    per_ampere: float = 1.0


@dataclass(frozen=True)
class HomingSetup:
    """What a rig tells the `Homing` of one motor."""

    motor: str
    inside: tuple[float, float]
    """The positions at which the limits can take over."""
    timeout: float
    longest_silence: float
    """Of the encoder's device."""
    search: HomingSearch | None


def _is(stage: Any, stages: Iterable[HomingStage]) -> Any:
    return any_of(stage == float(each) for each in stages)


def _becomes(stage: Any, when: Any, other: HomingStage) -> Any:
    return np.where(when, float(other), stage)


def _finite(measurement: Any) -> Any:
    """The gate trips on a measurement that is not finite. It must not get into a state, and outlast a reset."""
    return np.where(np.isfinite(measurement), measurement, 0.0)


_MOVING = (HomingStage.leaving, HomingStage.seeking, HomingStage.parking)


class Homing(System):
    """The homing of one joint. It is `homed` once its encoder has been zeroed and it is inside its position limits."""

    setup = Param.any(description="A HomingSetup.")

    armed = Input(1)
    position = Input(1)
    velocity = Input(1)
    zeroings = Input(1)
    """How often a command or a signal has zeroed the encoder."""
    age = Input(1, default=0.0)
    error = Input(1, default=0.0)
    reboots = Input(1, default=0.0)
    reconnects = Input(1, default=0.0)
    """Those of the encoder's device. It may have lost its count in either, and any silence may hide a restart."""
    start = Input(1, default=1.0)
    switch = Input(1, default=0.0)
    effort = Input(1, default=0.0)
    """What a drive that closes its own loop reports."""
    busy = Input(1, default=0.0)
    """Whether the gate takes this command."""
    jump = Input(1, default=0.0)

    stage = State(initial=HomingStage.unhomed, output=True)

    def declare(self) -> Mapping[str, Member]:
        states = {name: State() for name in ("elapsed", "seen_zeroings", "seen_restarts")}
        members: dict[str, Member] = {"homed": Output(lambda _, c: (c.stage == float(HomingStage.homed)) * 1.0, 1)}
        if search := self.setup.search:
            states |= {name: State() for name in ("reference", "integral", "mark", "still_for", "off_for")}
            states |= {name: State() for name in ("started", "was_armed", "strained_from")}
            states["found"] = State(output=True)
            states["command"] = State(len(PARTS) if search.mode == "impedance" else 1, output=True)
            members["carry"] = after_step("reference", "mark")(lambda _, c: (c.reference + c.jump, c.mark + c.jump))
        return {**members, **states, "advance": update("stage", *states)(Homing._advance)}

    def _advance(self, c: View) -> dict[str, Any]:
        setup, armed = self.setup, c.armed != 0
        inside = all_of([c.position >= setup.inside[0], c.position <= setup.inside[1]])
        restarts, lost = 0.0, False
        if c.connected("age"):
            restarts = c.reboots + c.reconnects
            lost = np.logical_or(restarts != c.seen_restarts, c.age > setup.longest_silence)
            # The gate trips on silence and on an error. After a quick restart a search would begin unasked.
            c.fail(
                lambda: (
                    f"{setup.motor}: its encoder's device has restarted or a count has jumped, so its zero may be "
                    "lost; home it again"
                ),
                when=all_of([armed, restarts != c.seen_restarts, c.error == 0, c.age <= setup.longest_silence]),
            )
        new = {"seen_zeroings": c.zeroings, "seen_restarts": restarts}

        # A joint that is zeroed at its stop while it is driven keeps the tight limits until it is inside the others.
        stage = _becomes(c.stage, c.zeroings != c.seen_zeroings, HomingStage.homed)
        stage = _becomes(
            stage, all_of([c.zeroings != c.seen_zeroings, armed, np.logical_not(inside)]), HomingStage.parking
        )
        if setup.search:
            stage = self._search(c, setup.search, stage, inside, new)
        else:
            stage = _becomes(stage, all_of([stage == float(HomingStage.parking), inside]), HomingStage.homed)
        interrupted = all_of([_is(stage, _MOVING), np.logical_not(armed)])
        new["stage"] = stage = _becomes(stage, np.logical_or(interrupted, lost), HomingStage.unhomed)

        new["elapsed"] = np.where(_is(stage, _MOVING), c.elapsed + c.dt, 0.0)
        c.fail(self._describe_timeout, when=new["elapsed"] > setup.timeout, values=(stage,))
        return new

    def _search(self, c: View, search: HomingSearch, stage: Any, inside: Any, new: dict[str, Any]) -> Any:
        """The next stage. The search's own states go into `new`."""
        start = c.start != 0 if c.connected("start") else True
        wanted = all_of([c.armed != 0, start])
        new["started"], new["was_armed"] = start * 1.0, c.armed
        again = all_of([wanted, c.started == 0]) if c.connected("start") else False
        pressed = False if search.pressed is None else (c.switch != 0) == search.pressed
        begins = all_of([wanted, np.logical_or(stage == float(HomingStage.unhomed), again)])
        stage = _becomes(stage, all_of([_is(stage, _MOVING), np.logical_not(wanted)]), HomingStage.unhomed)
        stage = _becomes(_becomes(stage, begins, HomingStage.seeking), all_of([begins, pressed]), HomingStage.leaving)
        leaving, seeking, parking = (stage == float(each) for each in _MOVING)

        # Move the reference on. It starts from the joint, and waits for it.
        speed, most = abs(search.velocity), MOST_LEAD * search.lag
        driving, position = all_of([c.armed != 0, c.busy != 0, c.was_armed != 0]), _finite(c.position)
        reference = np.where(driving, c.reference, position)
        arrived = abs(search.park - reference) < speed * c.dt / 2
        velocity = np.where(parking, np.clip((search.park - reference) / c.dt, -speed, speed), 0.0)
        velocity = np.where(seeking, search.velocity, np.where(leaving, -search.velocity, velocity))
        new["reference"] = reference = np.clip(reference + velocity * c.dt, position - most, position + most)
        effort = self._command(c, search, velocity, driving, new)
        at_full_effort = True if search.gains is None else abs(effort) >= _BLOCKED_EFFORT * search.effort

        # See whether the joint has stopped following.
        trails = (reference - c.position) * np.sign(velocity) >= _BLOCKED_LEAD * search.lag
        still = all_of([trails, at_full_effort, abs(c.position - c.mark) < _BLOCKED_SPEED * speed * SETTLE_S])
        new["mark"] = np.where(still, c.mark, position)
        blocked = all_of([still, c.still_for >= SETTLE_S])
        strained = all_of([seeking, driving, effort * np.sign(velocity) >= _STRAINED_EFFORT * search.effort])
        new["strained_from"] = np.where(strained, c.strained_from, position)
        abruptly = (position - new["strained_from"]) * np.sign(velocity) <= _STRAINED_LAGS * search.lag
        found = all_of([seeking, all_of([blocked, abruptly]) if search.pressed is None else pressed])
        new["still_for"], new["found"] = np.where(still, c.still_for + c.dt, 0.0), found * 1.0
        new["off_for"] = np.where(all_of([leaving, np.logical_not(pressed)]), c.off_for + c.dt, 0.0)
        c.fail(self._describe_block, when=all_of([blocked, np.logical_not(found)]), values=(stage,))

        stage = _becomes(stage, new["off_for"] >= SETTLE_S, HomingStage.seeking)
        stage = _becomes(stage, all_of([parking, arrived, inside, abs(c.velocity) < speed]), HomingStage.homed)
        return _becomes(stage, found, HomingStage.parking)

    def _command(self, c: View, search: HomingSearch, velocity: Any, driving: Any, new: dict[str, Any]) -> Any:
        """Put the command that follows the reference into `new`. Returns the effort with which it pushes."""
        reference = new["reference"]
        error = reference - _finite(c.position)
        if search.gains is None:
            most = MOST_VELOCITY * abs(search.velocity)
            catching_up = np.clip(velocity + _VELOCITY_GAIN * error, -most, most)
            new["command"] = reference if search.mode == "position" else catching_up
            return c.effort
        kp, ki, kd = search.gains
        spring = kp * error + kd * (velocity - _finite(c.velocity))
        # The integral may grow only as far as takes the effort to its limit, as a PID's does.
        least, most = np.minimum(-search.effort - spring, c.integral), np.maximum(search.effort - spring, c.integral)
        new["integral"] = integral = np.where(driving, np.clip(c.integral + ki * c.dt * error, least, most), 0.0)
        if search.mode == "impedance":
            new["command"] = np.hstack(Impedance(reference, velocity, kp, kd, integral))
        else:
            new["command"] = (spring + integral) / search.per_ampere
        return spring + integral

    def _describe_timeout(self, stage: float) -> str:
        setup = self.setup
        goal = "its switch" if setup.search and setup.search.pressed is not None else "a hard stop"
        what = "come inside its position limits" if stage == HomingStage.parking else f"found {goal}"
        return f"{setup.motor}: homing has not {what} in {setup.timeout:g} s; see its homing.timeout and effort_limit"

    def _describe_block(self, stage: float) -> str:
        if stage == HomingStage.seeking and self.setup.search.pressed is None:
            return (
                f"{self.setup.motor}: homing failed, as the joint may have stalled under its load, and not at a hard "
                "stop; raise its homing.effort_limit to 1.5 times that load, or give it a switch"
            )
        where = {
            HomingStage.leaving: "before it came off its switch; see that the switch works, and its switch_level",
            HomingStage.seeking: "before it reached its switch; see that the switch works, and the sign of velocity",
            HomingStage.parking: "on its way to park; clear the way, or raise its homing.effort_limit",
        }[HomingStage(int(stage))]
        return f"{self.setup.motor}: homing failed, as the joint was blocked {where}"


class Handover(System):
    """Whether the searches still have the motors, and so whether the controllers are to count as armed."""

    count = Param.any(description="The number of searches. The inputs `homed.N` say which have ended.")

    armed = Input(1)

    def _busy(self, c: View) -> Any:
        return 1.0 - reduce(np.minimum, (c[f"homed.{number}"] for number in range(self.count)))

    def declare(self) -> Mapping[str, Member]:
        return {
            **{f"homed.{number}": Input(1) for number in range(self.count)},
            "busy": Output(Handover._busy, 1),
            "released": Output(lambda self, c: c.armed * (1.0 - self._busy(c)), 1),
        }
