"""A digest of everything that numba freezes into a compiled function.

numba's own cache looks at one source file, so it misses a change in a function or constant imported from another.
This walks the function's code, and through it every global, closure value and callee, wherever it was defined.
"""

from __future__ import annotations

import enum
import functools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import types as numba_types

from rtsim.native.numba_internals import intrinsic_definition, kernel_options
from rtsim.native.record import RecordClass
from rtsim.support import cache

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
_VERSIONED_ELSEWHERE = frozenset({"numba", "numpy", "llvmlite"}) | sys.stdlib_module_names


def fingerprint(value: object) -> str:
    return cache.digest(*_describe(value, (), set()))


def _describe(value: Any, names: tuple[str, ...], seen: set[object]) -> Iterator[str | bytes]:
    """The parts of a value's digest.

    `names` are the names in the code that refers to the value. Of a module, only these attributes count.
    """
    if isinstance(value, types.ModuleType):
        yield value.__name__
        if value.__name__.partition(".")[0] not in _VERSIONED_ELSEWHERE and (value, names) not in seen:
            seen.add((value, names))
            for name in names:
                if name in vars(value):
                    yield from _describe(vars(value)[name], names, seen)
    elif isinstance(value, types.FunctionType):
        yield from _function(value, seen)
    elif hasattr(value, "py_func"):  # a kernel
        yield repr(sorted(kernel_options(value).items()))
        yield from _function(value.py_func, seen)
    elif (definition := intrinsic_definition(value)) is not None:
        yield from _function(definition, seen)
    elif isinstance(value, numba_types.ExternalFunction):
        yield f"{value.symbol}{value.sig}"
    elif isinstance(value, np.ndarray):
        yield from (repr(value.dtype), repr(value.shape), value.tobytes())
    elif isinstance(value, enum.EnumMeta):
        yield repr([(name, member.value) for name, member in vars(value)["_member_map_"].items()])
    elif isinstance(value, RecordClass):
        yield _layout(value)
    elif isinstance(value, type):
        yield f"{value.__module__}.{value.__qualname__}{getattr(value, '_fields', '')}"
    elif isinstance(value, tuple | list):
        yield f"{len(value)}{getattr(value, '_fields', '')}"
        for item in value:
            yield from _describe(item, names, seen)
    elif isinstance(value, frozenset | set):
        yield repr(sorted(map(repr, value)))
    else:
        # An object that shows only its address is nothing numba could freeze; it merely shares a name with something.
        yield _ADDRESS.sub("", repr(value))


@functools.cache
def _layout(record: RecordClass) -> str:
    """Remembered, since NumPy is slow to spell out a large dtype, and many kernels name the same one."""
    return repr(record.dtype)


def _function(function: types.FunctionType, seen: set[object]) -> Iterator[str | bytes]:
    yield f"{function.__module__}.{function.__qualname__}"
    if function in seen or function.__module__.partition(".")[0] in _VERSIONED_ELSEWHERE:
        return
    seen.add(function)
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    for code in _codes(function.__code__):
        yield from (code.co_code, repr(code.co_names))
        constants = [c for c in code.co_consts if not isinstance(c, types.CodeType)]
        used = [function.__globals__[name] for name in code.co_names if name in function.__globals__]
        yield from _describe([*constants, *used, *closure, function.__defaults__], code.co_names, seen)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
