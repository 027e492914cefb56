"""The flat things that probes rest on: the ground, and the top of a fixed box. A plane's contact is the cheapest."""

from __future__ import annotations

import numpy as np

from rtsim.multibody.kinematics import Kinematics
from rtsim.multibody.spatial import Scalar, Vector, add, dot, length, scale, subtract
from rtsim.multibody.tree import Tree
from rtsim.params.errors import ConfigError
from rtsim.plant.penalty.broad_phase import ROUNDING, BoundingBox
from rtsim.plant.penalty.contact_shapes import ContactSphere, Solid
from rtsim.plant.penalty.placing import center_of
from rtsim.plant.tables import ContactSettings

_UPRIGHT = 0.1
"""The sine of the tilt below which a rim's lowest point slides to its centre, where its feet take over."""


class Plane:
    """A fixed plane: its normal, two tangents and its height along the normal."""

    normal: Vector
    tangents: list[Vector]
    height: float

    def reach(self, state: Kinematics, probe: ContactSphere, branch: int = 0) -> tuple[Scalar, Vector]:
        """How deep a probe is below it, and the vector from the probe's body's origin to its lowest point."""
        body, center = center_of(state, probe, branch)
        down = scale(self.normal, -1.0)
        if probe.rim_axis is not None:
            axis = state.to_world(body, (state.tree.anchors[probe.link][1].rotation @ probe.rim_axis).tolist())
            down = subtract(down, scale(axis, dot(down, axis)))
            down = scale(down, 1.0 / np.maximum(length(down), _UPRIGHT))
        arm = add(center, scale(down, probe.radius))
        return self.height - dot(self.normal, state.poses[body][0]) - dot(self.normal, arm), arm

    def is_touched(self, state: Kinematics, probe: ContactSphere, branch: int) -> Scalar:
        """Whether a probe may be below it. Both sides are arranged so that each probe adds the fewest operations."""
        body, center = center_of(state, probe, branch)
        return dot(self.normal, center, -probe.radius) < self.height + ROUNDING - dot(self.normal, state.poses[body][0])


class Ground(Plane):
    """The ground plane."""

    def __init__(self, tree: Tree, settings: ContactSettings) -> None:
        self.frame = tree.scene.frame(settings.ground_frame, settings.place("ground_frame")).name
        body, X_WG = tree.anchors[self.frame]
        if body:
            raise ConfigError("the ground cannot move; name a frame that is fixed", settings.place("ground_frame"))
        *self.tangents, self.normal = X_WG.rotation.T.tolist()
        self.height = dot(self.normal, X_WG.translation.tolist(), settings.ground_height)


class TopFace(Plane):
    """The face of a fixed box that looks most nearly `up`."""

    def __init__(self, tree: Tree, box: Solid, up: Vector) -> None:
        X_WS = tree.anchors[box.link][1] @ box.geometry.pose
        self.tangents, self._half = X_WS.rotation.T.tolist(), scale(box.geometry.size, 0.5)
        axis = max(range(3), key=lambda i: abs(dot(self.tangents[i], up)))
        normal, self._half_height = self.tangents.pop(axis), self._half.pop(axis)
        self.normal, self._center = scale(normal, -1.0) if dot(normal, up) < 0 else normal, X_WS.translation.tolist()
        self.height = dot(self.normal, self._center, self._half_height)

    def is_nearest_to(self, state: Kinematics, box: BoundingBox) -> Scalar:
        """Whether all of a bounding box lies over this face, or is nearer to it than to any other."""
        if box.outer_radius >= min(self._half):
            return False
        depth, offset = self.height - box.lowest(state, self.normal), subtract(box.center(state), self._center)
        first, second = (
            half - box.outer_radius - abs(dot(tangent, offset))
            for tangent, half in zip(self.tangents, self._half, strict=True)
        )
        return np.maximum(depth, 0.0) + ROUNDING < np.minimum(np.minimum(first, second), self._half_height)
