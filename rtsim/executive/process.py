"""The executive process: opens the devices, runs the tick on a thread of its own, and watches the supervisor.

The main thread does for the tick whatever needs Python. However the run ends, the motors are stopped before anything
else is done.
"""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from rtsim.devices.runtime.stopping import StopPlan
from rtsim.executive import state
from rtsim.executive.ipc import Closed, IpcChannel
from rtsim.executive.loop import TickLoop
from rtsim.executive.reporter import Reporter
from rtsim.executive.scheduling import realtime
from rtsim.executive.scheduling.affinity import StarvationRelief, TaskAffinity
from rtsim.executive.scheduling.threads import thread_state
from rtsim.params.errors import ConfigError

ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGPWR")
"""Each is an orderly end, for either process: sent to their group, it would otherwise kill or suspend both at once."""

_POLL_S, _RELAXED_POLL_S = 0.005, 0.02  # with live motors, and without
_STATS_EVERY_S = 0.1  # as often as the supervisor publishes its status
_SUSPECT_AFTER_NS = 12_000_000  # three missed heartbeats of the supervisor
_DEAF_AFTER_NS = 200_000_000  # four missed heartbeats at their slowest
_CUSTODY_TIMEOUT_S = 10.0
_NEVER_SLEEPS_SHARE = 0.8  # a spin of this share of the period leaves too little for a sleep

_log = logging.getLogger("rtsim")


class ExecutiveProcess:
    """The child's side of the fork.

    `reports` goes to the supervisor's main thread. `custody` goes to its watchdog, which keeps the stop plans.
    """

    def __init__(self, loop: TickLoop, reports: IpcChannel, custody: IpcChannel, supervisor: int) -> None:
        self._loop, self._reports, self._custody, self._supervisor = loop, reports, custody, supervisor
        self._handle, self._reporter = loop.handle, Reporter(loop, reports)
        self._custody_lock = threading.Lock()
        self._grant = realtime.Grant()
        self._claimed = threading.Event()
        self._thread = threading.Thread(target=self._tick, name="rtsim tick", daemon=True)
        self._alone = False
        """The supervisor is lost, so nothing may wait for its answer."""

    def main(self, wait_for_ports: bool) -> NoReturn:
        """Call in the child of a fork, with signals blocked."""
        exit_status = 1
        try:
            for name in ENDING_SIGNALS:
                signal.signal(getattr(signal, name), lambda *_: self._handle.end())
            signal.signal(signal.SIGABRT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            while not self._reports.receive(_POLL_S):  # until the log is open
                pass
            self._run(wait_for_ports)
            exit_status = 0
        except ConfigError as error:
            self._reporter.invalid(str(error))
        except Closed:
            exit_status = 0
        except BaseException:
            _log.exception("the executive has failed")
        finally:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(exit_status)

    def _run(self, wait_for_ports: bool) -> None:
        loop, bank = self._loop, self._loop.bank
        bank.on_opened, bank.on_closing = self._hand_over, self._take_back
        bank.until_after_tick = self._handle.until_after_tick
        with loop.python_models():
            try:
                bank.open(wait_for_ports=wait_for_ports, cancelled=self._cancelled)
                if not self._cancelled():
                    with loop.real_time(self._grant):
                        self._start_tick()
                        self._attend()
            finally:
                stats = bank.stats()
                bank.close()
            self._reporter.fault()
            self._reporter.ended(stats)

    def _cancelled(self) -> bool:
        return self._handle.ending or os.getppid() != self._supervisor

    def _hand_over(self, plan: StopPlan) -> None:
        self._tell_watchdog("opened", plan.descriptor, name=plan.name, frames=[frame.hex() for frame in plan.frames])

    def _take_back(self, name: str) -> None:
        self._tell_watchdog("closing", None, name=name)

    def _tell_watchdog(self, kind: str, descriptor: int | None, **fields: object) -> None:
        """Waits for its answer: it must hold a new descriptor before a motor moves, and drop an old one's lock."""
        with self._custody_lock, contextlib.suppress(Closed):
            if self._custody.send(kind, descriptor=descriptor, **fields) and not self._alone:
                self._custody.receive(_CUSTODY_TIMEOUT_S)

    def _start_tick(self) -> None:
        stats = self._loop.bank.stats()
        self._reporter.attend()
        self._thread.start()
        self._claimed.wait()
        self._custody.send("ticking", thread=self._thread.native_id)
        self._reporter.ready(self._grant, stats)

    def _tick(self) -> None:
        settings = self._loop.settings
        try:
            crashes = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - crashes)
            realtime.claim_thread(self._grant, settings.priority if self._handle.paced else 0, settings.cpu)
            never_sleeps = (settings.spin or 0) * 1e9 > _NEVER_SLEEPS_SHARE * self._loop.pace.period_ns
            if self._grant.priority and never_sleeps and (stall := realtime.throttled_ms()):
                self._grant.notes.append(
                    f"with so long a spin, real-time throttling will stall the tick for {stall:g} ms"
                )
            if self._handle.paced:
                self._loop.warm_up()
        finally:
            self._claimed.set()
        self._loop.run()

    def _attend(self) -> None:
        """Serve the tick until it ends, or until it is stuck and there is no supervisor left to see to that."""
        handle, relief = self._handle, StarvationRelief(self._supervisor)
        next_stats, paced = 0.0, handle.paced
        models = self._loop.program.runner(self._loop.machine)
        tasks = TaskAffinity(models.compiled_threads() if models else ())
        tasks_raised = False
        while self._thread.is_alive():
            if models and (overdue := models.compiled_threads()):
                tasks.avoid(self._thread.native_id or 0, overdue)
                if tasks_raised != (paced and not models.hung):  # one that is hung must not keep a core from others
                    tasks_raised = not tasks_raised
                    realtime.set_task_priority(overdue, self._grant.priority if tasks_raised else 0)
            self._thread.join(handle.until_after_tick(_POLL_S if handle.live_motors else _RELAXED_POLL_S))
            self._reporter.attend()
            relief.check(handle.supervisor_round_ns)
            if self._supervisor_is_lost():
                self._alone = True
                handle.halt(state.SUPERVISOR_SILENT)
                handle.end()
                self._thread.join(handle.settings.hang_timeout)
                break
            if paced != handle.paced:
                paced = not paced
                realtime.set_priority(self._thread.native_id or 0, self._grant.priority if paced else 0)
            if time.monotonic() >= next_stats:
                next_stats = time.monotonic() + _STATS_EVERY_S
                if self._silence_ns() < _DEAF_AFTER_NS:  # or these would fill the channel, and crowd out a fault
                    self._reporter.stats()
        if models:
            realtime.set_task_priority(models.compiled_threads(), 0)  # from here on, nothing relieves the supervisor
        if handle.fault == state.SUPERVISOR_SILENT:
            self._alone = True

    def _silence_ns(self) -> int:
        return time.monotonic_ns() - self._handle.supervisor_beat_ns

    def _supervisor_is_lost(self) -> bool:
        """A late heartbeat alone proves nothing on a busy PC, so ask the kernel. The tick has its own, longer limit."""
        if os.getppid() != self._supervisor:
            return True
        if not (self._handle.driving and self._silence_ns() > _SUSPECT_AFTER_NS):
            return False
        return thread_state(self._supervisor, self._supervisor) in "TtZX"
