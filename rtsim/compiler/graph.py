"""The expression graph, and the simplifications made as it is built.

A value is a Python float or a `Sym`. Operations on floats give floats, so a robot's zeros and ones never enter the
graph, and an operation that is already there is returned again. Negation is moved outward, so that `a * b` and
`-a * b` share a product; but a constant keeps its sign, so that like parts of a robot get like code.
Two rules depart from IEEE 754: `x * 0` and `x - x` are 0 even where x is not finite.
A node's id is greater than its arguments'.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rtsim.compiler.errors import untraceable
from rtsim.compiler.primitives import TRUTH_VALUED, bits, clamp_index, fold


class Sym:
    """A traced number. Its operators and NumPy behaviour are added in `rtsim.compiler.overloads`."""

    __slots__ = ("args", "data", "graph", "id", "op", "width")

    def __init__(self, graph: Graph, number: int, op: str, args: tuple[Sym, ...], data: Any, width: int = 1) -> None:
        self.graph = graph
        self.id = number
        self.op = op
        self.args = args
        self.data = data
        self.width = width
        """How many numbers it is. Only `packing` makes it more than one."""

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<signal {self.op}#{self.id}>"

    if TYPE_CHECKING:

        def __add__(self, other: Any) -> Any: ...
        def __neg__(self) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = __mod__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __rand__ = __or__ = __ror__ = __add__
        __abs__ = __invert__ = __neg__


Value: TypeAlias = Sym | float


class Graph:
    """A graph of expressions over one float64 array, `mem`. Equal expressions are one node."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Sym] = {}
        self.searched: list[Any] = []
        """The lists of signals in which traced code has searched. Its results hold only while they are in order."""

    def __len__(self) -> int:
        return len(self._nodes)

    def node(self, op: str, args: Sequence[Value] = (), data: Hashable = None) -> Sym:
        """The node for an operation, with no simplification."""
        nodes = tuple([arg if type(arg) is Sym else self.constant(arg) for arg in args])
        key = (op, data, *[node.id for node in nodes])
        found = self._nodes.get(key)
        if found is None:
            if any(node.graph is not self for node in nodes):
                raise untraceable("a signal was kept from an earlier evaluation; keep it in a state instead")
            found = self._nodes[key] = Sym(self, len(self._nodes), op, nodes, data)
        return found

    def constant(self, value: Any) -> Sym:
        key = bits(value)
        found = self._nodes.get(key)
        if found is None:
            found = self._nodes[key] = Sym(self, len(self._nodes), "const", (), float(value))
        return found

    def existing(self, op: str, a: Sym, b: Value) -> Sym | None:
        second = b if isinstance(b, Sym) else self._nodes.get(bits(b))
        return None if second is None else self._nodes.get((op, None, a.id, second.id))

    def load(self, slot: int) -> Sym:
        return self.node("load", data=int(slot))

    def symbol(self, name: str) -> Sym:
        """A free variable: the same name gives the same one. It must be substituted away before compiling."""
        return self.node("symbol", data=name)

    def gather(self, start: int, count: int, index: Value) -> Sym:
        """`mem[start + index]`, with the index kept inside `count` slots."""
        if isinstance(index, Sym):
            return self.node("gather", (index,), (int(start), int(count)))
        return self.load(start + clamp_index(float(index), count))

    def call(self, address_slot: int, args: Sequence[Value], results: int) -> list[Sym]:
        """The results of `void f(const double *args, double *results)`, whose address is the number in a slot.

        Calls with the same arguments are one call, and one whose results are unused is not made.
        """
        call = self.node("call", (self.load(address_slot), *args), int(results))
        return [self.node("result", (call,), i) for i in range(results)]


def value_of(node: Sym) -> Value:
    """An argument as its users see it: a constant is a float again."""
    return node.data if node.op == "const" else node


def apply(op: str, *args: Any) -> Any:
    """A primitive that has no simplification but folding."""
    for arg in args:
        if type(arg) is Sym:
            return arg.graph.node(op, args)
    return fold(op, *args)


def neg(a: Any) -> Any:
    if type(a) is not Sym:
        return -a
    return a.args[0] if a.op == "neg" else a.graph.node("neg", (a,))


def add(a: Any, b: Any) -> Any:
    if type(a) is not Sym:
        a, b = b, a
        if type(a) is not Sym:
            return a + b
    if type(b) is not Sym:
        if b == 0:
            return a
        return sub(b, a.args[0]) if a.op == "neg" else a.graph.node("add", (a, b))
    if a.op == "neg":
        return sub(b, a.args[0])
    if b.op == "neg":
        return sub(a, b.args[0])
    return a.graph.node("add", (a, b) if a.id < b.id else (b, a))


