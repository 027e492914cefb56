"""A session: one run of one rig, as the supervisor sees it.

It ties together the executive, the outlets, the follower of the run's state and the requests that wait on the tick.
`pump` does a bounded round of work and never waits. No device is opened until the log is.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from rtsim.executive import replies, state
from rtsim.executive.checkpoint import Motors
from rtsim.executive.handle import RunPlan
from rtsim.executive.ipc import Closed
from rtsim.executive.loop import STARTING_REQUEST, TickLoop
from rtsim.executive.replay import describe_for_replay
from rtsim.models.gate import ARMED
from rtsim.native.children import compiling_beside
from rtsim.params.errors import ConfigError
from rtsim.service.child import Launch
from rtsim.service.control.intake.thread import compile_intake, is_intake_compiled
from rtsim.service.control.jog import Jog
from rtsim.service.control.parameters import ParameterMirror
from rtsim.service.control.pending import PendingCommand, PendingRequests
from rtsim.service.control.protocol import FaultCause, Message
from rtsim.service.control.request import Request
from rtsim.service.control.tuning import Tuning
from rtsim.service.faults import LatchedFault, describe_fault
from rtsim.service.follower import Follower
from rtsim.service.notices import Notices
from rtsim.service.outlets import Outlets
from rtsim.telemetry.labels import checked_tags
from rtsim.telemetry.live.publisher import Publisher
from rtsim.telemetry.log.recorder import Recorder

if TYPE_CHECKING:
    from rtsim.rig import Rig

REPORT_FORMAT = 1
_STATUS_EVERY_S = 0.1
_RATE_WINDOW_S = 1.0
_NOT_REPORTED = (
    "armed", "control", "diverged", "fault_pending", "newest_log", "pids", "real_time_factor",
    "scheduled", "scheduled_count", "telemetry", "waiting_for",
)  # fmt: skip


def check_speed(rig: Rig, speed: float | None) -> str | None:
    """Why this rig cannot run at that speed (None is unpaced), if it cannot."""
    if speed == 1 or not rig.real_motors or rig.lockstep:
        return None
    return f"{rig.real_motors[0]} is a real motor, so this rig runs only in real time, at speed 1"


def motors_of(rig: Rig) -> Motors:
    program = rig.program
    refusal_slot = program.row.start + program.signals["gate.refusal"].column
    return Motors(program.external_slot(ARMED), refusal_slot, bool(rig.real_motors), rig.lockstep)


class Session:
    """One run of one rig. Making one compiles the rig and touches nothing, so it can be done beside a running one."""

    def __init__(self, rig: Rig, plan: RunPlan) -> None:
        if refusal := check_speed(rig, None if plan.fast else rig.executive.speed):
            if plan.fast:
                raise ConfigError(f"{refusal}; leave out --fast")
            raise ConfigError(f"{refusal}; remove this key", rig.executive.place("speed"))
        self.rig, self._plan = rig, plan
        with compiling_beside([] if is_intake_compiled() else [compile_intake]):
            self._loop = TickLoop(rig.program, rig.devices, rig.executive, motors_of(rig), plan)
            """For handing to the executive. The supervisor uses `handle`, and the foreign models' shared queues."""
        compile_intake()  # here, so that a bundle holds it, and a first start tells of its progress
        self.handle = self._loop.handle
        self.parameters = ParameterMirror(rig.program, self._loop.copy_machine())
        self.tuning = Tuning(rig, self.parameters)
        self.signals = {s.name: s for s in (*rig.program.signals.values(), *self.handle.timing_signals)}
        self.closed = False
        self.published: Message | None = None
        """The last status that went out."""
        self._next_status = self._real_time_factor = 0.0
        self._rate_mark = time.monotonic(), 0

    def start(self, launch: Launch, log: Path | None, control: str, wait_for_ports: bool, tags: dict[str, str]) -> None:
        """Start the executive, open the outlets, and then let it open the devices."""
        rig, self._control = self.rig, control
        self.executive = launch(self._loop, wait_for_ports)
        with contextlib.ExitStack() as undo:
            undo.callback(self.executive.wait)
            undo.callback(self.executive.reports.close)
            info = rig.info()
            extra = {**info.extra, "replay": describe_for_replay(rig.program, rig.devices)}
            extra["tags"] = checked_tags(rig.log.tags) | tags
            info = dataclasses.replace(info, signals=tuple(self.signals.values()), extra=extra)
            publisher = Publisher(rig.telemetry, info)
            undo.callback(publisher.close)
            self.outlets = Outlets(self.handle, Recorder(rig.log, info, log), publisher)
            self.outlets.start_captures(rig.log, info)
            undo.pop_all()
        self.follower = Follower(rig, self.handle, self.outlets)
        self.notices = Notices(rig, self.handle, self.outlets)
        self.pending = PendingRequests(rig, self.handle, self.outlets, self.follower, self._position)
        self.jog = Jog(rig, self.handle, self.parameters, self.pending)
        if self._plan.arm and rig.real_motors:  # the loop has queued it, and nobody waits for the answer
            request = Request({"verb": "arm"}, lambda _: None, answered=True, number=STARTING_REQUEST)
            self.pending.commands[STARTING_REQUEST] = PendingCommand(request, None, [], scheduled=True)
        self.executive.reports.send("open")

    def pump(self) -> None:
        """Follow the run, move its rows on, and answer the requests that can be answered."""
        self._follow(drain=self.handle.paced or not self.outlets.backlogged)  # or else the unpaced tick waits
        self.jog.follow()
        self.pending.answer_waiting(lambda: self.fault_pending)

    def _follow(self, *, drain: bool) -> None:
        now = time.monotonic()
        self.handle.supervisor_round_ns = time.monotonic_ns()
        with contextlib.suppress(Closed):
            while message := self.executive.reports.receive():
                self.follower.take_report(message)
                if "devices" in message:
                    self.notices.take_devices(message["devices"])
                if message["kind"] == "ready":
                    self._rate_mark = now, self.handle.tick
        for reply in self.handle.replies():
            if reply.kind == replies.STATE:
                if reply.announcement.armed and not self.follower.armed:
                    self.notices.note_arming(reply.tick)
                self.follower.take_announcement(reply.tick, reply.announcement)
            else:
                self.pending.take(reply)
        self.notices.note_planned_faults()
        if runner := self.rig.program.runner(self._loop.machine):
            self.notices.take_messages(runner.foreign.messages())
        if drain:
            self.drain()
        if now >= self._next_status:
            self._next_status = now + _STATUS_EVERY_S
            if (loss := self.outlets.new_loss()) and self.rig.log.on_failure == "stop":
                self.follower.fail(LatchedFault(FaultCause.LOG_LOSS, f"the log is losing data: {loss}"))
            if not self.executive.gone:
                self.follower.give_up_on_the_text()
                self.executive.make_way()
            self._measure_rate(now)
            self._publish_status()

    def drain(self) -> None:
        """Pass every row so far on to the outlets."""
        drained = self.outlets.drain()
        self.notices.take_rows(drained)
        self.tuning.take_rows(drained)
        if self.outlets.captures:
            self.outlets.captures.move_on(event_pending=self.fault_pending)

    def _measure_rate(self, now: float) -> None:
        since, tick = self._rate_mark
        if now - since >= (_RATE_WINDOW_S if self._real_time_factor else _STATUS_EVERY_S):
            self._real_time_factor = (self.handle.tick - tick) * self.rig.executive.step_ns / 1e9 / (now - since)
            self._rate_mark = now, self.handle.tick

    def _publish_status(self) -> None:
        self.published = self.status()
        self.outlets.publisher.status(self.published)

    @property
    def ready(self) -> bool:
        """Whether the devices are open and the tick has started."""
        return self.follower.ready

    @property
    def fault(self) -> str | None:
        """The text of the latched fault."""
        return self.follower.fault.text if self.follower.fault else None

    @property
    def fault_pending(self) -> bool:
        """Whether the tick has latched a fault whose text has not arrived yet."""
        return bool(self.handle.fault) and self.fault is None and not self.closed

    @property
    def needs_restart(self) -> bool:
        """Whether it has a fault that would come straight back if it were cleared."""
        if self.closed or self.follower.diverged:
            return True
        log_has_failed = self.outlets.failure is not None and self.rig.log.on_failure == "stop"
        return self.fault is not None and (self.follower.python_is_stuck or log_has_failed)

    @property
    def state(self) -> str:
        if self.fault is not None:
            return "fault"
        if self.closed or self.executive.gone:
            return "stopped"
        if not self.ready:
            return "starting"
        return "paused" if self.handle.paused else "running"

    def status(self) -> Message:
        tick, gone, follower, recorder = self.handle.tick, self.executive.gone, self.follower, self.outlets.recorder
        return {
            "rig": self.rig.name,
            "state": self.state,
            "armed": self.handle.armed and not gone,
            "tick": tick,
            "time": tick * self.rig.executive.step_ns / 1e9,
            "real_time_factor": 0.0 if gone else self._real_time_factor,
            "fault": self.fault,
            "fault_cause": follower.fault.cause.value if follower.fault else None,
            "fault_tick": follower.fault_tick,
            "fault_pending": self.fault_pending,
            "diverged": follower.diverged,
            **self.pending.describe_schedule(),
            "waiting_for": [] if gone else self.notices.waiting_for,
            **self.handle.timing(),
            "realtime": follower.realtime,
            "real_motors": list(self.rig.real_motors),
            "devices": follower.devices,
            "log": str(recorder.path.absolute()) if recorder.path else None,
            "newest_log": str(recorder.paths[-1].absolute()) if recorder.paths else None,
            "dropped": self.outlets.dropped,
            "pids": {"supervisor": os.getpid(), "executive": None if gone else self.executive.pid},
            "control": self._control,
            "telemetry": self.outlets.publisher.address,
        }

    def _position(self) -> Message:
        status = self.status()
        return {key: status[key] for key in ("tick", "state", "fault", "fault_cause", "log")}

    def report(self) -> Message:
        status = self.status()
        for passing in _NOT_REPORTED:
            del status[passing]
        return {"format": REPORT_FORMAT, **status, "ticks": self.handle.tick, "reason": self.follower.reason}

    def close(self) -> None:
        """End the run if it has not ended, finish the log, and answer the last requests."""
        if self.closed:
            return
        follower, outlets = self.follower, self.outlets
        self.handle.end()
        self.executive.wait()
        self._follow(drain=True)
        self.executive.reports.close()
        self.closed, tick = True, self.handle.tick
        if (death := self.executive.death) and not follower.invalid:
            if follower.fault:
                outlets.event(tick, "warning", death.text)
            follower.show_fault(tick, death)
        elif self.handle.owes_an_arming and self.handle.ran_its_course:
            follower.show_fault(tick, describe_fault(self.rig, state.NOT_ARMED, 0.0))
        if self.ready or tick:
            outlets.event(tick, "state", f"stopped: {follower.reason}" if follower.reason else "stopped")
            outlets.recorder.close(report=self.report())
        else:
            outlets.recorder.discard()
        if outlets.captures:
            outlets.captures.close()
        self.pending.close()
        self._publish_status()
        outlets.publisher.close()
