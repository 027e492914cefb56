"""Runs in SIMD lanes, judged by the same runs alone: every signal, to the bit."""

import itertools
import random

import pytest

import rtsim
from rtsim.compiler import NotInLanes
from rtsim.propagator.lanes import LANES, Lanes
from rtsim.rig.shipped import configs_folder

PHASES = ("sample", "publish", "update", "hold", "after_step", "after_derivative")
FAULTS = [
    ("encoder.hinge.position", "bias", {"value": "2 deg"}),
    ("encoder.hinge.position", "force", {"value": "nan"}),
    ("encoder.hinge.position", "noise", {"value": "1 deg"}),
    ("encoder.hinge.position", "drift", {"rate": "5 deg/s"}),
    ("encoder.hinge.position", "spike", {"value": "5 deg", "probability": 0.2}),
    ("encoder.hinge", "stuck", {}),
    ("encoder.hinge", "dropout", {"probability": 0.5}),
    ("imu.bob.accel", "delay", {"delay": "7 ms"}),
    ("motor.hinge", "weak", {}),
    ("motor.hinge", "jammed", {}),
    ("motor.hinge", "runaway", {}),
]


class Ending(rtsim.System):
    """Stops or fails after a time, in one phase of the step. With `growth`, its state overflows."""

    phase, after, fails, growth = (rtsim.Param("", default=0.0) for _ in range(4))
    x = rtsim.State(1, initial=1.0, output=True)

    @rtsim.derivative("x")
    def grow(self, c):
        return c.growth * c.x**2

    def end(self, c, name):
        due = (c.phase == 1 + PHASES.index(name)) & (c.time > c.after)
        c.stop(name, when=due)
        c.fail(name + " at {} s", when=due & (c.fails > 0), values=(c.time,))

    @rtsim.sample
    def in_sample(self, c):
        self.end(c, "sample")

    @rtsim.publish
    def in_publish(self, c):
        self.end(c, "publish")

    @rtsim.update(rate="250 Hz")
    def in_update(self, c):
        self.end(c, "update")

    @rtsim.hold
    def in_hold(self, c):
        self.end(c, "hold")

    @rtsim.after_step
    def in_after_step(self, c):
        self.end(c, "after_step")

    @rtsim.after_derivative
    def in_after_derivative(self, c):
        self.end(c, "after_derivative")


@pytest.fixture(scope="module")
def pendulum():
    rig = rtsim.load_rig(configs_folder() / "pendulum.toml", ['encoder.hinge.jitter="2 ms"'])
    rig.add_model("ending", Ending())
    return rig.program, Lanes(rig.program, rig.program.signals)


def as_bits(result):
    if isinstance(result, rtsim.SimulationFault):
        return str(result)
    return [result.time.tobytes(), *(values.tobytes() for values in result.values())]


def both_ways(lanes, simulators, seconds=0.2, record=True):
    """The result of each run in its lane, and alone."""
    starts = [simulator.machine.mem.copy() for simulator in simulators]
    together, alone = lanes.run(starts, round(seconds * 1e9)), []
    for simulator in simulators:
        try:
            alone.append(simulator.advance_to(seconds, record))
        except rtsim.SimulationFault as fault:
            alone.append(fault)
    return [*map(as_bits, together)], [*map(as_bits, alone)]


