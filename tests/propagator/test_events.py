import json

import numpy as np
import pytest

from rtsim.params import Param, Table
from rtsim.params.errors import ConfigError, Place
from rtsim.propagator import SimulationFault, Simulator, build_program
from rtsim.systems import (
    DelayLine,
    Input,
    State,
    System,
    after_derivative,
    after_step,
    before_derivative,
    before_step,
    constraint,
    derivative,
    hold,
    initialize,
    output,
    publish,
    sample,
    update,
)
from tests.systems.models import Counter, Lag, wired


def test_a_discrete_cubic_follows_its_closed_form():
    class Cube(System):
        x = State(1, initial=0.9, output=True)

        @update("x", period=1)
        def cube(self, c):
            return c.x**3

    assert Simulator(Cube(), step=1).advance_to(5, record="x")["x"] == pytest.approx(0.9 ** (3.0 ** np.arange(1, 6)))


@pytest.mark.parametrize("python", [None, "inside", "beside"])
def test_a_counter_is_published_before_it_is_updated(python):
    seen = []

    class Shown(Counter):
        @publish(period="1 s")
        def show(self, c):
            seen.append((c.time, c.n))

    Simulator(Shown(rate=1, python=python)).advance_to(4)
    assert seen == [(n, n) for n in range(5)]


def test_models_run_exactly_at_their_rates_and_offsets():
    rates = {
        "a": Counter(),
        "b": Counter(rate=500),
        "c": Counter(rate="100 Hz"),
        "d": Counter(rate=100, offset="13 ms"),
    }
    run = Simulator(build_program(wired(rates))).advance_to(10, record=True)
    assert [run[f"{name}.n"][-1] for name in rates] == [10_000, 5_000, 1_000, 999]
    assert list(np.flatnonzero(np.diff(run["d.n"]))[:2] + 1) == [13, 23]


def test_in_a_rig_a_rate_must_divide_the_base_rate():
    counter = Counter.from_table(Table.of({"rate": "300 Hz"}, Place("rig.toml", 4, "model.n")))
    with pytest.raises(ConfigError, match=r"rig.toml: line 4: model.n.rate: n has a rate of 300 Hz.*250 Hz.*500 Hz"):
        build_program(wired({"n": counter}))
    thirds = Simulator(build_program(Counter(rate=1000), step_ns=333_333))
    assert thirds.advance_to(0.003, record="n")["n"][:7].tolist() == [1, 1, 1, 2, 2, 2, 3]
    free = Simulator(counter)
    free.advance_to(0.999)
    assert free["n"] == 300


@pytest.mark.parametrize("python", [None, "inside"])
def test_the_phases_of_a_step_come_in_order(python):
    def digit(n):
        return lambda self, c: 10 * c.trail + n

    class Trail(System):
        trail = State(1, output=True)
        g = after_step("trail")(digit(7))
        f = hold("trail")(digit(6))
        e = update("trail")(digit(5))
        d = update("trail", unrestricted=True)(digit(4))
        c = sample("trail")(digit(3))
        b = before_step("trail")(digit(2))
        a = initialize("trail")(digit(1))

    sim = Simulator(Trail(python=python))
    assert list(sim.advance_to(0.001, record="trail")["trail"]) == [123456]
    assert sim["trail"] == 123456723


@pytest.mark.parametrize("rates", [(None, None), (None, 500), (250, 500)])
def test_simultaneous_updates_read_the_state_from_before_any_of_them(rates):
    class Latch(System):
        rate = Param("Hz", default=None)
        start = Param()
        u = Input(1)
        x = State(1, initial="start", output=True)

        @update("x", rate="rate")
        def take(self, c):
            return c.u

    latches = {"a": Latch(start=1, rate=rates[0]), "b": Latch(start=2, rate=rates[1])}
    run = Simulator(wired(latches, ("a.x", "b.u"), ("b.x", "a.u"))).advance_to(0.001, record=True)
    assert (run["a.x"][0], run["b.x"][0]) == (2, 1)


