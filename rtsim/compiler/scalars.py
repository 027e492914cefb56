"""NumPy's scalar functions in terms of the primitives. Each takes floats or Syms, and treats NaN as NumPy does."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rtsim.compiler.errors import untraceable
from rtsim.compiler.graph import (
    Sym,
    add,
    apply,
    div,
    logical_and,
    logical_not,
    logical_or,
    mul,
    neg,
    select,
    sub,
    truth,
)
from rtsim.compiler.primitives import INSTRUCTIONS, LIBM, TRUTH_VALUED

less = partial(apply, "lt")
absolute = partial(apply, "fabs")


def isnan(a: Any) -> Any:
    return apply("ne", a, a)


def _extreme(a: Any, b: Any, b_wins: Callable[[Any, Any], Any]) -> Any:
    if type(a) is not Sym:
        a, b = b, a
    return select(logical_or(b_wins(a, b), isnan(b)), b, a)


def minimum(a: Any, b: Any) -> Any:
    return a if type(b) is not Sym and b == math.inf else _extreme(a, b, lambda x, y: less(y, x))


def maximum(a: Any, b: Any) -> Any:
    return a if type(b) is not Sym and b == -math.inf else _extreme(a, b, less)


def power(a: Any, b: Any) -> Any:
    if type(a) is Sym and type(b) is not Sym:
        if b == 0.5:
            return apply("sqrt", a)
        if b in range(-16, 0):
            return div(1.0, power(a, -b))
        if b in range(17):
            half = power(a, b // 2) if b else 1.0
            return mul(mul(half, half), a if b % 2 else 1.0)
    return apply("pow", a, b)


def remainder(a: Any, b: Any) -> Any:
    rest = apply("fmod", a, b)
    return select(logical_and(rest, apply("ne", less(rest, 0.0), less(b, 0.0))), add(rest, b), rest)


def sign(a: Any) -> Any:
    return select(less(0.0, a), 1.0, select(less(a, 0.0), -1.0, a))


def is_flag(a: Any) -> bool:
    """Whether a value is known to be 0 or 1."""
    if type(a) is not Sym:
        return a in (0, 1)
    if a.op == "select":
        return all(map(is_flag, a.args[1:]))
    return a.op in TRUTH_VALUED or (a.op == "const" and a.data in (0, 1))


def _bitwise(op: str, on_flags: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return on_flags(a, b) if is_flag(a) and is_flag(b) else apply(op, a, b)


def _invert(a: Any) -> Any:
    if not is_flag(a):
        raise untraceable("~ can be traced only on a comparison; write `not x`, or `-1 - x` for an integer's bits")
    return logical_not(a)


def _logical_xor(a: Any, b: Any) -> Any:
    return apply("ne", truth(a), truth(b))


def _logaddexp(a: Any, b: Any) -> Any:
    gap = select(apply("eq", a, b), 0.0, absolute(sub(a, b)))
    return add(maximum(a, b), apply("log1p", apply("exp", neg(gap))))


def uniform(key: Any, counter: Any) -> Any:
    """Noise with no state: a number in (0, 1) that depends only on `key` and `counter`."""
    return apply("uniform", key, counter)


def normal(key: Any, counter: Any) -> Any:
    """Standard normal noise that depends only on `key` and the whole number `counter` (Box and Muller's method)."""
    radius = apply("sqrt", mul(-2.0, apply("log", uniform(key, add(counter, 0.25)))))
    return mul(radius, apply("cos", mul(math.tau, uniform(key, add(counter, 0.5)))))


UFUNCS: dict[Any, Callable[..., Any]] = {
    **{ufunc: partial(apply, name) for name, ufunc in (LIBM | INSTRUCTIONS).items()},
    np.add: add,
    np.subtract: sub,
    np.multiply: mul,
    np.divide: div,
    np.negative: neg,
    np.positive: lambda a: a,
    np.conjugate: lambda a: a,
    np.absolute: absolute,
    np.power: power,
    np.float_power: power,
    np.square: lambda a: mul(a, a),
    np.reciprocal: lambda a: div(1.0, a),
    np.exp2: lambda a: apply("pow", 2.0, a),
    np.remainder: remainder,
    np.floor_divide: lambda a, b: apply("rint", div(sub(a, remainder(a, b)), b)),
    np.sign: sign,
    np.heaviside: lambda a, at_zero: select(apply("eq", a, 0.0), at_zero, maximum(sign(a), 0.0)),
    np.minimum: minimum,
    np.maximum: maximum,
    np.fmin: lambda a, b: select(logical_or(less(b, a), isnan(a)), b, a),
    np.fmax: lambda a, b: select(logical_or(less(a, b), isnan(a)), b, a),
    **dict.fromkeys((np.deg2rad, np.radians), partial(mul, math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), partial(mul, 180 / math.pi)),
    np.less: less,
    np.less_equal: partial(apply, "le"),
    np.greater: lambda a, b: less(b, a),
    np.greater_equal: lambda a, b: apply("le", b, a),
    np.equal: partial(apply, "eq"),
    np.not_equal: partial(apply, "ne"),
    np.isnan: isnan,
    np.isinf: lambda a: apply("eq", absolute(a), math.inf),
    np.isfinite: lambda a: less(absolute(a), math.inf),
    np.logaddexp: _logaddexp,
    np.logical_and: logical_and,
    np.logical_or: logical_or,
    np.logical_xor: _logical_xor,
    np.logical_not: logical_not,
    np.bitwise_and: partial(_bitwise, "bitand", logical_and),
    np.bitwise_or: partial(_bitwise, "bitor", logical_or),
    np.bitwise_xor: partial(_bitwise, "bitxor", _logical_xor),
    np.invert: _invert,
    np.left_shift: lambda a, b: mul(a, apply("pow", 2.0, b)),
    np.right_shift: lambda a, b: apply("floor", div(a, apply("pow", 2.0, b))),
}
