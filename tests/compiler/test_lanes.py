"""A function for several runs gives each of them the bits that it would get alone."""

import math
from fractions import Fraction

import numpy as np
import pytest

from rtsim.compiler import Graph, LookupTable, NotInLanes, Store, compile_functions, load_array, uniform
from rtsim.compiler.emit import emit_module
from rtsim.compiler.graph import apply
from rtsim.compiler.machine_code import compile_module, has_fma
from tests.compiler.test_guarded import INPUTS, tangle


def in_lanes(stores, lanes):
    """The function "f", for a memory of the shape (slots, lanes)."""
    return compile_module(emit_module({"traced0": stores}, has_fma(), lanes), ["f"])


def assert_each_lane_is_as_alone(stores, size, lanes):
    alone, together = compile_functions({"f": stores}), in_lanes(stores, lanes)
    for block in np.random.default_rng(0).uniform(-1, 1, (8, size, lanes)):
        runs = block.T.copy()
        for mem in runs:
            alone.run("f", mem)
        together.run("f", block)
        assert block.T.tobytes() == runs.tobytes()


@pytest.mark.parametrize("seed", range(8))
def test_branches_that_only_some_lanes_take(seed):
    results = tangle(load_array(Graph(), 0, INPUTS), seed)
    assert_each_lane_is_as_alone([Store(3 + i, value) for i, value in enumerate(results)], 20, (2, 4, 8)[seed % 3])


def every_kind_of_operation():
    graph = Graph()
    x, y, z = load_array(graph, 0, 3)
    values = [np.sin(9 * x), np.cos(y), np.arctan2(x, y), np.sqrt(abs(z)), np.floor(5 * x), np.copysign(x, y), -x / y]
    values += [uniform(x, y), graph.gather(0, 3, 4 * z), LookupTable([3, 1, 4])[4 * x], apply("bitxor", 99 * x, 50 * y)]
    values += [np.where((x < y) & ~(z > 0), x, 2.0), x > z, 7.0, y]
    stores = [Store(8 + i, value) for i, value in enumerate(values)]
    return [*stores, Store(0, x + y), Store(3, z, 6 * y, 5)]


def test_every_kind_of_operation():
    assert_each_lane_is_as_alone(every_kind_of_operation(), 30, 4)


def test_a_stretch_that_repeats():
    total, stores = 0.0, []
    for i, x in enumerate(load_array(Graph(), 0, 600)):
        total = np.sin(total * (1 + i / 600) + x) * x - (i + 2) / (x * x + 1)
        stores.append(Store(600 + i, total))
    assert "%round" in in_lanes(stores, 4).source
    assert_each_lane_is_as_alone(stores, 1200, 4)


def test_foreign_code_is_refused():
    graph = Graph()
    with pytest.raises(NotInLanes):
        in_lanes([Store(2, graph.call(0, [graph.load(1)], 1)[0])], 4)


def test_a_product_is_fused_unless_it_has_another_use():
    x, y, z = load_array(Graph(), 0, 3)
    code = compile_functions({"f": [Store(3, x * y - z)], "g": [Store(4, x * y - np.floor(x * y))]})
    mem = np.array([0.3, 10.0, 3.0, math.nan, math.nan])
    code.run("f", mem), code.run("g", mem)
    assert mem[3:].tolist() == [float(Fraction(0.3) * 10 - 3) if has_fma() else 0.0, 0.0]
