"""The stages of a tick: what a pass does to the rig, and so the part that a replay runs again.

These kernels read no clock that affects a result. `apply`, `run_tick` and `idle`, called with the arguments that the
journal holds and in its order, leave the same bits in the machine. A rig with no devices journals no passes, as the
host's time cannot reach it: its ticks simply follow one another.
"""

from __future__ import annotations

from rtsim.devices import codec
from rtsim.devices.runtime import step as devices
from rtsim.devices.transports.pipe import UNPLUG
from rtsim.executive.profile import ACT, INTEGRATE, OBSERVE, RECEIVE, ROW, SEND, lap
from rtsim.executive.state import MODEL, NO_FAULT, Core
from rtsim.native.intrinsics import fence
from rtsim.native.kernel import kernel
from rtsim.native.record import Words
from rtsim.propagator import step as models
from rtsim.propagator.faults import injection
from rtsim.propagator.machine import SEED, Floats, Machine

# Codes of the changes that `apply` makes. Journals store these numbers.
WRITE = 1
"""Store a value in the machine. The operand is its slot."""
ARM = 2
DISARM = 3
FAULT = 4
"""Latch a fault. The operand is its cause, and the value is the figure that its message quotes."""
RESET = 5
START = 6
PAUSE = 7
INJECT = 8
"""Take up the injected faults that WRITEs have staged. The operand is their number."""

_BOTH_WAYS = 3  # a bit for each direction of a link


@kernel
def _set_armed(core: Core, mem: Floats, armed: bool) -> None:
    if core.real_motors and core.armed and not armed:
        core.must_stop = True
    core.armed = armed
    mem[core.armed_slot] = 1.0 if armed else 0.0


@kernel
def _latch(core: Core, cause: int, value: float) -> None:
    """Latch a fault, unless one is latched already: the first cause is kept."""
    if not core.fault:
        core.fault_tick, core.fault_value = core.tick, value
        fence()  # another thread that sees the cause goes on to read these, and a model's text
        core.fault = cause


@kernel
def apply(core: Core, machine: Machine, code: int, operand: int, value: float) -> bool:
    """Make one change between two ticks. Returns False only for an INJECT that finds no room."""
    if code == INJECT:
        return injection.add(machine.mem[core.injector_slot :], operand)
    armed = core.armed
    if code == WRITE:
        machine.mem[operand] = value
    elif code == ARM:
        armed = not core.fault
    elif code == DISARM:
        armed = False
    elif code == FAULT:
        _latch(core, operand, value)
        armed = False
    elif code == RESET and models.status(machine) != models.DIVERGED:
        models.clear_status(machine)
        core.fault = NO_FAULT
    elif code == START:
        core.paused = False
    elif code == PAUSE:
        core.paused = True
        if core.live_motors:
            armed = False
    _set_armed(core, machine.mem, armed)
    return True


@kernel
def _fault_links(core: Core, mem: Floats, bank: Words) -> None:
    """Give the links the injected faults that are now active, and no others."""
    block = mem[core.injector_slot :]
    block[injection.LINKS_CHANGED] = 0.0
    for device in range(core.device_count):
        for kind in range(UNPLUG + 1):
            devices.set_link_fault(bank, device, _BOTH_WAYS, kind, 0.0, device)
    at = injection.FAULTS
    while at < injection.FAULTS + block[injection.USED]:
        fault = injection.fault_at(block, at)
        if fault.active and fault.kind == injection.LINK:
            seed = int(mem[SEED]) + int(fault.key) + core.tick
            device, directions, kind = injection.device_of(fault), int(fault.directions), int(fault.link_fault)
            if 0 <= device < core.device_count and 0 <= kind <= UNPLUG:
                devices.set_link_fault(bank, device, directions, kind, fault.value, seed)
        at += injection.size_of(fault)


@kernel
def _act_on_status(core: Core, machine: Machine, bank: Words) -> None:
    """Disarm if a model or the gate has asked for a stop or a fault. After any disarming, send the stop frames."""
    status = models.status(machine)
    if status != models.RUNNING:
        if status == models.STOPPED:
            core.finished = True
        else:
            _latch(core, MODEL, 0.0)
        _set_armed(core, machine.mem, False)
    if core.device_count:
        condition = codec.RUNNING
        if core.fault:
            condition = codec.FAULTED
        elif core.paused:
            condition = codec.PAUSED
        devices.set_condition(bank, condition)
        if core.must_stop:
            devices.stop(bank)
    core.must_stop = False


@kernel
def run_tick(core: Core, machine: Machine, bank: Words, laps: Words, now_ns: int, on_time: bool) -> None:
    """One tick. It leaves its signals in the program's row."""
    tick = core.tick
    if core.device_count:
        devices.receive(bank, tick, now_ns)
    lap(laps, RECEIVE)
    models.observe(machine)  # sensors sample
    lap(laps, OBSERVE)
    models.act(machine)  # discrete updates, then the gate
    lap(laps, ACT)
    models.write_row(machine)
    lap(laps, ROW)
    _act_on_status(core, machine, bank)
    if core.device_count:
        if core.injector_slot and machine.mem[core.injector_slot + injection.LINKS_CHANGED]:
            _fault_links(core, machine.mem, bank)
        devices.send(bank, tick, now_ns, on_time)
    lap(laps, SEND)
    models.integrate(machine)  # last, so that the latency of I/O does not depend on the plant's size
    _act_on_status(core, machine, bank)
    lap(laps, INTEGRATE)
    core.tick = tick + 1


@kernel
def idle(core: Core, machine: Machine, bank: Words, now_ns: int) -> None:
    """A pass in which simulated time stands still: hosts go on polling, and emulators streaming."""
    devices.receive(bank, core.tick, now_ns)
    _act_on_status(core, machine, bank)
    devices.send(bank, core.tick, now_ns, True)