def test_returning_nothing_does_not_undo_another_handler():
    class Wrapping(Counter):
        @update("n", period="2 ms")
        def wrap(self, c):
            if c.n >= 3:
                return 0
            return None

    assert list(Simulator(Wrapping()).advance_to(0.008, record="n")["n"]) == [1, 2, 3, 4, 0, 1, 2, 3]


@pytest.mark.parametrize("python", [None, "inside"])
def test_a_model_can_give_its_own_times(python):
    times, seen = [0.0, 0.1 + 0.2, 1 / 3, 0.5004], []

    class Timetable(System):
        def upcoming(self, c):
            return next((time for time in times[1:] if time > c.time), np.inf) if c.n else times[0]

        n = State(1, output=True)

        @update("n", times="upcoming")
        def count(self, c):
            return c.n + 1

        @publish(times="upcoming")
        def show(self, c):
            seen.append(c.time)

    sim = Simulator(Timetable(python=python))
    sim.advance_to(1.0)
    assert sim["n"] == 4 and seen == pytest.approx(times, abs=1e-9)


def test_a_next_time_that_is_not_later_is_a_fault():
    class Stuck(System):
        def when(self, c):
            return 0.25

        @update(times="when")
        def nothing(self, c):
            pass

    with pytest.raises(SimulationFault, match=r"nothing gave 0.25 s as its next time at t = 0.25 s"):
        Simulator(Stuck()).advance_to(1.0)


def test_forced_and_starting_events_run_only_then():
    seen = []

    class Button(Counter):
        @update("n", on="force")
        def add(self, c):
            return c.n + 100

        @publish(on="force")
        def show(self, c):
            seen.append(("forced", c.n))

        @publish(on="start")
        def greet(self, c):
            seen.append(("start", c.n))

    sim = Simulator(Button())
    sim.advance_to(0.003)
    sim.force("add")
    sim.force("show")
    sim.advance_to(0.005)
    assert seen == [("start", 0), ("forced", 103)] and sim["n"] == 105


def test_hooks_surround_each_derivative_evaluation_and_each_of_a_models_steps():
    class Hooked(Lag):
        before, after, begun, ended = State(1), State(1), State(1), State(1)
        a = before_derivative("before")(lambda self, c: c.before + 1)
        b = after_derivative("after")(lambda self, c: c.before)
        c = before_step("begun", period=0.004, offset=0.001)(lambda self, c: c.time)
        d = after_step("ended", period=0.004, offset=0.001)(lambda self, c: c.ended + 1)

    sim = Simulator(Hooked(), {"u": 1}, substeps=2)
    sim.advance_to(0.01, record=True)
    assert [sim[name] for name in ("before", "after", "begun", "ended")] == [80, 80, 0.009, 2]


@pytest.mark.parametrize("python", [None, "inside", "beside"])
def test_a_publish_can_end_the_run_with_a_reason(python):
    class Limited(Counter):
        @publish
        def watch(self, c):
            if c.n == 7:
                c.stop("reached {}", values=(c.n,))

    sim = Simulator(Limited(python=python))
    sim.advance_to(1.0)
    assert (sim.time, sim.stop_reason) == (0.007, "reached 7")
    assert sim.program.report[0].publishes == []
    sim.advance_to(0.01)
    assert (sim.time, sim.stop_reason) == (0.01, None)


def test_the_first_fault_is_kept_and_outranks_a_stop():
    class Alarmed(Counter):
        @update()
        def watch(self, c):
            c.stop("done", when=c.n >= 2)
            c.fail(lambda n: f"first at {n}", when=c.n >= 2, values=(c.n,))
            c.fail("second", when=c.n >= 2)

        @hold()
        def later(self, c):
            c.fail("third", when=c.n >= 3)

    with pytest.raises(SimulationFault, match=r"^a: first at 2.0$"):
        Simulator(wired({"a": Alarmed()})).advance_to(1.0)


