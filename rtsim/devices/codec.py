"""The compiled half of the driver contract: what a codec is, and the records that it works on.

A codec knows no port, thread or system clock. It is three kernels that share `io`, a record laid out here, and
`state`, a record of the codec's own. Every value in `io` is SI, in the device's own axes and on its own shaft:
mounting, zero offset, direction and gear ratio are applied outside the codec.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numba.core.errors import NumbaError

from rtsim.native.intrinsics import view
from rtsim.native.kernel import CFunction
from rtsim.native.record import Bytes as Bytes
from rtsim.native.record import Floats as Floats
from rtsim.native.record import Records, Words, array, fixed, record, record_at
from rtsim.params.errors import NOWHERE, ConfigError, Place

State = TypeVar("State")
Record: TypeAlias = Any
"""A record of any type. Its fields are attributes, in kernels and in Python alike."""

MAX_UNITS = 32
MAX_VALUES = 1024
MAX_REQUESTS = 128
BUFFER_BYTES = 16384
ROUND_TRIP_BINS = 96
CELLS_PER_UNIT = 45
"""See `rtsim.devices.cells`."""

MORE = 0
"""From `frame`: these bytes may start a frame, and more are needed."""
GOOD, BAD, IGNORED = 0, 1, 2
"""From `decode`: count a frame, count a bad frame, or count nothing (an echo, chatter, another's traffic)."""

COAST, BRAKE, TORQUE, CURRENT, VOLTAGE, VELOCITY, POSITION, IMPEDANCE = range(8)
"""A motor's mode. Its `target` is in N*m, A, V, rad/s or rad; for BRAKE, the most torque to use, or 0 for any.

In IMPEDANCE it is in rad, and the torque is stiffness * (target - position) + damping * (feed_velocity - velocity) +
feed_torque."""

WATCHDOG_OFF, WATCHDOG_RUNNING, WATCHDOG_EXPIRED = range(3)
"""The states of an emulated drive's watchdog."""

RUNNING, PAUSED, FAULTED = range(3)
"""The rig's condition, as an emulator sees it."""


def layout(integers: str = "", floats: str = "", **arrays: tuple[Any, int]) -> np.dtype[Any]:
    """A codec's state from the names of its int64 and float64 fields, and `name=(dtype, length)` for each array.

    A `@record` class does the same, and mypy checks its fields.
    """
    fields: list[Any] = [(name, np.int64) for name in integers.split()]
    fields += [(name, np.float64) for name in floats.split()]
    fields += [(name, dtype, (length,)) for name, (dtype, length) in arrays.items()]
    return np.dtype(fields or [("unused", np.int64)], align=True)


@record
class UnitIo:
    """One bus address or axis of a device.

    A host's codec fills in the measurements and reads the command. An emulator's codec does the reverse.
    """

    # What the rig bridges here.
    address: int = fixed()
    has_imu: int = fixed()
    has_encoder: int = fixed()
    has_motor: int = fixed()

    # Measurements of the shaft.
    position: float  # rad, counting whole turns too
    velocity: float  # rad/s
    torque: float  # N*m
    derives_velocity: int  # a host works out `velocity` from positions; a codec that stores a velocity sets this to 0

    # Measurements of an IMU, in the sensor's axes with z up, so that a level one reads +9.81 m/s^2.
    gyro: Floats = array(np.float64, 3)  # rad/s
    accel: Floats = array(np.float64, 3)  # m/s^2
    orientation: Floats = array(np.float64, 4)  # x, y, z, w, from those axes to east, north, up
    magnetic_field: Floats = array(np.float64, 3)  # T

    # Kept by `exchange.sampled`.
    samples: int  # how many have been taken
    sampled_ns: int  # the host's time of the last

    error: int  # the device's own error code, from 1 up, for as long as it lasts

    # The command.
    mode: int  # COAST, BRAKE, TORQUE and so on
    target: float  # in the mode's unit
    lowest_target: float = fixed()  # host: the gate's bounds on `target`, which rounding for the wire must not pass
    highest_target: float = fixed()
    previous_mode: int  # host: the mode at the last `encode`, so leaving COAST means "enable the motor"
    enabled: int  # host: 1 while the command is the rig's, and 0 while it is the safe action
    setpoint: float  # host: the rig's command, even while the safe action is sent in its place

    stiffness: float  # N*m/rad, in IMPEDANCE
    damping: float  # N*m*s/rad

    # The motor.
    torque_constant: float  # N*m/A
    resistance: float  # ohm
    supply_voltage: float  # V

    # Limits. On a host, those named in `Unit.limits` are what the device must enforce now.
    torque_limit: float  # N*m
    current_limit: float  # A
    velocity_limit: float  # rad/s

    # An emulator's inner loops. Its codec may change them.
    position_gain: float  # 1/s
    velocity_gain: float  # N*m*s/rad
    integral_gain: float  # N*m/rad
    integral: float  # N*m
    feed_velocity: float  # rad/s, added to the position loop's output; in IMPEDANCE, on a host too, the velocity wanted
    feed_torque: float  # N*m, added to the velocity loop's output; in IMPEDANCE, on a host too, to the torque
    governed: int  # the velocity limit holds in TORQUE and CURRENT modes too

    # An emulator's watchdog. Unless it is fed in time, the unit goes to `expiry_mode` with a target of 0.
    watchdog_ns: int  # the timeout; 0 for none
    expiry_mode: int
    expired: int  # 1 from then until the codec clears it
    fed_ns: int  # kept by `exchange.feed`

    # What an emulator shows of itself as `motor.NAME.drive.*`, where `mode`, `target` and that watchdog do not tell it.
    switched_on: int  # the drive is enabled, even if it coasts
    goal: float  # where a profile is taking `target`; kept by `exchange.head_for`
    has_goal: int
    own_watchdog: int  # WATCHDOG_RUNNING or WATCHDOG_EXPIRED, from a codec that runs a watchdog itself

    # By how much an injected fault makes an emulator's measurements wrong. See `exchange.sensed_position`.
    position_error: float
    velocity_error: float
    torque_error: float


@record
class Io:
    """What a codec shares with rtsim: the clocks, its units, the rig's values and the bytes to send."""

    now_ns: int  # the host's monotonic clock
    clock_ns: int  # an emulator's own clock: simulated time, which goes on through a pause except in lockstep
    tick_ns: int  # the simulated time of the latest tick
    period_ns: int  # between calls of `encode`; an emulator may change it, and 0 is never
    baud: int  # an emulator may change it, and wire time follows
    condition: int  # the rig's: RUNNING, PAUSED or FAULTED
    error: int  # a code from 1 up that belongs to no one unit
    may_have_rebooted: int  # a host's codec sets this to 1 on a sign of a restart, and no zero is trusted after that

    n_units: int = fixed()
    n_inputs: int = fixed()
    n_outputs: int = fixed()
    units: Records[UnitIo] = array(UnitIo, MAX_UNITS)
    inputs: Floats = array(np.float64, MAX_VALUES)  # the driver's `read_signals`, in order from index 0
    outputs: Floats = array(np.float64, MAX_VALUES)  # the driver's `written_signals`, in order from index 0
    cell_set_ns: Words = array(np.int64, MAX_UNITS * CELLS_PER_UNIT + 2 * MAX_VALUES)  # kept by `cells.set_cell`

    # The bytes to send, added by the `put_*` kernels.
    out: Bytes = array(np.uint8, BUFFER_BYTES)
    out_size: int
    overflowed: int  # they did not fit, so none is sent

    # The rest is kept by the kernels in `rtsim.devices.exchange`. First, counters.
    frames_out: int
    gaps: int  # frames that are known to be missing
    reboots: int
    deliveries: int  # of new values in `outputs`
    delivered_ns: int  # the host's time of the last
    sequence: int  # the last sequence number; -1 before the first

    # Requests that await an answer, as a ring with the oldest at `first_request`.
    first_request: int
    n_requests: int
    request_tags: Words = array(np.int64, MAX_REQUESTS)
    request_times_ns: Words = array(np.int64, MAX_REQUESTS)
    unanswered: int  # timeouts since the last answer
    slowest_answer_ns: int  # the longest round trip since the last sample was judged
    round_trips: Words = array(np.int64, ROUND_TRIP_BINS)  # a histogram

    # The device's clock.
    stamps: int  # how many have come since its last reboot
    last_count: int  # the last stamp, as the device sent it
    stamped_ns: int  # the host's time of that stamp
    device_ns: int  # that stamp, unwrapped
    strays: int  # stamps in a row that did not fit, which are late ones or the first after a reboot
    stray_since_ns: int  # the host's time of the first of those
    window_ns: int  # the host's time at which the present one-second window began
    window_offset_ns: int  # the least of the host's time less the device's, in this window
    first_window_ns: int  # the end of the first window
    first_offset_ns: int  # the least offset in the first window
    drift: float  # by what share the device's clock runs fast


UNIT, IO = np.dtype(UnitIo), np.dtype(Io)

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
        state: type[State] | np.dtype[Any],
        frame: Callable[[Io, State, Bytes], int],
        decode: Callable[[Io, State, Bytes], int],
        encode: Callable[[Io, State], None],
    ) -> None:
        self.state: np.dtype[Any] = np.dtype(state)
        self._kernels: tuple[Callable[..., int], Callable[..., int], Callable[..., None]] = frame, decode, encode

    @cached_property
    def entry(self) -> CFunction:
        """`entry(operation, io, state, data, length)`, each record and the data by address."""
        frame, decode, encode = self._kernels
        own = self.state

        def codec(operation: int, io_address: int, state_address: int, data_address: int, length: int) -> int:
            io = record_at(io_address, Io)
            state = view(state_address, 1, own)[0]
            data = view(data_address, length, np.uint8)
            if operation == FRAME:
                return ENTRY_BIAS + frame(io, state, data)
            if operation == DECODE:
                return ENTRY_BIAS + decode(io, state, data)
            encode(io, state)
            return ENTRY_BIAS

        return CFunction(codec)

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
