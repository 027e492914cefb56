"""The integrators, and the search for zero crossings.

Each takes the addresses of a machine's arrays and two times in nanoseconds, and returns the time that it reached. They
are reached by address, so a program compiles only the one that it uses.
"""

from __future__ import annotations

import numpy as np

from rtsim.native.intrinsics import call, copy_bytes, view
from rtsim.native.kernel import CFunction, kernel
from rtsim.native.record import records_at
from rtsim.propagator import machine as k
from rtsim.propagator.machine import Floats, Plan, WitnessRow, header_at, plan_at

MAX_TRIALS = 100_000
"""Of the adaptive integrator in one step. A model that needs more is stiff, and would stall the run."""
MAX_CROSSINGS = 64
"""In one step. Further ones are reported at the step's end, so chatter cannot stall the tick."""

# Dormand and Prince's pair of orders 5 and 4. The last row gives the new state, where the seventh slope is taken.
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array([
    [0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0],
    [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
])  # fmt: skip
_ERRORS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])


@kernel
def _vectors(mem: int, plan: Plan) -> tuple[Floats, Floats, Floats, Floats]:
    """The continuous state, its derivative, and two aligned rows of scratch."""
    n = plan.state_size
    x, rate = view(mem + 8 * plan.state_slot, n, np.float64), view(mem + 8 * plan.rate_slot, n, np.float64)
    work = mem + 8 * plan.work_slot
    return x, rate, view(work, n, np.float64), view(work + 8 * k.ALIGNED * n, n, np.float64)


@kernel
def _call_at(mem: int, address: int, time: float) -> None:
    """Call a traced function, if there is one, with the models' time set."""
    if address:
        header_at(mem).time = time
        call(address, (mem,))


@kernel
def _evaluate(mem: int, plan: Plan, time: float) -> None:
    """Compute the derivative, unless the row has just done so."""
    header = header_at(mem)
    if header.rate_is_fresh:
        header.rate_is_fresh = 0
    else:
        _call_at(mem, plan.before_derivative, time)
        _call_at(mem, plan.derivative, time)
        _call_at(mem, plan.after_derivative, time)


def _rk4(mem: int, plan_address: int, start: int, end: int) -> int:
    plan = plan_at(plan_address)
    n = plan.state_size
    if not n:
        return end
    x, rate, first, total = _vectors(mem, plan)
    h = (end - start) / (1e9 * plan.substeps)
    half, sixth = 0.5 * h, h / 6
    hints = view(mem + 8 * (plan.work_slot + k.RK4_HINTS_ROW * n), 2, np.float64)  # see compiler/stages.py
    hints[1] = half
    for substep in range(plan.substeps):
        time = start / 1e9 + substep * h
        _evaluate(mem, plan, time)
        for i in range(n):
            first[i], total[i] = x[i], rate[i]
            x[i] += half * rate[i]
        for stage in (1, 2):
            hints[0] = stage
            hints[1] = reach = half if stage == 1 else h
            _evaluate(mem, plan, time + half)
            for i in range(n):
                x[i] = first[i] + reach * rate[i]
                total[i] += 2.0 * rate[i]
        hints[0] = 3
        _evaluate(mem, plan, time + h)
        hints[0], hints[1] = 0, half
        for i in range(n):
            x[i] = first[i] + sixth * (total[i] + rate[i])
        _call_at(mem, plan.projection, time + h)
    return end


def _semi_implicit_euler(mem: int, plan_address: int, start: int, end: int) -> int:
    plan = plan_at(plan_address)
    if not plan.state_size:
        return end
    x, rate, _, _ = _vectors(mem, plan)
    h = (end - start) / (1e9 * plan.substeps)
    for substep in range(plan.substeps):
        time = start / 1e9 + substep * h
        _evaluate(mem, plan, time)
        for i in range(plan.position_count, len(x)):
            x[i] += h * rate[i]
        _call_at(mem, plan.position_rate, time)
        for i in range(plan.position_count):
            x[i] += h * rate[i]
        _call_at(mem, plan.projection, time + h)
    return end


