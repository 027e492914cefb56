"""The console in a browser: how far twenty plotted signals of a G1 lag, what that costs the tick, and a 2 GB log."""

from __future__ import annotations

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rtsim
from rtsim.service.control.client import Client
from rtsim.systems.signal import Signal
from rtsim.telemetry.info import RunInfo
from rtsim.telemetry.log.recorder import Recorder
from rtsim.telemetry.rows import Rows
from rtsim.telemetry.settings import LogSettings
from tools.benchmarks.harness import Result
from tools.benchmarks.humanoid import humanoid
from tools.chromium import chromium, console
from tools.soaking import daemon

SIGNALS, MOST_DELAY_MS = 20, 200.0
_WINDOW = {"width": 1440, "height": 900}
_LOG_COLUMNS, _LOG_ROWS_A_WRITE = 250, 5000
# For each frame that the browser draws: the time of day, and the newest time that all of the curves reached in the
# frame before. So it is the age of a picture when it is replaced, which is the worst that a user sees of it.
_WATCH_FRAMES = """async (seconds) => {
    const { state } = await import("./state.js");
    const frames = [];
    for (let shown = null, end = Date.now() + 1000 * seconds; Date.now() < end; ) {
        await new Promise(requestAnimationFrame);
        if (shown !== null) frames.push([Date.now() / 1000, shown]);
        shown = Math.min(...[...state.rigs[0].curves.values()].map(([times]) => times.at(-1)));
    }
    return frames;
}"""
_HAS_READ = """async (stride) => {
    const { state } = await import("./state.js");
    while (!(state.logs[0]?.loaded?.stride <= stride)) await new Promise(requestAnimationFrame);
}"""


def _start_of_time(client: Client) -> float:
    """The time of day at which the rig's time was zero, by the promptest of some answers."""
    return min(-client.status()["time"] + time.time() for _ in range(50))


def _work_us(client: Client, seconds: float) -> float:
    """The median work of the last ticks."""
    log = rtsim.read_log(client.flush(), signals=["executive.work"], start=client.status()["time"] - seconds)
    return 1e6 * float(np.median(log["executive.work"]))


def _live(seconds: float, rounds: int) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig = folder / "g1.toml"
        rig.write_text(f'format = 1\ntelemetry.publish = "ipc://{folder}/telemetry"\n{humanoid()}')
        client = stack.enter_context(daemon(rig, folder))
        angles = [name for name in client.signals()["signals"] if name.startswith("joint.") and "position" in name]
        options = [f"--address={client.status()['telemetry']}", *(f"--plot={name}" for name in angles[:SIGNALS])]
        alone, watched, delays = [], [], []
        for _ in range(rounds):
            time.sleep(seconds)
            alone.append(_work_us(client, seconds))
            with console(folder, *options) as (url, _), chromium() as browser:
                page = browser.new_page(viewport=_WINDOW)
                page.goto(url)
                page.locator(".trace").nth(SIGNALS - 1).wait_for()
                page.wait_for_timeout(min(seconds, 10) * 1000)  # until the plot is full
                start = _start_of_time(client)
                delays += [1000 * (now - start - shown) for now, shown in page.evaluate(_WATCH_FRAMES, seconds)]
                watched.append(_work_us(client, seconds))
    what, note = f"{SIGNALS} signals of a G1 at 1 kHz", f"median {statistics.median(delays):.0f} ms"
    yield Result(f"{what}: 99% of frames lag by", np.percentile(delays, 99), "ms", "limit", MOST_DELAY_MS, 1, note=note)
    work = statistics.median(watched), "us", "no viewer", statistics.median(alone)
    yield Result(f"{what}: median work a tick", *work, target=1 / 1.05)


def _write_noise(path: Path, size: float) -> None:
    """A log of about that many bytes, which do not compress."""
    signals = [Signal(f"model.noise.output_{column}", 1, "", column) for column in range(_LOG_COLUMNS)]
    recorder, random = Recorder(LogSettings(), RunInfo("noise", signals, 1_000_000), path), np.random.default_rng(0)
    start = 0
    while not start or path.stat().st_size < size:
        ticks = np.arange(start, start := start + _LOG_ROWS_A_WRITE)
        recorder.write(Rows(ticks, ticks * 1_000_000, random.normal(size=(len(ticks), _LOG_COLUMNS))))
        recorder.flush().wait()
    recorder.close()


def _long_log(size: float) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        path = Path(name, "noise.mcap")
        _write_noise(path, size)
        started = time.perf_counter()
        with console(path.parent, path.name) as (url, pid):
            page = browser.new_page(viewport=_WINDOW)
            page.goto(url)
            page.evaluate(_HAS_READ, 2**53)
            drawn = time.perf_counter()
            page.get_by_label("Time", exact=True).fill(str(size / 2 / (8000 * _LOG_COLUMNS)))
            page.keyboard.press("Enter")
            slowest = 0.0
            while (
                stride := page.evaluate("import('./state.js').then(({ state }) => state.logs[0].loaded.stride)")
            ) > 1:
                pressed = time.perf_counter()
                page.locator(".canvas").first.press("+")
                page.evaluate(_HAS_READ, stride / 2)
                slowest = max(slowest, time.perf_counter() - pressed)
            peak_kb = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        what = f"a log of {path.stat().st_size / 1e9:.1f} GB"
    yield Result(f"{what}: from the command to the whole run drawn", drawn - started, "s")
    yield Result(f"{what}: slowest step of a zoom to single ticks", slowest, "s")
    yield Result(f"{what}: the viewer's peak memory", peak_kb / 1e3, "MB")


def run(quick: bool) -> list[Result]:
    if quick:
        return [*_live(4, 1), *_long_log(1e8)]
    return [*_live(15, 3), *_long_log(2e9)]
