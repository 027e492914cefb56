"""The tick's side of a CAN adapter: between canonical frames and what the descriptor carries. Nothing blocks."""

from __future__ import annotations

import numpy as np

from rtsim.devices.transports import descriptor
from rtsim.devices.transports.can import fdcanusb, slcan, wire
from rtsim.devices.transports.can.frame import ERROR, FD, SIZE, RawFrame
from rtsim.devices.transports.can.state import (
    FROM_CLIENT,
    FROM_HOST,
    FROM_NODE,
    LONGEST_LINE,
    SLCAN,
    SOCKETCAN,
    Adapter,
    clear_frame,
    has_room_for_a_line,
    put_character,
    put_text,
)
from rtsim.devices.transports.descriptor import ENDED, NOTHING_YET
from rtsim.devices.transports.state import AdapterCall, Transport
from rtsim.native.intrinsics import address_of, copy_bytes
from rtsim.native.kernel import CFunction, kernel
from rtsim.native.record import record_at

_CLASSIC_SIZE = 16
"""Of SocketCAN's `struct can_frame`, which is the start of a canonical frame."""
_BUS_OFF, _RESTARTED, _HAS_COUNTERS = 0x40, 0x100, 0x200
"""Bits of an error frame's identifier."""
_LOAD_WINDOW_NS = 100_000_000
_REFUSAL_SHOWN_NS = 200_000_000
_NEVER = 1 << 62
_LF = 10
_LONGEST_ACKNOWLEDGEMENT = 2
"""An fdcanusb's "OK". An slcan adapter gives "z", "Z" or an empty line."""


@kernel
def _count_error(transport: Transport) -> None:
    transport.health.errors += 1


@kernel
def _take_error_frame(transport: Transport, frame: RawFrame) -> None:
    health = transport.health
    _count_error(transport)
    if frame.identifier & _HAS_COUNTERS:
        health.transmit_errors, health.receive_errors = frame.data[6], frame.data[7]
    if frame.identifier & (_BUS_OFF | _RESTARTED):
        health.off = 0.0 if frame.identifier & _RESTARTED else 1.0
        transport.health_changed = True


@kernel
def _next_from_socket(transport: Transport, address: int) -> int:
    frame = record_at(address, RawFrame)
    clear_frame(frame)
    count = descriptor.read(transport, address, SIZE)
    if count < 0:
        return count
    frame.flags = np.int64(frame.flags) | FD if count == SIZE else 0  # type: ignore[assignment]
    if frame.identifier & ERROR:
        _take_error_frame(transport, frame)
        return 0
    if transport.health.off:  # a controller that hears a frame is back on the bus
        transport.health.off, transport.health_changed = 0.0, True
    return int((count == SIZE and frame.length <= 64) or (count == _CLASSIC_SIZE and frame.length <= 8))


@kernel
def _fill(transport: Transport, adapter: Adapter) -> int:
    """Read a serial adapter's text."""
    text, size = address_of(adapter.received), adapter.received_end - adapter.received_start
    copy_bytes(text, text + adapter.received_start, size)
    adapter.received_start, adapter.received_end = 0, size
    if size == len(adapter.received):
        return 0
    count = descriptor.read(transport, text + size, len(adapter.received) - size)
    if count > 0:
        adapter.received_end += count
    return ENDED if count == ENDED else 0


@kernel
def _line_end(adapter: Adapter) -> int:
    """Where the first whole line ends; -1 if there is none. What is too long to be a line is dropped."""
    for at in range(adapter.received_start, adapter.received_end):
        character = adapter.received[at]
        if character == slcan.CR or character == _LF or character == slcan.BEL:
            return at
    if adapter.received_end - adapter.received_start > LONGEST_LINE:
        adapter.received_start = adapter.received_end - LONGEST_LINE  # and no frame is that long, so it stays bad
    return -1


@kernel
def _next_from_text(transport: Transport, adapter: Adapter, address: int, now_ns: int) -> int:
    """Take a real serial adapter's next line. A garbled one counts as an error, since it may have been a frame."""
    end, frame = _line_end(adapter), record_at(address, RawFrame)
    if end < 0:
        return NOTHING_YET
    line, adapter.received_start = adapter.received[adapter.received_start : end], end + 1
    clear_frame(frame)
    length = len(line) if adapter.kind == SLCAN else fdcanusb.signed_length(line)
    if adapter.kind == SLCAN:
        is_frame, is_refusal = slcan.get_frame(line, frame), adapter.received[end] == slcan.BEL
    else:
        line = line[: max(length, 0)]
        is_frame, is_refusal = fdcanusb.get_received(line, frame), fdcanusb.is_refusal(line)
    if is_refusal or not (is_frame or 0 <= length <= _LONGEST_ACKNOWLEDGEMENT):
        _count_error(transport)
    if is_refusal:
        adapter.refused_ns, transport.health.refusing, transport.health_changed = now_ns, 1.0, True
    return int(is_frame)


