"""The start-up of one ODrive axis through its properties, whether those come over a serial line or over CAN."""

from __future__ import annotations

import math
from typing import Protocol

from rtsim.devices.codec import COAST, POSITION, TORQUE
from rtsim.devices.conversation import Conversation
from rtsim.devices.driver import Unit
from rtsim.native.record import Records
from rtsim_drivers.odrive import settings
from rtsim_drivers.odrive.lines import PASSTHROUGH, TURN

_VEL_LIMIT = "controller.config.vel_limit"
# For each limit: the motor's key, and the settings that hold it in firmware 0.5 and in 0.6.
_LIMITS = {
    "torque": ("effort_limit", ("motor.config.torque_lim",), ("config.torque_soft_max", "config.torque_soft_min")),
    "current": ("current_limit", ("motor.config.current_lim",), ("config.motor.current_soft_max",)),
    "velocity": ("speed_limit", (_VEL_LIMIT,), (_VEL_LIMIT,)),
}
_FOLLOWS = {"torque": settings.TORQUE_LIMIT, "current": settings.CURRENT_LIMIT, "velocity": settings.SPEED_LIMIT}
_FACTORY_VEL_LIMIT = 2.0
_GIMBAL = 2
"""The motor type whose currents and torques are really voltages."""
_MARGIN = 0.999
"""A board's limit counts as lower than the rig's below this share, so that rounding draws no warning."""
_SAME_POSITION = 0.01
"""In turns: more than an encoder's noise."""


class Board(Protocol):
    """Access to a board's properties, as `questions.Questions` gives it."""

    device: Conversation

    def read(self, path: str) -> float | None: ...

    def write(self, path: str, text: str, after: str) -> float: ...

    def write_unread(self, path: str, value: int) -> None: ...

    def position(self, axis: int) -> float: ...


class Kept(Protocol):
    """The part of a codec's state that the start-up of an axis fills in, as in `host_state.AxisState`."""

    position_period: float
    n_settings: int
    settings: Records[settings.KeptSetting]


