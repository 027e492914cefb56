"""Replay: a journal, run through the tick's own kernels, with no clock, no port and no supervisor.

The journal names slots of the memory that it was made in. They are translated through their names, so the program may
differ from that one, and a record can reach only what a command could have.
"""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.devices.runtime import stored
from rtsim.devices.runtime.device_set import Bank
from rtsim.executive import profile, stages
from rtsim.executive.checkpoint import Motors, new_core, restore_checkpoint
from rtsim.executive.state import Core, first_of
from rtsim.models.zero import Zero, ZeroWatch
from rtsim.native import queue
from rtsim.native.intrinsics import address_of, copy_bytes
from rtsim.native.journal import APPLIED, CHECKPOINTED, FIRST_OF_EXECUTIVE, FIRST_OF_TASKS, IDLE, TICK
from rtsim.native.kernel import kernel
from rtsim.native.queue import Record
from rtsim.native.record import Records, Words
from rtsim.params.errors import ConfigError
from rtsim.propagator.faults import injection
from rtsim.propagator.lowering.layout import HANDLE
from rtsim.propagator.machine import Floats
from rtsim.propagator.step import machine_at

if TYPE_CHECKING:
    from rtsim.devices.runtime.device import Device
    from rtsim.propagator import Program

FORMAT = 1
_DEVICE_QUEUE_BYTES = 32 << 20
_STAGING = "staging"


def _named_slots(program: Program) -> dict[str, tuple[int, int]]:
    """The first slot and the size of everything that a command can write, or that a fault can point at."""
    slots = {
        f"set {name}": (region.slot, region.form.size)
        for name in program.settable
        for region in [program.regions[name]]
    }
    for name, region in program.regions.items():
        if isinstance(system := region.found.leaf.system, Zero):  # the verb `zero` writes it, and the reading with it
            reading = f"{system.setup.encoder}.position"
            for key in program.regions.keys() & {name, reading, f"{reading}.value"}:
                slots[f"set {key}"] = program.regions[key].slot, 1
        elif isinstance(system, ZeroWatch):  # and the restarts that this has seen
            slots[f"set {name}"] = region.slot, 1
    for name, (scale, offset) in program.fault_slots.items():
        signal = program.signals[name]
        starts = {"slot": scale, "offset": offset, "row": program.row.start + signal.column}
        slots |= {f"{field} {name}": (start, signal.size) for field, start in starts.items()}
    if program.injector:
        slots[_STAGING] = program.injector.slot + injection.STAGING, injection.MOST_STAGED * injection.FAULT_SIZE
    return slots


def describe_for_replay(program: Program, devices: Sequence[Device]) -> dict[str, Any]:
    """What a log must keep beside its journal."""
    return {
        "format": FORMAT,
        "slots": _named_slots(program),
        "devices": [device.name for device in devices],
        "codecs": stored.describe_codecs(devices),
    }


@kernel
def _run_ticks(
    cores: Records[Core], mem: Floats, plan: Words, bank: Words, laps: Words, now_ns: int, on_time: bool, rows: Floats
) -> None:
    """A tick for each row."""
    machine, core = machine_at(address_of(mem), address_of(plan)), cores[0]
    for index in range(len(rows)):
        stages.run_tick(core, machine, bank, laps, now_ns, on_time)
        copy_bytes(address_of(rows[index]), address_of(mem) + 8 * core.row_slot, 8 * rows.shape[1])