def sub(a: Any, b: Any) -> Any:
    if type(b) is not Sym:
        return add(a, -b)
    if b.op == "neg":
        return add(a, b.args[0])
    if type(a) is not Sym:
        return neg(b) if a == 0 else b.graph.node("sub", (a, b))
    if a is b:
        return 0.0
    if a.op == "neg":
        return neg(add(a.args[0], b))
    reverse = a.graph.existing("sub", b, a)
    return a.graph.node("sub", (a, b)) if reverse is None else neg(reverse)


def mul(a: Any, b: Any) -> Any:
    if type(a) is not Sym:
        a, b = b, a
        if type(a) is not Sym:
            return a * b
    if a.op == "neg":
        return neg(mul(a.args[0], b))
    if type(b) is Sym:
        if b.op == "neg":
            return neg(mul(a, b.args[0]))
        return a.graph.node("mul", (a, b) if a.id < b.id else (b, a))
    if b == 0:
        return 0.0
    if b == 1:
        return a
    if b == -1:
        return neg(a)
    if a.op == "mul" and a.args[1].op == "const" and 1e-100 < abs(a.args[1].data * b) < 1e100:
        return mul(a.args[0], a.args[1].data * b)
    opposite = a.graph.existing("mul", a, -b)
    return a.graph.node("mul", (a, b)) if opposite is None else neg(opposite)


def div(a: Any, b: Any) -> Any:
    if type(a) is Sym and a.op == "neg":
        return neg(div(a.args[0], b))
    if type(b) is Sym:
        if b.op == "neg":
            return neg(div(a, b.args[0]))
        if type(a) is not Sym and a == 0:
            return 0.0
    elif abs(math.frexp(b)[0]) == 0.5 and abs(b) > 1e-300:  # only a power of two has an exact reciprocal
        return mul(a, 1 / b)
    return apply("div", a, b)


def truth(a: Any) -> Any:
    """1.0 where `a` is not zero."""
    return a if type(a) is Sym and a.op in TRUTH_VALUED else apply("ne", a, 0.0)


def logical_not(a: Any) -> Any:
    a = truth(a)
    return a.args[0] if type(a) is Sym and a.op == "not" else apply("not", a)


def logical_and(a: Any, b: Any) -> Any:
    a, b = truth(a), truth(b)
    if type(a) is not Sym or type(b) is not Sym:
        return mul(a, b)
    return a if a is b else apply("and", a, b)


def logical_or(a: Any, b: Any) -> Any:
    a, b = truth(a), truth(b)
    if type(a) is not Sym:
        return a or b
    if type(b) is not Sym:
        return b or a
    return a if a is b else apply("or", a, b)


def select(condition: Any, a: Any, b: Any) -> Any:
    condition = truth(condition)
    if type(condition) is not Sym:
        return a if condition else b
    if _is_same(a, b):
        return a
    if condition.op == "not":
        return select(condition.args[0], b, a)
    return apply("select", condition, a, b)


def guarded(value: Any, otherwise: Any, *conditions: Any) -> Any:
    """`value` if all the conditions hold, and else `otherwise`. It means the same as `select`, but it is a real branch.

    Compiled code skips all work that only `value` needs, and tests each condition only if those before it hold.
    `otherwise` is always computed. Values under the same conditions share one branch.
    """
    if type(value) is Sym and value.op == "guarded" and _is_same(value_of(value.args[1]), otherwise):
        value, conditions = value_of(value.args[0]), (*conditions, *value.args[2:])
    flags = [truth(condition) for condition in conditions]
    if _is_same(value, otherwise) or not all(flag for flag in flags if type(flag) is not Sym):
        return otherwise
    unknown = [flag for flag in flags if type(flag) is Sym]
    return apply("guarded", value, otherwise, *unknown) if unknown else value


def unshared(value: Any, branch: int) -> Any:
    """`value`, as a node of its own for each number `branch`.

    Work that two branches share is done before both, even if neither is taken. Work on this is never shared.
    """
    return apply("unshared", value, float(branch))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is not Sym and type(b) is not Sym and a == b)


