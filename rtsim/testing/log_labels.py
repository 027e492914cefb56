"""Puts a test's name, requirements, tags and verdict into the logs of the rigs that it ran on."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rtsim.params.errors import ConfigError
from rtsim.service.control.client import Refused
from rtsim.support.files import replacing
from rtsim.telemetry import labels
from rtsim.telemetry.info import Event
from rtsim.telemetry.log.reader import Log
from rtsim.telemetry.log.recover import recover
from rtsim.telemetry.mcap.reader import McapReader
from rtsim.testing.fixtures.configuration import ATTACH
from rtsim.testing.fixtures.rig_launcher import RigLauncher


def log_files(first: Path) -> list[Path]:
    """The files of the log that a test's rig, bench or controller wrote, in order, without its captures."""
    return sorted(path for path in first.parent.iterdir() if re.fullmatch(rf"{first.stem}(_\d+)?\.mcap", path.name))


class LogLabeller:
    """The labels of one test. A rig that answers logs them itself, and the log of one that has ended is added to."""

    def __init__(self, bench: RigLauncher, name: str, requirements: list[str], tags: dict[str, str]) -> None:
        self._bench, self._tags = bench, tags
        self._test = labels.LoggedTest(name[: labels.LONGEST_TEXT], None, requirements)
        self._logged: dict[str, str | None] = {}
        """The verdict that each role's log has."""
        self._refusals: dict[str, str] = {}
        self._tagged: list[object] = []

    def begin(self) -> None:
        for role in self._bench.witnesses:
            self._tag(role)
            self._send(role, "test", **vars(self._test))

    def judge(self, verdict: str) -> None:
        """Give the verdict while the rigs still run."""
        for role in self._bench.witnesses:
            self._tell(role, verdict)

    def finish(self, verdict: str) -> list[str]:
        """Once the test's own rigs have ended, see that each log has the final verdict. Returns what went wrong."""
        problems = []
        for role in dict.fromkeys([*self._bench.witnesses, *self._bench.processes]):
            if self._logged.get(role) == verdict:
                continue
            if role == "rig" and self._bench.mode == ATTACH:
                self._tell(role, verdict)
                self._bench.witnesses[role].client.close()
                if self._logged.get(role) != verdict:
                    problems.append(
                        f"the daemon's log lacks the verdict: {self._refusals.get(role, 'it does not answer')}"
                    )
            elif role in self._bench.logs and (files := log_files(self._bench.logs[role])):
                try:
                    self._add_to(files[-1], verdict)
                except (ConfigError, OSError) as error:
                    problems.append(f"{files[-1]} lacks the verdict: {error}")
        return problems

    def _tag(self, role: str) -> None:
        """Once for each rig. A controller that was restarted is another."""
        if self._tags and (witness := self._bench.witnesses[role]) not in self._tagged:
            self._tagged.append(witness)
            self._send(role, "tag", tags=self._tags)

    def _tell(self, role: str, verdict: str) -> None:
        self._tag(role)
        if self._send(role, "test", **vars(replace(self._test, verdict=verdict))):
            self._logged[role] = verdict

    def _send(self, role: str, verb: str, **arguments: Any) -> bool:
        """Returns whether the rig took it. One that has gone is for the health monitor to judge."""
        witness = self._bench.witnesses[role]
        try:
            return witness.answers and bool(witness.client.request(verb, **arguments))
        except (ConfigError, Refused, OSError) as error:
            self._refusals[role] = str(error)
            return False

    def _add_to(self, path: Path, verdict: str) -> None:
        log, test = Log([McapReader(path)]), replace(self._test, verdict=verdict)
        tick = max([round((log.span or (0, 0))[1] * log.info.rate), *(event.tick for event in log.events)])
        events = [Event(tick, tick / log.info.rate, labels.TEST, test.text, vars(test))]
        if not self._tags.items() <= log.tags.items():
            events.append(Event(tick, events[0].time, labels.TAG, labels.spell_tags(self._tags), {"tags": self._tags}))
        with replacing(path) as draft:
            recover(log, draft, adding=events)
