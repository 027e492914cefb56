"""Code that is compiled once and called in rounds gives what plain floats give."""

import numpy as np
import pytest

from rtsim.compiler import Graph, Store, compile_functions, load_array, packing
from rtsim.compiler.emit import emit_module

ROUNDS, INPUTS = 60, 600
OPERATIONS = (
    lambda a, b, c: 0.5 * (a + b),
    lambda a, b, c: c * (a - b) - 0.3,
    lambda a, b, c: a / (2 + b * b),
    lambda a, b, c: np.where(a < b, a, c),
    lambda a, b, c: np.tanh(a * b + c),
    lambda a, b, c: (a > c) * 0.25 + 0.5 * (a + b),
)


def rounds(x, seed, count=ROUNDS):
    """One random recipe, again and again, on its own constants, scattered inputs and the results of earlier rounds."""
    rng = np.random.default_rng(seed)
    recipe = [(rng.integers(len(OPERATIONS)), rng.integers(4 + i)) for i in range(30)]
    results = [np.tanh(x[0]), np.tanh(x[1])]
    for own in rng.permutation(INPUTS)[:count]:
        values = [x[2], results[rng.integers(len(results) - 1)], results[-1], x[own] * results[-1]]
        for operation, other in recipe:
            values.append(OPERATIONS[operation](values[-1], values[other], rng.uniform(-1, 1)))
        results += [np.sin(values[20]) * np.cos(values[-1]), values[-1]]
    return results


@pytest.mark.parametrize("seed", range(6))
def test_rounds_give_what_floats_give(seed, monkeypatch):
    monkeypatch.setattr(packing, "FEWEST_NODES", np.inf)  # some recipes would go into vector lanes instead
    results = rounds(load_array(Graph(), 0, INPUTS), seed)
    stores = [Store(slot, value) for slot, value in enumerate(results)]  # over the inputs
    assert "%round" in emit_module({"f": stores}, True)
    code = compile_functions({"f": stores})
    for x in np.random.default_rng(seed).uniform(-1, 1, (5, INPUTS)):
        mem = x.copy()
        code.run("f", mem)
        assert mem[: len(results)] == pytest.approx(rounds(x, seed), abs=1e-10)


def test_a_value_that_only_some_rounds_make_for_themselves():
    def shared(x):
        results = []
        for i in range(600):
            own = x[i] * x[i] + 1
            results.append((own, np.sqrt(own) * (results[-1][0] if i % 7 == 3 else own) + x[i]))
        return [result for _, result in results]

    stores = [Store(600 + i, value) for i, value in enumerate(shared(load_array(Graph(), 0, 600)))]
    assert "%round" in emit_module({"f": stores}, True)
    mem = np.random.default_rng(0).normal(size=1200)
    compile_functions({"f": stores}).run("f", mem)
    assert mem[600:] == pytest.approx(shared(mem))


def test_ten_times_the_rounds_take_little_more_code():
    def instructions(count):
        stores = [Store(slot, value) for slot, value in enumerate(rounds(load_array(Graph(), 0, INPUTS), 0, count))]
        return emit_module({"f": stores}, False).count(" = f")

    assert instructions(10 * ROUNDS) < 2 * instructions(ROUNDS)
