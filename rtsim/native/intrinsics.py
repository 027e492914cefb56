"""Machine operations that numba lacks. They exist only inside kernels.

LLVM hoists and deletes plain loads and stores, so a word that another thread or process touches is read with
`load_acquire` and written with `store_release`. Addresses travel as plain integers.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic as _numba_intrinsic

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _numba_intrinsic

_I64 = ir.IntType(64)


def _word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, [arguments[1]])


@intrinsic
def load_acquire(typing: Any, words: Any, index: Any) -> Any:
    """`words[index]` of an int64 array, with all that its writer stored before it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_word(context, builder, signature, arguments), "acquire", 8)

    return types.int64(words, types.intp), emit


@intrinsic
def store_release(typing: Any, words: Any, index: Any, value: Any) -> Any:
    """`words[index] = value`, after every earlier store."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store_atomic(arguments[2], _word(context, builder, signature, arguments), "release", 8)
        return context.get_dummy_value()

    return types.void(words, types.intp, types.int64), emit


@intrinsic
def exchange(typing: Any, words: Any, index: Any, value: Any) -> Any:
    """Store `value` at `words[index]` and return what was there, as one step."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("xchg", _word(context, builder, signature, arguments), arguments[2], "seq_cst")

    return types.int64(words, types.intp, types.int64), emit


@intrinsic
def fence(typing: Any) -> Any:
    """No load or store moves across this."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def spin_hint(typing: Any) -> Any:
    """Tell the processor that this is a busy wait."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if platform.machine() == "x86_64":
            pause = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, pause, "llvm.x86.sse2.pause"), [])
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of integers, and return its 64-bit result.

    Pass the result of a function that returns a C `int` through `np.int32`.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items = cgutils.unpack_tuple(builder, values[1])
        words = [context.cast(builder, v, t, types.int64) for v, t in zip(items, signature.args[1], strict=True)]
        function = builder.inttoptr(values[0], ir.FunctionType(_I64, [_I64] * len(words)).as_pointer())
        return builder.call(function, words)

    return types.int64(types.int64, arguments), emit


@intrinsic
def view(typing: Any, address: Any, count: Any, dtype: Any) -> Any:
    """The `count` elements at `address` as an array. `dtype` is a scalar type or a record dtype."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(array, data=data, shape=[arguments[1]], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return array_type(types.int64, types.intp, dtype), emit


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(signature.args[0])(context, builder, arguments[0]).data, _I64)

    return types.int64(array), emit


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` bytes from one address to another; the two ranges may overlap."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memmove(builder, to, start, arguments[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), emit
