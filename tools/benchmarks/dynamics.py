"""A step of `Simulator` beside other engines': robots that fall freely, and a quadruped that stands."""

from __future__ import annotations

import tempfile
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import rtsim
from tools.benchmarks.engines import STEP, Fall, bare_urdf
from tools.benchmarks.harness import Result, interleaved

ROBOTS = {"UR5": ("ur5_robot", 18), "Panda": ("panda", 12), "Solo-12": ("solo12", 20), "G1": ("g1_29dof_rev_1_0", 8)}
"""Each one's file, and how many times as fast as MuJoCo it is to be."""
COMPARED_STEPS = 200
"""Later on a falling arm is chaotic, and no two engines agree."""
AGREEMENT = 1e-4
KP, KD, FOOT_RADIUS = 5.0, 0.1, 0.016


def falling(title: str, folder: Path, quick: bool) -> Iterator[Result]:
    robot, target = ROBOTS[title]
    urdf = bare_urdf(robot, folder)
    names = rtsim.Plant.from_file(urdf).joint_names
    fall = Fall(urdf, names, np.random.default_rng(0).uniform(-0.5, 0.5, len(names)))
    runs = {"rtsim": fall.rtsim()}
    for peer, make in (("MuJoCo", fall.mujoco), ("Jiminy", fall.jiminy), ("Drake", fall.drake)):
        with suppress(ImportError):
            runs[peer] = make()
    steps = {name: (300 if quick else 3000) * (10 if name == "rtsim" else 1) for name in runs}
    times = interleaved({name: partial(run, steps[name]) for name, run in runs.items()}, 1 if quick else 9)
    cost = {name: 1e6 * times[name] / steps[name] for name in runs}
    for peer in ("MuJoCo", "Jiminy", "Drake"):
        note = ""
        if peer in runs:
            gap = np.abs(runs[peer](COMPARED_STEPS) - runs["rtsim"](COMPARED_STEPS)).max()
            if not gap < AGREEMENT:
                raise RuntimeError(f"{title}: after {COMPARED_STEPS} steps {peer} is {gap:.1e} rad from rtsim")
            note = f"final states within {gap:.0e}" + "; its RK3" * (peer == "Drake")
        goal = target if peer == "MuJoCo" else 1
        yield Result(f"RK4 step, {title}", cost["rtsim"], "us", peer, cost.get(peer), goal, note=note)


def standing(folder: Path, quick: bool) -> Result:
    """Solo-12 on four spheres, held by a spring and a damper on each joint. Both engines use their Euler method."""
    urdf = bare_urdf("solo12", folder)
    root = ET.parse(urdf).getroot()
    feet = [link for link in root.findall("link") if link.attrib["name"].endswith("FOOT")]
    for foot in feet:
        foot.append(ET.fromstring(f'<collision><geometry><sphere radius="{FOOT_RADIUS}"/></geometry></collision>'))
    ET.ElementTree(root).write(urdf)
    bend = {"HAA": 0.0, "HFE": 0.8, "KFE": -1.6}
    stance = {name: bend[name[3:]] * (1 if name[0] == "F" else -1) for name in rtsim.Plant.from_file(urdf).joint_names}
    lines = ["format = 1", 'executive = { rate = "500 Hz", integrator = "semi_implicit_euler" }']
    lines += [f'plant = {{ description = "{urdf.name}", base = "floating" }}']
    lines += [f"contact.bodies = {[foot.attrib['name'] for foot in feet]}"]
    for name, angle in stance.items():
        lines += [f"joint.{name} = {{ position = {angle}, damping = {KD}, armature = 5e-4 }}"]
        lines += [
            f'model.{name} = {{ type = "JointSpringDamper", joint = "{name}", stiffness = {KP}, rest = {angle} }}'
        ]
    (folder / "standing.toml").write_text("\n".join(lines))
    sim, seconds = rtsim.Simulator(rtsim.load_rig(folder / "standing.toml")), 2.0 if quick else 10.0
    start = sim["joint.base.position"]

    def ours() -> None:
        sim.reset()
        sim.advance_to(seconds)

    contenders = {"rtsim": ours}
    with suppress(ImportError):
        import mujoco

        spec = mujoco.MjSpec.from_file(str(urdf))
        spec.worldbody.first_body().add_freejoint()
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        model = spec.compile()
        model.opt.timestep = 2 * STEP
        for name, angle in stance.items():
            joint = model.joint(name)
            joint.stiffness, joint.damping, joint.armature, joint.qpos_spring = KP, KD, 5e-4, angle
        data = mujoco.MjData(model)

        def theirs() -> None:
            mujoco.mj_resetData(model, data)
            data.qpos[:] = [*start[:3], 1, 0, 0, 0, *model.qpos_spring[7:]]
            mujoco.mj_step(model, data, round(seconds / model.opt.timestep))

        contenders["MuJoCo"] = theirs
    times = {name: 1e3 * time / seconds for name, time in interleaved(contenders, 1 if quick else 9).items()}
    heights = [sim["joint.base.position"][2], *([data.qpos[2]] if "MuJoCo" in times else [])]
    if not min(heights) > 0.8 * start[2] or np.abs(sim["joint.base.velocity"]).max() > 0.01:
        raise RuntimeError(f"the quadruped does not stand still; its heights are {heights}")
    note = "both at 2 ms; it rests at " + " and ".join(f"{height:.3f} m" for height in heights)
    return Result(
        "a simulated second, Solo-12 standing", times["rtsim"], "ms", "MuJoCo", times.get("MuJoCo"), 2, note=note
    )


def run(quick: bool) -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        return [
            *(result for title in ROBOTS for result in falling(title, Path(name), quick)),
            standing(Path(name), quick),
        ]
