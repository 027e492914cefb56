"""Turns a long run of stores `mem[to + i] = factor * mem[source + i] + offset` into one vector loop.

A robot has a thousand friction springs that only relax. A store may also have guarded terms, which are zero outside
their branches. They are added to memory inside those branches, so a branch that is skipped costs such a store nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rtsim.compiler.graph import Sym
from rtsim.compiler.instructions import FunctionBody
from rtsim.compiler.lanes import vector_of
from rtsim.compiler.primitives import bits
from rtsim.compiler.stores import Store, early_and_late

_WIDTH = 8
"""The numbers in a round of the loop."""
SHORTEST_RUN = 32
"""Shorter ones ran faster as single stores, from which the processor can forward to the loads that follow."""


class _Line(NamedTuple):
    """`factor * mem[slot + shift] + offset`, for the store to any slot."""

    shift: int
    factor: float
    offset: float


class StoreLoop(NamedTuple):
    """The slots that one loop stores to, and what it stores."""

    slots: range
    line: _Line


def _is_term(node: Sym) -> bool:
    return node.op == "guarded" and node.args[1].op == "const" and node.args[1].data == 0.0


def _taken_apart(slot: int, value: Any) -> tuple[_Line | None, list[Sym]]:
    """A stored value as a line, if it is one, and the guarded terms on top of it."""
    terms: list[Sym] = []
    while type(value) is Sym and value.op == "add":
        first, second = value.args
        if second.op == "const" and first.op == "mul" and [arg.op for arg in first.args] == ["load", "const"]:
            return _Line(first.args[0].data - slot, first.args[1].data, second.data), terms
        value, term = (first, second) if _is_term(second) else (second, first)
        if not _is_term(term):
            break
        terms.append(term)
    return None, []


def find_loops(stores: Sequence[Store]) -> tuple[list[StoreLoop], Sequence[Store]]:
    """The loops, and the stores that are left to make after them."""
    if sum(_taken_apart(store.slot, store.value)[0] is not None for store in stores) < SHORTEST_RUN:
        return [], stores
    early, late = early_and_late(stores)
    apart = {store.slot: _taken_apart(store.slot, store.value) for store in early}
    loops, left = [], []
    for (_, line), group in groupby(enumerate(early), lambda item: (item[1].slot - item[0], apart[item[1].slot][0])):
        run = [store for _, store in group]
        if line and len(run) >= SHORTEST_RUN:
            loops.append(StoreLoop(range(run[0].slot, run[-1].slot + 1), line))
            left += [Store(store.slot, term, adds=True) for store in run for term in apart[store.slot][1]]
        else:
            left += run
    return loops, left + late


def emit_loop(body: FunctionBody, loop: StoreLoop) -> None:
    """The first and last rounds overlap the aligned ones between them, which is harmless: no loop reads its slots."""
    emit, kind, label = body.emit, vector_of(_WIDTH), f"loop{len(body.lines)}"
    target, source = (body.at("%mem", loop.slots.start + shift) for shift in (0, loop.line.shift))
    first = _WIDTH - loop.slots.start * body.lanes.count % _WIDTH
    last = len(loop.slots) * body.lanes.count - _WIDTH
    factor, offset = (f"splat (double 0x{bits(number):016X})" for number in loop.line[1:])

    def round_at(at: int | str) -> None:
        numbers = emit(f"load {kind}, ptr {body.number_at(source, at)}, align 8")
        numbers = emit(f"fadd {kind} {emit(f'fmul {kind} {numbers}, {factor}')}, {offset}")
        body.lines.append(f"store {kind} {numbers}, ptr {body.number_at(target, at)}, align 8")

    round_at(0)
    body.lines += [f"br label %{label}.start", f"{label}.start:", f"br label %{label}", f"{label}:"]
    at = emit(f"phi i64 [{first}, %{label}.start], [%{label}.next, %{label}]")
    round_at(at)
    body.lines.append(f"%{label}.next = add i64 {at}, {_WIDTH}")
    more = emit(f"icmp slt i64 %{label}.next, {last}")
    body.lines += [f"br i1 {more}, label %{label}, label %{label}.end", f"{label}.end:"]
    round_at(last)
