"""Watches one rig through its control socket, and says whether it kept its timing and its data during a test."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rtsim.params.errors import ConfigError
from rtsim.service.client import Client
from rtsim.service.protocol import Message
from rtsim.telemetry.mcap_reader import McapReader
from rtsim.telemetry.reader import Log
from rtsim.testing.arrangement import Limits
from rtsim.testing.check import Plot
from rtsim.testing.quantities import Unit, clock, lapse

__tracebackhide__ = True

_TIMING_FAULT = re.compile(r"too many overruns|a tick started [\d.]+ ms late|the log is losing data")
_TIMING = ("executive.lateness", "executive.work")


class Invalid(Exception):
    """The rig itself failed, so the test can say nothing of the device."""


class RigFault(AssertionError):
    """The rig tripped, or the controller or the run ended, and the test did not expect it."""


class Witness:
    """The test covers the ticks from `first` up to, and not including, `last`. The rig has been watched `since`."""

    def __init__(self, role: str, address: str | Path | None, limits: Limits) -> None:
        self.role, self._limits = role, limits
        self.client = Client(address, timeout=limits.timeout)
        self.troubles: list[str] = []
        self.answers = True
        self.ending: str | None = None
        """Why a model ended the run, if one did. That is behaviour to be judged, and no trouble of the rig's."""
        self.now = self._at_first = self._at_last = self.client.status()
        self.step_ns: int = round(self.now["period_us"] * 1e3)
        self.since = self.first = self.last = int(self.now["tick"])

    def invalid(self, what: str) -> Invalid:
        self.troubles.append(f"the {self.role} {what}")
        return Invalid(self.troubles[-1])

    @contextlib.contextmanager
    def asking(self) -> Iterator[Client]:
        if not self.answers:
            raise self._gone()
        try:
            yield self.client
        except TimeoutError:
            self.answers = False
            raise self.invalid(f"did not answer for {lapse(self._limits.timeout)}") from None
        except OSError:
            self.answers = False
            self._read_ending()
            raise self._gone() from None

    def _gone(self) -> Exception:
        return RigFault(self.ending) if self.ending else Invalid(self.troubles[-1])

    def _read_ending(self) -> None:
        """A rig finishes its log before it stops answering."""
        with contextlib.suppress(ConfigError, KeyError, TypeError):
            newest = Path(self.now["newest_log"])
            while following := (closing := Log([self._file(newest)]).closing).get("next"):
                newest = newest.with_name(following)
            if (report := closing["report"])["reason"]:
                self.now = self.now | report | {"newest_log": str(newest)}
                when = clock(self.seconds(report["ticks"]))
                self.ending = f"a model ended the {self.role}'s run at {when}: {report['reason']}"
                return
        self.invalid("ended")

    def look(self) -> Message:
        """Raises Invalid if the rig has failed for a reason of its own. Once a model has ended it, its last status."""
        deadline = time.monotonic() + self._limits.timeout
        with contextlib.suppress(RigFault), self.asking() as client:
            while _changing(now := client.status()):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.002)
            self.now = now
        if self.now["pids"]["executive"] is None or _TIMING_FAULT.match(self.now["fault"] or ""):
            raise self.invalid(f"stopped: {self.now['fault']}")
        if self.now["pids"] != self._at_first["pids"]:
            raise self.invalid("was started again during the test")
        return self.now

    def begin(self, tick: int) -> None:
        self.first = self.last = tick
        self._at_first = self._at_last = self.now

    def extend(self, tick: int) -> None:
        self.last, self._at_last = tick, self.now

    def take_in_present_tick(self) -> None:
        """A rig that is stalled now shows it only once that tick has run."""
        with contextlib.suppress(RigFault), self.asking() as client:
            for _ in range(2):  # the loop answers just before a tick, and so the second time after it
                client.get("gate.armed")
        self.extend(max(min(self.look()["tick"], self.last + 1), self.last))

    def seconds(self, tick: int) -> float:
        """On the test's clock."""
        return (tick - self.first) * self.step_ns / 1e9

    def log(self, start: int, end: int) -> Log:
        oldest, newest = Path(self._at_first["newest_log"]), None
        with contextlib.suppress(RigFault), self.asking() as client:
            client.flush()
            if (newest := Path(client.status()["newest_log"])) != oldest:  # it may have been begun only just now
                client.flush()
        paths = _parts(oldest, newest if newest and not self.ending else Path(self.now["newest_log"]))
        return Log(list(map(self._file, paths)), None, start * self.step_ns, end * self.step_ns)

    def _file(self, path: Path) -> McapReader:
        file = _opened(path, self._at_first["pids"]["supervisor"])
        file.read_on()
        return file

    def assess(self, log: Log | None) -> tuple[dict[str, Any], Plot | None]:
        """Adds to `troubles`. Returns the timing figures, and their plot."""
        ticks = self.last - self.first
        grown = {key: self._at_last[key] - self._at_first[key] for key in ("overruns", "skipped", "dropped")}
        figures = {
            "role": self.role,
            "rig": self.now["rig"],
            "ticks": ticks,
            "period_us": self.now["period_us"],
            **grown,
        }
        figures |= {"paced": self.now["speed"] is not None, "policy": (self.now["realtime"] or {}).get("policy")}
        whole = log is not None and log.rate() == log.info.rate
        if log is not None:
            lost = [e.tick for e in log.events if e.kind == "gap" and self.first <= e.tick < self.last]
            figures["dropped"] = max(figures["dropped"], ticks - len(log) if whole else 0)
            if lost and not figures["dropped"]:
                self.invalid(f"lost data from its log at {clock(self.seconds(lost[0]))}")
        if figures["dropped"]:
            self.invalid(f"lost {figures['dropped']} rows of its log")
        if not figures["paced"] or not ticks:
            return figures, None
        if grown["skipped"]:
            self.invalid(f"fell behind the clock, and skipped {grown['skipped']} time slots")
        if log is None or not len(log) or not all(name in log and log.rate(name) == log.info.rate for name in _TIMING):
            if grown["overruns"]:
                self.invalid(f"had {grown['overruns']} overruns; log executive.* at every tick to have them weighed")
            return figures, None
        return figures, self._weigh(log, figures)

    def _weigh(self, log: Log, figures: dict[str, Any]) -> Plot:
        limits, (lateness, work) = self._limits, log.read(_TIMING).values()
        times = log.time - self.first * self.step_ns / 1e9
        late = lateness + work - self.step_ns / 1e9 / self.now["speed"]
        worst, overruns = int(np.argmax(late)), int(np.sum(late > 0))
        figures["overruns"] = overruns
        for name, values in (("lateness_us", lateness), ("work_us", work)):
            figures[name] = (np.percentile(values, [50, 99, 100]) * 1e6).tolist()
        if late[worst] > limits.max_lateness:
            self.invalid(
                f"missed a deadline by {lapse(late[worst])} at {clock(times[worst])}; "
                f"--rig-max-lateness allows {lapse(limits.max_lateness)}"
            )
        elif overruns > limits.max_overruns * len(late):
            self.invalid(
                f"overran {overruns} of {len(late)} ticks; --rig-max-overruns allows {100 * limits.max_overruns:g} %"
            )
        lines = {f"{self.role}: lateness": (times, lateness), "work": (times, work)}
        return Plot(Unit("ms", 1e-3), lines, levels={"period": self.step_ns / 1e9})


def _changing(status: Message) -> bool:
    """The text of its fault is on the way; or its run is over, and it is about to exit."""
    return bool(status["fault_pending"] if status["pids"]["executive"] else not status["fault"])


@functools.lru_cache(8)
def _opened(path: Path, writer: int) -> McapReader:
    """Kept from test to test, since a daemon's log may have been growing for days."""
    return McapReader(path)


def _parts(oldest: Path, newest: Path) -> list[Path]:
    """The files of a log that was rotated meanwhile."""
    if oldest == newest:
        return [newest]
    stem, _, last = newest.stem.rpartition("_")
    first = 1 if oldest.stem == stem else int(oldest.stem.rpartition("_")[2])
    paths = [oldest, *(newest.with_stem(f"{stem}_{part:04}") for part in range(first + 1, int(last) + 1))]
    return [path for path in paths if path.exists()]
