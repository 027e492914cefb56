"""Real-time treatment: what is asked of the operating system, and what it really granted.

Nothing here fails: a rig must run well unprivileged. Every figure in a grant is read back from the kernel.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from rtsim.executive.scheduling import affinity

WAKE_LATENCY = Path("/dev/cpu_dma_latency")
TASK_PRIORITY = 1
"""The SCHED_FIFO priority of compiled tasks: ahead of ordinary programs, and behind all else that is real-time."""
_LEAST_TICK_PRIORITY_FOR_TASKS = TASK_PRIORITY + 3  # the watchdog and the control socket's intake come in between
_PR_SET_NAME, _PR_SET_TIMERSLACK = 15, 29
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_CAP_IPC_LOCK = 14
_MADV_POPULATE_READ = 22  # since Linux 5.14


@dataclass
class Grant:
    """What the tick got. Each note says what was refused."""

    policy: str = "SCHED_OTHER"
    priority: int = 0
    cpus: list[int] = field(default_factory=list)
    memory_locked: str = "none"
    """"all", "buffers" (the tick's own arrays) or "none"."""
    kept_awake: bool = False
    notes: list[str] = field(default_factory=list)


def set_priority(thread: int, priority: int) -> None:
    """Put a thread (0: the caller) under SCHED_FIFO, as near to `priority` as its limit allows. 0 takes it out."""
    import resource

    policy = (os.SCHED_FIFO if priority else os.SCHED_OTHER) | os.SCHED_RESET_ON_FORK
    for wanted in (priority, min(priority, resource.getrlimit(resource.RLIMIT_RTPRIO)[0])):
        with contextlib.suppress(OSError):
            os.sched_setscheduler(thread, policy, os.sched_param(wanted))
            return


def set_task_priority(threads: Collection[int], tick_priority: int) -> None:
    """Put the threads of compiled tasks ahead of ordinary programs if the tick is, and otherwise among them.

    That takes more cores than tasks. Each task then has one to itself, and even if none of them ever returns, a core
    is left for the supervisor and the links' threads, which are ordinary ones.
    """
    is_raised = tick_priority >= _LEAST_TICK_PRIORITY_FOR_TASKS and len(threads) < len(os.sched_getaffinity(0))
    for thread in threads:
        set_priority(thread, TASK_PRIORITY if is_raised else 0)


def claim_thread(grant: Grant, priority: int, cpu: int | None) -> None:
    """Make the calling thread the real-time one."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NAME, b"rtsim-tick", 0, 0, 0)
    libc.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)  # or an ordinary thread's sleep is 50 us too long
    if note := affinity.place_tick(cpu):
        grant.notes.append(note)
    grant.cpus = sorted(os.sched_getaffinity(0))
    set_priority(0, priority)
    grant.priority = os.sched_getparam(0).sched_priority
    policies = {os.SCHED_FIFO: "SCHED_FIFO", os.SCHED_RR: "SCHED_RR"}
    grant.policy = policies.get(os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK, "SCHED_OTHER")
    if priority and not grant.priority:
        grant.notes.append("real-time priority was not granted, so other programs can delay the tick")


@contextlib.contextmanager
def keeping_awake(grant: Grant) -> Iterator[None]:
    """Have idle cores poll instead of sleeping. The kernel drops the request when its process dies.

    A core takes tens of microseconds to leave a sleep state, and a virtual one that halts may be given away for
    milliseconds. That delays the tick, and the kernel worker that carries a tty's bytes.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            request = os.open(WAKE_LATENCY, os.O_WRONLY)
            stack.callback(os.close, request)
            os.write(request, bytes(4))  # the microseconds allowed, as an int32
            grant.kept_awake = True
        yield


def throttled_ms(root: Path = Path("/")) -> float:
    """For how long at a time the kernel stalls a real-time thread that never sleeps; 0 if it does not."""
    try:
        runtime, period = (int((root / f"proc/sys/kernel/sched_rt_{n}_us").read_text()) for n in ("runtime", "period"))
    except OSError:
        return 0.0
    return 0.0 if runtime < 0 else (period - runtime) / 1e3


def may_lock_everything() -> bool:
    """Under a limit, MCL_FUTURE succeeds and later breaks allocation and new threads."""
    import resource

    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY:
        return True
    try:
        status = Path("/proc/self/status").read_text()
    except OSError:
        return False
    return bool(int(status.partition("CapEff:")[2].split()[0], 16) >> _CAP_IPC_LOCK & 1)


def lock_memory(grant: Grant, buffers: Iterable[NDArray[Any]], queues: Iterable[NDArray[Any]]) -> None:
    """Lock all pages as they are used. Under a limit, lock the tick's `buffers`, then such of its `queues` as fit."""
    libc = ctypes.CDLL(None)
    everything = may_lock_everything() and libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT) == 0

    def lock(arrays: Iterable[NDArray[Any]]) -> bool:
        by_size = sorted(arrays, key=lambda array: array.nbytes)
        return not any([libc.mlock(ctypes.c_void_p(a.ctypes.data), ctypes.c_size_t(a.nbytes)) for a in by_size])  # noqa: C419

    locked = lock(buffers)
    lock(queues)
    grant.memory_locked = "all" if everything else "buffers" if locked else "none"
    if grant.memory_locked == "none":
        grant.notes.append("memory could not be locked, so paging can delay the tick")


def touch(buffers: Iterable[NDArray[Any]], *, write: bool) -> None:
    """Take each page's first fault now: after a fork, private pages are copied and shared ones mapped on first use."""
    for array in buffers:
        if array.flags.c_contiguous and array.flags.writeable and not array.dtype.hasobject:
            pages = array.reshape(-1).view("u1")[::4096]
            if write:
                pages[:] = pages.copy()
            else:
                pages.sum()


def map_c_libraries() -> None:
    """Map every page of the C and maths libraries, or a forked child takes a fault at its first call of a function."""
    libc = ctypes.CDLL(None)
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if line.rpartition(b"/")[2].startswith((b"libc.so", b"libm.so")):
                start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
                libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_POPULATE_READ)
