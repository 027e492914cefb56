"""The decorators for compiled loops.

A kernel runs without the GIL and is built without numba's runtime, so code that would allocate does not compile.
Division follows IEEE 754 and raises nothing. `NUMBA_BOUNDSCHECK=1` turns on bounds checks, cached separately.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import numba

from rtsim.native.fingerprint import fingerprint
from rtsim.native.numba_internals import KernelCache, LazyDispatcher, bitcode_of, compile_c_function

F = TypeVar("F", bound=Callable[..., Any])


def _give_unique_symbol(function: Callable[..., Any]) -> None:
    """Rename a closure after its contents. Closures of one function would otherwise all run the first one's code."""
    if function.__closure__:
        function.__qualname__ += "_" + fingerprint(function)[:12]


def kernel(function: F) -> F:
    """Compile a function on its first call. Python and other kernels can both call it, but not in a cycle."""
    _give_unique_symbol(function)
    return cast(F, LazyDispatcher(function, KernelCache(partial(fingerprint, function), "kernel")))


class CFunction:
    """A kernel that takes integers, returns one, and is reached through its address with `call`."""

    def __init__(self, function: Callable[..., int]) -> None:
        _give_unique_symbol(function)
        self.function = function
        self._arguments = (numba.int64,) * function.__code__.co_argcount
        self._cache = KernelCache(partial(fingerprint, function), "entry")

    def is_cached(self) -> bool:
        """Whether the disk cache holds its machine code."""
        return self._cache.holds(self._arguments)

    @cached_property
    def _compiled(self) -> Any:
        return compile_c_function(self.function, (self._arguments, numba.int64), self._cache)

    def compile(self) -> None:
        """Compile it now, or load it from the cache, and not at its first use."""
        _ = self._compiled

    @property
    def address(self) -> int:
        """The address of its machine code, for `rtsim.native.intrinsics.call`."""
        return int(self._compiled.address)

    def bitcode(self, symbol: str) -> bytes:
        """An LLVM module that defines it as `symbol`, with all the kernels that it calls, for use without Python."""
        return bitcode_of(self._compiled, symbol)

    def __call__(self, *arguments: int) -> int:
        return int(self._compiled.ctypes(*arguments))


Entry = CFunction
"""The name that release 0.1.0 gave it."""
