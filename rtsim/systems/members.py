"""A system's declarations, with the sizes, units and periods that this instance gives them.

Inside the library a numeric value is always a one-dimensional array; only users see a size of 1 as a scalar.
"""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, cast

import numpy as np

from rtsim.compiler.errors import is_users_class
from rtsim.params import to_si
from rtsim.params.errors import NOWHERE, ConfigError, Place, Problems, suggest
from rtsim.params.text import show
from rtsim.params.units import same_quantity, si_unit
from rtsim.systems.constraints import Checker
from rtsim.systems.events import Constraint, Event, Phase, Trigger
from rtsim.systems.ports import DelayLine, Handler, Input, Member, Method, Output, State
from rtsim.systems.system import System

MAX_ELEMENTS = 1_000_000
# A delay line is stored as its head, the number of values it holds, and a ring of length + 1 for each element.
HEAD, FILLED, RINGS = range(3)
_UNTIMED = {Phase.INITIALIZE, Phase.DERIVATIVE, Phase.BEFORE_DERIVATIVE, Phase.AFTER_DERIVATIVE, Phase.PROJECTION}


@dataclass(frozen=True, eq=False)
class Port:
    """An input, an output or a state."""

    name: str
    size: int | None = None
    unit: str = ""
    labels: tuple[str, ...] = ()
    abstract: type | None = None
    value: Any = None
    """An input's default or a state's initial value."""
    summing: bool = False
    position: bool = False
    length: int = 0
    """Of a delay line."""
    function: Handler | None = None
    """An output's method; None if it shows the state `state`."""
    state: str = ""
    shape: tuple[int, ...] = ()
    """Of a matrix, which only its model's methods see as one. Elsewhere it is its rows, one after another."""

    def read(self, value: Any, what: str) -> Any:
        """A constant for this port, from numbers or from text with units."""
        if self.abstract:
            if isinstance(value, np.generic) and not isinstance(value, self.abstract):
                value = value.item()
            if not isinstance(value, self.abstract):
                raise ConfigError(f"{what} is {show(value)}; expected a {self.abstract.__name__}")
            return value
        items = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        items = items if isinstance(items, list | tuple) else [items] * (self.size or 1)
        if self.shape and np.array(items, object).shape == self.shape:
            items = np.array(items, object).ravel().tolist()
        if len(items) != (self.size or len(items)) or not items:
            raise ConfigError(f"{what} has {len(items)} values; expected {self.size or 'some'}")
        return np.array([x if isinstance(x, float | bool) else to_si(x, self.unit or "*") for x in items], float)


@dataclass(frozen=True, eq=False)
class Action:
    """An event, hook, derivative or constraint."""

    name: str
    function: Handler
    phase: Phase
    states: tuple[str, ...] = ()
    period: float | None = None
    offset: float = 0.0
    times: Port | None = None
    crossing: Port | None = None
    direction: str = "either"
    on: str | None = None
    period_place: Place = NOWHERE
    offset_place: Place = NOWHERE

    @property
    def regular(self) -> bool:
        """It is due at a period, or every step."""
        return not (self.times or self.crossing or self.on or self.phase in _UNTIMED)


def place_of(function: Any) -> Place:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Place(code.co_filename, code.co_firstlineno) if code else NOWHERE


def _takes_two(function: Handler) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    return True


def _is_matrix(size: Any) -> bool:
    counts = isinstance(size, tuple | list) and all(isinstance(count, int) and count > 0 for count in size)
    return counts and len(size) in (1, 2) and math.prod(size) <= MAX_ELEMENTS


def duplicate(value: Any) -> Any:
    """A deep copy, except of a thing that has none, such as an open file."""
    with suppress(TypeError):
        return copy.deepcopy(value)
    return value


