"""LLVM IR for the product of a matrix and a vector: the weights as data, and loops over them.

The rows are cut into panels. A panel of constants is stored column by column, so its vector loop reads memory straight
through. Each row is summed by itself from left to right, so the result does not depend on the width of the processor's
vectors. LLVM splits the wide vectors here into whatever the processor has.
"""

from __future__ import annotations

import numpy as np

from rtsim.compiler.graph import Matrix, StoredMatrix
from rtsim.compiler.schedule import LANES

_PANEL_ROWS = 8 * LANES
"""Eight sums under way at once keep two multiply-add units, of four cycles each, busy."""
_STORED_PANEL_ROWS = 8
"""The same for weights in memory, which are read one by one."""


def padded(rows: int) -> int:
    """The results that a product of so many rows writes."""
    return -(-rows // LANES) * LANES


def _loop(name: str, rows: int, columns: int, stored: str, has_zeros: bool, attributes: str) -> str:
    """The function for a panel, whose weights are of the type `stored`."""
    vector, column = f"<{rows} x double>", f"<{rows} x {stored}>"
    widen = "fpext" if stored == "float" else "bitcast"
    # As in all traced code, a weight of 0 gives 0 even for an element that is not finite.
    counts = f"fcmp une {vector} %weights, zeroinitializer" if has_zeros else "icmp eq i1 true, true"
    mask = f"<{rows} x i1>" if has_zeros else "i1"
    return f"""define internal void {name}(ptr %panel, ptr %vector, ptr %results) {attributes} {{
entry:
br label %loop
loop:
%j = phi i64 [0, %entry], [%next, %loop]
%before = phi {vector} [zeroinitializer, %entry], [%sums, %loop]
%column = phi ptr [%panel, %entry], [%next_column, %loop]
%stored = load {column}, ptr %column, align 16
%weights = {widen} {column} %stored to {vector}
%place = getelementptr double, ptr %vector, i64 %j
%element = load double, ptr %place
%first = insertelement {vector} poison, double %element, i32 0
%all = shufflevector {vector} %first, {vector} poison, <{rows} x i32> zeroinitializer
%counts = {counts}
%factors = select {mask} %counts, {vector} %all, {vector} zeroinitializer
%sums = call {vector} @llvm.fmuladd.v{rows}f64({vector} %weights, {vector} %factors, {vector} %before)
%next_column = getelementptr {stored}, ptr %column, i64 {rows}
%next = add i64 %j, 1
%more = icmp ult i64 %next, {columns}
br i1 %more, label %loop, label %end
end:
store {vector} %sums, ptr %results, align 8
ret void
}}"""


def _panel_by_panel(name: str, sizes: dict[int, int], places: dict[int, str], attributes: str) -> str:
    """The function for a whole product. Each panel has its size and the place of its weights, by its first row."""
    lines = [f"define internal void {name}(ptr %mem, ptr %vector, ptr %results) {attributes} {{"]
    for first, size in sizes.items():
        lines += [
            f"%panel{first} = getelementptr {places[first]}",
            f"%results{first} = getelementptr double, ptr %results, i64 {first}",
            f"call void {name}.{size}(ptr %panel{first}, ptr %vector, ptr %results{first})",
        ]
    return "\n".join([*lines, "ret void", "}"])


def define_product(name: str, matrix: Matrix | StoredMatrix, attributes: str, declarations: set[str]) -> list[str]:
    """The definitions for `void name(mem, vector, results)`. What they call is added to `declarations`."""
    if isinstance(matrix, StoredMatrix):
        return _define_stored(name, matrix, attributes, declarations)
    rows, columns = matrix.weights.shape
    weights = np.pad(matrix.weights, ((0, padded(rows) - rows), (0, 0)))
    with np.errstate(all="ignore"):
        singles = weights.astype(np.float32)
    # The loop waits for memory, and most networks are trained in single precision, which takes half as much.
    stored, numbers = ("float", singles) if np.array_equal(singles, weights) else ("double", weights)
    panels = {first: numbers[first : first + _PANEL_ROWS] for first in range(0, rows, _PANEL_ROWS)}

    data = b"".join(panel.T.tobytes() for panel in panels.values())
    escaped = data.hex("\\")
    definitions = [f'{name}.weights = private constant [{len(data)} x i8] c"\\{escaped}", align 64']
    for size in sorted({len(panel) for panel in panels.values()}):
        vector = f"<{size} x double>"
        declarations.add(f"declare {vector} @llvm.fmuladd.v{size}f64({vector}, {vector}, {vector})")
        definitions.append(_loop(f"{name}.{size}", size, columns, stored, matrix.has_zeros, attributes))
    places = {first: f"{stored}, ptr {name}.weights, i64 {first * columns}" for first in panels}
    sizes = {first: len(panel) for first, panel in panels.items()}
    return [*definitions, _panel_by_panel(name, sizes, places, attributes)]


def _stored_loop(name: str, rows: int, matrix: StoredMatrix, attributes: str) -> str:
    """The function for a panel of weights in memory, which may be any distance apart."""
    phis = "\n".join(f"%before{i} = phi double [0.0, %entry], [%sum{i}, %loop]" for i in range(rows))
    terms = "\n".join(
        f"%place{i} = getelementptr double, ptr %column, i64 {i * matrix.row_stride}\n"
        f"%weight{i} = load double, ptr %place{i}\n"
        f"%sum{i} = call double @llvm.fmuladd.f64(double %weight{i}, double %element, double %before{i})"
        for i in range(rows)
    )
    stores = "\n".join(
        f"%result{i} = getelementptr double, ptr %results, i64 {i}\nstore double %sum{i}, ptr %result{i}"
        for i in range(rows)
    )
    return f"""define internal void {name}(ptr %panel, ptr %vector, ptr %results) {attributes} {{
entry:
br label %loop
loop:
%j = phi i64 [0, %entry], [%next, %loop]
%column = phi ptr [%panel, %entry], [%next_column, %loop]
{phis}
%place = getelementptr double, ptr %vector, i64 %j
%element = load double, ptr %place
{terms}
%next_column = getelementptr double, ptr %column, i64 {matrix.column_stride}
%next = add i64 %j, 1
%more = icmp ult i64 %next, {matrix.columns}
br i1 %more, label %loop, label %end
end:
{stores}
ret void
}}"""


def _define_stored(name: str, matrix: StoredMatrix, attributes: str, declarations: set[str]) -> list[str]:
    declarations.add("declare double @llvm.fmuladd.f64(double, double, double)")
    sizes = {at: min(_STORED_PANEL_ROWS, matrix.rows - at) for at in range(0, matrix.rows, _STORED_PANEL_ROWS)}
    loops = [_stored_loop(f"{name}.{size}", size, matrix, attributes) for size in sorted(set(sizes.values()))]
    places = {first: f"double, ptr %mem, i64 {matrix.slot + first * matrix.row_stride}" for first in sizes}
    return [*loops, _panel_by_panel(name, sizes, places, attributes)]
