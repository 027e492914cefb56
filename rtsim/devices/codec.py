"""The compiled half of the driver contract: what a codec is, and the records that it works on.

A codec knows no port, thread or system clock. It is three kernels that share `io`, a record laid out here, and
`state`, a record of the codec's own. Every value in `io` is SI, in the device's own axes and on its own shaft:
mounting, zero offset, direction and gear ratio are applied outside the codec.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from rtsim.native.intrinsics import view
from rtsim.native.kernel import Entry
from rtsim.params.errors import NOWHERE, ConfigError, Place

Bytes: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float64]
Record: TypeAlias = Any
"""One element of a structured array. Its fields are attributes, in kernels and in Python alike."""

MAX_UNITS = 32
MAX_VALUES = 1024
MAX_REQUESTS = 128
BUFFER_BYTES = 16384
ROUND_TRIP_BINS = 96

MORE = 0
"""From `frame`: these bytes may start a frame, and more are needed."""
GOOD, BAD, IGNORED = 0, 1, 2
"""From `decode`: count a frame, count a bad frame, or count nothing (an echo, chatter, another's traffic)."""

COAST, BRAKE, TORQUE, CURRENT, VOLTAGE, VELOCITY, POSITION = range(7)
"""A motor's mode. Its `target` is in N*m, A, V, rad/s or rad; for BRAKE, the most torque to use, or 0 for any."""

RUNNING, PAUSED, FAULTED = range(3)
"""The rig's condition, as an emulator sees it."""


def layout(integers: str = "", floats: str = "", **arrays: tuple[Any, int]) -> np.dtype[Any]:
    """A record type from the names of its int64 and float64 fields, and `name=(dtype, length)` for each array."""
    fields: list[Any] = [(name, np.int64) for name in integers.split()]
    fields += [(name, np.float64) for name in floats.split()]
    fields += [(name, dtype, (length,)) for name, (dtype, length) in arrays.items()]
    return np.dtype(fields or [("unused", np.int64)], align=True)


# One bus address or axis. A host's codec fills in measurements and reads commands; an emulator's does the reverse.
UNIT = layout(
    integers="""
        address has_imu has_encoder has_motor
        mode previous_mode enabled error
        watchdog_ns expiry_mode expired fed_ns governed
        samples sampled_ns derives_velocity
    """,
    floats="""
        position velocity torque
        target setpoint feed_velocity feed_torque
        torque_constant resistance supply_voltage torque_limit velocity_limit
        position_gain velocity_gain integral_gain integral
    """,
    gyro=(np.float64, 3),
    accel=(np.float64, 3),
    orientation=(np.float64, 4),
    magnetic_field=(np.float64, 3),
)
"""
address, has_*: what the rig bridges here.
gyro, accel, magnetic_field: in the sensor's axes with z up, so that a level one reads +9.81. orientation: x, y, z, w,
    from those axes to east, north, up.
position, velocity, torque: of the shaft. position counts whole turns too.
mode, target: the command. previous_mode: the mode at a host's last `encode`; leaving COAST means "enable".
enabled: on a host, 1 while the command is the rig's and 0 while it is the safe action. setpoint: the rig's, even then.
derives_velocity: a host's velocity is worked out from its positions. A codec that stores one sets this to 0.
feed_*, *_gain, *_limit: an emulator's inner loops; its codec may change them. If `governed`, the velocity limit holds
    in TORQUE and CURRENT modes too.
error: the device's own error code, from 1 up, for as long as it lasts.
watchdog_ns: an emulator's timeout, 0 for none. Unless fed in time, the unit goes to `expiry_mode` with a target of 0,
    and `expired` becomes 1 until the codec clears it.
"""

IO = layout(
    integers="""
        now_ns clock_ns period_ns baud condition error n_units n_inputs n_outputs
        out_size overflowed frames_out gaps reboots
        deliveries delivered_ns sequence
        first_request n_requests unanswered
        stamps last_count stamped_ns device_ns window_ns window_offset_ns first_window_ns first_offset_ns
    """,
    floats="drift",
    units=(UNIT, MAX_UNITS),
    inputs=(np.float64, MAX_VALUES),
    outputs=(np.float64, MAX_VALUES),
    request_tags=(np.int64, MAX_REQUESTS),
    request_times_ns=(np.int64, MAX_REQUESTS),
    round_trips=(np.int64, ROUND_TRIP_BINS),
    out=(np.uint8, BUFFER_BYTES),
)
"""
now_ns: the host's monotonic clock. clock_ns: an emulator's own clock: simulated time, which goes on through a pause
    except in lockstep.
period_ns: between calls of `encode`. An emulator may change it; 0 is never.
baud: an emulator may change it, and wire time follows.
condition: RUNNING, PAUSED or FAULTED. error: a code from 1 up that belongs to no one unit.
inputs, outputs: the values of the driver's `reads` and `writes`, in order from index 0.
out, out_size: the bytes to send, added by the `put_*` kernels.
The remaining fields belong to the kernels in `rtsim.devices.exchange`.
"""

FRAME, DECODE, ENCODE = range(3)
ENTRY_BIAS = 1 << 32
"""Added to every result, since an entry that raised returns 0."""


class Codec:
    """One role of a protocol. Nothing is compiled until the role is used.

    frame(io, state, data): looks at the start of `data`, which is never empty, and changes nothing. Returns the length
        of the valid frame that starts there, MORE, or -n to drop n bytes as noise.
    decode(io, state, frame): acts on one such frame, and may put a reply or the next request. Returns GOOD, BAD or
        IGNORED.
    encode(io, state): called at the device's rate to put commands and requests, or a streamed sample.
    """

    def __init__(
        self,
        state: np.dtype[Any],
        frame: Callable[[Record, Record, Bytes], int],
        decode: Callable[[Record, Record, Bytes], int],
        encode: Callable[[Record, Record], None],
    ) -> None:
        self.state = state
        self._kernels = frame, decode, encode

    @cached_property
    def entry(self) -> Entry:
        """`entry(operation, io, state, data, length)`, each record and the data by address."""
        frame, decode, encode = self._kernels
        own = self.state

        def codec(operation: int, io_address: int, state_address: int, data_address: int, length: int) -> int:
            io = view(io_address, 1, IO)[0]
            state = view(state_address, 1, own)[0]
            data = view(data_address, length, np.uint8)
            if operation == FRAME:
                return ENTRY_BIAS + frame(io, state, data)
            if operation == DECODE:
                return ENTRY_BIAS + decode(io, state, data)
            encode(io, state)
            return ENTRY_BIAS

        return Entry(codec)

    def compile(self) -> int:
        """The entry's address. A kernel that numba refuses is reported at its line."""
        try:
            return self.entry.address
        except NumbaError as error:
            text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
            said = [line.strip(" >") for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
            cause = " ".join(said[: 2 if said[0].endswith(":") else 1])
            at = re.search(r'^File "(.+)", line (\d+)', text, re.MULTILINE)
            raise ConfigError(
                f"this kernel does not compile ({cause}); keep to numba's subset of Python, and allocate nothing",
                Place(at[1], int(at[2])) if at else NOWHERE,
            ) from error
