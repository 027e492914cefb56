"""Controls a running rig from Python. Importing this loads neither numba nor pint."""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, Self

from rtsim.access.zmq_keys import load_keys
from rtsim.params.errors import ConfigError
from rtsim.service.control import address as addresses
from rtsim.service.control import protocol
from rtsim.service.control.protocol import Message, Refused
from rtsim.telemetry.plain import plain

__all__ = ["Client", "Refused"]

Time = float | str
"""Simulated time: seconds, or a string with its unit."""
Value = float | list[float]


class Connection(Protocol):
    """A client's way to a rig, local or remote."""

    def exchange(self, request: bytes, timeout: float | None) -> bytes: ...
    def close(self) -> None: ...


class _UnixChannel:
    def __init__(self, path: Path, timeout: float) -> None:
        try:
            self._socket = addresses.connect(path, timeout)
        except PermissionError:
            raise ConfigError(f"you may not use {path}; be its owner, or a member of the rig's control.group") from None
        except OSError as error:
            reason = error.strerror or error
            raise ConfigError(f"no rig answers at {path} ({reason}); start one, or check the name or path") from None
        self._replies = self._socket.makefile("rb")

    def exchange(self, request: bytes, timeout: float | None) -> bytes:
        self._socket.settimeout(timeout)
        self._socket.sendall(request)
        reply = self._replies.readline()
        if not reply.endswith(b"\n"):
            raise ConnectionResetError
        return reply

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


def _locate(address: str | os.PathLike[str] | None) -> str:
    text = os.fspath(address or "")
    if text.startswith("tcp://"):
        return text
    if sys.platform != "linux":
        raise ConfigError("a rig on this PC needs Linux; give --control tcp://HOST:PORT for one on another")
    if not text:
        return str(addresses.find_rig())
    named = addresses.find_by_name(text, Path(text)) if isinstance(address, str) else None
    return str(named or text)


def values_in(reply: Mapping[str, Any]) -> dict[str, Value]:
    """The numbers in the reply to a `get`, where those that are not finite are text."""
    return {name: [*map(float, v)] if isinstance(v, list) else float(v) for name, v in reply["values"].items()}


