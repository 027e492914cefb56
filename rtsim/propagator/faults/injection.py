"""The kernels that apply injected faults in the step, and the records that they keep them in.

All of their state is in one block of `mem`, so checkpoints and replay carry it.

A wire delivers `value * scale + offset`, or just `offset` while `scale` is zero. Before each tick's updates, every
scale and offset is set from the active faults, in the order in which those were added. The row shows each signal as
its readers see it. A raw wire, such as those of the gate's measurements, has no scale or offset. While no fault is due,
a call costs one comparison.
"""

from __future__ import annotations

import math

import numpy as np

from rtsim.native.intrinsics import address_of, copy_bytes, view
from rtsim.native.kernel import CFunction, kernel
from rtsim.native.record import record, record_at
from rtsim.propagator import machine as k
from rtsim.propagator.machine import Floats, Machine
from rtsim.propagator.step import machine_at, write_row

# The kinds of record. Those up to DELAY act on signals. Journals hold these numbers.
MARK = 0  # forces a signal for as long as the record before it lasts, so that the gate knows of that fault
FORCE = 1  # the signal reads `value`
BIAS = 2  # `value` is added
DRIFT = 3  # `value` is added for each second since the start
SCALE = 4  # the signal is multiplied by `value`
NOISE = 5  # Gaussian noise is added, with `value` as its standard deviation
HOLD = 6  # the signal repeats the last value that got through
DELAY = 7  # the signal reads what it was `depth` ticks ago
PARAMETER = 8  # a parameter is `value`, and gets its old value back afterwards
LINK = 9  # a device's link suffers `link_fault`; the executive carries that out
CLEAR = 10  # ends the faults that act on any of its places
CLEAR_ALL = 11  # ends every fault


@record
class InjectedFault:
    """One fault on one run of neighbouring values, or on one link.

    A command stages a fault by writing these fields as numbers, and journals and checkpoints hold those writes. So
    every field is a float, and their order never changes. The values that a fault remembers follow its record.
    """

    kind: float  # one of the kinds above
    start: float  # the tick at which it begins; one that has passed means now
    ticks: float  # how long it lasts
    slot: float  # the first place that it acts on: a slot of `mem` (a scale or a parameter), or a `place_of_link`
    count: float  # how many places
    offset: float  # on a signal: the slot of the first element's offset
    row: float  # on a signal: the slot of the first element in the row
    value: float  # how much, as the kind says
    chance: float  # the probability that it acts in any one tick
    depth: float  # how many values it remembers for each place
    key: float  # picks its random numbers
    directions: float  # on a link: 1 for bytes that come in, 2 for those that go out, 3 for both
    link_fault: float  # on a link: what happens to the bytes, as the transport numbers it
    active: float  # 1 once it has begun


FAULT = np.dtype(InjectedFault)
FAULT_SIZE = FAULT.itemsize // 8

# The injector's block of `mem` starts with these words.
USED = 0  # how many words the faults take
NEXT_NS = 1  # the simulated time before which no fault needs attention
LINKS_CHANGED = 2  # 1 once a fault on a link has begun or ended; the executive clears it
WANTS_RAW_ROW = 3  # 1 while the row is being written without faults
STAGING = 4  # where commands write the records that `add` then takes up

MOST_STAGED, CAPACITY = 64, 16384  # records in one command, and words for all faults; stored checkpoints fix both
FAULTS = STAGING + MOST_STAGED * FAULT_SIZE
BLOCK_SIZE = FAULTS + CAPACITY + MOST_STAGED * FAULT_SIZE
"""It has room to spare for a CLEAR, which must fit when nothing else does."""

# The three calls of INJECT in a tick.
BEGIN = 0  # before the updates: start and end faults, and set the scales and offsets
REMEMBER = 1  # after the updates: keep the values that HOLD and DELAY will need
SHOW = 2  # after the row is written: put the faults into it


def place_of_link(device: int) -> int:
    """The `slot` of a fault on a device's link. Links count down from -1, so that CLEAR finds them as it does slots."""
    return -1 - device


@kernel
def device_of(fault: InjectedFault) -> int:
    """The index of the device whose link a fault acts on."""
    return -1 - int(fault.slot)


@kernel
def fault_at(block: Floats, at: int) -> InjectedFault:
    return record_at(address_of(block) + 8 * at, InjectedFault)


