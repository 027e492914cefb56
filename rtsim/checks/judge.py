"""What all checks share: the window, and the rule that missing or non-finite samples never pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rtsim.checks.check import Check, CheckFailed, Plot
from rtsim.checks.listeners import LISTENERS
from rtsim.checks.quantities import Quantity, clock, lapse, seconds_of
from rtsim.checks.recorded import RecordedRun
from rtsim.telemetry.rows import Floats

__tracebackhide__ = True

EPSILON = 2.5e-10
"""Times are whole nanoseconds; those closer than this are the same."""


@dataclass
class Judge:
    """One check while it is being made, which ends in a verdict. `unit` is that of the measured figure."""

    run: RecordedRun
    kind: str
    subject: str
    unit: str
    plot: Plot

    def decide(self, passed: bool, text: str, value: float = math.nan) -> float:
        """Add the check to the run. Return its figure if it passed, and raise CheckFailed if not."""
        check = Check(self.kind, self.subject, bool(passed), text, float(value), self.unit, self.plot)
        self.run.checks.append(check)
        for listener in LISTENERS:
            listener(check)
        if not passed:
            raise CheckFailed(check)
        return check.value

    def limit_time(self, text: str, taken: float, at_most: Quantity | None, slack: Quantity) -> float:
        """Decide a check on a duration, which passes if it is within `at_most` plus `slack`."""
        if at_most is None:
            return self.decide(True, text, taken)
        limit = seconds_of(at_most) + seconds_of(slack)
        over = f", so {lapse(taken - limit)} too long" if taken > limit + EPSILON else ""
        return self.decide(not over, f"{text}; {lapse(limit)} is allowed{over}", taken)

    def require(self, condition: object, text: str) -> None:
        """Fail the check, as one that cannot be made, unless the condition holds."""
        if not condition:
            self.decide(False, f"{self.subject} cannot be checked: {text}")

    def window(self, start: Quantity | None, end: Quantity | None) -> slice:
        """The rows from `start` up to, and not including, `end`. All of them must be there."""
        time, step = self.run.time, self.run.step
        self.require(len(time), "the run has no samples")
        first = time[0] if start is None else seconds_of(start)
        last = time[-1] + step if end is None else seconds_of(end)
        rows = slice(*time.searchsorted([first - EPSILON, last - EPSILON]))
        inside = time[0] - step + EPSILON < first and last < time[-1] + 2 * step - EPSILON
        if rows.stop <= rows.start or not inside:
            asked = f"the window from {clock(first)} to {clock(last)}"
            covered = f"the run covers {clock(time[0])} to {clock(time[-1] + step)}"
            self.require(rows.stop > rows.start, f"{asked} is empty ({covered})")
            self.require(False, f"{asked} is not all there ({covered})")
        edges = np.concatenate([[first - step / 2], time[rows], [last - step / 2]])
        gaps = np.flatnonzero(np.diff(edges) > 1.5 * step + EPSILON)
        if len(gaps):
            at = gaps[0]
            self.require(False, f"samples are missing between {clock(edges[at])} and {clock(edges[at + 1])}")
        return rows

    def require_finite(self, name: str, time: Floats, values: Floats) -> None:
        if not np.isfinite(values).all():
            bad = np.flatnonzero(~np.isfinite(values))
            self.plot.times["not finite"] = time[bad[0]]
            what = "NaN" if np.isnan(values[bad[0]]) else "infinite"
            self.require(False, f"{name} is {what} at {clock(time[bad[0]])} ({len(bad)} of {len(values)} samples)")
