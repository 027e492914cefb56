"""Runs cases under a time limit.

They run on a thread of their own, which is given up when one takes too long. That works alike in a Dask worker and in
the user's process, and ends neither. A thread that is given up is interrupted, as by Ctrl-C. If it is blocked outside
Python it stays, asleep, with the simulator that only it uses.

Cases that step together have the same limit for that, and if they pass it they run alone. So only a case's own time
can lose it.
"""

from __future__ import annotations

import ctypes
import queue
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path

from rtsim.checks.quantities import lapse
from rtsim.compiler.errors import is_users_file
from rtsim.propagator.lanes import LANES
from rtsim.studies.campaign.judging import LOST, Outcome

_INTERRUPTS, _INTERRUPT_EVERY_S = 5, 0.1

StepTogether = Callable[[Sequence[int]], dict[int, Callable[[], Outcome]]]
"""As `Campaign.step_together`."""


def run_limited(
    run: Callable[[int], Outcome], numbers: Iterable[int], limit_s: float, step_together: StepTogether | None = None
) -> Generator[Outcome, None, None]:
    """The outcomes, in order."""
    left = deque(numbers)
    while left:
        thread = _Cases(run, step_together, list(left))
        try:
            while left:
                outcome = thread.outcomes.get(timeout=limit_s)
                if isinstance(outcome, BaseException):
                    raise outcome
                if outcome is not None:
                    left.popleft()
                    yield outcome
        except queue.Empty:
            if thread.is_stepping_together:
                step_together = None
                continue
            text = f"it did not end within {lapse(limit_s)}{thread.whereabouts()}; mend that, or raise --timeout"
            thread.give_up()
            yield Outcome(left.popleft(), LOST, text)
        finally:
            if left:
                thread.give_up()


class _Cases(threading.Thread):
    def __init__(self, run: Callable[[int], Outcome], step_together: StepTogether | None, numbers: list[int]) -> None:
        super().__init__(name="rtsim cases", daemon=True)
        self.outcomes = queue.SimpleQueue[Outcome | BaseException | None]()
        """None says that some cases have stepped together."""
        self.is_stepping_together = False
        self._run, self._step_together, self._numbers, self._wanted = run, step_together, numbers, True
        self.start()

    def run(self) -> None:
        endings: dict[int, Callable[[], Outcome]] = {}
        try:
            for at, number in enumerate(self._numbers):
                if self._wanted and self._step_together and not endings:
                    self.is_stepping_together = True
                    endings = self._step_together(self._numbers[at : at + LANES])
                    self.outcomes.put(None)
                    self.is_stepping_together = False
                if self._wanted:
                    self.outcomes.put(endings.pop(number)() if endings else self._run(number))
        except BaseException as error:
            self.outcomes.put(error)

    def whereabouts(self) -> str:
        """Where the thread is in the user's own code, for a message. It names no folder, as workers' differ."""
        top = sys._current_frames().get(self.ident or 0)
        if top is None:
            return ""
        own = [frame for frame in traceback.extract_stack(top) if is_users_file(frame.filename)]
        return f" (it was at {Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""

    def give_up(self) -> None:
        """Interrupt the thread. It is done several times, since each may end only one of several models that hang."""
        if not self._wanted:
            return
        self._wanted = False
        for _ in range(_INTERRUPTS):
            self.join(_INTERRUPT_EVERY_S)
            if self.is_alive():
                thread, error = ctypes.c_ulong(self.ident or 0), ctypes.py_object(KeyboardInterrupt)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)
