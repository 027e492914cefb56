"""The page's plots: the last seconds of the signals that the user chooses."""

from __future__ import annotations

import math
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


def _exponent(lines: Sequence[Floats], present: int) -> int:
    """The power of ten to count in, since an axis shows three decimals and about five digits. It changes seldom."""
    size = max((float(np.fmax.reduce(np.abs(line), initial=0.0)) for line in lines), default=0.0)
    if not 1e-300 < size < 1e300 or 0.01 <= size / 10.0**present < 1e4:
        return present
    return 0 if 0.01 <= size < 1e4 else 3 * math.floor(math.log10(size) / 3)


def _title(signal: Signal, exponent: int) -> str:
    unit = f"{f'1e{exponent}' if exponent else ''} {signal.unit}".strip()
    return f"{signal.name} ({unit})" if unit else signal.name


class Charts:
    def __init__(self, server: viser.ViserServer, order: float) -> None:
        self._server = server
        self._signals: Mapping[str, Signal] = {}
        self._charts: dict[Signal, viser.GuiUplotHandle] = {}
        self._exponents: dict[Signal, int] = {}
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
            time, *lines = _lines(history(signal)[:, : 1 + len(_COLORS)])
            exponent = self._exponents[signal] = _exponent(lines, self._exponents.get(signal, 0))
            chart.title, chart.data = _title(signal, exponent), (time, *(line / 10.0**exponent for line in lines))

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
                title=_title(signal, 0),
                scales={"x": {"time": False, "range": (-WINDOW_S, 0.0)}},
                axes=({"size": 28}, {"size": 48}),
                padding=(8, 10, 0, 0),
                legend={"show": signal.size > 1, "live": False},
                height=130,
            )