@kernel
def _passes_frames(transport: Transport, adapter: Adapter) -> bool:
    """Whether the client has opened the played adapter at the bus's bitrate. At any other, frames are only errors."""
    if adapter.is_open and adapter.client_bitrate and adapter.client_bitrate != adapter.bitrate:
        _count_error(transport)
        return False
    return adapter.is_open


@kernel
def _send_for_client(transport: Transport, adapter: Adapter, address: int, now_ns: int) -> bool:
    """False if the played adapter must refuse the frame."""
    if not adapter.is_open or adapter.only_listens:
        return False
    if record_at(address, RawFrame).flags & FD and not adapter.data_bitrate:
        _count_error(transport)
        return False
    return not _passes_frames(transport, adapter) or wire.enqueue(adapter, address, FROM_CLIENT, now_ns)


@kernel
def _obey_client(transport: Transport, adapter: Adapter, address: int, now_ns: int) -> None:
    """As the adapter, act on each whole line. The frame at the address is scratch."""
    frame = record_at(address, RawFrame)
    end = _line_end(adapter)
    while end >= 0:
        line, adapter.received_start = adapter.received[adapter.received_start : end], end + 1
        clear_frame(frame)
        if adapter.kind == SLCAN:
            if not slcan.get_frame(line, frame):
                slcan.obey(adapter, line)
            elif not _send_for_client(transport, adapter, address, now_ns):
                put_character(adapter, slcan.BEL)
        elif len(line):
            length = fdcanusb.signed_length(line)
            adapter.signs_lines = length != len(line)
            if length < 0:
                fdcanusb.answer(adapter, b"ERR checksum")
            elif not fdcanusb.get_command(adapter, line[:length], frame):
                fdcanusb.obey(adapter, line[:length])
            elif _send_for_client(transport, adapter, address, now_ns):
                fdcanusb.answer(adapter, b"OK")
            else:
                fdcanusb.answer(adapter, b"ERR not sent")
        end = _line_end(adapter)


@kernel
def _put_frame(adapter: Adapter, address: int) -> None:
    if adapter.kind == SLCAN:
        slcan.put_frame(adapter, record_at(address, RawFrame))
    else:
        fdcanusb.put_frame(adapter, record_at(address, RawFrame))


@kernel
def _next_from_wire(transport: Transport, adapter: Adapter, address: int, now_ns: int) -> int:
    """Take the next frame that has crossed the played wire. One of ours goes to the client, and is not returned."""
    if not adapter.n_waiting:
        return NOTHING_YET
    index, done_ns = wire.next_frame(adapter, transport.takes_wire_time)
    if done_ns > now_ns:
        return NOTHING_YET
    adapter.wire_free_ns = done_ns or now_ns
    if wire.take(adapter, index, address) == FROM_CLIENT:
        return 1
    if has_room_for_a_line(adapter) and _passes_frames(transport, adapter):
        _put_frame(adapter, address)
    return 0


@kernel
def _write(transport: Transport, adapter: Adapter, address: int, sender: int, now_ns: int) -> bool:
    """False if the frame was not taken."""
    if adapter.is_played:
        return wire.enqueue(adapter, address, sender, now_ns)
    if adapter.kind == SOCKETCAN:
        size = SIZE if record_at(address, RawFrame).flags & FD else _CLASSIC_SIZE
        return not transport.health.off and descriptor.write(transport, address, size) == size
    if adapter.is_blocked or not has_room_for_a_line(adapter):
        return False
    start = adapter.unsent_size
    _put_frame(adapter, address)
    adapter.unsent_by[start : adapter.unsent_size] = transport.sender
    return True


@kernel
def _forget_written(adapter: Adapter, count: int) -> None:
    """Remove what the port has taken. A line of which it took a part must be finished, so nobody can take that back."""
    in_a_line = count > 0 and adapter.unsent[count - 1] != slcan.CR and adapter.unsent[count - 1] != _LF
    adapter.unsent_size -= count
    for at in range(adapter.unsent_size):
        character = adapter.unsent[at + count]
        adapter.unsent[at], adapter.unsent_by[at] = character, 0 if in_a_line else adapter.unsent_by[at + count]
        if character == slcan.CR or character == _LF:
            in_a_line = False


