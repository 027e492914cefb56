"""`rtsim log`: what is done with a log after the run. No verb changes the log that it reads."""

from __future__ import annotations

import logging
import math
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtsim.cli.common import Force, Json, make_app, refuse_existing
from rtsim.cli.log_list import list_logs
from rtsim.cli.progress import progress_bar
from rtsim.params.errors import ConfigError, Place

if TYPE_CHECKING:
    from rtsim.telemetry.log.alignment import AlignedLog
    from rtsim.telemetry.log.reader import Log

Logs = Annotated[list[Path], typer.Argument(metavar="LOG...", help="A log, or several files of one run.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Its ending chooses the format.")]
NewLog = Annotated[Path, typer.Option("--output", "-o", metavar="F.mcap", help="It must not exist yet.")]
Signals = Annotated[
    list[str] | None,
    typer.Option("--signal", "-s", metavar="PATTERN", help="A name, a table or a pattern; may be repeated."),
]
Start = Annotated[str | None, typer.Option(metavar="TIME", help="The first simulated time, such as 1.5s.")]
End = Annotated[str | None, typer.Option(metavar="TIME", help="The simulated time to stop before.")]
Align = Annotated[
    str | None,
    typer.Option(
        metavar="EVENT", help="Count time from an event, such as armed, fault or a step; --start and --end too."
    ),
]
Nth = Annotated[int, typer.Option(min=1, metavar="N", help="Which of the events of that name to align on.")]

app = make_app()
app.info.help = "Find, inspect, export, plot, compare, cut or repair logs."
app.info.no_args_is_help = True
app.command("list")(list_logs)


@contextmanager
def _producing(output: Path, endings: Collection[str], force: bool | None) -> Iterator[Path]:
    """Gives a path in a scratch folder, whose files go beside `output` only if the job succeeds."""
    if output.suffix.lower() not in endings:
        raise ConfigError(f"the ending chooses the format; use {', '.join(endings)}", Place(str(output)))
    refuse_existing(output, force)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".rtsim-", dir=output.parent) as scratch:
            yield Path(scratch) / output.name
            moves = {made: output.with_name(made.name) for made in sorted(Path(scratch).iterdir())}
            for target in moves.values():
                refuse_existing(target, force)
            for made, target in moves.items():
                print(made.replace(target))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot write this: {error.strerror or error}", Place(str(output))) from None


def _read_rows(logs: list[Path], signals: list[str] | None, start: str | None, end: str | None) -> Log:
    return _read_aligned(logs, signals, start, end).log


def _read_aligned(
    logs: list[Path],
    signals: list[str] | None,
    start: str | None,
    end: str | None,
    align: str | None = None,
    nth: int = 1,
) -> AlignedLog:
    """One run's stretch, which has rows. With `align`, its times count from that event."""
    from rtsim.telemetry.log.alignment import AlignedLog, find_event
    from rtsim.telemetry.log.reader import Log, read_log, stretch_of
    from rtsim.telemetry.plain import printable

    whole, origin_ns, logger = read_log(logs), 0, logging.getLogger("rtsim")
    if align is not None:
        event = find_event(whole, align, nth)
        origin_ns = event.tick * whole.info.step_ns
        logger.info("%s: aligned on %s at %.9g s: %s", whole.path, event.kind, event.time, printable(event.text))
    elif nth > 1:
        raise ConfigError("has no effect without --align; give that too", Place(key="--nth"))
    log = Log(whole.files, signals or None, *stretch_of(start, end, origin_ns))
    if not len(log):
        first, last = (time - origin_ns / 1e9 for time in log.span or (0, 0))
        where = f" in that time; they run from {first:g} s to {last:g} s" if log.span else ""
        raise ConfigError(f"the log has no rows{where}", Place(str(log.path)))
    if end is None and (following := log.closing.get("next")):
        logger.warning("the run goes on in %s, which is not read", printable(following))
    return AlignedLog(log, origin_ns)


@app.command()
def info(logs: Logs, as_json: Json = False) -> None:
    """Describe a log: its run, signals and events, and whether anything is missing."""
    from rtsim.telemetry.log.overview import overview, overview_lines
    from rtsim.telemetry.log.reader import read_log
    from rtsim.telemetry.plain import strict_json

    log = read_log(logs)
    with progress_bar("checking") as log.on_progress:
        found = overview(log)
    print(strict_json(found) if as_json else "\n".join(overview_lines(found)))


@app.command()
def export(
    logs: Logs, output: Output, signals: Signals = None, start: Start = None, end: End = None, force: Force = False
) -> None:
    """Write signals to .csv, .parquet, .mat or .npz; or the CAN buses' frames to .log (candump) or .asc."""
    from rtsim.telemetry.log.export import WRITERS

    log = _read_rows(logs, signals, start, end)
    writers = {**WRITERS, ".log": _write_can_traffic, ".asc": _write_can_traffic}
    with _producing(output, writers, force) as path, progress_bar("exporting") as log.on_progress:
        writers[output.suffix.lower()](log, path)


def _write_can_traffic(log: Log, path: Path) -> None:
    from rtsim.devices.can_export import write_traffic

    if "excerpt" in log.info.extra and next(log.journal(), None) is None:
        raise ConfigError("this excerpt holds no frames; export the run's own log", Place(str(log.path)))
    ticks = range(int(log.ticks[0]), int(log.ticks[-1]) + 1)
    write_traffic(log.journal(), dict(log.info.extra.get("buses", ())), log.info.step_ns, ticks, path)


