"""Traces a flat diagram into functions, and lists the calls by which each part of the step runs them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rtsim.compiler import Stages, Store, substitute
from rtsim.compiler.scalars import maximum
from rtsim.compiler.stores import values_of, with_values
from rtsim.native.record import new_record
from rtsim.params.errors import Problems
from rtsim.propagator import machine as k
from rtsim.propagator.faults import injection
from rtsim.propagator.lowering import layout as names
from rtsim.propagator.lowering.clocks import Clock, Clocks
from rtsim.propagator.lowering.handlers import Handlers, ListedCall, TracedCode
from rtsim.propagator.lowering.layout import HANDLE, Layout
from rtsim.propagator.lowering.natives import LoweredNative
from rtsim.propagator.lowering.placement import Placements
from rtsim.propagator.lowering.stores import (
    MessageSite,
    Raised,
    Taps,
    store_alarms,
    store_all,
    store_changes,
)
from rtsim.propagator.lowering.tasks import LoweredTask
from rtsim.propagator.lowering.tracing import Tracing
from rtsim.propagator.tasks import exchange
from rtsim.propagator.tasks.task import find_tasks
from rtsim.systems.context import Context
from rtsim.systems.events import Phase
from rtsim.systems.flat.evaluation import unconnected
from rtsim.systems.flat.flatten import Leaf, PortRef
from rtsim.systems.flat.nodes import TIME
from rtsim.systems.flat.resolved import Action
from rtsim.systems.signal import Signal


@dataclass
class StepCalls:
    """The calls of each part of the step."""

    start: list[ListedCall] = field(default_factory=list)
    observe: list[ListedCall] = field(default_factory=list)
    act: list[ListedCall] = field(default_factory=list)
    finish: list[ListedCall] = field(default_factory=list)
    row: list[ListedCall] = field(default_factory=list)


@dataclass
class IntegratorHooks:
    """The numbers of the traced functions that the integrators call."""

    derivative: int = 0
    position_rate: int | None = None
    before_derivative: int | None = None
    after_derivative: int | None = None
    projection: int | None = None
    witness: int | None = None


class LoweredProgram:
    """All of a program but its machine code."""

    def __init__(self, context: Context, placements: Placements, clocks: Clocks) -> None:
        self.context, self.placements, self.clocks = context, placements, clocks
        self.layout, self.code = Layout(), TracedCode()
        self.calls, self.hooks = StepCalls(), IntegratorHooks()
        self.plan = new_record(k.Plan)
        """Only its slots are filled in here."""
        self.signals: dict[str, Signal] = {}
        self.ports: dict[str, PortRef] = {}
        self.row = slice(0, 0)
        self.handles: dict[int, str] = {}
        """The abstract state that each handle stands for at the start."""
        self.given_slots: dict[Clock, int] = {}
        self.witness_clocks: list[int] = []
        self.natives: list[LoweredNative] = []
        self._check_inputs_and_clocks()
        self.tracing = Tracing(context, placements, self.layout)
        self.graph = self.tracing.graph
        self.tasks = [LoweredTask(task, self.code, self.tracing, clocks) for task in find_tasks(placements, clocks)]
        in_tick = [(leaf, action) for leaf, action in self._actions() if placements.of[leaf].traced_in_tick(action)]
        self._handlers = Handlers(self.code, self.tracing, clocks, in_tick)

    def assemble(
        self, signals: Mapping[str, PortRef], injected: Collection[str], critical: Collection[Leaf], semi_implicit: bool
    ) -> None:
        """Trace everything. Faults may touch the signals `injected`, and real motors depend on `critical`."""
        self.ports.update(signals)
        barred = {signals[name].key for name in signals.keys() - injected}
        for name in injected:
            if signals[name].kind == "output" and signals[name].key not in barred:
                self.tracing.injected.setdefault((signals[name].key, signals[name].element), name)
        self._place_states()
        self._derivative(semi_implicit)
        self._phases()
        self._given_times()
        self._witnesses()
        self._row(signals, injected)
        if injected:
            self._injector()
        for leaf in self.context.flat.leaves.values():  # a wire that nothing reads is checked too
            for name in leaf.wires:
                if not leaf.members.inputs[name].abstract:
                    self.tracing.read(PortRef("input", leaf, leaf.members.inputs[name]))
        for task in self.tasks:
            task.trace(self.natives, any(leaf in critical for leaf in task.task.leaves))
        for native in self.natives:
            if native.foreign and native.row.in_task:
                self.calls.start += native.start_in_tick(self._handlers)
        for task in self.tasks:
            task.place_request()
        functions = self.code.functions
        functions[:] = [with_values(stores, self.tracing.settle(values_of(stores))) for stores in functions]

    def _check_inputs_and_clocks(self) -> None:
        problems = Problems()
        for leaf in self.context.flat.leaves.values():
            for name, port in leaf.members.inputs.items():
                keys = leaf.constants.get(name, [] if name in leaf.wires else [leaf.key(name)])
                if port.value is None and any(key not in self.context.values for key in keys):
                    problems.found += unconnected(PortRef("input", leaf, port)).problems
            for action in leaf.members.actions:
                with problems.gather():
                    self.clocks.of(leaf, action)
        problems.raise_if_any()

    def _place_states(self) -> None:
        layout, values, plan = self.layout, self.context.values, self.plan
        inside = [leaf for leaf, placement in self.placements.of.items() if placement.where != "beside"]
        states = [PortRef("state", leaf, port) for leaf in inside for port in leaf.members.states.values()]
        moving = [found for found in states if found.port.name in found.leaf.members.continuous]
        plan.state_slot = layout.align()
        for found in sorted(moving, key=lambda found: not found.port.position):
            region = layout.place(found.key, found, values[found.key])
            if found.port.position:
                plan.position_count += region.form.size
        plan.state_size = size = layout.size - int(plan.state_slot)
        layout.align()
        plan.rate_slot = layout.reserve(size)
        for found in states:
            if found.port.abstract:
                layout.place(found.key, found, [len(self.handles)], HANDLE)
                self.handles[len(self.handles)] = found.key
            else:
                layout.place(found.key, found, values[found.key])
        for task in self.tasks:
            task.place_results()
        layout.align()
        plan.work_slot = layout.reserve(k.WORK_ROWS * size)

    def _actions(self) -> Iterator[tuple[Leaf, Action]]:
        for leaf in self.context.flat.leaves.values():
            yield from ((leaf, action) for action in leaf.members.actions)

    def _derivative(self, semi_implicit: bool) -> None:
        plan, hooks = self.plan, self.hooks
        changes, alarms = self._handlers.effects(Phase.DERIVATIVE)[self.clocks.step]
        shift = int(plan.rate_slot - plan.state_slot)
        rates = [store for region, change in changes for store in store_all(region.slot + shift, change.value)]
        hooks.derivative = self.code.function(rates + store_alarms(self.graph, alarms))
        if semi_implicit and plan.position_count:
            end = int(plan.rate_slot + plan.position_count)
            hooks.position_rate = self.code.function([store for store in rates if store.slot < end])
        hooks.before_derivative = self._hook(Phase.BEFORE_DERIVATIVE)
        hooks.after_derivative = self._hook(Phase.AFTER_DERIVATIVE)
        hooks.projection = self._hook(Phase.PROJECTION)

    def _hook(self, phase: Phase) -> int | None:
        """The function for a phase whose handlers have no clock, or None if it has none."""
        for changes, alarms in self._handlers.effects(phase).values():
            return self.code.function(store_changes(self.graph, changes) + store_alarms(self.graph, alarms))
        return None

    def _phases(self) -> None:
        """List the calls of the step, in the order in which they run."""
        for leaf, action in self._actions():
            if action.native and self.placements.of[leaf].where == "compiled":
                self.natives.append(LoweredNative(self._handlers, leaf, action, len(self.natives), in_task=False))
        discrete = [native for native in self.natives if not native.continuous]
        continuous = [native for native in self.natives if native.continuous]
        calls, traced = self.calls, self._handlers.calls

        calls.start += traced(Phase.INITIALIZE) + _joined(native.start for native in self.natives)
        calls.start += self._requests(Phase.INITIALIZE)

        calls.observe += traced(Phase.BEFORE_STEP) + traced(Phase.SAMPLE)
        calls.observe += traced(Phase.PUBLISH) + self._requests(Phase.PUBLISH)

        # Tasks and native models take their inputs before the discrete updates, and so read what those read.
        calls.act += traced(Phase.UNRESTRICTED) + self._requests(Phase.DISCRETE)
        calls.act += _joined(native.read_inputs for native in discrete)
        calls.act += traced(Phase.DISCRETE) + _joined(native.step for native in discrete)
        if self.tasks:
            calls.act.append(ListedCall(k.ALWAYS, exchange.DELIVER))
        calls.act += traced(Phase.HOLD) + _joined(native.read_inputs for native in continuous)

        calls.finish += _joined(native.step for native in continuous) + traced(Phase.AFTER_STEP)

    def _requests(self, phase: Phase) -> list[ListedCall]:
        return _joined(task.request_calls(n) for n, task in enumerate(self.tasks) if task.task.phase is phase)

    def _given_times(self) -> None:
        """Have each self-timed event's model give its first time at the start, and its next after each occurrence."""
        now, code = self.tracing.memo[TIME], self.code
        for leaf, action in self._actions():
            if action.times:
                clock = self.clocks.of(leaf, action)
                slot = self.given_slots[clock] = self.layout.keep(names.EVENT_TIME, clock.event, [0.0])
                (first,) = self.tracing.settle(self.tracing.read(PortRef("output", leaf, action.times)))
                self.calls.start.append(ListedCall(k.ALWAYS, code.function([Store(slot, first)])))
                # The event may have been rounded to a nanosecond before the time that the model gave.
                given = maximum(now, self.graph.load(slot))
                later = substitute(first, {now: given})
                text = f"{clock.event} gave {{}} s as its next time at t = {{}} s; return a later time, or None"
                stuck = Raised(k.FAULT, code.site(MessageSite(text, 2)), np.logical_not(later > given), (later, now))
                stores = [Store(slot, later), *store_alarms(self.graph, [stuck])]
                self.calls.act.append(ListedCall(self.clocks.number(clock), code.function(stores)))

    def _witnesses(self) -> None:
        """Watch each direction of a zero crossing as a value that falls to zero."""
        values, counts = [], {}
        for leaf, action in self._actions():
            if action.crossing:
                (value,) = self.tracing.read(PortRef("output", leaf, action.crossing))
                watched = {"falling": [value], "rising": [-value], "either": [value, -value]}[action.direction]
                values += watched
                counts[leaf.key(action.name)] = len(watched)
                self.witness_clocks += [self.clocks.number(self.clocks.of(leaf, action))] * len(watched)
        if values:
            self.plan.witness_slot = slot = self.layout.reserve(len(values))
            for event, count in counts.items():
                self.layout.keep(names.ABOVE_ZERO, event, np.zeros(count))
            self.hooks.witness = self.code.function(store_all(slot, values))

    def _row(self, signals: Mapping[str, PortRef], injected: Collection[str]) -> None:
        row: list[Any] = []
        for name, found in signals.items():
            value = np.reshape(self.tracing.read(found), -1)
            labels = found.port.labels if found.element is None else ()
            self.signals[name] = Signal(name, len(value), found.port.unit, len(row), labels, found.port.value_names)
            row.extend(value)
            if name in injected:
                self.tracing.faults_of(name, len(value))
        start = self.layout.reserve(len(row))
        self.row = slice(start, start + len(row))
        for name, signal in self.signals.items():
            self.layout.name(names.ROW, name, start + signal.column, signal.size)
        self.calls.row.append(ListedCall(k.ALWAYS, self.code.function(store_all(start, row))))

    def _injector(self) -> None:
        block = np.zeros(injection.BLOCK_SIZE)
        block[injection.NEXT_NS] = np.inf
        self.plan.injector_slot = self.layout.hold(block)
        self.calls.act.insert(0, ListedCall(k.ALWAYS, injection.INJECT, injection.BEGIN))
        self.calls.act.append(ListedCall(k.ALWAYS, injection.INJECT, injection.REMEMBER))
        self.calls.row.append(ListedCall(k.ALWAYS, injection.INJECT, injection.SHOW))

    def place_the_rest(self, tolerance: float) -> None:
        """Place the latched message's text, the clocks and the tolerance."""
        layout, plan = self.layout, self.plan
        plan.text_slot = layout.reserve(1 + k.TEXT_BYTES // 8)
        plan.due_slot = slot = layout.hold([self.clocks.first(clock) for clock in self.clocks.numbers], np.int64)
        for clock, number in self.clocks.numbers.items():
            if clock.event:
                layout.name(names.EVENT_DUE, clock.event, slot + number, 1)
        plan.tolerance_slot = layout.keep(names.HEADER_FIELD, "tolerance", [tolerance])

    def share_derivative(self) -> None:
        """Compile the derivative's work once: a function that needs much of it runs it, and loads what it needs."""
        if self.hooks.before_derivative is not None or self.hooks.after_derivative is not None:
            return
        calls, functions = self.calls, self.code.functions
        derivative = functions[self.hooks.derivative]
        taps, sharing = Taps(self.graph, self.layout, derivative), set()
        for listed in (calls.start, calls.observe, calls.act, calls.finish, calls.row):
            # The row's evaluation is also the integrator's first, so there any overlap is a gain.
            share = 0.0 if listed is calls.row else 0.5
            original, listed[:] = listed[:], []
            for call in original:
                if isinstance(call.target, int) and (stores := taps.use(functions[call.target], share)):
                    functions[call.target] = stores
                    sharing.add(call.target)
                if call.target in sharing:
                    listed.append(ListedCall(call.clock, None))
                listed.append(call)
        derivative += taps.stores

    def rk4_stages(self) -> Stages:
        """What the derivative may know of RK4's stages."""
        state, size, work = int(self.plan.state_slot), int(self.plan.state_size), int(self.plan.work_slot)
        positions = range(state, state + self.plan.position_count)
        changing = {*range(k.HEADER), *range(state, state + size), *self._changed_between_evaluations()}
        hints = work + k.RK4_HINTS_ROW * size
        rates = int(self.plan.rate_slot)
        return Stages(positions, changing, rates, work, hints, hints + 1, self.layout.reserve)

    def _changed_between_evaluations(self) -> set[int]:
        """The slots that the updates write, if the derivative is also evaluated before them, as for an accelerometer.

        Work that depends on none of these serves that evaluation and the integrator's first alike.
        """
        calls, functions = self.calls, self.code.functions
        if all(call.target is not None for call in (*calls.finish, *calls.observe, *calls.act)):
            return set()
        return {store.slot for call in calls.act if isinstance(call.target, int) for store in functions[call.target]}


def _joined(lists: Iterable[list[ListedCall]]) -> list[ListedCall]:
    return [call for calls in lists for call in calls]
