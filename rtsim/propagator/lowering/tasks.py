"""Lays out a task's requests and results, and traces the code of one that is compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from rtsim.compiler import Store, load_array
from rtsim.compiler.stores import values_of, with_values
from rtsim.native.record import new_record
from rtsim.propagator import machine as k
from rtsim.propagator.lowering import layout as names
from rtsim.propagator.lowering.clocks import Clocks
from rtsim.propagator.lowering.handlers import Handlers, ListedCall, TracedCode
from rtsim.propagator.lowering.natives import LoweredNative
from rtsim.propagator.lowering.placement import BESIDE_PHASES
from rtsim.propagator.lowering.stores import MessageSite, store_all
from rtsim.propagator.lowering.tracing import TaskTracing, Tracing
from rtsim.propagator.tasks import exchange
from rtsim.propagator.tasks.exchange import TaskRow
from rtsim.propagator.tasks.task import Task
from rtsim.systems.events import Phase
from rtsim.systems.flat.flatten import PortRef
from rtsim.systems.flat.nodes import SEED, TIME


class LoweredTask:
    """One task's row in the plan, and its calls. The steps below come in this order, among those of the program."""

    def __init__(self, task: Task, code: TracedCode, tracing: Tracing, clocks: Clocks) -> None:
        self.task, self._code, self._tracing, self._clocks = task, code, tracing, clocks
        self.row = new_record(TaskRow)
        self.start_calls: list[ListedCall] = []
        self.update_calls: list[ListedCall] = []
        self._gather = code.function([])
        self._inside: TaskTracing | None = None

    def place_results(self) -> None:
        """Hand out the slots at which the other models read the task's outputs and states."""
        task, layout = self.task, self._tracing.layout
        first = layout.size
        for found in task.results:
            value = self._first_value(found)
            task.sizes.append(len(value))
            if found.kind == "state":
                layout.place(found.key, found, value)
            else:
                self._tracing.output_slots[found.key] = layout.keep(names.OUTPUT, found.key, value, found.port)
        task.live = slice(first, layout.size)
        self.row.live_slot, self.row.result_size = first, task.result_size
        self.row.period_ns = task.clock.period_ns if task.phase is Phase.DISCRETE else 0

    def request_calls(self, number: int) -> list[ListedCall]:
        """The tick's calls that gather a request and send it."""
        clock = k.ALWAYS if self.task.phase is Phase.INITIALIZE else self._clocks.number(self.task.clock)
        return [ListedCall(clock, self._gather), ListedCall(clock, exchange.REQUEST, number)]

    def trace(self, natives: list[LoweredNative], critical: bool) -> None:
        """Make the task's messages and, if it is compiled, its functions. A native model is added to `natives`."""
        row, sites = self.row, self._code.sites
        if critical and self.task.results:
            patience_ns = max(exchange.CRITICAL_PERIODS * row.period_ns, exchange.LEAST_CRITICAL_PATIENCE_NS)
            row.critical_patience_ns = min(patience_ns, exchange.PATIENCE_NS)
        row.first_site = len(sites)
        sites.extend(self._lateness_sites())
        if self.task.compiled:
            self._trace_models(natives)
        row.site_count = len(sites) - row.first_site

    def place_request(self) -> None:
        """Lay out the request and the staging. This comes last, when it is known which parameters live in memory."""
        task, row, layout = self.task, self.row, self._tracing.layout
        packing = self._tracing.pack(task.sources(), updates=task.phase is Phase.DISCRETE)
        task.forms = packing.forms
        row.request_slot, row.request_size = layout.reserve(len(packing.values)), len(packing.values)
        self._code.functions[self._gather] = store_all(row.request_slot, packing.values)
        if self._inside:
            unpack = ListedCall(k.ALWAYS, self._code.function(self._unpack_request(self._inside)))
            self.start_calls.insert(0, unpack)
            self.update_calls.insert(0, unpack)

        staging = np.zeros(1, exchange.Staging)
        staging["due_ns"], staging["last_due_ns"] = k.NEVER, self._clocks.first(task.clock)
        row.staging_slot = slot = layout.hold(staging.view(np.int64), np.int64)
        for leaf in task.leaves:
            if task.results:
                layout.name(names.TASK_DUE, leaf.title, slot, exchange.STARTED_WORD)
            if task.compiled:
                layout.name(names.TASK_STARTED, leaf.title, slot + exchange.STARTED_WORD, 1)
        for found in task.results:
            layout.keep(names.STAGED[found.kind], found.key, self._first_value(found), found.port)

    def _first_value(self, found: PortRef) -> Any:
        return (self._tracing.values if found.kind == "state" else self._tracing.first_outputs)[found.key]

    def _lateness_sites(self) -> list[MessageSite]:
        """In the order of TOO_LATE, TOO_LATE_FOR_MOTORS and LOST_UPDATES."""
        title, source = self.task.title, "its thread" if self.task.compiled else "Python"
        advice = "make it faster, or lower its rate"
        texts = [
            f"{title}: results from {source} are over {exchange.PATIENCE_NS / 1e9:g} s late; {advice}",
            f"{title}: results from {source} are over {self.row.critical_patience_ns / 1e6:g} ms late, "
            f"and real motors depend on them; see whether it hangs, or {advice}",
            f"{title} fell so far behind that updates were lost; lower its rate",
        ]
        return [MessageSite(text, late=True) for text in texts]

    def _trace_models(self, natives: list[LoweredNative]) -> None:
        (leaf,), code = self.task.leaves, self._code
        first_function = len(code.functions)
        self._inside = inside = TaskTracing(self._tracing)
        traced = [(leaf, action) for action in leaf.members.actions if not action.native]
        handlers = Handlers(code, inside, self._clocks, traced)
        own = [LoweredNative(handlers, leaf, a, len(natives), in_task=True) for a in leaf.members.actions if a.native]
        natives += own
        self.start_calls = handlers.calls(Phase.INITIALIZE)
        self.start_calls += [call for native in own if not native.foreign for call in native.start]
        for phase in BESIDE_PHASES:
            if phase is Phase.DISCRETE:
                self.update_calls += [call for native in own for call in native.read_inputs]
            self.update_calls += handlers.calls(phase)
        self.update_calls += [call for native in own for call in native.step]
        outputs: list[Store] = []
        for found in self.task.results:
            if found.kind == "output":
                outputs += store_all(self._tracing.output_slots[found.key], inside.read(found))
        self.update_calls.append(ListedCall(k.ALWAYS, code.function(outputs)))
        for number in range(first_function, len(code.functions)):
            stores = code.functions[number]
            code.functions[number] = with_values(stores, inside.settle(values_of(stores)))

    def _unpack_request(self, inside: TaskTracing) -> list[Store]:
        """Stores that move each part of a request to the slots from which the task's functions read it."""
        slots = {TIME: k.TIME, SEED: k.SEED}
        slots |= {("value", key): region.slot for key, region in inside.layout.regions.items()}
        slots |= {("input", key): slot for key, slot in inside.input_slots.items()}
        stores, source = [], int(self.row.request_slot)
        for node, form in self.task.forms.items():
            if node in slots:
                stores += store_all(slots[node], load_array(inside.graph, source, form.size))
            source += form.size
        return stores
