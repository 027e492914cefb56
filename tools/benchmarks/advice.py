"""What `rtsim doctor` advises for the kernel's tty workers, applied to the whole PC for the length of a measurement.

A process of its own makes the changes, and undoes them when its input closes. So they are undone however the benchmark
ends, even by `kill -9`.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rtsim.service.doctor.tty_workers import CPU_MASK, RAISING_LOOP, core_to_share, worker_policies


@contextlib.contextmanager
def following_advice() -> Iterator[str]:
    """Gives the reason for which the PC refused, or "" if the advice is in force."""
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as keeper:
        assert keeper.stdout
        yield (keeper.stdout.readline() or "the advice could not be applied").strip()


def _apply(undo: contextlib.ExitStack) -> None:
    raised_before = {pid for pid, policy in worker_policies().items() if policy != os.SCHED_OTHER}

    def lower() -> None:
        for pid in worker_policies().keys() - raised_before:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0))

    if not worker_policies():
        raise OSError("the kernel's workers cannot be seen from here")
    if os.geteuid():
        raise OSError("only root may follow the advice")
    if (core := core_to_share()) is not None:
        mask = Path("/", CPU_MASK)
        before = mask.read_text()
        mask.write_text(f"{1 << core:x}")
        undo.callback(mask.write_text, before)
    undo.callback(lower)
    loop = undo.enter_context(subprocess.Popen(RAISING_LOOP, shell=True, process_group=0))
    undo.callback(os.killpg, loop.pid, signal.SIGKILL)
    for _ in range(100):
        if os.SCHED_OTHER not in worker_policies().values():
            return
        time.sleep(0.05)
    raise OSError("the kernel's workers could not be raised")


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        try:
            _apply(stack)
        except OSError as error:
            print(error, flush=True)
        else:
            print(flush=True)
            sys.stdin.read()
