"""Pictures of a scene, with no screen or GPU: a parallel projection, flat shading, and a shadow on a ruled floor."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsim.multibody.scene import Geometry, Pose, Scene
from rtsim.params.errors import ConfigError, Problems
from rtsim.telemetry.rows import Floats, Integers
from rtsim.view.raster import fill_triangles
from rtsim.view.shapes import patches

_PAPER, _RULE, _SHADOW = (246, 247, 249), (214, 218, 225), (205, 209, 217)
_QUAD = np.array([(0, 1, 2), (0, 2, 3)])
_LINES = 30
"""On the floor, on each side of the centre."""

Poses = Mapping[str, Pose]


class Camera:
    """It frames the scene in all of `poses`, and follows a robot that travels too far for that."""

    def __init__(
        self,
        scene: Scene,
        meshes: Mapping[str, bytes],
        poses: Sequence[Poses],
        size: tuple[int, int],
        angles: tuple[float, float],
        ground: float | None = None,
    ) -> None:
        self._size = size
        self._collect(scene, meshes)
        (ca, ce), (sa, se) = np.cos(angles), np.sin(angles)
        self._axes = np.array([(-sa, ca, 0), (ca * se, sa * se, -ce), (-ca * ce, -sa * ce, -se)])  # right, down, away
        self._light = np.array([-0.35, -0.7, -0.62]) @ self._axes
        self._subject = self._choose_subject(poses)
        clouds = [self._vertices(pose)[self._subject] for pose in poses]
        boxes = np.array([(cloud.min(axis=0), cloud.max(axis=0)) for cloud in clouds])
        self._follows = bool(np.ptp(boxes.mean(axis=1), axis=0).max() > 4 * np.ptp(boxes, axis=1).max())
        self._floor = min(0.0, boxes[:, 0, 2].min()) if ground is None else ground
        seen = [(cloud - self._origin(cloud)) @ self._axes.T for cloud in clouds]
        low, high = np.min([s.min(axis=0) for s in seen], axis=0), np.max([s.max(axis=0) for s in seen], axis=0)
        self._middle = (low + high) / 2
        self._scale = 0.78 / max(*((high - low)[:2] / size), 1e-12)

    def _collect(self, scene: Scene, meshes: Mapping[str, bytes]) -> None:
        """A scene with no shape that can be drawn has a ball at each frame."""
        problems, found = Problems(), []
        for frame in scene.frames.values():
            for shape in [shape for shape in frame.geometries if shape.visual] or frame.geometries:
                with problems.gather():
                    found += [(frame.name, patch) for patch in patches(shape, meshes)]
        if problems.found:
            logging.getLogger("rtsim").warning("%d shapes are not shown: %s", len(problems.found), problems.found[0])
        if not found:
            if len(scene.frames) == 1:
                raise ConfigError("the scene is empty, so there is nothing to film")
            radius = max(float(np.linalg.norm(frame.pose.translation)) for frame in scene.frames.values()) / 10 or 0.05
            found = [(name, patches(Geometry("sphere", (radius,)))[0]) for name in scene.frames]
        self._parts = [(name, patch.vertices) for name, patch in found]
        starts = np.cumsum([0, *(len(patch.vertices) for _, patch in found)])
        self._faces = np.concatenate([patch.faces + start for (_, patch), start in zip(found, starts, strict=False)])
        self._colors = np.concatenate([np.tile(patch.color[:3], (len(patch.faces), 1)) for _, patch in found])

    def _choose_subject(self, poses: Sequence[Poses]) -> NDArray[np.bool_]:
        """The vertices to keep in sight: all that moves, and what stands still near it and is not far larger."""
        counts = [len(vertices) for _, vertices in self._parts]
        start = self._vertices(poses[0])
        moves = [
            any(not np.allclose(pose[name].matrix, poses[0][name].matrix) for pose in poses) for name, _ in self._parts
        ]
        moving = np.repeat(moves, counts)
        if not moving.any():
            return ~moving
        centre, reach = start[moving].mean(axis=0), np.linalg.norm(np.ptp(start[moving], axis=0))
        distances = np.split(np.linalg.norm(start - centre, axis=1), np.cumsum(counts)[:-1])
        return np.repeat([m or d.max() < 2 * reach for m, d in zip(moves, distances, strict=True)], counts)

    def _vertices(self, poses: Poses) -> Floats:
        return np.concatenate(
            [points @ poses[name].rotation.T + poses[name].translation for name, points in self._parts]
        )

    def _origin(self, subject: Floats) -> Floats:
        return np.median(subject, axis=0) if self._follows else np.zeros(3)

    def picture(self, poses: Poses) -> NDArray[np.uint8]:
        """[row, column, RGB]"""
        width, height = self._size
        image, depth = np.empty((height, width, 3), np.uint8), np.full((height, width), np.inf, np.float32)
        image[:] = np.tile(np.array(_PAPER, np.uint8), (width, 1))
        vertices = self._vertices(poses)
        origin = self._origin(vertices[self._subject])

        def draw(points: Floats, faces: Integers, colors: ArrayLike, behind: float = 0.0) -> None:
            pixels = ((points - origin) @ self._axes.T - self._middle) * self._scale + (width / 2, height / 2, behind)
            fill_triangles(
                image, depth, pixels, faces, np.array(np.broadcast_to(colors, faces.shape), np.uint8, order="C")
            )

        a, b, c = vertices[self._faces].transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        lit = abs(normals @ self._light) / np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        draw(vertices, self._faces, 255 * np.clip(self._colors * (0.4 + 0.6 * lit[:, None]), 0, 1))
        casting = self._faces[self._subject[self._faces[:, 0]] & (normals[:, 2] > 0)]
        draw(vertices * (1, 1, 0) + (0, 0, self._floor), casting, _SHADOW, behind=2.0)
        draw(*self._rules(origin + self._middle @ self._axes), _RULE, behind=4.0)
        return image

    def _rules(self, centre: Floats) -> tuple[Floats, Integers]:
        cell = 2.0 ** round(np.log2(self._size[0] / self._scale / 12))
        along, half = cell * _LINES, self._size[0] / 1200 / self._scale
        strip = np.array([(-along, -half), (along, -half), (along, half), (-along, half)])
        strips = strip + np.arange(-_LINES, _LINES + 1)[:, None, None] * (0, cell)
        corners = np.concatenate([strips, strips[..., ::-1]]).reshape(-1, 2) + np.round(centre[:2] / cell) * cell
        faces = (_QUAD + np.arange(0, len(corners), 4)[:, None, None]).reshape(-1, 3)
        return np.column_stack([corners, np.full(len(corners), self._floor)]), faces
