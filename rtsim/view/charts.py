"""The page's plots: the last seconds of the signals that the user chooses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.systems.signal import Signal
from rtsim.telemetry.rows import Floats

if TYPE_CHECKING:
    import viser

WINDOW_S = 10.0
MAX_CHARTS = 4

_PROMPT = "choose..."
_COLORS = ("#2166c7", "#e8701a", "#1a9850", "#8e44ad", "#c0392b", "#16a5a5", "#7f8c8d")
_MAX_BUCKETS = 300

History = Callable[[Signal], tuple[Floats, Floats]]
"""A signal's times (n), and its samples (n, 2, size): the least and the greatest value since the one before."""


def envelope(times: Floats, samples: Floats, buckets: int) -> tuple[Floats, Floats]:
    """Fewer samples, each with the extremes of those that it stands for, so that no spike is lost."""
    starts = np.arange(0, len(times), -(-len(times) // buckets))
    low, high = np.fmin.reduceat(samples[:, 0], starts), np.fmax.reduceat(samples[:, 1], starts)
    return times[starts], np.stack([low, high], axis=1)


def _line(times: Floats, samples: Floats) -> tuple[Floats, ...]:
    """A line through both extremes of each sample, in the order of the trend. It ends at time zero."""
    if len(times) < 2:
        return (np.zeros(0),) * (1 + samples.shape[2])
    times, samples = envelope(times, np.where(np.isfinite(samples), samples, np.nan), _MAX_BUCKETS)
    falling = np.gradient(samples.sum(axis=1), axis=0)[:, None] < 0
    values = np.where(falling, samples[:, ::-1], samples).reshape(-1, samples.shape[2])
    halves = np.column_stack([times, times + np.gradient(times) / 2]).ravel()
    return halves - halves[-1], *values.T[: len(_COLORS)]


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
            self._choice.value = _PROMPT
            self._toggle(signal)
        return signal is not None

    def draw(self, history: History) -> None:
        for signal, chart in self._charts.items():
            times, samples = history(signal)
            chart.data = _line(times, samples[:, :, : len(_COLORS)])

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
