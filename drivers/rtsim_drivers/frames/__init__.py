"""A user's own binary protocol, declared in the rig file."""

from __future__ import annotations

import copy
import functools
import operator
import re
import struct
from collections.abc import Iterator
from typing import Any

from rtsim.devices.binary import BIG, LITTLE, crc_of
from rtsim.devices.codec import Record
from rtsim.devices.driver import Setup
from rtsim.params import Param
from rtsim.params.errors import ConfigError
from rtsim_drivers._fields import CLOCK, MOST_VALUES, Column, FieldsDriver, meaning
from rtsim_drivers.frames import codec
from rtsim_drivers.frames.c_header import write_header
from rtsim_drivers.frames.protocol import CRCS, SUMS, TYPES, BinaryField, CrcParameters

_FRAMINGS = {"sync": codec.SYNC, "cobs": codec.COBS, "slip": codec.SLIP}
_COUNTERS = {"none": 0, "u8": 1, "u16": 2, "u32": 4}
_COBS_RUN = 254


class Frames(FieldsDriver):
    """Binary frames of fixed fields, one kind in each direction."""

    from_device = Param.list(BinaryField, default=(), max_length=MOST_VALUES, description="What the device sends.")
    to_device = Param.list(BinaryField, default=(), max_length=MOST_VALUES, description="What it is sent.")
    framing = Param.choice(*_FRAMINGS, default="sync", description="How a frame is told from the next.")
    sync = Param.list(
        Param.integer(minimum=0, maximum=255),
        default=(0xAA, 0x55),
        min_length=1,
        max_length=codec.LONGEST_SYNC,
        description='With framing = "sync": the bytes that start a frame.',
    )
    byte_order = Param.choice("little", "big", default="little", description="Of the counter, fields and checksum.")
    sequence = Param.choice(
        *_COUNTERS, default="none", description="A counter ahead of the fields, to count lost frames."
    )
    checksum = Param.either(
        Param.choice("none", *SUMS, *CRCS),
        CrcParameters,
        default="crc16-ccitt-false",
        description="It follows the fields, and covers them and the counter.",
    )
    checksum_covers_sync = Param.boolean(default=False, description="It covers the sync bytes too.")

    host_codec = emulator_codec = codec.CODEC
    example = {
        "bridge": ["encoder.a", "motor.a"],
        "baud": 921600,
        "watchdog": 0.1,
        "sequence": "u8",
        "from_device": [
            {"signal": "encoder.a.position", "type": "i32", "scale": 1e-5},
            {"signal": "encoder.a.velocity"},
        ],
        "to_device": [{"signal": "motor.a.command", "type": "i16", "scale": 1e-3}],
    }

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self.sync_bytes = bytes(self.sync) if self.framing == "sync" else b""
        self.terminator = {"cobs": b"\0", "slip": bytes([codec.END])}.get(self.framing, b"")  # type: ignore[misc]
        self.sequence_size = _COUNTERS[self.sequence]
        self.checked_from = 0 if self.checksum_covers_sync else len(self.sync_bytes)
        self.crc: CrcParameters | None = None
        if self.checksum == "none" or self.checksum in SUMS:
            self.checksum_kind, self.checksum_size = SUMS.get(self.checksum, (codec.NONE, 0))
        else:
            self.crc = CrcParameters.named(self.checksum) if isinstance(self.checksum, str) else self.checksum
            self.checksum_kind, self.checksum_size = codec.CRC, (self.crc.width + 7) // 8
        self._finds = self.directions[1]
        self._explained: dict[str, list[Column]] = {}

    def check(self) -> None:
        super().check()
        self.require_fields()
        for key in ("sync", "checksum_covers_sync"):
            if self.given(key) and self.framing != "sync":
                raise ConfigError(f'has no use with framing = "{self.framing}"; leave it out', self.place(key))

    def _format(self, columns: list[Column]) -> str:
        types = [TYPES[self.sequence]] if self.sequence_size else []
        types += [TYPES[column.field.type] * column.signal.size for column in columns]
        return ("<" if self.byte_order == "little" else ">") + "".join(types)

    def body_size(self, columns: list[Column]) -> int:
        """With the sync bytes."""
        return len(self.sync_bytes) + struct.calcsize(self._format(columns)) + self.checksum_size

    def wire_size(self, columns: list[Column]) -> int:
        """At most."""
        size = self.body_size(columns)
        return (
            {"sync": size, "cobs": size + 2 + size // _COBS_RUN, "slip": 2 * size + 2}[self.framing] if columns else 0
        )

    def cycle_bytes(self, setup: Setup) -> tuple[int, int]:
        return self.wire_size(self.columns(setup, "to_device")), self.wire_size(self.columns(setup, "from_device"))

    def prepare(self, setup: Setup, io: Record, state: Record) -> None:
        state.framing, state.order = _FRAMINGS[self.framing], LITTLE if self.byte_order == "little" else BIG
        state.sync_size, state.sync[: len(self.sync_bytes)] = len(self.sync_bytes), list(self.sync_bytes)
        state.sequence_size, state.checked_from = self.sequence_size, self.checked_from
        state.checksum, state.checksum_size = self.checksum_kind, self.checksum_size
        found = self.columns(setup, self._finds)
        state.body_size = self.body_size(found) if found else 0
        if self.crc:
            state.crc[:] = self.crc.table()
        for column, slot in self.fill(setup, state.fields[0]):
            field = column.field
            slot.kind, slot.size, (slot.low, slot.high) = field.kind, field.bytes, field.bounds
            if column.source == CLOCK and field.kind == codec.UNSIGNED and field.bytes < 8:
                slot.modulus = 1 << 8 * field.bytes

    def stop_bytes(self, setup: Setup) -> bytes:
        """The motors' commands, the counter and every other signal are 0."""
        columns = self.columns(setup, "to_device")
        numbers: list[float] = [0] if self.sequence_size else []
        for column in columns:
            low, high = column.field.bounds
            number = (
                column.at_rest() if column.field.kind == codec.FLOAT else min(max(round(column.at_rest()), low), high)
            )
            numbers += [number] * column.signal.size
        body = self.sync_bytes + struct.pack(self._format(columns), *numbers)
        checked = body[self.checked_from :]
        if self.crc:
            checksum = crc_of(self.crc.table(), checked)
        else:
            checksum = sum(checked) if self.checksum_kind == codec.SUM else functools.reduce(operator.xor, checked)
        body += int(checksum % 256**self.checksum_size).to_bytes(self.checksum_size, self.byte_order)
        if self.framing == "slip":
            return b"\xc0" + body.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"
        if self.framing == "cobs":
            runs = [run[k : k + _COBS_RUN] for run in body.split(b"\0") for k in range(0, len(run) + 1, _COBS_RUN)]
            return b"".join(bytes([len(run) + 1]) + run for run in runs) + b"\0"
        return body

    def split(self, data: bytes, sender: str, setup: Setup) -> Iterator[tuple[bytes, bool]]:
        """One codec serves both roles, and is told which frames to find."""
        reader = copy.copy(self)
        reader._finds = "to_device" if sender == "host" else "from_device"
        self._explained[sender] = self.columns(setup, reader._finds)
        return FieldsDriver.split(reader, data, sender, setup)

    def explain(self, frame: bytes, sender: str) -> dict[str, Any]:
        """For a frame from `split`."""
        if self.framing == "slip":
            frame = re.sub(b"\xdb(.)", lambda pair: b"\xc0" if pair[1] == b"\xdc" else b"\xdb", frame.strip(b"\xc0"))
        elif self.framing == "cobs":
            rest, frame = frame.strip(b"\0"), b""
            while rest:
                frame, rest = frame + rest[1 : rest[0]] + b"\0" * (rest[0] <= _COBS_RUN), rest[rest[0] :]
        columns = self._explained[sender]
        numbers = struct.unpack_from(self._format(columns), frame, len(self.sync_bytes))
        counter = {"sequence": numbers[0]} if self.sequence_size else {}
        return counter | {"fields": meaning(columns, numbers[len(counter) :])}

    def c_header(self, setup: Setup) -> str:
        """What `rtsim header` writes."""
        return write_header(self, setup)