def test_runs_with_their_own_values_noise_faults_and_ends_equal_the_same_runs_alone(pendulum):
    program, lanes = pendulum
    chance, results = random.Random(1), []
    endings = itertools.cycle(itertools.product(range(-3, 1 + len(PHASES)), (0, 1)))
    for count in [LANES] * 40 + [*range(1, LANES)]:
        simulators = []
        for phase, fails in chance.sample([next(endings) for _ in range(7)], count):
            values = {"phase": phase, "fails": fails, "after": chance.choice([-1, 0.1, 0.1995, chance.random() / 5])}
            simulator = rtsim.Simulator(program, seed=chance.randrange(1000))
            simulator.set({f"model.ending.{key}": value for key, value in values.items()})
            simulator.set({"model.pid.kp": chance.uniform(10, 40), "joint.hinge.position": chance.uniform(-1, 1)})
            for target, kind, keys in chance.sample(FAULTS, 2):
                simulator.inject(target, kind, at=chance.random() / 5, duration=chance.random() / 10, **keys)
            simulators.append(simulator)
        together, alone = both_ways(lanes, simulators)
        assert together == alone
        results += alone
    messages = "".join(result for result in results if isinstance(result, str))
    assert all(text in messages for text in (*PHASES, "not finite"))
    assert len({len(result[0]) for result in results if isinstance(result, list)}) > 10


def test_a_run_that_overflows_faults_as_it_would_alone_and_disturbs_no_other(pendulum):
    simulators = [rtsim.Simulator(pendulum[0], {"model.ending.growth": growth}) for growth in (0, 50, 1, 20)]
    together, alone = both_ways(pendulum[1], simulators)
    assert together == alone
    assert ["is not finite" in result for result in alone] == [False, True, False, True]


def test_bodies_that_land_at_different_times_by_the_other_integrator():
    rig = rtsim.load_rig(
        configs_folder() / "quadrotor.toml", ['executive.integrator="semi_implicit_euler"', "executive.substeps=2"]
    )
    simulators = [rtsim.Simulator(rig, seed=seed) for seed in range(LANES)]
    for number, simulator in enumerate(simulators):
        simulator.inject("model.pilot.throttle", "force", value=0, at=1.5 + number / 2)
    some = list(rig.program.signals)[::3]
    together, alone = both_ways(Lanes(rig.program, some), simulators, 3, some)
    assert together == alone and all(isinstance(result, list) for result in alone)
    heights = [simulator["joint.base.position"][2] for simulator in simulators]
    assert heights[0] < 0.2 < 0.5 < heights[-1]


class Wary(rtsim.System):
    """Fails if its derivative is evaluated ahead of a tick's update. Its output needs that derivative's work."""

    updated, x = rtsim.State(1), rtsim.State(1, initial=1.0)

    @rtsim.update("updated")
    def note(self, c):
        return c.time

    @rtsim.output(1)
    def rate(self, c):
        return sum(c.x / (c.x + n) for n in range(1, 50))

    @rtsim.derivative("x")
    def move(self, c):
        c.fail("too early", when=c.time > c.updated)
        return c.rate


def test_an_evaluation_for_one_runs_fault_latches_nothing_in_another():
    rig = rtsim.load_rig({"executive": {"integrator": "semi_implicit_euler"}, "model": {"wary": {"type": Wary}}})
    simulators = [rtsim.Simulator(rig) for _ in range(2)]
    simulators[1].inject("model.wary.rate", "stuck", at=0.1)
    together, alone = both_ways(Lanes(rig.program, rig.program.signals), simulators)
    assert together == alone and isinstance(alone[0], list) and alone[1] == "model.wary: too early"


class Crossing(rtsim.System):
    def level(self, c):
        return c.time - 0.5

    @rtsim.publish(crossing="level")
    def cross(self, c):
        c.stop("crossed")


class OwnTimes(rtsim.System):
    def later(self, c):
        return c.time + 0.1

    @rtsim.publish(times="later")
    def strike(self, c):
        c.stop("struck")


class Printing(rtsim.System):
    @rtsim.publish
    def show(self, c):
        print(c.time)


@pytest.mark.parametrize(
    ("model", "integrator"), [(Crossing, "rk4"), (OwnTimes, "rk4"), (Printing, "rk4"), (Ending, "adaptive")]
)
def test_runs_with_their_own_times_or_with_python_are_refused(model, integrator):
    with pytest.raises(NotInLanes):
        Lanes(rtsim.Simulator(model(), integrator=integrator).program, [])
