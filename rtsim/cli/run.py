"""`rtsim run`: run a rig until its duration is up, it faults, or it is told to stop."""

from __future__ import annotations

import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from rtsim.cli.common import Overrides, RigFile, check_report, duration_seconds, make_app
from rtsim.cli.progress import telling_of_compiling
from rtsim.params.errors import Place
from rtsim.service import messages
from rtsim.service.control.protocol import Message
from rtsim.service.summary import describe_report
from rtsim.service.systemd.notifier import Notifier
from rtsim.support import progress
from rtsim.telemetry.labels import parse_tags
from rtsim.telemetry.plain import strict_json

_log = logging.getLogger("rtsim")


def make_command(summary: str, *, daemon: bool) -> typer.Typer:
    """`run` and `daemon` take the same options."""
    app = make_app()

    @app.command(help=summary)
    def command(
        rig: RigFile,
        duration: Annotated[str | None, typer.Option(metavar="TIME", help="Simulated time, such as 10s.")] = None,
        fast: Annotated[bool, typer.Option("--fast", help="Run unpaced, as fast as the log can be written.")] = False,
        arm: Annotated[bool, typer.Option("--arm", help="Arm real motors as soon as their devices answer.")] = False,
        paused: Annotated[bool, typer.Option("--paused", help="Wait at tick 0 for `rtsim ctl start`.")] = False,
        log: Annotated[Path | None, typer.Option(metavar="F.mcap", help="The log. It must not exist yet.")] = None,
        report: Annotated[Path | None, typer.Option(metavar="F.json", help="Write the run's figures here.")] = None,
        overrides: Overrides = None,
        tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="To find the log by.")] = None,
        control: Annotated[Path | None, typer.Option(metavar="SOCKET_PATH", help="The control socket.")] = None,
        profile: Annotated[bool, typer.Option("--profile", help="Time each stage and device.")] = False,
        quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and faults.")] = False,
    ) -> None:
        check_report(report, rig, log)
        duration_s = duration_seconds(duration)
        tags = parse_tags(tag or (), Place(key="--tag"))
        messages.throttle_messages()
        if daemon:
            messages.speak_as_a_service()
        if quiet:
            _log.setLevel(logging.WARNING)
        notifier = Notifier()

        gc.disable()  # importing and compiling make millions of objects and little garbage
        from rtsim.service.manager import RunOptions, prepare
        from rtsim.service.supervisor import Supervisor

        gc.freeze()  # or the first collection looks at every object of every module
        options = RunOptions(duration_s, fast, arm, paused, profile, log, control, daemon, tags)
        with progress.listening(notifier.starting), telling_of_compiling():
            session = prepare(rig, overrides or (), options)
        gc.enable()
        supervisor = Supervisor(session, options, notifier)
        result = supervisor.run()
        if not quiet:
            _say(describe_report(result))
        if report:
            _write_report(report, result)
        if supervisor.failed:
            raise typer.Exit(1)

    return app


def _write_report(path: Path, report: Message) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(strict_json(report, indent=2) + "\n")
    except OSError as error:
        _log.error("cannot write the report %s (%s); the log holds a copy", path, error.strerror)
        raise typer.Exit(1) from None


def _say(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError:  # the terminal has hung up, and the report is still to be written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


app = make_command("Run a rig in real time. Exit status: 0 done, 1 a fault, 2 bad input.", daemon=False)
