"""Turns what handlers do into stores to memory, and has functions share the derivative's work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rtsim.compiler import Graph, Store, Sym, cone, substitute
from rtsim.compiler.graph import logical_and, select
from rtsim.compiler.rewrite import LEAVES
from rtsim.compiler.scalars import maximum
from rtsim.compiler.stores import values_of, with_values
from rtsim.propagator import machine as k
from rtsim.propagator.lowering.layout import Layout, Region
from rtsim.propagator.machine import Floats
from rtsim.systems.delay_line import FILLED, HEAD, RINGS, pushed
from rtsim.systems.flat.evaluation import Change
from rtsim.systems.view import Reason, fill


class MessageSite(NamedTuple):
    """A message that can be latched."""

    text: Reason
    values: int = 0
    prefix: str = ""
    late: bool = False
    """It says that a task has not kept up."""
    has_text: bool = False
    """A native model's own words follow it."""

    def fill(self, values: Floats, subject: str = "") -> str:
        return subject + self.prefix + fill(self.text, values[: self.values].tolist())


class Raised(NamedTuple):
    """A stop or a fault that generated code latches when a condition holds."""

    status: int
    site: int
    when: Any
    values: Sequence[Any] = ()


def store_all(slot: int, values: Iterable[Any]) -> list[Store]:
    return [Store(int(slot) + i, value) for i, value in enumerate(values)]


def store_changes(graph: Graph, changes: Iterable[tuple[Region, Change]]) -> list[Store]:
    """Where two changes are made to one state, the later wins."""
    new: dict[int, Any] = {}
    pushes = []
    for (slot, _, found), (made, value) in changes:
        if length := found.port.length:
            head, filled = graph.load(slot + HEAD), graph.load(slot + FILLED)
            new[slot + HEAD], new[slot + FILLED] = pushed(found.port, head, filled, made)
            pushes += [Store(slot + RINGS + i * (length + 1), item, head, length + 1) for i, item in enumerate(value)]
        else:
            for at, item in enumerate(value, slot):
                new[at] = select(made, item, new[at] if at in new else graph.load(at))
    return [Store(slot, value) for slot, value in new.items()] + pushes


def defer(graph: Graph, layout: Layout, changes: list[tuple[Region, Change]]) -> tuple[list[Store], list[Store]]:
    """Stores that set changes aside, and stores that make them later, once the whole phase has read the old state."""
    aside: list[Store] = []

    def kept(value: Any) -> Any:
        if type(value) is not Sym:
            return value
        layout.set_aside += 1
        aside.append(Store(layout.reserve(1), value))
        return graph.load(aside[-1].slot)

    later = [(region, Change(kept(made), [kept(item) for item in value])) for region, (made, value) in changes]
    return aside, store_changes(graph, later)


def store_alarms(graph: Graph, alarms: Sequence[Raised]) -> list[Store]:
    """Latch the first alarm that fires, unless one is latched already. A fault displaces an orderly stop."""
    if not alarms:
        return []
    count = max(len(alarm.values) for alarm in alarms)
    slots = [k.STATUS, k.SITE, *range(k.VALUES, k.VALUES + count)]
    first: list[Any] = [0.0] * len(slots)
    ranked = sorted(alarms, key=lambda alarm: alarm.status == k.STOPPED)
    for _, neighbours in groupby(reversed(ranked), lambda alarm: (alarm.status, *map(id, alarm.values))):
        alike = list(neighbours)  # they differ only in their sites, so each costs one choice
        site: Any = -1.0
        for alarm in alike:
            site = select(alarm.when, float(alarm.site), site)
        fired, site = (site >= 0, site) if len(alike) > 1 else (alarm.when, float(alarm.site))
        for i, value in enumerate([float(alarm.status), site, *alarm.values]):
            first[i] = select(fired, value, first[i])
    latched = maximum(graph.load(k.STATUS), graph.load(k.PYTHON_STATUS))
    wins = logical_and(first[0] > latched, latched < k.FAULT)
    return [Store(slot, select(wins, value, graph.load(slot))) for slot, value in zip(slots, first, strict=True)]


class Taps:
    """Values inside the derivative that it also stores, so that other functions can load them."""

    def __init__(self, graph: Graph, layout: Layout, derivative: Sequence[Store]) -> None:
        self._graph, self._layout = graph, layout
        nodes = cone(values_of(derivative))
        calls_python = any(node.op == "call" for node in nodes)
        computed = {node.id for node in nodes if node.op not in LEAVES and node.op != "product"}  # which is no number
        self._inside = set() if calls_python else computed
        self._slots = {s.value.id: s.slot for s in derivative if type(s.value) is Sym and s.slot >= k.HEADER}
        self.stores: list[Store] = []

    def use(self, stores: list[Store], share: float) -> list[Store] | None:
        """`stores`, for running just after the derivative; None if they need less than `share` of its work."""
        values = values_of(stores)
        nodes = cone(values)
        if sum(node.id in self._inside for node in nodes) < max(100, share * len(self._inside)):
            return None
        # To tap a value inside a branch would take its work out of the branch, so the guarded value is tapped whole.
        guards = [node for node in nodes if node.op == "guarded" and node.args[2].id in self._inside]
        self._inside.update(node.id for node in guards)
        nodes = cone(values, guards)
        needed = [item for pair in values for item in pair if type(item) is Sym]
        needed += [arg for node in nodes if node.id not in self._inside for arg in node.args]
        loads: dict[Sym, Any] = {}
        for node in needed:
            if node.id in self._inside:
                if node.id not in self._slots:
                    self._slots[node.id] = self._layout.reserve(1)
                    self.stores.append(Store(self._slots[node.id], node))
                loads[node] = self._graph.load(self._slots[node.id])
        return with_values(stores, substitute(values, loads))
