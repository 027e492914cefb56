"""Has numba remember the answers that it would work out again for every operator: a tenth of a cold start."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

from numba.core import base, types

_PLAIN = (types.Number, types.Boolean, types.Array, types.Record)
_OPERATORS = {id(each) for each in vars(operator).values() if isinstance(each, type(operator.add))}
_call_type, _compatible = types.Function.get_call_type, base.OverloadSelector._select_compatible


def _remembered_call_type(function: Any, context: Any, arguments: Any, options: Any) -> Any:
    if options or id(function.typing_key) not in _OPERATORS or not all(isinstance(each, _PLAIN) for each in arguments):
        return _call_type(function, context, arguments, options)
    known, key = vars(function).setdefault("_remembered", {}), (context, *arguments)  # a new overload makes a new type
    if key not in known:
        known[key] = _call_type(function, context, arguments, options)
    return known[key]


@functools.cache
def _compatible_among(count: int, selector: Any, signature: Any) -> Any:
    return _compatible(selector, signature)


_REPLACEMENTS = {
    (types.Function, "get_call_type"): _remembered_call_type,
    (types.Record, "__repr__"): functools.cache(types.Record.__repr__),
    (base.OverloadSelector, "_select_compatible"): lambda self, sig: _compatible_among(len(self.versions), self, sig),
}


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Use it under numba's compiler lock. Outside it, a user's own numba code meets numba as it was."""
    with contextlib.ExitStack() as undo:
        for (owner, name), replacement in _REPLACEMENTS.items():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield
