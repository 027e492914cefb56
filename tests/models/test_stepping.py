"""The warnings and the fault for what a step cannot follow, judged by whether the simulation does diverge."""

import numpy as np
import pytest

from rtsim import SimulationFault, Simulator
from rtsim.models.stepping import Stepping
from tests.models.rigs import INERTIA, load

pytestmark = pytest.mark.filterwarnings("ignore:.*too fast for a step")
EULER, MUJOCO = 'executive.integrator="semi_implicit_euler"', 'plant.engine="mujoco"'
FILTER = 'type = "Filter"\ninputs.input = 1\n'


@pytest.mark.parametrize("change", [EULER, MUJOCO])
def test_impedance_gains_that_would_chatter_are_a_fault_at_the_engines_own_bound(tmp_path, change):
    text = '[motor.m]\njoint = "axle"\nmode = "impedance"\neffort_limit = 1\ncommand = { velocity = 0.01, kd = 1 }'
    sim = Simulator(load(tmp_path, text, "wheel", overrides=[change]))
    sim.set("motor.m.command.kd", 1.9 * INERTIA / 1e-3)
    sim.advance_to(0.2)
    assert sim["joint.axle.velocity"] == pytest.approx(0.01)
    sim.set("motor.m.command.kd", 2.1 * INERTIA / 1e-3)
    with pytest.raises(SimulationFault, match="too fast to simulate"):
        sim.advance_to(0.21)


def test_the_bounds_are_where_a_step_starts_to_amplify():
    for spring, damper in np.random.default_rng(0).uniform(0, [10, 5], (300, 2)):
        poles = np.roots([1, damper, spring])
        rk4 = np.polyval([1 / 24, 1 / 6, 1 / 2, 1, 1], poles)
        euler = np.linalg.eigvals([[1 - spring, 1 - damper], [-spring, 1 - damper]])
        for integrator, factors in ("rk4", rk4), ("semi_implicit_euler", euler):
            assert Stepping(1.0, integrator).diverges(1.0, spring, damper) == (abs(factors).max() > 1)
    assert not Stepping(1.0, "rk4").diverges(1.0, 0.0, 0.0)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ('type = "JointSpringDamper"\njoint = "axle"\nstiffness = 1e5', [EULER, MUJOCO]),
        ('type = "SpringDamper"\nframe_a = "stand"\nframe_b = "rim"\nstiffness = 1\ndamping = 170', [EULER]),
        ('type = "Drag"\nframe = "rim"\ndamping = 170', [EULER]),
        (FILTER + 'frequency = "350 Hz"', [EULER]),
        (FILTER + 'frequency = "50 Hz"\nkind = "notch"\nquality = 5', [EULER]),
        ('type = "StateSpace"\ninputs.input = 1\nA = [[0, 1], [-100, 0]]\nB = [[0], [1]]\nC = [[1, 0]]', [EULER]),
    ],
)
def test_what_only_rk4_can_follow_draws_a_warning_elsewhere_with_substeps_that_suffice(tmp_path, model, changes):
    def warnings(*overrides):
        return load(tmp_path, f"[model.x]\n{model}", "wheel", overrides=overrides).warnings

    assert not warnings()
    for change in changes:
        (warning,) = warnings(change)
        substeps = warning.message.split(" times as many")[0].split()[-1]
        assert not warnings(change, f"executive.substeps={substeps}")


def test_a_filter_that_is_warned_of_under_euler_does_diverge_and_the_advice_cures_it(tmp_path):
    def output(*overrides):
        text = f'[model.x]\n{FILTER}frequency = "50 Hz"\nkind = "notch"\nquality = 5'
        sim = Simulator(load(tmp_path, text, overrides=[EULER, *overrides]))
        sim.advance_to(2)
        return sim["model.x.output"]

    assert abs(output()) > 1e6 and output("executive.substeps=2") == pytest.approx(1, abs=1e-3)
