"""WitMotion IMUs on the standard serial protocol (WT901, JY901, HWT905).

The device streams packets of 11 bytes in ascending order of type, with no counter. The host learns which type ends a
cycle, and takes a sample there. A command is 5 bytes, with no checksum and no acknowledgement.
"""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from rtsim.devices import rotations
from rtsim.devices.binary import LITTLE, get_int, get_uint, nearest, put_byte, put_int, sum_bytes
from rtsim.devices.codec import BAD, GOOD, IGNORED, MORE, Bytes, Codec, Record, layout
from rtsim.devices.conversation import Conversation
from rtsim.devices.driver import HOST, ImuDriver, Setup
from rtsim.devices.exchange import end_frame, sampled
from rtsim.native.kernel import kernel
from rtsim.params import Param

START, PACKET_BYTES, COMMAND_BYTES = 0x55, 11, 5
TIME, ACCEL, GYRO, ANGLES, MAGNETIC, QUATERNION, LAST_TYPE, REGISTERS = 0x50, 0x51, 0x52, 0x53, 0x54, 0x59, 0x5A, 0x5F
SAVE, CALIBRATE, CONTENT, RATE, BAUD, READ, KEY = 0x00, 0x01, 0x02, 0x03, 0x04, 0x27, 0x69
UNLOCK = 0xB588

RATES = {1: 0.2, 2: 0.5, 3: 1.0, 4: 2.0, 5: 5.0, 6: 10.0, 7: 20.0, 8: 50.0, 9: 100.0, 10: 125.0, 11: 200.0}
BAUDS = (4800, 9600, 19200, 38400, 57600, 115200, 230400, 460800, 921600)
"""Their codes count from 1."""

_ONCE, _NEVER = 12, 13
_RATE_CODES = {rate: code for code, rate in RATES.items() if rate != 125}
"""Only some models have 125 Hz."""
_FACTORY_CONTENT, _FACTORY_RATE = 0x1E, 6
_WANTED = (ACCEL, GYRO, MAGNETIC, QUATERNION)
_ACCEL_STEP, _GYRO_STEP, _ANGLE_STEP = 16 * 9.8 / 32768, math.radians(2000) / 32768, math.pi / 32768
_UNLOCKED_NS = 10_000_000_000
_PAUSE = 0.1


@kernel
def _packet_frame(io: Record, state: Record, data: Bytes) -> int:
    if data[0] != START or (len(data) > 1 and not (TIME <= data[1] <= LAST_TYPE or data[1] == REGISTERS)):
        return -1
    if len(data) < PACKET_BYTES:
        return MORE
    return PACKET_BYTES if sum_bytes(data[:10]) & 0xFF == data[10] else -1


# words: the latest of each type, from TIME up. seen: a bit for each. last: the type that ends a cycle, once known.
_HOST = layout(integers="previous last seen", floats="magnetic_step", words=(np.float64, 4 * (LAST_TYPE - TIME)))


@kernel
def _words(state: Record, kind: int) -> rotations.Quaternion:
    return rotations.load(state.words[4 * (kind - TIME) :])


@kernel
def _take_packet(io: Record, state: Record, packet: Bytes) -> int:
    kind, unit = get_uint(packet, 1, 1, LITTLE), io.units[0]
    if not (ACCEL <= kind <= MAGNETIC or kind == QUATERNION):
        return IGNORED
    if kind == QUATERNION and not get_uint(packet, 2, 8, LITTLE):
        return BAD
    for k in range(4):
        state.words[4 * (kind - TIME) + k] = get_int(packet, 2 + 2 * k, 2, LITTLE)
    state.seen |= 1 << kind - TIME
    if kind <= state.previous or 0 < state.last < kind:
        state.last = max(state.previous, kind)
    state.previous = kind
    if kind != state.last:
        return GOOD
    for k in range(3):
        unit.accel[k] = _words(state, ACCEL)[k] * _ACCEL_STEP
        unit.gyro[k] = _words(state, GYRO)[k] * _GYRO_STEP
        unit.magnetic_field[k] = _words(state, MAGNETIC)[k] * state.magnetic_step
    w, x, y, z = _words(state, QUATERNION)
    if not state.seen >> QUATERNION - TIME & 1:
        roll, pitch, yaw, _ = _words(state, ANGLES)
        x, y, z, w = rotations.from_euler(roll * _ANGLE_STEP, pitch * _ANGLE_STEP, yaw * _ANGLE_STEP)
    rotations.store(unit.orientation[:], (x, y, z, w))
    sampled(io, unit)
    return GOOD


@kernel
def _only_listen(io: Record, state: Record) -> None:
    pass


