"""`rtsim demo`: two shipped rigs, each its own `rtsim run`, close a loop over pseudo-terminals."""

from __future__ import annotations

import contextlib
import gc
import json
import math
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from rtsim.cli.common import check_report, duration_seconds, make_app
from rtsim.native.children import compiling_beside, end_with_parent
from rtsim.params.errors import require
from rtsim.rig.shipped import configs_folder
from rtsim.service.summary import describe_report

JOINTS = ("shoulder", "elbow")
DEVICES = ("ahrs", "drive")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

app = make_app()


@app.command()
def command(
    duration: Annotated[str, typer.Option(metavar="TIME", help="How long the controller runs.")] = "10s",
    report: Annotated[Path | None, typer.Option(metavar="F.json", help="Write the controller's figures here.")] = None,
    view: Annotated[bool, typer.Option("--view", help="Show both rigs in the browser too.")] = False,
) -> None:
    """A simulated arm plays a VectorNav and an ODrive, and a controller drives it as it would real ones."""
    check_report(report)
    duration_seconds(duration)
    if view:
        require("aiohttp", "view", "--view")
    bench, controller = (configs_folder() / f"demo_{name}.toml" for name in ("bench", "controller"))
    print(f"bench       {bench}\ncontroller  {controller}", flush=True)
    with contextlib.ExitStack() as stack:
        # Links of its own, so that the demo can run beside the same rigs started by hand.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rtsim-demo-")))
        report = report or folder / "report.json"
        compiling = stack.enter_context(contextlib.ExitStack())
        compiling.enter_context(compiling_beside([lambda: _compile_devices(controller)]))
        children = stack.enter_context(_Children())
        links = [f"--set=device.{name}.port={json.dumps(f'pty:{folder / name}')}" for name in DEVICES]
        ports = [f"--set=device.{name}.port={json.dumps(str(folder / name))}" for name in DEVICES]

        simulator = children.start("run", bench, *links, "--set=log.enabled=false")
        while not all((folder / name).exists() for name in DEVICES):
            if simulator.poll() is not None:
                raise typer.Exit(0 if children.interrupted else simulator.returncode or 1)
            time.sleep(0.02)
        compiling.close()
        if view:
            children.start("view", "--address", controller.stem, "--address", bench.stem, "--open", stdout=None)
        started = time.time()
        driver = children.start("run", controller, *ports, "--arm", "--duration", duration, "--report", report)
        _show_tracking(driver, controller.stem)
        if report.exists() and report.stat().st_mtime >= started:
            print(_summary(json.loads(report.read_text())))
    if driver.returncode:
        raise typer.Exit(driver.returncode if driver.returncode > 0 else 1)


def _compile_devices(rig: Path) -> None:
    """Compile the controller's side of the links while the bench starts. The two share all other kernels."""
    gc.disable()
    from rtsim.devices.runtime import host
    from rtsim.rig.rig import read_rig

    host.apply.compile()  # first, since reading a rig needs kernels that the bench is compiling now
    for device in read_rig(rig).devices:
        device.codec.entry.compile()


class _Children(contextlib.AbstractContextManager["_Children"]):
    """rtsim commands that are ended in the reverse of their order, so that the controller stops its motors first."""

    def __init__(self) -> None:
        self.interrupted = False
        self._running: list[subprocess.Popen[bytes]] = []
        for number in _STOP_SIGNALS:
            signal.signal(number, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True
        for child in self._running[-1:]:
            child.terminate()

    def start(self, *arguments: object, stdout: int | None = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        if self.interrupted:
            raise typer.Exit
        command = [sys.executable, "-m", "rtsim", *map(str, arguments)]
        self._running.append(
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, process_group=0, preexec_fn=end_with_parent
            )
        )
        return self._running[-1]

    def __exit__(self, *exception: object) -> None:
        while self._running:
            child = self._running.pop()
            child.terminate()
            child.wait()


def _frames(controller: subprocess.Popen[bytes], rig: str, period: float) -> Iterator[dict[str, Any]]:
    from rtsim.telemetry.live.subscriber import Subscriber

    with Subscriber(rig) as subscriber:
        while controller.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                controller.wait(period)
            messages = [message for message in subscriber.drain() if message.has_signals]
            if messages and {"model.target.output", "encoder.elbow.position", "motor.elbow.effort"} <= {
                *subscriber.values
            }:
                yield {"time": messages[-1].time, **subscriber.values}


def _show_tracking(controller: subprocess.Popen[bytes], rig: str) -> None:
    from rich.live import Live
    from rich.text import Text

    if not sys.stdout.isatty():
        for values in _frames(controller, rig, 0.5):
            print(f"{values['time']:6.2f} s", *(_figures(values, joint) for joint in JOINTS), sep="   ", flush=True)
        return
    with Live(auto_refresh=False, transient=True) as live:
        for values in _frames(controller, rig, 0.05):
            lines = [Text(f"\n{values['time']:6.2f} s   | target   o measured", "bold")]
            for joint in JOINTS:
                lines += [Text(_figures(values, joint)), _scale(values, joint, min(live.console.width - 2, 78))]
            live.update(Text("\n").join(lines), refresh=True)


def _angles(values: dict[str, Any], joint: str) -> tuple[float, float]:
    """The target and the measurement, in degrees."""
    target = values["model.target.output"][JOINTS.index(joint)]
    return math.degrees(target), math.degrees(values[f"encoder.{joint}.position"])


def _figures(values: dict[str, Any], joint: str) -> str:
    target, measured = _angles(values, joint)
    return f"{joint:8} {measured:6.1f} deg (target {target:6.1f}) {values[f'motor.{joint}.effort']:5.2f} N m"


def _scale(values: dict[str, Any], joint: str, width: int) -> Any:
    """A line from -90 to 90 degrees."""
    from rich.text import Text

    cells = [("-", "dim")] * width
    for angle, mark in zip(_angles(values, joint), (("|", "bold cyan"), ("o", "bold yellow")), strict=True):
        cells[min(max(round((angle + 90) / 180 * (width - 1)), 0), width - 1)] = mark
    return Text.assemble(*cells)


def _summary(report: dict[str, Any]) -> str:
    import numpy as np

    from rtsim.telemetry.log.reader import read_log

    lines = ["", describe_report(report)]
    if report["log"] and report["ticks"]:
        log = read_log(report["log"])
        armed = log["gate.armed"] != 0
        if armed.any():
            for joint, target in zip(JOINTS, log["model.target.output"].T, strict=True):
                error = np.degrees(target - log[f"encoder.{joint}.position"])[armed]
                rms, most = np.sqrt(np.mean(error**2)), np.abs(error).max()
                lines.append(f"  {joint} tracking error: {rms:.2f} deg RMS, {most:.2f} deg at most")
    return "\n".join(lines)
