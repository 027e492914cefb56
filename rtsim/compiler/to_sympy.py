"""Traced values as SymPy expressions."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from rtsim.compiler.errors import TraceError
from rtsim.compiler.graph import Sym
from rtsim.compiler.primitives import TRUTH_VALUED
from rtsim.compiler.rewrite import cone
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
        "uniform": sympy.Function("uniform"),
    }


def to_sympy(values: Any, names: Mapping[Sym, Any] | None = None) -> Any:
    """A SymPy expression for a value, or a list of them for a sequence.

    `names` gives nodes a name or a SymPy value. Other free variables keep their own name, and slot n is `mem_n`.
    """
    sympy = require("sympy", "symbolic", "symbolic evaluation")
    operations = _operations(sympy)
    done = {node.id: sympy.Symbol(n, real=True) if isinstance(n, str) else n for node, n in (names or {}).items()}

    def number(value: Any) -> Any:
        if type(value) is not Sym:
            return sympy.Integer(int(value)) if float(value).is_integer() else sympy.Float(float(value))
        return sympy.Piecewise((1, done[value.id]), (0, True)) if value.op in TRUTH_VALUED else done[value.id]

    def convert(node: Sym) -> Any:
        if node.op == "const":
            return number(node.data)
        if node.op in ("symbol", "load"):
            return sympy.Symbol(node.data if node.op == "symbol" else f"mem_{node.data}", real=True)
        if node.op == "lookup":
            pieces = [(value, number(node.args[0]) < i + 1) for i, value in enumerate(node.data.values)]
            return sympy.Piecewise(*pieces[:-1], (pieces[-1][0], True))
        if node.op not in operations:
            raise TraceError("a delay line, or a model that runs as Python, has no symbolic form")
        conditions = len(node.args) if node.op in ("and", "or", "not") else int(node.op == "select")
        return operations[node.op](*(done[a.id] if i < conditions else number(a) for i, a in enumerate(node.args)))

    for node in cone(values, (names or {}).keys()):
        if node.id not in done:
            done[node.id] = convert(node)

    def shaped(value: Any) -> Any:
        return [shaped(item) for item in value] if isinstance(value, np.ndarray | list | tuple) else number(value)

    return shaped(values)
