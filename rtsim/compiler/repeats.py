"""Finds stretches of a schedule that do the same again and again, as for the links of a chain or a bank of models.

Straight-line code runs only as fast as the processor can fetch it, which is slower from each level of cache that it
outgrows. A stretch that repeats is compiled once, and called for each round with that round's operands.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsim.compiler.graph import Sym
from rtsim.compiler.rewrite import LEAVES
from rtsim.compiler.schedule import Assignment, Branch, Operation, Step, makes, needs

LEAST_STEPS = 1500
"""A shorter function is left as it is: the processor keeps all of it decoded."""
LEAST_ROUNDS = 4
SHORTEST_ROUND, LONGEST_ROUND = 64, 2000
_WINDOW = 24
"""The steps that must match for two places to suggest a period."""
_CANDIDATES = 24
"""The most periods that are tried."""


class Repeat(NamedTuple):
    """A stretch of a schedule that repeats itself: `count_` rounds of `length` steps each, from `start`."""

    start: int
    length: int
    count_: int

    @property
    def stop(self) -> int:
        return self.start + self.length * self.count_


def _shape(step: Step) -> Hashable:
    """A key that is equal for steps with the same instructions, whatever their operands' values and places."""
    if isinstance(step, Assignment | Branch):
        return step  # It equals no other, so it is never part of a repeat.
    if isinstance(step, list):
        angles = [node.args[0].id for node in step]
        return tuple((_shape(node), angles.index(node.args[0].id)) for node in step)
    own = step.id if step.op in ("call", "result", "product") else step.data
    return step.op, own, step.width, *[arg.op if arg.op in LEAVES else None for arg in step.args]


def _periods(shapes: NDArray[np.int32]) -> list[int]:
    """The commonest distances at which a window of steps occurs again."""
    text, size = shapes.tobytes(), shapes.itemsize
    last: dict[bytes, int] = {}
    distances: Counter[int] = Counter()
    for at in range(len(shapes) - _WINDOW):
        window = text[size * at : size * (at + _WINDOW)]
        distances[at - last.get(window, at)] += 1
        last[window] = at
    return [distance for distance, _ in distances.most_common(_CANDIDATES + 1) if 0 < distance <= LONGEST_ROUND]


def _runs(shapes: NDArray[np.int32], length: int) -> Iterator[Repeat]:
    edges = np.flatnonzero(np.diff(shapes[length:] == shapes[:-length], prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] >= (LEAST_ROUNDS - 1) * length].tolist():
        yield Repeat(start, length, (stop - start) // length + 1)


def find_repeats(steps: Sequence[Step]) -> list[Repeat]:
    """The repeats in a schedule, in order and with no overlap. Those that save the most code are chosen first."""
    if len(steps) < LEAST_STEPS:
        return []
    numbers: dict[Hashable, int] = {}
    shapes = np.array([numbers.setdefault(_shape(step), len(numbers)) for step in steps], np.int32)
    lengths = sorted({period * -(-SHORTEST_ROUND // period) for period in _periods(shapes)})
    runs = [run for length in lengths for run in _runs(shapes, length)]
    free, chosen = np.ones(len(steps), bool), []
    for run in sorted(runs, key=lambda run: -run.length * (run.count_ - 1)):
        rounds = np.flatnonzero(free[run.start : run.stop].reshape(run.count_, -1).all(axis=1)).tolist()
        if len(rounds) >= LEAST_ROUNDS and rounds[-1] - rounds[0] < len(rounds):
            chosen.append(Repeat(run.start + rounds[0] * run.length, run.length, len(rounds)))
            free[chosen[-1].start : chosen[-1].stop] = False
    return sorted(chosen)


class Pattern:
    """The steps that all rounds share. Its nodes are copies, each of which stands for one node in every round.

    An argument that is not made at one place in its own round is a node "operand", to be fetched from where it lies.
    """

    def __init__(self, rounds: Sequence[Sequence[Step]]) -> None:
        self.count = len(rounds)
        self.originals: list[Sequence[Sym]] = []
        """For each copy, by its id: the node that it stands for in each round."""
        self._copies: dict[tuple[int, ...], Sym] = {}
        self.steps: list[Operation] = []
        for column in zip(*rounds, strict=True):
            made = [self._made(nodes) for nodes in zip(*map(makes, column), strict=True)]
            self.steps.append(made if isinstance(column[0], list) else made[0])

    def _made(self, nodes: Sequence[Sym]) -> Sym:
        args = tuple(map(self._argument, zip(*[node.args for node in nodes], strict=True)))
        return self._copy(nodes, nodes[0].op, args)

    def _argument(self, nodes: Sequence[Sym]) -> Sym:
        known = self._copies.get(tuple([node.id for node in nodes]))
        if known is not None:
            return known
        is_fixed = nodes[0].op in LEAVES and all(node is nodes[0] for node in nodes)
        return self._copy(nodes, nodes[0].op if is_fixed else "operand", ())

    def _copy(self, nodes: Sequence[Sym], op: str, args: tuple[Sym, ...]) -> Sym:
        copy = Sym(nodes[0].graph, len(self.originals), op, args, nodes[0].data, nodes[0].width)
        self._copies[tuple([node.id for node in nodes])] = copy
        self.originals.append(nodes)
        return copy

    def made(self) -> list[Sequence[Sym]]:
        """For each node that a round computes, the same in every round."""
        return [self.originals[node.id] for step in self.steps for node in makes(step)]

    def fetched(self) -> list[Sym]:
        """The computed nodes that some round reads from outside its own registers."""
        operands = {arg.id for step in self.steps for arg in needs(step) if arg.op == "operand"}
        return [node for number in sorted(operands) for node in self.originals[number] if node.op not in LEAVES]
