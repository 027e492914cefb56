"""A campaign: a rig, its cases and their checks. It travels to a worker as plain data, with all of the rig's files."""

from __future__ import annotations

import contextlib
import inspect
import json
import logging
import marshal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from rtsim.checks.check import Check
from rtsim.checks.run import Run
from rtsim.compiler import NotInLanes
from rtsim.params.errors import ConfigError, Place, suggest
from rtsim.propagator import Simulator
from rtsim.propagator.lanes import LANES, Lanes
from rtsim.propagator.simulator import Recording
from rtsim.rig import Rig
from rtsim.rig.snapshot import Snapshot
from rtsim.studies.campaign.case_setup import CaseSetup, SetupPlan, refuse_real_devices
from rtsim.studies.campaign.cases import Case, Cases
from rtsim.studies.campaign.judging import ERROR, FAULT, MAX_RECORDED_VALUES, CaseJudge, Function, Outcome
from rtsim.support import cache
from rtsim.systems import SimulationFault
from rtsim.systems.loading import files_of, load_module
from rtsim.telemetry.log.recorder import Recorder, check_log_path
from rtsim.telemetry.rows import Rows
from rtsim.telemetry.settings import LogSettings
from rtsim.telemetry.transitions import Transitions
from rtsim.version import __version__

_LOG_STRETCH = 4096
TICKS_BEFORE_LANES = 25_000
"""A rig is compiled for lanes once its cases have taken this many ticks, which cost about as much as that does."""


@dataclass(frozen=True)
class WorkerBrief:
    """A campaign as plain data, with all that a worker needs to run its cases."""

    snapshot: Snapshot
    plan: SetupPlan
    function: Function | None
    version: str = __version__


@dataclass
class _RigInUse:
    """The rig of the latest case, which the next are likely to share."""

    rig: Rig
    variant: str
    recorded: list[str]
    cases_run: int = 0

    @cached_property
    def lanes(self) -> Lanes | None:
        with contextlib.suppress(NotInLanes):
            return Lanes(self.rig.program, self.recorded)
        return None


