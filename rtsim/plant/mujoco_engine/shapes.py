"""Adds a scene's collision shapes and its ground to an MjSpec, and says who meets whom, as on the traced engine."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rtsim.formats.mesh import load_mesh
from rtsim.formats.mjcf.shapes import collides
from rtsim.multibody.parts import IDENTITY, Geometry, Pose
from rtsim.multibody.rotations import Array
from rtsim.multibody.scene import WORLD, Scene
from rtsim.multibody.tree import Tree
from rtsim.params.errors import Problem, located
from rtsim.plant.mujoco_engine.bodies import PLAIN, SpecBodies, placed, refusal, settling
from rtsim.plant.mujoco_engine.files import MountedFile
from rtsim.plant.penalty.contact_shapes import ContactLinks, mesh_points, shapes_of
from rtsim.plant.penalty.planes import Ground
from rtsim.plant.scene import own_frictions
from rtsim.plant.tables import ContactSettings, PlantTables

_GEOM = mujoco.mjtGeom
_IMPEDANCE = (0.99, 0.999, 0.001, 0.5, 2.0)
"""Harder than MuJoCo's default of 0.9 to 0.95: a grasp of 70 times a thing's weight presses in by about 0.1 mm."""
_POINT_RADIUS = 1e-5
_THINNEST = 1e-4
"""m. MuJoCo refuses a shape with no volume."""
_CONE_SIDES = 48
_CONVEX = 0.9
"""A fixed mesh that fills less of its hull than this draws a warning."""
_EVERY_BIT, _MOST_ROBOTS = 2**31 - 1, 24
"""Each robot takes one bit of MuJoCo's collision masks, from the top. Files use the low ones."""


@dataclass
class CompiledShapes:
    """How the geoms of a compiled model belong to the scene's links."""

    links: list[str] = field(default_factory=list)
    """Those that can make contact, fixed ones too."""
    link_of: dict[int, str] = field(default_factory=dict)
    corners: dict[str, Array] = field(default_factory=dict)
    """The frames at the corners of boxes, each with its place on its link."""
    corners_of: dict[int, range] = field(default_factory=dict)
    centers: dict[str, Array] = field(default_factory=dict)
    """The middle of the geoms of each link that moves."""


def contact_links(scene: Scene, tables: PlantTables, files: list[MountedFile]) -> ContactLinks | None:
    """Which of the shapes that no MJCF file gave make contact. The scene gains the frames of their corners."""
    if tables.contact is False or not (tables.contact or files):
        return None
    from_files = {name: len(frame.geometries) for file in files for name, frame in file.frames.items()}
    rest = Scene(
        replace(frame, geometries=frame.geometries[from_files[name] :], inertia=None) if name in from_files else frame
        for name, frame in scene.frames.items()
    )
    rest.allowed_collisions = scene.allowed_collisions
    links = ContactLinks(rest, tables.contact or ContactSettings())
    scene.extend(frame for name, frame in rest.frames.items() if name not in scene.frames)
    return links


