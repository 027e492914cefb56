"""The tracer never changes an answer: what it would get wrong runs as Python, and the user is told."""

import numbers
import sysconfig

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize

import rtsim
from rtsim import Context, Input, Param, Simulator, State, System, derivative, output, publish, update
from rtsim.params.errors import RigWarning
from rtsim.propagator.build import build_program
from rtsim.propagator.lowering import cross_check


def model(method):
    return type("Model", (System,), {"u": Input(2, default=[0.7, -0.3]), "y": output(method)})()


def test_an_optimizer_that_starts_at_zeros_finds_its_answer():
    def nearest(self, c):
        r = c.u
        return minimize(lambda x: x @ x / 2 - r @ x, np.zeros(2), jac=lambda x: x - r, bounds=[(-2, 2)] * 2).x

    sim = Simulator(model(nearest))
    assert sim.program.report[0].kind == "python" and "only plain numbers" in sim.program.report[0].reason
    assert sim["y"] == pytest.approx([0.7, -0.3])


def test_scipy_on_constants_still_compiles():
    def scaled(self, c):
        best = minimize(lambda x: (x - 3) @ (x - 3), np.zeros(2), jac=lambda x: 2 * (x - 3), method="L-BFGS-B").x
        return expm(np.zeros((2, 2))) @ (best * c.u)

    sim = Simulator(model(scaled))
    assert sim.program.report[0].kind == "traced" and sim["y"] == pytest.approx([2.1, -0.9])


LIBRARY = """
import numpy as np

def forgiving(x):
    try:
        return float(x[0])
    except ValueError:
        return 0.0

def into_buffer(x):
    buffer = np.zeros(2)
    np.add(buffer, x, out=buffer)
    return buffer

def looked_up(x):
    return {0.7: 1.0}.get(x[0], 2.0)
"""


@pytest.mark.parametrize("name", ["forgiving", "into_buffer", "looked_up"])
def test_a_library_cannot_make_the_tracer_lose_a_signal(name):
    library = {"__name__": "scipy.stand_in"}
    exec(compile(LIBRARY, f"{sysconfig.get_path('purelib')}/stand_in.py", "exec"), library)
    function = library[name]
    (placement,) = build_program(model(lambda self, c: function(c.u))).report
    assert placement.kind == "python" and not placement.disagreed, "the tracer itself should have refused it"


def by_type(value):
    return value if isinstance(value, numbers.Real) else 0.0


class Accumulator(System):
    u = Input(1, default=0.0)
    total = State(1, output=True)

    @update("total", rate=100)
    def add(self, c):
        return c.total + by_type(c.u)


def test_a_model_that_disagrees_away_from_its_start_runs_as_python_and_says_so():
    with pytest.warns(RigWarning, match=r"Accumulator runs as a Python model .*line \d+: compiled, its add would give"):
        sim = Simulator(Accumulator())
    sim.set("u", 2.0)
    sim.advance_to(0.045)
    assert sim["total"] == 10.0


def test_a_rig_warns_of_it_too():
    with pytest.warns(RigWarning, match="beside the loop.*where Python gives"):
        rtsim.load_rig({"model": {"sum": {"type": Accumulator}}})


def test_a_guard_that_would_never_fire_runs_as_python():
    class Guard(System):
        u = Input(1, default=0.0)

        @publish
        def watch(self, c):
            c.fail("too far", when=abs(by_type(c.u)) > 1)

    assert build_program(Guard()).report[0].publishes == ["watch"]


class Awkward(System):
    """Sound, and in each output unlike Python at some point that a check may try."""

    count = Param.integer(default=3)
    u = Input(3, default=0.0)
    x = State(3)

    comparisons_count = output(lambda self, c: (c.u[0] > 0) + (c.u[1] > 0))
    past_the_end = output(lambda self, c: c.x[int(c.u[0])])
    not_a_number = output(lambda self, c: min(1.0, np.sqrt(c.u[0])) > 0.5)
    knots_out_of_order = output(lambda self, c: np.interp(c.u[0], c.x, [1, 5, 2]) + np.searchsorted(c.x, c.u[1]))
    on_an_edge = output(lambda self, c: np.floor((c.u + 1) * 0.1 * 3 * (1 / 0.3)) + (c.u * 49 * (1 / 49) == c.u))
    nearly_singular = output(lambda self, c: np.linalg.solve(np.outer(c.u, c.x) + 1e-14 * np.eye(3), c.x + 1))
    cancelled = output(lambda self, c: (c.u * 0.1 * 3e12 - c.u * 3e11) * c.count)

    @derivative("x")
    def decay(self, c):
        return -c.x


def test_rounding_and_the_stated_differences_accuse_no_model():
    assert str(build_program(Context(Awkward())).report[0]) == "Awkward: compiled"


def test_a_sum_of_comparisons_counts_and_warns_at_every_start_that_numpy_differs():
    for _ in range(2):
        with pytest.warns(RigWarning, match="adds two comparisons in its y"):
            sim = Simulator(model(lambda self, c: (c.u[0] > 0) + (c.u[1] > 0)), {"u": [1, 1]})
        assert sim["y"] == 2


def test_the_ways_out_of_that_warning_draw_none():
    def plainly(self, c):
        a, b = c.u
        return [(a > 0) | (b > 0), int(a > 0) + int(b > 0), 1.0 * (a > 0) + (b > 0), np.sum(c.u > 0)]

    sim = Simulator(model(plainly), {"u": [1, 1]})
    assert sim.program.warnings == [] and list(sim["y"]) == [1, 2, 2, 2]


def test_the_check_is_made_only_when_a_model_is_first_compiled(tmp_path, monkeypatch):
    system, runs, run = model(lambda self, c: 3 * c.u), [], cross_check._ModelCheck.run
    monkeypatch.setenv("RTSIM_CACHE", str(tmp_path))
    monkeypatch.setattr(cross_check._ModelCheck, "run", lambda self: runs.append(self) or run(self))
    build_program(system), build_program(system)
    assert len(runs) == 1


def test_stacked_decorators_run_a_method_for_each_timing():
    seen = []

    class Counter(System):
        n = State(1, output=True)

        @update("n", period=1)
        @update("n", on="force")
        @update("n", period=1, offset=0.5)
        def count(self, c):
            return c.n + 1

        @publish(period=1)
        @publish(on="force")
        def show(self, c):
            seen.append(c.time)

    class ByTens(Counter):
        def count(self, c):
            return c.n + 10

    for system, step in ((Counter(), 1), (ByTens(), 10)):
        seen.clear()
        sim = Simulator(system)
        sim.advance_to(1.25)
        sim.force("count", "show")
        assert sim["n"] == 4 * step and seen == [0, 1, 1.25]
