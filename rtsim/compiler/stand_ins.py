"""Makes everyday Python traceable, by swapping a few of a user's global names while their function is traced.

`np.zeros(3)` must be able to hold signals, and `math.sin` and `float` must accept them, yet none of these asks its
argument what to do. Calls whose result would be frozen into the code (the time, a random draw) or whose effect would
be lost (printing, files) are refused instead.
"""

from __future__ import annotations

import builtins
import math
import operator
import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import numpy as np

from rtsim.compiler.arrays import ConstantTable, SymArray, as_operand, converted, is_traced, symbolic
from rtsim.compiler.errors import is_users_class, is_users_file, untraceable
from rtsim.compiler.graph import Sym
from rtsim.compiler.products import LEAST_WEIGHTS

_NOISE = "would be drawn once and frozen; use c.normal() or c.uniform() in an event"
_CLOCK = "would be read once and frozen; use c.time"
_EFFECT = "would happen only once, while tracing; move it to a publish event"
IMPURE = {
    "random": _NOISE, "secrets": _NOISE, "uuid": _NOISE, "numpy.random": _NOISE, "time": _CLOCK, "datetime": _CLOCK,
    "os": _EFFECT, "sys": _EFFECT, "logging": _EFFECT, "socket": _EFFECT, "subprocess": _EFFECT,
}  # fmt: skip
_MOST_ITEMS = 256
"""A longer list or dict holds data, not the layers of a network, and is not searched for weights."""
_DEEPEST = 5
"""Enough for `self.policy.actor.layers[0].weights`."""
_lock = threading.RLock()


class _Refused:
    def __init__(self, name: str, reason: str) -> None:
        self._name, self._reason = name, reason

    def __getattr__(self, name: str) -> _Refused:
        return _Refused(f"{self._name}.{name}", self._reason)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        raise untraceable(f"{self._name}() {self._reason}")


class _Module:
    def __init__(self, module: types.ModuleType, changes: dict[str, Any]) -> None:
        self._module = module
        vars(self).update(changes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _holding_signals(create: Callable[..., Any]) -> Callable[..., Any]:
    def created(*arguments: Any, **options: Any) -> Any:
        if is_traced(arguments):
            given = [a for a in arguments if isinstance(a, type | np.dtype | str)]
            dtype = options.get("dtype") or (given[0] if given else float)
            arguments = tuple(a for a in arguments if not isinstance(a, type | np.dtype | str))
            return converted(symbolic(create(*arguments, **{**options, "dtype": object})), dtype)
        result = create(*arguments, **options)
        return symbolic(result) if result.dtype == float and result.ndim and create not in _CONVERTERS else result

    return created


def _either(on_numbers: Callable[..., Any], on_signals: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *a, **options: on_signals(*a, **options) if is_traced(a) else on_numbers(*a, **options)


def _folding(builtin: Callable[..., Any], ufunc: Any) -> Callable[..., Any]:
    def folded(*values: Any, **options: Any) -> Any:
        items = list(values[0]) if len(values) == 1 else list(values)
        return reduce(ufunc, items) if is_traced(items) and not options else builtin(items, **options)

    return folded


class _FloatType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float | Sym)


class _Float(float, metaclass=_FloatType):
    dtype = np.dtype(float)  # so that NumPy still takes it as one

    def __new__(cls, value: Any = 0.0) -> Any:
        value = value.item() if isinstance(value, SymArray) else value
        return value if type(value) is Sym else float(value)


class _IntType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, int)


class _Int(int, metaclass=_IntType):
    dtype = np.dtype(int)

    def __new__(cls, value: Any = 0, *base: Any) -> Any:
        value = value.item() if isinstance(value, SymArray) else value
        return converted(value, int) if type(value) is Sym else int(value, *base)


