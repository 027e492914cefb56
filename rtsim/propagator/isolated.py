"""A copy of a machine that can be stepped with no effect outside itself, so that the processor meets its code early."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rtsim.propagator import machine as k
from rtsim.propagator.machine import Machine, PlannedCall, plan_of, rows_of

if TYPE_CHECKING:
    from rtsim.propagator.program import Program


def isolated_copy(program: Program, machine: Machine) -> Machine | None:
    """A machine whose step runs all of the tick's traced code, due or not, and no task, native model or fault.

    There is none if the traced code itself calls Python or a foreign model.
    """
    if program.calls_out:
        return None
    mem = machine.mem.copy()
    copy = Machine(mem, mem.view(np.int64), machine.plan.copy())
    plan, traced = plan_of(copy), {k.EVALUATE, *program.code.symbols()}
    plan.substeps = 1  # more would run no other code
    for table in (plan.start_calls, plan.observe_calls, plan.act_calls, plan.row_calls, plan.finish_calls):
        calls = rows_of(copy, table, PlannedCall)
        kept = [calls[index].function for index in range(len(calls)) if calls[index].function in traced]
        for index, function in enumerate(kept):
            calls[index].clock, calls[index].function = k.ALWAYS, function
        table.count = len(kept)
    return copy
