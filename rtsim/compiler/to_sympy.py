"""Traced values as SymPy expressions."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from rtsim.compiler.errors import TraceError
from rtsim.compiler.graph import Sym, factors_of
from rtsim.compiler.primitives import BITWISE, TRUTH_VALUED
from rtsim.compiler.rewrite import cone, with_selects
from rtsim.params.errors import require


def _operations(sympy: Any) -> dict[str, Any]:
    def trunc(a: Any) -> Any:
        return sympy.sign(a) * sympy.floor(abs(a))

    same_name = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp log sqrt floor"
    return {
        **{name: getattr(sympy, name) for name in same_name.split()},
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
        **{name: getattr(sympy, name.title()) for name in TRUTH_VALUED},
        "div": operator.truediv,
        "select": lambda condition, a, b: sympy.Piecewise((a, condition), (b, True)),
        "unshared": lambda a, _branch: a,
        "expm1": lambda a: sympy.exp(a) - 1,
        "log1p": lambda a: sympy.log(1 + a),
        "log2": lambda a: sympy.log(a, 2),
        "log10": lambda a: sympy.log(a, 10),
        "cbrt": lambda a: sympy.real_root(a, 3),
        "hypot": lambda a, b: sympy.sqrt(a**2 + b**2),
        "fmod": lambda a, b: a - b * trunc(a / b),
        "fabs": sympy.Abs,
        "ceil": sympy.ceiling,
        "trunc": trunc,
        "rint": lambda a: sympy.floor(a + sympy.S.Half),
        "copysign": lambda a, b: sympy.Piecewise((-abs(a), b < 0), (abs(a), True)),
        **{name: sympy.Function(name) for name in ("uniform", *BITWISE)},
    }


def _indicators(sympy: Any) -> dict[str, Any]:
    """Conditions as numbers, 1 or 0. SymPy takes exponential time over a condition that holds a Piecewise."""
    return {
        "lt": lambda a, b: sympy.Heaviside(b - a, 0, evaluate=False),
        "le": lambda a, b: sympy.Heaviside(b - a, 1, evaluate=False),
        "eq": lambda a, b: sympy.KroneckerDelta(a, b, evaluate=False),
        "ne": lambda a, b: 1 - sympy.KroneckerDelta(a, b, evaluate=False),
        "and": operator.mul,
        "or": lambda a, b: a + b - a * b,
        "not": lambda a: 1 - a,
        "select": lambda condition, a, b: condition * a + (1 - condition) * b,
    }


def to_sympy(values: Any, names: Mapping[Sym, Any] | None = None) -> Any:
    """A SymPy expression for a value, or a list of them for a sequence.

    `names` gives nodes a name or a SymPy value. Other free variables keep their own name, and slot n is `mem_n`.
    """
    sympy = require("sympy", "symbolic", "symbolic evaluation")
    operations, indicators = _operations(sympy), _indicators(sympy)
    piecewise: set[int] = set()
    values, named = with_selects([values, list(names or {})], keep_branches=False)
    names = dict(zip(named, (names or {}).values(), strict=True))
    done = {node.id: sympy.Symbol(n, real=True) if isinstance(n, str) else n for node, n in names.items()}

    def number(value: Any) -> Any:
        if type(value) is not Sym:
            return sympy.Integer(int(value)) if float(value).is_integer() else sympy.Float(float(value))
        is_condition = value.op in TRUTH_VALUED and value.id not in piecewise
        return sympy.Piecewise((1, done[value.id]), (0, True)) if is_condition else done[value.id]

    def convert(node: Sym) -> Any:
        if node.op == "const":
            return number(node.data)
        if node.op in ("symbol", "load"):
            return sympy.Symbol(node.data if node.op == "symbol" else f"mem_{node.data}", real=True)
        if node.op == "lookup":
            index, table = number(node.args[0]), node.data.values
            steps = [(table[i] - table[i - 1]) * indicators["le"](i, index) for i in range(1, len(table))]
            return sympy.Add(table[0], *steps)
        if node.op == "product":
            return None  # It is no number: only its rows read it.
        if node.op == "row":
            return sympy.Add(*(number(a) * number(b) for a, b in zip(*factors_of(node), strict=True)))
        if node.op not in operations:
            raise TraceError("a delay line, or a model that runs as Python, has no symbolic form")
        conditions = len(node.args) if node.op in ("and", "or", "not") else int(node.op == "select")
        if node.op in indicators and (node.args[0] if node.op == "select" else node).id in piecewise:
            return indicators[node.op](*map(number, node.args))
        return operations[node.op](*(done[a.id] if i < conditions else number(a) for i, a in enumerate(node.args)))

    for node in cone(values, names.keys()):
        if node.id not in done:
            if node.op in ("select", "lookup") or any(arg.id in piecewise for arg in node.args):
                piecewise.add(node.id)
            done[node.id] = convert(node)

    def shaped(value: Any) -> Any:
        return [shaped(item) for item in value] if isinstance(value, np.ndarray | list | tuple) else number(value)

    return shaped(values)
