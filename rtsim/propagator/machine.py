"""A running program's memory, and the records in it that Python, the kernels and the generated code agree on.

`mem` holds all of the models' state. It starts with a `MachineHeader`, and a slot is an index into it. `plan` says how
to run them. It starts with a `Plan`, whose tables follow, and no checkpoint holds any of it.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import numpy as np

from rtsim.compiler.schedule import LANES
from rtsim.native.intrinsics import view
from rtsim.native.kernel import kernel
from rtsim.native.record import Floats as Floats
from rtsim.native.record import Records, array, record, record_at, record_in, records_in, size_of
from rtsim.native.record import Words as Words

R = TypeVar("R")

# Values of `status`, from the least grave to the most.
RUNNING, STOPPED, FAULT, DIVERGED = range(4)

# Values of `stage`: how far the step at the present time has got.
ARRIVED, OBSERVED, ACTED = range(3)

# Values of `site` that no model raises. RESTORED stands for a message that came from a checkpoint, as text.
NOT_FINITE, TOO_STIFF = range(2)
RESTORED = -1

NEVER = 2**62
"""A time, in nanoseconds, that no run reaches."""
MOST_VALUES = 8
WORK_ROWS = 9
"""The adaptive integrator needs the first state and seven slopes, and the search for a crossing one more state."""
RK4_HINTS_ROW = 2
"""At the start of this row RK4 tells the derivative its stage's number, and then how far the next stage reaches."""
ALIGNED = LANES
"""The slots in a vector. The integrator's rows start at multiples of it, which makes its loops a third faster."""
TEXT_BYTES = 8192
"""The room for a latched message. A traceback of ordinary depth fits."""


class Machine(NamedTuple):
    """The memory of one run of a Program."""

    mem: Floats
    words: Words
    """`mem`, seen as integers."""
    plan: Words


@record
class MachineHeader:
    """The start of `mem`. Generated code knows only floats, so each field that it uses is one."""

    now_ns: int  # simulated time
    time: float  # the same in seconds; during integration, the time of the trial state
    stage: int
    started: int  # 1 once the models have been initialised
    rate_is_fresh: int  # 1 while the stored derivative belongs to the present state
    crossings: int  # how many zero crossings were located in this step
    trial_step: float  # the adaptive integrator's next step, in seconds
    seed: float
    late: int  # how many of the tasks' results were shown after they were due
    callback: float  # the address through which generated code calls Python

    # The latched stop or fault.
    status: float
    site: float  # the index of its MessageSite
    values: Floats = array(np.float64, MOST_VALUES)  # what fills that message in
    python_status: float  # Python's own latch, as generated code would overwrite a write to `status` made in a callback


@record
class PlanTable:
    """Where a table of records lies in `plan`."""

    start: int  # in words
    count: int


@record
class QueueAddress:
    """A queue from `rtsim.native.queue`, or none if the address is 0."""

    address: int
    size: int  # in words


@record
class Plan:
    """The start of `plan`: the program's sizes, slots, functions and tables."""

    mem_size: int  # in slots
    plan_size: int  # in words
    step_ns: int
    substeps: int

    # Addresses of functions. Each is 0 if the program has none.
    stepper: int  # the integrator
    locator: int  # integrates, but stops at a zero crossing
    derivative: int
    before_derivative: int
    after_derivative: int
    position_rate: int  # the part of the derivative that moves the positions
    projection: int
    witness: int  # computes the values whose zero crossings are watched

    # Slots, and the sizes of what starts at them.
    state_slot: int  # the continuous state, positions first
    state_size: int
    position_count: int
    rate_slot: int  # its derivative
    work_slot: int  # WORK_ROWS times state_size of scratch
    tolerance_slot: int
    due_slot: int  # when each clock is next due, in nanoseconds
    witness_slot: int  # each witness's value, and then for each, whether it was above zero
    text_slot: int  # the length of a latched message's text, and then its bytes
    injector_slot: int  # the block of injected faults; 0 if there is none
    armed_slot: int  # nonzero while real motors follow the models; 0 if nothing says so

    # Tables of PlannedCall: what each part of the step runs.
    start_calls: PlanTable
    observe_calls: PlanTable
    act_calls: PlanTable
    row_calls: PlanTable
    finish_calls: PlanTable

    # Other tables.
    clocks: PlanTable  # of ClockRow
    witnesses: PlanTable  # of WitnessRow
    tasks: PlanTable  # of TaskRow
    natives: PlanTable  # of NativeRow
    inbox: PlanTable  # of words: room for the largest record that a task can send

    journal: QueueAddress  # set when a run starts


@record
class PlannedCall:
    """One call in a part of the step: `function(mem, plan, argument)`, when its clock is due."""

    clock: int  # an index into the clocks, or ALWAYS
    function: int  # an address, or EVALUATE
    argument: int


ALWAYS = -1
EVALUATE = 0
"""In place of a function's address: the derivative, unless it has just been computed."""


@record
class ClockRow:
    """When a clock strikes again after it has struck."""

    period_ns: int  # 0 for one that does not repeat by itself
    given_slot: int  # where its model puts the next time, in seconds; 0 if it does not


@record
class WitnessRow:
    """A value that is watched for falling to zero."""

    clock: int  # of the event that this makes due


def word_of(kind: type, field: str) -> int:
    """The index of a field's first word in a record."""
    fields: Any = np.dtype(kind).fields
    return int(fields[field][1]) // 8


def _slot(field: str) -> int:
    return word_of(MachineHeader, field)


# The header's slots, for generated code and for Python.
HEADER = size_of(MachineHeader) // 8
NOW, TIME, STARTED, FRESH = _slot("now_ns"), _slot("time"), _slot("started"), _slot("rate_is_fresh")
TRIAL_STEP, SEED, LATE, CALLBACK = _slot("trial_step"), _slot("seed"), _slot("late"), _slot("callback")
STATUS, SITE, VALUES, PYTHON_STATUS = _slot("status"), _slot("site"), _slot("values"), _slot("python_status")

SAVED_FIELDS = {
    name: _slot(name)
    for name in np.dtype(MachineHeader).names or ()
    if name not in ("rate_is_fresh", "callback", "site", "values")
}
"""The fields that a checkpoint holds. It has the latched message as text."""


def new_memory(size: int) -> Floats:
    """So many slots of zeros, which start at a multiple of ALIGNED."""
    room = np.zeros(size + ALIGNED)
    return room[-room.ctypes.data // 8 % ALIGNED :][:size]


def plan_of(machine: Machine) -> Plan:
    """A machine's Plan, from Python."""
    return record_in(machine.plan, Plan)


def rows_of(machine: Machine, table: PlanTable, kind: type[R]) -> Records[R]:
    """One of a machine's tables, from Python."""
    return records_in(machine.plan[table.start : table.start + table.count * size_of(kind) // 8], kind)


@kernel
def header_at(mem: int) -> MachineHeader:
    return record_at(mem, MachineHeader)


@kernel
def plan_at(address: int) -> Plan:
    return record_at(address, Plan)


@kernel
def machine_at(mem: int, plan_address: int) -> Machine:
    """The machine whose arrays are at these addresses."""
    plan = plan_at(plan_address)
    size = plan.mem_size
    return Machine(view(mem, size, np.float64), view(mem, size, np.int64), view(plan_address, plan.plan_size, np.int64))
