"""Decides which models are compiled and which run as Python, and keeps the reasons."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from types import MethodType
from typing import Literal

from rtsim.compiler.errors import is_users_class
from rtsim.params.errors import NOWHERE, ConfigError, Place, Problems
from rtsim.systems.analysis.bytecode import Reading, Variable, read_method, returns_nothing
from rtsim.systems.analysis.untraceable import Disagreement, Untraceable
from rtsim.systems.constraints import Checker
from rtsim.systems.events import Phase
from rtsim.systems.flat.flatten import Flat, Leaf, PortRef
from rtsim.systems.flat.resolved import Action, place_of
from rtsim.systems.native_model import NativeModel
from rtsim.systems.task_setting import asks_for_task

Where = Literal["compiled", "beside", "inside"]
BESIDE_PHASES = (Phase.BEFORE_STEP, Phase.SAMPLE, Phase.UNRESTRICTED, Phase.DISCRETE)


@dataclass
class Placement:
    """How one model runs."""

    name: str
    where: Where = "compiled"
    """Of these, "compiled" is in the tick, "inside" is in the tick as Python, and "beside" is as a task."""
    kind: Literal["traced", "native", "python"] = "traced"
    reason: str = ""
    """Why it is a Python model."""
    place: Place = NOWHERE
    publishes: list[str] = field(default_factory=list)
    """Its publishes that run as Python, on a copy of the signals."""
    delay_ns: int = 0
    """How late its outputs are, if it is a task."""
    integers_in_memory: bool = False
    """Its whole-number parameters can be set in a run, and are not compiled in."""

    disagreed: bool = False
    """It runs as Python because its compiled form gave other results."""
    adds_comparisons: str = ""
    """A method whose result differs from NumPy's because a sum of comparisons counts them."""

    def traced_in_tick(self, action: Action) -> bool:
        """Whether the tick's generated code runs an event, or calls Python to."""
        if self.kind == "python":
            return self.where == "inside"
        if action.native or action.name in self.publishes:
            return False
        return self.where == "compiled" or action.phase is Phase.PUBLISH

    def left_to_python(self, action: Action) -> bool:
        """Whether an event that is no update runs as Python outside the tick."""
        if self.kind == "python":
            return self.where == "beside" and action.phase not in BESIDE_PHASES
        return action.name in self.publishes

    def __str__(self) -> str:
        delay = f", with its outputs {self.delay_ns / 1e6:g} ms late" if self.delay_ns else ""
        if self.kind == "python":
            where = f"{self.place}: " if self.place.file else ""
            return f"{self.name}: Python, {self.where} the loop{delay} ({where}{self.reason})"
        text = f"{self.name}: {'native' if self.kind == 'native' else 'compiled'}"
        if self.where == "beside":
            text += f", as a task{delay}"
        if self.publishes:
            text += f", but for its publishes ({', '.join(self.publishes)}), which run as Python outside the tick"
        return text


