"""Kernels for attitudes, as tuples. Quaternions are x, y, z, w; Euler angles turn about z, then y, then x."""

from __future__ import annotations

import math

from rtsim.devices.codec import Floats
from rtsim.native.kernel import kernel

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

_HALF_ROOT = math.sqrt(0.5)


@kernel
def load(q: Floats) -> Quaternion:
    return q[0], q[1], q[2], q[3]


@kernel
def store(target: Floats, q: Quaternion) -> None:
    """Store a quaternion at unit length. One of no length becomes NaN, which `sampled` refuses."""
    length = math.sqrt(q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3])
    for k in range(4):
        target[k] = q[k] / length


@kernel
def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    return (
        a[3] * b[0] + a[0] * b[3] + a[1] * b[2] - a[2] * b[1],
        a[3] * b[1] - a[0] * b[2] + a[1] * b[3] + a[2] * b[0],
        a[3] * b[2] + a[0] * b[1] - a[1] * b[0] + a[2] * b[3],
        a[3] * b[3] - a[0] * b[0] - a[1] * b[1] - a[2] * b[2],
    )


@kernel
def rotate(q: Quaternion, v: Vector) -> Vector:
    turned = multiply(multiply(q, (v[0], v[1], v[2], 0.0)), (-q[0], -q[1], -q[2], q[3]))
    return turned[0], turned[1], turned[2]


@kernel
def swap_ned(q: Quaternion) -> Quaternion:
    """Forward-left-up axes in east-north-up become forward-right-down axes in north-east-down, and back.

    A vector in the sensor's axes goes the same way by changing the signs of y and z.
    """
    return (
        (q[0] + q[1]) * _HALF_ROOT,
        (q[0] - q[1]) * _HALF_ROOT,
        (q[3] - q[2]) * _HALF_ROOT,
        (q[3] + q[2]) * _HALF_ROOT,
    )


@kernel
def from_euler(roll: float, pitch: float, yaw: float) -> Quaternion:
    about_z = (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
    about_y = (0.0, math.sin(pitch / 2), 0.0, math.cos(pitch / 2))
    return multiply(multiply(about_z, about_y), (math.sin(roll / 2), 0.0, 0.0, math.cos(roll / 2)))


@kernel
def to_euler(q: Quaternion) -> Vector:
    """Roll, pitch and yaw. Pointing straight up or down, roll is 0."""
    x, y, z, w = q
    sine = 2 * (w * y - z * x)
    if abs(sine) > 1 - 1e-12:
        return 0.0, math.copysign(math.pi / 2, sine), math.atan2(2 * (w * z - x * y), 1 - 2 * (x * x + z * z))
    roll = math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    return roll, math.asin(sine), math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
