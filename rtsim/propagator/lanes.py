"""Steps several runs of one program at once, one in each SIMD lane. Each gets the very bits that it would alone.

A batch is a machine like any other, so the same kernels step it. Its `mem` has one header and one set of clocks, and
between them each of the program's slots LANES times over. Its plan has the slots and sizes to match, and functions that
were compiled for lanes. Each run keeps a machine of its own too, for its injected faults and its message.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rtsim.compiler import NotInLanes
from rtsim.compiler.machine_code import compile_for_batch
from rtsim.compiler.schedule import LANES as LANES
from rtsim.native.intrinsics import view
from rtsim.native.kernel import CFunction
from rtsim.native.record import array, record, record_at, record_in, size_of
from rtsim.propagator import machine as k
from rtsim.propagator import step
from rtsim.propagator.faults import injection
from rtsim.propagator.machine import Floats, Machine, MachineHeader, Plan, PlannedCall, Words, plan_of, rows_of
from rtsim.propagator.program import Program
from rtsim.propagator.simulator import STRETCH, Recording, recorded_columns
from rtsim.systems.context import SimulationFault

_LATCHES = (k.VALUES + k.MOST_VALUES - k.STATUS) * LANES  # the words of all lanes' latched stops or faults

Calls = list[tuple[int, int, int]]
"""A table of PlannedCall."""


@record
class BatchHeader:
    """The start of a batch's `mem`."""

    shared: MachineHeader  # the time of all lanes, and the gravest status of any
    own_mem: Words = array(np.int64, LANES)  # the address of each run's own machine; 0 for an idle lane
    own_plan: int  # the address of the plan that those share
    raw_row_plan: int  # the address of `_Plans.raw_row`
    latches: Floats = array(np.float64, _LATCHES)  # scratch for `_raw_row`


