"""The step, as kernels. `Simulator` and the executive call the same ones, in this order:

    observe    before_step hooks, samples, publishes
    act        unrestricted updates, discrete updates, holds
    write_row  every signal, into `Program.row` (optional)
    integrate  on to the next tick, through any events in between; after_step hooks

They go on working after a stop or a fault, which stays latched. Only divergence freezes the continuous state.
"""

from __future__ import annotations

import numpy as np

from rtsim.native.intrinsics import address_of, call, view
from rtsim.native.kernel import kernel
from rtsim.native.record import record_at, records_at
from rtsim.propagator import machine as k
from rtsim.propagator.machine import (
    DIVERGED,
    FAULT,
    RUNNING,
    STOPPED,
    ClockRow,
    Floats,
    Machine,
    MachineHeader,
    Plan,
    PlannedCall,
    PlanTable,
    Words,
    header_at,
    machine_at,
    plan_at,
)
from rtsim.propagator.native_calls import prepare_checkpoint
from rtsim.propagator.tasks.exchange import tasks_ready

__all__ = [
    "DIVERGED", "FAULT", "RUNNING", "STOPPED", "Machine", "act", "clear_status", "integrate", "machine_at", "observe",
    "prepare_checkpoint", "status", "tasks_ready", "time_ns", "write_row",
]  # fmt: skip


@kernel
def _header(m: Machine) -> MachineHeader:
    return header_at(address_of(m.mem))


@kernel
def _plan(m: Machine) -> Plan:
    return plan_at(address_of(m.plan))


@kernel
def time_ns(m: Machine) -> int:
    """The simulated time."""
    return _header(m).now_ns


@kernel
def status(m: Machine) -> int:
    """RUNNING, STOPPED (an orderly end), FAULT or DIVERGED. `Program.message` says why."""
    return int(max(_header(m).status, _header(m).python_status))


@kernel
def clear_status(m: Machine) -> None:
    """Forget the latched stop or fault."""
    _header(m).status = RUNNING
    _header(m).python_status = RUNNING


@kernel
def run_calls(mem: int, plan_address: int, calls: PlanTable) -> None:
    """Make those of a table's calls whose clocks are due."""
    plan = plan_at(plan_address)
    now, due = header_at(mem).now_ns, view(mem + 8 * plan.due_slot, plan.clocks.count, np.int64)
    rows = records_at(plan_address + 8 * calls.start, calls.count, PlannedCall)
    just_evaluated = False
    for index in range(len(rows)):
        planned = rows[index]
        if planned.clock != k.ALWAYS and due[planned.clock] != now:
            continue
        if planned.function != k.EVALUATE:
            call(planned.function, (mem, plan_address, planned.argument))
            just_evaluated = False
        elif not just_evaluated:
            call(plan.derivative, (mem,))
            just_evaluated = True


@kernel
def _run(m: Machine, calls: PlanTable) -> None:
    run_calls(address_of(m.mem), address_of(m.plan), calls)


@kernel
def _advance_clocks(m: Machine, starting: bool) -> int:
    """Move on the clocks that have struck, and return when the first is next due.

    When `starting`, none has struck yet, and those that the models time take their first times.
    """
    plan, now, first = _plan(m), time_ns(m), k.NEVER
    due = view(address_of(m.mem) + 8 * plan.due_slot, plan.clocks.count, np.int64)
    clocks = records_at(address_of(m.plan) + 8 * plan.clocks.start, plan.clocks.count, ClockRow)
    for index in range(len(clocks)):
        clock, struck = clocks[index], due[index] == now and not starting
        if clock.given_slot and (starting or struck):
            wanted = m.mem[clock.given_slot] * 1e9 + 0.5
            earliest = now if starting else now + 1
            due[index] = max(int(wanted), earliest) if now <= wanted < k.NEVER else k.NEVER
        elif struck:
            due[index] = now + clock.period_ns if clock.period_ns else k.NEVER
        first = min(first, due[index])
    return first


@kernel
def observe(m: Machine) -> None:
    """Take the samples and run the publishes that are due. The first call initialises the models."""
    header, plan = _header(m), _plan(m)
    if not header.started:
        header.started = 1
        _run(m, plan.start_calls)
        _advance_clocks(m, True)
    _run(m, plan.observe_calls)
    header.stage = k.OBSERVED
    header.rate_is_fresh = 0


@kernel
def act(m: Machine) -> None:
    """Run the updates that are due, exchange with the tasks, and then run the holds."""
    _run(m, _plan(m).act_calls)
    _header(m).stage = k.ACTED
    _header(m).rate_is_fresh = 0


@kernel
def write_row(m: Machine) -> None:
    """Compute every signal into the row.

    Where the row needs the derivative, `integrate` reuses it, so write nothing that the derivative reads in between.
    """
    calls = _plan(m).row_calls
    _run(m, calls)
    first = record_at(address_of(m.plan) + 8 * calls.start, PlannedCall)
    _header(m).rate_is_fresh = first.function == k.EVALUATE


@kernel
def _integrate_to_next_event(m: Machine, limit_ns: int) -> None:
    """Integrate to the next event, or to `limit_ns` if that comes first."""
    header, plan = _header(m), _plan(m)
    end = min(_advance_clocks(m, False), limit_ns)
    if header.status != DIVERGED:
        end = call(plan.locator or plan.stepper, (address_of(m.mem), address_of(m.plan), header.now_ns, end))
        state, is_finite = view(address_of(m.mem) + 8 * plan.state_slot, plan.state_size, np.float64), True
        for index in range(len(state)):  # With no early exit, this is a vector loop.
            is_finite &= abs(state[index]) < np.inf
        if not is_finite:
            if header.status < FAULT:
                header.site = k.NOT_FINITE
                header.values[0] = end / 1e9
            header.status = DIVERGED
    header.now_ns = end
    header.time = end / 1e9
    header.stage = k.ARRIVED
    header.rate_is_fresh = 0
    _run(m, plan.finish_calls)


@kernel
def integrate(m: Machine) -> None:
    """Go on to the next tick, stopping for the events that are due before it."""
    step = _plan(m).step_ns
    tick = (time_ns(m) // step + 1) * step
    while True:
        _integrate_to_next_event(m, tick)
        if time_ns(m) == tick:
            return
        observe(m)
        act(m)


@kernel
def fire(m: Machine) -> None:
    """Run the events whose clocks are due, outside the order of a step."""
    _run(m, _plan(m).observe_calls)
    _run(m, _plan(m).act_calls)
    _header(m).rate_is_fresh = 0


@kernel
def advance(mem: Floats, plan: Words, until_ns: int, columns: Words, rows: Floats) -> int:
    """Step until `until_ns` has been observed, or the run ends, and return the number of rows recorded.

    Each tick's row is its time, then the slots `columns`. With no columns, no row is computed.
    """
    m = machine_at(address_of(mem), address_of(plan))
    header, count = _header(m), 0
    while True:
        if header.stage == k.ARRIVED:
            observe(m)
        if header.now_ns >= until_ns or status(m) != RUNNING:
            return count
        if header.stage == k.OBSERVED:
            act(m)
            if len(columns) and header.now_ns % _plan(m).step_ns == 0:
                write_row(m)
                rows[count, 0] = header.time
                for column in range(len(columns)):
                    rows[count, column + 1] = mem[columns[column]]
                count += 1
            if status(m) != RUNNING:
                return count
        _integrate_to_next_event(m, until_ns)
        if status(m) >= FAULT:
            return count
