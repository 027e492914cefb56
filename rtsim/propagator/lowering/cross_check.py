"""Checks each user's traced model against the same model on plain numbers, at a few seeded points.

The tracer refuses what it knows that it cannot follow. This catches what it does not know of, such as code that asks
a value for its type. It must not accuse a sound model, so a difference counts only where none is to be expected.
"""

from __future__ import annotations

import json
import linecache
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from rtsim.compiler import Graph, array, cone, evaluate, load_array
from rtsim.compiler.primitives import TRUTH_VALUED
from rtsim.params.errors import ConfigError
from rtsim.propagator import machine as k
from rtsim.propagator.lowering.layout import Layout
from rtsim.propagator.lowering.tracing import Tracing
from rtsim.support import cache
from rtsim.systems.analysis.untraceable import Disagreement, Untraceable
from rtsim.systems.flat.evaluation import Evaluation
from rtsim.systems.flat.flatten import Leaf, PortRef
from rtsim.systems.flat.nodes import SEED, TIME
from rtsim.systems.flat.resolved import Action, place_of

T = TypeVar("T")
Member = PortRef | Action

_SPREADS = (0.0, 0.1, 1.0, 1.0, 10.0)
"""How far the inputs and states are from their initial values, at each point."""
_WHOLE_POINTS = 3
"""At this many more, they are small whole numbers, as flags, modes and indexes are."""
_TOLERANCE = 1e-6
"""Relative. Rounding gives far less, and a computation that was misread far more."""
_NUDGE = 1e-10
"""A difference is put down to rounding if moving the point by this share of itself changes the answer as much."""


def check_once(tick: Tracing, code_names: Collection[str]) -> None:
    """Raise Disagreement for a user's model that its traced form does not match.

    A sum of comparisons is compiled as a count by design, so that difference is only noted in the model's placement.
    A pass is remembered in the cache, under the models' source and `code_names`, which tell the compiled code.
    """
    leaves = [leaf for leaf, how in tick.placements.of.items() if leaf.is_users and how.kind == "traced"]
    if not leaves:
        return
    files = sorted({place_of(function).file or "" for leaf in leaves for function in leaf.members.functions()})
    texts = ["".join(linecache.updatecache(file)) for file in files if file]
    entry = cache.digest(*code_names, *texts, *(type(leaf.system).__qualname__ for leaf in leaves)) + ".checked.json"
    if not all(texts) or (notes := cache.load(entry)) is None:
        notes = json.dumps([_ModelCheck(tick, leaf).run() for leaf in leaves]).encode()
        cache.save(entry, notes)
    for leaf, member in zip(leaves, json.loads(notes), strict=True):
        tick.placements.of[leaf].adds_comparisons = member


class _Alone(Tracing):
    """One model, traced as in the tick but on a memory of its own, where its inputs are too."""

    def __init__(self, tick: Tracing) -> None:
        Evaluation.__init__(self, tick.flat, tick.values, Graph())
        self.placements, self.layout, self._tick = tick.placements, Layout(), tick
        self.memo |= {TIME: self.graph.load(k.TIME), SEED: self.graph.load(k.SEED)}
        self.inputs: dict[str, slice] = {}

    def compute_input(self, found: PortRef) -> Any:
        if found.port.abstract:
            return Evaluation.compute_input(self, found)
        size = found.port.size or len(self._tick.memo.get(("input", found.key), [0.0]))
        usual = self.values.get(found.key, found.port.value)
        slot = self.layout.hold(np.resize(0.0 if usual is None else usual, size))
        self.inputs[found.key] = slice(slot, slot + size)
        return load_array(self.graph, slot, size)

    def compute_output(self, found: PortRef) -> Any:
        return Evaluation.compute_output(self, found)


class _OnNumbers(Evaluation):
    """The same model on the numbers in that memory. If it is `strict`, an operation that has no result raises."""

    def __init__(self, traced: _Alone, mem: Any, strict: bool) -> None:
        stored = {key: region.form.decode(mem[region.slots]) for key, region in traced.layout.regions.items()}
        super().__init__(traced.flat, traced.values | stored)
        self.memo |= {("input", key): mem[slots].copy() for key, slots in traced.inputs.items()}
        self.memo |= {TIME: mem[k.TIME], SEED: mem[k.SEED]}
        self._errors = dict.fromkeys(("invalid", "divide", "over") if strict else (), "raise")

    def call(self, leaf: Leaf, member: str, source: Any, body: Callable[[], T]) -> T:
        return super().call(leaf, member, source, np.errstate(**self._errors)(body))  # type: ignore[arg-type]


