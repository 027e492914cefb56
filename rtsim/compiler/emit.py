"""Traced functions to an LLVM module, as text. A function is `void name(double *mem)`."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from rtsim.compiler.fusing import fused
from rtsim.compiler.instructions import FunctionBody, LlvmModule
from rtsim.compiler.lanes import LaneLayout, vector_of
from rtsim.compiler.packing import packed
from rtsim.compiler.parts import Parts, PlannedFunction, emit_parts, lay_out_scratch
from rtsim.compiler.rewrite import with_selects
from rtsim.compiler.schedule import LANES, TangledBranches, schedule
from rtsim.compiler.stages import Stages, guesses, set_steady_aside, split
from rtsim.compiler.store_loops import emit_loop, find_loops
from rtsim.compiler.stores import Store, values_of, with_values


def emit_module(
    functions: Mapping[str, Sequence[Store]],
    has_fma: bool,
    lanes: int = 1,
    stages: Mapping[str, Stages] | None = None,
    unread: Mapping[str, Container[int]] | None = None,
) -> str:
    """`stages` names the functions that RK4 calls as its derivative. A function's `unread` slots are not stored."""
    emitter = _Emitter(has_fma, lanes)
    for name, stores in functions.items():
        emitter.add(name, stores, (stages or {}).get(name), (unread or {}).get(name, ()))
    return "\n".join([*emitter.module.definitions, *sorted(emitter.module.declarations)])


def _rewritten(stores: Sequence[Store], rewrite: Callable[..., Any], *options: Any) -> list[Store]:
    return with_values(stores, rewrite(values_of(stores), *options))


class _Emitter:
    """Each function is planned before any of it is emitted, so one that cannot be scheduled leaves nothing behind."""

    def __init__(self, has_fma: bool, lanes: int) -> None:
        self.module, self._has_fma, self._lanes = LlvmModule(), has_fma, lanes

    def add(self, name: str, stores: Sequence[Store], stages: Stages | None, unread: Container[int]) -> None:
        """Emit a function in the fastest form that can be scheduled. All forms give the same bits."""
        loops, stores = find_loops(stores)
        if loops:
            top = FunctionBody(self.module, {}, LaneLayout(self._lanes))
            for loop in loops:
                emit_loop(top, loop)
            top.lines.append(f'call void @"{name}.rest"(ptr %mem)')
            top.define(f'void @"{name}"(ptr %mem)')
            name += ".rest"
        if self._has_fma:
            stores = _rewritten(stores, fused)
        stores = [store for store in stores if store.slot not in unread]  # only now, so that the rest fuse as ever
        if self._lanes == 1:
            # Packing can tangle branches, with a vector that holds both what a branch needs and what needs the branch.
            for pack in (packed, list):
                with suppress(TangledBranches):
                    if not (stages and self._in_stages(name, stores, stages, pack)):
                        self._whole(name, self._planned(_rewritten(stores, pack)))
                    return
        else:
            with suppress(TangledBranches):
                return self._whole(name, self._planned(_rewritten(stores, with_selects, True)))
        self._whole(name, self._planned(_rewritten(stores, with_selects, False)))

    def _batch_size(self, lanes: int) -> int:
        """Our own sines and cosines need fused multiply-adds."""
        return max(LANES // lanes, 1) if self._has_fma else 0

    def _planned(self, stores: Sequence[Store]) -> PlannedFunction:
        return PlannedFunction(stores, self._batch_size(self._lanes))

    def _whole(self, name: str, function: PlannedFunction, linkage: str = "") -> None:
        slots, size = lay_out_scratch(function.plan.all_parts, function.waiting)
        top = FunctionBody(self.module, slots, LaneLayout(self._lanes))
        top.lines.append(f"%scratch = alloca {vector_of(self._lanes)}, i64 {max(size, 1)}")
        function.emit(top, name)
        top.define(f'{linkage}void @"{name}"(ptr %mem)')

    def _in_stages(self, name: str, stores: Sequence[Store], stages: Stages, pack: Callable[[Any], Any]) -> bool:
        """Emit a derivative whose two stages have their scratch in memory, if it has enough for them to share."""
        steady_stores, values = set_steady_aside(values_of(stores), stages)
        halves = split(with_values(stores, pack(values)), stages)
        if not halves or not (guessed := guesses(stores, list(halves.inputs), stages)):
            return False
        inputs, steady = list(halves.inputs.values()), self._planned(steady_stores)
        shared = Parts(schedule(halves.shared, self._batch_size(2), inputs))
        own = PlannedFunction(halves.stores, self._batch_size(1), halves.shared)
        slots, size = lay_out_scratch([*shared.all_parts, *own.plan.all_parts], own.waiting, inputs)

        # A lane's scratch starts with its inputs. Its last slot is nonzero once it has been filled.
        apart = size + 1
        first = stages.reserve(2 * apart)
        fill = [Store(first + lane * apart + i, pair[lane]) for i, pair in enumerate(guessed) for lane in (0, 1)]
        fill += [Store(first + lane * apart + size, 1.0) for lane in (0, 1)]
        self._whole(f"{name}.steady", steady, "internal ")
        self._whole(f"{name}.fill", self._planned(fill), "internal ")
        both = FunctionBody(self.module, slots, LaneLayout(2, apart))
        emit_parts(both, f"{name}.shared", shared.parts, shared)
        both.define(f'internal void @"{name}.shared"(ptr %mem, ptr %scratch)')

        top = FunctionBody(self.module, slots, LaneLayout())
        top.lines.append(f'call void @"{name}.steady"(ptr %mem)')
        number = top.emit(f"fptosi double {top.load_memory(top.at('%mem', stages.number_slot))} to i64")
        lane_0 = top.at("%mem", first)
        lane = top.at(lane_0, top.emit(f"mul i64 {top.emit(f'and i64 {number}, 1')}, {apart}"))
        stale = _is_stale(top, lane, list(halves.inputs), size)
        top.lines += [f"br i1 {stale}, label %compute, label %reuse", "reuse:", "br label %own", "compute:"]
        top.lines += [f'call void @"{name}.fill"(ptr %mem)', f'call void @"{name}.shared"(ptr %mem, ptr {lane_0})']
        top.lines += ["br label %own", "own:", f"%scratch = phi ptr [{lane}, %reuse], [{lane_0}, %compute]"]
        own.emit(top, name)
        top.define(f'void @"{name}"(ptr %mem)')
        return True


def _is_stale(body: FunctionBody, scratch: str, slots: Sequence[int], filled_slot: int) -> str:
    """Whether a lane's scratch was never filled, or filled when any of these slots of memory held other bits."""

    def word(base: str, slot: int) -> str:
        return body.emit(f"load i64, ptr {body.at(base, slot)}")

    differences = (body.emit(f"xor i64 {word('%mem', slot)}, {word(scratch, i)}") for i, slot in enumerate(slots))
    changed = body.emit(f"icmp ne i64 {reduce(lambda a, b: body.emit(f'or i64 {a}, {b}'), differences)}, 0")
    return body.emit(f"or i1 {changed}, {body.emit(f'icmp eq i64 {word(scratch, filled_slot)}, 0')}")
