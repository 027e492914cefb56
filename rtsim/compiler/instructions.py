"""LLVM instructions for traced operations, as text.

Register names follow the order of emission, so equal functions give equal text, whatever else is in their graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rtsim.compiler import product_loops, sincos
from rtsim.compiler.graph import LookupTable, Matrix, StoredMatrix, Sym, Value
from rtsim.compiler.lanes import LaneLayout, join, pick, split, spread, vector_of
from rtsim.compiler.primitives import (
    BITWISE,
    INSTRUCTIONS,
    LIBM,
    MIX_INCREMENT,
    MIX_STAGES,
    TRUTH_VALUED,
    bits,
)
from rtsim.compiler.schedule import LANES, Operation

_ARITHMETIC = ("add", "sub", "mul", "div")
# Tuning for one processor adds a second scheduling pass, which doubles the compile time and gains nothing here.
_ATTRIBUTES = 'nounwind "tune-cpu"="generic"'
# This has LLVM save and restore registers inside a branch, and not on the way past it.
_SELDOM = '!prof !{!"branch_weights", i32 1, i32 100}'
_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
IN_SCRATCH = ("call", "product")
"""These work on a stretch of scratch: their results, and then their arguments."""


class NotInLanes(Exception):
    """The error for foreign code or a matrix product in a function for several runs."""


def result_slots(node: Sym) -> int:
    return int(node.data) if node.op == "call" else product_loops.padded(node.data.rows)


def passed(node: Sym) -> Sequence[Sym]:
    """The arguments that go through scratch: not the address of a call, and no weights."""
    return node.args[1:] if node.op == "call" else node.args[: node.data.columns]


def _literal(value: float) -> str:
    return f"0x{bits(value):016X}"


def signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


class LlvmModule:
    """The text of an LLVM module as it is gathered: definitions, declarations and constant tables."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.declarations: set[str] = set()
        self.tables: dict[LookupTable, str] = {}
        self.products: dict[Matrix | StoredMatrix, str] = {}
        self.shared: dict[str, str] = {}
        """The name of each function that branches share, by its instructions."""

    def words(self, name: str, words: Sequence[int]) -> str:
        """Define a table of whole numbers, and return its global name."""
        entries = ", ".join(f"i64 {word}" for word in words)
        self.definitions.append(f'@"{name}.rows" = private constant [{len(words)} x i64] [{entries}]')
        return f'@"{name}.rows"'

    def table(self, table: LookupTable) -> str:
        if table not in self.tables:
            self.tables[table] = name = f"@table{len(self.tables)}"
            entries = ", ".join(f"double {_literal(value)}" for value in table.values)
            self.definitions.append(f"{name} = private constant [{len(table.values)} x double] [{entries}]")
        return self.tables[table]

    def product(self, matrix: Matrix | StoredMatrix) -> str:
        """The name of the function `void f(mem, vector, results)` that multiplies by a matrix."""
        if matrix not in self.products:
            self.products[matrix] = name = f"@product{len(self.products)}"
            self.definitions += product_loops.define_product(name, matrix, _ATTRIBUTES, self.declarations)
        return self.products[matrix]


