"""Keeps the LLVM IR of large programs in the cache, since working it out again would be most of a warm start."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rtsim.compiler.emit import emit_module
from rtsim.compiler.graph import LookupTable, Matrix, Sym
from rtsim.compiler.rewrite import cone
from rtsim.compiler.stages import Stages
from rtsim.compiler.stores import Store, values_of
from rtsim.support import cache

_FEWEST_NODES = 100


def module_text(
    functions: Mapping[str, Sequence[Store]],
    has_fma: bool,
    lanes: int,
    stages: Mapping[str, Stages],
    unread: Mapping[str, Container[int]],
) -> str:
    """What `emit_module` gives. The same slots of memory are reserved, whether it runs or not."""
    nodes = cone([values_of(stores) for stores in functions.values()])
    if len(nodes) < _FEWEST_NODES:
        return emit_module(functions, has_fma, lanes, stages, unread)
    reserve = next((each.reserve for each in stages.values()), lambda count: 0)
    first = reserve(0)
    left_out = {name: [each.slot for each in functions[name] if each.slot in slots] for name, slots in unread.items()}
    entry = (
        cache.digest(_compiler(), repr((has_fma, lanes, first, left_out)), *_describe(functions, stages, nodes)) + ".ll"
    )
    if (stored := cache.load(entry)) is not None:
        reserved, text = zlib.decompress(stored).decode().split("\n", 1)
        reserve(int(reserved))
        return text
    text = emit_module(functions, has_fma, lanes, stages, unread)
    cache.save(entry, zlib.compress(f"{reserve(0) - first}\n{text}".encode(), 1))
    return text


@functools.cache
def _compiler() -> str:
    return cache.digest(*(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


def _describe(
    functions: Mapping[str, Sequence[Store]], stages: Mapping[str, Stages], nodes: Sequence[Sym]
) -> Iterator[str | bytes]:
    """All that the text depends on. A node is known by its place among `nodes`, whatever else is in its graph."""
    places = {node.id: place for place, node in enumerate(nodes)}

    def known_as(value: Any) -> Any:
        return [places[value.id]] if type(value) is Sym else value

    for name, stores in functions.items():
        yield repr([name, *([*map(known_as, each)] for each in stores)])
    for name, each in stages.items():
        yield repr((name, each._replace(changing=sorted(each.changing), reserve=None)))  # type: ignore[arg-type]
    words: list[Any] = []
    for node in nodes:
        data = node.data
        if isinstance(data, Matrix):
            yield data.weights.tobytes()
            data = data.weights.shape
        words += (node.op, data.values if isinstance(data, LookupTable) else data, [places[a.id] for a in node.args])
    yield repr(words)
