"""Puts a function's operations in order, and into branches the work that only guarded values need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtsim.compiler.graph import Sym
from rtsim.compiler.rewrite import LEAVES, cone, roots

LANES = 4
"""The doubles in a 256-bit register."""
TRIGONOMETRIC = ("sin", "cos")
_NEVER_SKIPPED = frozenset({*TRIGONOMETRIC, "call", "product", "row"})
"""These stay out of branches: they are batched, or are foreign code, or share a stretch of scratch."""


@dataclass(frozen=True, eq=False)
class Assignment:
    """Sets a guarded value: first to what it is otherwise, and then, inside its branch, to what it is there."""

    guard: Sym
    value: Sym


@dataclass(frozen=True, eq=False)
class Branch:
    """Steps that are taken only if a condition holds."""

    condition: Sym
    steps: list[Step]


class TangledBranches(Exception):
    """The error for a branch that needs one of its own results."""


Operation = Sym | list[Sym]
"""One node, or sines and cosines of up to `LANES` angles that are computed together."""
Step = Operation | Assignment | Branch
Scope = tuple[int, ...]
"""The ids of the conditions under which work is done, the outermost first."""


def _batches(nodes: Sequence[Sym], batch_size: int) -> dict[int, list[Sym]]:
    """The batch of each sine and cosine, by its id.

    Two can share a batch if as many others lie on the longest path to each, since neither then depends on the other.
    """
    depth: dict[int, int] = {}
    angles: dict[int, dict[int, list[Sym]]] = defaultdict(lambda: defaultdict(list))
    for node in nodes:
        before = max([depth.get(arg.id, 0) for arg in node.args], default=0)
        depth[node.id] = before + (node.op in TRIGONOMETRIC)
        if node.op in TRIGONOMETRIC:
            angles[before][node.args[0].id].append(node)
    batch_of: dict[int, list[Sym]] = {}
    for level in angles.values():
        groups = list(level.values())
        for start in range(0, len(groups), batch_size):
            batch = [node for group in groups[start : start + batch_size] for node in group]
            batch_of |= {node.id: batch for node in batch}
    return batch_of


def needs(step: Step) -> Sequence[Sym]:
    """The nodes that a step reads. The steps inside a branch have needs of their own."""
    if isinstance(step, Sym):
        return step.args
    if isinstance(step, list):
        return [node.args[0] for node in step]
    return (step.value,) if isinstance(step, Assignment) else (step.condition,)


def makes(step: Step) -> Sequence[Sym]:
    """The nodes that a step computes. A guarded value is not computed, but assigned."""
    return (step,) if isinstance(step, Sym) else step if isinstance(step, list) else ()


def schedule(values: Any, batch_size: int, known: Collection[Sym] = ()) -> list[Step]:
    """The steps that compute `values` from `known`. The order is that of tracing, which keeps related work together.

    `batch_size` angles share their sines and cosines; with 0 the C library computes them. It raises TangledBranches if
    there is no such order.
    """
    ends = {node.id for node in known}
    work = [node for node in cone(values, known) if node.op not in LEAVES and node.id not in ends]
    batch_of = _batches(work, batch_size) if batch_size else {}
    return _Scheduler(_scopes(work, roots(values)), batch_of).steps(work, [], 0)


def outside_branches(nodes: Sequence[Sym], results: Sequence[Sym]) -> set[int]:
    """The ids of those of `nodes`, the cone of `results`, that are always computed."""
    return {number for number, scope in _scopes(nodes, results).items() if not scope}


def _scopes(nodes: Sequence[Sym], results: Sequence[Sym]) -> dict[int, Scope]:
    """For each node, by its id, the innermost scope that holds all of its uses."""
    scopes: dict[int, Scope] = {node.id: () for node in results}

    def use(node: Sym, scope: Scope) -> None:
        known = scopes.setdefault(node.id, scope)
        while known != scope[: len(known)]:
            known = scopes[node.id] = known[:-1]

    for node in reversed(nodes):
        if node.op in _NEVER_SKIPPED:
            scopes[node.id] = ()
        scope = scopes[node.id]
        if node.op == "guarded":
            use(node.args[1], scope)
            for condition in node.args[2:]:
                use(condition, scope)
                scope = (*scope, condition.id)
            use(node.args[0], scope)
        else:
            for arg in node.args:
                use(arg, scope)
    return scopes


class _Task(NamedTuple):
    """A step, with all that must be known before it and all that is known after it."""

    step: Step
    before: Sequence[Sym]
    after: Sequence[Sym]


class _Scheduler:
    def __init__(self, scopes: dict[int, Scope], batch_of: dict[int, list[Sym]]) -> None:
        self._scopes, self._batch_of = scopes, batch_of

    def steps(self, nodes: Sequence[Sym], guards: Sequence[Sym], depth: int) -> list[Step]:
        """The steps of a scope that lies `depth` conditions deep.

        `nodes` are those in it, at any depth. `guards` are the guarded values outside it that are assigned in it.
        """
        own = [node for node in nodes if len(self._scopes[node.id]) == depth]
        own_guards = [node for node in own if node.op == "guarded"]
        ending = [guard for guard in guards if self._condition(guard, depth) is None]
        branches = self._branches(nodes, [*guards, *own_guards], depth)
        task_of = {node.id: task for task in branches for node in task.after}
        for node in own:
            if node.id not in task_of:
                step = self._batch_of.get(node.id, node)
                task = _Task(step, needs(step), makes(step))
                task_of |= {made.id: task for made in task.after}

        # Each assignment follows its value at once, which then need not be kept in a register.
        steps: list[Step] = []
        following: dict[int, list[Step]] = defaultdict(list)
        for guard, value in [*((g, g.args[1]) for g in own_guards), *((g, g.args[0]) for g in ending)]:
            (following[value.id] if value.id in task_of else steps).append(Assignment(guard, value))
        for task in _in_order([*(task_of[node.id] for node in own), *branches], task_of):
            if not (isinstance(task.step, Sym) and task.step.op == "row"):  # its product has left it in scratch
                steps.append(task.step)
            for node in task.after:
                steps += following.get(node.id, ())
        return steps

    def _condition(self, guard: Sym, depth: int) -> Sym | None:
        """The condition that a guarded value has yet to pass, at this depth."""
        at = 2 + depth - len(self._scopes[guard.id])
        return guard.args[at] if at < len(guard.args) else None

    def _branches(self, nodes: Sequence[Sym], guards: Sequence[Sym], depth: int) -> list[_Task]:
        inside, assigned, conditions = defaultdict(list), defaultdict(list), {}
        for node in nodes:
            if len(scope := self._scopes[node.id]) > depth:
                inside[scope[depth]].append(node)
        for guard in guards:
            if (condition := self._condition(guard, depth)) is not None:
                conditions[condition.id] = condition
                assigned[condition.id].append(guard)
        return [
            _Task(
                Branch(condition, self.steps(inside[key], assigned[key], depth + 1)),
                [arg for node in inside[key] + assigned[key] for arg in node.args],
                [guard for guard in assigned[key] if len(self._scopes[guard.id]) == depth],
            )
            for key, condition in conditions.items()
        ]


def _in_order(tasks: Sequence[_Task], task_of: Mapping[int, _Task]) -> Iterator[_Task]:
    """Each task once, after those that it needs. A node that has no task is known already."""
    begun, done = set(), set()
    for first in tasks:
        waiting = [first]
        while waiting:
            task = waiting.pop()
            if id(task) in done:
                continue
            missing = [other for node in task.before if (other := task_of.get(node.id)) and id(other) not in done]
            if not missing:
                done.add(id(task))
                yield task
            elif id(task) in begun:
                raise TangledBranches
            else:
                begun.add(id(task))
                waiting += [task, *missing]
