"""What each primitive operation gives on plain numbers. Constant folding uses this, and machine code must match it."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable

import numpy as np

COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}
TRUTH_VALUED = frozenset({*COMPARISONS, "and", "or", "not"})

# Functions of the C maths library, by their C names.
LIBM: dict[str, Callable[..., float]] = {
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "log2": np.log2, "log10": np.log10,
    "cbrt": np.cbrt, "atan2": np.arctan2, "pow": np.power, "fmod": np.fmod, "hypot": np.hypot,
}  # fmt: skip
# Functions that are single instructions, by their LLVM names.
INSTRUCTIONS: dict[str, Callable[..., float]] = {
    "sqrt": np.sqrt, "fabs": np.fabs, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint,
    "copysign": np.copysign,
}  # fmt: skip

# Operations on the bits of whole numbers, by "bit" and their LLVM names.
BITWISE = {"bitand": operator.and_, "bitor": operator.or_, "bitxor": operator.xor}

# SplitMix64's finaliser: each stage is x = (x ^ x >> shift) * multiplier.
MIX_STAGES = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
MIX_INCREMENT = 0x9E3779B97F4A7C15
_WORD = 2**64 - 1


def bits(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little")


def _uniform(key: float, counter: float) -> float:
    state = 0
    for value in (key, counter):
        state = ((state ^ bits(value + 0.0)) + MIX_INCREMENT) & _WORD  # adding 0.0 makes -0.0 the same as 0.0
        for shift, multiplier in MIX_STAGES:
            state = ((state ^ state >> shift) * multiplier) & _WORD
    return ((state >> 12) + 0.5) * 2.0**-52


def clamp_index(index: float, size: int) -> int:
    """An index is truncated and kept inside its array; NaN is 0."""
    return 0 if math.isnan(index) else int(min(max(index, 0.0), size - 1))


def _whole(number: float) -> int:
    """A number is truncated and kept inside 64 bits; NaN is 0."""
    return 0 if math.isnan(number) else int(min(max(number, -(2**63)), 2**63 - 1))


def _on_bits(operation: Callable[[int, int], int]) -> Callable[[float, float], float]:
    return lambda a, b: operation(_whole(a), _whole(b))


_ALL: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": np.divide,
    "neg": operator.neg,
    "and": lambda a, b: bool(a) and bool(b),
    "or": lambda a, b: bool(a) or bool(b),
    "not": operator.not_,
    "select": lambda condition, a, b: a if condition else b,
    "unshared": lambda a, _branch: a,
    "uniform": _uniform,
    **{name: _on_bits(operation) for name, operation in BITWISE.items()},
    **COMPARISONS,
    **LIBM,
    **INSTRUCTIONS,
}


def fold(op: str, *numbers: float) -> float:
    with np.errstate(all="ignore"):
        return float(_ALL[op](*numbers))
