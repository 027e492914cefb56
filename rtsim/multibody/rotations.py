"""Rotations, for floats and traced values alike. Quaternions are x, y, z, w; R_AB turns B's components into A's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import array
from numpy.typing import NDArray

Array = NDArray[Any]


def skew(v: Any) -> Array:
    """The matrix of the cross product with `v`."""
    return array([[0.0, -v[2], v[1]], [v[2], 0.0, -v[0]], [-v[1], v[0], 0.0]])


def rotation_about(axis: Any, angle: Any) -> Array:
    """A right-handed turn about a unit axis."""
    along = np.outer(axis, axis)
    turn: Array = along + (np.eye(3) - along) * np.cos(angle) + skew(axis) * np.sin(angle)
    return turn


def rotation_from_rpy(rpy: Any) -> Array:
    """Rz(yaw) Ry(pitch) Rx(roll), as in URDF."""
    roll, pitch, yaw = (rotation_about(axis, angle) for axis, angle in zip(np.eye(3), rpy, strict=True))
    turn: Array = yaw @ pitch @ roll
    return turn


def rpy_from_rotation(R: Any) -> Array:
    """The inverse of `rotation_from_rpy`. Roll is what yaw leaves, so a pitch of 90 degrees is no trouble."""
    yaw = np.arctan2(R[1][0], R[0][0])
    c, s = np.cos(yaw), np.sin(yaw)
    pitch = np.arctan2(-R[2][0], c * R[0][0] + s * R[1][0])
    return array([np.arctan2(s * R[0][2] - c * R[1][2], c * R[1][1] - s * R[0][1]), pitch, yaw])


def rotation_from_quaternion(quaternion: Any) -> Array:
    """The rotation of a quaternion of any length but zero, such as an integrator's trial state."""
    x, y, z, w = quaternion
    scale = 2.0 / (x * x + y * y + z * z + w * w)
    xs, ys, zs = x * scale, y * scale, z * scale
    return array(
        [
            [1.0 - (y * ys + z * zs), x * ys - w * zs, x * zs + w * ys],
            [x * ys + w * zs, 1.0 - (x * xs + z * zs), y * zs - w * xs],
            [x * zs - w * ys, y * zs + w * xs, 1.0 - (x * xs + y * ys)],
        ]
    )


def quaternion_from_rotation(R: Any) -> Array:
    """The unit quaternion with w >= 0."""
    # Row i is the quaternion times four times its element i. The row with the largest diagonal is the most exact.
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = R
    rows = [
        [1.0 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
        [xy + yx, 1.0 - xx + yy - zz, yz + zy, xz - zx],
        [xz + zx, yz + zy, 1.0 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1.0 + xx + yy + zz],
    ]
    best, largest = array(rows[3]), rows[3][3]
    for i in range(3):
        best = np.where(rows[i][i] > largest, array(rows[i]), best)
        largest = np.maximum(largest, rows[i][i])
    unit: Array = best * (np.where(best[3] < 0.0, -0.5, 0.5) / np.sqrt(largest))
    return unit


def quaternion_from_rotation_vector(turn: Any) -> Array:
    """A turn about this vector, by its length."""
    angle = np.sqrt(turn @ turn + 1e-300)  # never zero, so that no turn needs no branch
    return array([*(turn * (np.sin(angle / 2) / angle)), np.cos(angle / 2)])


def quaternion_product(a: Any, b: Any) -> Array:
    """q_AC from q_AB and q_BC."""
    ax, ay, az, aw = a
    bx, by, bz, bw = b
    return array(
        [
            aw * bx + ax * bw + ay * bz - az * by,
            aw * by - ax * bz + ay * bw + az * bx,
            aw * bz + ax * by - ay * bx + az * bw,
            aw * bw - ax * bx - ay * by - az * bz,
        ]
    )


def axes_around(z: Any) -> Array:
    """A rotation whose third column is the constant unit vector `z`; the identity for z itself."""
    start = np.eye(3)[0 if abs(z[0]) < 0.9 else 1]
    x = start - np.dot(start, z) * np.asarray(z)
    x /= np.linalg.norm(x)
    return np.column_stack([x, np.cross(z, x), z])