class SpecShapes:
    """The geoms that the rig adds to an MjSpec, and its changes to those of files."""

    def __init__(self, bodies: SpecBodies, links: ContactLinks, tree: Tree, tables: PlantTables, step: float) -> None:
        self._spec, self._bodies, self._links, self._tree = bodies.spec, bodies, links, tree
        self._settings = settings = tables.contact or ContactSettings(ground=False)
        self._solref, self._frictions = settling(step), own_frictions(tree.scene, tables)
        self.meshes = set(links.meshes)
        unused = 'has no effect with engine = "mujoco", whose contacts are not springs; leave it out'
        self.warnings = [
            Problem(unused, settings.place(key)) for key in ("stiffness", "damping") if settings.given(key)
        ]
        self._added: list[tuple[Any, str, Geometry | None]] = []
        self._of_files = [geom for geom in self._spec.geoms if geom.contype or geom.conaffinity]
        self._own_priority = 1 + max((geom.priority for geom in self._of_files), default=0)
        """A body's own friction beats that of whatever has none."""
        moves_ground = settings.given("ground_frame") or settings.given("ground_height")
        self._change_those_of_files(keeps_floor=not tables.contact or (settings.ground and not moves_ground))
        points = {tree.scene.frame(name).name for name in settings.points}
        for probe in links.probes:
            if not probe.geometry and (probe.link in points or probe.link not in bodies.file_of):
                self._add(probe.link, None)
        for link in links.links:
            for geometry in shapes_of(links.scene.frames[link]):
                self._add(link, geometry)
        for solid in links.fixed:
            if solid.geometry.shape != "grid":
                self._add(solid.link, solid.geometry)
        self._filter()
        self.ground = self._add_ground()
        """The geom of the ground, if the rig adds one."""

    def compiled(self, model: Any) -> CompiledShapes:
        shapes, frames = CompiledShapes(), {body.id: name for name, body in self._bodies.bodies.items()}
        for geom in (geom for geom in range(model.ngeom) if collides(model, geom)):
            body = model.geom_bodyid[geom]
            while body not in frames:  # the file has fused it with its parent
                body = model.body_parentid[body]
            if body:
                shapes.link_of[geom] = frames[body]
        shapes.links = list(dict.fromkeys(shapes.link_of.values()))
        for link in (link for link in shapes.links if self._links.moves[link]):
            shapes.centers[link] = model.geom_pos[[geom for geom, own in shapes.link_of.items() if own == link]].mean(0)
        for geom, link, geometry in self._added:
            first = len(shapes.corners)
            for probe in self._links.probes:
                if geometry and probe.frame and probe.geometry is geometry and probe.link == link:
                    shapes.corners[probe.frame] = probe.center
            shapes.corners_of[geom.id] = range(first, len(shapes.corners))
        return shapes

    def _change_those_of_files(self, keeps_floor: bool) -> None:
        settings, frames = self._settings, {body.name: name for name, body in self._bodies.bodies.items()}
        only_some = settings.bodies or settings.points
        for geom in self._of_files:
            link = frames.get(geom.parent.name, WORLD)
            if link in self._frictions:
                geom.friction[0], geom.priority = self._frictions[link], self._own_priority
            elif settings.given("friction"):
                geom.friction[0] = settings.friction
            left_out = only_some and self._links.moves[link] and link not in self._links.links
            if left_out or (geom.type == _GEOM.mjGEOM_PLANE and not keeps_floor):
                geom.contype = geom.conaffinity = 0

    def _add(self, link: str, geometry: Geometry | None) -> None:
        """Add a shape to a link, or else a point at its origin."""
        form = self._form(link, geometry) if geometry else {"size": (_POINT_RADIUS, 0, 0)}
        geom = self._new_geom(self._bodies.body(link), link, geometry.pose if geometry else IDENTITY, form)
        self._added.append((geom, link, geometry))

    def _new_geom(self, body: Any, link: str, pose: Pose, form: dict[str, Any]) -> Any:
        geom = body.add_geom(PLAIN.default, name=self._bodies.new_name(), mass=0, **placed(pose), **form)
        geom.solref, geom.solimp, geom.conaffinity = self._solref, _IMPEDANCE, _EVERY_BIT
        geom.friction[0] = self._frictions.get(link, self._settings.friction)
        geom.priority = self._own_priority if link in self._frictions else 0
        return geom

    def _form(self, link: str, geometry: Geometry) -> dict[str, Any]:
        shape, size = geometry.shape, np.maximum(geometry.size, _THINNEST)
        if shape == "box":
            return {"type": _GEOM.mjGEOM_BOX, "size": size / 2}
        if shape == "sphere":
            return {"type": _GEOM.mjGEOM_SPHERE, "size": (size[0], 0, 0)}
        if shape in ("capsule", "cylinder"):
            return {"type": getattr(_GEOM, f"mjGEOM_{shape.upper()}"), "size": (size[0], size[1] / 2, 0)}
        if shape == "cone":
            angles = np.linspace(0, math.tau, _CONE_SIDES, endpoint=False)
            ends = zip(geometry.size[:2], (-size[2] / 2, size[2] / 2), strict=True)
            points = np.array([(r * math.cos(a), r * math.sin(a), z) for r, z in ends for a in angles])
        else:
            points = self._mesh_points(link, geometry)
        centered = points - points.mean(axis=0)
        for axis in np.linalg.svd(centered, full_matrices=len(points) < 3)[2]:
            if np.ptp(centered @ axis) < _THINNEST:
                points = np.concatenate([points, points - _THINNEST * axis])
        mesh = self._spec.add_mesh(PLAIN.default, name=self._bodies.new_name())
        mesh.uservert, mesh.inertia = np.unique(points, axis=0).ravel(), mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        return {"type": _GEOM.mjGEOM_MESH, "meshname": mesh.name}

    def _mesh_points(self, link: str, geometry: Geometry) -> Array:
        assert geometry.mesh
        self.meshes.add(Path(geometry.mesh))
        as_what = self._settings.meshes if self._settings.given("meshes") else "hull"
        if not (self._links.moves[link] or self._settings.given("meshes") or self._is_of_robot(link)):
            with located(geometry.place):
                filled = load_mesh(geometry.mesh, geometry.size).share_of_hull()
            if filled < _CONVEX:
                message = (
                    f'the mesh of "{link}" is hollow or dented, and collides as its convex hull; split it into convex '
                    'parts, or give contact.meshes = "hull" to accept that'
                )
                self.warnings.append(Problem(message, geometry.place))
        return mesh_points(geometry, as_what)

    def _is_of_robot(self, link: str) -> bool:
        roots = self._links.roots
        return any(roots[other] == roots[link] for other in self._links.links)

    def _filter(self) -> None:
        """Let the links of one robot pass through each other, but for those in `pairs`."""
        roots, rigid_bodies = self._links.roots, dict[str, set[int]]()
        for _, link, _ in self._added:
            rigid_bodies.setdefault(roots[link], set()).add(self._tree.anchors[link][0])
        robots = [root for root, bodies in rigid_bodies.items() if len(bodies) > 1]
        if len(robots) > _MOST_ROBOTS:
            what = f"contact among more than {_MOST_ROBOTS} robots"
            raise refusal(what, "name fewer links in bodies", self._settings.place())
        bits = {root: 1 << (30 - number) for number, root in enumerate(robots)}
        for geom, link, _ in self._added:
            if bit := bits.get(roots[link]):
                geom.contype, geom.conaffinity = bit, _EVERY_BIT & ~bit
        for geom in self._of_files:
            geom.conaffinity |= sum(bits.values()) if geom.conaffinity else 0
        bodies = self._bodies.bodies
        for a, b in sorted(sorted(pair) for pair in self._links.allowed if len(pair) == 2 and pair <= bodies.keys()):
            self._spec.add_exclude(bodyname1=bodies[a].name, bodyname2=bodies[b].name)
        for a, b in sorted(sorted(pair) for pair in self._links.listed if len(pair) == 2):
            if self._tree.anchors[a][0] != self._tree.anchors[b][0]:
                for first, second in product(self._geoms_of(a), self._geoms_of(b)):
                    self._add_pair(first, second)

    def _geoms_of(self, link: str) -> Iterator[Any]:
        body = self._bodies.bodies.get(link)
        return (geom for geom in (body.geoms if body else ()) if geom.contype or geom.conaffinity)

    def _add_pair(self, *geoms: Any) -> None:
        for geom in geoms:
            geom.name = geom.name or self._bodies.new_name()
        _, friction = max((geom.priority, geom.friction[0]) for geom in geoms)
        pair = self._spec.add_pair(PLAIN.default, geomname1=geoms[0].name, geomname2=geoms[1].name)
        pair.friction[:2], pair.solref, pair.solimp = friction, self._solref, _IMPEDANCE

    def _add_ground(self) -> Any:
        """A file's own floor is the ground, unless the rig says where that is."""
        floors = (geom for geom in self._of_files if geom.type in (_GEOM.mjGEOM_PLANE, _GEOM.mjGEOM_HFIELD))
        if not self._settings.ground or any(geom.contype or geom.conaffinity for geom in floors):
            return None
        ground, frame = Ground(self._tree, self._settings), self._tree.scene.frame(self._settings.ground_frame).name
        pose = Pose(ground.height * np.array(ground.normal), np.array([*ground.tangents, ground.normal]).T)
        return self._new_geom(self._spec.worldbody, frame, pose, {"type": _GEOM.mjGEOM_PLANE, "size": (0, 0, 1)})