_FIRST = -(-size_of(BatchHeader) // (8 * LANES)) * LANES
"""The word of a batch's `mem` at which the lanes start."""


class _Plans(NamedTuple):
    own: Words
    """The program's own."""
    batch: Words
    raw_row: Words
    """As the batch's, but its row has every signal and no faults."""


class Lanes:
    """A program, compiled again for lanes that record the signals `names`.

    Making one raises NotInLanes if the program's runs cannot step together.
    """

    def __init__(self, program: Program, names: Iterable[str]) -> None:
        if program.lane_functions is None:
            raise NotInLanes("its runs take steps of their own, or call code that was not traced")
        self._program, alone = program, program.new_machine()
        self._slots, self._columns = recorded_columns(program, names)
        functions = {str(number): stores for number, stores in enumerate(program.lane_functions)}
        name_at = {program.code.address(name): name for name in functions}
        row_calls = [call for call in _calls(alone, "row_calls") if call[1] in (k.EVALUATE, *name_at)]
        row = name_at[row_calls[-1][1]]
        unread = {row: set(range(program.row.start, program.row.stop)).difference(self._slots.tolist())}
        self._code = code = compile_for_batch(functions | {"raw row": functions[row]}, LANES, _FIRST, k.TIME, unread)

        addresses = {address: code.address(name) for address, name in name_at.items()}
        if program.injector:
            addresses[injection.INJECT.address] = _INJECT.address
        batch = _widened_plan(alone, addresses)
        row_calls[-1] = (k.ALWAYS, code.address("raw row"), 0)
        self._plans = _Plans(alone.plan, batch, _with_tables(batch, {"row_calls": row_calls}))

    def run(self, starts: Sequence[Floats], until_ns: int) -> list[Recording | SimulationFault]:
        """What `Simulator.advance_to` would return or raise for each of up to LANES runs.

        A start is the `mem` of a machine that has not yet stepped, and is used up.
        """
        batch, step_ns = _Batch(self._plans, starts), self._program.step_ns
        (mem, words, plan), count = batch.machine, 0
        wanted = (_FIRST + self._slots * LANES + np.arange(LANES)[:, None]).reshape(-1)
        rows = np.empty(((until_ns - int(words[k.NOW])) // step_ns + 1, 1 + len(wanted)))
        results: dict[int, Recording | SimulationFault] = {}
        while batch.running:
            end = min(until_ns, (int(words[k.NOW]) // step_ns + STRETCH) * step_ns)
            count += step.advance(mem, plan, end, wanted, rows[count:])
            for lane, machine in batch.take_ended(until_ns).items():
                if machine.mem[k.STATUS] >= k.FAULT:
                    results[lane] = SimulationFault(self._program.message(machine))
                else:
                    own = np.hsplit(rows[:count, 1:], LANES)[lane]
                    results[lane] = Recording(np.hstack([rows[:count, :1], own]), self._columns)
        return [results[lane] for lane in range(len(starts))]


class _Batch:
    """A machine with a run in each lane."""

    def __init__(self, plans: _Plans, starts: Sequence[Floats]) -> None:
        wide, own = record_in(plans.batch, Plan), record_in(plans.own, Plan)
        mem = k.new_memory(wide.mem_size)
        mem[: k.HEADER] = starts[0][: k.HEADER]
        mem[wide.due_slot :] = starts[0][own.due_slot : own.due_slot + own.clocks.count]
        self.machine, self._header = Machine(mem, mem.view(np.int64), plans.batch), record_in(mem, BatchHeader)
        self._lanes = mem[_FIRST : wide.due_slot].reshape(-1, LANES)
        block = own.injector_slot or own.mem_size
        self._used = np.r_[:block, block + injection.BLOCK_SIZE : own.mem_size]
        """The slots that have lanes: all but the injector's block."""
        own_plan = _with_tables(plans.own, {"row_calls": [(k.ALWAYS, _RAW_ROW.address, mem.ctypes.data)]})
        self._header.own_plan, self._header.raw_row_plan = own_plan.ctypes.data, plans.raw_row.ctypes.data
        self.running = {lane: Machine(start, start.view(np.int64), own_plan) for lane, start in enumerate(starts)}
        """The own machine of each run that has not ended, by its lane."""
        for lane, start in enumerate(starts):
            self._lanes[self._used, lane] = start[self._used]
        self._fill_idle_lanes()

    def take_ended(self, until_ns: int) -> dict[int, Machine]:
        """The runs that have just ended, back in their own machines. The rest can then go on."""
        shared, ended = self._header.shared, {}
        # An orderly stop that comes while integrating ends a run only once the new time has been observed.
        observed = shared.stage != k.ARRIVED
        ending, is_time = k.STOPPED if observed else k.FAULT, observed and shared.now_ns >= until_ns
        for lane in list(self.running):
            if is_time or self._lanes[k.STATUS, lane] >= ending:
                ended[lane] = self.running.pop(lane)
                ended[lane].mem[self._used] = self._lanes[self._used, lane]
        shared.status = k.RUNNING
        self._fill_idle_lanes()
        return ended

    def _fill_idle_lanes(self) -> None:
        """Have each idle lane copy a run that goes on, so that it neither diverges nor takes branches of its own."""
        for lane in range(LANES):
            self._header.own_mem[lane] = self.running[lane].mem.ctypes.data if lane in self.running else 0
            if self.running and lane not in self.running:
                self._lanes[self._used, lane] = self._lanes[self._used, min(self.running)]


def _calls(machine: Machine, table: str) -> Calls:
    rows = rows_of(machine, getattr(plan_of(machine), table), PlannedCall)
    return [(call.clock, call.function, call.argument) for call in rows]


def _with_tables(plan: Words, tables: Mapping[str, Calls]) -> Words:
    """A copy of a plan, in which these tables of calls are replaced."""
    parts = [plan.copy()]
    new = record_in(parts[0], Plan)
    for name, calls in tables.items():
        setattr(new, name, (new.plan_size, len(calls)))
        parts.append(np.array(calls, PlannedCall).view(np.int64))
        new.plan_size += len(parts[-1])
    return np.concatenate(parts)


def _widened_plan(alone: Machine, addresses: Mapping[int, int]) -> Words:
    """A batch's plan, from that of one run. `addresses` maps each of its functions to the one for lanes."""
    tables = {}
    for name in ("start_calls", "observe_calls", "act_calls", "row_calls", "finish_calls"):
        calls = [(clock, old and addresses[old], argument) for clock, old, argument in _calls(alone, name)]
        tables[name] = [*calls, (k.ALWAYS, _GATHER_STATUS.address, 0)]
    tables["finish_calls"].insert(0, (k.ALWAYS, _FIND_DIVERGED.address, 0))
    words = _with_tables(alone.plan, tables)
    plan, own = record_in(words, Plan), plan_of(alone)
    for name in ("derivative", "before_derivative", "after_derivative", "position_rate", "projection"):
        if old := getattr(own, name):
            setattr(plan, name, addresses[old])
    for name in ("state_slot", "rate_slot", "work_slot"):
        setattr(plan, name, _FIRST + getattr(own, name) * LANES)
    plan.state_size, plan.position_count = own.state_size * LANES, own.position_count * LANES
    plan.due_slot = _FIRST + own.mem_size * LANES
    plan.mem_size = plan.due_slot + own.clocks.count
    return words


def _inject(mem: int, plan_address: int, call: int) -> int:
    """Apply each run's faults to its lane."""
    batch, block = record_at(mem, BatchHeader), k.plan_at(plan_address).injector_slot
    for lane in range(LANES):
        own, own_plan = batch.own_mem[lane], batch.own_plan
        if own and batch.shared.now_ns >= k.machine_at(own, own_plan).mem[block + injection.NEXT_NS]:
            k.header_at(own).now_ns, k.header_at(own).time = batch.shared.now_ns, batch.shared.time
            lanes = view(mem + 8 * _FIRST, k.plan_at(own_plan).mem_size * LANES, np.float64)
            injection.apply(own, own_plan, lanes[lane::LANES], call)
    return 0


def _gather_status(mem: int, plan_address: int, argument: int) -> int:
    """Latch any lane's stop or fault in the batch, so that `step.advance` returns where it would for that run alone."""
    header, statuses = k.header_at(mem), view(mem + 8 * (_FIRST + k.STATUS * LANES), LANES, np.float64)
    for lane in range(LANES):
        header.status = max(header.status, statuses[lane])
    return 0


def _find_diverged(mem: int, plan_address: int, argument: int) -> int:
    """If the step has just found the batch's state not finite, latch that in each lane whose state is not."""
    header, plan = k.header_at(mem), k.plan_at(plan_address)
    if header.status == k.DIVERGED:
        words = view(mem, plan.mem_size, np.float64)
        for index in range(plan.state_size):
            if not np.isfinite(words[plan.state_slot + index]):
                lane = words[_FIRST + index % LANES :: LANES]
                if lane[k.STATUS] < k.FAULT:
                    lane[k.SITE], lane[k.VALUES] = k.NOT_FINITE, header.time
                lane[k.STATUS] = k.DIVERGED
    return 0


def _raw_row(own: int, own_plan: int, mem: int) -> int:
    """Write the row for a fault that remembers values, as a run's own plan does in place of its row.

    Every lane is evaluated, but the others would not be alone, so they must latch nothing.
    """
    batch, latches = record_at(mem, BatchHeader), view(mem + 8 * (_FIRST + k.STATUS * LANES), _LATCHES, np.float64)
    for index in range(_LATCHES):
        batch.latches[index] = latches[index]
    step.run_calls(mem, batch.raw_row_plan, k.plan_at(batch.raw_row_plan).row_calls)
    for index in range(_LATCHES):
        if batch.own_mem[index % LANES] != own:
            latches[index] = batch.latches[index]
    return 0


_INJECT, _RAW_ROW = CFunction(_inject), CFunction(_raw_row)
_GATHER_STATUS, _FIND_DIVERGED = CFunction(_gather_status), CFunction(_find_diverged)
