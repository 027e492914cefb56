"""Measures a frequency response: unpaced in this process, in real time as `rtsim run` does, or from a log."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rtsim.checks.quantities import Quantity
from rtsim.checks.run import Run
from rtsim.models.gate import ARMED
from rtsim.native.children import end_with_parent
from rtsim.params import ANY_UNIT, Param, Parameterized, unit_of
from rtsim.params.errors import ConfigError, Place, suggest
from rtsim.propagator import Simulator
from rtsim.rig.homing import RELEASED
from rtsim.rig.netlist import whole_of
from rtsim.rig.rig import Rig, load_rig, read_rig
from rtsim.rig.snapshot import Snapshot
from rtsim.rig.sweep import as_overrides
from rtsim.studies.frequency_response.estimate import POINTS, estimate, excited_band, spectra
from rtsim.studies.frequency_response.model import predict
from rtsim.studies.frequency_response.response import Channel, Response
from rtsim.studies.frequency_response.wiring import CHIRP, chirp_in, element_of, find_site, total_of
from rtsim.systems import SimulationFault
from rtsim.systems.signal import Signal
from rtsim.telemetry.log.reader import Log, read_log

MAX_TICKS = 10_000_000
MAX_OUTPUTS = 12
_LEAST_SAMPLES = 256
_NO_ROTATION = {"rotate_size": 10**13, "rotate_time": 1e9, "quota": 10**14}
"""The measurement is read from one file, and a quota brings rotation with it."""
_TAIL = 0.15
_FADE = 0.05
"""The share of a record that is faded at each end, where nothing is known of its chirp."""

_log = logging.getLogger("rtsim")

File = str | os.PathLike[str]


class _Asked(Parameterized):
    amplitude = Param(ANY_UNIT, positive=True, default=None)
    low = Param("Hz", positive=True, default=None)
    high = Param("Hz", positive=True, default=None)
    duration = Param("s", positive=True, default=None)
    settle = Param("s", non_negative=True, default=None)


@dataclass(frozen=True)
class _Record:
    """What to analyse. `excitation` is the signal that owes nothing to the noise."""

    run: Run
    excitation: str
    reference: str
    rows: slice
    lead: int
    tail: int
    low: float | None
    high: float | None
    at: float
    """The time at which the model is linearised."""


def bode(
    source: File,
    input: str | None = None,
    outputs: Sequence[str] | str = (),
    *,
    amplitude: Quantity | None = None,
    low: Quantity | None = None,
    high: Quantity | None = None,
    duration: Quantity | None = None,
    settle: Quantity | None = None,
    reference: str | None = None,
    overrides: Iterable[str] = (),
    model: File | None = None,
    realtime: bool = False,
    arm: bool = False,
    log: File | None = None,
    trust: bool = False,
) -> Response:
    """Measure the frequency response of `outputs` to a chirp that is added to `input`.

    `source` is a rig file, or the log of such a measurement.

    It is the response to the input with the chirp in it, or else to `reference`: a signal, or "chirp" for that alone.
    A rig with devices runs in real time, and its real motors wait to be armed unless `arm` is given.
    Raises SimulationFault if the run ends before the chirp does.
    """
    path, outputs = Path(source), list(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs))
    overrides, asked = list(overrides), _Asked(low=low, high=high, duration=duration, settle=settle)
    reference = CHIRP if reference == "chirp" else reference
    if not 1 <= len(outputs) <= MAX_OUTPUTS:
        raise ConfigError(f"name from 1 to {MAX_OUTPUTS} signals whose response is wanted", Place(key="--signal"))
    other = load_rig(model) if model else None
    if path.suffix.lower() == ".mcap":
        if amplitude is not None or realtime or arm or log:
            raise ConfigError("a log is not run again; leave out --amplitude, --realtime, --arm and --log")
        found = read_log(path)
        chirp = chirp_in(found.info.overrides)
        record, rig = _logged(Run(found), chirp, input, asked), other or _rig_in(found, overrides, trust)
        name, input = found.info.name, chirp.get("site", input)
    else:
        if input is None or amplitude is None:
            raise ConfigError("say where the chirp goes in and how large it is; give --input and --amplitude")
        rig = load_rig(path, overrides)
        site = find_site(rig, input)
        chirp = _chirp(rig, asked, _Asked(amplitude=amplitude).value_in("amplitude", site.unit or ANY_UNIT))
        site = replace(site, unit=site.unit or unit_of(amplitude))
        overrides += as_overrides(site.keys(chirp))
        excited = read_rig(path, overrides)
        wanted = [
            _start_of(excited.program.signals),
            CHIRP,
            total_of(site.size, site.element),
            *outputs,
            *filter(None, [reference]),
        ]
        recorded = [_whole(name, excited.program.signals) for name in wanted]
        if realtime or log or rig.devices:
            run = _run_apart(excited, overrides, bool(realtime or rig.devices), arm, log)
        else:
            end = chirp["settle"] + chirp["duration"] + chirp["tail"] + 1.0
            end += sum(motor.keys.homing.timeout for motor in excited.assembly.motors if motor.keys.homing)
            run = Run(Simulator(excited.program).advance_to(end, dict.fromkeys(recorded)), excited.program.signals)
        record, name, rig = (
            _around_chirp(run, chirp | {"size": site.size, "element": site.element}),
            rig.name,
            other or rig,
        )
    response = _analysed(name, replace(record, reference=reference or record.reference), outputs)
    response.input = "the chirp" if reference == CHIRP else reference or input or record.reference
    if rig:
        for name, values in predict(rig, input or "", reference, outputs, record.at, response.frequency).items():
            response[name].model = values
    return response


def _start_of(signals: Mapping[str, Signal]) -> str:
    """The signal from whose rise the chirp counts. It waits for homing, as the controllers do."""
    return RELEASED if RELEASED in signals else ARMED


def _whole(name: str, signals: Mapping[str, Signal]) -> str:
    """The signal to record for a name, which must be that of one number."""
    whole = name if name in signals else whole_of(name)
    if whole not in signals:
        raise ConfigError(f'there is no signal "{name}"; {suggest(name, signals)}')
    element_of(name, whole, signals[whole].size, signals[whole].labels)
    return whole


def _chirp(rig: Rig, asked: _Asked, amplitude: float) -> dict[str, float]:
    rate = rig.executive.rate
    high = asked.high or min(50.0, rate / 10)
    low = asked.low or min(0.5, high / 100)
    _check_band(low, high, rate)
    duration, settle = asked.duration or max(30.0, 15 / low), 2.0 if asked.settle is None else asked.settle
    if duration < (least := max(3 / low, _LEAST_SAMPLES / rate)):
        raise ConfigError(f"is too short for {low:g} Hz; give {least:.3g} s or more", Place(key="--duration"))
    if (settle + duration * (1 + _TAIL)) * rate > MAX_TICKS:
        raise ConfigError(f"this would take over {MAX_TICKS:,} ticks; shorten --duration, or raise --low")
    times = {"duration": duration, "settle": settle, "tail": _TAIL * duration}
    return {"amplitude": amplitude, "low": low, "high": high, **times}


def _check_band(low: float, high: float, rate: float) -> None:
    if not low < high <= 0.45 * rate:
        message = f"{low:g} Hz to {high:g} Hz cannot be measured at {rate:g} Hz"
        raise ConfigError(f"{message}; give a --low under a --high of at most {0.45 * rate:g} Hz")


def whole_log(rig: Rig) -> list[str]:
    """The overrides that put every tick of every signal into one file."""
    settings = ["log.enabled=true", 'log.signals=["*"]', "log.exclude=[]", f'log.rates."*"={rig.executive.rate}']
    return settings + [f"log.{key}={most}" for key, most in _NO_ROTATION.items() if rig.log.given(key)]


def _run_apart(rig: Rig, overrides: list[str], paced: bool, arm: bool, log: File | None) -> Run:
    """Run the rig in a process of its own, with its gate, watchdog and control socket.

    It ends with the chirp, or with this process if that is killed.
    """
    if rig.real_motors and not arm:
        _log.warning("the motors are disarmed; the chirp starts once you arm them, with `rtsim ctl arm`")
    settings = [*overrides, *whole_log(rig)]
    with tempfile.TemporaryDirectory(prefix="rtsim-") as scratch:
        report_file = Path(scratch, "report.json")
        command = [sys.executable, "-m", "rtsim", "run", f"--report={report_file}", *[f"--log={log}"] * bool(log)]
        command += [*["--arm"] * arm, *["--fast"] * (not paced)]
        command += [*(f"--set={setting}" for setting in settings), "--", str(rig.path)]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, preexec_fn=end_with_parent
        ) as process:
            try:
                status = process.wait()
            finally:
                process.terminate()
                process.wait()
        report = json.loads(report_file.read_text()) if report_file.exists() else {}
    if status == 2:
        raise ConfigError("the rig did not start; mend what it reported")
    if status or not report:
        raise SimulationFault(report.get("fault") or f"the rig ended early, with status {status}")
    if paced and report["overruns"]:
        _log.warning("warning: %s ticks were late, which may show as lag or as low coherence", report["overruns"])
    return Run(report["log"])


def _around_chirp(run: Run, chirp: Mapping[str, Any]) -> _Record:
    armed = np.flatnonzero(run[_start_of(run.signals)].values)
    settle, duration, tail = (round(chirp[key] / run.step) for key in ("settle", "duration", "tail"))
    if len(armed) < settle + duration + tail - 1:
        reason = "" if len(armed) else "; it was never armed"
        raise SimulationFault(f"the run ended before the chirp had{reason}")
    lead, total = min(settle, tail), total_of(chirp["size"], chirp["element"])
    rows = slice(armed[0] + settle - lead, armed[0] + settle + duration + tail)
    return _Record(run, CHIRP, total, rows, lead, tail, chirp["low"], chirp["high"], chirp["settle"])


def _logged(run: Run, chirp: Mapping[str, Any], input: str | None, asked: _Asked) -> _Record:
    if chirp:
        if asked.duration or asked.settle is not None or input not in (None, chirp["site"]):
            raise ConfigError("this log tells where and when its chirp ran; leave out --input, --duration and --settle")
        record = _around_chirp(run, chirp)
        return replace(record, low=asked.low or record.low, high=asked.high or record.high)
    if input is None:
        raise ConfigError(
            "this log is not from `rtsim bode`; name the signal that excited the rig", Place(key="--input")
        )
    first = int(run.time.searchsorted(asked.settle or 0.0))
    count = len(run.time[first:][: round(asked.duration / run.step) if asked.duration else None])
    fade, at = round(_FADE * count), asked.settle or 0.0
    return _Record(run, input, input, slice(first, first + count), fade, fade, asked.low, asked.high, at)


def _rig_in(log: Log, overrides: list[str], trusted: bool) -> Rig | None:
    try:
        return Rig.from_snapshot(Snapshot.of_run(log.info, log.sources), overrides, trusted=trusted)
    except ConfigError as error:
        if overrides:
            raise
        _log.warning("no model is drawn: %s", str(error).splitlines()[0])
        return None


def _analysed(name: str, record: _Record, outputs: list[str]) -> Response:
    run, names = record.run, [record.excitation, record.reference, *outputs]
    for signal in names:
        _whole(signal, run.signals)
    time, columns = run.time[record.rows], np.column_stack([run[signal].values[record.rows] for signal in names])
    if not _LEAST_SAMPLES <= len(time) <= MAX_TICKS:
        message = (
            f"there are {len(time):,} samples; choose {_LEAST_SAMPLES} to {MAX_TICKS:,} with --settle and --duration"
        )
        raise ConfigError(message)
    gaps = np.flatnonzero(np.diff(time) > 1.5 * run.step)
    if len(gaps):
        row = gaps[0]
        raise ConfigError(f"samples are missing after {time[row]:g} s; measure again, or use the part before that")
    not_finite = np.argwhere(~np.isfinite(columns))
    if len(not_finite):
        row, column = not_finite[0]
        raise ConfigError(f"{names[column]} is not finite at {time[row]:g} s; choose another signal or time")
    for signal, values in zip(names[:2], columns.T, strict=False):
        if not np.ptp(values):
            raise ConfigError(f"{signal} never changes, so nothing responds to it; choose another input")
    transformed, bin_hz = spectra(columns, record.lead, record.tail), 1 / ((len(time) - 1) * run.step)
    first, last = excited_band(transformed[:, 0])
    low, high = record.low or first * bin_hz, record.high or min(max(last, first + 1) * bin_hz, 0.45 / run.step)
    _check_band(low, high, 1 / run.step)
    frequency = np.geomspace(low, high, POINTS)
    responses, coherences = estimate(transformed, frequency / bin_hz)
    coherences = np.minimum(coherences, coherences[:, :1])
    channels = {
        signal: Channel(run[signal].unit, responses[:, i] / responses[:, 0], coherences[:, i])
        for i, signal in enumerate(outputs, 1)
    }
    return Response(name, record.reference, run[record.reference].unit, frequency, channels)
