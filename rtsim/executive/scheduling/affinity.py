"""The placement of threads on cores. No other module sets an affinity.

The tick takes the core that the rig names, or an isolated one. The supervisor keeps off whichever core the tick is on.
If it is then starved on the others, the executive lets it back, and some seconds later it steps aside again.
Compiled tasks keep off that core too, unless they fall behind.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from rtsim.executive.scheduling.threads import last_cpu

_SYS_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SCHED_ATTR = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
_SCHED_FLAG_KEEP_POLICY = 8
_LONG_SLICE_NS = 10_000_000  # a few times the kernel's default of about 3 ms
_STARVED_AFTER_NS = 40_000_000  # four of the supervisor's rounds
_STEP_ASIDE_AGAIN_S = 10.0  # so that a supervisor on a crowded PC is starved for a negligible share of the time


def isolated_cpus() -> list[int]:
    """The cores that `isolcpus=` keeps free of other work."""
    try:
        spans = Path("/sys/devices/system/cpu/isolated").read_text().strip().split(",")
    except OSError:
        return []
    bounds = [span.split("-") for span in spans if span]
    return [cpu for bound in bounds for cpu in range(int(bound[0]), int(bound[-1]) + 1)]


def place_tick(cpu: int | None) -> str | None:
    """Put the calling thread on `cpu`, or else on an isolated core if there is one. Returns a note if that fails."""
    free = isolated_cpus()
    if cpu is None and free:
        cpu = free[os.getpid() % len(free)]  # two rigs then tend to get two cores
    if cpu is not None:
        try:
            os.sched_setaffinity(0, {cpu})
        except OSError:
            return f"core {cpu} is not available, so the tick runs on any core"
    return None


class SupervisorAffinity:
    """The supervisor's side: it keeps its own threads out of the tick's way.

    Make it on the main thread, after the fork and before the threads of the log and the publisher. A tty's bytes travel
    through a kernel worker, which would wait behind those threads. So they get a long time slice, at no cost to their
    share of the processor: Linux 6.12 and later let a task with a shorter one go first.
    """

    def __init__(self) -> None:
        self._allowed = os.sched_getaffinity(0)
        self._avoided: int | None = None
        self._again = 0.0
        set_time_slice(_LONG_SLICE_NS)

    def avoid(self, pid: int, thread: int, spared: Collection[int | None]) -> None:
        """Move every thread but the `spared` ones off the core on which the tick's `thread` last ran.

        No priority takes a core from a thread that is inside a system call, unless the kernel is preemptible, and
        writing the log is long system calls.
        """
        cpu = last_cpu(pid, thread)
        if cpu != self._avoided or time.monotonic() > self._again:
            self._avoided, self._again = cpu, time.monotonic() + _STEP_ASIDE_AGAIN_S
            _confine(os.getpid(), self._allowed - {cpu} or self._allowed, spared)

    def close(self) -> None:
        """Undo it all, or the next run's executive and watchdog would inherit it."""
        set_time_slice(0)
        _confine(os.getpid(), self._allowed)


class StarvationRelief:
    """The executive's side: it gives the tick's core back to a supervisor that cannot get another."""

    def __init__(self, supervisor: int) -> None:
        self._supervisor = supervisor
        self._relieved_round_ns = 0

    def check(self, round_ns: int) -> None:
        """`round_ns` is the host time at which the supervisor last went round its loop."""
        if round_ns != self._relieved_round_ns and time.monotonic_ns() - round_ns > _STARVED_AFTER_NS:
            self._relieved_round_ns = round_ns
            _confine(self._supervisor, os.sched_getaffinity(0))


class TaskAffinity:
    """Keeps the threads of compiled tasks out of the tick's way. Make it on the executive's main thread.

    They get a long time slice, as the supervisor does, so that a tty's kernel worker need not wait for one that has
    ordinary priority.
    """

    def __init__(self, threads: Collection[int]) -> None:
        self._allowed = os.sched_getaffinity(0)
        self._free_until = dict.fromkeys(threads, 0.0)
        self._given: dict[int, set[int]] = {}
        for thread in threads:
            set_time_slice(_LONG_SLICE_NS, thread)

    def avoid(self, tick_thread: int, overdue: Mapping[int, bool]) -> None:
        """Move each thread off the core on which the tick last ran.

        One whose result is overdue may be starved on the others, and that would end in a fault. So for some seconds it
        may use the tick's idle time too.
        """
        others = self._allowed - {last_cpu(os.getpid(), tick_thread)} or self._allowed
        now = time.monotonic()
        for thread, is_overdue in overdue.items():
            if is_overdue:
                self._free_until[thread] = now + _STEP_ASIDE_AGAIN_S
            cpus = self._allowed if now < self._free_until[thread] else others
            if cpus != self._given.get(thread):
                self._given[thread] = cpus
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(thread, cpus)


def _confine(pid: int, cpus: set[int], spared: Collection[int | None] = ()) -> None:
    """Let every thread of a process but the `spared` ones run on just these cores."""
    with contextlib.suppress(OSError):
        for thread in {int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()}.difference(spared):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, cpus)


def set_time_slice(nanoseconds: int, thread: int = 0) -> None:
    """Set the time slice of a thread (0: the caller) and of those that it starts. 0 is the kernel's default."""
    if number := _SYS_SCHED_SETATTR.get(os.uname().machine):
        nice = os.getpriority(os.PRIO_PROCESS, thread)
        request = _SCHED_ATTR.pack(_SCHED_ATTR.size, 0, _SCHED_FLAG_KEEP_POLICY, nice, 0, nanoseconds, 0, 0)
        ctypes.CDLL(None).syscall(number, thread, request, 0)


@contextlib.contextmanager
def favouring_new_threads() -> Iterator[None]:
    """Threads that a library starts in this block go ahead of ordinary programs, where that is allowed.

    They get the best nice value, and no real-time priority, with which a flood from the network could take a core.
    """
    before = os.getpriority(os.PRIO_PROCESS, 0)  # on Linux each thread has its own, and passes it on
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -20)
    try:
        yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, before)
