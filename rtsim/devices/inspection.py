"""Using drivers with no rig: reading a capture, and finding out what is on a port."""

from __future__ import annotations

import contextlib
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rtsim.devices.conversation import Conversation
from rtsim.devices.driver import HOST, DeviceTable, Driver, Setup, make_splitter
from rtsim.devices.ports import parse_port
from rtsim.devices.registry import driver_names, find_driver
from rtsim.devices.transports.line import PortLine
from rtsim.devices.transports.opening import open_address
from rtsim.params.errors import NOWHERE, ConfigError

_SHOWN_BYTES = 4096
_ANY_PORTS_BAUD = 9600
_SIMPLE_SERIAL_BAUDS = (460800, 230400, 115200, 57600, 38400, 19200, 9600, 2400)
"""A RoboClaw's, fastest first. A zero that is sent too fast is read as another byte, so the right rate must follow."""
_BYTE_LEAVES_S = 0.02


def bare_setup(baud: int = 0) -> Setup:
    return Setup("", [], {}, {}, step_ns=1_000_000, baud=baud, rate=1.0)


def decode(driver: DeviceTable, setup: Setup, data: bytes, sender: str) -> Iterator[dict[str, Any]]:
    """Each frame's meaning, and each run of noise, in order."""
    offset = 0
    for piece, is_frame in driver.split(data, sender, setup):
        where = {"offset": offset, "length": len(piece), "hex": piece[:_SHOWN_BYTES].hex()}
        offset += len(piece)
        try:
            if not is_frame:
                raise ValueError("not a valid frame")
            meaning = driver.explain(piece, sender)
            yield {"ok": True, **where, **{key: value for key, value in meaning.items() if key != "ok"}}
        except (ValueError, TypeError, LookupError, struct.error) as error:
            yield {"ok": False, **where, "problem": str(error)}


class ProbeResult(NamedTuple):
    """The device that a probe found."""

    driver: str
    baud: int
    """0 on a network port."""
    identity: str


def probing_drivers(names: Sequence[str] = ()) -> dict[str, type[Driver]]:
    """Those of the named drivers, or of all, that can recognise their device."""
    found = {}
    for name in names or driver_names():
        with contextlib.suppress(*(() if names else (ConfigError,))):
            driver = find_driver(name)
            if issubclass(driver, Driver) and driver.probe.__func__ is not Driver.probe.__func__:  # type: ignore[attr-defined]
                found[name] = driver
            elif names:
                raise ConfigError(f'the "{name}" driver has no way to recognise its device; leave out --driver')
    return found


def probe(
    port: str, names: Sequence[str] = (), bauds: Sequence[int] = (), trying: Callable[[str], None] = lambda text: None
) -> ProbeResult | None:
    """Try each driver's query at its factory rate, and then at its other rates."""
    from rtsim.devices.transports.pseudo_terminal import stated_baud

    address = parse_port(port, False, Path(), NOWHERE)
    if address.is_own_terminal:
        raise ConfigError(f"{port} would make a new port; give the path of the link, such as {address.target}")
    drivers = probing_drivers(names)
    if not bauds and not (address.is_network or address.is_usb) and (stated := stated_baud(address.path)):
        bauds = [stated]
    rates = {name: (0,) if address.is_network else bauds or each.bauds for name, each in drivers.items()}
    attempts = sorted((rank, name, baud) for name in drivers for rank, baud in enumerate(rates[name]))
    opened = open_address(address, emulates=False, baud=_ANY_PORTS_BAUD)
    descriptor = opened.connect()
    assert descriptor is not None
    try:
        for _, name, baud in attempts:
            if baud and not opened.set_baud(baud):
                continue
            trying(f"{name} at {baud} baud" if baud else name)
            splitter = make_splitter(drivers[name](role=HOST), bare_setup(baud), HOST)
            device = Conversation(PortLine(opened, descriptor, False, bool), splitter, port, NOWHERE, hurried=True)
            with contextlib.suppress(ConfigError):
                device.discard()
                if identity := drivers[name].probe(device):
                    return ProbeResult(name, baud, identity)
    except OSError as error:
        raise ConfigError(f"{address} failed ({error.strerror}); check its cable") from None
    finally:
        opened.disconnect()
    return None


def stop_simple_serial(port: str) -> None:
    """Send the zero that stops a controller in simple serial mode, which would go on obeying a probe's last byte."""
    address = parse_port(port, False, Path(), NOWHERE)
    opened = open_address(address, emulates=False, baud=_ANY_PORTS_BAUD)
    descriptor = opened.connect()
    assert descriptor is not None
    try:
        for baud in (0,) if address.is_network else _SIMPLE_SERIAL_BAUDS:
            if not baud or opened.set_baud(baud):
                PortLine(opened, descriptor, False, bool).write(b"\0")
                time.sleep(_BYTE_LEAVES_S)
    finally:
        opened.disconnect()


def may_be_hardware(port: str) -> bool:
    """Whether a port could lead to a real device, and not to one of rtsim's own emulators."""
    from rtsim.devices.transports.pseudo_terminal import stated_baud

    address = parse_port(port, False, Path(), NOWHERE)
    if address.is_network or address.is_usb:
        return True
    return not address.is_own_terminal and address.path.exists() and not stated_baud(address.path)
