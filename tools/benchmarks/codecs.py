"""Decoding Dynamixel and MAVLink streams, against the vendors' own Python clients.

Both sides take the same bytes from memory, find each frame, check its CRC and extract its values. rtsim's side is the
code that the tick runs, which also converts them to SI.
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable

import dynamixel_sdk as sdk
from pymavlink.dialects.v20 import common

from rtsim.devices.harness import End, build
from rtsim_drivers.dynamixel import host, packet, table
from tools.benchmarks.harness import Result, interleaved

_TARGET = 20
_IDS = range(1, 9)


class _Recording(sdk.PortHandler):
    """A port with the bytes already in it."""

    def __init__(self, data: bytes) -> None:
        super().__init__("recording")
        self.ser = io.BytesIO(data)
        self.setPacketTimeoutMillis(600_000)


def _compare(
    what: str, peer: str, end: End, data: bytes, frames: int, theirs: Callable[[], int], rounds: int
) -> Result:
    def ours() -> None:
        before = int(end.core.frames_in)
        end.feed(data)
        assert end.core.frames_in - before == frames

    assert theirs() == frames
    seconds = interleaved({"rtsim": ours, peer: theirs}, rounds)
    return Result(what, seconds["rtsim"] / frames * 1e9, "ns", peer, seconds[peer] / frames * 1e9, _TARGET)


def _dynamixel(cycles: int, rounds: int) -> Result:
    end = End(build({"driver": "dynamixel", "role": "host", "bridge": {str(id): [f"encoder.s{id}"] for id in _IDS}}))
    data = b"".join(
        packet.pack(id, packet.STATUS, struct.pack("<BHHhhii", 0, cycle, 0, 10 * id, -id, cycle - 99, 7 * cycle + id))
        for cycle in range(cycles)
        for id in _IDS
    )

    def theirs() -> int:
        group = sdk.GroupSyncRead(_Recording(data), sdk.PacketHandler(2.0), table.TICK, host.BLOCK_BYTES)
        for id in _IDS:
            group.addParam(id)
        frames = 0
        for _ in range(cycles):
            frames += len(_IDS) * (group.rxPacket() == sdk.COMM_SUCCESS)
            for id in _IDS:
                for at in (table.PRESENT_CURRENT, table.PRESENT_VELOCITY, table.PRESENT_POSITION):
                    group.getData(id, at, table.ITEMS[at].size)
        return frames

    return _compare("Decode a Dynamixel status packet", "dynamixel-sdk", end, data, cycles * len(_IDS), theirs, rounds)


def _mavlink(frames: int, rounds: int) -> Result:
    end = End(build({"driver": "mavlink", "role": "host", "bridge": ["imu.a", "barometer.a"]}))
    sent = io.BytesIO()
    sender = common.MAVLink(sent, 1, 1)
    for k in range(frames):
        sender.hil_sensor_send(4000 * k, *(math.sin(k + axis) for axis in range(13)), 0x1FFF)
    data = sent.getvalue()

    def theirs() -> int:
        return len(common.MAVLink(None).parse_buffer(data))

    return _compare("Decode a MAVLink HIL_SENSOR", "pymavlink", end, data, frames, theirs, rounds)


def run(quick: bool) -> list[Result]:
    rounds = 3 if quick else 15
    return [_dynamixel(250, rounds), _mavlink(2000, rounds)]
