"""Robots that stand on a step, with every link able to touch it and the ground, beside MuJoCo's default integrator.

Both engines get the same shapes: a mesh is its bounding box, and a robot does not touch itself. A spring and a damper
hold each joint.

Both engines' contacts are soft, so each run is also judged against rigid contact: MuJoCo with a step and a contact time
that are a hundred times as short. The error is the root mean square of the base's height from that, while the robot
lands and settles. A speed counts only beside an error that is no larger than MuJoCo's.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

import rtsim
from rtsim.multibody.scene import Scene
from rtsim.plant.penalty.contact_shapes import mesh_points
from tools.benchmarks.engines import ROBOTS, bare_urdf
from tools.benchmarks.harness import Result, interleaved

STEP_SIZE = (1.0, 1.0, 0.15)
ARMATURE = 0.02
RIGID = 100
"""How many times as quick the contact is that stands for a rigid one."""
JUDGED_TIMES = np.linspace(0.02, 1.0, 50)
Run = Callable[[Iterable[float]], np.ndarray]
"""Simulates from the start, and returns the height of the base at each of these times."""


@dataclass(frozen=True)
class Stance:
    """A robot, the height of its base above its feet, its joints' springs, and the angles of those that are bent."""

    robot: str
    height: float
    stiffness: float
    damping: float
    bend: dict[str, float]
    contact_stiffness: float
    """With this its feet sink no deeper than in MuJoCo, and `rtsim check` still finds it stable at 1 ms."""

    def angle(self, joint: str) -> float:
        return next((angle for part, angle in self.bend.items() if part in joint), 0.0)

    def settings(self) -> dict[str, dict[str, Any]]:
        """The ways in which rtsim is run, each with its tables."""
        euler = {"integrator": "semi_implicit_euler"}
        return {
            "RK4 at 1 ms, the default": {},
            "Euler at 2 ms, as MuJoCo": {"executive": euler | {"rate": "500 Hz"}},
            "Euler at 1 ms, stiffer": {"executive": euler, "contact": {"stiffness": self.contact_stiffness}},
        }


STANCES = {
    "Go2": Stance("go2", 0.34, 100.0, 2.0, {"thigh": 0.8, "calf": -1.5}, 15e3),
    "G1": Stance("g1_29dof_rev_1_0", 0.8, 500.0, 5.0, {}, 80e3),
}


def with_shapes(robot: str, folder: Path) -> Path:
    urdf = bare_urdf(robot, folder, keep=["collision", "limit"])
    shaped = urdf.with_stem(f"{robot}_with_shapes")
    shaped.write_text(urdf.read_text().replace("package://example-robot-data/robots", str(ROBOTS)))
    return shaped


def ours(stance: Stance, urdf: Path, tables: dict[str, Any]) -> Run:
    names = rtsim.Plant.from_file(urdf).joint_names
    joints: dict[str, Any] = {
        name: {"position": stance.angle(name), "damping": stance.damping, "armature": ARMATURE} for name in names
    }
    spring = {"type": "JointSpringDamper", "stiffness": stance.stiffness}
    box = {"shape": "box", "size": list(STEP_SIZE)}
    rig = {
        "plant": {"description": str(urdf), "base": "floating", "position": [0, 0, STEP_SIZE[2] + stance.height]},
        "body": {"step": {"parent": "world", "position": [0, 0, STEP_SIZE[2] / 2], "geometry": [box]}},
        "contact": {},
        "joint": joints,
        "model": {name: spring | {"joint": name, "rest": stance.angle(name)} for name in names},
    }
    with warnings.catch_warnings(action="ignore"):  # that a mesh meets the step only by its corners
        sim = rtsim.Simulator(rtsim.load_rig(rig | tables))

    def height_at(time: float) -> float:
        sim.advance_to(time)
        return float(sim["joint.base.position"][2])

    def run(times: Iterable[float]) -> np.ndarray:
        sim.reset()
        return np.array([height_at(time) for time in times])

    return run


def theirs(stance: Stance, urdf: Path, folder: Path, quicker: float = 1.0) -> Run:
    scene = rtsim.Plant.from_file(urdf).scene
    spec = mujoco.MjSpec.from_file(str(bare_urdf(stance.robot, folder, keep=["limit"])))
    _add_shapes(spec, scene)
    spec.worldbody.first_body().add_freejoint()
    half = np.array(STEP_SIZE) / 2
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=half, pos=[0, 0, half[2]])
    model = spec.compile()
    for joint in map(model.joint, range(1, model.njnt)):
        joint.stiffness, joint.damping, joint.armature = stance.stiffness, stance.damping, ARMATURE
        joint.qpos_spring = stance.angle(joint.name)
    model.opt.timestep /= quicker
    model.geom_solref[:, 0] /= quicker
    data = mujoco.MjData(model)

    def height_at(time: float) -> float:
        mujoco.mj_step(model, data, round((time - data.time) / model.opt.timestep))
        return float(data.qpos[2])

    def run(times: Iterable[float]) -> np.ndarray:
        mujoco.mj_resetData(model, data)
        data.qpos[:] = [0, 0, STEP_SIZE[2] + stance.height, 1, 0, 0, 0, *model.qpos_spring[7:]]
        return np.array([height_at(time) for time in times])

    return run


def _add_shapes(spec: Any, scene: Scene) -> None:
    spec.compiler.fusestatic = False
    for link, frame in scene.frames.items():
        for number, shape in enumerate(frame.geometries):
            geom = spec.body(link).add_geom(pos=shape.pose.translation, conaffinity=0, density=0)
            mujoco.mju_mat2Quat(geom.quat, shape.pose.rotation.ravel())
            geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.shape.upper()}")
            if shape.shape == "mesh":
                geom.meshname = spec.add_mesh(name=f"{link}{number}", uservert=mesh_points(shape, "box").ravel()).name
            else:
                geom.size = [shape.size[0], shape.size[-1] / 2, 0]  # a sphere or a cylinder
    spec.compiler.fusestatic = True


def standing(title: str, folder: Path, quick: bool) -> Iterator[Result]:
    stance, seconds = STANCES[title], 1.0 if quick else 5.0
    urdf = with_shapes(stance.robot, folder)
    runs = {name: ours(stance, urdf, tables) for name, tables in stance.settings().items()}
    runs["MuJoCo"] = theirs(stance, urdf, folder)
    rigid = theirs(stance, urdf, folder, RIGID)(JUDGED_TIMES)
    heights = {name: run([seconds])[0] - STEP_SIZE[2] for name, run in runs.items()}
    if not all(0.8 * stance.height < height < stance.height for height in heights.values()):
        raise RuntimeError(f"{title} does not stand on the step; its heights are {heights}")
    errors = {name: 1e3 * np.sqrt(np.mean((run(JUDGED_TIMES) - rigid) ** 2)) for name, run in runs.items()}
    timed = interleaved({name: partial(run, [seconds]) for name, run in runs.items()}, 1 if quick else 9)
    times = {name: 1e3 * time / seconds for name, time in timed.items()}
    for name in stance.settings():
        what = f"{title} on a step, {name}"
        yield Result(f"{what}: a simulated second", times[name], "ms", "MuJoCo", times["MuJoCo"], 2)
        note = f"it rests at {heights[name]:.3f} m and {heights['MuJoCo']:.3f} m"
        yield Result(f"{what}: error in height", errors[name], "mm", "MuJoCo", errors["MuJoCo"], 1, note=note)


def run(quick: bool) -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        return [result for title in STANCES for result in standing(title, Path(name), quick)]
