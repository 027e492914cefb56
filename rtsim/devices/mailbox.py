"""Drivers that run on a thread beside the tick, because they allocate, block or need Python.

The mailbox is a pair of local sockets that keep message boundaries. The tick treats its end as any other link, so the
journal, replay, counters and faults are the same. Bridged parts travel as their signals, with no calibration.
"""

from __future__ import annotations

import math
import re
import socket
from collections.abc import Mapping
from typing import Any, NamedTuple

from rtsim.devices import maps
from rtsim.devices.codec import (
    BRAKE,
    BUFFER_BYTES,
    CURRENT,
    MAX_UNITS,
    POSITION,
    TORQUE,
    VELOCITY,
    VOLTAGE,
    Codec,
    Record,
)
from rtsim.devices.driver import HOST, DeviceTable, Setup
from rtsim.devices.ports import Port
from rtsim.devices.units import measured_signals
from rtsim.params import Param, Parameterized
from rtsim.params.errors import ConfigError
from rtsim.systems.signal import Signal

_QUEUED_BYTES = 2 * BUFFER_BYTES


def make_mailbox() -> tuple[socket.socket, socket.socket]:
    """The tick's end and the thread's. Each sees the other close."""
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    for end in ends:
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _QUEUED_BYTES)
    return ends


class Received(Parameterized):
    """A signal that the other end supplies."""

    size = Param.integer(default=1, positive=True, description="How many numbers it has.")
    unit = Param.string(default="", description='Its SI unit, such as "rad/s".')


class _Key(NamedTuple):
    name: str
    kind: int
    signal: Signal | None = None
    """Where its values are, if it has its own."""
    unit: int = -1


class MailboxDriver(DeviceTable):
    """A subclass supplies the thread, in `make_port`."""

    send = Param.list(Param.reference("signal"), default=(), description="Signals to send, beyond the bridged parts'.")
    receive = Param.either(
        Param.list(Param.string()),
        Param.mapping(Received),
        default=(),
        description="Signals that arrive, each as device.NAME.SIGNAL: names, or tables with a size and a unit.",
    )
    lockstep = Param.boolean(default=False, description="Each message waits for its answer before the next tick.")
    expiry = Param(
        "s", default=0.1, minimum=0, description="Emulator: a motor's command is zero once this old; 0: never."
    )

    kinds = ("imu", "encoder", "motor", "effort", "force", "touch", "barometer", "gnss")
    measures = ("velocity",)
    modes = (TORQUE, CURRENT, VOLTAGE, VELOCITY, POSITION, BRAKE)
    addresses = range(MAX_UNITS)
    spreads = verbatim = True
    example = {"bridge": ["imu.a", "encoder.a", "motor.a"], "port": "tcp://127.0.0.1:5560", "allow_unstoppable": True}

    def make_port(self, setup: Setup) -> Port:
        raise NotImplementedError

    def compile(self) -> None:
        """Load any compiled code that the thread needs. It is called before the executive is forked."""

    def codec(self, role: str) -> Codec:
        return maps.CODEC

    def in_lockstep(self) -> bool:
        return bool(self.lockstep)

    def reply_timeout(self, setup: Setup) -> float:
        return math.inf

    def _own(self, setup: Setup) -> list[Signal]:
        tables = self.receive if isinstance(self.receive, Mapping) else dict.fromkeys(self.receive, Received())
        prefix = f"device.{setup.name}."
        for name in tables:
            if not re.fullmatch(r"[A-Za-z_]\w*", name.removeprefix(prefix), re.ASCII):
                raise ConfigError(
                    f'"{name}" cannot be received; give a plain name, or list its part in bridge', self.place("receive")
                )
        return [Signal(prefix + name.removeprefix(prefix), each.size, each.unit) for name, each in tables.items()]

    def _keys(self, setup: Setup) -> tuple[list[_Key], list[_Key]]:
        """Those that are sent, and those that are taken."""
        host = self.role == HOST
        sent = [_Key("time", maps.TIME), *(_Key(n, maps.VALUE, setup.signals.get(n, Signal(n))) for n in self.send)]
        taken = [_Key(signal.name, maps.VALUE, signal) for signal in self._own(setup)]
        for index, unit in enumerate(setup.units):
            for part in unit.parts.values():
                command, enabled = f"{part.path}.command", f"{part.path}.enabled"
                if part.kind != "motor":
                    keys = [_Key(s.name, maps.VALUE, s, index if host else -1) for s in measured_signals(part).values()]
                    if host and part.kind == "encoder":
                        keys[1] = keys[1]._replace(kind=maps.DERIVED)
                    (taken if host else sent).extend(keys)
                elif host:
                    # The gate makes a disabled motor's position follow the joint, where zero would be a jump.
                    kind = maps.VALUE if part.model.mode == "position" else maps.COMMAND
                    sent += (
                        _Key(command, kind, Signal(f"{part.path}.setpoint"), index),
                        _Key(enabled, maps.ENABLED, None, index),
                    )
                elif part.model.mode == "position":
                    taken.append(_Key(command, maps.VALUE, Signal(command, unit=part.model.command_unit)))
                else:
                    signal = Signal(command, unit=part.model.command_unit)
                    taken += _Key(command, maps.EXPIRING, signal), _Key(enabled, maps.ENABLED)
        return list({key.name: key for key in sent}.values()), taken

    def read_signals(self, setup: Setup) -> list[Signal]:
        if wrong := [name for name in self.send if self.role == HOST and re.fullmatch(r"motor\..*\.command", name)]:
            raise ConfigError(f"{wrong[0]} has not passed the gate; list its motor in bridge", self.place("send"))
        return [key.signal for key in self._keys(setup)[0] if key.signal]

    def written_signals(self, setup: Setup) -> list[Signal]:
        return [key.signal for key in self._keys(setup)[1] if key.signal]

    def prepare(self, setup: Setup, io: Record, state: Record) -> None:
        sent, taken = self._keys(setup)
        names = b""
        largest = max(
            sum(len(k.name.encode()) + 6 + 9 * (k.signal.size if k.signal else 1) for k in each)
            for each in (sent, taken)
        )
        if max(len(sent), len(taken)) > maps.MAX_KEYS or largest > BUFFER_BYTES - 3:
            raise ConfigError(
                f"a message is limited to {maps.MAX_KEYS} keys and {BUFFER_BYTES} bytes; use two devices", self.place()
            )
        for keys, records in (sent, state.sent), (taken, state.taken):
            at = 0
            for key, record in zip(keys, records, strict=False):
                record.start, names = len(names), names + key.name.encode()
                record.end, record.kind, record.unit = len(names), key.kind, key.unit
                # A key without values of its own is about the one before it.
                record["at"], record["size"] = (at, key.signal.size) if key.signal else (max(at - 1, 0), 1)
                at += key.signal.size if key.signal else 0
        state["names"][: len(names)] = list(names)
        state.n_sent, state.n_taken, state.lockstep = len(sent), len(taken), self.lockstep
        if self.role != HOST and not self.lockstep:
            state.expiry_ns, state.period_ns, io.period_ns = round(self.expiry * 1e9), io.period_ns, setup.step_ns

    def stop_bytes(self, setup: Setup) -> bytes:
        import msgpack

        return bytes(
            msgpack.packb({key.name: 0.0 for key in self._keys(setup)[0] if key.kind in (maps.COMMAND, maps.ENABLED)})
        )

    def explain(self, frame: bytes, sender: str) -> dict[str, Any]:
        import msgpack

        return {"message": msgpack.unpackb(frame, strict_map_key=True)}
