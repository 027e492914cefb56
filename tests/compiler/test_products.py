"""Products with large matrices, which compile to loops, give what NumPy gives."""

import operator
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import rtsim
from rtsim.compiler import (
    Graph,
    Store,
    compile_functions,
    cone,
    evaluate,
    jacobian,
    load_array,
    substitute,
    symbolic,
    to_sympy,
    trace,
)
from rtsim.compiler.emit import emit_module

RNG = np.random.default_rng(0)
W1, W2, B1 = RNG.normal(size=(70, 33)) / 6, RNG.normal(size=(33, 70)).astype(np.float32) / 8, RNG.normal(size=70)
PRUNED = W1 * (RNG.random(W1.shape) < 0.6) * (np.arange(33) != 5)
X = RNG.normal(size=33)


def network(x):
    return W2 @ np.tanh(W1 @ x + B1)


def products(values):
    return sum(node.op == "product" for node in cone(values))


def compiled(values, x):
    """The results are stored over the inputs."""
    mem = np.resize(x, max(len(x), np.size(values)))
    compile_functions({"f": [Store(slot, value) for slot, value in enumerate(np.ravel(values))]}).run("f", mem)
    return mem[: np.size(values)].reshape(np.shape(values))


class Recurrent(rtsim.System):
    x = rtsim.State(33, initial=X)
    a = rtsim.State(33, output=True)

    @rtsim.derivative("x")
    def flow(self, c):
        return network(c.x)[[0] * 3 + list(range(30))]

    @rtsim.update("a", period="1 ms")
    def act(self, c):
        return np.tanh(c.x.dot(W1.T)).dot(W2.T) if c.x[0] > 0 else W2.dot(W1.dot(c.x))

    @rtsim.output
    def y(self, c):
        return network(c.x)  # the derivative's products, and rows of them that it does not use


def test_a_model_with_a_network_compiles_and_gives_what_numpy_gives():
    sim = rtsim.Simulator(Recurrent())
    run = sim.advance_to(0.01, record=["x", "y", "a"])
    assert str(sim.program.report[0]) == "Recurrent: compiled"
    assert run["y"] == pytest.approx(np.array([network(x) for x in run["x"]]), abs=1e-13)
    assert run["a"] == pytest.approx(np.tanh(run["x"] @ W1.T) @ W2.T, abs=1e-13)
    slopes = W2 @ ((1 - np.tanh(W1 @ X + B1) ** 2)[:, None] * W1)
    assert np.allclose(rtsim.linearize(Recurrent()).A, slopes[[0] * 3 + list(range(30))], rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("form", "count"),
    [
        (network, 2),
        (lambda x: x @ W1.T, 1),
        (lambda x: np.dot(PRUNED, x), 1),
        (lambda x: W1[::-1][:65] @ x, 1),
        (lambda x: (W1 > 0) @ x, 1),
        (lambda x: symbolic(W1) @ x, 1),
        (lambda x: W1 @ np.stack([x, np.zeros(33), x * x], axis=1), 2),
        (lambda x: np.stack([x, -x])[None] @ W2, 2),
        (lambda x: W1 @ np.concatenate([x[:31], [1.0, 0.0]]), 1),
        (lambda x: W1[:31] @ x, 0),
        (lambda x: np.eye(1100, 33) @ x, 0),
        (lambda x: W1.reshape(-1, 3) @ x[:3], 0),
    ],
)
def test_each_form_of_product(form, count):
    values, wanted = form(load_array(Graph(), 0, 33)), np.array(form(X), float)
    assert products(values) == count
    assert compiled(values, X) == pytest.approx(wanted, abs=1e-13)
    assert evaluate(values, X) == pytest.approx(wanted, abs=1e-13)


class Layer:
    def __init__(self, weights):
        self.weights = weights


Dense = namedtuple("Dense", "weights bias")
HELD = {"layers": [(W1, B1), Dense(W1, B1)], "net": SimpleNamespace(first=Layer(W1))}
HELD["itself"] = HELD


@pytest.mark.parametrize(
    "form",
    [
        lambda self, x: W1 @ list(x),
        lambda self, x: list(x) @ W1.T,
        lambda self, x: W1.dot(list(x)),
        lambda self, x: np.dot(W1, tuple(x)),
        lambda self, x: np.matmul(W1, list(x)),
        lambda self, x: W1 @ np.concatenate([[x[0]], list(x[1:])]),
        lambda self, x: W1.tolist() @ x,
        lambda self, x: self.weights[0][0].dot(x),
        lambda self, x: HELD["layers"][0][0].dot(x),
        lambda self, x: HELD["layers"][1].weights @ list(x),
        lambda self, x: HELD["net"].first.weights.dot(x),
    ],
)
def test_weights_are_found_wherever_a_model_keeps_them_and_are_put_back(form):
    owner, layers = Layer(((W1, B1),)), list(HELD["layers"])
    values = trace(lambda x: form(owner, x), load_array(Graph(), 0, 33), source=form, owner=owner)
    assert products(values) == 1
    assert evaluate(values, X) == pytest.approx(W1 @ X, abs=1e-13)
    assert owner.weights[0][0] is HELD["net"].first.weights is W1 and all(map(operator.is_, HELD["layers"], layers))


