"""Tracing of NumPy code, derivatives, and machine code through LLVM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rtsim.compiler import overloads, products
from rtsim.compiler.arrays import SymArray, array, is_traced, load_array, symbolic
from rtsim.compiler.branches import explore, path_condition
from rtsim.compiler.derivatives import jacobian
from rtsim.compiler.errors import TraceError, no_refusal_ignored, user_place
from rtsim.compiler.graph import Graph, LookupTable, Sym, Value, guarded
from rtsim.compiler.instructions import NotInLanes
from rtsim.compiler.machine_code import MachineCode, compile_functions
from rtsim.compiler.rewrite import cone, evaluate, operation_count, substitute
from rtsim.compiler.scalars import normal, uniform
from rtsim.compiler.stages import Stages
from rtsim.compiler.stand_ins import stand_ins
from rtsim.compiler.stores import Store
from rtsim.compiler.to_sympy import to_sympy

__all__ = [
    "Graph",
    "LookupTable",
    "MachineCode",
    "NotInLanes",
    "Stages",
    "Store",
    "Sym",
    "SymArray",
    "TraceError",
    "Value",
    "array",
    "compile_functions",
    "cone",
    "evaluate",
    "guarded",
    "is_traced",
    "jacobian",
    "load_array",
    "normal",
    "operation_count",
    "path_condition",
    "substitute",
    "symbolic",
    "to_sympy",
    "trace",
    "uniform",
    "user_place",
]  # fmt: skip

overloads.install()
products.install()


def trace(
    function: Callable[..., Any], *arguments: Any, source: Callable[..., Any] | None = None, owner: object = None
) -> Any:
    """The result of `function` on traced arguments, over every way through its branches.

    `source` is the user's own function, where `function` only wraps it. `owner` is its `self`, if the user's.
    """
    with stand_ins(source or function, owner), no_refusal_ignored():
        return explore(lambda: function(*(a.copy() if isinstance(a, SymArray) else a for a in arguments)))