class Campaign:
    """A rig with its cases and their checks.

    `function` replaces the check function that the rig file names. With no `plan`, everything is validated and a plan
    is made.
    """

    def __init__(self, rig: Rig, function: Function | None = None, plan: SetupPlan | None = None) -> None:
        self.rig, self._given, settings = rig, function, rig.sweep
        refuse_real_devices(rig)
        if settings.duration is None:
            message = "is missing; give the time of a case in a [sweep] table, or with --duration"
            raise ConfigError(message, Place(str(rig.path), key="sweep.duration"))
        self._files: dict[str, bytes] = {}
        self._end_s = round(settings.duration * 1e9 / rig.executive.step_ns) * rig.executive.step_ns / 1e9
        self.cases = Cases(settings, rig.executive.seed)
        self.setup = CaseSetup(rig, self.cases, plan)
        self._case_judge = CaseJudge(settings, function or self._load_function())
        self._in_use: _RigInUse | None = None
        self.units = {} if plan else self._case_judge.rehearse(self._first_rig().program, self.cases[0])
        """For each declared check: its figure's SI unit, and the unit to plot it in."""

    @classmethod
    def of_job(cls, job: WorkerBrief) -> Campaign:
        if job.version != __version__:
            raise ConfigError(f"a worker has rtsim {__version__}, and this is {job.version}; install the same on all")
        return cls(Rig.from_snapshot(job.snapshot, trusted=True), job.function, job.plan)

    def _first_rig(self) -> Rig:
        try:
            return self.setup.set_up(self.cases[0])[0]
        except ConfigError:  # an unlucky draw, which is that case's result
            return self.rig

    def _load_function(self) -> Function | None:
        settings, place = self.rig.sweep, self.rig.sweep.place("function")
        if settings.function is None:
            return None
        source, _, name = settings.function.rpartition(":")
        if not source:
            raise ConfigError('names no function; write it as "checks.py:judge"', place)
        module = load_module(source, self.rig.document["sweep"].folder("function"), place)
        functions = {key: value for key, value in vars(module).items() if inspect.isfunction(value)}
        if name not in functions:
            raise ConfigError(f'{source} has no function "{name}"; {suggest(name, functions)}', place)
        self._files = {str(path): path.read_bytes() for path in files_of(module)}
        return functions[name]

    def job(self) -> WorkerBrief:
        snapshot = self.rig.snapshot()
        files = snapshot.files | self._files | {str(path): data for path, data in self.setup.sources.items()}
        overrides = (*snapshot.overrides, *self.setup.overrides())
        return WorkerBrief(replace(snapshot, files=files, overrides=overrides), self.setup.plan, self._given)

    def identity(self) -> str:
        """A digest of all that a case's result depends on. It leaves out folders and the number of samples."""
        snapshot = self.job().snapshot
        overrides = [text for text in snapshot.overrides if text.partition("=")[0].strip() != "sweep.samples"]
        return cache.digest(__version__, json.dumps(overrides), *snapshot.files.values(), _fingerprint(self._given))

    def warn(self) -> None:
        log = logging.getLogger("rtsim")
        for warning in self.rig.warnings:
            log.warning("warning: %s", warning)
        for device in self.rig.devices:
            log.warning("warning: a campaign opens no link, so nothing commands device.%s", device.name)
        if structural := self.setup.plan.structural:
            log.info("each value of %s makes another rig, which may have to be compiled", ", ".join(structural))

    def run(self, number: int, checks: list[Check] | None = None) -> Outcome:
        """Step one case alone, and judge it."""
        case = self.cases[number]
        try:
            rig, simulator = self.setup.set_up(case)
            used = self._in_use
            if used is None or used.rig is not rig:
                self._in_use = used = _RigInUse(rig, self.setup.variant(case), self._case_judge.signals(rig.program))
            used.cases_run += 1
            recording = simulator.advance_to(self._end_s, used.recorded)
        except (SimulationFault, ConfigError) as error:
            return _unjudged(number, error)
        return self._judge(case, rig, recording, checks)

    def step_together(self, numbers: Sequence[int]) -> dict[int, Callable[[], Outcome]]:
        """Step the first few of these cases in SIMD lanes, if they can be and it pays.

        Returns a function for each case that it took, which gives the same outcome as `run`.
        """
        used = self._in_use
        if used is None or not self._suits_lanes(used):
            return {}
        upcoming = (self.cases[number] for number in numbers[:LANES])
        cases = list(takewhile(lambda case: self.setup.variant(case) == used.variant, upcoming))
        if len(cases) < 2 or not (lanes := used.lanes):
            return {}
        endings: dict[int, Callable[[], Outcome]] = {case.number: partial(self.run, case.number) for case in cases}
        ready, starts = [], []
        for case in cases:
            with contextlib.suppress(ConfigError):  # which `run` will report
                rig, simulator = self.setup.set_up(case)
                if rig is used.rig:
                    ready.append(case)
                    starts.append(simulator.machine.mem.copy())
        results = lanes.run(starts, round(self._end_s * 1e9)) if starts else []
        for case, result in zip(ready, results, strict=True):
            if isinstance(result, SimulationFault):
                endings[case.number] = partial(_unjudged, case.number, result)
            else:
                endings[case.number] = partial(self._judge, case, used.rig, result)
        return endings

    def _suits_lanes(self, used: _RigInUse) -> bool:
        """Whether a second compile is likely to pay, and the lanes' recordings fit in memory."""
        program = used.rig.program
        ticks: int = round(self._end_s * 1e9 / program.step_ns)
        width = 1 + sum(program.signals[name].size for name in used.recorded)
        return used.cases_run * ticks >= TICKS_BEFORE_LANES and LANES * ticks * width <= MAX_RECORDED_VALUES

    def _judge(self, case: Case, rig: Rig, recording: Recording, checks: list[Check] | None = None) -> Outcome:
        try:
            return self._case_judge.judge(Run(recording, rig.program.signals, checks=checks), case)
        except ConfigError as error:
            return _unjudged(case.number, error)

    def write_log(self, number: int, path: Path) -> None:
        """Every signal of one case, up to its end or its fault."""
        case = self.cases[number]
        check_log_path(LogSettings(), path)
        rig, simulator = self.setup.set_up(case)
        step_ns, fault = rig.program.step_ns, None
        try:  # a fault loses the rows of its stretch, so find its tick first
            simulator.advance_to(self._end_s)
        except SimulationFault as error:
            fault = str(error)
        last = round(simulator.time * 1e9 / step_ns)
        rig, simulator = self.setup.set_up(case)
        info = replace(rig.info(), rig_file=None, seed=self.setup.seed(case))
        recorder = Recorder(LogSettings(tags=rig.log.tags), replace(info, extra=info.extra | {"case": number}), path)
        transitions = Transitions(info.signals, recorder.event)
        try:
            for key, value in case.values.items():
                recorder.event(0, "case", f"{key} = {value}")
            whole = max(last - 1, 0) if fault else last
            for first in range(0, whole, _LOG_STRETCH):
                _record(simulator, recorder, transitions, first, min(first + _LOG_STRETCH, whole))
            if fault:
                for tick in range(whole, last + 1):
                    if not _record(simulator, recorder, transitions, tick, tick + 1):
                        break
                recorder.event(last, "fault", fault)
        finally:
            recorder.close()


def _unjudged(number: int, error: SimulationFault | ConfigError) -> Outcome:
    if isinstance(error, SimulationFault):
        return Outcome(number, FAULT, str(error))
    # With no file's name, which differs from worker to worker.
    texts = (": ".join(filter(None, (problem.place.key, problem.message))) for problem in error.problems)
    return Outcome(number, ERROR, "\n".join(texts))


def _record(simulator: Simulator, recorder: Recorder, transitions: Transitions, first: int, end: int) -> bool:
    """False at a fault, which must be in the first tick."""
    program, whole = simulator.program, True
    try:
        recording = simulator.advance_to(end * program.step_ns / 1e9, record=True)
        rows = np.empty((len(recording.time), program.row.stop - program.row.start))
        for name, signal in program.signals.items():
            rows[:, signal.columns] = recording[name].reshape(len(rows), signal.size)
    except SimulationFault:
        rows, whole = simulator.machine.mem[program.row].copy()[None], False
    ticks = first + np.arange(len(rows))
    while recorder.backlogged:
        time.sleep(0.005)
    stretch = Rows(ticks, ticks * program.step_ns, rows)
    transitions.take(stretch)
    recorder.write(stretch)
    return whole


def _fingerprint(function: Function | None) -> str | bytes:
    """A function's text, and the plain values that it holds. The functions that it calls are left out."""
    if not inspect.isfunction(function):
        return repr(function)
    found = inspect.getclosurevars(function)
    held = {**found.nonlocals, **found.globals, "": function.__defaults__}
    plain = repr({name: value for name, value in sorted(held.items()) if isinstance(value, str | float | int | tuple)})
    try:
        return inspect.getsource(function) + plain
    except OSError:
        return marshal.dumps((function.__code__.co_code, function.__code__.co_consts, plain), 2)
