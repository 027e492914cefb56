"""The broad phase: cheap tests on bounding boxes, which tell that shapes are too far apart to touch.

Work that only a touch needs is `guarded` by them, so that compiled code jumps over it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from rtsim.compiler import guarded, is_traced
from rtsim.multibody.distance import extents
from rtsim.multibody.kinematics import Kinematics
from rtsim.multibody.rotations import Array
from rtsim.multibody.scene import Pose
from rtsim.multibody.spatial import Matrix, Scalar, Shift, Vector, dot, scale, subtract
from rtsim.plant.penalty.contact_shapes import ContactShapes, ContactSphere, Solid

ROUNDING = 1e-9
"""m. Boxes count as this much larger, so that rounding cannot hide a touch."""
_FEW_PROBES = 2
"""A shape with more has a bounding box of its own. The other shapes of a link share one."""
_NESTED_LIMBS = 3
"""The most limbs within limbs that are tested, such as an upper body, an arm and a finger."""


@dataclass(frozen=True, eq=False)
class BoundingBox:
    """A box on a link that holds some shapes, with a skin of thickness `radius` around it."""

    link: str
    pose: Pose
    half: Vector
    radius: float = 0.0

    @classmethod
    def of_solid(cls, solid: Solid) -> BoundingBox:
        return cls(solid.link, solid.geometry.pose, scale(extents(solid.geometry), 0.5))

    @classmethod
    def of_probes(cls, probes: Sequence[ContactSphere]) -> BoundingBox:
        """The smaller of two boxes around probes of one link: along the first one's shape, or their principal axes."""
        own_axes = probes[0].geometry.pose.rotation if probes[0].geometry else np.eye(3)
        centers = np.array([probe.center for probe in probes])
        spread = centers - centers.mean(axis=0)
        own, principal = (cls._along(axes, probes) for axes in (own_axes, np.linalg.eigh(spread.T @ spread)[1]))
        return principal if sum(principal.half) < sum(own.half) - ROUNDING else own

    @classmethod
    def _along(cls, axes: Array, probes: Sequence[ContactSphere]) -> BoundingBox:
        radius = min(probe.radius for probe in probes)
        ends = np.array([p.center @ axes + side * (p.radius - radius) for p in probes for side in (-1, 1)])
        low, high = ends.min(axis=0), ends.max(axis=0)
        return cls(probes[0].link, Pose(axes @ (low + high) / 2, axes), ((high - low) / 2).tolist(), radius)

    @property
    def outer_radius(self) -> float:
        """That of the sphere around it."""
        return math.hypot(*self.half) + self.radius

    def center(self, state: Kinematics) -> Vector:
        body, X_BF = state.tree.anchors[self.link]
        return state.position(body, X_BF.apply(self.pose.translation).tolist())

    def lowest(self, state: Kinematics, up: Vector) -> Scalar:
        """The height of its lowest point."""
        return dot(up, self.center(state)) - self._reach(state, up)

    def overlaps(self, state: Kinematics, other: BoundingBox, margin: Scalar = 0.0) -> Vector:
        """Three conditions that all hold if two boxes are within `margin`. The first is the likeliest to fail.

        They are that the two overlap along each axis of the larger, from its thinnest to its longest.
        """
        small, large = sorted((self, other), key=lambda box: max(box.half))
        offset, axes = subtract(small.center(state), large.center(state)), large._axes(state)
        return [
            abs(dot(axes[i], offset)) - small._reach(state, axes[i])
            < margin + (large.half[i] + large.radius + ROUNDING)
            for i in np.argsort(large.half, kind="stable")
        ]

    def speed_limit(self, state: Kinematics, other: BoundingBox) -> Scalar:
        """A speed that no point of it exceeds, as seen from the other's body."""
        (a, X_BF), (b, _) = state.tree.anchors[self.link], state.tree.anchors[other.link]
        arm = float(np.linalg.norm(X_BF.apply(self.pose.translation)) + np.linalg.norm(self.half))
        other_arm = arm + _sum_of_sizes(subtract(state.poses[a][0], state.poses[b][0]))
        return sum(
            _sum_of_sizes(state.velocities[body][:3]) + lever * _sum_of_sizes(state.velocities[body][3:])
            for body, lever in ((a, arm), (b, other_arm))
        )

    def highest(self, state: Kinematics, up: Vector) -> Scalar:
        return dot(up, self.center(state)) + self._reach(state, up)

    def moves(self, state: Kinematics) -> bool:
        return bool(state.tree.anchors[self.link][0])

    def _axes(self, state: Kinematics) -> Matrix:
        body, X_BF = state.tree.anchors[self.link]
        return [state.to_world(body, axis) for axis in (X_BF.rotation @ self.pose.rotation).T.tolist()]

    def _reach(self, state: Kinematics, direction: Vector) -> Scalar:
        """How far it extends from its centre in a direction."""
        if not any(self.half):
            return self.radius
        return dot(self.half, [abs(dot(axis, direction)) for axis in self._axes(state)], self.radius)