# The measurements are registers too, and a packet is four of them.
_N_REGISTERS = 0x90
_CLOCK_AT, _ACCEL_AT, _GYRO_AT, _MAGNETIC_AT, _ANGLES_AT, _TEMPERATURE_AT = 0x30, 0x34, 0x37, 0x3A, 0x3D, 0x40
_VERSION_AT, _QUATERNION_AT = 0x2E, 0x51
_PACKETS = np.array(
    [
        [_CLOCK_AT, _CLOCK_AT + 1, _CLOCK_AT + 2, _CLOCK_AT + 3],
        [_ACCEL_AT, _ACCEL_AT + 1, _ACCEL_AT + 2, _TEMPERATURE_AT],
        [_GYRO_AT, _GYRO_AT + 1, _GYRO_AT + 2, _TEMPERATURE_AT],
        [_ANGLES_AT, _ANGLES_AT + 1, _ANGLES_AT + 2, _VERSION_AT],
        [_MAGNETIC_AT, _MAGNETIC_AT + 1, _MAGNETIC_AT + 2, _TEMPERATURE_AT],
        *([at, at + 1, at + 2, at + 3] for at in (0x41, 0x45, 0x49, 0x4D, _QUATERNION_AT, 0x55)),
    ]
)
_PERIODS_NS = np.array([round(1e9 / RATES[code]) if code in RATES else 0 for code in range(_NEVER + 1)])
_BAUDS = np.array(BAUDS)
_EMULATOR = layout(integers="unlocked_until_ns", floats="magnetic_step heading", registers=(np.int64, _N_REGISTERS + 4))


@kernel
def _command_frame(io: Record, state: Record, data: Bytes) -> int:
    if data[0] != 0xFF or (len(data) > 1 and data[1] != 0xAA) or (len(data) > 2 and data[2] >= _N_REGISTERS):
        return -1
    return COMMAND_BYTES if len(data) >= COMMAND_BYTES else MORE


@kernel
def _word(value: float) -> int:
    return nearest(value, -32768, 32767)


