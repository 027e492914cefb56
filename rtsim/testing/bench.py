"""Brings up what one test needs, in order (bench, rig, controller), and takes it down in reverse."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rtsim.devices.ports import parse_port
from rtsim.devices.runtime import runtime_directory
from rtsim.params import Table, read_document
from rtsim.params.document import parse_value
from rtsim.params.errors import ConfigError
from rtsim.service.address import find_rig
from rtsim.service.client import Refused
from rtsim.testing.arrangement import ATTACH, FAST, REALTIME, Arrangement, Command, Limits
from rtsim.testing.guard import Guard
from rtsim.testing.live_rig import ESTOP, LiveRig
from rtsim.testing.lock import Locks
from rtsim.testing.process import Process, started
from rtsim.testing.quantities import lapse
from rtsim.testing.witness import Invalid, Witness

_COMPILING_S = 900.0


class Bench:
    def __init__(self, arrangement: Arrangement, limits: Limits, folder: Path, guard: Guard, locks: Locks) -> None:
        self.arrangement, self.folder, self.mode = arrangement, folder, arrangement.mode
        self.processes: dict[str, Process] = {}
        self.witnesses: dict[str, Witness] = {}
        self.live: LiveRig | None = None
        self.stopped_from_outside = False
        """Somebody other than the test pressed the emergency stop."""
        self._limits, self._guard, self._locks = limits, guard, locks
        self._stack = contextlib.ExitStack()

    @contextlib.contextmanager
    def up(self) -> Iterator[LiveRig]:
        with self._stack:
            own = self._attach() if self.mode == ATTACH else self._start()
            self._start_controller(own)
            companions = [witness for witness in self.witnesses.values() if witness is not own]
            self.live = live = LiveRig(self.mode, own, companions, self.processes.get("controller"), self._limits)
            self._stack.callback(self._tidy, live, own)
            if self.mode == ATTACH:
                for name, _, value in (override.partition("=") for override in self.arrangement.overrides):
                    live.set(name.strip(), parse_value(value))
                if not own.now["real_motors"]:
                    live.arm()
            yield live

    def _start(self) -> Witness:
        plan = self.arrangement
        assert plan.rig
        devices = _devices(plan.rig, plan.overrides)
        self._locks.take(_ports([*devices, *self._companions_devices()]))
        if self.mode == FAST and not any(device.get("lockstep") for device in devices):
            if any(device.get("role") == "host" for device in devices):
                raise ConfigError(
                    f"{plan.rig.name} talks to real or emulated devices, which do not wait for an unpaced rig; "
                    "give --rig-mode=realtime"
                )
            self.mode = REALTIME if plan.controller else FAST
        if plan.bench:
            self._start_rig("bench", plan.bench, plan.companion_overrides)
        own = self._start_rig("rig", plan.rig, plan.overrides, "--paused", *["--fast"] * (self.mode == FAST))
        if self.mode != FAST and own.now["devices"]:  # the other ends must hear from it before the test begins
            own.client.start()
        return own

    def _companions_devices(self) -> list[Table]:
        plan = self.arrangement
        rigs = [rig for rig in (plan.bench, plan.controller) if isinstance(rig, Path)]
        return [device for rig in rigs for device in _devices(rig, plan.companion_overrides)]

    def _start_rig(self, role: str, rig: Path, overrides: Sequence[str], *options: str) -> Witness:
        control, log = runtime_directory() / f"test-{os.getpid()}-{role}.sock", self.folder / f"{role}.mcap"
        words = [sys.executable, "-m", "rtsim", "daemon", str(rig), f"--control={control}", f"--log={log}", *options]
        process = self._run(role, [*words, *(f"--set={override}" for override in overrides)], Path.cwd())

        def connect() -> bool:
            with contextlib.suppress(ConfigError, ConnectionError):
                self._watch(role, control)
            return role in self.witnesses

        self._await(role, process, connect, "start", _COMPILING_S)
        witness = self.witnesses[role]

        def open_ports() -> bool:
            with contextlib.suppress(ConfigError, ConnectionError):
                witness.now = witness.client.status()
            return bool(witness.now["state"] != "starting")

        self._await(role, process, open_ports, "open its devices", self._limits.timeout)
        return witness

    def _watch(self, role: str, control: Path) -> Witness:
        witness = self.witnesses[role] = Witness(role, control, self._limits)
        self._stack.callback(witness.client.close)
        return witness

    def _run(self, role: str, words: Sequence[str], folder: Path, **environment: str) -> Process:
        starting = started(words, folder, self.folder / f"{role}.txt", self._guard, environment)
        self.processes[role] = self._stack.enter_context(starting)
        return self.processes[role]

    def _await(self, role: str, process: Process, done: Callable[[], object], what: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not done():
            if process.status is not None or time.monotonic() > deadline:
                how = f" in {lapse(timeout)}" if process.status is None else f": it {process.ending}"
                raise ConfigError(f"the {role} did not {what}{how}\n{process.output[-2000:]}".rstrip())
            time.sleep(0.02)

    def _attach(self) -> Witness:
        plan = self.arrangement
        control = (plan.control or find_rig()).resolve()
        self._locks.take([str(control), *_ports(self._companions_devices())])
        own = self._watch("rig", control)
        name, now = own.now["rig"], own.now
        if plan.rig and plan.rig.stem != name:
            raise ConfigError(
                f'this test is for {plan.rig.name}, and the daemon runs "{name}"; '
                f"deselect the test, or give --rig={plan.rig.name}={name}.toml if that stands in for it"
            )
        if now["fault"]:
            raise ConfigError(f"the daemon holds a fault ({now['fault']}); look at the bench, then `rtsim ctl reset`")
        if now["state"] == "starting" or not now["log"]:
            raise ConfigError("the daemon is waiting for its devices, or keeps no log; see `rtsim ctl status`")
        self._stack.enter_context(self._guard.watching(str(control)))
        if now["state"] == "paused":
            self._stack.callback(_quietly, own.client.pause)
        elif now["speed"] is None:
            self._stack.callback(_quietly, own.client.start)
        if now["real_motors"]:
            own.client.disarm()
        if now["speed"] is None:
            own.client.pause()
        elif now["devices"]:
            own.client.start()
        return own

    def _start_controller(self, own: Witness) -> None:
        plan, timeout = self.arrangement, self._limits.timeout
        if isinstance(plan.controller, Command):
            where = {"RTSIM_CONTROL": own.client.address, "RTSIM_RUNTIME": str(runtime_directory())}
            process = self._run("controller", plan.controller.words, plan.controller.folder, **where)
            what = f'say "{plan.ready.pattern}"'
            self._await("controller", process, lambda: plan.ready.search(process.output), what, timeout)
        elif plan.controller:
            witness = self._start_rig("controller", plan.controller, plan.companion_overrides, "--arm")

            def armed() -> bool:
                if fault := witness.look()["fault"]:
                    raise ConfigError(f"the controller faulted before the test began: {fault}")
                return bool(witness.now["armed"] or own.now["speed"] is None)

            self._await("controller", self.processes["controller"], armed, "arm", timeout)

    def _tidy(self, live: LiveRig, own: Witness) -> None:
        """A daemon is left as it was found, but disarmed. Only a fault that the test asked for is cleared."""
        if self.mode != ATTACH and not own.answers:
            return  # ending the process stops its motors
        live.make_safe()
        with contextlib.suppress(OSError, Refused, ConfigError, Invalid):
            client, fault = own.client, own.client.status()["fault"]
            if fault:
                events = own.log(own.first, own.first).events
                estops = sum(e.tick >= own.since and (e.kind, e.text) == ("command", "estop") for e in events)
                self.stopped_from_outside = estops > live.estops
            if self.mode != ATTACH:
                return
            for target in dict.fromkeys(live.injected):
                _quietly(client.inject, target, "clear")
            if live.changed:
                _quietly(client.set, live.changed)
            asked_for = live.estops if fault == ESTOP else fault and live.expected and live.expected.search(fault)
            if asked_for and not self.stopped_from_outside:
                client.reset()


def _quietly(command: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(OSError, Refused, ConfigError):
        command(*arguments)


def _devices(rig: Path, overrides: Sequence[str]) -> list[Table]:
    """As written. The rig's own process checks them, so that pytest compiles nothing."""
    if rig.suffix == ".rtsim":
        from rtsim.rig.snapshot import open_bundle

        document = open_bundle(rig).read(overrides, True, rig)[0]
    else:
        document = read_document(rig, overrides)
    tables: Any = document.get("device")
    found = tables.values() if isinstance(tables, Mapping) else ()
    return [table for table in found if isinstance(table, Table) and table.get("enabled", True)]


def _ports(devices: Sequence[Table]) -> Iterator[str]:
    for device in (device for device in devices if isinstance(device.get("port"), str)):
        try:
            address = parse_port(device["port"], False, device.folder("port"), device.place("port"))
        except ConfigError:
            yield device["port"]
        else:
            name = str(address)
            yield os.path.realpath(name) if name.startswith("/dev/") else name  # /dev/serial holds links
