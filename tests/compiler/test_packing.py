"""Like limbs share vector instructions, and no bit of a result changes."""

import re

import numpy as np
import pytest

from rtsim.compiler import Graph, Store, compile_functions, guarded, load_array, packing, remembered
from rtsim.compiler.emit import emit_module

INPUTS, OPERATIONS = 5, 120


def limb(values, seed, number):
    """Random arithmetic, the same for each `number` but for its constants, some signs, and now and then a step."""
    shape, own, values = np.random.default_rng(seed), np.random.default_rng([seed, number]), list(values)
    for _ in range(OPERATIONS):
        a, b, c = (values[-1 - min(int(back), len(values) - 1)] for back in shape.exponential(5, 3))
        kind, gain = shape.integers(7), own.uniform(0.2, 0.9) * own.choice([-1, 1])
        b = -b if own.random() < 0.1 else b
        ways = [
            lambda a, b, c, gain: 0.5 * (a * b + c),
            lambda a, b, c, gain: gain * a - 0.1 * b,
            lambda a, b, c, gain: a / (b * b + 1),
            lambda a, b, c, gain: np.where(a < b, c, gain),
            lambda a, b, c, gain: np.sqrt(abs(a - b)) * gain,
            lambda a, b, c, gain: (a + b) * gain,
            lambda a, b, c, gain: guarded(np.sin(a) * b, 0.3, c > gain) if len(values) % 4 == 0 else gain - a * c,
        ]
        values.append(ways[own.integers(6) if own.random() < 0.02 else kind](a, b, c, gain))
    return values[-12:]


def robot(seed, limbs):
    """With an odd seed, each limb also needs a result of the one before."""
    graph, stores = Graph(), []
    trunk = graph.load(0)
    for number in range(limbs):
        results = limb([trunk, *load_array(graph, 1 + INPUTS * number, INPUTS)], seed, number)
        stores += [Store(40 + len(stores) + i, value) for i, value in enumerate(results)]
        trunk = results[0] if seed % 2 else trunk
    return stores


def results(stores):
    code, states = compile_functions({"f": stores}), np.random.default_rng(0).uniform(-1, 1, (20, 120))
    for mem in states:
        code.run("f", mem)
    assert np.isfinite(states).all()
    return states.tobytes()


@pytest.mark.parametrize("seed", range(12))
def test_packed_limbs_give_the_same_bits(seed, monkeypatch):
    monkeypatch.setattr(remembered, "_FEWEST_NODES", np.inf)
    stores = robot(seed, 2 + seed % 5)
    packed = results(stores)
    monkeypatch.setattr(packing, "FEWEST_NODES", np.inf)
    assert results(stores) == packed


def swing(x, length):
    for i in range(40):
        x = (x * (length + i) + 1) / (x * x + 2)
    return x


def divisions(stores):
    return re.findall(r"fdiv (double|<\d)", emit_module({"f": stores}, True))


def test_four_like_limbs_fill_a_vector_and_a_chain_stays_as_it_is():
    x = load_array(Graph(), 0, 4)
    assert divisions([Store(4 + i, swing(x[i], 0.3 + i / 7)) for i in range(4)]) == ["<4"] * 40
    assert divisions([Store(4, swing(swing(x[0], 0.3), 0.4))]) == ["double"] * 80


def test_a_large_program_is_emitted_once_and_any_change_is_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("RTSIM_CACHE", str(tmp_path))
    stores = robot(0, 6)
    changes = [[], [Store(0, 1.0)], [Store(1, 1.0)], [Store(0, stores[0].value * 2)], [Store(0, stores[0].value * 3)]]
    for change in changes * 2:
        functions = {"f": stores + change}
        assert remembered.module_text(functions, True, 1, {}, {}) == emit_module(functions, True)
    assert len(list(tmp_path.glob("*.ll"))) == len(changes)


def test_a_branch_is_kept_where_vectors_would_tangle_it():
    """One chain feeds a branch, and its twin starts from another result of the same branch."""
    x, y, z = load_array(Graph(), 0, 3)
    before, after = swing(x, 0.3), swing(guarded(np.log(y), 0.0, z > 0), 0.4)
    text = emit_module({"f": [Store(3, guarded(np.exp(before), 0.0, z > 0)), Store(4, after)]}, True)
    assert "br i1" in text


def test_work_in_branches_does_not_count_towards_the_most_nodes(monkeypatch):
    monkeypatch.setattr(packing, "MOST_NODES", 600)
    x = load_array(Graph(), 0, 5)
    stores = [Store(5 + i, swing(x[i], 0.3 + i / 7)) for i in range(2)]
    stores += [Store(5 + i, guarded(swing(x[i], 0.3 + i / 7), 0.0, x[0] > 0)) for i in range(2, 5)]
    assert divisions(stores).count("<2") == 40
