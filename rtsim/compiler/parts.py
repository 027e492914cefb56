"""Cuts a traced function into parts, and emits them.

Every load sees memory as it was on entry, so a store to a slot that the function also reads waits in scratch until the
end. LLVM compiles one huge function in superlinear time, so each is cut into parts of a bounded size, and scratch also
carries values from part to part. The steps in a branch are parts of their own, which the part around them calls.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from rtsim.compiler.graph import Sym, Value
from rtsim.compiler.instructions import IN_SCRATCH, FunctionBody, passed, result_slots
from rtsim.compiler.lanes import vector_of
from rtsim.compiler.registers import for_few_registers
from rtsim.compiler.repeats import Pattern, find_repeats
from rtsim.compiler.rewrite import LEAVES, roots
from rtsim.compiler.schedule import Assignment, Branch, Step, makes, needs, schedule
from rtsim.compiler.shared_code import RoundBody, SharedBody
from rtsim.compiler.stores import Store, early_and_late, values_of

PART_OPERATIONS = 700
_ARGUMENTS = "ptr noalias %mem, ptr noalias %scratch"

Part = Sequence[Step] | Pattern


def _straight(steps: Sequence[Step]) -> list[Sequence[Step]]:
    count = -(-len(steps) // PART_OPERATIONS)
    return [for_few_registers(steps[len(steps) * i // count : len(steps) * (i + 1) // count]) for i in range(count)]


def _parts(steps: Sequence[Step]) -> Iterator[Part]:
    done = 0
    for repeat in find_repeats(steps):
        yield from _straight(steps[done : repeat.start])
        yield Pattern([steps[at : at + repeat.length] for at in range(repeat.start, repeat.stop, repeat.length)])
        done = repeat.stop
    yield from _straight(steps[done:])


class Parts:
    """A function's parts, those of its branches, and the slots of memory that they store to as they go."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.parts = list(_parts(steps))
        self.inside: dict[Branch, list[Part]] = {}
        self.all_parts = list(self._with_inner(self.parts))
        self.straight = [step for part in self.all_parts if not isinstance(part, Pattern) for step in part]
        self.targets: dict[int, list[Store]] = defaultdict(list)
        """By the id of the node that is stored."""

    def _with_inner(self, parts: Sequence[Part]) -> Iterator[Part]:
        for part in parts:
            yield part
            for step in () if isinstance(part, Pattern) else part:
                if isinstance(step, Branch):
                    self.inside[step] = list(_parts(step.steps))
                    yield from self._with_inner(self.inside[step])


def _assigned(step: Step) -> Sequence[Sym]:
    """The nodes that a step gives a value."""
    return (step.guard,) if isinstance(step, Assignment) else makes(step)


def lay_out_scratch(
    parts: Sequence[Part], waiting: Sequence[Sym], inputs: Sequence[Sym] = ()
) -> tuple[dict[int, int], int]:
    """The slot of each node that must outlive its part, by its id, and the number of slots."""
    wanted = {node.id: node for node in waiting}
    for part in parts:
        if isinstance(part, Pattern):
            wanted.update((node.id, node) for node in part.fetched())
        else:
            local = {node.id for step in part for node in makes(step)}
            wanted.update((arg.id, arg) for step in part for arg in needs(step) if arg.id not in local)
    slots, size = {node.id: slot for slot, node in enumerate(inputs)}, len(inputs)
    for part in parts:
        if isinstance(part, Pattern):  # round by round, so that the slots of one copy are evenly spaced
            columns = [nodes for nodes in part.made() if any(node.id in wanted for node in nodes)]
            kept = [node for row in zip(*columns, strict=True) for node in row]
        else:
            kept = [node for step in part for node in _assigned(step) if node.id in wanted or node.op in IN_SCRATCH]
        for node in kept:
            if node.id in slots:  # a guarded value is assigned twice
                continue
            slots[node.id] = size
            size += result_slots(node) + len(passed(node)) if node.op in IN_SCRATCH else node.width
    slots |= {node.id: slots[node.args[0].id] + node.data for node in wanted.values() if node.op == "row"}
    return slots, size


