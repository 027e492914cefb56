"""Arrays of traced numbers, and how NumPy's calls reach their traced forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rtsim.compiler.errors import caller, untraceable
from rtsim.compiler.graph import Graph, Sym, select
from rtsim.compiler.indexing import has_signal, read_at
from rtsim.compiler.scalars import UFUNCS, is_flag

# NumPy functions that need a traced form of their own; the modules `functions` and `products` fill this in.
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
        return _wrap(read_at(plain(self), index)) if has_signal(index) else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is Sym:
            index = index + len(self) * (index < 0)
            for i in range(len(self)):
                self[i] = where(index == i, value, self[i])
        elif isinstance(index, SymArray):
            flags = all(is_flag(item) and type(item) is Sym for item in index.flat)
            if not flags or index.shape != self.shape[: index.ndim] or np.ndim(value):
                raise untraceable("only one number can be assigned through a mask that is computed here; use np.where")
            self[...] = where(index.reshape(index.shape + (1,) * (self.ndim - index.ndim)), value, self)
        else:
            super().__setitem__(index, value)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if caller() == "library":  # It may hand the result to C, which would take the objects' addresses for numbers.
            return plain(self).astype(dtype, *args, **options)
        return converted(self.copy(), dtype)

    def searchsorted(self, *args: Any, **options: Any) -> Any:
        return np.searchsorted(self, *args, **options)

    def dot(self, b: Any, out: Any = None) -> Any:
        return np.dot(self, b, out)

    def clip(self, min: Any = None, max: Any = None) -> Any:  # type: ignore[override]
        return np.clip(self, min, max)


class ConstantTable(np.ndarray[Any, Any]):
    """A view of an array of plain numbers, which a signal can index. In all else it gives way to a SymArray."""

    __array_priority__ = -1.0

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return NotImplemented if SymArray in types else super().__array_function__(function, types, args, options)

    def __getitem__(self, index: Any) -> Any:
        numbers = self.view(np.ndarray)
        return _wrap(read_at(numbers, index)) if has_signal(index) else super().__getitem__(index)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else array

    def searchsorted(self, *args: Any, **options: Any) -> Any:
        return np.searchsorted(self.view(np.ndarray), *args, **options)

    def dot(self, b: Any, out: Any = None) -> Any:
        return np.dot(self, as_operand(b), out)

    def __matmul__(self, other: Any) -> Any:
        return super().__matmul__(as_operand(other))

    def __rmatmul__(self, other: Any) -> Any:
        return super().__rmatmul__(as_operand(other))


def as_operand(value: Any) -> Any:
    """A list or an ordinary array of signals as a SymArray, which NumPy passes on to the tracer; else `value`."""
    return symbolic(value) if is_traced(value) else value


def converted(value: Any, dtype: Any) -> Any:
    """A traced number or array as it would be in this type, with the wrap of a short integer."""
    target = np.dtype(dtype)
    if target.kind == "b":
        return value != 0
    if target.kind in "iu":
        whole, limits = np.trunc(value), np.iinfo(target)
        return whole if limits.bits == 64 else (whole - limits.min) % 2.0**limits.bits + limits.min
    if target not in (float, object):
        raise untraceable(f"a signal cannot be traced as {target}; use float")
    return value


def plain(value: Any) -> Any:
    """`value` as an ordinary object array, on which NumPy uses Python's operators."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(np.ndarray)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "c":
            raise untraceable("complex numbers cannot be traced; keep the real and imaginary parts apart")
        return np.asarray(value, float).astype(object)
    return np.array(value, object)


def symbolic(values: Any) -> Any:
    """A SymArray of these values, into which Syms can be assigned; a scalar stays one."""
    result = plain(values)
    return result.view(SymArray) if result.ndim else result.item()


def load_array(graph: Graph, start: int, count: int) -> Any:
    """The `count` slots of memory from `start`, as a SymArray."""
    return symbolic([graph.load(start + i) for i in range(count)])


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
        raise untraceable(f"{ufunc.__name__}() cannot be traced; write it with arithmetic and np.where")
    (out,) = options.pop("out", (None,))
    dtype = options.pop("dtype", None)
    if options.pop("where", True) is not True:
        raise untraceable(f"np.{ufunc.__name__}(where=...) cannot be traced; use np.where(condition, a, b)")
    if out is not None and out.dtype != object and caller() != "trusted":
        raise untraceable("an array of plain numbers cannot take signals in place; write `a = a + b` for `a += b`")
    if method == "__call__":
        options.clear()
    if ufunc is np.matmul and method == "__call__" and out is None and dtype is None:
        return _wrap(FUNCTIONS[ufunc](*inputs))
    operation = ufunc if ufunc in _AS_NUMPY_DOES else _ELEMENTWISE[ufunc]
    operands = [plain(operand) for operand in inputs]
    if dtype is not None:
        operands = [plain(converted(symbolic(operand), dtype)) for operand in operands]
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
    if function.__module__.startswith(("numpy.linalg", "numpy.fft")) and function is not np.linalg.multi_dot:
        if not is_traced([*args, *options.values()]):
            return function(*(plain(a).astype(float) if isinstance(a, SymArray) else a for a in args), **options)
        raise untraceable(f"{function.__module__}.{function.__name__} cannot be traced; write it out in arithmetic")
    return _wrap(function._implementation(*args, **options))


_select = np.frompyfunc(select, 3, 1)


def where(condition: Any, a: Any, b: Any) -> Any:
    return _wrap(_select(plain(condition), plain(a), plain(b)))
