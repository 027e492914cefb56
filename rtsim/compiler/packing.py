"""Puts like operations into the lanes of vectors, with their constants as data.

Two single numbers make a vector of two, and two of those a vector of four. A "pack" node joins two operands, and a
"half" node takes one of them out again. Every operation keeps its operands, so no bit of a result changes.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any

from rtsim.compiler.graph import Sym
from rtsim.compiler.pairing import Pairs, find_pairs
from rtsim.compiler.rewrite import cone, map_values, roots
from rtsim.compiler.schedule import LANES, outside_branches

FEWEST_NODES, MOST_NODES = 200, 30_000
"""Outside branches. A smaller function has little to gain. The search takes memory in the square of the size."""
_LEAST_SAVING = 0.05
"""Of the nodes. A few pairs by chance would gain less than they lose by breaking up a stretch that repeats."""


def packed(values: Any) -> Any:
    """`values`, computed in vectors where that takes fewer instructions."""
    width = 1
    while width < LANES:
        nodes = cone(values)
        always = outside_branches(nodes, roots(values))
        pairs = find_pairs(nodes, always, roots(values), width) if FEWEST_NODES <= len(always) <= MOST_NODES else {}
        if not pairs or len(pairs) < _LEAST_SAVING * len(always):
            break
        values = _Packer(pairs).rebuilt(values, nodes)
        width *= 2
    return values


def _in_order(nodes: Sequence[Sym], pairs: Pairs) -> Iterator[tuple[Sym, ...]]:
    """Each pair, and each other node alone, after its operands. Pairs that wait for each other are parted.

    A pair takes the place of its earlier node, and what it needs moves up with it.
    """
    together: dict[int, tuple[Sym, ...]] = {member.id: pair for pair in pairs for member in pair}
    place = {node.id: min(member.id for member in together.get(node.id, (node,))) for node in nodes}
    users, missing = defaultdict(list), {node.id: len(node.args) for node in nodes}
    for node in reversed(nodes):
        for arg in node.args:
            users[arg.id].append(node)
            place[arg.id] = min(place[arg.id], place[node.id])
    ready = [(place[node.id], node.id, node) for node in nodes if not node.args]
    heapq.heapify(ready)
    waiting: dict[int, Sym] = {}
    while ready or waiting:
        if ready:
            node = heapq.heappop(ready)[2]
            members = together.get(node.id, (node,))
            waiting[node.id] = node
            if any(member.id not in waiting for member in members):
                continue
        else:
            members = (next(iter(waiting.values())),)
            for member in together[members[0].id]:
                del together[member.id]
        yield members
        for member in members:
            del waiting[member.id]
            for user in users[member.id]:
                missing[user.id] -= 1
                if not missing[user.id]:
                    heapq.heappush(ready, (place[user.id], user.id, user))


class _Packer:
    def __init__(self, pairs: Pairs) -> None:
        self._pairs, self._ids = pairs, count()
        self._alone: dict[int, Sym] = {}
        self._vectors: dict[tuple[Sym, ...], Sym] = {}
        self._halves: dict[int, tuple[Sym, int]] = {}

    def rebuilt(self, values: Any, nodes: Sequence[Sym]) -> Any:
        results = {node.id for node in roots(values)}
        for members in _in_order(nodes, self._pairs):
            first = members[0]
            if len(members) == 1:
                self._alone[first.id] = self._new(first, first.op, [*map(self._single, first.args)], first.data)
                continue
            operands = [self._operand(*pair, flip) for pair, flip in zip(*self._pairs[first, members[1]], strict=True)]
            self._vectors[members] = vector = self._new(first, first.op, operands, first.data, 2)
            for side, member in enumerate(members):
                self._halves[member.id] = vector, side
                if member.id in results:  # taken out at once, so that the vector need not be kept
                    self._single(member)
        return map_values(lambda value: self._single(value) if type(value) is Sym else value, values)

    def _new(self, like: Sym, op: str, args: Sequence[Sym], data: Hashable = None, times: int = 1) -> Sym:
        return Sym(like.graph, next(self._ids), op, tuple(args), data, like.width * times)

    def _single(self, node: Sym) -> Sym:
        if node.id not in self._alone:
            vector, side = self._halves[node.id]
            self._alone[node.id] = self._new(node, "half", [vector], side)
        return self._alone[node.id]

    def _operand(self, a: Sym, b: Sym, flip: bool) -> Sym:
        if not flip:
            return self._vector(a, b)
        signs = self._new(a, "const", [], (1.0,) * a.width + (-1.0,) * a.width, 2)
        return self._new(a, "mul", [self._vector(a, b), signs], None, 2)

    def _vector(self, a: Sym, b: Sym) -> Sym:
        if (a, b) not in self._vectors:
            if a.op == b.op == "const":
                self._vectors[a, b] = self._new(a, "const", [], a.data + b.data if a.width > 1 else (a.data, b.data), 2)
            else:
                self._vectors[a, b] = self._new(a, "pack", [self._single(a), self._single(b)], None, 2)
        return self._vectors[a, b]
