"""Splits a derivative, so that two stages of RK4 share the work that depends on positions alone.

The next stage's positions follow from this stage's velocities, so they are known before this stage is evaluated. The
sines, the kinematics and the factors of the mass matrix are therefore computed for both at once, in two lanes. Each
lane keeps its results with the inputs that gave them, and they are used only if those inputs are still the same to the
bit. So a wrong guess costs time, and never changes a result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rtsim.compiler.graph import Graph, Sym
from rtsim.compiler.rewrite import LEAVES, cone, copied, map_values, operation_count, roots
from rtsim.compiler.schedule import LANES, outside_branches
from rtsim.compiler.stores import Store, values_of, with_values

LEAST_SHARED = 40
"""Fewer operations than this do not pay for the comparison."""
_LEAST_PER_INPUT = 16
"""To copy and compare one input costs as much as sharing this many operations saves."""
_MOST_STEADY_WORK = 32
_ONE_LANE = frozenset({"guarded", "gather", "call", "product", "symbol"})


class Stages(NamedTuple):
    """Where RK4 keeps what a derivative needs to guess the next stage's positions."""

    positions: range
    """Their slots."""
    changing: Collection[int]
    """The slots that differ from stage to stage, the positions among them."""
    rate_slot: int
    """Of the first position's rate."""
    start_slot: int
    """Of the first position as it was at the start of the step."""
    number_slot: int
    """Of the stage's number, 0 to 3."""
    reach_slot: int
    """Of the time from the start of the step to the next stage."""
    reserve: Callable[[int], int]
    """Takes so many more slots of memory, and returns the first."""


class Split(NamedTuple):
    """A derivative, cut in two."""

    stores: list[Store]
    """The derivative itself, whose values now depend on `shared`."""
    shared: list[Sym]
    """The nodes that are computed in two lanes, and that `stores` need."""
    inputs: dict[int, Sym]
    """What `shared` are computed from, by the slot of which each is a copy. No step computes these."""


def _is_steady(node: Sym) -> bool:
    """Whether a guarded value only ever takes one of a few constants, as the armature of an end stop does."""

    def is_choice(value: Sym) -> bool:
        return value.op == "const" or (value.op == "select" and all(map(is_choice, value.args[1:])))

    if node.op != "guarded" or node.args[0].op != "select" or not all(map(is_choice, node.args[:2])):
        return False
    return operation_count(node.args[0]) <= _MOST_STEADY_WORK


def set_steady_aside(values: Any, stages: Stages) -> tuple[list[Store], Any]:
    """Stores of the values that seldom change, and `values` as loads of them. They are then inputs like any other."""
    nodes = cone(values)
    always = outside_branches(nodes, roots(values))
    steady = [node for node in nodes if node.id in always and _is_steady(node)]
    if not steady:
        return [], values
    first = stages.reserve(len(steady))
    slots = {node.id: first + i for i, node in enumerate(steady)}

    def copy(graph: Graph, node: Sym, args: list[Sym]) -> Sym:
        return graph.load(slots[node.id]) if node.id in slots else graph.node(node.op, args, node.data)

    return [Store(slots[node.id], node) for node in steady], copied(values, copy)


def _known_from(loads: Sequence[Sym], nodes: Sequence[Sym], always: Container[int]) -> dict[int, Sym]:
    """Those of `nodes` that two lanes can compute from these loads, by their ids."""
    known = {load.id: load for load in loads}
    for node in nodes:
        can_be = node.op == "const" or (node.id in always and node.op != "load" and node.op not in _ONE_LANE)
        if can_be and all(arg.id in known for arg in node.args):
            known[node.id] = node
    return known


def _worth_comparing(loads: Sequence[Sym], shared: Mapping[int, Sym]) -> Iterator[Sym]:
    """The loads from which much of the shared work follows, as it does from a mass and not from a spring's rate."""
    users = defaultdict(list)
    for node in shared.values():
        for arg in node.args:
            users[arg.id].append(node.id)
    for load in loads:
        following, waiting = set[int](), [load.id]
        while waiting and len(following) < _LEAST_PER_INPUT:
            new = set(users[waiting.pop()]) - following
            following |= new
            waiting += new
        if len(following) >= _LEAST_PER_INPUT:
            yield load


def split(stores: Sequence[Store], stages: Stages) -> Split | None:
    """None if there is too little to share."""
    values = values_of(stores)
    nodes = cone(values)
    always, known = outside_branches(nodes, roots(values)), [node for node in nodes if node.op == "load"]
    positions = [load for load in known if load.data in stages.positions]
    fixed = [load for load in known if load.data not in stages.positions and load.data not in stages.changing]
    shared = _known_from([*positions, *fixed], nodes, always)
    shared = _known_from([*positions, *_worth_comparing(fixed, shared)], list(shared.values()), always)
    work = [node for node in shared.values() if node.op not in LEAVES]
    loads = {arg.id: arg for node in work for arg in node.args if arg.op == "load"}
    full = sum(node.width == LANES for node in work)  # these fill a vector already, so they gain nothing
    if len(work) - 2 * full < max(LEAST_SHARED, 4 * len(loads)):
        return None

    # The copies keep their ids, and so their order. An input has its load's id, but below zero.
    inputs = {number: Sym(load.graph, -1 - number, "input", (), load.data) for number, load in loads.items()}
    new: dict[int, Sym] = {}
    for node in nodes:
        args = [inputs[a.id] if node.id in shared and a.id in inputs else new[a.id] for a in node.args]
        new[node.id] = Sym(node.graph, node.id, node.op, tuple(args), node.data, node.width) if args else node
    needed = {node.id for node in roots(values)} | {a.id for n in nodes if n.id not in shared for a in n.args}
    values = map_values(lambda value: new[value.id] if type(value) is Sym else value, values)
    return Split(
        with_values(stores, values),
        [new[node.id] for node in work if node.id in needed],
        {node.data: node for node in sorted(inputs.values(), key=lambda node: node.data)},
    )


def guesses(stores: Sequence[Store], slots: Sequence[int], stages: Stages) -> list[list[Sym]] | None:
    """For each slot, its value now and in the next stage. None if the positions' rates call foreign code.

    The arithmetic is RK4's own, so that the guess is right to the bit.
    """
    given = {store.slot - stages.rate_slot + stages.positions.start: store.value for store in stores}
    moving = [slot for slot in slots if slot in stages.positions and slot in given]
    rates = copied([given[slot] for slot in moving], lambda graph, node, args: graph.node(node.op, args, node.data))
    nodes = cone(rates)
    if any(node.op in _ONE_LANE for node in nodes):
        return None
    graph = nodes[0].graph if nodes else Graph()
    is_first, ahead = graph.node("eq", (graph.load(stages.number_slot), 0.0)), {}
    for slot, rate in zip(moving, rates, strict=True):
        start = graph.load(stages.start_slot + slot - stages.positions.start)
        move = graph.node("mul", (graph.load(stages.reach_slot), rate))
        ahead[slot] = graph.node("add", (graph.node("select", (is_first, graph.load(slot), start)), move))
    return [[graph.load(slot), ahead.get(slot, graph.load(slot))] for slot in slots]
