"""Kernels that lean on the passes which rtsim leaves out or changes, against the same functions run by Python."""

import gc

import numpy as np
import pytest
from numba import literal_unroll
from numba.core import errors, types

from rtsim.native.kernel import kernel

FIELDS = ("whole", "part")


def changes_its_arguments(rows, count):
    while count > 1:
        count, rows = count // 2, rows[1:]
    return rows[0].whole + count


def has_a_function_inside(rows, count):
    def scaled(index):
        return rows[index].part * count

    return scaled(0) + scaled(-1)


def names_a_field_by_a_constant(rows, count):
    return rows[count][FIELDS[1]]


def unrolls_over_fields(rows, count):
    total = 0.0
    for name in literal_unroll(FIELDS):
        total += rows[count][name]
    return total


@pytest.mark.parametrize(
    "function", [changes_its_arguments, has_a_function_inside, names_a_field_by_a_constant, unrolls_over_fields]
)
def test_a_kernel_gives_what_python_gives(function):
    rows = np.rec.fromarrays([np.arange(6), np.arange(6) / 8], names=FIELDS)
    assert kernel(function)(rows, 5) == function(rows, 5)


def test_a_kernel_that_does_not_compile_leaves_numba_and_the_collector_as_they_were():
    before = types.Function.get_call_type
    with pytest.raises(errors.TypingError, match="absent"):
        kernel(lambda number: number.absent)(1)
    assert gc.isenabled()
    assert types.Function.get_call_type is before
