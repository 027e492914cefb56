"""Where contact shapes are and how they move, in the world's axes. An arm starts at the origin of a shape's body."""

from __future__ import annotations

from rtsim.compiler.graph import unshared
from rtsim.multibody.kinematics import Kinematics
from rtsim.multibody.spatial import Vector, cross, times, zeros
from rtsim.plant.penalty.contact_shapes import ContactSphere, Solid


def center_of(state: Kinematics, probe: ContactSphere, branch: int = 0) -> tuple[int, Vector]:
    """A probe's body, and the arm to its centre. With a `branch` of its own, it is computed only where it is used."""
    body, X_BF = state.tree.anchors[probe.link]
    R_WB = [[unshared(element, branch) if branch else element for element in row] for row in state.poses[body][1]]
    return body, times(R_WB, X_BF.apply(probe.center).tolist())


def pose_of(state: Kinematics, solid: Solid) -> tuple[int, Vector, list[Vector]]:
    """A solid's body, the arm to its centre, and its three axes."""
    body, X_BF = state.tree.anchors[solid.link]
    X_BS = X_BF @ solid.geometry.pose
    center, *axes = (state.to_world(body, vector) for vector in [X_BS.translation.tolist(), *X_BS.rotation.T.tolist()])
    return body, center, axes


def velocity_at(state: Kinematics, body: int, arm: Vector) -> Vector:
    """The velocity of a point of a body."""
    return cross(state.angular_velocity(body), arm, state.linear_velocity(body, zeros(3)))