class Placements:
    """How each of a diagram's models runs. `default` is where a Python model goes that has no setting of its own."""

    def __init__(self, flat: Flat, default: Where) -> None:
        self._default = default
        self._readings: dict[tuple[str, object], Reading] = {}
        self.of = {leaf: Placement(leaf.title, integers_in_memory=leaf.is_users) for leaf in flat.leaves.values()}
        users = [leaf for leaf in self.of if leaf.is_users]
        self._refuse_mistakes(users)
        self._written = {
            variable for leaf in users for f in leaf.members.functions() for variable in self.reading(leaf, f).writes
        }
        for leaf, placement in self.of.items():
            self._check_native(leaf)
            if isinstance(leaf.system, NativeModel):
                placement.kind = "native"
            if _is_task(leaf):
                placement.where = "beside"
            if why := self._why_python(leaf):
                self._demote(leaf, *why)
            for action in leaf.members.actions:
                if action.phase is Phase.PUBLISH and not self._only_watches(leaf, action):
                    placement.publishes.append(action.name)

    def give_way(self, failure: Untraceable) -> None:
        """Ask less of the tracer for the model that it failed on."""
        leaf, placement = failure.leaf, self.of[failure.leaf]
        publishes = [action.name for action in leaf.members.actions if action.phase is Phase.PUBLISH]
        if placement.integers_in_memory and any(type(getattr(leaf.system, n)) is int for n in leaf.members.params):
            placement.integers_in_memory = False
        elif failure.member in publishes and failure.member not in placement.publishes:
            placement.publishes.append(failure.member)
        else:
            self._demote(leaf, failure.reason, failure.place)
            placement.disagreed = isinstance(failure, Disagreement)

    def built_in(self, parameter: PortRef) -> bool:
        """Whether a user's model reads a parameter from `self`, where a change made in a run would not show."""
        leaf = parameter.leaf
        if not leaf.is_users:
            return False
        constructors = [vars(base).get("__init__") for base in type(leaf.system).__mro__ if is_users_class(base)]
        functions = [*leaf.members.functions(), *constructors]
        return any((id(leaf.system), parameter.port.name) in self.reading(leaf, f).reads for f in functions)

    def names_read(self, leaf: Leaf, functions: Iterable[object] | None = None) -> set[str]:
        """The names in these methods, or in all of the model's, and in those of the outputs that they name."""
        members = leaf.members
        names: set[str] = set()
        waiting: list[object] = list(members.functions() if functions is None else functions)
        while waiting:
            fresh = self.reading(leaf, waiting.pop()).names - names
            names |= fresh
            waiting += [members.outputs[name].function for name in fresh & members.outputs.keys()]
        return names

    def variables(self, leaf: Leaf, written_only: bool) -> set[Variable]:
        """What a user's model writes other than through its states, or all that it reads or writes so."""
        found: set[Variable] = set()
        if leaf.is_users:
            for reading in (self.reading(leaf, function) for function in leaf.members.functions()):
                found |= reading.writes
                if not written_only:
                    found |= {*reading.reads, *((id(shared.value), "") for shared in reading.shared)}
        return found

    def warnings(self) -> list[str]:
        """A sentence for each model that is late although nothing asked for that, or that differs from Python."""
        sentences = []
        for leaf, placement in self.of.items():
            asked = leaf.system.python == "beside" or _is_task(leaf)
            where = f"{placement.place}: " if placement.place.file else ""
            if placement.adds_comparisons:
                sentences.append(
                    f"{placement.name} adds two comparisons in its {placement.adds_comparisons}, which is 2 in "
                    "compiled code where NumPy gives True; write `(a > 0) | (b > 0)` for either, or "
                    "`int(a > 0) + int(b > 0)` to count"
                )
            if placement.delay_ns and not asked:
                sentences.append(
                    f"{placement.name} runs as a Python model beside the loop, so its outputs are one period "
                    f"({placement.delay_ns / 1e6:g} ms) late ({where}{placement.reason}); "
                    'rewrite it so that it compiles, or accept the delay with python = "beside"'
                )
            elif placement.disagreed:
                sentences.append(
                    f"{placement.name} runs as a Python model ({where}{placement.reason}); "
                    f'rewrite it so that the two agree, or accept that with python = "{placement.where}"'
                )
        return sentences

    def check(self) -> None:
        """Refuse what cannot be done beside the loop."""
        problems = Problems()
        for leaf, placement in self.of.items():
            if placement.where == "inside" and _is_task(leaf):
                problems.add("a task cannot run inside the loop; give task = false too", leaf.system.place("python"))
            misfit = next((action for action in leaf.members.actions if not _can_run_beside(action)), None)
            if placement.where == "beside" and misfit:
                if placement.kind == "python" and not _is_task(leaf):
                    why, way_out = f"cannot be compiled ({placement.reason})", 'python = "inside"'
                else:
                    why, way_out = "is a task", "task = false"
                problems.add(
                    f"{leaf.title} {why}, and its {misfit.name} cannot run beside the loop, where only outputs, "
                    f"publishes and periodic updates can; rewrite it, or give it {way_out}",
                    placement.place if placement.place.file else place_of(misfit.function),
                )
            for name, wires in leaf.wires.items():
                source = wires[0].source
                if source.port.abstract and self.of[source.leaf].where != placement.where:
                    problems.add(
                        f"{source.path} passes an object to {leaf.key(name)}, but one runs inside the loop and the "
                        "other beside it; give both the same python setting",
                        wires[0].place,
                    )
        problems.raise_if_any()

    def _demote(self, leaf: Leaf, reason: str, place: Place) -> None:
        placement, asked = self.of[leaf], leaf.system.python
        if placement.kind == "native":
            raise ConfigError(
                f"{leaf.title} is a native model, so it cannot run as Python ({reason}); move that to another model",
                place if place.file else leaf.place,
            )
        if asked in ("beside", "inside"):
            placement.where = asked
        elif placement.where != "beside":
            placement.where = self._default
        placement.kind, placement.reason, placement.place = "python", reason, place

    @staticmethod
    def _check_native(leaf: Leaf) -> None:
        steps = [action for action in leaf.members.actions if action.native]
        if len(steps) != (1 if isinstance(leaf.system, NativeModel) else 0) or not all(a.regular for a in steps):
            raise ConfigError(
                f"{leaf.title} is no sound native model; derive it from NativeModel, with one periodic native_step",
                leaf.place,
            )

    def _refuse_mistakes(self, leaves: list[Leaf]) -> None:
        """Refuse what would run, and do nothing."""
        problems = Problems()
        for leaf in leaves:
            states = leaf.members.states
            numeric = {name for name, port in (states | leaf.members.inputs).items() if not port.abstract}
            for function in leaf.members.functions():
                reading = self.reading(leaf, function)
                for name, place in reading.declarations.items():
                    problems.add(f"self.{name} is only a declaration; read its value as c.{name}", place)
                for name in numeric & reading.edits.keys():
                    problems.add(
                        f"c.{name} is a copy, so this assignment is lost; write `{name} = c.{name}`, "
                        "change that, and return it",
                        reading.edits[name],
                    )
            for action in leaf.members.actions:
                if action.states and returns_nothing(action.function):
                    message = f"{action.name} returns nothing; return its result for {', '.join(action.states)}"
                    problems.add(message, place_of(action.function))
        problems.raise_if_any()

    def reading(self, leaf: Leaf, function: object) -> Reading:
        key = (leaf.path, function if isinstance(function, MethodType) else id(function))
        if key not in self._readings:
            self._readings[key] = read_method(function, leaf.system)
        return self._readings[key]

    def _why_python(self, leaf: Leaf) -> tuple[str, Place] | None:
        members = leaf.members
        if leaf.system.python in ("beside", "inside"):
            return "it was asked to", leaf.system.place("python")
        for port in (*members.states.values(), *members.outputs.values(), *map(members.inputs.get, leaf.wires)):
            if port and port.abstract:
                hint = "; give it a size of 1 to hold a number" if port.abstract in (bool, int) else ""
                if issubclass(port.abstract, IntEnum):
                    hint = f"; give it a size of 1 and names={port.abstract.__name__} to hold a number with a name"
                return f'"{port.name}" holds a Python object{hint}', NOWHERE
        if leaf.is_users:
            for function in members.functions(publishes=False):
                if effect := self._effect(leaf, function):
                    return effect
        return None

    def _effect(self, leaf: Leaf, function: object) -> tuple[str, Place] | None:
        reading = self.reading(leaf, function)
        if reading.effect:
            return reading.effect
        for variable, (name, place) in reading.reads.items():
            if variable in self._written:
                return f'it reads "{name}", which another method changes; keep that in a State', place
        return None

    def _only_watches(self, leaf: Leaf, action: Action) -> bool:
        """Whether a publish is there to end the run, and does nothing else."""
        ends = isinstance(action.function, Checker) or bool(
            self.reading(leaf, action.function).names & {"stop", "fail"}
        )
        return ends and not self._effect(leaf, action.function)


def _is_task(leaf: Leaf) -> bool:
    return bool(leaf.system.task) if isinstance(leaf.system, NativeModel) else asks_for_task(leaf.system)


def _can_run_beside(action: Action) -> bool:
    if action.times or action.crossing:
        return False
    if action.phase in (Phase.INITIALIZE, Phase.PUBLISH):
        return True
    return action.regular and (action.phase in BESIDE_PHASES or action.native)
