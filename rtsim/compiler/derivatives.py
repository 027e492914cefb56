"""Exact derivatives of traced values, as traced values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from rtsim.compiler.arrays import array
from rtsim.compiler.errors import TraceError
from rtsim.compiler.graph import StoredMatrix, Sym, add, div, factors_of, logical_and, mul, select, value_of
from rtsim.compiler.primitives import BITWISE, TRUTH_VALUED
from rtsim.compiler.rewrite import cone
from rtsim.compiler.scalars import power, sign

_PIECEWISE_CONSTANT = TRUTH_VALUED | {*BITWISE, "floor", "ceil", "trunc", "rint", "uniform", "lookup", "gather"}

# From an operation's result y and its arguments, the partial derivative for each argument.
_PARTIALS: dict[str, Callable[..., Sequence[Any]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "sub": lambda y, a, b: (1.0, -1.0),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (div(1.0, b), -y / b),
    "neg": lambda y, a: (-1.0,),
    "unshared": lambda y, a, branch: (1.0, 0.0),
    "sin": lambda y, a: (np.cos(a),),
    "cos": lambda y, a: (-np.sin(a),),
    "tan": lambda y, a: (1 + y * y,),
    "asin": lambda y, a: (1 / np.sqrt(1 - a * a),),
    "acos": lambda y, a: (-1 / np.sqrt(1 - a * a),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "sinh": lambda y, a: (np.cosh(a),),
    "cosh": lambda y, a: (np.sinh(a),),
    "tanh": lambda y, a: (1 - y * y,),
    "asinh": lambda y, a: (1 / np.sqrt(a * a + 1),),
    "acosh": lambda y, a: (1 / np.sqrt(a * a - 1),),
    "atanh": lambda y, a: (1 / (1 - a * a),),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "log1p": lambda y, a: (1 / (1 + a),),
    "log2": lambda y, a: (1 / (a * math.log(2)),),
    "log10": lambda y, a: (1 / (a * math.log(10)),),
    "cbrt": lambda y, a: (1 / (3 * y * y),),
    # At 0 the slope of a root is taken as 0, so that |v| v, as in drag, has its true derivative at rest.
    "sqrt": lambda y, a: (select(y == 0, 0.0, 0.5 / y),),
    "hypot": lambda y, a, b: (select(y == 0, 0.0, a / y), select(y == 0, 0.0, b / y)),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "pow": lambda y, a, b: (b * power(a, b - 1), y * np.log(select(a > 0, a, 1.0))),
    "fmod": lambda y, a, b: (1.0, -np.trunc(a / b)),
    "fabs": lambda y, a: (sign(a),),
    "copysign": lambda y, a, b: (sign(a) * sign(y), 0.0),
}


def _chained(partials: Sequence[Any], behind: Sequence[dict[int, Any]]) -> dict[int, Any]:
    """A result's slopes by the chain rule, from its partial derivatives and its arguments' slopes."""
    total: dict[int, Any] = {}
    for partial, row in zip(partials, behind, strict=True):
        for j, slope in row.items():
            total[j] = add(total.get(j, 0.0), mul(partial, slope))
    return total


def jacobian(outputs: Sequence[Any], inputs: Sequence[Sym]) -> Any:
    """The matrix of d outputs[i] / d inputs[j]. Where the code branches, it is that of the branch taken."""
    slopes: dict[int, dict[int, Any]] = {node.id: {j: 1.0} for j, node in enumerate(inputs)}
    for node in cone(list(outputs), list(inputs)):
        if isinstance(node.data, StoredMatrix):  # Its weights have slopes too, so each row is taken term by term.
            continue
        if node.op == "row" and isinstance(node.args[0].data, StoredMatrix) and node.id not in slopes:
            weights, vector = factors_of(node)
            behind = [slopes.get(factor.id, {}) for factor in (*weights, *vector)]
            slopes[node.id] = _chained([*map(value_of, vector), *weights], behind)
            continue
        behind = [slopes.get(arg.id, {}) for arg in node.args]
        if node.id in slopes or node.op in _PIECEWISE_CONSTANT or not any(behind):
            continue
        if node.op == "select":
            _, a, b = behind
            slopes[node.id] = {j: select(node.args[0], a.get(j, 0.0), b.get(j, 0.0)) for j in a | b}
            continue
        if node.op == "guarded":
            (a, b), holds = behind[:2], reduce(logical_and, node.args[2:])
            slopes[node.id] = {j: select(holds, a.get(j, 0.0), b.get(j, 0.0)) for j in a | b}
            continue
        if node.op == "product":  # its slope for an input is a list, with an element for each row
            columns = sorted({j for row in behind for j in row})
            slopes[node.id] = {j: node.data.times([row.get(j, 0.0) for row in behind]) for j in columns}
            continue
        if node.op == "row":
            slopes[node.id] = {j: column[node.data] for j, column in behind[0].items()}
            continue
        if node.op not in _PARTIALS:
            raise TraceError("a model that runs as Python has no derivative; make it traceable")
        slopes[node.id] = _chained(_PARTIALS[node.op](node, *map(value_of, node.args)), behind)
    rows = [slopes.get(output.id, {}) if type(output) is Sym else {} for output in outputs]
    return array([[row.get(j, 0.0) for j in range(len(inputs))] for row in rows]).reshape(len(rows), len(inputs))
