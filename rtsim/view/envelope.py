"""Reduces a log to what a plot can show, in one pass and in fixed memory, without hiding a one-tick spike."""

from __future__ import annotations

import numpy as np

from rtsim.telemetry.rows import Floats


class Envelope:
    """The least and greatest value of each column over each `stride` consecutive rows."""

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._count = 0
        self._low: list[Floats] = []
        self._high: list[Floats] = []

    def add(self, table: Floats) -> None:
        """The first column is the time."""
        ahead = -self._count % self._stride
        self._count += len(table)
        if ahead:
            self._low[-1][-1] = np.fmin(self._low[-1][-1], np.fmin.reduce(table[:ahead]))
            self._high[-1][-1] = np.fmax(self._high[-1][-1], np.fmax.reduce(table[:ahead]))
        if len(table) > ahead:
            starts = np.arange(ahead, len(table), self._stride)
            self._low.append(np.fmin.reduceat(table, starts))
            self._high.append(np.fmax.reduceat(table, starts))

    def points(self) -> Floats:
        """A table to draw as lines. Each stretch goes from one extreme to the other, the way that the signal tends."""
        low, high = np.concatenate(self._low), np.concatenate(self._high)
        if self._stride == 1 or len(low) == 1:
            return low if self._stride == 1 else np.concatenate([low, high])
        with np.errstate(all="ignore"):
            falling = np.gradient(low + high, axis=0) < 0
        return np.stack([np.where(falling, high, low), np.where(falling, low, high)], axis=1).reshape(-1, low.shape[1])
