"""The handle through which the supervisor watches and commands the tick.

Everything that it reaches is shared memory, so it is as good on one side of the fork as on the other, and after the
executive has died. The machine and the devices are not here: they belong to `TickLoop`, and the fork copies them.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rtsim.executive import commands, histogram, profile, stages
from rtsim.executive import state as tick_state
from rtsim.executive.settings import ExecutiveSettings
from rtsim.executive.state import NEVER, AnnouncedState, QueuedOperation, TickState, first_of
from rtsim.native import queue
from rtsim.native.ordering import fence_from_python
from rtsim.native.record import Bytes, Words, record_in
from rtsim.telemetry.names import TIMING_SIGNALS
from rtsim.telemetry.ring import Ring
from rtsim.telemetry.rows import Rows

MAX_UNANSWERED = 128
"""The queue of replies has room for this many requests at once, beside those that are scheduled."""
_WAKE_AFTER_TICK_NS = 100_000  # after a deadline, at most; an ordinary sleep ends another 50 us late


class Operation(NamedTuple):
    """One step of a command. `QueuedOperation` says which fields each code reads."""

    code: int
    slot: int = 0
    value: float = 0.0
    staged: int = 0
    cause: int = 0
    patience_ticks: int = 0
    pause_tick: int = NEVER
    period_ns: float = 0.0
    estops: int = 0
    refusal_is_fault: bool = False


class Reply(NamedTuple):
    """An answer from the tick."""

    kind: int
    """One of the kinds in `replies`, which also says what the payload holds."""
    request: int
    tick: int
    payload: bytes

    @property
    def announcement(self) -> AnnouncedState:
        """The payload of a STATE."""
        return record_in(np.frombuffer(self.payload, np.uint8), AnnouncedState)

    @property
    def refusal(self) -> int:
        """The payload of a GATE_REFUSES."""
        return int(np.frombuffer(self.payload)[0])


class RecentStall(NamedTuple):
    """A stall of the loop, as seen from the latched fault."""

    before_s: float
    """How long before the fault it ended."""
    length_s: float
    in_work: bool


@dataclass(frozen=True)
class RunPlan:
    """How a run begins and ends."""

    ticks: int | None = None
    fast: bool = False
    paused: bool = False
    arm: bool = False
    end_on_fault: bool = True
    profile: bool = False
    ticks_after_fault: int = 0
    """A run that ends on a fault first goes on for so many, disarmed, so that a capture has what followed."""


class TickHandle:
    """The tick as other threads and processes see it. Only one thread may submit, and only one may drain."""

    def __init__(
        self, state: TickState, ring: Ring, settings: ExecutiveSettings, pack: Callable[[Bytes], tuple[int, bytes]]
    ) -> None:
        self.settings = settings
        first_column = len(state.row) - len(TIMING_SIGNALS)
        self.timing_signals = tuple(replace(s, column=first_column + k) for k, s in enumerate(TIMING_SIGNALS))
        self._state, self._flags, self._ring, self._pack = state, state.flags, ring, pack
        self._core, self._pace, self._agenda = first_of(state.core), first_of(state.pace), first_of(state.agenda)
        fence_from_python()  # so that it is loaded before the fork

    # What the tick is doing.

    @property
    def tick(self) -> int:
        """The next tick to run."""
        return self._core.tick

    @property
    def paused(self) -> bool:
        return self._core.paused

    @property
    def armed(self) -> bool:
        return self._core.armed

    @property
    def paced(self) -> bool:
        return bool(self._pace.period_ns)

    @property
    def fault(self) -> int:
        """The cause of the latched fault, or NO_FAULT. A fault's details are whole by the time that this shows it."""
        if cause := self._core.fault:
            fence_from_python()
        return cause

    @property
    def fault_tick(self) -> int:
        return self._core.fault_tick

    @property
    def real_motors(self) -> bool:
        return self._core.real_motors

    @property
    def live_motors(self) -> bool:
        """Whether the rig has real motors that are not in lockstep."""
        return self._core.live_motors

    @property
    def driving(self) -> bool:
        """Whether live motors are following the tick's commands."""
        return self._core.armed and self._core.live_motors

    @property
    def finished(self) -> bool:
        """Whether a model has asked for an orderly end."""
        return self._core.finished

    @property
    def ran_its_course(self) -> bool:
        """Whether the run's duration is up, or a model has ended it."""
        return self._core.tick >= self._agenda.end_tick or self._core.finished

    @property
    def owes_an_arming(self) -> bool:
        """Whether an arming waits whose refusal would be a fault."""
        return self._agenda.arming.refusal_is_fault

    @property
    def passes(self) -> int:
        """A count that grows for as long as the loop is not stuck."""
        return int(self._flags[tick_state.PASSES])

    @property
    def between_ticks(self) -> bool:
        """Whether a paced loop has finished one tick and is waiting for the next."""
        pace = self._pace
        return pace.origin_ns + int(pace.slots * pace.period_ns) > pace.last_tick_ns

    def stalls_before_fault(self) -> list[RecentStall]:
        """The last few stalls that the loop had before the fault that is latched."""
        pace = self._pace
        stalls = pace.stalls[: min(pace.stall_count, tick_state.REMEMBERED_STALLS)]
        return [RecentStall((pace.unfaulted_ns - s.end_ns) / 1e9, s.length_ns / 1e9, s.in_work) for s in stalls]

    def until_after_tick(self, seconds: float) -> float:
        """A timeout of at most `seconds` that ends just after a tick.

        Work that starts then is over before the next tick, whose bytes need a free core on their way through a tty.
        """
        origin_ns, period_ns = self._pace.origin_ns, self._pace.period_ns
        if not (origin_ns and 0 < period_ns <= seconds * 1e9):
            return seconds
        since_wake_ns = time.monotonic_ns() + seconds * 1e9 - origin_ns - min(_WAKE_AFTER_TICK_NS, period_ns / 5)
        return seconds - since_wake_ns % period_ns / 1e9

    def timing(self) -> dict[str, Any]:
        """The figures on timing that a status and a report hold."""
        pace, state = self._pace, self._state
        longest_spin_ns = pace.period_ns / 4 if pace.spin_adapts else pace.period_ns
        figures = {
            "speed": self.settings.step_ns / pace.period_ns if pace.period_ns else None,
            "period_us": self.settings.step_ns / 1e3,
            "wall_s": (pace.last_tick_ns - pace.first_tick_ns) / 1e9,
            "overruns": pace.overruns,
            "skipped": pace.skipped,
            "spin_us": min(pace.spin_ns, longest_spin_ns) / 1e3,
            "lateness_us": histogram.summarize(state.lateness),
            "work_us": histogram.summarize(state.work),
        }
        if state.laps[profile.ON]:
            return {**figures, "profile_us": profile.summarize(state.laps, self.tick)}
        return figures

    # Commands.

    def arming(self, *, wait: bool, refusal_is_fault: bool = False) -> Operation:
        """The operation that arms the rig. With `wait`, the gate's refusal is given `arm_timeout` to clear."""
        patience = math.ceil(self.settings.arm_timeout * self.settings.rate) if wait else 0
        return Operation(stages.ARM, patience_ticks=patience, refusal_is_fault=refusal_is_fault)

    def submit(self, request: int, operations: Sequence[Operation], at_tick: int = commands.NOW) -> bool:
        """Queue a command of at most MAX_OPERATIONS. Its replies carry `request`. False if the queue is full."""
        queued = np.zeros(len(operations), QueuedOperation)
        for name, column in zip(Operation._fields, zip(*reversed(operations), strict=True), strict=False):
            queued[name] = column
        queued["request"], queued["last"][:1] = request, True
        return queue.put(self._state.commands, queue.Record(0, 0, at_tick, 0, request, queued.tobytes()))

    def replies(self) -> list[Reply]:
        """Take the replies that are waiting."""
        return [Reply(r.kind, r.value, r.tick, r.payload) for r in queue.records(queue.drain(self._state.replies))]

    def halt(self, cause: int) -> None:
        """Latch a fault, ahead of every queued command."""
        if not self._flags[tick_state.HALT]:
            self._flags[tick_state.HALT] = cause

    @property
    def estop_word(self) -> Words:
        """One word. Compiled code that stores a new count of emergency stops in it has the tick latch one."""
        return self._flags[tick_state.ESTOPS_HEARD :][:1]

    def end(self) -> None:
        """Ask the run to end. A signal handler may call this."""
        self._flags[tick_state.END] = 1

    @property
    def ending(self) -> bool:
        return bool(self._flags[tick_state.END])

    # What the run produces.

    def drain_rows(self) -> Rows:
        return self._ring.drain()

    def drain_journal(self) -> bytes:
        return queue.drain(self._state.journal)

    @property
    def lost_rows(self) -> int:
        return self._ring.dropped

    @property
    def lost_journal_records(self) -> int:
        return queue.dropped(self._state.journal)

    def checkpoint(self, wanted: bool) -> tuple[int, bytes] | None:
        """Ask for a checkpoint, or collect the one that was asked for: a tick, and the state before it ran."""
        flags = self._flags
        if flags[tick_state.CHECKPOINT] != tick_state.TAKEN:
            if wanted and not flags[tick_state.CHECKPOINT]:
                flags[tick_state.CHECKPOINT] = tick_state.WANTED
            return None
        fence_from_python()
        taken = self._pack(self._state.checkpoint.view(np.uint8))
        fence_from_python()
        flags[tick_state.CHECKPOINT] = 0
        return taken

    # The executive's signs of life.

    def note_executive_round(self, task_hung: bool) -> None:
        """For the executive's main thread, each time that it goes round."""
        self._flags[tick_state.TASK_HUNG] = task_hung
        self._flags[tick_state.EXECUTIVE_ROUND] = time.monotonic_ns()

    @property
    def task_hung(self) -> bool:
        """Whether a model beside the tick is stuck in one update."""
        return bool(self._flags[tick_state.TASK_HUNG])

    @property
    def executive_silence_s(self) -> float:
        """How long the executive's Python has not run, as when a model's C code hangs while it holds the GIL."""
        round_ns = int(self._flags[tick_state.EXECUTIVE_ROUND])
        return (time.monotonic_ns() - round_ns) / 1e9 if round_ns else 0.0

    # The supervisor's signs of life, as host times.

    @property
    def supervisor_beat_ns(self) -> int:
        """When its watchdog last vouched for it. Once this is set, the tick ends the run if it grows old."""
        return int(self._flags[tick_state.SUPERVISOR_BEAT])

    @supervisor_beat_ns.setter
    def supervisor_beat_ns(self, now_ns: int) -> None:
        self._flags[tick_state.SUPERVISOR_BEAT] = now_ns

    @property
    def supervisor_round_ns(self) -> int:
        """When its main thread last went round."""
        return int(self._flags[tick_state.SUPERVISOR_ROUND])

    @supervisor_round_ns.setter
    def supervisor_round_ns(self, now_ns: int) -> None:
        self._flags[tick_state.SUPERVISOR_ROUND] = now_ns