@kernel
def _measure(io: Record, state: Record) -> None:
    unit, registers = io.units[0], state.registers
    q = rotations.multiply(rotations.from_euler(0.0, 0.0, -state.heading), rotations.load(unit.orientation[:]))
    angles = rotations.to_euler(q)
    for k in range(3):
        registers[_ACCEL_AT + k] = _word(unit.accel[k] / _ACCEL_STEP)
        registers[_GYRO_AT + k] = _word(unit.gyro[k] / _GYRO_STEP)
        registers[_MAGNETIC_AT + k] = _word(unit.magnetic_field[k] / state.magnetic_step)
        registers[_ANGLES_AT + k] = _word(angles[k] / _ANGLE_STEP)
    for k in range(4):
        registers[_QUATERNION_AT + k] = _word(q[(k + 3) % 4] * 32768)
    seconds, milliseconds = divmod(io.clock_ns // 1_000_000, 1000)
    registers[_CLOCK_AT + 1] = seconds // 86400 % 28 | seconds // 3600 % 24 << 8
    registers[_CLOCK_AT + 2] = seconds // 60 % 60 | seconds % 60 << 8
    registers[_CLOCK_AT + 3] = milliseconds
    registers[_TEMPERATURE_AT] = 2500


@kernel
def _put_packet(io: Record, state: Record, kind: int, first: int) -> None:
    start = io.out_size
    put_int(io, START | kind << 8, 2, LITTLE)
    for k in range(4):
        put_int(io, state.registers[first + k if kind == REGISTERS else _PACKETS[kind - TIME, k]], 2, LITTLE)
    put_byte(io, sum_bytes(io.out[start : io.out_size]))
    end_frame(io)


@kernel
def _stream(io: Record, state: Record) -> None:
    _measure(io, state)
    for kind in range(TIME, LAST_TYPE + 1):
        if state.registers[CONTENT] >> kind - TIME & 1:
            _put_packet(io, state, kind, 0)


@kernel
def _obey(io: Record, state: Record, command: Bytes) -> int:
    register, value = get_uint(command, 2, 1, LITTLE), get_uint(command, 3, 2, LITTLE)
    if register == READ and value < _N_REGISTERS:
        _measure(io, state)
        _put_packet(io, state, REGISTERS, value)
    elif register == KEY and value == UNLOCK:
        state.unlocked_until_ns = io.now_ns + _UNLOCKED_NS
    elif io.now_ns >= state.unlocked_until_ns:
        return IGNORED
    elif register == SAVE:
        if value == 1:
            state.registers[CONTENT], state.registers[RATE] = _FACTORY_CONTENT, _FACTORY_RATE
            io.period_ns = _PERIODS_NS[_FACTORY_RATE]
    elif register == CALIBRATE:
        if value == 4:
            state.heading = rotations.to_euler(rotations.load(io.units[0].orientation[:]))[2]
    elif (register == RATE and not 0 < value <= _NEVER) or (register == BAUD and not 0 < value <= len(_BAUDS)):
        return BAD
    else:
        state.registers[register] = value
        if register == RATE:
            io.period_ns = _PERIODS_NS[value]
            if value == _ONCE:
                _stream(io, state)
        elif register == BAUD and io.baud:
            io.baud = _BAUDS[value - 1]
    return GOOD


def command(register: int, value: int) -> bytes:
    return struct.pack("<2sBH", b"\xff\xaa", register, value)


class WitMotion(ImuDriver):
    """A WitMotion IMU."""

    magnetic_scale = Param("T", default=6.67e-9, positive=True, description="One count of the magnetometer.")

    host_codec = Codec(_HOST, _packet_frame, _take_packet, _only_listen)
    emulator_codec = Codec(_EMULATOR, _command_frame, _obey, _stream)
    bauds = (9600, 115200, *(baud for baud in BAUDS if baud not in (9600, 115200)))
    example = {"bridge": ["imu.a"], "baud": 115200}

    def cycle_bytes(self, setup: Setup) -> tuple[int, int]:
        return 0, PACKET_BYTES * len(_WANTED)

    def offered_rates(self, setup: Setup) -> list[float]:
        return list(_RATE_CODES)

    def prepare(self, setup: Setup, io: Record, state: Record) -> None:
        state.magnetic_step = self.magnetic_scale
        if self.role != HOST:
            state.registers[CONTENT], state.registers[RATE] = (
                _FACTORY_CONTENT,
                _RATE_CODES.get(setup.rate, _FACTORY_RATE),
            )
            state.registers[BAUD] = BAUDS.index(setup.baud) + 1 if setup.baud in BAUDS else 0

    def start(self, setup: Setup, device: Conversation, state: Record) -> None:
        """Nothing is saved, so the unit has its own settings again at the next power-up."""
        wanted = sum(1 << kind - TIME for kind in _WANTED), _RATE_CODES[setup.rate]

        def settings(frame: bytes) -> tuple[int, ...] | None:
            return struct.unpack_from("<HH", frame, 2) if frame[1] == REGISTERS else None

        for _ in range(3):
            for register, value in zip((CONTENT, RATE), wanted, strict=True):
                for data in (command(KEY, UNLOCK), command(register, value)):
                    device.write(data)
                    device.discard(_PAUSE)
            if device.ask(command(READ, CONTENT), settings, "a read of its settings") == wanted:
                state.last = _WANTED[-1]
                return
        raise device.failure(
            f"the unit does not take {setup.rate:g} Hz with quaternions; "
            "set it up with WitMotion's program, and give configure = false"
        )

    @classmethod
    def probe(cls, device: Conversation) -> str | None:
        """A sum of 8 bits proves little, so two packets must pass."""
        device.write(command(READ, CONTENT) * 2)
        return "WitMotion IMU" if len(list(device.frames(0.3))) >= 2 else None

    def explain(self, frame: bytes, sender: str) -> dict[str, Any]:
        if sender == "host":
            register, value = struct.unpack_from("<BH", frame, 2)
            actions = {
                (KEY, UNLOCK): "unlock",
                (SAVE, 0): "save",
                (SAVE, 1): "factory settings",
                (SAVE, 255): "restart",
            }
            actions |= {(RATE, code): f"rate {rate:g} Hz" for code, rate in RATES.items()}
            actions |= {(BAUD, code): f"baud {baud}" for code, baud in enumerate(BAUDS, 1)}
            action = "read" if register == READ else actions.get((register, value), "write")
            return {"register": register, "value": value, "action": action}
        raw = list(struct.unpack_from("<4h", frame, 2))

        def scaled(full: float, count: int = 3) -> list[float]:
            return [word / 32768 * full for word in raw[:count]]

        meanings: dict[int, dict[str, Any]] = {
            ACCEL: {"accel_g": scaled(16), "temp_c": raw[3] / 100},
            GYRO: {"gyro_deg_s": scaled(2000)},
            ANGLES: {"rpy_deg": scaled(180)},
            MAGNETIC: {"mag_raw": raw[:3]},
            QUATERNION: {"quaternion_wxyz": scaled(1, 4)},
        }
        return {"type": frame[1], "raw": raw} | meanings.get(frame[1], {})