@dataclass
class Members:
    system: System
    step: float
    inputs: dict[str, Port] = field(default_factory=dict)
    states: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    actions: list[Action] = field(default_factory=list)
    continuous: set[str] = field(default_factory=set)
    structural: set[str] = field(default_factory=set)
    """Parameters that give a size or a period, and so cannot change."""

    def __post_init__(self) -> None:
        self.params = self.system.params()
        self._declarations = dict(self._declared())
        problems = Problems()
        for kinds in (Input | State | DelayLine | Output, Event | Constraint):
            for name, member in self._declarations.items():
                if isinstance(member, kinds):
                    with problems.gather(
                        place_of(member.function) if isinstance(member, Method) else self.system.place()
                    ):
                        self._add(name, member)
            problems.raise_if_any()  # events are not blamed for naming a state that was refused
        self.actions = [self._classified(action) for action in self.actions]

    def port(self, ports: dict[str, Port], name: str) -> Port | None:
        """An input or output, which the system may declare only now."""
        if name not in self.inputs and name not in self.outputs and (member := self.system.declare_port(name)):
            self._add(name, member)
        return ports.get(name)

    def functions(self, publishes: bool = True) -> list[Handler]:
        """Its methods: outputs, events, and those that time an event."""
        ports = [*self.outputs.values(), *(port for a in self.actions for port in (a.times, a.crossing) if port)]
        actions = [action for action in self.actions if publishes or action.phase is not Phase.PUBLISH]
        return [port.function for port in ports if port.function] + [action.function for action in actions]

    def _declared(self) -> Iterator[tuple[str, Member]]:
        attributes: dict[str, Any] = {}
        for name, value in (item for base in reversed(type(self.system).__mro__) for item in vars(base).items()):
            if isinstance(value, type) and issubclass(value, Member):
                message = f"{self._title(name)} is not called; write `{name} = {value.__name__}(1)`"
                raise ConfigError(message, self.system.place())
            inherited = attributes.get(name)
            overrides = isinstance(inherited, Method) and inspect.isfunction(value)
            attributes[name] = replace(cast(Method, inherited), function=value) if overrides else value
        yield from ((name, value) for name, value in attributes.items() if isinstance(value, Member))
        yield from self.system.declare().items()

    def _title(self, name: str) -> str:
        return f"{type(self.system).__name__}.{name}"

    def _add(self, name: str, member: Member) -> None:
        if isinstance(member, Method) and not _takes_two(member.function):
            raise ConfigError(f"{self._title(name)} has the wrong arguments; write `def {name}(self, c):`")
        if isinstance(member, Event):
            self.actions.append(self._action(name, member))
        elif isinstance(member, Constraint):
            self.actions.append(Action(name, Checker(name, member), Phase.PUBLISH))
        elif isinstance(member, Output):
            name = member.name or name
            self.outputs[name] = replace(self._shape(name, member), function=member.function)
        elif name == "time" or name in self.inputs or name in self.states or name in self.params:
            raise ConfigError(f"the name {self._title(name)} is taken; choose another")
        elif isinstance(member, Input):
            port = self._shape(name, member)
            default = self._constant(port, member.default, "default")
            if member.summing and default is None:
                default = np.zeros(port.size or 1)
            self.inputs[name] = replace(port, value=default, summing=member.summing)
        elif isinstance(member, State | DelayLine):
            self.states[name] = self._state(name, member)

    def _resolved(self, option: Any, structural: bool = True) -> Any:
        if isinstance(option, str) and option in self.params:
            self.structural.update([option] if structural else [])
            return getattr(self.system, option)
        return option(self.system) if callable(option) and not isinstance(option, type) else option

    def _shape(self, name: str, member: Input | State | DelayLine | Output) -> Port:
        size = self._resolved(member.size)
        unit = member.unit(self.system) if callable(member.unit) else member.unit
        for one in unit.split("|") if is_users_class(type(self.system)) and unit not in ("", "*") else ():
            if not same_quantity(one, si_unit(one)):
                raise ConfigError(f'{self._title(name)} is in "{one}", but signals are SI; declare "{si_unit(one)}"')
        if size is float:
            return Port(name, 1, unit)
        if isinstance(size, type):
            return Port(name, 1, abstract=size)
        if isinstance(member.size, tuple | list | FunctionType) and _is_matrix(size):
            return Port(name, math.prod(size), unit, shape=tuple(size))
        if isinstance(size, list | tuple) and size and all(isinstance(label, str) for label in size):
            return Port(name, len(size), unit, tuple(size))
        if isinstance(member.size, str) and isinstance(size, np.ndarray | list | tuple | float):
            size = int(np.size(size))
        if size is None and isinstance(member, Input | Output):
            return Port(name, None, unit)
        if not isinstance(size, int | np.integer) or not 1 <= size <= MAX_ELEMENTS:
            raise ConfigError(
                f"the size of {self._title(name)} is {show(size)}; give a count from 1 to {MAX_ELEMENTS:,}, "
                "a matrix's shape, the elements' names, a parameter's name or a type"
            )
        return Port(name, int(size), unit)

    def _constant(self, port: Port, option: Any, what: str) -> Any:
        value = option() if isinstance(option, type) else self._resolved(option, structural=False)
        return None if value is None else port.read(value, f"the {what} value of {self._title(port.name)}")

    def _state(self, name: str, member: State | DelayLine) -> Port:
        port = self._shape(name, member)
        initial, size = self._constant(port, member.initial, "initial"), port.size or 1
        if isinstance(member, DelayLine):
            length = self._resolved(member.length) if member.span is None else self._length_of_span(name, member)
            if port.abstract or not isinstance(length, int | np.integer) or not 1 <= length * size <= MAX_ELEMENTS:
                raise ConfigError(
                    f"the delay line {self._title(name)} has length {show(length)}; "
                    f"give a whole number, for 1 to {MAX_ELEMENTS:,} numbers in all"
                )
            rings = np.repeat(np.zeros(size) if initial is None else initial, length + 1)
            return replace(port, length=int(length), value=np.r_[0, 0 if initial is None else length, rings])
        if member.output:
            shown = name if member.output is True else member.output
            self.outputs[shown] = replace(port, name=shown, state=name)
        initial = np.zeros(size) if initial is None and not port.abstract else initial
        return replace(port, value=initial, position=member.position)

    def _length_of_span(self, name: str, line: DelayLine) -> int:
        title, periods = self._title(name), []
        for event in self._declarations.values():
            if isinstance(event, Event) and name in event.states:
                period, _ = self._time(event.trigger.get("period"), "s", title)
                rate, _ = self._time(event.trigger.get("rate"), "Hz", title)
                periods.append(1 / rate if rate else period or self.step)
        steps = (self._time(line.span, "s", title)[0] or 0.0) / min(periods, default=self.step)
        return math.ceil(min(steps, MAX_ELEMENTS)) + 2

    def _time(self, option: Any, unit: str, title: str) -> tuple[float | None, Place]:
        named = isinstance(option, str) and option in self.params
        value = self._resolved(option)
        place = self.system.place(option) if named else self.system.place()
        if isinstance(value, str) and value.isidentifier():
            raise ConfigError(f'{title} names no parameter "{value}"; {suggest(value, self.params)}')
        return None if value is None else to_si(value, unit), place

    def _action(self, name: str, event: Event) -> Action:
        title, trigger = self._title(name), event.trigger
        self._check_states(title, event)
        if unknown := sorted(trigger.keys() - Trigger.__annotations__.keys()):
            raise ConfigError(f'{title} has no option "{unknown[0]}"; {suggest(unknown[0], Trigger.__annotations__)}')
        if trigger and event.phase in _UNTIMED:
            raise ConfigError(f"{title} is a {event.phase.value}, which takes no {next(iter(trigger))}; leave it out")
        for option, choices in (("on", ("start", "force")), ("direction", ("rising", "falling", "either"))):
            if trigger.get(option, choices[0]) not in choices:
                raise ConfigError(f"{title} has {option}={show(trigger.get(option))}; choose from {', '.join(choices)}")
        period, period_place = self._time(trigger.get("period"), "s", title)
        rate, rate_place = self._time(trigger.get("rate"), "Hz", title)
        offset, offset_place = self._time(trigger.get("offset"), "s", title)
        given = {**trigger, "period": period, "rate": rate}
        chosen = [key for key in ("period", "rate", "times", "crossing", "on") if given.get(key) is not None]
        if len(chosen) > 1:
            raise ConfigError(f"{title} has both {chosen[0]}= and {chosen[1]}=; give one of them")
        if rate is not None:
            period, period_place = 1 / rate if rate else math.inf, rate_place
        if period is not None and not 1e-9 <= period <= 1e9:
            raise ConfigError(f"{title} has a period of {period:g} s; give one from 1 ns to 1e9 s", period_place)
        if not 0 <= (offset or 0) <= 1e9:
            raise ConfigError(f"{title} has an offset of {offset:g} s; give one from 0 to 1e9 s", offset_place)
        action = Action(
            name, event.function, event.phase, event.states, period, offset or 0.0,
            self._helper(title, trigger.get("times")), self._helper(title, trigger.get("crossing")),
            trigger.get("direction", "either"), trigger.get("on"), period_place, offset_place,
        )  # fmt: skip
        if not action.regular and (offset or event.phase is Phase.AFTER_STEP):
            raise ConfigError(f"{title} cannot be timed by {chosen[0]}=; give it a period")
        return action

    def _check_states(self, title: str, event: Event) -> None:
        if event.phase is Phase.PUBLISH and event.states:
            raise ConfigError(f"{title} is a publish, which cannot change state; make it an update")
        if event.phase is Phase.DERIVATIVE and not event.states:
            raise ConfigError(f'{title} names no state; write @derivative("x")')
        for name in event.states:
            if name not in self.states and name in self.outputs:
                raise ConfigError(
                    f'{title} names "{name}", which is an output; a method cannot share a state\'s name, '
                    "so write State(..., output=True)"
                )
            if name not in self.states:
                raise ConfigError(f'{title} names no state "{name}"; {suggest(str(name), self.states)}')
            if event.phase is Phase.DERIVATIVE:
                if name in self.continuous or self.states[name].abstract or self.states[name].length:
                    raise ConfigError(f'{title} cannot give the derivative of "{name}"; give each numeric State one')
                self.continuous.add(name)

    def _helper(self, title: str, name: str | None) -> Port | None:
        """The method that times an event, as an output that nothing can connect to."""
        if name is None:
            return None
        method = getattr(type(self.system), str(name), None)
        function = method.function if isinstance(method, Method) else method
        if not callable(function):
            raise ConfigError(f'{title} names no method "{name}"; give the name of a method (self, c)')
        return Port(f"{name}()", 1, function=function, value=math.inf)

    def _classified(self, action: Action) -> Action:
        moves = self.continuous.intersection(action.states)
        if moves and action.phase in (Phase.BEFORE_DERIVATIVE, Phase.AFTER_DERIVATIVE):
            message = f'{self._title(action.name)} sees trial states, so it cannot change "{min(moves)}"; use an update'
            raise ConfigError(message, place_of(action.function))
        if action.on == "start" and action.phase is not Phase.PUBLISH:
            return replace(action, phase=Phase.INITIALIZE, on=None)
        if action.phase is Phase.DISCRETE and (moves or any(self.states[name].abstract for name in action.states)):
            return replace(action, phase=Phase.UNRESTRICTED)
        return action
