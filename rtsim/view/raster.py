"""Draws triangles with a depth buffer, on the processor."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from rtsim.native.kernel import kernel
from rtsim.telemetry.rows import Floats, Integers


@kernel
def fill_triangles(
    image: NDArray[np.uint8], depth: NDArray[np.float32], points: Floats, faces: Integers, colors: NDArray[np.uint8]
) -> None:
    """`points` are x and y in pixels, then a depth that is less for what is nearer. `colors` has a row a face."""
    height, width = depth.shape
    for face in range(len(faces)):
        a, b, c = points[faces[face, 0]], points[faces[face, 1]], points[faces[face, 2]]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        if not 0 < abs(area) < 1e30:
            continue
        top, bottom = max(min(a[1], b[1], c[1]), 0.0), min(max(a[1], b[1], c[1]), height - 1.0)
        # The weights of corners b and c are linear in the pixel's place.
        bx, by, cx, cy = (c[1] - a[1]) / area, (a[0] - c[0]) / area, (a[1] - b[1]) / area, (b[0] - a[0]) / area
        for y in range(math.ceil(min(top, height)), math.floor(max(bottom, -1.0)) + 1):
            b0, c0 = by * (y - a[1]) - bx * a[0], cy * (y - a[1]) - cx * a[0]
            left, right = 0.0, width - 1.0
            for slope, start in ((bx, b0), (cx, c0), (-bx - cx, 1.0 - b0 - c0)):
                if slope > 0:
                    left = max(left, -start / slope - 1e-6)
                elif slope < 0:
                    right = min(right, -start / slope + 1e-6)
            if left > right:
                continue
            for x in range(math.ceil(left), math.floor(right) + 1):
                z = a[2] + (b0 + bx * x) * (b[2] - a[2]) + (c0 + cx * x) * (c[2] - a[2])
                if z < depth[y, x]:
                    depth[y, x] = z
                    for channel in range(3):
                        image[y, x, channel] = colors[face, channel]