@app.command()
def plot(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="The files of one run, or of runs to overlay.")],
    output: Output,
    signals: Signals = None,
    start: Start = None,
    end: End = None,
    align: Align = None,
    nth: Nth = 1,
    force: Force = False,
) -> None:
    """Plot signals to .png, .svg or .pdf. One run's timing is a PDF's last page, or else NAME-timing."""
    from rtsim.telemetry.log.listing import paths_by_run
    from rtsim.view.overlay import plot_overlay
    from rtsim.view.plots import plot_log

    runs = [_read_aligned(paths, None, start, end, align, nth) for paths in paths_by_run(logs)]
    with _producing(output, (".png", ".svg", ".pdf"), force) as path, progress_bar("plotting") as progress:
        for run in runs:
            run.log.on_progress = progress
        if len(runs) == 1 and align is None:
            plot_log(runs[0].log, path, signals or None)
        else:
            plot_overlay(runs, path, signals or None, align)


@app.command()
def cut(
    logs: Logs,
    output: NewLog,
    start: Start = None,
    end: End = None,
    align: Align = None,
    nth: Nth = 1,
) -> None:
    """Copy a stretch of a run into a log of its own, which keeps the run's ticks and times."""
    from rtsim.telemetry.log import excerpt

    log = _read_aligned(logs, None, start, end, align, nth).log
    with _producing(output, (".mcap",), None) as path, progress_bar("cutting") as log.on_progress:
        excerpt.cut(log, path)


@app.command()
def movie(
    logs: Logs,
    output: Output,
    start: Start = None,
    end: End = None,
    fps: Annotated[int, typer.Option(min=1, max=120, help="Frames a second.")] = 30,
    speed: Annotated[float, typer.Option(min=1e-4, max=1e6, help="Simulated seconds in a second of video.")] = 1.0,
    width: Annotated[int, typer.Option(min=64, max=3840, help="In pixels; the shape is 16 by 9.")] = 1280,
    azimuth: Annotated[float, typer.Option(min=-360, max=360, help="Where the camera is, in degrees from x.")] = -55.0,
    elevation: Annotated[float, typer.Option(min=0, max=90, help="And in degrees above the ground.")] = 20.0,
    force: Force = False,
) -> None:
    """Film the scene, with the clock, to .mp4 or .webm. It needs no screen or GPU."""
    from rtsim.view.movie import CODECS, write_movie

    if math.isnan(speed + azimuth + elevation):
        raise ConfigError("--speed, --azimuth and --elevation cannot be NaN; give numbers")
    log = _read_rows(logs, None, start, end)
    with _producing(output, CODECS, force) as path, progress_bar("filming") as progress:
        write_movie(log, path, fps, speed, width, (math.radians(azimuth), math.radians(elevation)), progress)


@app.command()
def recover(log: Annotated[Path, typer.Argument(help="It is left as it is.")], output: NewLog) -> None:
    """Copy what is sound in a cut or damaged log into a finished one."""
    from rtsim.telemetry.log import recover
    from rtsim.telemetry.log.reader import Log
    from rtsim.telemetry.mcap.reader import McapReader

    source = Log([McapReader(log)])
    with _producing(output, (".mcap",), None) as path, progress_bar("recovering") as progress:
        losses = recover.recover(source, path, progress)
    copy = Log([McapReader(output)])
    print("; ".join(filter(None, [f"{len(copy)} rows", copy.describe_loss()])))
    for loss in losses:
        print(loss)


@app.command()
def diff(
    first: Path,
    second: Path,
    signals: Signals = None,
    start: Start = None,
    end: End = None,
    atol: Annotated[float, typer.Option(min=0, help="The difference allowed, in each signal's unit.")] = 0.0,
    rtol: Annotated[float, typer.Option(min=0, help="And as a fraction of the first log's value.")] = 0.0,
    align: Align = None,
    nth: Nth = 1,
) -> None:
    """Compare two runs, and exit with 1 if they differ. The executive's timing counts only if -s names it."""
    from rtsim.telemetry.log.alignment import common_stretch
    from rtsim.telemetry.log.diff import compare, comparison_lines
    from rtsim.telemetry.names import is_timing

    if not atol + rtol >= 0:
        raise ConfigError("a tolerance cannot be NaN; give a number such as 1e-9")
    runs = [_read_aligned([path], signals, start, end, align, nth) for path in (first, second)]
    if align is not None:
        runs = common_stretch(runs)
    a, b = (run.log for run in runs)
    if not signals:
        for log in (a, b):
            log.signals = {name: signal for name, signal in log.signals.items() if not is_timing(name)}
    with progress_bar("comparing") as a.on_progress:
        comparison = compare(a, b, atol, rtol, (runs[0].origin_ns, runs[1].origin_ns))
    if align is not None:
        low, high = (round(time - runs[0].origin_ns, -3) / 1e9 for time in a.stretch_ns)
        print(f"compared from {low:.9g} s to {high:.9g} s, counted from the event")
    print("\n".join(comparison_lines(comparison, str(first), str(second))))
    if not comparison.agree:
        raise typer.Exit(1)