class Ceiling:
    """Rules out moving boxes by their height alone: what is above all fixed things touches none of them.

    Heights take only one row of each rotation. A limb that cannot reach down so far, however it bends, needs none.
    """

    def __init__(self, state: Kinematics, up: Vector, height: float, boxes: Collection[BoundingBox]) -> None:
        self._state, self._up, self._height = state, up, height + ROUNDING
        self._reaches = reaches(state, boxes)

    def conditions(self, box: BoundingBox) -> Vector:
        """All of these hold if any of a box is below the ceiling: one for each limb that it is on, and then its own."""
        state, bodies = self._state, self._state.tree.bodies
        limbs: list[int] = []
        index = state.tree.anchors[box.link][0]
        while (parent := bodies[index].parent) > 0:
            if len(bodies[parent].children) > 1 and bodies[index].children:
                limbs.insert(0, index)
            index = parent
        heights = [dot(self._up, state.poses[limb][0]) - self._reaches[limb] for limb in limbs[:_NESTED_LIMBS]]
        return [height < self._height for height in (*heights, box.lowest(state, self._up))]


def reaches(state: Kinematics, boxes: Collection[BoundingBox]) -> Vector:
    """For each body, how far from its origin a box on it or beyond it can be, however the joints turn."""
    tree = state.tree
    found: Vector = [0.0] * len(tree.bodies)
    for box in boxes:
        body, X_BF = tree.anchors[box.link]
        found[body] = max(found[body], math.hypot(*X_BF.apply(box.pose.translation)) + box.outer_radius)
    for index in range(len(found) - 1, 0, -1):
        offsets = [step.offset for step in state.steps[index] if isinstance(step, Shift)]
        way = sum(_sum_of_sizes(offset) if is_traced(offset) else math.hypot(*offset) for offset in offsets)
        parent = tree.bodies[index].parent
        found[parent] = np.maximum(found[parent], found[index] + way)
    return found


class Groups:
    """A plant's contacts, in the groups that are ruled out together. A cluster is a shape's probes, or a link's."""

    def __init__(self, shapes: ContactShapes) -> None:
        probes = dict.fromkeys([*shapes.probes, *(probe for probe, _ in shapes.pairs)])
        counts, clusters = Counter((probe.link, probe.geometry) for probe in probes), defaultdict(list)
        for probe in probes:
            is_alone = counts[probe.link, probe.geometry] > _FEW_PROBES
            clusters[probe.link, probe.geometry if is_alone else None].append(probe)
        self.boxes: dict[ContactSphere | Solid, BoundingBox] = {}
        """The box around each solid, and around each probe's cluster."""
        for cluster in clusters.values():
            self.boxes |= dict.fromkeys(cluster, BoundingBox.of_probes(cluster))
        solids = {solid for _, solid in shapes.pairs}.union(*shapes.box_pairs)
        self.boxes |= {solid: BoundingBox.of_solid(solid) for solid in solids}

        self.on_ground: dict[BoundingBox, dict[int, ContactSphere]] = defaultdict(dict)
        self.on_solids: dict[tuple[BoundingBox, Solid], dict[int, ContactSphere]] = defaultdict(dict)
        """The probes of each cluster that meet the ground, and a solid, by the numbers of those contacts."""
        for number, probe in enumerate(shapes.probes):
            self.on_ground[self.boxes[probe]][number] = probe
        for number, (probe, solid) in enumerate(shapes.pairs):
            self.on_solids[self.boxes[probe], solid][number] = probe


def zero_unless(vector: Vector, *conditions: Scalar) -> Vector:
    """A vector that is computed only where all the conditions hold."""
    return [guarded(element, 0.0, *conditions) for element in vector]


def _sum_of_sizes(vector: Vector) -> Scalar:
    """At least the length of a vector, and cheaper."""
    return sum(abs(element) for element in vector)