class LookupTable:
    """Constant numbers to look up by a traced index. Tables with the same numbers are the same table."""

    def __init__(self, values: Sequence[float]) -> None:
        self.values = tuple(map(float, values))
        self._hash = hash(self.values)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LookupTable) and self.values == other.values

    def __getitem__(self, index: Any) -> Any:
        if type(index) is Sym:
            return index.graph.node("lookup", (index,), self)
        return self.values[clamp_index(index, len(self.values))]


class Matrix:
    """Constant weights to multiply a traced vector by. Matrices with the same numbers are the same matrix.

    A "product" node has one as its data, and the vector as its arguments. It is no number: only "row" nodes read it.
    """

    def __init__(self, weights: NDArray[np.float64]) -> None:
        self._key = weights.shape, weights.tobytes()
        self.weights: NDArray[np.float64] = np.frombuffer(self._key[1]).reshape(weights.shape)
        self.rows, self.columns = weights.shape
        self.has_zeros = not self.weights.all()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Matrix) and self._key == other._key

    def product(self, vector: Sequence[Any]) -> Any:
        """The node for the product, or its numbers if the vector holds no signal."""
        for element in vector:
            if type(element) is Sym:
                return element.graph.node("product", vector, self)
        numbers = np.array(vector, float)
        with np.errstate(all="ignore"):
            if np.isfinite(numbers).all():
                return (self.weights @ numbers).tolist()
            return (self.weights * numbers).sum(axis=1, where=self.weights != 0).tolist()

    def times(self, vector: Sequence[Any]) -> list[Any]:
        """The elements of the product."""
        product = self.product(vector)
        return [_row(product, i) for i in range(self.rows)]


class StoredMatrix(NamedTuple):
    """Where the weights of a product lie in memory, as those of a parameter or a state do.

    Its "product" node has the vector as its first arguments, and then the load of each weight, row by row. So every
    walk of the graph knows what it reads, though compiled code is given only the vector.
    """

    rows: int
    columns: int
    slot: int
    row_stride: int
    column_stride: int

    @classmethod
    def of(cls, weights: NDArray[Any]) -> StoredMatrix | None:
        """None unless the weights are loads of evenly spaced slots."""
        if min(weights.shape) < 2 or not all(type(w) is Sym and w.op == "load" for w in weights.flat):
            return None
        slots = np.reshape([w.data for w in weights.flat], weights.shape)
        down, across = np.diff(slots, axis=0), np.diff(slots, axis=1)
        if np.ptp(down) or np.ptp(across):
            return None
        return cls(len(slots), len(slots[0]), int(slots[0, 0]), int(down[0, 0]), int(across[0, 0]))

    def product(self, args: Sequence[Any]) -> Any:
        """The node for these arguments, or the product's elements if the weights are no longer in memory."""
        vector, weights = args[: self.columns], np.array(args[self.columns :], object).reshape(self.rows, -1)
        if matrix := self.of(weights):
            return args[-1].graph.node("product", args, matrix)
        if not any(type(weight) is Sym for weight in weights.flat):
            return Matrix(weights.astype(float)).product(vector)
        return [reduce(add, map(mul, row, vector)) for row in weights]

    def times(self, args: Sequence[Any]) -> list[Any]:
        """The elements of the product."""
        product = self.product(args)
        return [_row(product, i) for i in range(self.rows)]


def factors_of(row: Sym) -> tuple[Sequence[Any], Sequence[Sym]]:
    """The weights and the vector whose products a "row" node sums."""
    (product,), number = row.args, row.data
    matrix, count = product.data, product.data.columns
    if isinstance(matrix, Matrix):
        return matrix.weights[number], product.args
    return product.args[(number + 1) * count : (number + 2) * count], product.args[:count]


def _row(product: Any, number: int) -> Any:
    return product.graph.node("row", (product,), number) if type(product) is Sym else product[number]


_SIMPLIFIED: dict[str, Any] = {
    "add": add, "sub": sub, "mul": mul, "div": div, "neg": neg,
    "and": logical_and, "or": logical_or, "not": logical_not, "select": select, "guarded": guarded,
}  # fmt: skip


def rebuild(node: Sym, args: Sequence[Value]) -> Any:
    """`node`'s operation on other arguments."""
    if node.op in _SIMPLIFIED:
        return _SIMPLIFIED[node.op](*args)
    if node.op == "lookup":
        return node.data[args[0]]
    if node.op == "product":
        return node.data.product(args)
    if node.op == "row":
        return _row(args[0], node.data)
    if node.op == "gather":
        return node.graph.gather(node.data[0], node.data[1], args[0])
    return apply(node.op, *args) if node.data is None else node.graph.node(node.op, args, node.data)
