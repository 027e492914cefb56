"""Traced values to LLVM IR, as text.

A function is `void name(double *mem)`. Every load sees memory as it was on entry, so a store to a slot that the
function also reads waits in scratch until the end. Scratch, on the stack, also carries values from part to part.
Register names follow the order of emission, so equal functions give equal text, whatever else is in their graph.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rtsim.compiler import sincos
from rtsim.compiler.graph import Sym, Table
from rtsim.compiler.primitives import (
    BITWISE,
    INSTRUCTIONS,
    LIBM,
    MIX_INCREMENT,
    MIX_STAGES,
    TRUTH_VALUED,
    bits,
    clamp_index,
)
from rtsim.compiler.rewrite import LEAVES, cone
from rtsim.compiler.schedule import Step, makes, needs, schedule

_ARITHMETIC = {"add": "fadd contract", "sub": "fsub contract", "mul": "fmul contract", "div": "fdiv"}
# Tuning for one processor adds a second scheduling pass, which doubles the compile time and gains nothing here.
_ATTRIBUTES = 'nounwind "tune-cpu"="generic"'
_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


class Store(NamedTuple):
    """`mem[slot] = value`; with an index, `mem[slot + index] = value`, the index kept inside `size` slots."""

    slot: int
    value: Any
    index: Any = None
    size: int = 1


def _literal(value: float) -> str:
    return f"0x{bits(value):016X}"


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


class _Module:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.declarations: set[str] = set()
        self.tables: dict[Table, str] = {}

    def table(self, table: Table) -> str:
        if table not in self.tables:
            self.tables[table] = name = f"@table{len(self.tables)}"
            entries = ", ".join(f"double {_literal(value)}" for value in table.values)
            self.definitions.append(f"{name} = private constant [{len(table.values)} x double] [{entries}]")
        return self.tables[table]


class _Scratch:
    """Which scratch slot holds which node."""

    def __init__(self) -> None:
        self.slots: dict[int, int] = {}
        self.size = 0

    def reserve(self, node: Sym, count: int = 1) -> None:
        if node.id not in self.slots:
            self.slots[node.id] = self.size
            self.size += count


class _Body:
    """The instructions of one LLVM function."""

    def __init__(self, module: _Module, scratch: _Scratch) -> None:
        self.module = module
        self.scratch = scratch
        self.lines: list[str] = []
        self.numbers: dict[int, str] = {}
        self.flags: dict[int, str] = {}

    def emit(self, instruction: str) -> str:
        register = f"%r{len(self.lines)}"
        self.lines.append(f"{register} = {instruction}")
        return register

    def at(self, base: str, offset: int | str) -> str:
        return self.emit(f"getelementptr double, ptr {base}, i64 {offset}")

    def load(self, base: str, offset: int | str) -> str:
        return self.emit(f"load double, ptr {self.at(base, offset)}")

    def store(self, base: str, offset: int | str, number: str) -> None:
        self.lines.append(f"store double {number}, ptr {self.at(base, offset)}")

    def number(self, value: Any) -> str:
        if type(value) is not Sym:
            return _literal(value)
        if value.id not in self.numbers:
            if value.op == "symbol":
                raise ValueError(f"the free variable {value.data} cannot be compiled")
            if value.op == "const":
                found = _literal(value.data)
            elif value.id in self.flags:
                found = self.emit(f"select i1 {self.flags[value.id]}, double 1.0, double 0.0")
            elif value.op == "load":
                found = self.load("%mem", value.data)
            else:
                found = self.load("%scratch", self.scratch.slots[value.id])
            self.numbers[value.id] = found
        return self.numbers[value.id]

    def flag(self, node: Sym) -> str:
        if node.id not in self.flags:
            self.flags[node.id] = self.emit(f"fcmp une double {self.number(node)}, 0.0")
        return self.flags[node.id]

    def index(self, number: str, size: int) -> str:
        for predicate, bound in (("ogt", 0.0), ("olt", size - 1.0)):
            inside = self.emit(f"fcmp {predicate} double {number}, {_literal(bound)}")
            number = self.emit(f"select i1 {inside}, double {number}, double {_literal(bound)}")
        return self.emit(f"fptosi double {number} to i64")

    def compute(self, step: Step) -> None:
        if isinstance(step, list):
            self._trigonometry(step)
        elif step.op == "call":
            self._call(step)
        elif step.op in TRUTH_VALUED:
            self.flags[step.id] = self._truth(step)
        else:
            self.numbers[step.id] = self._value(step)

    def _truth(self, node: Sym) -> str:
        if node.op in _PREDICATES:
            return self.emit(f"fcmp {_PREDICATES[node.op]} double {', '.join(map(self.number, node.args))}")
        flags = ", ".join(map(self.flag, node.args))
        return self.emit(f"xor i1 {flags}, true" if node.op == "not" else f"{node.op} i1 {flags}")

    def _value(self, node: Sym) -> str:
        op = node.op
        if op == "select":
            condition, a, b = node.args
            return self.emit(f"select i1 {self.flag(condition)}, double {self.number(a)}, double {self.number(b)}")
        if op == "result":
            return self.load("%scratch", self.scratch.slots[node.args[0].id] + node.data)
        args = [self.number(arg) for arg in node.args]
        if op in _ARITHMETIC:
            return self.emit(f"{_ARITHMETIC[op]} double {args[0]}, {args[1]}")
        if op == "neg":
            return self.emit(f"fneg contract double {args[0]}")
        if op == "gather":
            return self.load(self.at("%mem", node.data[0]), self.index(args[0], node.data[1]))
        if op == "lookup":
            return self.load(self.module.table(node.data), self.index(args[0], len(node.data.values)))
        if op == "uniform":
            return self._uniform(args)
        if op in BITWISE:
            self.module.declarations.add("declare i64 @llvm.fptosi.sat.i64.f64(double)")
            a_bits, b_bits = (self.emit(f"call i64 @llvm.fptosi.sat.i64.f64(double {arg})") for arg in args)
            word = self.emit(f"{op.removeprefix('bit')} i64 {a_bits}, {b_bits}")
            return self.emit(f"sitofp i64 {word} to double")
        assert op in LIBM or op in INSTRUCTIONS, op
        name = op if op in LIBM else f"llvm.{op}.f64"
        self.module.declarations.add(f"declare double @{name}({', '.join(['double'] * len(args))})")
        return self.emit(f"call double @{name}({', '.join(f'double {arg}' for arg in args)})")

    def _uniform(self, args: list[str]) -> str:
        state = "0"
        for arg in args:
            word = self.emit(f"bitcast double {self.emit(f'fadd double {arg}, 0.0')} to i64")
            state = self.emit(f"add i64 {self.emit(f'xor i64 {state}, {word}')}, {_signed(MIX_INCREMENT)}")
            for shift, multiplier in MIX_STAGES:
                mixed = self.emit(f"xor i64 {state}, {self.emit(f'lshr i64 {state}, {shift}')}")
                state = self.emit(f"mul i64 {mixed}, {_signed(multiplier)}")
        whole = self.emit(f"sitofp i64 {self.emit(f'lshr i64 {state}, 12')} to double")
        return self.emit(f"fmul double {self.emit(f'fadd double {whole}, 0.5')}, {_literal(2.0**-52)}")

    def _trigonometry(self, batch: list[Sym]) -> None:
        angles = {node.args[0].id: self.number(node.args[0]) for node in batch}
        self.module.declarations.update(sincos.DECLARATIONS)
        vectors = dict(zip(("sin", "cos"), sincos.emit_sincos(list(angles.values()), self.emit), strict=True))
        for node in batch:
            lane = list(angles).index(node.args[0].id)
            self.numbers[node.id] = self.emit(f"extractelement {sincos.VECTOR} {vectors[node.op]}, i32 {lane}")

    def _call(self, node: Sym) -> None:
        results = self.scratch.slots[node.id]
        arguments = results + node.data
        for i, arg in enumerate(node.args[1:]):
            self.store("%scratch", arguments + i, self.number(arg))
        address = self.emit(f"fptoui double {self.number(node.args[0])} to i64")
        function = self.emit(f"inttoptr i64 {address} to ptr")
        self.lines.append(
            f"call void {function}(ptr {self.at('%scratch', arguments)}, ptr {self.at('%scratch', results)})"
        )

    def define(self, header: str) -> None:
        self.module.definitions.append("\n".join([f"define {header} {{", *self.lines, "ret void", "}"]))


def _split(stores: Sequence[Store]) -> tuple[list[Store], list[Store]]:
    """The stores that can be made as soon as their value is known, and those that must wait for the last load."""
    fixed: dict[int, Store] = {}
    indexed = []
    for store in stores:
        if type(store.index) is Sym:
            indexed.append(store)
        else:
            slot = int(store.slot) + (0 if store.index is None else clamp_index(float(store.index), store.size))
            fixed[slot] = Store(slot, store.value)
    read: set[int] = set()
    nodes = cone([[store.value, store.index] for store in stores])
    for node in nodes:
        if node.op == "load":
            read.add(node.data)
        elif node.op == "gather":
            read.update(range(node.data[0], sum(node.data)))
    late = [store for slot, store in fixed.items() if slot in read]
    return [store for slot, store in fixed.items() if slot not in read], late + indexed


def _emit_function(module: _Module, name: str, stores: Sequence[Store], vector_trigonometry: bool) -> None:
    early, late = _split(stores)
    parts = schedule([[store.value, store.index] for store in early + late], vector_trigonometry)
    waiting = [value for store in late for value in (store.value, store.index) if type(value) is Sym]

    scratch = _Scratch()
    for part in parts:
        local = {node.id for step in part for node in makes(step)}
        for step in part:
            if not isinstance(step, list) and step.op == "call":
                scratch.reserve(step, step.data + len(step.args))
            for arg in needs(step):
                if arg.id not in local and arg.op not in LEAVES:
                    scratch.reserve(arg)
    for node in waiting:
        scratch.reserve(node)

    targets = defaultdict(list)
    for store in early:
        targets[store.value.id if type(store.value) is Sym and store.value.op not in LEAVES else None].append(store)

    top = _Body(module, scratch)
    top.lines.append(f"%scratch = alloca double, i64 {max(scratch.size, 1)}")
    for number, part in enumerate(parts):
        body = _Body(module, scratch)
        for step in part:
            body.compute(step)
            for node in makes(step):
                if node.id in scratch.slots and node.op != "call":
                    body.store("%scratch", scratch.slots[node.id], body.number(node))
                for store in targets.get(node.id, ()):
                    body.store("%mem", store.slot, body.number(node))
        body.define(f'internal void @"{name}.{number}"(ptr noalias %mem, ptr noalias %scratch) {_ATTRIBUTES}')
        top.lines.append(f'call void @"{name}.{number}"(ptr %mem, ptr %scratch)')

    for store in targets[None]:
        top.store("%mem", store.slot, top.number(store.value))
    for node in waiting:
        if node.op in LEAVES:
            top.number(node)  # read before any late store changes it
    for store in late:
        offset = 0 if store.index is None else top.index(top.number(store.index), store.size)
        top.store(top.at("%mem", store.slot), offset, top.number(store.value))
    top.define(f'void @"{name}"(ptr %mem) {_ATTRIBUTES}')


def emit_module(functions: Mapping[str, Sequence[Store]], vector_trigonometry: bool) -> str:
    module = _Module()
    for name, stores in functions.items():
        _emit_function(module, name, stores, vector_trigonometry)
    return "\n".join([*module.definitions, *sorted(module.declarations)])
