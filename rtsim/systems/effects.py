"""Reads a method's bytecode, without running it, for effects that tracing would silently lose.

Tracing runs a method once. One that keeps a count on `self`, appends to a list or reads a port must run as Python.
"""

from __future__ import annotations

import collections
import dis
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rtsim.compiler.errors import is_users_file
from rtsim.params import Parameterized
from rtsim.params.errors import Place
from rtsim.systems.members import place_of

_CONTAINERS = (list, dict, set, bytearray, collections.deque)
_MUTATORS = frozenset(
    [
        "append",
        "appendleft",
        "extend",
        "extendleft",
        "insert",
        "pop",
        "popleft",
        "popitem",
        "remove",
        "discard",
        "clear",
        "add",
        "update",
        "setdefault",
        "sort",
        "reverse",
        "rotate",
    ]
)
_IMPURE_MODULES = frozenset(["random", "secrets", "time", "datetime", "os", "sys", "logging", "socket", "subprocess"])
_PURE_HOMES = frozenset(
    ["builtins", "numpy", "rtsim", "collections", "enum", "types", "functools", "fractions", "decimal"]
)
_MATHEMATICS = frozenset({"numpy", "scipy", "math", "cmath", "rtsim"})
_UNKNOWN = object()


@dataclass
class Reading:
    names: set[str] = field(default_factory=set)
    """Whatever the method, or a function that it calls, might look up in `c`."""
    effect: tuple[str, Place] | None = None
    steady: bool = True
    """Its result follows from what it reads through `c`: it touches nothing else that might change."""


def read_method(function: Any, system: object) -> Reading:
    reading = Reading()
    waiting, seen = [(function, system)], set()
    while waiting:
        function, owner = waiting.pop()
        function = getattr(function, "func", function)
        if isinstance(function, types.MethodType):
            function, owner = function.__func__, function.__self__
        if not isinstance(function, types.FunctionType) or function in seen:
            continue
        seen.add(function)
        code = function.__code__
        known = _closure(function) | dict.fromkeys(code.co_varnames[: min(code.co_argcount, 1)], owner)
        for part in _parts(code):
            reading.names.update(_strings(part.co_consts))
            if is_users_file(code.co_filename) or owner is system:
                waiting += [(found, _UNKNOWN) for found in _walk(part, function, known, reading)]
            else:
                reading.names.update(part.co_names)
    return reading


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


def _walk(code: types.CodeType, function: Any, known: dict[str, Any], reading: Reading) -> Iterator[Any]:
    """Note the first effect, and give each function that the code refers to."""
    top: Any = _UNKNOWN
    outliving = set()  # where in the source an expression starts whose value outlives the call
    for instruction in dis.get_instructions(code):
        operation, name, at = instruction.opname, instruction.argval, instruction.positions
        start = (at.lineno, at.col_offset) if at else None
        owner, top, effect = top, _UNKNOWN, None
        if operation == "LOAD_GLOBAL":
            top = function.__globals__.get(name, _UNKNOWN)
            reading.steady &= name not in ("open", "input")
        elif operation == "STORE_FAST":
            known[name] = owner
        elif "LOAD_FAST" in operation or operation == "LOAD_DEREF":
            top = known.get(name[-1] if isinstance(name, tuple) else name, _UNKNOWN)
        elif operation in ("LOAD_ATTR", "LOAD_METHOD") and owner is _UNKNOWN:
            reading.names.add(name)
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            top = getattr(owner, name, _UNKNOWN)
        elif operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in function.__code__.co_freevars):
            effect = f'it assigns to "{name}", which outlives the call; keep that in a State'
        elif operation in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"):
            if start in outliving or (operation == "STORE_ATTR" and owner is not _UNKNOWN):
                effect = "it assigns to something that outlives the call; keep that in a State"
        elif operation == "IMPORT_NAME" and name in _IMPURE_MODULES:
            effect = f'it uses "{name}", whose results and effects cannot be compiled'
        if top is not _UNKNOWN:
            outliving.add(start)
            effect = _effect_of(top)
            reading.steady &= _is_steady(top, owner if operation in ("LOAD_ATTR", "LOAD_METHOD") else _UNKNOWN, name)
            if callable(top):
                yield top
        reading.steady &= not effect
        if effect and not reading.effect and is_users_file(code.co_filename):
            reading.effect = effect, Place(code.co_filename, at.lineno if at else None)


def _is_steady(value: Any, owner: Any, name: str) -> bool:
    if isinstance(value, types.ModuleType):
        library = value.__name__.partition(".")[0] in _MATHEMATICS and not value.__name__.endswith(
            (".random", ".stats")
        )
        return library or is_users_file(getattr(value, "__file__", None) or "<frozen")
    if isinstance(value, types.FunctionType | types.MethodType) and is_users_file(place_of(value).file or "<frozen"):
        return True  # it is read in its turn
    if isinstance(owner, Parameterized):
        return name in owner.params()
    home = getattr(value, "__module__", None) or type(value).__module__
    constant = isinstance(value, Parameterized | int | float | str | tuple | np.ndarray | np.ufunc)
    return constant or isinstance(owner, types.ModuleType) or home.partition(".")[0] in _MATHEMATICS


def _effect_of(value: Any) -> str | None:
    if isinstance(value, Iterator):
        return f"it uses a {type(value).__name__}, which changes as it is used"
    if not isinstance(value, types.MethodType | types.BuiltinMethodType):
        return None
    owner, name = value.__self__, value.__name__
    if isinstance(owner, _CONTAINERS):
        return (
            f"it calls {name}() on something that outlives the call; keep that in a State"
            if name in _MUTATORS
            else None
        )
    home = type(owner).__module__
    function = getattr(value, "__func__", None)
    if isinstance(function, types.FunctionType) and is_users_file(function.__code__.co_filename):
        return None
    if isinstance(owner, type) or (home.partition(".")[0] in _PURE_HOMES and not home.startswith("numpy.random")):
        return None
    if any(base.__module__.partition(".")[0] == "rtsim" for base in type(owner).__mro__):
        return None
    return f"it calls {type(owner).__name__}.{name}() of a library, whose results and effects cannot be compiled"