@kernel
def size_of(fault: InjectedFault) -> int:
    """The words that a fault takes, with the values that it remembers."""
    return FAULT_SIZE + int(fault.count * fault.depth)


@kernel
def add(block: Floats, count: int) -> bool:
    """Take up the first `count` staged faults: all of them, or with too little room, none."""
    staged = range(STAGING, STAGING + count * FAULT_SIZE, FAULT_SIZE)
    needed, room = block[USED], CAPACITY
    for at in staged:
        needed += size_of(fault_at(block, at))
    if fault_at(block, STAGING).kind >= CLEAR:
        room += MOST_STAGED * FAULT_SIZE
    fits = needed <= room
    for at in staged:
        if fits:
            copy_bytes(address_of(block) + 8 * (FAULTS + int(block[USED])), address_of(block) + 8 * at, 8 * FAULT_SIZE)
            block[USED] += size_of(fault_at(block, at))
            block[NEXT_NS] = 0.0
        block[at : at + FAULT_SIZE] = 0.0
    return bool(fits)


@kernel
def _uniform(seed: float, key: float, tick: int, stream: int) -> float:
    """A number in (0, 1) that depends only on its arguments, by the finaliser of SplitMix64."""
    x = np.uint64(0)
    for word in (np.int64(seed), np.int64(key), tick, stream):
        x += np.uint64(word) + np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        x ^= x >> np.uint64(31)
    return (float(x >> np.uint64(12)) + 0.5) / 2.0**52


@kernel
def _strikes(mem: Floats, fault: InjectedFault, tick: int) -> bool:
    """Whether a fault acts in this tick."""
    return bool(fault.chance >= 1.0 or _uniform(mem[k.SEED], fault.key, tick, -1) < fault.chance)


@kernel
def _raw_row(m: Machine, block: Floats) -> None:
    """Write the row without faults, for those that remember values. Not every run writes a row at every tick."""
    block[WANTS_RAW_ROW] = 1.0
    write_row(m)
    block[WANTS_RAW_ROW] = 0.0


@kernel
def _clear(block: Floats, clear_at: int, tick: int) -> None:
    """Cut short the faults that the CLEAR at `clear_at` is for. Those that have not begun are left waiting."""
    clear, at, cut = fault_at(block, clear_at), FAULTS, False
    while at < FAULTS + block[USED]:
        fault = fault_at(block, at)
        if fault.kind != MARK:  # a MARK shares the fate of the record before it
            overlaps = fault.slot < clear.slot + clear.count and clear.slot < fault.slot + fault.count
            begun = fault.active != 0 or (fault.start <= tick and at <= clear_at)
            cut = begun and (overlaps or clear.kind == CLEAR_ALL) and fault.kind < CLEAR
        if cut:
            fault.ticks = 0.0
        at += size_of(fault)


@kernel
def _undo(mem: Floats, block: Floats, tick: int) -> None:
    """Put back what the active faults changed, and carry out each CLEAR that is due."""
    at = FAULTS
    while at < FAULTS + block[USED]:
        fault = fault_at(block, at)
        slot, offset, count = int(fault.slot), int(fault.offset), int(fault.count)
        if fault.active and fault.kind <= DELAY:
            mem[slot : slot + count] = 1.0
            mem[offset : offset + count] = 0.0
        elif fault.active and fault.kind == PARAMETER and mem[slot] == fault.value:
            mem[slot] = block[at + FAULT_SIZE]
        elif fault.kind >= CLEAR and fault.start <= tick:
            _clear(block, at, tick)
        at += size_of(fault)


@kernel
def _start_and_end(m: Machine, mem: Floats, block: Floats, tick: int) -> None:
    """Activate the faults that are due, remove those that are over, and note when the next needs attention."""
    at, next_tick, has_row = FAULTS, np.inf, False
    while at < FAULTS + block[USED]:
        fault = fault_at(block, at)
        size, starts = size_of(fault), not fault.active and fault.start <= tick
        if starts:
            fault.start, fault.active = tick, 1.0
        over = fault.active and tick >= fault.start + fault.ticks
        if fault.kind == LINK and (starts or over):
            block[LINKS_CHANGED] = 1.0
        if over:  # the later records move down over it
            block[USED] -= size
            here = address_of(block) + 8 * at
            copy_bytes(here, here + 8 * size, 8 * (FAULTS + int(block[USED]) - at))
            continue
        if fault.kind == PARAMETER:  # remember the value to put back
            block[at + FAULT_SIZE] = mem[int(fault.slot)]
        elif starts and fault.depth:  # HOLD and DELAY begin with the signal's present value
            if not has_row:
                _raw_row(m, block)
                has_row = True
            for i in range(size - FAULT_SIZE):
                block[at + FAULT_SIZE + i] = mem[int(fault.row) + i % int(fault.count)]
        next_tick = min(next_tick, fault.start)
        at += size
    block[NEXT_NS] = next_tick * k.plan_at(address_of(m.plan)).step_ns


