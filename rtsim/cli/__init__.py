"""The `rtsim` command.

Each command is a module here with a Typer `app`, imported only when it is the one that runs. Exit status: 0 done,
1 a fault or a failed check, 2 bad input.
"""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

from rtsim.cli.interrupts import keep_interrupts
from rtsim.params.errors import ConfigError, RigWarning, suggest
from rtsim.support.frames import call_with_room
from rtsim.version import __version__

COMMANDS = {
    "Start": {
        "demo": "Close a loop between two shipped rigs, over pseudo-terminals",
        "examples": "Copy the example rigs to a folder",
        "init": "Write a hardware file and a rig for a robot description",
        "check": "Validate a rig, opening no device",
        "run": "Run a rig",
        "ctl": "Control a running rig",
    },
    "Watch": {
        "monitor": "Watch a rig in the terminal",
        "view": "Show a rig, a robot or a log in the browser",
        "echo": "Print telemetry as JSON lines",
        "record": "Log a rig's telemetry stream",
    },
    "Analyse": {
        "log": "Find, inspect, export, plot, compare, cut or repair logs",
        "replay": "Run a log again and compare it bit for bit",
        "sweep": "Run a grid or Monte Carlo campaign",
        "bode": "Measure a frequency response",
        "fit": "Fit a rig's masses, friction and delays to logs",
    },
    "Connect hardware": {
        "devices": "List serial ports and drivers",
        "probe": "Find the protocol and baud rate on a port",
        "commission": "Try real motors one at a time, and correct the rig",
        "decode": "Turn a raw capture into JSON lines",
        "header": "Write the C header for a frames protocol",
    },
    "Deploy": {
        "doctor": "Check this PC's fitness for real time",
        "daemon": "Run a rig as a service",
        "service": "Print a rig's systemd unit",
        "keys": "Make keys for access from another PC",
        "compile": "Compile a rig into a bundle",
        "export": "Write a simulated rig as an FMU",
        "schema": "Print the rig file's JSON Schema",
    },
}
NEED_LINUX = (
    "demo", "run", "daemon", "doctor", "service", "compile", "export", "replay", "devices", "probe", "commission",
)  # fmt: skip
"""They run the tick, compile it for Linux or look at serial ports. Elsewhere their modules are never imported."""
_as_python_warns = warnings.formatwarning


def _usage() -> str:
    lines = ["Usage: rtsim COMMAND [OPTIONS]", "", "A real-time hardware-in-the-loop runtime."]
    for group, commands in COMMANDS.items():
        lines += ["", group, *(f"  {name:12}{summary}" for name, summary in commands.items())]
    return "\n".join([*lines, "", "rtsim COMMAND --help gives a command's options; rtsim --version the release."])


def _dispatch(arguments: list[str]) -> None:
    name = arguments[0] if arguments else "--help"
    known = [command for commands in COMMANDS.values() for command in commands]
    if name in ("--help", "-h"):
        print(_usage())
    elif name == "--version":
        print(f"rtsim {__version__}")
    elif name not in known:
        raise ConfigError(f'no command "{name}"; {suggest(name, known)}')
    elif name in NEED_LINUX and sys.platform != "linux":
        raise ConfigError(
            f"rtsim {name} needs Linux; here, rtsim.Simulator runs a rig unpaced from Python, "
            "and rtsim check, sweep, log and view work"
        )
    else:
        if name in ("run", "daemon", "demo"):
            # Until something is opened there is nothing to undo, and an exception could be lost inside the compiler.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: os._exit(0))
        importlib.import_module(f"rtsim.cli.{name}").app(args=arguments[1:], prog_name=f"rtsim {name}")


def _format_warning(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> str:
    """A rig's warning names its own place, so the line of rtsim that loaded the rig is left out."""
    if issubclass(category, RigWarning):
        return f"warning: {message}\n"
    return _as_python_warns(message, category, *place, **more)


def main(arguments: list[str] | None = None) -> NoReturn:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rtsim").setLevel(logging.INFO)
    warnings.formatwarning = _format_warning
    keep_interrupts()
    try:
        call_with_room(_dispatch, sys.argv[1:] if arguments is None else arguments)
    except ConfigError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # the reader of our output has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        pass
    sys.exit(0)
