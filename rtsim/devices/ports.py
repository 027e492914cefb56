"""The ways to spell a port, and what every kind of port offers. Nothing here is compiled."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rtsim.access.runtime_dir import runtime_directory
from rtsim.access.zmq_keys import is_local_host
from rtsim.params.errors import ConfigError, Place, Problem

STREAM, PSEUDO_TERMINAL, DATAGRAMS, ANY_SENDER, MAILBOX, BUS = range(6)
"""Kinds of descriptor, for `Port.kind`. PSEUDO_TERMINAL is a master, and ANY_SENDER an unconnected UDP socket."""


@dataclass(frozen=True)
class Traits:
    """How a kind of descriptor behaves. The tick goes by these, and never by the kind."""

    is_stream: bool = False
    """A short read has emptied it. Otherwise each read is one message, and there may be more."""
    can_end: bool = False
    """An empty read or an error means that the port has gone."""
    loses_silently: bool = False
    """An error only says that a datagram found nobody."""
    shows_absence: bool = False
    """It outlives its peers, and hangs up while it has none."""
    answers_sender: bool = False
    """It writes to whoever it last read from."""
    shows_backlog: bool = False
    """The kernel says how many of the bytes written have not yet left."""


TRAITS = {
    STREAM: Traits(is_stream=True, can_end=True, shows_backlog=True),
    PSEUDO_TERMINAL: Traits(is_stream=True, shows_absence=True),
    DATAGRAMS: Traits(loses_silently=True),
    ANY_SENDER: Traits(loses_silently=True, answers_sender=True),
    MAILBOX: Traits(can_end=True),
    BUS: Traits(can_end=True),
}

_RUNTIME = "$RUNTIME/"
_SPELLINGS = '"/dev/ttyUSB0", "usb:VID:PID[:SERIAL]", "pty:NAME", "tcp://HOST:PORT" or "udp://HOST:PORT"'


class Unavailable(ConfigError):
    """A port that is absent, busy or forbidden now, and may not be later."""


@dataclass(frozen=True)
class Address:
    """A `port` key, parsed."""

    scheme: str
    """serial, usb, pty, tcp or udp."""
    target: str
    """What follows the scheme, as written."""
    folder: Path
    place: Place
    listen: bool = False

    @property
    def is_network(self) -> bool:
        return self.scheme in ("tcp", "udp")

    @property
    def is_datagrams(self) -> bool:
        return self.scheme == "udp"

    @property
    def is_usb(self) -> bool:
        """Whether it names an adapter by its USB identity, rather than by a path."""
        return self.scheme == "usb"

    @property
    def is_own_terminal(self) -> bool:
        """Whether rtsim makes a pseudo-terminal here, rather than opening a port that exists."""
        return self.scheme == "pty"

    @property
    def path(self) -> Path:
        if self.target.startswith(_RUNTIME):
            return runtime_directory() / self.target.removeprefix(_RUNTIME)
        return (self.folder / os.path.expanduser(self.target)).absolute()  # noqa: PTH111 (it leaves an unknown ~name be)

    @property
    def host_and_port(self) -> tuple[str, int]:
        host, _, port = self.target.rpartition(":")
        return host.strip("[]"), int(port)

    def warnings(self) -> list[Problem]:
        """A warning if other machines can reach it."""
        if not self.listen or is_local_host(self.host_and_port[0]):
            return []
        message = (
            "listens with no authentication, so whoever can reach it can send commands and false measurements; keep "
            "that network to the bench, or listen on 127.0.0.1"
        )
        return [Problem(message, self.place)]

    def __str__(self) -> str:
        if self.is_network:
            return f"{self.scheme}://{self.target}"
        return f"usb:{self.target}" if self.is_usb else str(self.path)


def parse_port(text: str, listen: bool, folder: Path, place: Place) -> Address:
    """The address that a `port` key spells. Relative paths start at `folder`."""
    if network := re.fullmatch(r"(tcp|udp)://([^/\s]+:(\d{1,5}))", text):
        if not 0 < int(network[3]) < 65536:
            raise ConfigError(f"{network[3]} is no port number; use 1 to 65535", place)
        return Address(network[1], network[2], folder, place, listen)
    if listen:
        raise ConfigError('listen = true needs a network port; use "tcp://HOST:PORT" or "udp://HOST:PORT"', place)
    scheme, colon, target = text.partition(":")
    if scheme == "usb" and re.fullmatch(r"(0x)?[0-9a-fA-F]{1,4}:(0x)?[0-9a-fA-F]{1,4}(:.+)?", target):
        return Address("usb", target, folder, place)
    if not text or "\0" in text or "://" in text or (colon and scheme in ("usb", "tcp", "udp")) or text == "pty:":
        raise ConfigError(f"{f'{text!r} is no port' if text else 'is missing'}; write {_SPELLINGS}", place)
    return (
        Address("pty", target, folder, place) if colon and scheme == "pty" else Address("serial", text, folder, place)
    )


class Port:
    """One end of a link, over all its connections. Every descriptor is non-blocking."""

    kind = STREAM
    awaits_peer = False
    """The other end comes to us, so its absence at the start is no error."""
    input_descriptor: int | None = None
    """Where the peer's bytes arrive, if that is not the descriptor that `connect` gave."""

    def acquire(self) -> None:
        """Take what is held for the whole run: a name to listen on, or a pseudo-terminal."""

    def connect(self) -> int | None:
        """A descriptor, or None if no peer has come. Raises Unavailable."""
        raise NotImplementedError

    def disconnect(self) -> None:
        """Let go of what `connect` gave."""

    def release(self) -> None:
        """Let go of what `acquire` took."""

    def tidy(self) -> None:
        """Housekeeping after a peer has left a descriptor that stays open."""

    def discard_backlog(self) -> str | None:
        """Drop the frames that the kernel still holds, where the tick cannot. Returns a warning if that fails."""
        return None

    def set_baud(self, baud: int) -> bool:
        """Change the wire's rate. False if there is none, or the port cannot do that one."""
        return False
