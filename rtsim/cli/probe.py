"""`rtsim probe`: find the protocol and the baud rate on a serial port, or the nodes on a CAN bus."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtsim.cli.common import make_app
from rtsim.params.errors import ConfigError

if TYPE_CHECKING:
    from rtsim.devices.can_inspection import FoundNode

app = make_app()
_TIME_TO_CANCEL_S = 5


@app.command()
def probe(
    port: Annotated[str, typer.Argument(help="As in a rig file, such as /dev/ttyUSB0 or usb:0403:6001.")],
    driver: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Try only this; may be repeated.")] = None,
    baud: Annotated[list[int] | None, typer.Option(min=50, max=50_000_000, help="Likewise for a rate.")] = None,
    adapter: Annotated[
        str | None, typer.Option(metavar="KIND", help="The port is a CAN adapter: slcan, fdcanusb or socketcan.")
    ] = None,
    bitrate: Annotated[int, typer.Option(help="The CAN bus's.")] = 1_000_000,
    data_bitrate: Annotated[int | None, typer.Option(help="Ask in CAN FD too; on an fdcanusb, 5000000.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Find the protocol and baud rate on a port, or the nodes on a CAN bus.

    Only queries are sent. But a controller that takes any byte as a command, as a RoboClaw in simple serial mode does,
    could move its motor. So this warns first, and at a terminal it waits 5 s for a Ctrl-C.
    """
    from rich.console import Console
    from rich.text import Text

    from rtsim.devices import can_inspection, inspection
    from rtsim.devices.can import CanDriver
    from rtsim.devices.registry import find_driver
    from rtsim.telemetry.plain import printable

    found, names = None, driver or []
    on_a_bus = adapter or (Path("/sys/class/net", Path(port).name).is_dir() and not Path(port).exists())
    may_move = not on_a_bus and inspection.may_be_hardware(port)
    if may_move:
        _warn_of_simple_serial(port)

    with Console(stderr=True).status("starting") as status:

        def trying(text: str) -> None:
            status.update(Text(f"trying {text}"))

        can_drivers = [issubclass(find_driver(name), CanDriver) for name in names]
        try:
            if not on_a_bus and not any(can_drivers):
                found = inspection.probe(port, names, baud or (), trying)
            if found is None and all(can_drivers):
                adapter = adapter or can_inspection.find_adapter(port)
        finally:
            if may_move and not found and not adapter:
                with contextlib.suppress(ConfigError, OSError):  # the probe has said what is wrong with the port
                    inspection.stop_simple_serial(port)
        if adapter:
            data_bitrate = data_bitrate or (5_000_000 if adapter == "fdcanusb" else None)
            bus = {"adapter": adapter, "port": port, "bitrate": bitrate, "data_bitrate": data_bitrate}
            nodes = can_inspection.probe_bus(bus, names, trying)
    if adapter:
        _show_nodes({key: value for key, value in bus.items() if value}, nodes, as_json)
        return
    if found is None:
        print(f"no known device answered on {port}; check its power and wiring, or try another --baud", file=sys.stderr)
        raise typer.Exit(1)
    if as_json:
        print(json.dumps({"port": port, **found._asdict()}))
        return
    print(f"# {printable(found.identity)}\n[device.{found.driver.rpartition(':')[2]}]")
    keys = {"driver": found.driver, "role": "host", "port": port} | ({"baud": found.baud} if found.baud else {})
    print("\n".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()))


def _warn_of_simple_serial(port: str) -> None:
    """It asks no question, since a script that is started at a terminal would wait for the answer."""
    print(
        f"warning: a motor controller on {port} that takes any byte as a command, such as a RoboClaw in simple serial "
        "mode, will run its motors at up to full power; cut their power before you probe it",
        file=sys.stderr,
    )
    if sys.stderr.isatty():
        print(f"probing in {_TIME_TO_CANCEL_S} s; Ctrl-C cancels", file=sys.stderr)
        time.sleep(_TIME_TO_CANCEL_S)


def _show_nodes(bus: dict[str, Any], nodes: list[FoundNode], as_json: bool) -> None:
    """Print a bus's table, and one for the nodes of each driver."""
    from rtsim.telemetry.plain import printable

    if not nodes:
        way_out = "check their power and the bus's termination, or try another --bitrate, or --data-bitrate for CAN FD"
        print(
            f"no known node answered behind the {bus['adapter']} adapter on {bus['port']}; {way_out}", file=sys.stderr
        )
        raise typer.Exit(1)
    if as_json:
        print(json.dumps({**bus, "nodes": [node._asdict() for node in nodes]}))
        return
    print("[bus.can]\n" + "\n".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in bus.items()))
    for name in dict.fromkeys(node.driver for node in nodes):
        print(f'\n[device.{name.rpartition(":")[2]}]\ndriver = {json.dumps(name)}\nrole = "host"\nbus = "can"')
        for node in (node for node in nodes if node.driver == name):
            parts = f'["motor.node{node.address}", "encoder.node{node.address}"]'
            print(f"bridge.{node.address} = {parts}  # {printable(node.identity)}")