class Replayer:
    """A run that is driven by a journal.

    With `rerun_python`, tasks and foreign models are computed again; otherwise their results come from the journal.
    """

    def __init__(
        self,
        program: Program,
        devices: Sequence[Device],
        motors: Motors,
        described: Mapping[str, Any],
        journal: Iterable[bytes],
        rerun_python: bool,
    ) -> None:
        if described.get("format") != FORMAT:
            raise ConfigError("its journal is missing or of another format; replay a log from this release's rtsim run")
        if (names := [device.name for device in devices]) != list(described["devices"]):
            raise ConfigError(
                f"it was made with the devices {described['devices']}, not {names}; keep them as they were"
            )
        self.program, self.machine = program, program.new_machine()
        self.left_out = 0
        """Commands that have no place in this program."""
        self._cores = new_core(program, self.machine, motors, len(devices))
        self._core = first_of(self._cores)
        self._device_records = queue.make_queue(_DEVICE_QUEUE_BYTES)
        self._bank = Bank(devices, program, self.machine, self._device_records, replay=True)
        self._in_todays_layout = self._bank.prepare_replay(described.get("codecs"))
        self._laps = np.zeros(profile.WORDS, np.int64)
        runner = program.runner(self.machine)
        self._models = None if rerun_python else runner
        if self._models:
            self._models.replay()
        elif runner:
            runner.start(paced=False)
        self._records: Iterator[Record] = (record for piece in journal for record in queue.records(piece))
        self._next = next(self._records, None)
        self._calls: deque[Record] = deque()
        self._slots: dict[str, dict[int, int]] = {kind: {} for kind in ("set", "slot", "offset", "row", _STAGING)}
        for name, (start, size) in _named_slots(program).items():
            old_start, old_size = described["slots"].get(name, (0, 0))
            if old_size == size:
                self._slots[name.partition(" ")[0]] |= {old_start + k: start + k for k in range(size)}

    @property
    def tick(self) -> int:
        return self._core.tick

    @property
    def fault(self) -> str | None:
        return self.program.message(self.machine)

    def restore(self, checkpoint: bytes) -> None:
        if any(region.form == HANDLE for region in self.program.regions.values()):
            raise ConfigError("a checkpoint cannot hold this rig's Python objects; give all of the run's files")
        restore_checkpoint(checkpoint, self.program, self._cores, self.machine, self._bank)
        while (record := self._next) is not None:
            self._next = next(self._records, None)
            if record.kind == CHECKPOINTED and record.tick == self.tick:
                return

    def run(self, count: int) -> Floats:
        """The rows of the next ticks: fewer than `count` only if the journal ends first."""
        rows, first = np.empty((count, self.program.row.stop - self.program.row.start)), self.tick
        core, (mem, _, plan), bank = self._cores[0], self.machine, self._bank.state
        while (done := self.tick - first) < count:
            if not self._calls:
                self._read_ahead()
            if self._calls:
                record = self._calls.popleft()
                if record.kind == APPLIED:
                    self._apply(record)
                elif record.kind == IDLE:
                    stages.idle(core, self.machine, bank, record.time_ns)
                else:
                    on_time = bool(record.value)
                    _run_ticks(self._cores, mem, plan, bank, self._laps, record.time_ns, on_time, rows[done : done + 1])
            elif self._bank.devices:
                return rows[:done]
            else:
                until = count if self._next is None else self._next.tick - first
                _run_ticks(self._cores, mem, plan, bank, self._laps, 0, True, rows[done:until])
        return rows

    def _read_ahead(self) -> None:
        """Take the records up to the pass after the next one, so that a pass finds all that it read."""
        passes, tick = 0, self.tick
        while (record := self._next) is not None and record.tick <= tick:
            is_pass = record.kind in (TICK, IDLE)
            if passes and is_pass:
                return
            if is_pass or record.kind == APPLIED:
                passes += is_pass
                self._calls.append(record)
            elif record.kind < FIRST_OF_EXECUTIVE:
                queue.put(self._device_records, self._in_todays_layout(record))
            elif record.kind >= FIRST_OF_TASKS and self._models:
                self._models.feed(record)
            self._next = next(self._records, None)

    def _apply(self, record: Record) -> None:
        index: int | None = record.value
        if record.source == stages.WRITE:
            index = self._slots["set"].get(record.value, self._slots[_STAGING].get(record.value))
        elif record.source == stages.INJECT:
            index = self._translate_faults(record.value)
        if index is None or len(record.payload) != 8:
            self.left_out += 1
        else:
            stages.apply(self._cores[0], self.machine, record.source, index, *struct.unpack("<d", record.payload))

    def _translate_faults(self, count: int) -> int | None:
        if not self.program.injector:
            return None
        start = self.program.injector.slot + injection.STAGING
        staged = self.machine.mem[start : start + injection.MOST_STAGED * injection.FAULT_SIZE].view(injection.FAULT)
        if 0 < count <= len(staged) and all([self._translate(fault) for fault in staged[:count]]):  # noqa: C419
            return count
        staged[:] = 0
        return None

    def _translate(self, fault: np.void) -> bool:
        kind, count, depth = fault["kind"], fault["count"], fault["depth"]
        if not all(number.is_integer() and 0 <= number <= injection.CAPACITY for number in (kind, count, depth)):
            return False
        if kind == injection.CLEAR_ALL or (kind >= injection.LINK and fault["slot"] < 0):
            return True
        if kind == injection.PARAMETER or (kind == injection.CLEAR and not fault["row"]):
            tables = {"slot": self._slots["set"]}
        else:
            tables = {field: self._slots[field] for field in ("slot", "offset", "row")}
        for field, table in tables.items():
            first, last = table.get(fault[field]), table.get(fault[field] + count - 1)
            if first is None or last != first + count - 1:
                return False
            fault[field] = first
        return bool(count and (depth or not injection.HOLD <= kind <= injection.PARAMETER))
