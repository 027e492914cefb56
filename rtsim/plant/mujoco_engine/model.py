"""Compiles a plant into a MuJoCo model, and finds the state in which it starts."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rtsim.formats.mjcf.reader import floor_of
from rtsim.multibody.scene import Scene
from rtsim.multibody.soundness import inertia_warnings
from rtsim.multibody.spatial import Vector, zeros
from rtsim.multibody.tree import Tree
from rtsim.params.errors import Problem
from rtsim.plant.mechanism import Mechanism, buried_warnings
from rtsim.plant.mjcf.sensors import sensor_form
from rtsim.plant.mujoco_engine.bodies import SpecBodies, placed, refusal
from rtsim.plant.mujoco_engine.files import MountedFile, base_spec
from rtsim.plant.mujoco_engine.joint_map import MappedJoint
from rtsim.plant.mujoco_engine.library import check_library
from rtsim.plant.mujoco_engine.rubbing import rubbing_warnings
from rtsim.plant.mujoco_engine.shapes import CompiledShapes, SpecShapes
from rtsim.plant.penalty.contact_shapes import ContactLinks
from rtsim.plant.penalty.end_stops import stopped_axes
from rtsim.plant.tables import JointSettings, PlantTables

HEAVY = 1e10
"""The armature of an axis whose motion is given. No load moves it, and its effort alone sets its acceleration."""
_DISABLED_GROUP = 30
_SAME = 1e-12
"""A start that is this near to a file's own is the file's, to the last bit."""
_FAR = 1e6
"""m. No shape is further than this from the ground."""


class EngineModel:
    """A plant as MuJoCo has it, with the ids of its parts. `mechanism.start` is brought into line with it.

    A mimic has no coordinate in rtsim and has one in MuJoCo. `tree` has one too, so that sensors see where it is.
    """

    def __init__(
        self,
        scene: Scene,
        tables: PlantTables,
        mechanism: Mechanism,
        links: ContactLinks | None,
        files: list[MountedFile],
        actuators: Collection[str],
        step: float,
    ) -> None:
        self.warnings = check_library(tables.plant.place("engine"))
        self._tables, self._mechanism, self._files = tables, mechanism, files
        self.followers = [name for name in mechanism.tree.coordinates if scene.joints[name].mimic]
        unbound = Scene(
            replace(frame, joint=replace(frame.joint, mimic=None))
            if frame.joint and frame.joint.name in self.followers
            else frame
            for frame in scene.frames.values()
        )
        self.tree = Tree(unbound, mechanism.tunable)
        self.prescribed = [dof for dof, own in self.own_dofs() if own in mechanism.prescribed]
        """The elements of `tree`'s v whose motion is given."""
        self.warnings += [*inertia_warnings(self.tree), *mechanism.start.warnings, *mechanism.stops.warnings]

        # Describe it.
        spec = base_spec(files)
        spec.option.timestep, spec.option.gravity = step, tables.plant.gravity
        bodies = SpecBodies(spec, self.tree, tables, files, step)
        for name in self.followers:
            bodies.add_mimic(name, scene.leader(name).joint)
        bodies.add_loops(mechanism)
        self._choose_stops(bodies)
        shapes = links and SpecShapes(bodies, links, self.tree, tables, step)
        if not shapes:
            spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        self._choose_options(spec)
        self._refuse_disabled(bodies)

        # Compile it, and note where everything went.
        self.model = model = self._compile(spec)
        self.bodies = {name: int(body.id) for name, body in bodies.bodies.items()}
        self.anchors = bodies.anchors
        self.joints = list(self._mapped(bodies))
        self.shapes = shapes.compiled(model) if shapes else CompiledShapes()
        self.meshes: list[Path] = sorted(shapes.meshes) if shapes else []
        self.warnings += shapes.warnings if shapes else []
        self.tunable_bodies = {name: int(body.id) for name, body in bodies.tunable.items()}
        self.tunable_dofs = {name: self._dofs(self.tree.coordinates[name].v) for name in mechanism.tunable_joints}
        self.has_loops = bool(
            np.isin(model.eq_type, (int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD))).any()
        )
        self.actuators = self._named("actuator", lambda file: file.mjcf.actuators)
        self.sensors = self._named("sensor", lambda file: file.mjcf.sensors)
        self.sensor_forms = {
            file.prefix + name: sensor_form(file.mjcf, index)
            for file in files
            for index, name in enumerate(file.mjcf.sensors)
        }
        for name in self.actuators.keys() - actuators:
            model.actuator_group[self.actuators.pop(name)] = _DISABLED_GROUP
            model.opt.disableactuator |= 1 << _DISABLED_GROUP
        bodies.complete(model, mechanism)
        if bodies.changes_inertias:
            mujoco.mj_setConst(model, mujoco.MjData(model))
        self._hold_prescribed()

        self.data = mujoco.MjData(model)
        """At the start."""
        self._start()
        self.ground_height = self._floor_height()
        if shapes and shapes.ground:
            self._stand_on_ground(shapes.ground.id)
        self._share_start()
        self.warnings += rubbing_warnings(model, self.data, self.shapes.link_of, tables.plant.place("description"))

    def own_dofs(self) -> Iterator[tuple[int, int]]:
        """Each element of `tree`'s v that is not a mimic's, with its place in the plant's own v."""
        own = self._mechanism.tree
        for name in own.joint_names:
            yield from zip(self.tree.coordinates[name].v, own.coordinates[name].v, strict=True)

    def expanded(self, q: Vector, v: Vector) -> tuple[Vector, Vector]:
        """The plant's q and v as those of `tree`, with each mimic just where its leader puts it."""
        all_q, all_v = zeros(self.tree.nq), zeros(self.tree.nv)
        for name, at in self.tree.coordinates.items():
            own = self._mechanism.tree.coordinates[name]
            all_q[at.q.start : at.q.stop] = [own.multiplier * q[i] + own.offset for i in own.q]
            all_v[at.v.start : at.v.stop] = [own.multiplier * v[i] for i in own.v]
        return all_q, all_v

    def reduced(self, qpos: Vector, qvel: Vector) -> tuple[Vector, Vector]:
        """The plant's q and v, from MuJoCo's."""
        own, q, v = self._mechanism.tree, list[Any](), list[Any]()
        parts: dict[str, list[MappedJoint]] = {}
        for joint in self.joints:
            parts.setdefault(joint.name, []).append(joint)
        for joint in (joint for name in own.joint_names for joint in parts[name]):
            q += joint.to_q(qpos[joint.qpos])
            v += joint.to_rtsim(qpos[joint.qpos], qvel[joint.qvel])
        return q, v

    def _choose_stops(self, bodies: SpecBodies) -> None:
        """Limit the joints that have rigid end stops. Soft ones are springs of rtsim's own."""
        stopped = stopped_axes(self._mechanism.tree, self._tables)
        own = dict(self.own_dofs())
        for name, parts in bodies.joints.items():
            settings = self._tables.joint.get(name) or JointSettings()
            soft = settings.given("stop_stiffness") or settings.given("stop_damping")
            wanted = self._tables.plant.joint_stops if settings.stops is None else settings.stops
            from_file = self.tree.scene.child(name).name in bodies.file_of
            for part, body in zip(parts, (body for body in self.tree.bodies if body.name == name), strict=True):
                if soft or not wanted or body.v in self.prescribed:
                    part.element.limited = mujoco.mjtLimited.mjLIMITED_FALSE
                elif own.get(body.v) in stopped and (settings.given("limits") or not from_file):
                    part.element.limited, part.element.range = mujoco.mjtLimited.mjLIMITED_TRUE, (-1, 1)

    def _choose_options(self, spec: Any) -> None:
        option = spec.option
        option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)  # the plant's is then zero, unless it is given
        if option.enableflags & (sleep := int(mujoco.mjtEnableBit.mjENBL_SLEEP)):
            option.enableflags &= ~sleep
            message = "the file's sleep flag is turned off, since a checkpoint cannot hold what is asleep; leave it out"
            self.warnings.append(Problem(message, self._files[0].settings.place("description")))

    def _refuse_disabled(self, bodies: SpecBodies) -> None:
        """Refuse what the rig adds, where the file whose options hold has turned off all of that kind."""
        tables, scene = self._tables, self.tree.scene
        added = [scene.joints[name] for name in bodies.joints if scene.child(name).name not in bodies.file_of]

        def uses(key: str, used_by_added: Iterable[Any]) -> bool:
            return any(joint.given(key) for joint in tables.joint.values()) or any(used_by_added)

        needs = {
            "contact": bool(tables.contact),
            "equality": bool(self.followers or tables.loop),
            "limit": tables.plant.joint_stops and uses("limits", (np.isfinite(joint.upper) for joint in added)),
            "frictionloss": uses("friction", (joint.friction for joint in added)),
            "damper": uses("damping", (joint.damping for joint in added)),
        }
        for file, flag in product(self._files[:1], (flag for flag, needed in needs.items() if needed)):
            if file.mjcf.disabled(flag) or (flag != "damper" and file.mjcf.disabled("constraint")):
                what = f"a {flag} that the rig adds, where the file's <flag> disables all of them,"
                raise refusal(what, "enable them in the file", file.settings.place("description"))

    def _compile(self, spec: Any) -> Any:
        place = self._tables.plant.place("engine")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                model = spec.compile()
            except (ValueError, MemoryError, mujoco.FatalError) as error:
                raise refusal(f"this plant ({' '.join(str(error).split())})", "change that", place) from None
        known = " ".join(warning.message for file in self._files for warning in file.mjcf.warnings)
        texts = dict.fromkeys(str(warning.message) for warning in caught)
        self.warnings += [Problem(f"MuJoCo warns: {text}", place) for text in texts if text not in known]
        return model

    def _mapped(self, bodies: SpecBodies) -> Iterator[MappedJoint]:
        parts = {name: iter(joints) for name, joints in bodies.joints.items()}
        for body in self.tree.bodies[1:]:
            part, nq, nv = next(parts[body.name]), body.joint.nq, len(body.axes)
            number = int(part.element.id)
            qpos, qvel = int(self.model.jnt_qposadr[number]), int(self.model.jnt_dofadr[number])
            q, v = slice(body.q, body.q + nq), slice(body.v, body.v + nv)
            yield MappedJoint(body.name, number, q, v, slice(qpos, qpos + nq), slice(qvel, qvel + nv), part.mount)

    def _dofs(self, elements: Collection[int]) -> list[int]:
        """MuJoCo's numbers for elements of `tree`'s v."""
        dofs = [dof for joint in self.joints for dof in range(joint.qvel.start, joint.qvel.stop)]
        return [dofs[element] for element in elements]

    def _named(self, kind: str, names_of: Any) -> dict[str, int]:
        find = getattr(self.model, kind)
        return {file.prefix + name: find(file.scope + name).id for file in self._files for name in names_of(file)}

    def _hold_prescribed(self) -> None:
        """This comes after `mj_setConst`, so that contacts stay as soft as for a free axis."""
        for joint in self.joints:
            if joint.is_free and 0 < len({*range(joint.v.start, joint.v.start + 3)} & {*self.prescribed}) < 3:
                place = self._tables.joint[joint.name].place("prescribed")
                raise refusal("prescribing some of a free joint's slides", "prescribe all three or none", place)
        dofs = self._dofs(self.prescribed)
        inertia = self.model.dof_M0.sum()
        self.model.dof_armature[dofs] += HEAVY
        self.model.dof_M0[dofs] += HEAVY
        if dofs:  # The solver's tolerance is relative to the inertia, and it would stop before it began.
            self.model.opt.tolerance *= inertia / self.model.dof_M0.sum()
        locked = [dof for dof, own in self.own_dofs() if own in self._mechanism.locked]
        self.model.dof_frictionloss[self._dofs(locked)] = 0.0

    def _start(self) -> None:
        """Put the plant's start into `data`, with what the files' keyframes say besides."""
        data, model, start = self.data, self.model, self._mechanism.start
        q, v = self.expanded(start.q, start.v)
        for joint in self.joints:
            data.qpos[joint.qpos] = qpos = joint.to_qpos(q[joint.q])
            data.qvel[joint.qvel] = joint.to_mujoco(qpos, v[joint.v])
        for file in self._files:
            own = file.start
            for name in file.mjcf.joints:
                settings = self._tables.joint.get(file.prefix + name) or JointSettings()
                if file.prefix + name in self.followers:
                    continue
                ours, theirs = data.joint(file.scope + name), own.joint(name)
                # rtsim would start a joint inside its limits, which MuJoCo does not.
                unplaced = len(ours.qpos) == 1 and not (
                    settings.given("position") or settings.prescribed or self._tables.loop
                )
                if unplaced or np.allclose(ours.qpos, theirs.qpos, 0, _SAME):
                    ours.qpos = theirs.qpos
                if np.allclose(ours.qvel, theirs.qvel, 0, _SAME):
                    ours.qvel = theirs.qvel
            for number, name in enumerate(file.mjcf.actuators):
                count, first = file.mjcf.model.actuator_actnum[number], file.mjcf.model.actuator_actadr[number]
                at = model.actuator(file.scope + name).actadr[0]
                data.act[at : at + count] = own.act[first : first + count]
            for body, mocap in file.mocap_bodies.items():
                at = model.body_mocapid[self.bodies[body]]
                moved = placed(self.tree.anchors[body][1]).values()
                data.mocap_pos[at], data.mocap_quat[at] = (
                    moved if file.scope else (own.mocap_pos[mocap], own.mocap_quat[mocap])
                )

    def _floor_height(self) -> float | None:
        for file in self._files:
            floor, X_WF = floor_of(file.mjcf), self.tree.anchors[file.parent][1] @ file.pose
            if floor is not None and X_WF.rotation[2, 2] == 1.0:
                return float(X_WF.apply(file.mjcf.model.geom_pos[floor])[2])
        return None

    def _stand_on_ground(self, ground: int) -> None:
        """Raise each floating base that was given no position out of the ground, and warn of what is still in it."""
        model, data, own = self.model, self.data, dict(self.own_dofs())
        mujoco.mj_kinematics(model, data)
        normal = data.geom_xmat[ground, 2::3]
        self.ground_height = float(data.geom_xpos[ground, 2]) if normal[2] == 1.0 else None
        moving = [geom for geom, link in self.shapes.link_of.items() if link in self.shapes.centers]
        depths = -np.array([mujoco.mj_geomDistance(model, data, ground, geom, _FAR, None) for geom in moving])
        for joint in self.joints:
            if joint.is_free and own[joint.v.start] not in self._mechanism.start.placed:
                carried = model.body_rootid[model.geom_bodyid[moving]] == model.jnt_bodyid[joint.id]
                lift = depths[carried].max(initial=0.0)
                data.qpos[joint.qpos][:3] += lift * normal
                depths[carried] -= lift
        links = (self.shapes.link_of[geom] for geom in moving)
        self.warnings += buried_warnings(zip(links, depths, strict=True), self._tables.place("contact"))

    def _share_start(self) -> None:
        start = self._mechanism.start
        start.q, start.v = self.reduced(self.data.qpos.tolist(), self.data.qvel.tolist())