class Learner(rtsim.System):
    first = rtsim.Param.array(shape=W1.shape, default=W1.tolist())
    second = rtsim.State(W2.T.shape, initial=W2.T)
    x = rtsim.Input(33)
    y = rtsim.State(33, output=True)

    @rtsim.update("y", "second", period="1 ms")
    def act(self, c):
        return np.tanh(c.first @ c.x) @ c.second, 0.5 * c.second


def test_weights_in_a_parameter_or_a_state_are_loops_too_and_can_change_in_a_run():
    sim = rtsim.Simulator(Learner(), {"x": X})
    assert sim.program.code.source.count("ptr %mem, ptr %vector") == 2
    sim.advance_to(0.001)
    assert sim["y"] == pytest.approx(W2 @ np.tanh(W1 @ X), abs=1e-13)
    sim.set("first", PRUNED)
    sim.advance_to(0.002)
    assert sim["y"] == pytest.approx(0.5 * W2 @ np.tanh(PRUNED @ X), abs=1e-13)


@pytest.mark.parametrize(("rows", "count"), [(slice(None), 1), (slice(None, None, -2), 1), ([1, 0, *range(2, 70)], 0)])
def test_weights_in_memory_have_values_slopes_and_terms(rows, count):
    loads, mem = load_array(Graph(), 0, 33 + W1.size), np.concatenate([X, W1.ravel()])
    x, weights = loads[:33], loads[33:].reshape(W1.shape)[rows]
    values = weights @ x
    assert products(values) == count
    assert compiled(values, mem) == pytest.approx(W1[rows] @ X, abs=1e-13)
    assert evaluate(substitute(values, {weights[0, 0]: W1[rows][0, 0]}), mem) == pytest.approx(W1[rows] @ X, abs=1e-13)
    assert evaluate(jacobian(values[:2], [x[4], weights[1, 7]]), mem).T.tolist() == [[*W1[rows][:2, 4]], [0, X[7]]]
    assert {str(term) for term in to_sympy(values[1]).args} >= {f"mem_0*mem_{weights[1, 0].data}"}


def test_a_weight_of_zero_ignores_a_value_that_is_not_finite():
    values, x = PRUNED @ load_array(Graph(), 0, 33), X.copy()
    x[[5, 6]] = np.nan, np.inf
    wanted = np.where(PRUNED[:, 6] == 0, PRUNED @ X, np.copysign(np.inf, PRUNED[:, 6]))
    assert compiled(values, x) == pytest.approx(wanted)
    assert evaluate(values, x) == pytest.approx(wanted)


def test_zeros_still_keep_a_loop_of_wires_from_being_algebraic():
    lower = np.tril(RNG.normal(size=(48, 48)), -1) / 48

    class Chain(rtsim.System):
        u = rtsim.Input(48)

        @rtsim.output(48)
        def y(self, c):
            return lower @ c.u + 1

    diagram = rtsim.Diagram()
    diagram.add("chain", Chain())
    diagram.connect("chain.y", "chain.u")
    assert rtsim.Context(diagram)["chain.y"] == pytest.approx(np.linalg.solve(np.eye(48) - lower, np.ones(48)))


def test_derivatives_compile_and_the_symbolic_form_has_every_term():
    x = load_array(Graph(), 0, 33)
    slopes = jacobian(network(x), list(x[:2]))
    assert compiled(slopes, X) == pytest.approx(W2 @ ((1 - np.tanh(W1 @ X + B1) ** 2)[:, None] * W1[:, :2]), abs=1e-13)
    terms = {str(name): float(weight) for name, weight in to_sympy((W1 @ x)[3]).as_coefficients_dict().items()}
    assert terms == {f"mem_{j}": weight for j, weight in enumerate(W1[3])}


def test_a_hundred_times_the_weights_take_ten_times_the_code():
    def lines(size):
        values = np.tanh(RNG.normal(size=(size, size)) @ load_array(Graph(), 0, size))
        return emit_module({"f": [Store(size + i, value) for i, value in enumerate(values)]}, False).count("\n")

    assert lines(400) < 10 * lines(40)


def test_a_wrong_shape_is_numpys_own_error():
    with pytest.raises(ValueError, match="mismatch"):
        W1 @ load_array(Graph(), 0, 32)
