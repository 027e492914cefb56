"""Arrays of traced numbers, and how NumPy's calls reach their traced forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rtsim.compiler.errors import untraceable
from rtsim.compiler.graph import Sym, select
from rtsim.compiler.scalars import UFUNCS

# NumPy functions that need a traced form of their own; `rtsim.compiler.functions` fills this in.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}

_AS_NUMPY_DOES = frozenset({np.add, np.subtract, np.multiply, np.negative, np.matmul})
_ELEMENTWISE = {ufunc: np.frompyfunc(function, ufunc.nin, 1) for ufunc, function in UFUNCS.items()}


class SymArray(np.ndarray[Any, Any]):
    """An object array of Syms and floats."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return dispatch_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return dispatch_function(function, args, options)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is Sym:
            chosen = self[0]
            for i in range(1, len(self)):
                chosen = np.where(index >= i, self[i], chosen)
            return chosen
        if isinstance(index, SymArray):
            raise untraceable("a mask that depends on a signal has no fixed size; use np.where(mask, a, b)")
        return super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, SymArray):
            self[...] = np.where(index, value, self)
        else:
            super().__setitem__(index, value)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        kind = np.dtype(dtype).kind
        return np.trunc(self) if kind in "iu" else self != 0 if kind == "b" else self.copy()

    def clip(self, min: Any = None, max: Any = None) -> Any:  # type: ignore[override]
        return np.clip(self, min, max)


def plain(value: Any) -> Any:
    """`value` as an ordinary object array, on which NumPy uses Python's operators."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(np.ndarray)
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, float).astype(object)
    return np.array(value, object)


def symbolic(values: Any) -> Any:
    """A SymArray of these values, into which Syms can be assigned; a scalar stays one."""
    result = plain(values)
    return result.view(SymArray) if result.ndim else result.item()


def is_traced(value: Any) -> bool:
    """Whether there is a Sym anywhere in a number, an array or a nested list."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(type(item) is Sym for item in value.flat)
    if isinstance(value, list | tuple):
        return any(is_traced(item) for item in value)
    return type(value) is Sym


def array(values: Any) -> Any:
    """`np.array` for code that serves both: float64 if every element is a number, else a SymArray."""
    return symbolic(values).copy() if is_traced(values) else np.array(values, float)


def _wrap(result: Any) -> Any:
    if isinstance(result, np.ndarray) and result.dtype == object:
        return symbolic(result)
    return type(result)(map(_wrap, result)) if type(result) in (list, tuple) else result


def dispatch_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if ufunc not in UFUNCS and ufunc not in _AS_NUMPY_DOES:
        raise untraceable(f"np.{ufunc.__name__} cannot be traced; write it with arithmetic and np.where")
    (out,) = options.pop("out", (None,))
    options.pop("dtype", None)
    if method == "__call__":
        if options.pop("where", True) is not True:
            raise untraceable(f"np.{ufunc.__name__}(where=...) cannot be traced; use np.where(condition, a, b)")
        options.clear()
    operation = ufunc if ufunc in _AS_NUMPY_DOES else _ELEMENTWISE[ufunc]
    operands = [plain(operand) for operand in inputs]
    if method == "reduce" and options.get("axis", 0) is None and not options.get("keepdims"):
        operands, options["axis"] = [operands[0].ravel()], 0
    result = _wrap(getattr(operation, method)(*operands, **options))
    if out is None or out.dtype != object:  # `floats += signals` rebinds the name, since floats cannot hold them
        return result
    out[...] = result
    return out


def dispatch_function(function: Any, args: Any, options: Any) -> Any:
    if function in FUNCTIONS:
        return _wrap(FUNCTIONS[function](*args, **options))
    if function.__module__.startswith(("numpy.linalg", "numpy.fft")):
        raise untraceable(f"{function.__module__}.{function.__name__} cannot be traced; write it out in arithmetic")
    return _wrap(function._implementation(*args, **options))


_select = np.frompyfunc(select, 3, 1)


def where(condition: Any, a: Any, b: Any) -> Any:
    return _wrap(_select(plain(condition), plain(a), plain(b)))
