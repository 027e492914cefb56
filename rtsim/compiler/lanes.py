"""LLVM's vectors, as text, and the two ways in which one stretch of code does its work several times over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

Emit = Callable[[str], str]
"""Adds an instruction, and returns the register that holds its result."""


@dataclass(frozen=True)
class LaneLayout:
    """How many times over a stretch of code works at once, and where each lane has its numbers.

    Runs lie side by side: each slot of memory and of scratch holds `count` numbers. Two stages of one run touch
    no memory, and the second's scratch lies `scratch_apart` slots after the first's.
    """

    count: int = 1
    scratch_apart: int = 0


def vector_of(width: int, kind: str = "double") -> str:
    """The type of so many numbers."""
    return kind if width == 1 else f"<{width} x {kind}>"


def spread(emit: Emit, number: str, width: int, kind: str = "double") -> str:
    """One number in every lane."""
    if width > 1 and not number.startswith("%"):
        return f"splat ({kind} {number})"
    return join(emit, [number] * width, kind)


def join(emit: Emit, numbers: Sequence[str], kind: str = "double") -> str:
    if len(numbers) == 1:
        return numbers[0]
    vector = f"<{', '.join(f'{kind} ' + ('poison' if n.startswith('%') else n) for n in numbers)}>"
    for lane, number in enumerate(numbers):
        if number.startswith("%"):
            vector = emit(f"insertelement {vector_of(len(numbers), kind)} {vector}, {kind} {number}, i32 {lane}")
    return vector


def split(emit: Emit, vector: str, width: int) -> list[str]:
    if width == 1:
        return [vector]
    return [emit(f"extractelement {vector_of(width)} {vector}, i32 {lane}") for lane in range(width)]


def pick(emit: Emit, vectors: Sequence[str], width: int, lanes: Sequence[int]) -> str:
    """Some lanes of one or two vectors of the same width. Those of the second are numbered on from the first's."""
    if width == 1:
        return join(emit, [vectors[lane] for lane in lanes])
    kind = vector_of(width)
    if len(lanes) == 1:
        return emit(f"extractelement {kind} {vectors[lanes[0] // width]}, i32 {lanes[0] % width}")
    first, second = [*vectors, "poison"][:2]
    mask = join(emit, [str(lane) for lane in lanes], "i32")
    return emit(f"shufflevector {kind} {first}, {kind} {second}, {vector_of(len(lanes), 'i32')} {mask}")


def define_entry(name: str, inner: str, lanes: int, header: int, shared: int) -> str:
    """A function that spreads word `shared` over that slot's lanes, and calls `inner` on what follows the header."""
    lines: list[str] = []

    def emit(instruction: str) -> str:
        lines.append(f"%r{len(lines)} = {instruction}")
        return f"%r{len(lines) - 1}"

    word, mem, slot = (
        emit(f"getelementptr double, ptr %all, i64 {at}") for at in (shared, header, header + shared * lanes)
    )
    vector = spread(emit, emit(f"load double, ptr {word}"), lanes)
    lines += [f"store {vector_of(lanes)} {vector}, ptr {slot}, align 8", f'tail call void @"{inner}"(ptr {mem})']
    return "\n".join([f'define void @"{name}"(ptr %all) nounwind {{', *lines, "ret void", "}"])
