"""Two stages of RK4 share the positions' work, and whatever is done to a run, no bit of it changes."""

import math

import numpy as np
import pytest

import rtsim
from rtsim.compiler import Graph, Stages, Store, compile_functions, emit, load_array, packing, remembered, stages
from rtsim.propagator import step
from rtsim.rig.shipped import configs_folder


def eventful_run(name, overrides, joint, parameter):
    sim = rtsim.Simulator(rtsim.load_rig(configs_folder() / f"{name}.toml", overrides))
    rows = []

    def go_on(seconds):
        recording = sim.advance_to(sim.time + seconds, record=True)
        rows.extend(np.asarray(recording[signal]).tobytes() for signal in sim.program.signals)

    go_on(0.0204)  # it ends inside a step
    saved = sim.checkpoint()
    go_on(0.02)
    sim.set(*parameter)
    go_on(0.02)
    sim.set({f"joint.{joint}.position": -1.0, f"joint.{joint}.velocity": -60.0})  # into its end stop
    go_on(0.1)
    sim.restore(saved)
    go_on(0.02)
    sim.reset()
    go_on(0.02)
    return sim.program.code.source, rows


@pytest.mark.parametrize(
    "case",
    [
        ("arm", ["body.gripper.mass=0.5", "body.gripper.tunable=true"], "elbow", ("body.gripper.mass", 2.0)),
        ("quadruped", ["executive.substeps=2"], "fl_knee", ("model.crouch.frequency", 2.0)),
    ],
    ids=lambda case: case[0],
)
def test_a_robot_moves_as_it_does_with_no_lanes(case, monkeypatch):
    monkeypatch.setattr(remembered, "_FEWEST_NODES", math.inf)
    source, rows = eventful_run(*case)
    monkeypatch.setattr(stages, "LEAST_SHARED", math.inf)
    monkeypatch.setattr(packing, "FEWEST_NODES", math.inf)
    plain_source, plain_rows = eventful_run(*case)
    assert ".shared" in source
    assert ".shared" not in plain_source
    assert rows == plain_rows


def test_the_second_stage_takes_what_the_first_computed_only_if_the_guess_was_right():
    position, velocity, rate, start, number, reach = 0, 1, 2, 4, 5, 6
    q, v = load_array(Graph(), 0, 2)
    force = q
    for i in range(60):
        force = np.tanh(force + i / 60)
    taken = []
    known = Stages(range(1), {0, 1}, rate, start, number, reach, lambda count: taken.append(count) or 7)
    code = compile_functions({"f": [Store(rate, v), Store(rate + 1, force * v)]}, stages={"f": known})

    def second_stage(moved_to):
        """Its acceleration, when the results that the first stage left for it have been overwritten."""
        mem = np.zeros(7 + sum(taken))
        mem[[position, velocity, reach]] = 0.25, 2.0, 0.125
        code.run("f", mem)
        mem[7 + sum(taken) // 2 + 1 : -1] = 21.0
        mem[[position, number]] = moved_to, 1
        code.run("f", mem)
        return mem[rate + 1]

    assert second_stage(0.5) == 42
    assert abs(second_stage(math.nextafter(0.5, 1))) < 2


def test_a_parameter_from_which_little_follows_is_not_compared():
    q, v, mass, spring_rate = load_array(Graph(), 0, 4)
    force = q * mass
    for i in range(60):
        force = np.tanh(force + i / 60)
    known = Stages(range(1), {0, 1}, 4, 6, 7, 8, lambda _: 9)
    assert list(stages.split([Store(4, v), Store(5, force * v - spring_rate * q)], known).inputs) == [0, 2]


def test_the_work_done_for_an_accelerometer_outlasts_the_updates(monkeypatch):
    splits = []
    monkeypatch.setattr(remembered, "_FEWEST_NODES", math.inf)
    monkeypatch.setattr(emit, "split", lambda *given: splits.append(stages.split(*given)) or splits[-1])
    program = rtsim.load_rig(configs_folder() / "arm.toml").program
    machine = program.new_machine()
    step.observe(machine)
    before = machine.words.copy()
    step.act(machine)
    changed = set(np.flatnonzero(machine.words != before))
    assert any(region.slot in changed for name, region in program.regions.items() if name.endswith("setpoint"))
    assert not changed & splits[0].inputs.keys()