def _adaptive(mem: int, plan_address: int, start: int, end: int) -> int:
    header, plan = header_at(mem), plan_at(plan_address)
    n, tolerance = plan.state_size, view(mem + 8 * plan.tolerance_slot, 1, np.float64)[0]
    x, rate, first, _ = _vectors(mem, plan)
    slopes = view(mem + 8 * (plan.work_slot + n), 7 * n, np.float64)
    done, span = 0.0, (end - start) / 1e9
    for _trial in range(MAX_TRIALS):
        last = header.trial_step >= span - done
        h = span - done if last else header.trial_step
        for i in range(n):
            first[i] = x[i]
        for stage in range(7):
            for i in range(n):
                slope = 0.0
                for earlier in range(stage):
                    slope += _WEIGHTS[stage, earlier] * slopes[earlier * n + i]
                x[i] = first[i] + h * slope
            _evaluate(mem, plan, start / 1e9 + done + _NODES[stage] * h)
            for i in range(n):
                slopes[stage * n + i] = rate[i]
        worst = 1e-10
        for i in range(n):
            slope = 0.0
            for stage in range(7):
                slope += _ERRORS[stage] * slopes[stage * n + i]
            ratio = abs(h * slope) / (tolerance * (1.0 + abs(first[i])))
            worst = max(worst, ratio if np.isfinite(ratio) else 1e10)
        if worst > 1.0 or not last:
            # The usual control for order 5, with a margin of a tenth and a change of at most five times.
            header.trial_step = h * min(max(0.9 * worst**-0.2, 0.2), 5.0)
        if worst <= 1.0:
            done += h
            _call_at(mem, plan.projection, start / 1e9 + done)
            if last:
                return end
            continue
        for i in range(n):
            x[i] = first[i]
        if h < 1e-15:
            break
    if header.status < k.FAULT:
        header.site, header.values[0] = k.TOO_STIFF, start / 1e9 + done
    header.status = k.DIVERGED
    return end


@kernel
def _state_before_step(mem: int, plan: Plan) -> int:
    """The address of the last row of scratch, which no integrator uses."""
    return mem + 8 * (plan.work_slot + (k.WORK_ROWS - 1) * plan.state_size)


@kernel
def _witnesses(mem: int, plan: Plan) -> tuple[Floats, Floats]:
    """Each witness's value, and whether it was above zero."""
    count = plan.witnesses.count
    return view(mem + 8 * plan.witness_slot, count, np.float64), view(
        mem + 8 * (plan.witness_slot + count), count, np.float64
    )


@kernel
def _crossed_by(mem: int, plan_address: int, start: int, end: int) -> bool:
    """Integrate from the saved state, and tell whether a witness that was above zero no longer is."""
    plan = plan_at(plan_address)
    copy_bytes(mem + 8 * plan.state_slot, _state_before_step(mem, plan), 8 * plan.state_size)
    call(plan.stepper, (mem, plan_address, start, end))
    _call_at(mem, plan.witness, end / 1e9)
    values, was_above = _witnesses(mem, plan)
    crossed = False
    for i in range(len(values)):
        if was_above[i] and values[i] <= 0:
            crossed = True
    return crossed


def _locate(mem: int, plan_address: int, start: int, end: int) -> int:
    """Integrate to `end`, or to the first nanosecond past a crossing, and make its event due."""
    header, plan = header_at(mem), plan_at(plan_address)
    values, was_above = _witnesses(mem, plan)
    if start % plan.step_ns == 0:
        header.crossings = 0
    copy_bytes(_state_before_step(mem, plan), mem + 8 * plan.state_slot, 8 * plan.state_size)
    call(plan.witness, (mem,))
    for i in range(len(values)):  # the flag is kept from before the updates, so a jump through zero counts too
        was_above[i] = was_above[i] != 0 or values[i] > 0

    # Bisect for the first crossing.
    if _crossed_by(mem, plan_address, start, end) and header.crossings < MAX_CROSSINGS:
        header.crossings += 1
        before = start
        while end - before > 1:
            middle = (before + end) // 2
            if _crossed_by(mem, plan_address, start, middle):
                end = middle
            else:
                before = middle
        _crossed_by(mem, plan_address, start, end)

    # Make the events due. Both witnesses of an event that has struck start afresh.
    due = view(mem + 8 * plan.due_slot, plan.clocks.count, np.int64)
    witnesses = records_at(plan_address + 8 * plan.witnesses.start, len(values), WitnessRow)
    for i in range(len(values)):
        if was_above[i] and values[i] <= 0:
            due[witnesses[i].clock] = end
    for i in range(len(values)):
        was_above[i] = values[i] > 0 and due[witnesses[i].clock] != end
    return end


INTEGRATORS = {
    "rk4": CFunction(_rk4),
    "semi_implicit_euler": CFunction(_semi_implicit_euler),
    "adaptive": CFunction(_adaptive),
}
LOCATE = CFunction(_locate)