@kernel
def _distort(mem: Floats, block: Floats, at: int, tick: int, step_s: float) -> None:
    """Add the effect of the fault at `at` to its signal's scales and offsets."""
    fault = fault_at(block, at)
    kind, count = fault.kind, int(fault.count)
    for i in range(count):
        scale, offset = int(fault.slot) + i, int(fault.offset) + i
        if kind == FORCE or kind == MARK:
            mem[scale], mem[offset] = 0.0, fault.value
        elif kind == BIAS:
            mem[offset] += fault.value
        elif kind == DRIFT:
            mem[offset] += fault.value * (tick - fault.start) * step_s
        elif kind == SCALE:
            mem[scale] *= fault.value
            mem[offset] *= fault.value
        elif kind == NOISE:  # by the Box-Muller transform
            radius = math.sqrt(-2.0 * math.log(_uniform(mem[k.SEED], fault.key, tick, 2 * i)))
            mem[offset] += fault.value * radius * math.cos(math.tau * _uniform(mem[k.SEED], fault.key, tick, 2 * i + 1))
        else:  # HOLD and DELAY
            mem[scale], mem[offset] = 0.0, block[at + FAULT_SIZE + tick % int(fault.depth) * count + i]


@kernel
def _shown_already(block: Floats, until: int, row: int) -> bool:
    """Whether an earlier fault covers this element too; the scale and offset hold the effect of both."""
    at = FAULTS
    while at < until:
        fault = fault_at(block, at)
        if fault.active and fault.kind <= DELAY and fault.row <= row < fault.row + fault.count:
            return True
        at += size_of(fault)
    return False


@kernel
def apply(mem_address: int, plan_address: int, mem: Floats, call: int) -> None:
    """Make one of a tick's three calls. A machine's faults act on `mem`: its own, or its lane of a batch."""
    block = view(mem_address + 8 * k.plan_at(plan_address).injector_slot, BLOCK_SIZE, np.float64)
    now = k.header_at(mem_address).now_ns
    if now < block[NEXT_NS] or block[WANTS_RAW_ROW]:
        return
    m = machine_at(mem_address, plan_address)
    tick, between_ticks = divmod(now, k.plan_at(address_of(m.plan)).step_ns)
    if between_ticks and call != SHOW:
        return
    if call == BEGIN:
        _undo(mem, block, tick)
        _start_and_end(m, mem, block, tick)
    at, has_row = FAULTS, False
    while at < FAULTS + block[USED]:
        fault = fault_at(block, at)
        count, row = int(fault.count), int(fault.row)
        if not fault.active or fault.kind > PARAMETER:
            pass
        elif call == BEGIN and fault.kind == PARAMETER:
            mem[int(fault.slot)] = fault.value
        elif call == BEGIN and _strikes(mem, fault, tick):
            _distort(mem, block, at, tick, k.plan_at(address_of(m.plan)).step_ns / 1e9)
        elif call == REMEMBER and (fault.kind == DELAY or (fault.kind == HOLD and not _strikes(mem, fault, tick))):
            if not has_row:
                _raw_row(m, block)
                has_row = True
            place = at + FAULT_SIZE + tick % int(fault.depth) * count
            for i in range(count):
                block[place + i] = mem[row + i]
        elif call == SHOW and fault.kind <= DELAY:
            for i in range(count):
                if not _shown_already(block, at, row + i):
                    scale, offset = mem[int(fault.slot) + i], mem[int(fault.offset) + i]
                    mem[row + i] = mem[row + i] * scale + offset if scale else offset
        at += size_of(fault)


def _inject(mem_address: int, plan_address: int, call: int) -> int:
    apply(mem_address, plan_address, machine_at(mem_address, plan_address).mem, call)
    return 0


INJECT = CFunction(_inject)
