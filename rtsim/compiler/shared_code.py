"""Functions that are compiled once and serve many places, each of which has its own row in a table of words."""

from __future__ import annotations

from collections.abc import Sequence

from rtsim.compiler.graph import Sym
from rtsim.compiler.instructions import FunctionBody, LlvmModule, signed
from rtsim.compiler.lanes import LaneLayout, pick, vector_of
from rtsim.compiler.primitives import bits
from rtsim.compiler.repeats import Pattern


class _RowBody(FunctionBody):
    def _constant_at(self, column: int, size: int) -> str:
        numbers = self.emit(f"load {vector_of(size)}, ptr {self.number_at('%row', column)}, align 8")
        return pick(self.emit, [numbers], size, [*range(size)] * self.lanes.count)

    def _word_at(self, column: int) -> str:
        return self.emit(f"load i64, ptr {self.number_at('%row', column)}")


class SharedBody(_RowBody):
    """Instructions that read their constants and slots from `%row`, so that like branches compile to one function."""

    def __init__(self, module: LlvmModule, slots: dict[int, int], lanes: LaneLayout) -> None:
        super().__init__(module, slots, lanes)
        self.row: list[int] = []

    def at(self, base: str, offset: int | str) -> str:
        if not isinstance(offset, str):
            self.row.append(offset)
            offset = self._word_at(len(self.row) - 1)
        return super().at(base, offset)

    def constant(self, numbers: Sequence[float]) -> str:
        self.row += [signed(bits(number)) for number in numbers]
        return self._constant_at(len(self.row) - len(numbers), len(numbers))


class RoundBody(_RowBody):
    """The instructions of a pattern, for round number `%round`. What differs between rounds is read from `%row`."""

    def __init__(self, module: LlvmModule, slots: dict[int, int], lanes: LaneLayout, pattern: Pattern) -> None:
        super().__init__(module, slots, lanes)
        self._originals = pattern.originals
        self.columns: list[Sequence[int]] = []
        """The words of the table that `%row` points into: for each, its value in every round."""

    def fetch(self, node: Sym) -> str:
        nodes = self._originals[node.id]
        if nodes[0].op == "const":
            rows = [each.data if node.width > 1 else (each.data,) for each in nodes]
            self.columns += [[signed(bits(number)) for number in column] for column in zip(*rows, strict=True)]
            return self._constant_at(len(self.columns) - node.width, node.width)
        if nodes[0].op == "load":
            return self.load_memory(self._place("%mem", [each.data for each in nodes]))
        return self.load_scratch(self._place("%scratch", [self.slots[each.id] for each in nodes]), node.width)

    def keep(self, node: Sym, value: Sym) -> None:
        nodes = self._originals[node.id]
        if nodes[0].id in self.slots:
            self.store(self._place("%scratch", [self.slots[each.id] for each in nodes]), self.number(value), node.width)

    def _place(self, base: str, slots: Sequence[int]) -> str:
        stride = slots[1] - slots[0]
        if all(slot == slots[0] + stride * i for i, slot in enumerate(slots)):
            return self.at(self.at(base, self.emit(f"mul i64 %round, {stride}")), slots[0])
        self.columns.append(slots)
        return self.at(base, self._word_at(len(self.columns) - 1))
