"""A traced function is a list of stores to memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rtsim.compiler.graph import Sym
from rtsim.compiler.primitives import clamp_index
from rtsim.compiler.rewrite import cone


class Store(NamedTuple):
    """One assignment to memory: `mem[slot] = value`.

    With an index it is `mem[slot + index] = value`, and the index is kept inside `size` slots. One that `adds` is
    `mem[slot] += value`, for a slot that the function does not otherwise touch.
    """

    slot: int
    value: Any
    index: Any = None
    size: int = 1
    adds: bool = False


def values_of(stores: Sequence[Store]) -> list[list[Any]]:
    return [[store.value, store.index] for store in stores]


def with_values(stores: Sequence[Store], values: Sequence[Sequence[Any]]) -> list[Store]:
    return [store._replace(value=value, index=index) for store, (value, index) in zip(stores, values, strict=True)]


def early_and_late(stores: Sequence[Store]) -> tuple[list[Store], list[Store]]:
    """The stores that can be made as soon as their value is known, and those that must wait for the last load."""
    fixed: dict[int, Store] = {}
    indexed, adding = [], []
    for store in stores:
        if store.adds:
            adding.append(store)
        elif type(store.index) is Sym:
            indexed.append(store)
        else:
            slot = int(store.slot) + (0 if store.index is None else clamp_index(float(store.index), store.size))
            fixed[slot] = Store(slot, store.value)
    read: set[int] = set()
    nodes = cone(values_of(stores))
    for node in nodes:
        if node.op == "load":
            read.add(node.data)
        elif node.op == "gather":
            read.update(range(node.data[0], sum(node.data)))
    late = [store for slot, store in fixed.items() if slot in read]
    return [store for slot, store in fixed.items() if slot not in read] + adding, late + indexed