def test_constraints_are_checked_during_a_run():
    class Bounded(Lag):
        most = Param(default=0.5)

        @constraint(lower=0, upper="most")
        def level(self, c):
            return [0.25, c.x]

        @constraint(equals=1.0)
        def identity(self, c):
            return np.sin(c.x) ** 2 + np.cos(c.x) ** 2

    sim = Simulator(Bounded(), {"u": 1})
    with pytest.raises(SimulationFault, match=r"level\[1\] is broken: 0.503415 is outside \[0, 0.5\]"):
        sim.advance_to(1.0)
    assert sim.time == 0.07
    sim.reset()
    sim.set("most", 1.0)
    sim.advance_to(1.0)


def test_a_discrete_state_that_is_not_finite_is_a_fault():
    class Root(Counter):
        x, least = State(1), State(1, initial=np.inf)

        @update("x", "least")
        def root(self, c):
            return np.sqrt(2 - c.n), c.least

    with pytest.raises(SimulationFault, match=r"x is not finite at t = 0.003 s"):
        Simulator(Root()).advance_to(1.0)


class Noise(System):
    held = State(4, output=True)

    @sample("held")
    def draw(self, c):
        return np.hstack([c.normal(2), c.normal(), c.uniform()])


def test_noise_is_independent_and_depends_only_on_the_seed_and_the_path():
    sim = Simulator(wired({"a": Noise(), "b": Noise()}), seed=5)
    run = sim.advance_to(20.0, record=True)
    draws = np.hstack([run["a.held"], run["b.held"]])
    assert draws.mean(axis=0) == pytest.approx([0, 0, 0, 0.5] * 2, abs=0.03)
    assert draws.std(axis=0) == pytest.approx([1, 1, 1, 12**-0.5] * 2, rel=0.03)
    assert np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) == pytest.approx(np.eye(16), abs=0.04)
    alone = Simulator(wired({"b": Noise(python="inside")}), seed=5).advance_to(0.01, record=True)
    assert alone["b.held"] == pytest.approx(run["b.held"][:10], rel=1e-12)
    sim.reset(seed=6)
    assert not np.isin(sim.advance_to(0.01, record=True)["a.held"], draws).any()


@pytest.mark.parametrize("python", [None, "inside"])
@pytest.mark.parametrize(("initial", "before"), [(None, 1), (-1.0, -1)])
def test_a_delay_line_reaches_back(python, initial, before):
    class Delayed(System):
        steps = Param(default=3.0)
        line = DelayLine(size=2, span="4 ms", initial=initial)

        @sample("line")
        def keep(self, c):
            return [1000 * c.time + 1, 7]

        @output
        def y(self, c):
            return c.line[c.steps][0]

    sim = Simulator(Delayed(python=python))
    assert sim.advance_to(0.02, record="y")["y"] == pytest.approx([before] * 3 + list(range(1, 18)))
    sim.set("steps", 99)
    assert sim["y"] == pytest.approx(16)


def test_debug_writes_a_record_for_each_of_a_models_steps(tmp_path, capsys):
    models = {"n": Counter(rate=500, debug=True, debug_file=tmp_path / "n.jsonl"), "lag": Lag(debug=True)}
    Simulator(wired(models, ("n.n", "lag.u"))).advance_to(0.004)
    records = [json.loads(line) for line in (tmp_path / "n.jsonl").read_text().splitlines()]
    assert [(r["time"], r["model"], r["outputs"]["n"]) for r in records] == [
        (0, "n", 0),
        (0.002, "n", 1),
        (0.004, "n", 2),
    ]
    last = json.loads(capsys.readouterr().err.splitlines()[4])
    assert last["inputs"] == {"u": 2} and 0 < last["states"]["x"] == last["outputs"]["y"]


def test_an_update_of_a_continuous_state_is_unrestricted():
    class Reset(System):
        x, seen = State(1), State(1)
        rate = derivative("x")(lambda self, c: 1.0)
        look = update("seen", period=1)(lambda self, c: c.x)
        jump = update("x", period=1)(lambda self, c: 10.0)

    sim = Simulator(Reset())
    sim.advance_to(1.5)
    assert (sim["seen"], sim["x"]) == (10, pytest.approx(10.5))
