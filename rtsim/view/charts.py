"""The page's plots: the last seconds of the signals that the user chooses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.systems.signal import Signal
from rtsim.telemetry.rows import Floats
from rtsim.view.envelope import Envelope
from rtsim.view.page import set_value

if TYPE_CHECKING:
    import viser

WINDOW_S = 10.0
MAX_CHARTS = 4

_PROMPT = "choose..."
_COLORS = ("#2166c7", "#e8701a", "#1a9850", "#8e44ad", "#c0392b", "#16a5a5", "#7f8c8d")
_MAX_BUCKETS = 300

History = Callable[[Signal], Floats]
"""A table of a signal's recent values, with the time in its first column."""


def _lines(table: Floats) -> tuple[Floats, ...]:
    """The times, which end at zero, and then each element."""
    if len(table):
        envelope = Envelope(2 * -(-len(table) // (2 * _MAX_BUCKETS)))  # even, to keep a least and a greatest together
        envelope.add(np.where(np.isfinite(table), table, np.nan))
        table = envelope.points()
        table[:, 0] -= table[-1, 0]
    return tuple(table.T)


class Charts:
    def __init__(self, server: viser.ViserServer, order: float) -> None:
        self._server = server
        self._signals: Mapping[str, Signal] = {}
        self._charts: dict[Signal, viser.GuiUplotHandle] = {}
        self._folder = server.gui.add_folder("Plots", order=order)
        with self._folder:
            self._choice = server.gui.add_dropdown("Add or remove", [_PROMPT])

    @property
    def chosen(self) -> list[Signal]:
        return list(self._charts)

    def offer(self, signals: Mapping[str, Signal], names: Sequence[str]) -> None:
        """Plots that are already there stay, if their signals do. With none, these `names` are plotted."""
        self._signals, self._choice.options = signals, [_PROMPT, *signals]
        kept = [signal.name for signal in self._charts if signal.name in signals]
        while self._charts:
            self._charts.popitem()[1].remove()
        for name in kept or names[:MAX_CHARTS]:
            self._toggle(signals[name])

    def take_choice(self) -> bool:
        """Acts on the menu, and says whether it had been used."""
        signal = self._signals.get(self._choice.value)
        if signal:
            set_value(self._choice, _PROMPT)
            self._toggle(signal)
        return signal is not None

    def draw(self, history: History) -> None:
        for signal, chart in self._charts.items():
            chart.data = _lines(history(signal)[:, : 1 + len(_COLORS)])

    def _toggle(self, signal: Signal) -> None:
        if signal in self._charts:
            self._charts.pop(signal).remove()
            return
        if len(self._charts) == MAX_CHARTS:
            self._charts.pop(self.chosen[0]).remove()
        labels = signal.labels or [str(index) for index in range(signal.size)]
        lines: list[Any] = [{"label": a, "stroke": b, "width": 1.5} for a, b in zip(labels, _COLORS, strict=False)]
        with self._folder:
            self._charts[signal] = self._server.gui.add_uplot(
                (np.zeros(0),) * (1 + len(lines)),
                ({"label": "s"}, *lines),
                title=signal.name + (f" ({signal.unit})" if signal.unit else ""),
                scales={"x": {"time": False, "range": (-WINDOW_S, 0.0)}},
                axes=({"size": 28}, {"size": 48}),
                padding=(8, 10, 0, 0),
                legend={"show": signal.size > 1, "live": False},
                height=130,
            )