class AxisSetup:
    """The start-up of one unit. Each value that it reads is recorded under its path."""

    def __init__(self, board: Board, unit: Unit, name: str, own: Kept, is_0_6: bool, may_write: bool) -> None:
        self.unit, self._name, self._may_write = unit, name, may_write
        self._board, self._device, self._own, self._is_0_6 = board, board.device, own, is_0_6
        self._values: dict[str, float | None] = {}

    def check(self) -> None:
        """Read what the run depends on, adapt the board where that is allowed, and warn of the rest or refuse."""
        self._check_position()
        if "motor" in self.unit.parts:
            self._switch("controller.config.input_mode", PASSTHROUGH)
            self._check_torque_scale()
            self._set_limits()

    def check_watchdog(self) -> None:
        """Warn if it is off."""
        enabled, timeout = self._read("config.enable_watchdog"), self._read("config.watchdog_timeout")
        if not (enabled and timeout):
            self._device.warn(
                f"the watchdog of {self._name} is off, so its last command goes on if the link is lost; "
                "switch it on in odrivetool, or remove configure = false"
            )

    def _check_position(self) -> None:
        """See that positions are whole turns of one shaft, and that `p` and `f` mean the same by them."""
        commanded = POSITION in (self.unit.mode, self.unit.safe_mode)
        if self._is_0_6:
            self._check_mapper(commanded)
        elif commanded:
            self._check_load_encoder()
        if commanded:
            self._switch("controller.config.circular_setpoints", 0)
            if self._may_write and self._read("controller.config.circular_setpoints"):
                self._device.warn(
                    f"{self._name}.controller.config.circular_setpoints is switched off until the board restarts, "
                    "since positions here count whole turns"
                )

    def _check_torque_scale(self) -> None:
        """The board turns a torque into a current by its own torque constant."""
        motor, prefix = self.unit.parts["motor"], "config.motor" if self._is_0_6 else "motor.config"
        own, given = self._read(f"{prefix}.torque_constant"), motor.model.torque_constant
        if own and given and not math.isclose(own, given, rel_tol=0.05):
            self._device.warn(
                f"{self._name}.{prefix}.torque_constant is {own:g} N*m/A, but {motor.path}.torque_constant is "
                f"{given:g}, so the motor gives {given / own:.3g} times each torque and torque limit; make them equal"
            )
        if self._read(f"{prefix}.motor_type") == _GIMBAL and not self._is_0_6:
            if "current" in self.unit.limits:
                raise self._device.failure(
                    f"{self._name} is a gimbal motor, whose current_lim is in volts; remove {motor.path}.current_limit"
                )
            self._device.warn(
                f"{self._name} is a gimbal motor, so the board applies a torque over its torque_constant as volts; "
                "divide that constant by the phase resistance"
            )

    def _set_limits(self) -> None:
        """Write the limits that the rig leaves to the board, and warn where the board's own are lower."""
        motor = self.unit.parts["motor"]
        for quantity, (key, paths_0_5, paths_0_6) in _LIMITS.items():
            for path in paths_0_6 if self._is_0_6 else paths_0_5:
                own = self._read(path)
                if quantity in self.unit.limits:
                    self._keep_limit(quantity, path, own)
                if own is not None and abs(own) < _MARGIN * self._rig_limit(quantity) < math.inf:
                    self._device.warn(
                        f"{self._name}.{path} is {own:g}, which is tighter than {motor.path}.{key} and is left so; "
                        "raise it in odrivetool, or restart the board if an earlier run lowered it"
                    )
        if "velocity" in self.unit.limits:
            self._switch("controller.config.enable_vel_limit", 1)
        self._warn_of_vel_limit()

    def set_watchdog(self, seconds: float, feed: str = "") -> None:
        """Switch the watchdog on, or off for 0, and read it back. The line `feed` follows each write."""
        timeout = self._write("config.watchdog_timeout", f"{seconds:f}", after=feed)
        enabled = self._write("config.enable_watchdog", f"{int(seconds > 0)}", after=feed)
        if seconds and not (enabled and abs(timeout - seconds) < 1e-4):
            raise self._device.failure(
                f"{self._name} did not take its watchdog; update the firmware, or set watchdog = 0"
            )

    def _read(self, path: str) -> float | None:
        """The value that a property had when it was first read."""
        if path not in self._values:
            self._values[path] = value = self._board.read(f"{self._name}.{path}")
            if value is not None:
                self._record(path, value)
        return self._values[path]

    def _write(self, path: str, text: str, after: str = "") -> float:
        """Write a property, then send the line `after`, and return what reads back."""
        value = self._board.write(f"{self._name}.{path}", text, after)
        self._record(path, value)
        return value

    def _record(self, path: str, value: float) -> None:
        self._device.record(f"{self._name}.{path}", value)

    def _keep(self, path: str, value: float, follows: int, bound: float) -> settings.KeptSetting:
        """Write a setting, check it, and have the codec keep it."""
        found = self._write(path, f"{value:.6f}".rstrip("0").rstrip("."))
        if not settings.same_value.py_func(found, value):  # type: ignore[attr-defined]
            raise self._device.failure(
                f"{self._name}.{path} reads {found:g} after {value:g} was written; update the firmware"
            )
        setting = self._own.settings[self._own.n_settings]
        self._own.n_settings += 1
        setting.path, setting.follows = settings.SETTING_PATHS.index(path), follows
        setting.bound, setting.written = bound, value
        return setting

    def _switch(self, path: str, value: int) -> None:
        """Give a switch its value. It is kept even if it had that value, which an earlier start may have written."""
        found = self._read(path)
        if not self._may_write:
            if found not in (None, value):
                self._device.warn(
                    f"{self._name}.{path} is {found:g}, so the axis may not follow its commands as they are meant; "
                    f"set it to {value} in odrivetool, or remove configure = false"
                )
        elif found is None:
            self._board.write_unread(f"{self._name}.{path}", value)
        else:
            self._keep(path, value, settings.CONSTANT, value)

    def _rig_limit(self, quantity: str) -> float:
        """The motor's limit in the board's units, or infinity."""
        if quantity in self.unit.limits:
            return self.unit.limits[quantity] / (TURN if quantity == "velocity" else 1.0)
        motor = self.unit.parts["motor"].model
        if quantity == "torque":
            return float((motor.effort_limit or math.inf) / motor.reduction)
        if quantity == "current":
            return float(motor.current_limit or math.inf)
        encoder = self.unit.parts["encoder"].model if "encoder" in self.unit.parts else None
        gearing = encoder.reduction if encoder and encoder.given("reduction") else motor.reduction
        return float((motor.speed_limit or math.inf) * abs(gearing) / TURN)

    def _keep_limit(self, quantity: str, path: str, own: float | None) -> None:
        motor = self.unit.parts["motor"]
        if own is None or math.isnan(own):
            if self.unit.mode == TORQUE and (quantity == "torque" or motor.model.torque_constant):
                return  # the gate holds each command to it, and `start` warns of what it could not read
            raise self._device.failure(
                f"the ODrive does not give {self._name}.{path}, so nothing would enforce "
                f"{motor.path}.{_LIMITS[quantity][0]}; update the firmware, or remove that key"
            )
        limit = self._rig_limit(quantity)
        if path.endswith("_min"):
            self._keep(path, max(-limit, own), settings.NEGATIVE_TORQUE_LIMIT, own)
        elif quantity == "velocity":
            limit, trip_speed = min(limit, own), self._trip_speed()
            if trip_speed and limit:
                self._write(f"{_VEL_LIMIT}_tolerance", f"{trip_speed / limit:f}")
            self._keep(path, limit, settings.SPEED_LIMIT, own).trip_speed = trip_speed
        else:
            self._keep(path, min(limit, own), _FOLLOWS[quantity], own)

    def _trip_speed(self) -> float:
        """The speed in turns a second of the board's overspeed error, or 0 if it has none."""
        speed = (self._read(_VEL_LIMIT) or 0.0) * (self._read(f"{_VEL_LIMIT}_tolerance") or 0.0)
        return speed if self._read("controller.config.enable_overspeed_error") and math.isfinite(speed) else 0.0

    def _warn_of_vel_limit(self) -> None:
        """`vel_limit` does more than its name says: it caps the torque of torque mode, and sets the overspeed error."""
        vel_limit, path = self._read(_VEL_LIMIT), f"{self._name}.{_VEL_LIMIT}"
        if not vel_limit or math.isinf(vel_limit):
            return
        if self.unit.mode == TORQUE and self._read("controller.config.enable_torque_mode_vel_limit"):
            cap, wanted = vel_limit * (self._read("controller.config.vel_gain") or 0.0), self._rig_limit("torque")
            if cap < _MARGIN * (wanted if wanted < math.inf else self._available_torque()):
                self._device.warn(
                    f"{path} times vel_gain caps the motor's torque at {cap:.3g} N*m at rest, and less in motion; "
                    "raise vel_limit, or set enable_torque_mode_vel_limit = False in odrivetool"
                )
        if vel_limit == _FACTORY_VEL_LIMIT and math.isinf(self._rig_limit("velocity")):
            trip = f", and the axis fails above {speed:g}" if (speed := self._trip_speed()) else ""
            self._device.warn(
                f"{path} is the factory's 2 turns/s{trip}; raise it in odrivetool, or give the motor that speed_limit"
            )

    def _available_torque(self) -> float:
        """What the board's current limit allows."""
        prefix, limit = ("config.motor", "current_soft_max") if self._is_0_6 else ("motor.config", "current_lim")
        return (self._read(f"{prefix}.{limit}") or math.inf) * (self._read(f"{prefix}.torque_constant") or 1.0)

    def _check_load_encoder(self) -> None:
        """Firmware 0.5 can close an axis's position loop on the other's encoder, while `f` still gives its own."""
        load = self._read("controller.config.load_encoder_axis")
        other = 1 - self.unit.address
        if load == other and self._board.read(f"axis{other}.encoder.config.cpr"):
            raise self._device.failure(
                f"{self._name} closes its position loop on the encoder of axis{other} but reports its own, so it would "
                f"jump when armed; set {self._name}.controller.config.load_encoder_axis = {self.unit.address}, or "
                'use another mode and a safe_action other than "hold"'
            )

    def _check_mapper(self, commanded: bool) -> None:
        """Firmware 0.6 can scale the position, wrap it, and count setpoints from another zero."""
        scale = self._read("pos_vel_mapper.config.scale")
        if scale and scale != 1:
            self._device.warn(
                f"{self._name}.pos_vel_mapper.config.scale is {scale:g}, so positions and speeds are not those of the "
                "encoder's shaft; set it to 1, or allow for it in the encoder's reduction"
            )
        if self._read("pos_vel_mapper.config.circular"):
            period = self._read("pos_vel_mapper.config.circular_output_range") or 0.0
            if commanded or not 0 < period < math.inf:
                raise self._device.failure(
                    f"{self._name} wraps its position; set {self._name}.pos_vel_mapper.config.circular = False"
                )
            self._own.position_period = period * TURN
        if commanded and self._read("controller.config.absolute_setpoints"):
            before = self._board.position(self.unit.address)
            estimate = self._board.read(f"{self._name}.pos_estimate")
            low, high = sorted([before, self._board.position(self.unit.address)])
            if estimate is None or not low - _SAME_POSITION <= estimate <= high + _SAME_POSITION:
                raise self._device.failure(
                    f"{self._name} reports the position {before:g} but counts setpoints from {estimate}, so it would "
                    f"jump when armed; set {self._name}.controller.config.absolute_setpoints = False"
                )


def enforceable(unit: Unit) -> tuple[str, ...]:
    """The limits that are left to the board.

    The gate holds a commanded torque or speed itself. The board's speed limit is not used in torque mode, where it
    would also cap the torque at rest and so could let a load fall.
    """
    if unit.mode == POSITION:
        return "torque", "current", "velocity"
    if unit.mode == TORQUE and unit.safe_mode == COAST:
        return ("current",) if unit.parts["motor"].model.current_limit else ()
    return "torque", "current"
