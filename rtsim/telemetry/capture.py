"""Turns a telemetry stream into logs, one for each run of the rig.

Each topic is logged at the rate at which it is published, under the rig's own ticks. Where a topic's message was lost
its signals are NaN, and where all were the rows are missing.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from rtsim.systems.signal import Signal
from rtsim.telemetry import wire
from rtsim.telemetry.info import RunInfo
from rtsim.telemetry.names import choose, topic_of
from rtsim.telemetry.recorder import Recorder
from rtsim.telemetry.rows import Floats, Rows
from rtsim.telemetry.settings import LogSettings
from rtsim.telemetry.subscriber import Message


class Capture:
    """With `extremes`, each signal NAME brings "min.NAME" and "max.NAME"."""

    def __init__(
        self, info: RunInfo, rates: dict[str, float], path: Path | None, signals: list[str] | None, extremes: bool
    ) -> None:
        self.rows = 0
        self._prefixes = ("", "min.", "max.") if extremes else ("",)
        self._signals: dict[str, Signal] = {}
        column, logged_rates = 0, {}
        for signal in choose(info.signals, signals):
            for prefix in self._prefixes:
                self._signals[prefix + signal.name] = replace(signal, name=prefix + signal.name, column=column)
                logged_rates[prefix + topic_of(signal.name)] = rates[topic_of(signal.name)]
                column += signal.size
        self._info = replace(info, signals=tuple(self._signals.values()), extra={**info.extra, "from_telemetry": True})
        settings = LogSettings(rate=max(logged_rates.values(), default=None), rates=logged_rates)
        self.recorder = Recorder(settings, self._info, path)
        self._width = column
        self._open: dict[int, Floats] = {}
        self._written = -1

    def take(self, message: Message) -> None:
        """The last tick stays open, as more of its topics may follow."""
        if message.topic == wire.EVENT:
            self.recorder.event(message.tick, message["kind"], message["text"], **message["data"])
        elif message.has_signals and message.tick > self._written:
            if message.tick not in self._open:
                self._write(sorted(tick for tick in self._open if tick < message.tick))
                self._open[message.tick] = np.full(self._width, np.nan)
            for prefix, values in zip(self._prefixes, (message.values, message.min, message.max), strict=False):
                for name, value in values.items():
                    if signal := self._signals.get(prefix + name):
                        self._open[message.tick][signal.columns] = value

    def close(self) -> None:
        self._write(sorted(self._open))
        self.recorder.close()

    def _write(self, done: list[int]) -> None:
        if done:
            ticks = np.array(done)
            self.recorder.write(Rows(ticks, ticks * self._info.step_ns, np.array([self._open.pop(t) for t in done])))
            self._written, self.rows = done[-1], self.rows + len(done)
