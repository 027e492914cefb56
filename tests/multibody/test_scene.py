import math

import msgpack
import numpy as np
import pytest

from rtsim import ConfigError
from rtsim.multibody import scene as limits
from rtsim.multibody.scene import Frame, Geometry, Inertia, Joint, Mimic, Pose, Scene
from rtsim.params.errors import Place


def arm():
    scene = Scene(name="arm")
    scene.add_frame("upper", joint=Joint("shoulder"), inertia=Inertia(1, (0.5, 0, 0), (0.1, 0.2, 0.2)))
    scene.add_frame(
        "lower", "upper", Pose.at((2, 0, 0)), joint=Joint("elbow", axis=(0, 0, 5), mimic=Mimic("shoulder", 2))
    )
    scene.add_frame("hand", "lower", Pose.at((1, 0, 0)), geometries=[Geometry("cone", (0.1, 0, 0.3), color=(1, 0, 0))])
    return scene


def test_transform_between_any_two_frames():
    a = 0.3
    X = arm().transform("world", "hand", {"shoulder": a})
    assert X.translation == pytest.approx([2 * math.cos(a) + math.cos(3 * a), 2 * math.sin(a) + math.sin(3 * a), 0])
    assert X.rpy == pytest.approx([0, 0, 3 * a])
    assert (arm().transform("hand", "world", {"shoulder": a}) @ X).matrix == pytest.approx(np.eye(4))


def test_several_robots_in_one_scene():
    scene = Scene()
    scene.attach(arm(), "left_", pose=Pose.at((0, 1, 0)))
    scene.attach(arm(), "right_", floating=True)
    positions = {"right_base": [0, 0, 4, 0, 0, 0, 1], "left_shoulder": math.pi}
    assert scene.transform("world", "left_hand", positions).translation == pytest.approx([-3, 1, 0])
    assert scene.transform("world", "right_hand", positions).translation == pytest.approx([3, 0, 4])


def test_it_survives_msgpack():
    scene = arm()
    parts = (Joint("p", "prismatic"), Joint("b", "ball", child_pose=Pose.at((0, 1, 0))))
    scene.add_frame("tool", "hand", joint=Joint("wrist", "composite", parts=parts))
    copy = Scene.from_dict(msgpack.unpackb(msgpack.packb(scene.to_dict())))
    positions = {"shoulder": 1.0, "wrist": [0.2, 1, 2, 3, 4]}
    assert (copy.poses(positions)["tool"].matrix == scene.poses(positions)["tool"].matrix).all()
    assert copy.frames["hand"].geometries[0].color == (1, 0, 0, 1)
    with pytest.raises(ConfigError, match="format 2"):
        Scene.from_dict(scene.to_dict() | {"format": 2})
    with pytest.raises(ConfigError, match="damaged"):
        Scene.from_dict(scene.to_dict() | {"frames": [{"pose": {}}]})


@pytest.mark.parametrize("rpy", [(0.1, 0.2, 0.3), (math.pi, 0, 0), (0, math.pi, 0), (0, 0, 3.1), (1, math.pi / 2, 2)])
def test_rotations_convert_both_ways(rpy):
    pose = Pose.at(rpy=rpy)
    assert Pose.at(quaternion=pose.quaternion).rotation == pytest.approx(pose.rotation)
    assert Pose.at(rpy=pose.rpy).rotation == pytest.approx(pose.rotation)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Scene([Frame("a", "b"), Frame("b", "a", place=Place("f", 3))]), "cycle: a -> b -> a"),
        (lambda: Scene([Frame("a"), Frame("a", place=Place("f", 3))]), 'line 3: two frames are named "a"'),
        (lambda: Scene([Frame("a", "wrold", joint=Joint("j"))]), 'of joint "j" does not exist; did you mean "world"'),
        (lambda: arm().update("upper", parent="hand"), "cycle"),
        (lambda: arm().poses({"sholder": 1}), 'did you mean "shoulder"'),
        (lambda: arm().poses({"shoulder": [1, 2]}), "expected a finite number"),
        (lambda: Inertia(-1), "cannot be negative"),
        (lambda: Inertia(math.nan), "expected a finite number"),
        (lambda: Joint("j", axis=(0, 0, 0)), "no direction"),
        (lambda: Geometry("box", (1, 2)), "expected 3 finite numbers"),
        (
            lambda: Scene(Frame(f"{i}", f"{i - 1}" if i else "world") for i in range(limits.MAX_DEPTH + 1)),
            "root to tip",
        ),
        (lambda: Scene(Frame(f"{i}", joint=Joint(f"{i}")) for i in range(limits.MAX_JOINTS + 1)), "1000 moving joints"),
    ],
)
def test_refusals(mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake()


@pytest.mark.parametrize(("joint", "cause"), [(Joint("base"), "that name already"), (Joint("j", "free"), "its own")])
def test_a_floating_base_that_clashes_with_a_joint_says_so(joint, cause):
    robot = Scene()
    robot.add_frame("a", joint=joint)
    with pytest.raises(ConfigError, match=cause):
        Scene().attach(robot, floating=True)
