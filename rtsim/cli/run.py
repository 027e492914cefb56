"""`rtsim run`: run a rig until its duration is up, it faults, or it is told to stop."""

from __future__ import annotations

import gc
import json
import logging
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from rtsim.cli.common import Overrides, make_app
from rtsim.params import progress
from rtsim.params.errors import ConfigError, Place, Problems
from rtsim.service import journal, protocol
from rtsim.service.summary import describe_report

_PROGRESS_EVERY_S = 2.0

_log = logging.getLogger("rtsim")


def make_command(summary: str, *, daemon: bool) -> typer.Typer:
    """`run` and `daemon` take the same options."""
    app = make_app()

    @app.command(help=summary)
    def command(
        rig: Annotated[Path, typer.Argument(metavar="RIG", help="The rig file.")],
        duration: Annotated[str | None, typer.Option(metavar="TIME", help="Simulated time, such as 10s.")] = None,
        fast: Annotated[bool, typer.Option("--fast", help="Run unpaced, as fast as the log can be written.")] = False,
        arm: Annotated[bool, typer.Option("--arm", help="Arm real motors as soon as their devices answer.")] = False,
        paused: Annotated[bool, typer.Option("--paused", help="Wait at tick 0 for `rtsim ctl start`.")] = False,
        log: Annotated[Path | None, typer.Option(metavar="F.mcap", help="The log. It must not exist yet.")] = None,
        report: Annotated[Path | None, typer.Option(metavar="F.json", help="Write the run's figures here.")] = None,
        overrides: Overrides = None,
        control: Annotated[Path | None, typer.Option(metavar="SOCKET_PATH", help="The control socket.")] = None,
        profile: Annotated[bool, typer.Option("--profile", help="Time each stage and device.")] = False,
        quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and faults.")] = False,
    ) -> None:
        duration_s = check_run_options(duration, report, rig, log)
        journal.throttle_messages()
        if daemon:
            journal.speak_as_a_service()
        if quiet:
            _log.setLevel(logging.WARNING)
        notifier = journal.Notifier()

        gc.disable()  # importing and compiling make millions of objects and little garbage
        from rtsim.service.supervisor import Options, Supervisor, prepare

        options = Options(duration_s, fast, arm, paused, profile, log, control, daemon)
        with progress.listening(notifier.starting), progress.listening(progress_reporter()):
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


def check_run_options(duration: str | None, report: Path | None, *other_files: Path | None) -> float | None:
    """Refuse what can be refused before anything is loaded. Returns the duration in seconds."""
    if not sys.platform.startswith("linux"):
        raise ConfigError("running a rig needs Linux; here, use rtsim.Simulator and rtsim.read_log from Python")
    _check_report(report, *other_files)
    return _seconds(duration)


def _seconds(duration: str | None) -> float | None:
    from rtsim.params import to_si
    from rtsim.params.document import parse_value

    if duration is None:
        return None
    problems, place, seconds = Problems(), Place(key="--duration"), math.nan
    with problems.gather(place):
        seconds = to_si(parse_value(duration), "s")
    problems.raise_if_any()
    if not 0 < seconds < 1e9:
        raise ConfigError(f'"{duration}" is out of range; give a time such as 10s, or leave it out to run on', place)
    return seconds


def _check_report(report: Path | None, *others: Path | None) -> None:
    """Refuse now what could otherwise only fail after the run."""
    if report is None:
        return
    place = Place(str(report), key="--report")
    if any(other and other.resolve() == report.resolve() for other in others):
        raise ConfigError("is also the rig or the log; choose another name", place)
    nearest = next(path for path in (report, *report.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if nearest.is_dir() == (nearest == report) or not os.access(nearest, os.W_OK):
        raise ConfigError("cannot be written; name a file in a folder that you can write", place)


def _write_report(path: Path, report: protocol.Message) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(protocol.plain(report), indent=2) + "\n")
    except OSError as error:
        _log.error("cannot write the report %s (%s); the log holds a copy", path, error.strerror)
        raise typer.Exit(1) from None


def progress_reporter() -> Callable[[str], None]:
    """A warm start compiles nothing, and says nothing."""
    started, last = time.monotonic(), -math.inf

    def show(activity: str) -> None:
        nonlocal last
        now = time.monotonic()
        if now - last >= _PROGRESS_EVERY_S:
            once = " (the result is kept, so the next start is quick)" if last < started else ""
            last = now
            _log.info("%4.0f s  %s%s", now - started, activity, once, extra=journal.UNTHROTTLED)

    return show


def _say(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError:  # the terminal has hung up, and the report is still to be written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


app = make_command("Run a rig in real time. Exit status: 0 done, 1 a fault, 2 bad input.", daemon=False)
