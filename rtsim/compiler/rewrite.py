"""Walks over traced values: what they depend on, and the same values with parts replaced."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from rtsim.compiler.arrays import array, plain
from rtsim.compiler.graph import Graph, Sym, Value, rebuild, value_of

LEAVES = frozenset({"const", "load", "symbol"})


def roots(values: Any) -> list[Sym]:
    if isinstance(values, np.ndarray):
        return [item for item in values.flat if type(item) is Sym]
    if isinstance(values, list | tuple):
        return [root for item in values for root in ([item] if type(item) is Sym else roots(item))]
    return [values] if type(values) is Sym else []


def cone(values: Any, stop: Collection[Sym] = ()) -> list[Sym]:
    """Every node that `values` (a Sym, an array, or nested lists) depend on, arguments first.

    A node in `stop` is listed, but not what lies behind it.
    """
    ends = {node.id for node in stop}
    found: dict[int, Sym] = {}
    waiting = roots(values)
    while waiting:
        node = waiting.pop()
        if node.id not in found:
            found[node.id] = node
            if node.id not in ends:
                waiting.extend(node.args)
    return [found[number] for number in sorted(found)]


def operation_count(values: Any) -> int:
    """The work in computing `values`. Negation is free, since it folds into its neighbour."""
    return sum(node.op not in LEAVES and node.op != "neg" for node in cone(values))


def map_values(function: Callable[[Any], Any], values: Any) -> Any:
    """`values` in the same shape, with `function` applied to each number."""
    if isinstance(values, np.ndarray):
        return array([function(item) for item in plain(values).flat]).reshape(values.shape)
    if isinstance(values, list | tuple):
        return [map_values(function, item) for item in values]
    return function(values)


def substitute(values: Any, replacements: Mapping[Sym, Value]) -> Any:
    """`values` with these nodes replaced, and simplified again."""
    new: dict[int, Value] = {
        node.id: value if isinstance(value, Sym) else float(value) for node, value in replacements.items()
    }
    for node in cone(values, replacements.keys()):
        if node.id not in new and any(arg.id in new for arg in node.args):
            new[node.id] = rebuild(node, [new[arg.id] if arg.id in new else value_of(arg) for arg in node.args])
    return map_values(lambda value: new.get(value.id, value) if type(value) is Sym else value, values)


def copied(values: Any, copy: Callable[[Graph, Sym, list[Sym]], Sym]) -> Any:
    """`values` in a new graph, with nothing simplified. `copy` makes each node from the copies of its arguments."""
    graph, new = Graph(), dict[int, Sym]()
    for node in cone(values):
        is_constant = node.op == "const"
        new[node.id] = graph.constant(node.data) if is_constant else copy(graph, node, [new[a.id] for a in node.args])
    return map_values(lambda value: new[value.id] if type(value) is Sym else value, values)


def with_selects(values: Any, keep_branches: bool) -> Any:
    """`values` with a `select` for each guarded value: in its place, or inside its branch.

    Code for several lanes takes a branch if any lane does, so the `select` inside keeps the others out of it.
    """

    def copy(graph: Graph, node: Sym, args: list[Sym]) -> Sym:
        if node.op != "guarded":
            return graph.node(node.op, args, node.data)
        value, otherwise, *conditions = args
        chosen = graph.node("select", (reduce(lambda a, b: graph.node("and", (a, b)), conditions), value, otherwise))
        return graph.node("guarded", (chosen, otherwise, *conditions)) if keep_branches else chosen

    return copied(values, copy)


def evaluate(values: Any, mem: Any = (), symbols: Mapping[Sym, float] | None = None) -> Any:
    """`values` as plain numbers, for these contents of memory and values of free variables."""
    values = substitute(values, symbols or {})
    while loads := {node: mem[node.data] for node in cone(values) if node.op == "load"}:
        values = substitute(values, loads)  # a gather becomes a load once its index is known
    return values