@kernel
def _take_back(transport: Transport, adapter: Adapter) -> None:
    kept = 0
    for at in range(adapter.unsent_size):
        if adapter.unsent_by[at] != transport.sender:
            adapter.unsent[kept], adapter.unsent_by[kept] = adapter.unsent[at], adapter.unsent_by[at]
            kept += 1
    adapter.unsent_size, adapter.is_blocked = kept, adapter.is_blocked and kept > 0


@kernel
def _flush(transport: Transport, adapter: Adapter, now_ns: int) -> None:
    """Write a serial adapter's text in one call, and keep the health and the time of the next work up to date."""
    if adapter.unsent_size:
        text = address_of(adapter.unsent)
        count = adapter.unsent_size if transport.absent else descriptor.write(transport, text, adapter.unsent_size)
        if count:
            _forget_written(adapter, count)
    adapter.is_blocked = adapter.unsent_size > 0
    transport.adapter_due_ns = wire.next_frame(adapter, transport.takes_wire_time)[1] if adapter.n_waiting else _NEVER
    if now_ns - adapter.window_ns >= _LOAD_WINDOW_NS:
        transport.health.load = adapter.busy_ns / (now_ns - adapter.window_ns)
        if now_ns - adapter.refused_ns > _REFUSAL_SHOWN_NS:
            transport.health.refusing = 0.0
        adapter.busy_ns, adapter.window_ns, transport.health_changed = 0, now_ns, True


@kernel
def _drop_unsent(transport: Transport, adapter: Adapter) -> None:
    """Take back all that has not reached the wire. Closing a serial adapter's channel empties its own queue."""
    if adapter.is_played:
        adapter.n_waiting = 0
    elif adapter.kind == SOCKETCAN:
        transport.stuck_backlogs += 1
    else:
        descriptor.discard_backlog(transport)
        adapter.unsent_size, adapter.is_blocked = 0, False
        if adapter.kind == SLCAN:
            put_text(adapter, b"?\rC\rO\r")
        else:
            put_text(adapter, b"?\ncan off\ncan on\n")


@kernel
def _reset(transport: Transport, adapter: Adapter) -> None:
    """For a new connection, or a new client. What the last client sent still crosses the wire."""
    adapter.received_start = adapter.received_end = adapter.unsent_size = adapter.client_bitrate = 0
    adapter.is_blocked = adapter.signs_lines = adapter.only_listens = False
    adapter.is_open = adapter.kind != SLCAN  # an fdcanusb starts with its bus on
    transport.health.off, transport.health_changed = 0.0, True


def _operate(call: int, transport_address: int, address: int, now_ns: int) -> int:
    """Carry out an `AdapterCall` on the frame at an address."""
    transport = record_at(transport_address, Transport)
    adapter = record_at(transport.adapter_state, Adapter)
    result = 0
    if call == AdapterCall.FILL and adapter.kind != SOCKETCAN:
        result = _fill(transport, adapter)
        if adapter.is_played:
            _obey_client(transport, adapter, address, now_ns)
        return result
    if call == AdapterCall.NEXT and adapter.is_played:
        result = _next_from_wire(transport, adapter, address, now_ns)
    elif call == AdapterCall.NEXT and adapter.kind == SOCKETCAN:
        result = _next_from_socket(transport, address)
    elif call == AdapterCall.NEXT:
        result = _next_from_text(transport, adapter, address, now_ns)
    elif call == AdapterCall.WRITE_FOR_HOST:
        result = int(_write(transport, adapter, address, FROM_HOST, now_ns))
    elif call == AdapterCall.WRITE_FOR_EMULATOR:
        result = int(_write(transport, adapter, address, FROM_NODE, now_ns))
    elif call == AdapterCall.FLUSH:
        _flush(transport, adapter, now_ns)
    elif call == AdapterCall.DROP_UNSENT:
        _drop_unsent(transport, adapter)
    elif call == AdapterCall.TAKE_BACK:
        _take_back(transport, adapter)
    elif call == AdapterCall.RESET:
        _reset(transport, adapter)
    elif call == AdapterCall.SPELL:
        _put_frame(adapter, address)
    if result == 1:  # a frame came or went
        adapter.busy_ns += wire.duration_ns(adapter, record_at(address, RawFrame))
    return result


operate = CFunction(_operate)