def _taking_lists(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that also takes a list of signals, which NumPy would not pass on to the tracer."""
    return lambda *a, **options: function(*map(as_operand, a), **options)


_CONVERTERS = (np.asarray,)
_CREATORS = (
    "array",
    "asarray",
    "zeros",
    "ones",
    "empty",
    "full",
    "eye",
    "identity",
    "zeros_like",
    "ones_like",
    "full_like",
)
_LIST_TAKERS = ("interp", "sort", "median", "searchsorted", "digitize", "dot", "matmul")
_NUMPY: dict[str, Any] = {
    **{name: _holding_signals(getattr(np, name)) for name in _CREATORS},
    **{name: _taking_lists(getattr(np, name)) for name in _LIST_TAKERS},
    "diag": lambda *a, **options: _NUMPY["array"](np.diag(*a, **options)),
    "isscalar": lambda value: type(value) is Sym or np.isscalar(value),
}
_LINALG = {name: _taking_lists(getattr(np.linalg, name)) for name in ("solve", "inv", "det", "norm", "cholesky")}
_SAME_IN_NUMPY = (
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "exp",
    "expm1", "log1p", "log2", "log10", "sqrt", "cbrt", "pow", "fabs", "fmod", "copysign", "degrees", "radians",
    "isnan", "isinf", "isfinite",
)  # fmt: skip
_MATH = {name: _either(getattr(math, name), getattr(np, name)) for name in _SAME_IN_NUMPY}
_MATH["log"] = _either(math.log, lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base))
_MATH["hypot"] = _either(math.hypot, lambda *sides: reduce(np.hypot, sides, 0.0))
_BY_IDENTITY: dict[int, Any] = {
    id(np): _Module(np, {**_NUMPY, "random": _Refused("np.random", _NOISE), "linalg": _Module(np.linalg, _LINALG)}),
    id(math): _Module(math, _MATH),
    **{id(getattr(np, name)): stand_in for name, stand_in in _NUMPY.items()},
    **{id(getattr(math, name)): stand_in for name, stand_in in _MATH.items()},
}
_BUILTINS = {
    "float": _Float,
    "int": _Int,
    "min": _folding(builtins.min, np.minimum),
    "max": _folding(builtins.max, np.maximum),
    **{name: _Refused(name, _EFFECT) for name in ("print", "open", "input")},
}


def _is_table(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim > 0 and value.dtype.kind in "fiub"


def _stand_in(name: str, value: Any) -> Any:
    if id(value) in _BY_IDENTITY:
        return _BY_IDENTITY[id(value)]
    if _is_table(value):
        return value.view(ConstantTable)
    owner = getattr(value, "__self__", None) if isinstance(value, types.MethodType | types.BuiltinMethodType) else None
    for source in (value, owner):
        home = source.__name__ if isinstance(source, types.ModuleType) else type(source).__module__
        for module, reason in IMPURE.items():
            if home == module or (module == "numpy.random" and home.startswith(module)):
                return _Refused(name, reason) if module != "datetime" or source is value else None
    return None


def _namespaces(function: Any) -> list[dict[str, Any]]:
    """The globals of `function`, and of every module of the user's that can be reached from there."""
    found: list[dict[str, Any]] = []
    waiting = [getattr(function, "__globals__", {})]
    while waiting:
        namespace = waiting.pop()
        if namespace and is_users_file(namespace.get("__file__") or "") and not any(namespace is n for n in found):
            found.append(namespace)
            for value in namespace.values():
                if isinstance(value, types.FunctionType):
                    waiting.append(value.__globals__)
                elif isinstance(value, types.ModuleType) and getattr(value, "__file__", None):
                    waiting.append(vars(value))
                elif isinstance(value, type) and value.__module__ != namespace.get("__name__"):
                    methods = (getattr(member, "__func__", member) for member in vars(value).values())
                    waiting += [m.__globals__ for m in methods if isinstance(m, types.FunctionType)][:1]
    return found


class _Swaps(ExitStack):
    """Changes to namespaces and containers, which are undone when the block ends."""

    def __init__(self) -> None:
        super().__init__()
        self._searched: set[int] = set()

    def put(self, holder: Any, key: Any, value: Any) -> None:
        if isinstance(holder, dict) and key not in holder:
            self.callback(holder.pop, key)
        else:
            self.callback(holder.__setitem__, key, holder[key])
        holder[key] = value

    def with_weights(self, value: Any, depth: int = _DEEPEST) -> Any:
        """`value` with the large matrices that it holds as ConstantTables, since an ordinary array's `dot` asks nobody.

        A tuple is copied. Any other container is changed in place, so that a method which changes it is still caught.
        """
        if _is_table(value):
            return value.view(ConstantTable) if value.ndim > 1 and value.size >= LEAST_WEIGHTS else value
        is_object = type(value) is types.SimpleNamespace or is_users_class(type(value))
        holder = value if isinstance(value, list | tuple | dict) or not is_object else getattr(value, "__dict__", None)
        if not (depth and isinstance(holder, list | tuple | dict)) or len(holder) > _MOST_ITEMS:
            return value
        if type(holder) is tuple or hasattr(type(holder), "_make"):
            items = [self.with_weights(item, depth - 1) for item in holder]
            return value if all(map(operator.is_, items, holder)) else getattr(holder, "_make", tuple)(items)
        if type(holder) in (list, dict, OrderedDict) and id(holder) not in self._searched:
            self._searched.add(id(holder))
            for key, old in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                if (new := self.with_weights(old, depth - 1)) is not old:
                    self.put(holder, key, new)
        return value


@contextmanager
def stand_ins(function: Any, owner: object = None) -> Iterator[None]:
    """Swap the globals that a user's function can reach, and the arrays of its `owner`, until the block ends."""
    with _lock, _Swaps() as swaps:
        for namespace in _namespaces(function):
            for name, old in list(namespace.items()):
                new = _stand_in(name, old)
                if new is not None or (not name.startswith("__") and (new := swaps.with_weights(old)) is not old):
                    swaps.put(namespace, name, new)
            for name in _BUILTINS.keys() - namespace.keys():
                swaps.put(namespace, name, _BUILTINS[name])
        if owner is not None:
            holders = (*type(owner).__mro__[::-1], owner)
            for name, old in {name: value for holder in holders for name, value in vars(holder).items()}.items():
                new = old.view(ConstantTable) if _is_table(old) else swaps.with_weights(old)
                if new is not old:
                    swaps.put(vars(owner), name, new)
        yield
