"""Orders a stretch of operations so that fewer values wait in registers, and so fewer are spilled to the stack."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from rtsim.compiler.graph import Sym
from rtsim.compiler.schedule import Step, makes, needs


def for_few_registers(steps: Sequence[Step]) -> list[Step]:
    """The same steps. None moves past a branch or an assignment, and nor does a call of foreign code."""
    ordered: list[Step] = []
    for can_move, group in groupby(steps, _can_move):
        run = list(group)
        ordered += _Order(run).steps() if can_move else run
    return ordered


def _can_move(step: Step) -> bool:
    return isinstance(step, list) or (isinstance(step, Sym) and step.op not in ("call", "product"))


class _Order:
    """A step that has one user waits until that needs it. A step that is a value's last user goes as soon as it can."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        maker = {node.id: place for place, step in enumerate(steps) for node in makes(step)}
        self._sources = [sorted({maker[arg.id] for arg in needs(step) if arg.id in maker}) for step in steps]
        self._users: dict[int, set[int]] = defaultdict(set)
        """Those still to come."""
        for place, sources in enumerate(self._sources):
            for source in sources:
                self._users[source].add(place)
        self._done: set[int] = set()

    def steps(self) -> Iterator[Step]:
        waiting = [place for place in reversed(range(len(self._steps))) if len(self._users[place]) != 1]
        while waiting:
            place = waiting.pop()
            if place in self._done:
                continue
            if missing := self._missing(place):
                waiting += [place, *reversed(missing)]
                continue
            self._done.add(place)
            yield self._steps[place]
            for source in self._sources[place]:
                self._users[source].remove(place)
            last_users = {user for at in (place, *self._sources[place]) for user in self._users[at] if self._ends(user)}
            waiting += sorted(last_users, reverse=True)

    def _missing(self, place: int) -> list[int]:
        return [source for source in self._sources[place] if source not in self._done]

    def _ends(self, place: int) -> bool:
        """Whether a step is ready, and would free a register."""
        return not self._missing(place) and any(len(self._users[source]) == 1 for source in self._sources[place])
