"""Reads a method's bytecode, without running it, for what tracing would silently lose.

Tracing runs a method once. One that keeps a count on `self`, appends to a list or reads a port must run as Python.
"""

from __future__ import annotations

import dis
import inspect
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from rtsim.compiler.errors import is_users_class, is_users_file
from rtsim.params import Parameterized
from rtsim.params.errors import Place
from rtsim.systems.analysis.mutation_guard import Shared, can_change
from rtsim.systems.analysis.purity import effect_of, effect_of_module, is_mutator, is_steady, is_users_code
from rtsim.systems.ports import DelayLine, Input, State

Variable = tuple[int, str]
"""The id of an object or a namespace, and a name in it; "" stands for the object's contents."""
_UNKNOWN = object()
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_OUTLIVES = "outlives the call; keep that in a State"


@dataclass
class Reading:
    """What a method's bytecode shows that it reads, writes and calls."""

    names: set[str] = field(default_factory=set)
    """Whatever the method, or a function that it calls, might look up in `c`."""
    effect: tuple[str, Place] | None = None
    steady: bool = True
    """Its result follows from what it reads through `c`: it touches nothing else that might change."""
    reads: dict[Variable, tuple[str, Place]] = field(default_factory=dict)
    """What it reads other than through `c`, with the name and the line."""
    writes: set[Variable] = field(default_factory=set)
    shared: list[Shared] = field(default_factory=list)
    declarations: dict[str, Place] = field(default_factory=dict)
    """Inputs and states that it reads from `self`, where there is only their declaration."""
    edits: dict[str, Place] = field(default_factory=dict)
    """Each NAME in an assignment to `c.NAME[...]`."""


def read_method(function: Any, system: object) -> Reading:
    reading = Reading()
    waiting, seen = [(function, system)], set()
    while waiting:
        function, owner = waiting.pop()
        function = getattr(function, "func", function)
        if isinstance(function, types.MethodType):
            function, owner = function.__func__, function.__self__
        if not isinstance(function, types.FunctionType):
            waiting += _inner_functions(function) if id(function) not in seen else ()
            seen.add(id(function))
            continue
        if id(function) in seen:
            continue
        seen.add(id(function))
        code = function.__code__
        known = _defaults(function) | _closure(function)
        known |= dict.fromkeys(code.co_varnames[: min(code.co_argcount, 1)], owner) if owner is not _UNKNOWN else {}
        view = code.co_varnames[1] if owner is system and code.co_argcount == 2 and len(seen) == 1 else None
        for part in _parts(code):
            reading.names.update(_strings(part.co_consts))
            if is_users_file(code.co_filename) or owner is system:
                waiting += _Walk(function, known, reading, view).through(part)
            else:
                reading.names.update(part.co_names)
    return reading


def returns_nothing(function: Any) -> bool:
    """Whether no way through a function returns a value."""
    code = getattr(function, "__code__", None)
    steps = list(pairwise(dis.get_instructions(code))) if code else []
    ends = [(before, last) for before, last in steps if last.opname in ("RETURN_VALUE", "RETURN_CONST")]
    return bool(ends) and all(
        last.argval is None
        if last.opname == "RETURN_CONST"
        else (before.opname, before.argval) == ("LOAD_CONST", None) and not last.is_jump_target
        for before, last in ends
    )


def _inner_functions(value: Any) -> list[tuple[Any, Any]]:
    """What may run when a user's class, callable object or wrapped function is called, each with its `self`."""
    if hasattr(value, "__wrapped__"):
        return [(value.__wrapped__, _UNKNOWN)]
    if not is_users_code(value):
        return []
    if not isinstance(value, type):
        return [(value.__call__, _UNKNOWN)] if callable(value) else []
    members = [member for base in value.__mro__ if is_users_class(base) for member in vars(base).values()]
    functions = (getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members)
    return [(function, _UNKNOWN) for function in functions if isinstance(function, types.FunctionType)]