class Client:
    """A connection to the rig at `address`, or to the only one that is running.

    An address is a rig's name, a socket's path, or "tcp://HOST:PORT" with `key` (your .key_secret) and `server_key`
    (the rig's .key).

    A command returns the tick at which it took effect: the first row of the log that shows it. Given `at` (simulated
    time) or `tick`, it returns as soon as it is scheduled. Bad input raises ConfigError, a command that the rig will
    not carry out now raises Refused, and a rig that has gone raises ConnectionError or TimeoutError. Threads may share
    a client, but each waits its turn, so give an emergency stop a client of its own.
    """

    def __init__(
        self,
        address: str | os.PathLike[str] | None = None,
        *,
        key: str | Path | None = None,
        server_key: str | Path | None = None,
        timeout: float = 60.0,
    ) -> None:
        self._keys = load_keys(key, [server_key] if server_key else [])
        self.address = _locate(address)
        self.timeout = timeout
        self._lock = threading.Lock()
        self._channel: Connection | None = self._open()

    def _open(self) -> Connection:
        if not self.address.startswith("tcp://"):
            return _UnixChannel(Path(self.address), self.timeout)
        if self._keys is None:
            raise ConfigError(f"{self.address} needs your key and the rig's; give --key and --server-key")
        from rtsim.service.control.remote import RemoteChannel

        return RemoteChannel(self.address, self._keys, self.timeout)

    def request(self, verb: str, /, *, patience: float | None = 0.0, **arguments: Any) -> Message:
        """Send any verb and return its whole reply. `patience` is added to the timeout; None waits for ever."""
        given = {key: value for key, value in arguments.items() if value is not None}
        data = json.dumps({"verb": verb, **given}, default=plain).encode() + b"\n"
        with self._lock:
            channel = self._channel = self._channel or self._open()
            try:
                reply: Message = json.loads(
                    channel.exchange(data, None if patience is None else self.timeout + patience)
                )
            except BaseException as error:
                self.close()  # or a late reply would be taken for the next request's
                if isinstance(error, TimeoutError):
                    raise TimeoutError(f'the rig at {self.address} did not answer "{verb}" in time') from None
                if isinstance(error, OSError):
                    raise ConnectionError(f'the rig at {self.address} ended before it answered "{verb}"') from None
                raise
        if not reply.pop("ok"):
            raise (ConfigError if reply["kind"] == protocol.INVALID else Refused)(reply["error"])
        reply.pop("id", None)
        for warning in reply.get("warnings", ()):
            logging.getLogger("rtsim").warning("warning: %s", warning)
        return reply

    def _command(self, verb: str, **arguments: Any) -> int:
        return int(self.request(verb, **arguments)["tick"])

    def status(self) -> Message:
        """The rig's state, fault, timing and devices, as plain data."""
        return self.request("status")

    def signals(self) -> Message:
        """The catalogue: `signals` (each name's size, unit and labels), `parameters` (what `set` takes), `step_ns`."""
        return self.request("signals")

    def get(self, *names: str) -> dict[str, Value]:
        """The values of signals and parameters, all from one tick. A name may be a prefix, or hold `*`."""
        return values_in(self.request("get", names=names))

    def set(self, values: Mapping[str, Any], *, at: Time | None = None, tick: int | None = None) -> int:
        """Write all of `values` on one tick, or none of them. They take units, as in the rig file."""
        return self._command("set", values=dict(values), at=at, tick=tick)

    def zero(self, encoder: str, to: float | str = 0.0) -> int:
        """Make an encoder, such as "encoder.hinge", read this value where it stands. The rig must be disarmed."""
        return self._command("zero", encoder=encoder, to=to)

    def inject(self, target: str, kind: str, /, *, at: Time | None = None, tick: int | None = None, **keys: Any) -> int:
        """Inject a fault into a signal, a motor or a link. `keys` are those of a `[fault.NAME]` table."""
        return self._command("inject", target=target, kind=kind, settings=keys, at=at, tick=tick)

    def arm(self, *, at: Time | None = None, tick: int | None = None, wait: bool = False) -> int:
        """With `wait`, a reason to refuse is given `executive.arm_timeout` to clear."""
        return self._command("arm", at=at, tick=tick, wait=wait)

    def disarm(self, *, at: Time | None = None, tick: int | None = None) -> int:
        """Put every motor in its safe state, and cancel every arming that was asked for before."""
        return self._command("disarm", at=at, tick=tick)

    def estop(self) -> int:
        """Stop the motors and latch a fault."""
        return self._command("estop")

    def reset(self) -> int:
        """Clear a latched fault, by starting the rig again if nothing less will. Real motors stay disarmed."""
        return self._command("reset")

    def cancel(self) -> int:
        """Drop every command that is scheduled for a later tick, and an arming that waits."""
        return self._command("cancel")

    def start(self) -> int:
        """Go on after a pause."""
        return self._command("start")

    def pause(self, *, at: Time | None = None, tick: int | None = None) -> int:
        """Hold simulated time. Real motors are disarmed, and every arming that was asked for before is cancelled."""
        return self._command("pause", at=at, tick=tick)

    def step(self, ticks: int = 1) -> int:
        """Run some ticks of a paused rig. Returns the next tick to run."""
        return self._command("step", ticks=ticks, patience=None)

    def run_until(self, at: Time | None = None, *, tick: int | None = None) -> int:
        """Run, and pause before that tick. Returns the next tick to run, which is earlier after a fault or a pause."""
        return self._command("run", at=at, tick=tick, patience=None)

    def wait(self, at: Time | None = None, *, tick: int | None = None) -> int:
        """Return once that tick is the next to run or has passed, or the rig is no longer running."""
        return self._command("wait", at=at, tick=tick, patience=None)

    def speed(self, factor: float | str) -> int:
        """Simulated seconds in a real second, or "fast" for no pacing."""
        return self._command("speed", factor=factor)

    def flush(self) -> Path:
        """Make every tick so far readable in the log, and return its path."""
        return Path(self.request("flush")["log"])

    def note(self, text: str) -> int:
        """Put a note into the log, as an event of the kind "note"."""
        return self._command("note", text=text)

    def tag(self, tags: Mapping[str, str | int]) -> int:
        """Give the run these tags, such as a serial number. They hold until changed, also after a `load`."""
        return self._command("tag", tags=dict(tags))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a new rig file, on the rig's PC, that includes the running one and holds all that was set since."""
        return Path(self.request("save", path=str(Path(path).absolute()))["path"])

    def load(self, rig: str | os.PathLike[str], overrides: Iterable[str] = ()) -> None:
        """Replace the running rig. It goes on undisturbed if the new one is invalid."""
        overrides = [overrides] if isinstance(overrides, str) else list(overrides)
        self.request("load", path=str(Path(rig).absolute()), overrides=overrides, patience=None)

    def stop(self) -> int:
        """End the run. Returns the number of ticks, once the motors are stopped and the log is finished."""
        return self._command("stop")

    def close(self) -> None:
        """Drop the connection, and leave the rig running. A later request connects again."""
        if self._channel:
            self._channel.close()
            self._channel = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
