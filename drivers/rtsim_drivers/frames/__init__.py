"""A user's own binary protocol, declared in the rig file."""

from __future__ import annotations

import copy
import functools
import operator
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rtsim.devices.attachment import DeviceAttachment
from rtsim.devices.binary import BIG, LITTLE, crc_of
from rtsim.devices.codec import Io
from rtsim.devices.driver import HOST, Setup
from rtsim.devices.ports import Port, parse_port
from rtsim.params import Param
from rtsim.params.errors import ConfigError, Problem
from rtsim_drivers._fields import FieldsDriver, meaning
from rtsim_drivers.frames import codec
from rtsim_drivers.frames.c_header import write_header
from rtsim_drivers.frames.protocol import COBS_RUN, FRAMINGS, FrameFormat, Layout


class Frames(FrameFormat):
    """Binary frames of fixed fields, on a stream or as datagrams."""

    listen_on = Param.string(
        default=None, description='Where datagrams arrive, as "udp://HOST:PORT", if `port` is only for sending them.'
    )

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
        self.terminator = {"cobs": b"\0", "slip": bytes([codec.END])}.get(self.framing, b"")  # type: ignore[misc]
        self._finds = self.directions[1]
        self._explained: dict[str, list[Layout]] = {}

    def attachment(self, setup: Setup) -> DeviceAttachment:
        attachment, sent = super().attachment(setup), self.layouts(setup, self.directions[0])
        peer = attachment.address
        assert peer is not None
        if not peer.is_datagrams and (self.framing == "datagram" or self.listen_on is not None):
            needs = 'framing = "datagram"' if self.listen_on is None else "listen_on"
            raise ConfigError(f'{needs} needs UDP; write "udp://HOST:PORT"', self.place("port"))
        if self.listen_on is not None:
            if self.listen:
                message = "cannot go with listen_on; leave it out, and give the peer's address as port"
                raise ConfigError(message, self.place("listen"))
            if not self.listen_on.startswith("udp://"):
                raise ConfigError('is no UDP port; write "udp://HOST:PORT"', self.place("listen_on"))
            own = parse_port(self.listen_on, True, setup.folder, self.place("listen_on"))
            if own.target == peer.target:
                raise ConfigError("is the same as port, so rtsim would hear itself; give another", own.place)

            def make_port() -> Port:
                from rtsim.devices.transports.network import PortPair  # it needs Linux, and a simulated rig does not

                return PortPair(peer, own, self.role != HOST)

            attachment = replace(attachment, make_port=make_port)
        if self.framing == "datagram":
            datagrams = {layout.id_bytes: self.body_size(layout) for layout in sent}
            sizes = sorted({self.body_size(layout) for layout in self.layouts(setup, self.directions[1])})
            advice = (
                f"a datagram must have {' or '.join(map(str, sizes))} bytes, and finite numbers; "
                f"check {self.directions[1]} against the peer's struct, with its padding"
                if sizes
                else f"nothing is expected, since there is no {self.directions[1]}"
            )
            return replace(
                attachment, whole_frames=True, datagrams=datagrams, bad_frames_answer=False, bad_frames_advice=advice
            )
        if self.framing == "sync" and len(sent) > 1:
            # A peer that holds the start of a long frame would take short stop frames for the rest of it.
            filler = b"\xfe" if self.sync[0] == 0xFF else b"\xff"
            return replace(attachment, terminator=filler * max(map(self.body_size, sent)))
        return attachment

    def cycle_bytes(self, setup: Setup) -> tuple[int, int]:
        to_device, from_device = (self.layouts(setup, direction) for direction in ("to_device", "from_device"))
        return sum(map(self.wire_size, to_device)), sum(map(self.wire_size, from_device))

    def setup_warnings(self, setup: Setup) -> list[Problem]:
        """A host's device is as old as its oldest IMU or encoder, and at best as new as its most frequent frame."""
        warnings = super().setup_warnings(setup)
        if self.listen_on:
            warnings += parse_port(self.listen_on, True, setup.folder, self.place("listen_on")).warnings()
        layouts = self.layouts(setup, "from_device") if self.role == HOST else []
        rare = [layout for layout in layouts if layout.rate and 1 / layout.rate >= setup.timeout]
        for layout in rare:
            if rare == layouts or any(column.unit >= 0 for column in layout.columns):
                message = "is so low that the device counts as silent between two such frames; raise it, or the timeout"
                warnings.append(Problem(message, self.named_kinds("from_device")[layout.name].place("rate")))
        return warnings

    def _fill_kinds(self, setup: Setup, direction: str, table: codec.KindTable) -> None:
        slot = 0
        for layout, kind in zip(self.layouts(setup, direction), table.kinds, strict=False):
            if layout.rate and layout.rate > setup.rate:
                message = f"is over the device's {setup.rate:g} Hz; leave it out, or raise that"
                raise ConfigError(message, self.named_kinds(direction)[layout.name].place("rate"))
            table.count, table.id_size = table.count + 1, len(layout.id_bytes)
            kind.id, kind.body_size = layout.id, self.body_size(layout)
            kind.period_ns = round(1e9 / layout.rate) if layout.rate else 0
            kind.first_slot, slot = slot, slot + sum(column.signal.size for column in layout.columns)
            kind.end_slot = slot

    def prepare(self, setup: Setup, io: Io, state: codec.FramesState) -> None:
        state.framing, state.order = FRAMINGS[self.framing], LITTLE if self.byte_order == "little" else BIG
        state.sync_size, state.sync[: len(self.sync_bytes)] = len(self.sync_bytes), list(self.sync_bytes)
        state.sequence_size, state.checked_from = self.sequence_size, self.checked_from
        state.checksum, state.checksum_size = self.checksum_kind, self.checksum_size
        self._fill_kinds(setup, self.directions[0], state.sent)
        self._fill_kinds(setup, self._finds, state.received)
        received = state.received.kinds[: state.received.count]
        state.body_size = max((kind.body_size for kind in received), default=0)
        state.answering_kinds = sum(1 << index for index, kind in enumerate(received) if not kind.period_ns)
        state.fields[0].has_kinds = state.received.id_size > 0
        if self.crc:
            state.crc[:] = self.crc.table()
        for column, slot in self.fill(setup, state.fields[0]):
            field = column.field
            slot.encoding, slot.size = field.kind, field.bytes
            slot.lowest, slot.highest = field.bounds

    def stop_bytes(self, setup: Setup) -> bytes:
        return b"".join(self._stop_frame(layout) for layout in self.layouts(setup, "to_device") if layout.has_motors)

    def _stop_frame(self, layout: Layout) -> bytes:
        """A frame in which the motors' commands, the counter and every other signal are 0."""
        numbers: list[float] = [0] if self.sequence_size else []
        for column in layout.columns:
            number = column.at_rest() if column.field.kind == codec.FLOAT else int(column.at_rest())
            numbers += [number] * column.signal.size
        body = self.sync_bytes + layout.id_bytes + struct.pack(self.struct_format(layout), *numbers)
        checked = body[self.checked_from :]
        if self.crc:
            checksum = crc_of(self.crc.table(), checked)
        else:
            checksum = sum(checked) if self.checksum_kind == codec.SUM else functools.reduce(operator.xor, checked)
        body += int(checksum % 256**self.checksum_size).to_bytes(self.checksum_size, self.byte_order)
        if self.framing == "slip":
            return b"\xc0" + body.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"
        if self.framing == "cobs":
            runs = [run[k : k + COBS_RUN] for run in body.split(b"\0") for k in range(0, len(run) + 1, COBS_RUN)]
            return b"".join(bytes([len(run) + 1]) + run for run in runs) + b"\0"
        return body

    def split(self, data: bytes, sender: str, setup: Setup) -> Iterator[tuple[bytes, bool]]:
        """One codec serves both roles, and is told which frames to find."""
        reader = copy.copy(self)
        reader._finds = "to_device" if sender == "host" else "from_device"
        self._explained[sender] = self.layouts(setup, reader._finds)
        return FieldsDriver.split(reader, data, sender, setup)

    def explain(self, frame: bytes, sender: str) -> dict[str, Any]:
        """For a frame from `split`."""
        if self.framing == "slip":
            frame = re.sub(b"\xdb(.)", lambda pair: b"\xc0" if pair[1] == b"\xdc" else b"\xdb", frame.strip(b"\xc0"))
        elif self.framing == "cobs":
            rest, frame = frame.strip(b"\0"), b""
            while rest:
                frame, rest = frame + rest[1 : rest[0]] + b"\0" * (rest[0] <= COBS_RUN), rest[rest[0] :]
        frame = frame.removeprefix(self.sync_bytes)
        layout = next(each for each in self._explained[sender] if frame.startswith(each.id_bytes))
        numbers = struct.unpack_from(self.struct_format(layout), frame, len(layout.id_bytes))
        kind = {"kind": layout.name} if layout.name else {}
        counter = {"sequence": numbers[0]} if self.sequence_size else {}
        return {**kind, **counter, "fields": meaning(layout.columns, numbers[len(counter) :])}

    def c_header(self, setup: Setup) -> str:
        """What `rtsim header` writes."""
        return write_header(self, setup)
