"""Each example does its job in closed loop, judged by the plant's truth and closed forms."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtsim


@pytest.fixture
def start(configs):
    return lambda name: rtsim.Simulator(rtsim.load_rig(configs / f"{name}.toml"))


def follow(sim, begin, end, *names, every=0.05):
    """Each signal's values over that time."""
    rows = []
    for step in range(round(begin / every), round(end / every) + 1):
        sim.advance_to(round(step * every, 6))
        rows.append([np.copy(sim[name]) for name in names])
    return [np.array(column) for column in zip(*rows, strict=True)]


def test_the_pendulum_is_held_level_against_its_weight_and_then_upright(start):
    sim = start("pendulum")
    angle, effort = follow(sim, 3.4, 3.9, "joint.hinge.position", "joint.hinge.effort", every=0.001)
    assert np.abs(angle - math.pi / 2).max() < 0.005
    assert effort.mean() == pytest.approx(9.81 * (0.5 * 0.4 + 0.1 * 0.2), rel=0.01)
    sim.advance_to(6.9)
    assert sim["joint.hinge.position"] == pytest.approx(math.pi, abs=0.005)


def test_the_cart_catches_its_pole_and_carries_it(start):
    sim = start("cartpole")
    assert sim["joint.hinge.position"] == pytest.approx(math.radians(10))
    cart, pole = follow(sim, 2, 14.9, "joint.slider.position", "joint.hinge.position")
    assert np.abs(pole).max() < math.radians(10)
    assert (cart[130], cart[-1]) == pytest.approx((0.5, -0.5), abs=0.01)


def test_the_arm_tracks_its_path(start):
    q, path = follow(start("arm"), 0, 14, "plant.q", "model.path.output")
    assert np.ptp(q, axis=0).min() > 0.15
    assert np.abs(q - path).max() < 0.01


def test_the_quadruped_carries_its_weight_on_four_feet_while_it_crouches(start):
    feet = [f"contact.{leg}_foot.force" for leg in ("fl", "fr", "rl", "rr")]
    base, *forces = follow(start("quadruped"), 4, 7.95, "joint.base.position", *feet)
    assert sum(forces)[:, 2].mean() == pytest.approx(12 * 9.81, rel=0.01)
    assert min(force[:, 2].min() for force in forces) > 20
    heights = [0.4 * math.cos(pitch) + 0.022 for pitch in (0.9, 0.5)]
    assert [base[:, 2].min(), base[:, 2].max()] == pytest.approx(heights, abs=0.015)
    assert np.abs(base[:, :2]).max() < 0.03


def test_the_quadrotor_hovers_and_reaches_its_waypoint(start):
    sim = start("quadrotor")
    base, *thrusts = follow(sim, 5.5, 7, "joint.base.position", *(f"model.rotor{i}.thrust" for i in range(1, 5)))
    assert np.abs(base[:, :3] - (0, 0, 1)).max() < 0.06
    assert sum(thrusts).mean() == pytest.approx(1.5 * 9.81, rel=0.01)
    sim.advance_to(20)
    assert sim["joint.base.position"] == pytest.approx([0, 1, 1.5, 0, 0, 0, 1], abs=0.06)


def test_the_spacecraft_points_and_its_wheels_keep_the_momentum_of_the_tumble(start, configs):
    sim, plant = start("spacecraft"), rtsim.Plant.from_file(configs / "robots/spacecraft.urdf", "floating")

    def momentum():
        q, wrench = sim["plant.q"], plant.mass_matrix(sim["plant.q"]) @ sim["plant.v"]
        linear, angular = Rotation.from_quat(q[3:7]).apply(wrench[:6].reshape(2, 3))
        return angular + np.cross(q[:3], linear)

    before = momentum()
    sim.advance_to(69)
    assert Rotation.from_quat(sim["plant.q"][3:7]).as_euler("xyz") == pytest.approx([0.5, -0.4, 0], abs=0.002)
    assert np.linalg.norm(before) > 0.1
    assert momentum() == pytest.approx(before, abs=1e-5)


def test_the_four_bar_stays_closed_and_rocks_between_its_toggle_positions(start):
    names = "joint.crank.position", "joint.rocker.position", "frame.coupler_tip.position", "frame.rocker_tip.position"
    crank, rocker, a, b = follow(start("four_bar"), 2, 6, *names, every=0.005)
    assert crank[-1] - crank[0] == pytest.approx(4 * math.pi, rel=0.002)
    assert np.abs(a - b).max() < 1e-8
    toggles = [math.pi - math.acos((0.4**2 + 0.3**2 - reach**2) / (2 * 0.4 * 0.3)) for reach in (0.55, 0.25)]
    assert [rocker.min(), rocker.max()] == pytest.approx(toggles, abs=1e-3)
