"""Windings, friction and gears that are too fast for the step, and flexible joints, against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import signal

import rtsim
from tests.models.rigs import ticks

pytestmark = pytest.mark.filterwarnings("ignore::rtsim.RigWarning")
Q, V = "joint.j.position", "joint.j.velocity"
INTEGRATORS = ["rk4", "semi_implicit_euler", "mujoco"]
OUTRUNNER = {"mode": "voltage", "torque_constant": 0.04, "resistance": 0.1, "inductance": 30e-6, "command": 12}
GEARED = {"reduction": 100, "armature": 1e-5, "command": 1}
"""Its rotor is 0.1 kg*m^2 at the joint."""


def driven(inertia, motor, integrator="rk4", **joint):
    tables = {"body": {"link": {"mass": 1, "inertia": inertia}}, "joint": {"j": {"child": "link", **joint}}}
    tables |= {"plant": {"engine": "mujoco"}} if integrator == "mujoco" else {"executive": {"integrator": integrator}}
    return rtsim.load_rig({**tables, "motor": {"m": {"joint": "j", **motor}}})


def twist(run):
    return run["motor.m.position"] - run[Q]


@pytest.mark.parametrize(("integrator", "error"), [("rk4", 4), ("semi_implicit_euler", 20), ("adaptive", 0.01)])
def test_a_fast_winding_gives_the_second_order_step_response(integrator, error):
    rig = driven(1e-4, OUTRUNNER, integrator)
    speed = rtsim.Simulator(rig).advance_to(0.2, record=V)[V]
    poles = np.polyadd(np.polymul([30e-6, 0.1], [1e-4, 0]), [0.04**2])
    assert speed == approx(12 * signal.step(([0.04], poles), T=ticks(200))[1], abs=2 * error)
    assert speed[-1] == approx(300) and not rig.warnings


def test_a_fast_winding_delays_the_effort_by_its_time_constant_whatever_that_is_set_to():
    sim = rtsim.Simulator(driven(1e-2, OUTRUNNER | {"mode": "current", "command": 5, "inductance": 1e-3}))
    for inductance in 1e-3, 30e-6, 1e-7:
        sim.reset()
        sim.set("motor.m.inductance", inductance)
        sim.advance_to(0.3)
        assert sim[V] == approx(5 * 0.04 / 1e-2 * (0.3 - inductance / 0.1), rel=1e-9)


def test_a_flexible_joint_needs_no_backlash():
    for play in {}, {"backlash": 0}:
        rig = driven(0.05, GEARED | {"backlash_stiffness": 1000, "backlash_damping": 0} | play)
        run = rtsim.Simulator(rig).advance_to(0.1, record=True)
        assert twist(run) == approx((1 - np.cos(np.sqrt(1000 * 30) * run.time)) / 3000, abs=1e-7)
        assert not rig.warnings


def test_on_mujoco_a_flexible_joint_keeps_its_momentum_and_rings_without_growing():
    rig = driven(0.05, GEARED | {"backlash_stiffness": 1000, "backlash_damping": 0}, "mujoco", velocity=3)
    run = rtsim.Simulator(rig).advance_to(5.0, record=True)
    assert 0.05 * run[V] + 0.1 * run["motor.m.velocity"] == approx(0.15 * 3 + run.time)
    assert twist(run)[0] == approx(0) and twist(run)[-1000:].max() == approx(2 / 3000, rel=0.01)


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("stiffness", [1e4, 1e8])
def test_a_stiff_gearbox_keeps_its_inertia_and_its_twist_under_load(integrator, stiffness):
    rig = driven(1e-4, GEARED | {"backlash_stiffness": stiffness}, integrator, damping=0.05)
    run = rtsim.Simulator(rig).advance_to(30.0, record=[Q, V, "motor.m.position"])
    assert run[V][100:] == approx(20 * (1 - np.exp(-0.05 / 0.1001 * run.time[100:])), rel=1e-3)
    assert twist(run)[-1] == approx(1 / stiffness, rel=1e-3) and not rig.warnings


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_stiff_teeth_with_play_are_softened_with_a_warning_that_says_how_far(integrator):
    rig = driven(1e-3, GEARED | {"backlash": 0.01, "backlash_stiffness": 1e6}, integrator, damping=0.1)
    (warning,) = rig.warnings
    stiffness = float(warning.message.split("softened to ")[1].split()[0])
    run = rtsim.Simulator(rig).advance_to(15.0, record=[Q, V, "motor.m.position"])
    assert (run[V][-1], twist(run)[-1]) == approx((10, 0.005 + 1 / stiffness), rel=1e-3)


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("inductance", [None, 1e-6, 1e-3])
def test_back_emf_through_a_high_gear_with_no_armature_settles_with_a_warning(integrator, inductance):
    rig = driven(1e-4, OUTRUNNER | {"reduction": 100, "inductance": inductance, "viscous_friction": 40}, integrator)
    assert ["give the motor its armature" in warning.message for warning in rig.warnings] == [True]
    assert rtsim.Simulator(rig).advance_to(1.0, record=V)[V][-1] == approx(12 * 40 / (160 + 40))


def test_a_value_that_would_diverge_cannot_be_set_in_a_run():
    sim = rtsim.Simulator(driven(0.05, GEARED | {"backlash_stiffness": 1000}))
    sim.set("motor.m.backlash_stiffness", 2000)
    with pytest.raises(rtsim.ConfigError, match="too fast for the step"):
        sim.set("motor.m.backlash_stiffness", 1e7)


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_a_servo_draws_a_warning_on_just_those_integrators_on_which_it_chatters(integrator):
    """Its rate of decay times the step is 2.2, which RK4 follows and Euler's method does not."""
    rig = driven(1e-3, {"mode": "velocity", "velocity_gain": 2.2, "effort_limit": 1, "command": 0.1}, integrator)
    chatters = np.ptp(rtsim.Simulator(rig).advance_to(0.2, record=V)[V][-20:]) > 0.1
    warned = any("too fast for a step" in str(warning) for warning in rig.warnings)
    assert warned == chatters == (integrator != "rk4")
