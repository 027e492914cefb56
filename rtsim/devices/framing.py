"""A codec's framing, from Python: for start-up conversations, probes and captures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from rtsim.devices.codec import BUFFER_BYTES, ENTRY_BIAS, FRAME, IO, MORE

if TYPE_CHECKING:
    from rtsim.devices.driver import DeviceTable, Setup


class Splitter:
    """Cuts a stream into frames and runs of noise, as the given role would."""

    def __init__(self, driver: DeviceTable, setup: Setup, role: str) -> None:
        driver = driver if driver.role == role else driver.replace(role=role)
        codec = driver.codec(role)
        codec.compile()
        self._entry = codec.entry
        self._io = np.zeros(1, IO).view(np.recarray)
        self._state = np.zeros(1, codec.state).view(np.recarray)
        for unit, used in zip(self._io[0].units, setup.units, strict=False):
            unit.address = used.address
        self._io[0].n_units = len(setup.units)
        driver.prepare(setup, self._io[0], self._state[0])
        self.unfinished = b""

    def pieces(self, data: bytes, final: bool = False) -> Iterator[tuple[bytes, bool]]:
        """`(bytes, is a frame)`. Unless this is the `final` data, the start of a frame is kept for the next call."""
        data, self.unfinished = self.unfinished + data, b""
        start = np.frombuffer(data, np.uint8).ctypes.data
        io, state = self._io.ctypes.data, self._state.ctypes.data
        noise = at = 0
        while at < len(data):
            size = min(len(data) - at, BUFFER_BYTES)
            result = self._entry(FRAME, io, state, start + at, size)
            length = result - ENTRY_BIAS if result else -1
            if length == MORE and size < BUFFER_BYTES and not final:
                break
            if length <= 0:
                at += max(1, min(-length, size))
                continue
            if noise < at:
                yield data[noise:at], False
            yield data[at : at + length], True
            noise = at = at + length
        self.unfinished = data[at:]
        if noise < at:
            yield data[noise:at], False