class _ModelCheck:
    def __init__(self, tick: Tracing, leaf: Leaf) -> None:
        self._leaf, self._traced = leaf, _Alone(tick)
        outputs = [PortRef("output", leaf, port) for port in leaf.members.outputs.values() if port.function]
        actions = [action for action in leaf.members.actions if action.name not in tick.placements.of[leaf].publishes]
        self._results: list[tuple[Member, Any]] = []
        members: list[Member] = [*outputs, *actions]
        for member in members:
            with suppress(Untraceable, ConfigError):  # Then the tick does not use it either.
                self._results.append((member, self._traced.settle(self._result(self._traced, member))))

    def run(self) -> str:
        """Raise Disagreement, or return the name of a member that differs only by adding comparisons, or ""."""
        adds_comparisons = ""
        for mem in self._points():
            for member, traced in self._results:
                if difference := self._difference(member, traced, mem):
                    found: Any = member.port if isinstance(member, PortRef) else member
                    if _adds_true_comparisons(traced, mem):
                        adds_comparisons = found.name
                        continue
                    actual, expected = difference
                    reason = f"compiled, its {found.name} would give {actual:.7g} where Python gives {expected:.7g}"
                    raise Disagreement(self._leaf, found.name, reason, place_of(found.function))
        return adds_comparisons

    def _result(self, evaluation: Evaluation, member: Member) -> Any:
        """All that an output or an event gives, as one vector."""
        if isinstance(member, PortRef):
            return evaluation.read(member)
        effects = evaluation.run(self._leaf, member, member.period)
        changed = [x for made, value in effects.changes.values() for x in (made, *np.ravel(np.where(made, value, 0.0)))]
        raised = [sum(alarm.when for alarm in effects.alarms if alarm.fault == fault) > 0 for fault in (False, True)]
        return array([*changed, *raised])

    def _points(self) -> Iterator[Any]:
        """Memories with other inputs, states and times. Parameters and delay lines stay as they are."""
        traced, rng = self._traced, np.random.default_rng(0)
        start = traced.layout.image()
        varies = np.zeros(len(start), bool)
        states = [
            r.slots for r in traced.layout.regions.values() if r.found.kind == "state" and not r.found.port.length
        ]
        for slots in (*traced.inputs.values(), *states, slice(k.TIME, k.TIME + 1)):
            varies[slots] = True
        for spread in _SPREADS:
            mem = start + varies * spread * rng.normal(size=len(start))
            mem[k.TIME] = abs(mem[k.TIME])
            yield mem
        for _ in range(_WHOLE_POINTS):
            yield np.where(varies, rng.integers(0, 3, len(start)), start)

    def _on_numbers(self, member: Member, mem: Any, strict: bool = False) -> Any:
        """None where the model raises, as at an index that is too large. Compiled code never does."""
        try:
            return np.array(self._result(_OnNumbers(self._traced, mem, strict), member), float)
        except Exception:
            return None

    def _difference(self, member: Member, traced: Any, mem: Any) -> tuple[float, float] | None:
        """A compiled value and Python's, if they differ at this point and should not."""
        if (expected := self._on_numbers(member, mem)) is None or not np.isfinite(expected).all():
            return None
        actual = np.ravel(evaluate(traced, mem))
        if len(actual) != len(expected):  # One branch gives a single number, which stands for all.
            actual, expected = (np.resize(each, max(len(actual), len(expected))) for each in (actual, expected))
        gaps = np.nan_to_num(abs(actual - expected), nan=np.inf)
        wrong = gaps > _TOLERANCE * (abs(expected) + _TOLERANCE * max(abs(expected).max(), abs(mem).max()))
        if not wrong.any() or self._searches_out_of_order(mem):
            return None
        rng = np.random.default_rng(1)
        for nudge in (0.0, _NUDGE, -_NUDGE, _NUDGE * rng.normal(size=len(mem)), _NUDGE * rng.normal(size=len(mem))):
            nearby = self._on_numbers(member, mem * (1 + nudge * self._nudged_slots(mem)), strict=True)
            if nearby is None:
                return None
            wrong &= abs(np.resize(nearby, len(expected)) - expected) < gaps / 10
        return (actual[wrong][0], expected[wrong][0]) if wrong.any() else None

    def _nudged_slots(self, mem: Any) -> Any:
        """The slots that may be nudged: all but whole-number parameters, the seed and delay lines."""
        free = np.ones(len(mem), bool)
        free[k.SEED] = False
        for region in self._traced.layout.regions.values():
            free[region.slots] = region.form.cast not in (int, bool) and not region.found.port.length
        return free

    def _searches_out_of_order(self, mem: Any) -> bool:
        """Whether a list that is searched is out of order at this point, where NumPy promises no result."""
        return any((np.diff(evaluate(knots, mem)) < 0).any() for knots in self._traced.graph.searched)


def _adds_true_comparisons(traced: Any, mem: Any) -> bool:
    """Whether two true comparisons are added at this point, which NumPy takes as `or`."""
    sums = [node for node in cone(traced) if node.op == "add" and all(arg.op in TRUTH_VALUED for arg in node.args)]
    return 2.0 in evaluate(sums, mem)