def _defaults(function: types.FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return {name: value for name, value in defaults if can_change(value)}


def _closure(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _parts(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _parts(constant)


def _strings(constants: tuple[Any, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield from (constant, *constant.replace("[", ".").split("."))
        elif isinstance(constant, tuple):
            yield from _strings(constant)


class _Walk:
    """Follows the top of the stack through one function's code, wherever that holds a value known before the call."""

    def __init__(self, function: types.FunctionType, known: dict[str, Any], reading: Reading, view: str | None) -> None:
        self.function, self.known, self.reading, self.view = function, known, reading, view
        self.is_users = is_users_file(function.__code__.co_filename)
        self.chains: dict[Any, list[Any]] = {}
        """For each expression, by where it starts in the source: its known values, as in `self`, `self.table`."""
        self.viewed: dict[Any, str] = {}
        """For each expression that starts with `c.NAME`, by where it starts in the source: that NAME."""
        self.called: list[tuple[Any, Any]] = []

    def through(self, code: types.CodeType) -> list[tuple[Any, Any]]:
        """Fill in the reading, and give each callable that the code refers to, with its `self`."""
        top: Any = _UNKNOWN
        for before, step in pairwise(dis.get_instructions(code)):
            at = step.positions
            self.start = (at.lineno, at.col_offset) if at else None
            self.place = Place(code.co_filename, at.lineno if at else None)
            owner = top
            top = self._loaded(before, step, owner)
            effect = self._stored(step, owner) or _construct(before, step)
            self.reading.steady &= not effect
            if top is not _UNKNOWN:
                found = self._seen(top, owner if step.opname in _ATTRIBUTE else _UNKNOWN, _name(step))
                effect = effect or found
            if effect and not self.reading.effect and self.is_users:
                self.reading.effect = effect, self.place
        return self.called

    def _loaded(self, before: dis.Instruction, step: dis.Instruction, owner: Any) -> Any:
        operation, name = step.opname, _name(step)
        if operation == "LOAD_GLOBAL":
            self.reading.steady &= name not in ("open", "input")
            self.reading.reads.setdefault((id(self.function.__globals__), name), (name, self.place))
            return self.function.__globals__.get(name, _UNKNOWN)
        if "LOAD_FAST" in operation or operation == "LOAD_DEREF":
            return self.known.get(name, _UNKNOWN)
        if operation == "IMPORT_NAME":
            return sys.modules.get(name, _UNKNOWN)
        if operation not in (*_ATTRIBUTE, "IMPORT_FROM"):
            return _UNKNOWN
        if owner is _UNKNOWN:
            self.reading.names.add(name)
            if self.view and "LOAD_FAST" in before.opname and _name(before) == self.view:
                self.viewed[self.start] = name
            return _UNKNOWN
        home = vars(owner) if isinstance(owner, types.ModuleType) else owner
        self.reading.reads.setdefault((id(home), name), (name, self.place))
        declared = inspect.getattr_static(type(owner), name, None)
        if isinstance(declared, property) and is_users_code(declared.fget):
            self.called.append((declared.fget, owner))
            return _UNKNOWN
        try:
            return getattr(owner, name)
        except Exception:  # a property may have no value for this model, on a branch that the method never takes
            return _UNKNOWN

    def _stored(self, step: dis.Instruction, owner: Any) -> str | None:
        operation, name, chain = step.opname, step.argval, self.chains.get(self.start, [])
        if operation == "STORE_FAST":
            self.known[name] = owner
        elif operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in self.function.__code__.co_freevars):
            self.reading.writes.add((id(self.function.__globals__), name))
            return f'it assigns to "{name}", which {_OUTLIVES}'
        elif operation == "STORE_ATTR" and (chain or owner is not _UNKNOWN):
            homes = (vars(home) if isinstance(home, types.ModuleType) else home for home in (*chain, owner))
            self.reading.writes.update((id(home), name) for home in homes)
            return f'it assigns to "{name}", which {_OUTLIVES}'
        elif operation in ("STORE_SUBSCR", "STORE_SLICE") and chain:
            self.reading.writes.add((id(chain[-1]), ""))
            return f"it assigns to something that {_OUTLIVES}"
        elif operation in ("STORE_SUBSCR", "STORE_SLICE") and self.start in self.viewed:
            self.reading.edits[self.viewed[self.start]] = self.place
        elif operation == "IMPORT_NAME":
            return effect_of_module(name, f'"{name}"')
        return None

    def _seen(self, value: Any, owner: Any, name: str) -> str | None:
        reading = self.reading
        self.chains.setdefault(self.start, []).append(value)
        effect = effect_of(value)
        reading.steady &= is_steady(value, owner, name) and (not effect or isinstance(owner, Parameterized))
        if callable(value):
            self.called.append((value, _UNKNOWN))
        if is_mutator(value):
            reading.writes.add((id(value.__self__), ""))
        if isinstance(value, Input | State | DelayLine):
            reading.declarations[name] = self.place
        if can_change(value):
            reading.shared.append(Shared(value, name, self.place))
            reading.reads.setdefault((id(value), ""), (name, self.place))
        return effect


def _name(step: dis.Instruction) -> Any:
    """The name that an instruction refers to. If it loads two names at once, the second."""
    return step.argval[-1] if "FAST" in step.opname and isinstance(step.argval, tuple) else step.argval


def _construct(before: dis.Instruction, step: dis.Instruction) -> str | None:
    """Why these two instructions would mean something else on a signal, if they would."""
    if before.opname == "PUSH_EXC_INFO" and step.opname != "WITH_EXCEPT_START":
        return "it has a `try`, and compiled code raises nothing to catch; test the condition with `if`"
    if step.opname == "IS_OP" and before.opname == "LOAD_CONST" and isinstance(before.argval, bool):
        return f"a signal never `is {before.argval}`; write `if flag:` or `if not flag:`"
    if step.opname in ("IS_OP", "COMPARE_OP") and before.opname == "LOAD_GLOBAL" and before.argval in ("int", "float"):
        return f"a comparison with the type {before.argval} cannot be traced; use isinstance"
    return None
