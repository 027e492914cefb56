"""The `rig` fixture: a rig in another process, with a clock of the test's own.

That clock starts at the first call that lets time pass or looks at the rig. Stimuli wait until then, so that they land
on the same ticks whether the rig was standing at tick 0 or has been running for a week.
"""

from __future__ import annotations

import contextlib
import copy
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rtsim.params.errors import ConfigError
from rtsim.service.client import Client, Refused, Value
from rtsim.testing.arrangement import Limits
from rtsim.testing.check import Check, Plot
from rtsim.testing.events import Condition
from rtsim.testing.judge import Judge
from rtsim.testing.process import Process
from rtsim.testing.quantities import Quantity, clock, lapse, pattern_of, seconds_of
from rtsim.testing.run import Run
from rtsim.testing.witness import RigFault, Witness

__tracebackhide__ = True

Stimulus = Callable[[Client, int | None], int]
"""Sends a command for a tick, or for now, and returns its tick."""

ESTOP = "emergency stop"
_LEAD_A_STIMULUS_S = 0.02
_LONGEST_POLL_S = 0.05


class LiveRig:
    def __init__(
        self, mode: str, own: Witness, companions: Sequence[Witness], controller: Process | None, limits: Limits
    ) -> None:
        self.mode, self.controller = mode, controller
        self.checks: list[Check] = []
        self.changed: dict[str, Value] = {}
        """The values that were there before the test set them."""
        self.injected: list[str] = []
        self.estops = 0
        self.expected: re.Pattern[str] | None = None
        self.fault: str | None = None
        """The first fault of the test."""
        self._own, self._companions, self._limits = own, companions, limits
        self._unpaced = own.now["speed"] is None
        self._waiting: list[tuple[int, Stimulus]] | None = []
        """Stimuli by the test's tick. None once the clock has started."""
        self._stretch: int | None = None
        """The tick of the first stimulus that was sent for now, since time last passed."""

    def __repr__(self) -> str:
        return f"<rig {self._own.now['rig']}, {self.mode}, at {clock(self.time)}>"

    @property
    def client(self) -> Client:
        """For the rest of the control protocol. Its times are the rig's, and not the test's."""
        return self._own.client

    @property
    def time(self) -> float:
        """On the test's clock: how far it has run."""
        return self._own.seconds(self._own.last)

    def status(self) -> dict[str, Any]:
        """If stimuli are waiting for the clock to start, one tick is run first."""
        if self._waiting:
            self._run_a_tick()
        return self._own.look()

    # Stimuli.

    def arm(self, *, at: Quantity | None = None) -> None:
        self._send(lambda client, tick: client.arm(tick=tick, wait=True), at)

    def disarm(self, *, at: Quantity | None = None) -> None:
        self._send(lambda client, tick: client.disarm(tick=tick), at)

    def set(self, name: str | dict[str, Any], value: Any = None, *, at: Quantity | None = None) -> None:
        """A parameter, or a dict of several, which land on one tick."""
        values = copy.deepcopy(name if isinstance(name, dict) else {name: value})  # they may be sent later
        if any(one is None for one in values.values()):
            raise ConfigError('a value is missing; write rig.set("model.target.value", "30 deg")')
        with self._own.asking() as client:
            if new := [key for key in values if key not in self.changed]:
                self.changed |= {key: old for key, old in client.get(*new).items() if key in new}
        self._send(lambda client, tick: client.set(values, tick=tick), at)

    def inject(self, target: str, kind: str, /, *, at: Quantity | None = None, **keys: Any) -> None:
        settings = copy.deepcopy(keys)
        self.injected.append(target)
        self._send(lambda client, tick: client.inject(target, kind, tick=tick, **settings), at)

    def estop(self) -> None:
        """At once. The fault that it latches needs no `expect_fault`."""
        self._start_clock()
        self.estops += 1
        with self._own.asking() as client:
            client.estop()

    def reset(self) -> None:
        """Clear a fault, and drop the stimuli that are still to come. The rig stays disarmed."""
        self._start_clock()
        with self._own.asking() as client:
            client.reset()

    def expect_fault(self, match: str = "") -> None:
        """The test runs on after a fault whose text matches, and fails if there is none."""
        self.expected = pattern_of(match)

    def _send(self, stimulus: Stimulus, at: Quantity | None) -> None:
        own = self._own
        if self._waiting is not None:
            self._waiting.append((0 if at is None else self._ticks(at), stimulus))
        elif at is None:
            with own.asking() as client:
                tick = stimulus(client, None)
            self._stretch = tick if self._stretch is None else self._stretch
        elif own.first + self._ticks(at) < own.last:
            raise ConfigError(f"at={at!r} has passed, since the test is at {clock(self.time)}; add rig.time to it")
        else:
            self._schedule(own.first + self._ticks(at), stimulus)

    def _schedule(self, tick: int, stimulus: Stimulus) -> None:
        try:
            with self._own.asking() as client:
                stimulus(client, tick)
        except ConfigError as error:
            raise error.with_traceback(None) from None
        except Refused as refusal:
            if "has passed" not in str(refusal):
                raise
            late = f"was past {clock(self._own.seconds(tick))} before the stimulus for that time reached it"
            raise self._own.invalid(f"{late}; give it earlier in the test, or raise --rig-lead") from None

    def _ticks(self, time: Quantity) -> int:
        return round(seconds_of(time) * 1e9 / self._own.step_ns)

    # Time.

    def run_for(self, duration: Quantity) -> Run:
        """Returns this stretch, on the test's clock."""
        ticks = self._ticks(duration)
        if not ticks:
            raise ConfigError(f"{duration!r} is shorter than a tick; give at least {lapse(self._own.step_ns / 1e9)}")
        start, now = self._next_stretch()
        self._advance(now + ticks)
        return self._run_from(start)

    def wait_until(
        self, condition: Callable[[Run], Condition | bool], *, timeout: Quantity, every: Quantity = 0.05
    ) -> float:
        """Run until `condition(run)` holds, and return when it first did. It is given the stretch so far."""
        patience, stride = max(self._ticks(timeout), 1), max(self._ticks(every), 1)
        start, now = self._next_stretch()
        end = now + patience
        while True:
            self._advance(now := min(max(now + stride, self._own.now["tick"]), end))
            run = self._run_from(start)
            found = condition(run)
            if isinstance(found, Condition):
                name, times, plot = f'"{found.name}"', found.time[found.true == 1], found.signal
            else:
                name, times, plot = "the condition", np.array([self.time] if found else []), Plot()
            judge = Judge(run, "wait_until", name, "s", plot)
            if len(times):
                plot.times["true"] = times[0]
                return judge.decide(True, f"{name} is true at {clock(times[0])}", times[0])
            if now >= end or self._own.ending:
                since = clock(self._own.seconds(start))
                judge.decide(False, f"timed out: {name} is never true from {since} to {clock(self.time)}")

    def history(self) -> Run:
        """The whole test so far."""
        return self._run_from(self._own.first)

    def __getitem__(self, name: str) -> Any:
        """The latest value of a signal or a parameter: a float, or an array. Before any tick, one is run."""
        if self._waiting is not None:
            self._run_a_tick()
        with self._own.asking() as client:
            values = client.get(name)
        if name not in values:
            raise ConfigError(f'"{name}" is no single signal; choose one, such as "{next(iter(values))}"')
        return np.array(values[name]) if isinstance(values[name], list) else values[name]

    def _run_a_tick(self) -> None:
        self.run_for(self._own.step_ns / 1e9)

    def _run_from(self, start: int) -> Run:
        own = self._own
        return Run(own.log(start, own.last), origin=own.first * own.step_ns / 1e9, checks=self.checks)

    def _next_stretch(self) -> tuple[int, int]:
        """Where it starts, and the tick from which its length counts."""
        if self._start_clock():
            return self._own.first, self._own.first
        start, self._stretch = self._own.last if self._stretch is None else self._stretch, None
        return start, max(self._own.look()["tick"], self._own.last)

    def _start_clock(self) -> bool:
        if self._waiting is None:
            return False
        own, waiting, self._waiting = self._own, self._waiting, None
        for companion in self._companions:
            companion.begin(companion.look()["tick"])
        now = own.look()
        lead = self._limits.lead + _LEAD_A_STIMULUS_S * len(waiting)
        own.begin(now["tick"] + (0 if now["state"] == "paused" else self._ticks(lead * (now["speed"] or 1)) + 1))
        for tick, stimulus in sorted(waiting, key=lambda entry: entry[0]):
            self._schedule(own.first + tick, stimulus)
        return True

    def _advance(self, until: int) -> None:
        own = self._own
        if own.ending:
            raise RigFault(f"no more time can pass: {own.ending}")
        with own.asking() as client:
            if self._unpaced:
                client.pause(tick=until)
            if self._unpaced or own.last == own.first:
                client.start()
        seen, moved, nap = -1, time.monotonic(), 0.001
        while True:
            now = own.look()
            self._note_faults(until)
            if now["tick"] >= until or own.ending:
                return
            if now["diverged"]:
                raise RigFault(f"the rig cannot run on after its fault: {now['fault']}")
            if now["tick"] != seen:
                seen, moved = now["tick"], time.monotonic()
            elif time.monotonic() - moved > self._limits.timeout + own.step_ns / 1e9:
                raise self._standstill(f"at {clock(own.seconds(seen))} for {lapse(self._limits.timeout)}")
            left = (until - seen) * own.step_ns / 1e9 / now["speed"] if now["speed"] else (nap := 1.5 * nap)
            time.sleep(min(max(left, 0.001), _LONGEST_POLL_S))

    def _standstill(self, when: str) -> Exception:
        """A tick that serves commands and does not move on is waiting for the other end of a lockstep."""
        if self.controller and self._own.now["state"] == "running":
            with self._own.asking() as client:
                client.flush()
            return RigFault(f"the controller did not answer: the rig waited {when}")
        return self._own.invalid(f"stood still {when}")

    def _note_faults(self, until: int) -> None:
        own, faults = self._own, []
        own.extend(max(min(own.now["tick"], until), own.last))
        if own.now["fault"] and own.now["fault_tick"] < until and not (self.estops and own.now["fault"] == ESTOP):
            faults.append(f"the rig faulted at {clock(own.seconds(own.now['fault_tick']))}: {own.now['fault']}")
        if own.ending and own.now["tick"] < until:
            faults.append(own.ending)
        if self.controller and self.controller.status:
            faults.append(f"the controller {self.controller.ending} by {clock(self.time)}")
        for companion in self._companions:
            companion.extend(companion.look()["tick"])
            if companion.now["fault"]:
                faults.append(f"the {companion.role} faulted: {companion.now['fault']}")
            faults += filter(None, [companion.ending])
        for fault in faults:
            self.fault = self.fault or fault
            if not (self.expected and self.expected.search(fault)):
                raise RigFault(fault)

    def omission(self) -> str | None:
        """What a test that has come to its end has left undone."""
        if self._waiting:
            return "the test's stimuli were never sent, since no time passed; follow them with rig.run_for(...)"
        if self.expected and not self.fault:
            return f'a fault that matches "{self.expected.pattern}" was expected, and there was none'
        return None

    def make_safe(self) -> None:
        """Drop what is scheduled, and disarm. Each is sent even to a rig that has not been answering."""
        self._waiting = self._waiting and []
        for command in (self.client.cancel, self.client.disarm):
            with contextlib.suppress(OSError, Refused, ConfigError):
                command()
