"""Finds operations that could share one vector instruction: those of like limbs, or of like models.

It starts from two operations that look alike for several levels, and follows their operands for as long as those look
alike too. A group of pairs is kept if it saves more instructions than it takes to get its numbers into and out of
vectors. This is a search for speed alone: any choice of pairs gives the same results.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from rtsim.compiler.graph import Sym
from rtsim.compiler.primitives import INSTRUCTIONS, TRUTH_VALUED

_PACKABLE = frozenset({"add", "sub", "mul", "div", "neg", "fma", "select", *INSTRUCTIONS, *TRUTH_VALUED})
_COMMUTATIVE = frozenset({"add", "sub", "mul", "fma"})
"""In their first two operands, but for signs."""
_LEVELS = 5
_PARTNERS_TRIED = 3
_PASSES = ((-1, 24), (_LEVELS, 24), (_LEVELS, 2))
"""How far down a first pair must look alike (-1 is all the way), and how many instructions its group must save.

Large and exact groups are found first, so that a chance likeness does not spoil one.
"""


class Operands(NamedTuple):
    """The operands of a pair of operations, which is computed with the first one's instruction."""

    pairs: tuple[tuple[Sym, Sym], ...]
    flips: tuple[bool, ...]
    """For each pair, whether the second must change its sign. A mirrored limb subtracts where its twin adds."""


Pairs = dict[tuple[Sym, Sym], Operands]


def find_pairs(nodes: Sequence[Sym], always: Container[int], results: Sequence[Sym], width: int) -> Pairs:
    """Pairs of operations of one width, of which neither needs the other. `nodes` is the cone of `results`.

    Only those are looked at whose ids are in `always`, and so lie outside branches.
    """
    search = _Search(nodes, always, results, width)
    for depth, least_gain in _PASSES:
        search.add_groups(depth, least_gain)
    return search.pairs


def _looks(nodes: Sequence[Sym]) -> list[dict[int, int]]:
    """For each number of levels, a hash of what each node does that far down, but for constants, slots and signs.

    The last looks all the way down.
    """
    own = {node.id: hash(("add" if node.op == "sub" else node.op, node.width)) for node in nodes}
    levels = [own]
    for depth in range(_LEVELS + 1):
        level: dict[int, int] = {}
        below = levels[-1] if depth < _LEVELS else level
        for node in nodes:
            args = [below.get(arg.id, 0) for arg in node.args]
            if node.op in _COMMUTATIVE:
                args[:2] = [args[0] + args[1]]
            level[node.id] = hash((own[node.id], *args))
        levels.append(level)
    return levels


def _negated(node: Sym) -> tuple[bool, ...]:
    """Which of its operands an operation subtracts."""
    if node.op == "fma":
        return node.data[0], False, node.data[1]
    return (False, True) if node.op == "sub" else (False,) * len(node.args)


def _packing_cost(a: Sym, b: Sym) -> int:
    """In instructions. Alone, an operation reads a slot of memory with no instruction of its own."""
    if a.op == b.op == "const":
        return 0
    return 2 if a.op == b.op == "load" and b.data - a.data not in (0, 1) else 1


class _Search:
    def __init__(self, nodes: Sequence[Sym], always: Container[int], results: Sequence[Sym], width: int) -> None:
        self.pairs: Pairs = {}
        outside = [node for node in nodes if node.id in always]
        self._free = {node.id: node for node in outside if node.op in _PACKABLE and node.width == width}
        self._looks, self._results = _looks(outside), {node.id for node in results}
        self._users: dict[int, list[int]] = defaultdict(list)
        for node in nodes:
            for arg in node.args:
                self._users[arg.id].append(node.id)
        self._bits = {node.id: bit for bit, node in enumerate(outside)}
        self._needs: dict[int, int] = {}
        """For each node, the bit of each that it depends on."""
        for node in outside:
            needs = 1 << self._bits[node.id]
            for arg in node.args:
                needs |= self._needs.get(arg.id, 0)
            self._needs[node.id] = needs
        self._paired: set[int] = set()

    def add_groups(self, depth: int, least_gain: int) -> None:
        """Start from the last operations, which have the most behind them."""
        alike: dict[int, list[Sym]] = defaultdict(list)
        for node in self._free.values():
            alike[self._looks[depth][node.id]].append(node)
        tried: set[int] = set()
        for node in reversed(list(self._free.values())):
            earlier = alike[self._looks[depth][node.id]]
            earlier.pop()
            if node.id in tried or node.id not in self._free:
                continue
            partners = [other for other in earlier[: -8 * _PARTNERS_TRIED : -1] if self._can_pair(other, node)]
            groups = [self._group(other, node) for other in partners[:_PARTNERS_TRIED]]
            best = max(groups, key=self._gain, default={})
            if any((b, a) in self.pairs for operands in best.values() for a, b in operands.pairs):
                best = max(best, self._group(*reversed(next(iter(best)))), key=self._gain)
            members = [member.id for pair in best for member in pair]
            tried.update(members)
            if self._gain(best) >= least_gain:
                self.pairs |= best
                self._paired.update(members)
                for number in members:
                    del self._free[number]

    def _can_pair(self, a: Sym, b: Sym) -> bool:
        if a.id not in self._free or b.id not in self._free or self._looks[0][a.id] != self._looks[0][b.id]:
            return False
        return not self._needs[max(a.id, b.id)] >> self._bits[min(a.id, b.id)] & 1

    def _likeness(self, a: Sym, b: Sym) -> int:
        if a is b or (a, b) in self.pairs:
            return len(self._looks) + 1
        return sum([level[a.id] == level[b.id] for level in self._looks])

    def _group(self, first: Sym, second: Sym) -> Pairs:
        """The pairs behind one pair. The most alike are settled first, as they are the least likely to be chance."""
        group: Pairs = {}
        taken: set[int] = set()
        waiting = [(0, 0, 0, first, second)]
        while waiting:
            *_, a, b = heapq.heappop(waiting)
            if a.id in taken or b.id in taken:
                continue
            taken.update((a.id, b.id))
            group[a, b] = operands = self._operands(a, b, group)
            for place, (x, y) in enumerate(operands.pairs):
                if x.id not in taken and self._can_pair(x, y):
                    heapq.heappush(waiting, (-self._likeness(x, y), len(group), place, x, y))
        return group

    def _operands(self, a: Sym, b: Sym, group: Pairs) -> Operands:
        pairs, negated = tuple(zip(a.args, b.args, strict=True)), _negated(b)
        if a.op in _COMMUTATIVE:
            crossed = ((a.args[0], b.args[1]), (a.args[1], b.args[0]), *pairs[2:])
            as_is, across = (sum([self._likeness(*p) + (p in group) for p in way[:2]]) for way in (pairs, crossed))
            if across > as_is:
                pairs, negated = crossed, negated[::-1] if b.op == "sub" else negated
        return Operands(pairs, tuple([x != y for x, y in zip(_negated(a), negated, strict=True)]))

    def _gain(self, group: Pairs) -> int:
        """The instructions saved, less those that put numbers into vectors and take them out, and change signs."""
        members = {member.id for pair in group for member in pair}
        operands = {
            pair for each in group.values() for pair in each.pairs if pair not in group and pair not in self.pairs
        }
        packs = sum([_packing_cost(*pair) for pair in operands])
        unpacks = sum(
            b.id in self._results or any(user not in members and user not in self._paired for user in self._users[b.id])
            for _, b in group
        )
        return len(group) - packs - unpacks - sum([sum(each.flips) for each in group.values()])