def _emit_rounds(top: FunctionBody, name: str, pattern: Pattern) -> None:
    body = RoundBody(top.module, top.slots, top.lanes, pattern)
    for step in pattern.steps:
        body.compute(step)
        for node in makes(step):
            body.keep(node, node)
    body.define(f'internal void @"{name}"({_ARGUMENTS}, ptr noalias %row, i64 %round)')
    rows = top.module.words(name, [word for row in zip(*body.columns, strict=True) for word in row])
    for number in range(pattern.count):
        row = top.number_at(rows, number * len(body.columns))
        top.lines.append(f'call void @"{name}"(ptr %mem, ptr %scratch, ptr {row}, i64 {number})')


def _emit_store(body: FunctionBody, store: Store, value: Value) -> None:
    if not store.adds:
        body.store(body.at("%mem", store.slot), body.number(value))
    elif type(value) is Sym and not (value.op == "const" and value.data == 0.0):
        pointer, kind = body.at("%mem", store.slot), vector_of(body.lanes.count)
        body.store(pointer, body.emit(f"fadd {kind} {body.load_memory(pointer)}, {body.number(value)}"))


def _emit_steps(body: FunctionBody, name: str, steps: Sequence[Step], plan: Parts) -> None:
    for number, step in enumerate(steps):
        if isinstance(step, Branch):
            with body.only_if(step.condition):
                emit_parts(body, f"{name}.{number}", plan.inside[step], plan, in_branch=True)
            continue
        if not isinstance(step, Assignment):
            body.compute(step)
        for node in _assigned(step):
            value = step.value if isinstance(step, Assignment) else node
            body.keep(node, value)
            for store in plan.targets.get(node.id, ()):
                _emit_store(body, store, value)


def _emit_shared(top: FunctionBody, name: str, steps: Sequence[Step], plan: Parts) -> None:
    body = SharedBody(top.module, top.slots, top.lanes)
    _emit_steps(body, name, steps, plan)
    shared = top.module.shared.setdefault("\n".join(body.lines), name)
    if shared == name:
        body.define(f'internal void @"{name}"({_ARGUMENTS}, ptr noalias %row)')
    top.lines.append(f'call void @"{shared}"(ptr %mem, ptr %scratch, ptr {top.module.words(name, body.row)})')


def _emit_straight(top: FunctionBody, name: str, steps: Sequence[Step], plan: Parts) -> None:
    body = FunctionBody(top.module, top.slots, top.lanes)
    _emit_steps(body, name, steps, plan)
    body.define(f'internal void @"{name}"({_ARGUMENTS})')
    top.lines.append(f'call void @"{name}"(ptr %mem, ptr %scratch)')


def emit_parts(top: FunctionBody, name: str, parts: Sequence[Part], plan: Parts, in_branch: bool = False) -> None:
    for number, part in enumerate(parts):
        if isinstance(part, Pattern):
            _emit_rounds(top, f"{name}.{number}", part)
        elif in_branch and not any(isinstance(step, Branch) for step in part):
            _emit_shared(top, f"{name}.{number}", part, plan)
        else:
            _emit_straight(top, f"{name}.{number}", part, plan)


class PlannedFunction:
    """A function's stores, and the parts that compute them from the nodes `known`, which are in scratch."""

    def __init__(self, stores: Sequence[Store], batch_size: int, known: Collection[Sym] = ()) -> None:
        early, self._late = early_and_late(stores)
        self.plan = Parts(schedule(values_of(early + self._late), batch_size, known))
        straight, self._rest = {node.id for step in self.plan.straight for node in _assigned(step)}, []
        for store in early:
            if type(store.value) is Sym and store.value.id in straight:
                self.plan.targets[store.value.id].append(store)
            else:
                self._rest.append(store)
        self.waiting = roots(values_of(self._rest + self._late))
        """The nodes that are stored after the last part."""

    def emit(self, top: FunctionBody, name: str) -> None:
        emit_parts(top, name, self.plan.parts, self.plan)
        for value in roots(values_of(self._late)):
            if value.op in LEAVES:
                top.number(value)  # read before any late store changes it
        for store in self._rest + self._late:
            if store.index is None:
                _emit_store(top, store, store.value)
            else:
                top.store_indexed(store.slot, store.index, store.size, store.value)
