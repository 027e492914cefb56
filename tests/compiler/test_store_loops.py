"""A run of like stores becomes a loop, and gives what the stores would."""

import numpy as np
import pytest

from rtsim.compiler import Graph, Store, guarded, load_array
from rtsim.compiler.graph import unshared
from rtsim.compiler.schedule import Branch, schedule
from rtsim.compiler.store_loops import find_loops
from tests.compiler.test_lanes import in_lanes


def relaxing(x):
    """Two runs of like values, some with guarded terms, and between them one that is not like the others."""
    rates = [element * (-2.0 if i < len(x) - 33 else -3.0) + 0.5 for i, element in enumerate(x)]
    rates[1] += guarded(x[2] * x[3], 0.0, x[0] > 0)
    rates[2] = rates[2] + guarded(x[4], 0.0, x[0] > 0, x[1] > 0) + guarded(1.5, 0.0, x[0] > 0, x[1] <= 0)
    rates[-33] += guarded(x[5], 1.0, x[0] > 0)
    return rates


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("count", [65, 76])
def test_loops_give_what_floats_give_and_stay_in_their_slots(count, lanes):
    stores = [Store(count + 1 + i, rate) for i, rate in enumerate(relaxing(load_array(Graph(), 0, count)))]
    assert [len(loop.slots) for loop in find_loops(stores)[0]] == [count - 33, 32]
    code = in_lanes(stores, lanes)
    for mem in np.random.default_rng(0).uniform(-1, 1, (12, 2 * count + 2, lanes)):
        expected = mem.copy()
        expected[count + 1 : -1] = np.transpose([relaxing(x.tolist()) for x in mem[:count].T])
        code.run("f", mem)
        assert mem == pytest.approx(expected, abs=1e-14)


def test_slots_that_the_function_reads_are_not_in_a_loop():
    stores = [Store(1 + i, x * 2.0 + 1.0) for i, x in enumerate(load_array(Graph(), 0, 40))]
    assert not find_loops(stores)[0]


def test_unshared_work_stays_in_each_branch():
    x, y = load_array(Graph(), 0, 2)
    steps = schedule([guarded(np.exp(unshared(x, i)), 0.0, y > i) for i in (1, 2)], False)
    assert [[step.op for step in each.steps[:2]] for each in steps if isinstance(each, Branch)] == [
        ["unshared", "exp"]
    ] * 2
