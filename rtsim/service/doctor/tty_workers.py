"""The check of the kernel's workers that carry a tty's bytes.

What a serial port receives, and what a pseudo-terminal carries either way, passes through a worker of the kernel's
unbound workqueues. It is an ordinary thread, so on a busy PC it waits for a core however urgent the tick is.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rtsim.executive.scheduling.realtime import TASK_PRIORITY
from rtsim.service.doctor.host_checks import ADVICE, CORES_TO_SPARE_ONE, GOOD, Finding, core_count, read_setting

CPU_MASK = Path("sys/devices/virtual/workqueue/cpumask")
_NAME = "kworker/u"
_KTHREADD = 2  # the parent of every kernel thread
_POLICY_FIELD = 38  # of /proc/PID/stat, counted from the one after the name
RAISING_LOOP = (
    f"while :; do pgrep -P {_KTHREADD} ^{_NAME} | xargs -rn 1 chrt -f -p {TASK_PRIORITY + 1}; sleep 1; done 2>/dev/null"
)
"""A shell command. It repeats because the kernel starts new workers as it needs them, each at ordinary priority."""


def worker_policies(root: Path = Path("/")) -> dict[int, int]:
    """The scheduling policy of each worker, by its pid. A container sees none."""
    found = {}
    for path in root.glob("proc/[0-9]*/stat"):
        with contextlib.suppress(OSError):
            start, _, rest = path.read_text(errors="replace").rpartition(") ")
            if f" ({_NAME}" in start and int(rest.split()[1]) == _KTHREADD:
                found[int(path.parent.name)] = int(rest.split()[_POLICY_FIELD])
    return found


def core_to_share(root: Path = Path("/")) -> int | None:
    """The core on which the workers and the tick do best together, or None if the workers should stay where they are.

    A worker on the tick's core runs as soon as the tick sleeps, and needs no other core to give way. But the same
    workers write to disks, and one core is too little for that on a large PC, whose tick should have an isolated one.
    """
    cores = core_count(root)
    is_small = 1 < cores < CORES_TO_SPARE_ONE and not read_setting(root / "sys/devices/system/cpu/isolated")
    return cores - 1 if is_small and (root / CPU_MASK).exists() else None


def check_tty_workers(root: Path = Path("/")) -> Iterator[Finding]:
    if not (policies := worker_policies(root)):
        return
    if ordinary := list(policies.values()).count(os.SCHED_OTHER):
        text = f"{ordinary} of {len(policies)} have ordinary priority, so a port's bytes wait behind busy programs"
        yield Finding("tty workers", ADVICE, text, (f"sudo -b sh -c '{RAISING_LOOP}'  # until the next boot",))
    else:
        yield Finding("tty workers", GOOD, "have real-time priority")

    if (core := core_to_share(root)) is None:
        return
    setting = f"give the rig executive.cpu = {core}"
    if read_setting(root / CPU_MASK).lstrip("0,") == f"{1 << core:x}":
        yield Finding("tty workers", GOOD, f"are on core {core}; {setting}")
    else:
        command = f"echo {1 << core:x} | sudo tee /{CPU_MASK}  # until the next boot; and {setting}"
        yield Finding("tty workers", ADVICE, "are not kept to the tick's core, so they wait for another", (command,))
