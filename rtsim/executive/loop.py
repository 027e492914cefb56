"""The tick's loop from Python, on the side that runs it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from rtsim.devices.runtime.device_set import Bank, entries_of
from rtsim.devices.runtime.dispatch import BankState
from rtsim.executive import histogram, pacing, profile, tick
from rtsim.executive.checkpoint import Motors, new_core, pack_checkpoint
from rtsim.executive.handle import MAX_UNANSWERED, RunPlan, TickHandle
from rtsim.executive.scheduling import realtime
from rtsim.executive.settings import ExecutiveSettings
from rtsim.executive.state import (
    FLAG_WORDS,
    MAX_OPERATIONS,
    NEVER,
    OPERATION_BYTES,
    Agenda,
    AnnouncedState,
    Core,
    Pace,
    QueuedOperation,
    TickState,
    first_of,
    memory_of,
    shared,
    shared_records,
)
from rtsim.native import queue
from rtsim.native.children import compiling_beside
from rtsim.native.record import Bytes, Records, Words, size_of
from rtsim.propagator.isolated import isolated_copy
from rtsim.propagator.machine import Machine
from rtsim.telemetry.names import TIMING_SIGNALS
from rtsim.telemetry.ring import Ring

if TYPE_CHECKING:
    from rtsim.devices.runtime.device import Device
    from rtsim.propagator import Program

STARTING_REQUEST = 0
"""The number of a command that is queued before the run, such as the arming of `RunPlan.arm`. Others are greater."""
_RING_SECONDS = 12  # longer than the tick waits for a silent supervisor
_LEAST_RING_BYTES, _MOST_RING_BYTES = 4 << 20, 64 << 20
_JOURNAL_BYTES = 16 << 20  # about as many seconds of a few fast serial links
_WARM_UP_JOURNAL_BYTES = 4096
_SHORTEST_IDLE_NS = 1_000_000  # a paused rig need not poll faster than its devices do


def _new_state(core: Records[Core], journal: Words, width: int, pieces: Sequence[NDArray[Any]]) -> TickState:
    return TickState(
        core=core,
        pace=shared_records(1, Pace),
        agenda=shared_records(1, Agenda),
        announced=shared_records(1, AnnouncedState),
        schedule=shared_records(2 * MAX_OPERATIONS, QueuedOperation),
        flags=shared(FLAG_WORDS),
        commands=queue.make_queue(2 * MAX_OPERATIONS * OPERATION_BYTES),
        replies=queue.make_queue((1 << 20) + MAX_UNANSWERED * 8 * width),
        journal=journal,
        inbox=shared((queue.HEADER_BYTES + MAX_OPERATIONS * OPERATION_BYTES) // 8),
        timespec=shared(2),
        payload=shared(1, np.float64),
        row=shared(width, np.float64),
        lateness=shared(histogram.WORDS),
        work=shared(histogram.WORDS),
        laps=shared(profile.WORDS),
        pieces=np.array([(piece.ctypes.data, piece.nbytes) for piece in pieces], np.int64).reshape(-1),
        checkpoint=shared(sum(piece.nbytes for piece in pieces) // 8 + 1),
    )


class TickLoop:
    """A compiled loop with all of its memory, ready to run.

    It is made before the fork. `state` is shared, and other threads and processes reach it through `handle`. `machine`
    and `bank` are private memory: after the fork the supervisor's are stale copies, as they were before tick 0.
    """

    def __init__(
        self, program: Program, devices: Sequence[Device], settings: ExecutiveSettings, motors: Motors, plan: RunPlan
    ) -> None:
        self.program, self.settings, self._motors = program, settings, motors
        self.machine = program.new_machine()
        width = program.row.stop - program.row.start + len(TIMING_SIGNALS)
        ring_bytes = min(max(8 * width * _RING_SECONDS * settings.rate, _LEAST_RING_BYTES), _MOST_RING_BYTES)
        self._ring = Ring(width, int(ring_bytes // (8 * width + 16)))
        journal, cores = queue.make_queue(_JOURNAL_BYTES), new_core(program, self.machine, motors, len(devices))
        with compiling_beside(entry.compile for entry in dict.fromkeys(entries_of(devices)) if not entry.is_cached()):
            # The arguments' types are the same for every rig, and a bank's is that of any words.
            examples = _new_state(cores, journal, width, ()), self.machine, journal, self._ring.state, NEVER
            cast(Any, tick.run).compile(tuple(map(numba.typeof, examples)))
        self.bank = Bank(devices, program, self.machine, journal, paced=not plan.fast)
        self.state = _new_state(cores, journal, width, [memory_of(cores), self.machine.mem, *self.bank.blocks])
        self.pace = first_of(self.state.pace)
        self.handle = TickHandle(self.state, self._ring, settings, self._pack_checkpoint)
        self._set_up_pace(plan)
        self._follow_plan(plan)

    def _set_up_pace(self, plan: RunPlan) -> None:
        pace, settings = self.pace, self.settings
        pace.period_ns = 0.0 if plan.fast else settings.step_ns / settings.speed
        pace.idle_ns = min(max(settings.step_ns, _SHORTEST_IDLE_NS), tick.LONGEST_WAIT_NS)
        pace.spin_adapts = settings.spin is None
        pace.spin_ns = pacing.FIRST_SPIN_NS if settings.spin is None else round(settings.spin * 1e9)
        pace.skips = settings.overrun == "skip"
        pace.max_overruns = _given(settings.max_overruns, 0 if settings.overrun == "stop" else NEVER)
        pace.max_consecutive_overruns = _given(settings.max_consecutive_overruns, NEVER)
        pace.max_consecutive_overruns_driving = _given(settings.max_consecutive_overruns, math.ceil(settings.rate))
        pace.max_lateness_ns = round(settings.max_lateness * 1e9) if settings.max_lateness else NEVER
        pace.max_catch_up_ns = round(settings.max_catch_up * 1e9)
        pace.starts_slowly = self.program.has_foreign_code

    def _follow_plan(self, plan: RunPlan) -> None:
        state = self.state
        core, agenda, announced = first_of(state.core), first_of(state.agenda), first_of(state.announced)
        core.paused = plan.paused
        announced.armed, announced.paused = core.armed, core.paused
        agenda.end_tick = NEVER if plan.ticks is None else plan.ticks
        agenda.pause_tick, agenda.end_on_fault = NEVER, plan.end_on_fault
        agenda.ticks_after_fault = plan.ticks_after_fault
        if plan.profile:
            state.laps[profile.ON] = 1
            self.bank.profile()
        self.handle.submit(STARTING_REQUEST, [])  # so that the queue's kernels are loaded before the fork
        queue.drain(state.commands)
        if plan.arm and core.real_motors:
            self.handle.submit(STARTING_REQUEST, [self.handle.arming(wait=True, refusal_is_fault=True)])

    def _pack_checkpoint(self, pieces: Bytes) -> tuple[int, bytes]:
        """Runs in the supervisor, and so uses only the sizes and layouts of the private memory."""
        sizes = memory_of(self.state.core).nbytes, self.machine.mem.nbytes, sum(b.nbytes for b in self.bank.blocks)
        core, mem, devices, _ = np.split(pieces, np.cumsum(sizes))
        cores = cast(Records[Core], core.view(np.dtype(Core)))
        return pack_checkpoint(self.program, cores, mem.view(np.float64), self.bank.pack(devices.tobytes()))

    def warm_up(self) -> None:
        """Run one tick on copies, with no devices, and drop the result. Call it on the tick's thread, before `run`.

        Tick 0 then finds the stack's pages mapped, and its code in this core's caches.
        """
        if machine := isolated_copy(self.program, self.machine):
            cores = new_core(self.program, machine, self._motors, device_count=0)
            state = _new_state(cores, queue.make_queue(_WARM_UP_JOURNAL_BYTES), len(self.state.row), ())
            first_of(state.pace).period_ns, first_of(state.agenda).end_tick = self.settings.step_ns, NEVER
            first_of(state.agenda).pause_tick = NEVER
            no_devices, ring = np.zeros(size_of(BankState) // 8, np.int64), Ring(len(state.row), 1)
            tick.run(state, machine, no_devices, ring.state, 1)

    def run(self, passes: int = NEVER) -> bool:
        """Run on this thread, without the GIL, for at most `passes` passes. Returns whether the run is over."""
        return tick.run(self.state, self.machine, self.bank.state, self._ring.state, passes)

    def copy_machine(self) -> Machine:
        """A copy of the machine's numbers as they are in this process, which cannot be run."""
        return self.machine._replace(mem=self.machine.mem.copy())

    def release(self) -> None:
        """Free the models of a loop that will not run again."""
        self.program.release(self.machine)

    @contextlib.contextmanager
    def python_models(self) -> Iterator[None]:
        """Run the tasks and the models that are not compiled, for as long as the tick runs."""
        models = self.program.runner(self.machine)
        if models:
            models.start(self.state.journal, paced=self.handle.paced)
        try:
            yield
        finally:
            if models:
                models.stop(timeout=1.0)

    @contextlib.contextmanager
    def real_time(self, grant: realtime.Grant) -> Iterator[None]:
        """Ready the memory and the cores, for as long as the tick runs."""
        private = [self.machine.mem, self.machine.plan, *self.bank.buffers]
        queues = [self.state.journal, self._ring.state]
        others = [np.asarray(array) for array in self.state if array is not self.state.journal]
        realtime.touch(private, write=True)
        realtime.touch([*others, *queues], write=False)
        realtime.map_c_libraries()
        if self.settings.lock_memory and self.handle.paced:
            realtime.lock_memory(grant, [*private, *others], queues)
        keeps_awake = self.settings.keep_awake and self.handle.paced
        with realtime.keeping_awake(grant) if keeps_awake else contextlib.nullcontext():
            yield


def _given(value: int | None, default: int) -> int:
    return default if value is None else value
