"""Joins multiplications and additions into fused multiply-adds.

A fused operation rounds once, so which ones are fused shows in a result's last bit. LLVM would choose differently for
scalars and for vectors. Choosing here makes a function give the same bits in any lane of any vector.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from rtsim.compiler.graph import Graph, Sym, Value
from rtsim.compiler.rewrite import cone, copied, roots

_SLOW = {"div": 4, "sin": 12, "cos": 12}
"""How long these take, in multiplications."""


def fused(values: Any) -> Any:
    """A copy of `values` with "fma" nodes: `a * b + c`, whose data says whether to negate the product, and `c`.

    A product that has another use stays whole, so that `t - floor(t)` sees the same `t` twice.
    Of two products, the one that is known later is fused, since the sum then waits for one operation less.
    """
    nodes, known_at = cone(values), dict[int, int]()
    uses = Counter([node.id for node in roots(values)] + [arg.id for node in nodes for arg in node.args])
    for node in nodes:
        known_at[node.id] = max([known_at[arg.id] + _SLOW.get(node.op, 1) for arg in node.args], default=0)

    def copy(graph: Graph, node: Sym, args: list[Sym]) -> Sym:
        if node.op in ("add", "sub"):
            sides = [side for side, arg in enumerate(node.args) if arg.op == "mul" and uses[arg.id] == 1]
            if sides:
                side, is_sub = max(sides, key=lambda side: known_at[node.args[side].id]), node.op == "sub"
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
