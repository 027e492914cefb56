"""Joins multiplications and additions into fused multiply-adds.

A fused operation rounds once, so which ones are fused shows in a result's last bit. LLVM would choose differently for
scalars and for vectors. Choosing here makes a function give the same bits in any lane of any vector.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from rtsim.compiler.graph import Graph, Sym, Value
from rtsim.compiler.rewrite import cone, copied, roots


def fused(values: Any) -> Any:
    """A copy of `values` with "fma" nodes: `a * b + c`, whose data says whether to negate the product, and `c`.

    A product that has another use stays whole, so that `t - floor(t)` sees the same `t` twice. Of two
    products the first is fused, as in release 0.1.0, whose logs would otherwise not replay to the bit.
    """
    uses = Counter([node.id for node in roots(values)] + [arg.id for node in cone(values) for arg in node.args])

    def copy(graph: Graph, node: Sym, args: list[Sym]) -> Sym:
        if node.op in ("add", "sub"):
            for side in (0, 1):
                if node.args[side].op == "mul" and uses[node.args[side].id] == 1:
                    is_sub = node.op == "sub"
                    a, b = args[side].args
                    return _fma(graph, a, b, args[1 - side], is_sub and side == 1, is_sub and side == 0)
        return graph.node(node.op, args, node.data)

    return copied(values, copy)


def _fma(graph: Graph, a: Sym, b: Sym, c: Sym, minus_product: bool, minus_c: bool) -> Sym:
    """A constant takes the sign, so that a limb and its mirror image get the same instruction."""
    factor: Value = b
    if minus_product and b.op == "const":
        factor, minus_product = -b.data, False
    return graph.node("fma", (a, factor, c), (minus_product, minus_c))