class FunctionBody:
    """The instructions of one LLVM function.

    `slots` maps a node's id to its place in scratch memory, for the nodes that pass from one function to another. A
    node's register holds all its numbers for the first lane, then all for the next.
    """

    def __init__(self, module: LlvmModule, slots: dict[int, int], lanes: LaneLayout) -> None:
        self.module = module
        self.slots = slots
        self.lanes = lanes
        self.lines: list[str] = []
        self.numbers: dict[int, str] = {}
        self.flags: dict[int, str] = {}
        self._slot_width = 1 if lanes.scratch_apart else lanes.count

    def emit(self, instruction: str) -> str:
        register = f"%r{len(self.lines)}"
        self.lines.append(f"{register} = {instruction}")
        return register

    def at(self, base: str, offset: int | str) -> str:
        """The pointer to a slot."""
        return self.emit(f"getelementptr {vector_of(self._slot_width)}, ptr {base}, i64 {offset}")

    def number_at(self, base: str, offset: int | str) -> str:
        """The pointer to one number, or one word of a table."""
        return self.emit(f"getelementptr double, ptr {base}, i64 {offset}")

    def load_memory(self, pointer: str) -> str:
        return self._load(pointer, self.lanes.count)

    def load_scratch(self, pointer: str, size: int) -> str:
        if not self.lanes.scratch_apart:
            return self._load(pointer, size * self.lanes.count)
        return pick(self.emit, [self._load(each, size) for each in self._in_both(pointer)], size, range(2 * size))

    def store(self, pointer: str, number: str, size: int = 1) -> None:
        if not self.lanes.scratch_apart:
            return self._store(pointer, number, size * self.lanes.count)
        for lane, each in enumerate(self._in_both(pointer)):
            self._store(each, pick(self.emit, [number], 2 * size, range(lane * size, (lane + 1) * size)), size)

    def store_indexed(self, slot: int, index: Value, size: int, value: Value) -> None:
        """Store to `mem[slot + index]`, with the index kept inside `size` slots."""
        numbers = split(self.emit, self.number(value), self.lanes.count)
        for pointer, number in zip(self._indexed(slot, index, size), numbers, strict=True):
            self._store(pointer, number, 1)

    def _load(self, pointer: str, width: int) -> str:
        return self.emit(f"load {vector_of(width)}, ptr {pointer}, align 8")

    def _store(self, pointer: str, number: str, width: int) -> None:
        self.lines.append(f"store {vector_of(width)} {number}, ptr {pointer}, align 8")

    def _in_both(self, pointer: str) -> tuple[str, str]:
        return pointer, self.number_at(pointer, self.lanes.scratch_apart)

    def _indexed(self, slot: int, index: Value, size: int) -> list[str]:
        """Each lane's pointer to its number in `mem[slot + index]`."""
        first = self.at("%mem", slot)
        return [self.number_at(self.at(first, at), lane) for lane, at in enumerate(self._indices(index, size))]

    def _indices(self, index: Value, size: int) -> list[str]:
        indices = []
        for number in split(self.emit, self.number(index), self.lanes.count):
            for predicate, bound in (("ogt", 0.0), ("olt", size - 1.0)):
                inside = self.emit(f"fcmp {predicate} double {number}, {_literal(bound)}")
                number = self.emit(f"select i1 {inside}, double {number}, double {_literal(bound)}")
            indices.append(self.emit(f"fptosi double {number} to i64"))
        return indices

    def _spread(self, number: str, size: int = 1, kind: str = "double") -> str:
        return spread(self.emit, number, size * self.lanes.count, kind)

    def _type(self, node: Sym, kind: str = "double") -> str:
        return vector_of(node.width * self.lanes.count, kind)

    def number(self, value: Value) -> str:
        if not isinstance(value, Sym):
            return self._spread(_literal(value))
        if value.id not in self.numbers:
            if value.op == "symbol":
                raise ValueError(f"the free variable {value.data} cannot be compiled")
            if value.op == "const":
                found = self.constant(value.data if value.width > 1 else (value.data,))
            elif value.id in self.flags:
                found = self._select(value, self._spread(_literal(1.0), value.width), "zeroinitializer")
            elif value.op == "load":
                found = self.load_memory(self.at("%mem", value.data))
            else:
                found = self.fetch(value)
            self.numbers[value.id] = found
        return self.numbers[value.id]

    def constant(self, numbers: Sequence[float]) -> str:
        return join(self.emit, [_literal(number) for number in numbers] * self.lanes.count)

    def fetch(self, node: Sym) -> str:
        return self.load_scratch(self.at("%scratch", self.slots[node.id]), node.width)

    def keep(self, node: Sym, value: Sym) -> None:
        """Put a node's value in scratch, if it is wanted there. Only a guarded value is given that of another node."""
        if node.id in self.slots and node.op not in IN_SCRATCH:
            number = self.number(value)
            self.store(self.at("%scratch", self.slots[node.id]), number, node.width)

    def flag(self, node: Sym) -> str:
        if node.id not in self.flags:
            self.flags[node.id] = self.emit(f"fcmp une {self._type(node)} {self.number(node)}, zeroinitializer")
        return self.flags[node.id]

    def compute(self, step: Operation) -> None:
        if isinstance(step, list):
            self._trigonometry(step)
        elif step.op == "call":
            self._call(step)
        elif step.op == "product":
            self.lines.append(f"call void {self.module.product(step.data)}(ptr %mem, {self._buffers(step)})")
        elif step.op in TRUTH_VALUED:
            self.flags[step.id] = self._truth(step)
        elif step.op in ("pack", "half"):
            self.numbers[step.id] = self._moved(step)
        elif step.op in ("gather", "lookup") or step.op in LIBM:
            self.numbers[step.id] = join(self.emit, self._lane_by_lane(step))
        else:
            self.numbers[step.id] = self._value(step)

    @contextmanager
    def only_if(self, condition: Sym) -> Iterator[None]:
        """Put the lines that are added meanwhile in a branch. No number that is first read there may be used later."""
        flag = self.flag(condition)
        if (count := self.lanes.count) > 1:
            flag = self.emit(f"icmp ne i{count} {self.emit(f'bitcast <{count} x i1> {flag} to i{count}')}, 0")
        label = f"b{len(self.lines)}"
        self.lines += [f"br i1 {flag}, label %{label}, label %{label}.end, {_SELDOM}", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    def _truth(self, node: Sym) -> str:
        if node.op in _PREDICATES:
            return self.emit(f"fcmp {_PREDICATES[node.op]} {self._type(node)} {', '.join(map(self.number, node.args))}")
        flags = [self.flag(arg) for arg in node.args]
        if node.op == "not":
            return self.emit(f"xor {self._type(node, 'i1')} {flags[0]}, {self._spread('true', node.width, 'i1')}")
        return self.emit(f"{node.op} {self._type(node, 'i1')} {', '.join(flags)}")

    def _moved(self, node: Sym) -> str:
        """Numbers that only change their places in vectors."""
        size, count = node.args[0].width, self.lanes.count
        if node.op == "pack":
            places = [(side * count + lane) * size for lane in range(count) for side in (0, 1)]
        else:
            places = [lane * size + node.data * node.width for lane in range(count)]
        picked = [place + i for place in places for i in range(min(size, node.width))]
        return pick(self.emit, [self.number(arg) for arg in node.args], size * count, picked)

    def _lane_by_lane(self, node: Sym) -> list[str]:
        if node.op == "gather":
            return [self._load(pointer, 1) for pointer in self._indexed(node.data[0], node.args[0], node.data[1])]
        if node.op == "lookup":
            table, indices = self.module.table(node.data), self._indices(node.args[0], len(node.data.values))
            return [self._load(self.number_at(table, index), 1) for index in indices]
        lanes = zip(*[split(self.emit, self.number(arg), self.lanes.count) for arg in node.args], strict=True)
        return [self._function(node.op, "double", args) for args in lanes]

    def _value(self, node: Sym) -> str:
        op, kind = node.op, self._type(node)
        if op == "select":
            return self._select(node.args[0], self.number(node.args[1]), self.number(node.args[2]))
        if op == "unshared":
            return self.number(node.args[0])
        if op == "result":
            return self._load(self.at("%scratch", self.slots[node.args[0].id] + node.data), 1)
        args = [self.number(arg) for arg in node.args]
        if op in _ARITHMETIC:
            return self.emit(f"f{op} {kind} {args[0]}, {args[1]}")
        if op == "neg":
            return self.emit(f"fneg {kind} {args[0]}")
        if op == "uniform":
            return self._uniform(args, kind, self._type(node, "i64"))
        width = node.width * self.lanes.count
        lanes = f"v{width}" if width > 1 else ""
        if op in BITWISE:
            words, name = self._type(node, "i64"), f"llvm.fptosi.sat.{lanes}i64.{lanes}f64"
            a_bits, b_bits = (self._function(name, kind, [arg], words) for arg in args)
            word = self.emit(f"{op.removeprefix('bit')} {words} {a_bits}, {b_bits}")
            return self.emit(f"sitofp {words} {word} to {kind}")
        if op == "fma":
            for at, negated in zip((0, 2), node.data, strict=True):
                args[at] = self.emit(f"fneg {kind} {args[at]}") if negated else args[at]
        assert op == "fma" or op in INSTRUCTIONS, op
        return self._function(f"llvm.{op}.{lanes}f64", kind, args)

    def _select(self, condition: Sym, a: str, b: str) -> str:
        kind = self._type(condition)
        return self.emit(f"select {self._type(condition, 'i1')} {self.flag(condition)}, {kind} {a}, {kind} {b}")

    def _function(self, name: str, kind: str, args: Sequence[str], result: str = "") -> str:
        self.module.declarations.add(f"declare {result or kind} @{name}({', '.join([kind] * len(args))})")
        return self.emit(f"call {result or kind} @{name}({', '.join([f'{kind} {arg}' for arg in args])})")

    def _uniform(self, args: list[str], kind: str, words: str) -> str:
        def with_word(operation: str, register: str, word: int) -> str:
            return self.emit(f"{operation} {words} {register}, {self._spread(str(signed(word)), kind='i64')}")

        state = "zeroinitializer"
        for arg in args:
            word = self.emit(f"bitcast {kind} {self.emit(f'fadd {kind} {arg}, zeroinitializer')} to {words}")
            state = with_word("add", self.emit(f"xor {words} {state}, {word}"), MIX_INCREMENT)
            for shift, multiplier in MIX_STAGES:
                mixed = self.emit(f"xor {words} {state}, {with_word('lshr', state, shift)}")
                state = with_word("mul", mixed, multiplier)
        # This is (top 52 bits + 0.5) / 2**52 exactly, without a conversion, which AVX2 would do lane by lane.
        from_1_to_2 = self.emit(f"bitcast {words} {with_word('or', with_word('lshr', state, 12), bits(1.0))} to {kind}")
        return self.emit(f"fsub {kind} {from_1_to_2}, {self.number(1 - 2.0**-53)}")

    def _trigonometry(self, batch: list[Sym]) -> None:
        count, angles = self.lanes.count, {node.args[0].id: self.number(node.args[0]) for node in batch}
        numbers = [number for angle in angles.values() for number in split(self.emit, angle, count)]
        numbers += [_literal(0.0)] * (-len(numbers) % LANES)
        both = sincos.emit_sincos(join(self.emit, numbers), len(numbers), self.emit, self.module.declarations)
        for node in batch:
            first = count * list(angles).index(node.args[0].id)
            self.numbers[node.id] = pick(self.emit, [both[node.op == "cos"]], len(numbers), range(first, first + count))

    def _buffers(self, node: Sym) -> str:
        """Put a node's arguments in scratch, and return the pointers to them and to its results."""
        if self.lanes.count > 1:
            raise NotInLanes(f"a {node.op} cannot run in vector lanes")
        results = self.slots[node.id]
        arguments = results + result_slots(node)
        for i, arg in enumerate(passed(node)):
            self.store(self.at("%scratch", arguments + i), self.number(arg))
        return f"ptr {self.at('%scratch', arguments)}, ptr {self.at('%scratch', results)}"

    def _call(self, node: Sym) -> None:
        buffers = self._buffers(node)
        address = self.emit(f"fptoui double {self.number(node.args[0])} to i64")
        self.lines.append(f"call void {self.emit(f'inttoptr i64 {address} to ptr')}({buffers})")

    def define(self, header: str) -> None:
        self.module.definitions.append("\n".join([f"define {header} {_ATTRIBUTES} {{", *self.lines, "ret void", "}"]))
