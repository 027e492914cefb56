"""What the broad phase skips is only work that gives zero."""

import numpy as np
import pytest

import rtsim
from rtsim.multibody.kinematics import Kinematics, normalized
from rtsim.plant.penalty import broad_phase, end_stops, passing, touches

SHAPES = [
    {"shape": "box", "size": [0.3, 0.1, 0.2]},
    {"shape": "sphere", "radius": 0.1},
    {"shape": "capsule", "radius": 0.05, "length": 0.3},
    {"shape": "cylinder", "radius": 0.15, "length": 0.05},
    {"shape": "cone", "radius": 0.1, "length": 0.2},
]
ASKEW = {"position": [0.05, -0.02, 0.03], "orientation": {"rpy": [0.3, 0.5, -0.2]}}


def both_ways(monkeypatch, function, contacts=None):
    """A function's numbers with the guards, and with all of the work done."""
    with monkeypatch.context() as patch:
        for module in (broad_phase, passing, end_stops):
            patch.setattr(module, "guarded", lambda value, *_: value)
        if contacts:
            patch.setattr(contacts, "_tops", {})
        expected = function()
    return np.array(function(), float), np.array(expected, float)


def mechanism_of(rig):
    return rtsim.load_rig(rig).plant._mechanism


def compared(monkeypatch, contacts, state, stretches):
    """How many links have passed through something, and the loads on the links; checked against all work done."""

    def numbers():
        forces, rates = contacts.evaluate(state, stretches)
        named = [sum(each.force_on(name)[2] for each in forces) for name in contacts.names]
        loads = touches.loads_of(state, forces)
        through = passing.passages(contacts.shapes, contacts.groups, state, contacts.ground.normal, 1e-3)
        return [sum(through.values()), *(x for link in contacts.links for x in loads[link]), *named, *rates]

    actual, expected = both_ways(monkeypatch, numbers, contacts)
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-9)
    return actual[0], actual[1 : 1 + 6 * len(contacts.links)].reshape(-1, 6)


@pytest.mark.filterwarnings("ignore::rtsim.RigWarning")
@pytest.mark.parametrize("tilt", [0.0, 3.0])
def test_limbs_over_a_step_are_the_same_with_nothing_skipped(tilt, monkeypatch):
    link = {"mass": 1, "inertia": [0.01] * 3, "geometry": [SHAPES[1] | {"radius": 0.03}]}
    step = {"shape": "box", "size": [1.5, 1.2, 0.2], "orientation": {"rpy": [tilt, 0, 0.4]}}
    bodies = {"trunk": link | {"parent": "world"}, "step": {"parent": "world", "geometry": [step]}}
    joints = {"trunk": {"type": "free", "child": "trunk"}}
    for side, kind in enumerate(["revolute", "prismatic"]):
        bodies[f"thigh{side}"] = link | {"parent": "trunk", "position": [0.1, side * 0.1, 0]}
        bodies[f"foot{side}"] = link | {"parent": f"thigh{side}", "position": [0, 0, -0.2]}
        joints[f"hip{side}"] = {"type": "revolute", "child": f"thigh{side}", "axis": [0, 1, 0]}
        joints[f"knee{side}"] = {"type": kind, "child": f"foot{side}", "axis": [0, 0.6, 0.8]}
    bodies["foot0"] |= {"geometry": [{"shape": "cylinder", "radius": 0.04, "length": 0.1} | ASKEW]}
    mechanism = mechanism_of({"body": bodies, "joint": joints, "contact": {"ground_height": -0.1}})
    contacts, tree, rng = mechanism.contacts, mechanism.tree, np.random.default_rng(0)
    passed, touching = 0, np.zeros(len(contacts.links))
    for _ in range(30):
        q = normalized(tree, rng.normal(size=tree.nq) * 0.3 + np.eye(tree.nq)[2] * 0.2)
        state = Kinematics(tree, q, rng.normal(size=tree.nv) * rng.choice([0.1, 200]))
        through, loads = compared(monkeypatch, contacts, state, (rng.normal(size=contacts.state_size) * 1e-3).tolist())
        passed, touching = passed + through, touching + loads.any(axis=1)
        reaches = broad_phase.reaches(state, contacts.groups.on_ground)
        for probe in contacts.probes:
            body, X_BF = tree.anchors[probe.link]
            position = np.array(state.position(body, X_BF.apply(probe.center)))
            while body:
                assert np.linalg.norm(position - state.poses[body][0]) + probe.radius <= reaches[body] + 1e-12
                body = tree.bodies[body].parent
    assert passed and 0 < touching.min() <= touching.max() < 30


@pytest.mark.filterwarnings("ignore::rtsim.RigWarning")
@pytest.mark.parametrize("number", [0, 3])
def test_contact_and_passing_are_the_same_with_nothing_skipped(number, monkeypatch):
    loose = {"parent": "world", "mass": 1, "inertia": [0.01] * 3}
    bodies = {
        "a": loose | {"geometry": [SHAPES[number] | ASKEW, SHAPES[1]]},
        "b": loose | {"geometry": [SHAPES[number - 1]]},
        "fixture": {"parent": "world", "geometry": [SHAPES[0] | ASKEW, SHAPES[number - 2]]},
    }
    joints = {name: {"type": "free", "child": name} for name in "ab"}
    mechanism = mechanism_of({"body": bodies, "joint": joints, "contact": {"ground_height": -0.2}})
    contacts, tree, rng = mechanism.contacts, mechanism.tree, np.random.default_rng(number)
    touching = passed = 0
    for _ in range(12):
        q = normalized(tree, rng.normal(size=tree.nq) * rng.uniform(0.05, 0.25))
        state = Kinematics(tree, q, rng.normal(size=tree.nv) * rng.choice([0.1, 100]))
        stretches = (rng.normal(size=contacts.state_size) * 1e-3).tolist()
        through, loads = compared(monkeypatch, contacts, state, stretches)
        passed, touching = passed + through, touching + loads[0].any()
    assert passed and 0 < touching < 12


@pytest.mark.parametrize("limits", [[-0.5, 1.0], [0.0, 1e-5], [-np.inf, 0.2]])
def test_end_stops_are_the_same_with_nothing_skipped(limits, monkeypatch):
    body = {"parent": "world", "mass": 1, "inertia": [0.01] * 3}
    joint = {"type": "revolute", "child": "arm", "limits": limits}
    stops, rng = mechanism_of({"body": {"arm": body}, "joint": {"j": joint}}).stops, np.random.default_rng(0)
    cases = [[[x] for x in case] for case in rng.normal(size=(300, 4)) * [1, 100, 1e5, 0.6]]
    actual, expected = both_ways(
        monkeypatch,
        lambda: [[stops.armatures(q, v, s), stops.efforts(q, v, s), stops.rates(q, v, a, s)] for q, v, a, s in cases],
    )
    assert np.array_equal(actual, expected)
    assert actual[:, 0].any() and not actual[:, 0].all()
