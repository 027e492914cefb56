"""Mesh files as triangles, for contact and for viewers. Nothing is read until one of them asks."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsim.params.errors import ConfigError, Place, require

MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Mesh:
    vertices: NDArray[np.float64]  # (n, 3), m
    faces: NDArray[np.int64]  # (m, 3), counter-clockwise seen from outside
    colors: NDArray[np.float64] | None = None  # (n, 4), RGBA from 0 to 1; None if the file gives no colour

    def hull_vertices(self) -> NDArray[np.float64]:
        spatial = require("scipy.spatial", "mesh", "contact with a mesh")
        points = np.unique(self.vertices, axis=0)
        if len(points) < 4:
            return points
        try:
            hull = spatial.ConvexHull(points)
        except spatial.QhullError:  # flat: joggling gives it a volume
            hull = spatial.ConvexHull(points, qhull_options="QJ")
        return points[np.asarray(hull.vertices, dtype=np.int64)]

    def box_corners(self) -> NDArray[np.float64]:
        """The corners of the smallest box around the mesh. Corner 4*iy + 2*ix + iz has 0 for the negative side."""
        points = self.hull_vertices()
        axes = np.eye(3)
        if len(points) >= 4:
            found = _trimesh().bounds.oriented_bounds(points)[0][:3, :3]
            if np.prod(np.ptp(points @ found.T, axis=0)) < np.prod(np.ptp(points, axis=0)) * (1 - 1e-6):
                axes = found
        local = points @ axes.T
        low, high = local.min(axis=0), local.max(axis=0)
        sides = np.array([(x, y, z) for y in (0, 1) for x in (0, 1) for z in (0, 1)])
        return np.asarray(np.where(sides, high, low) @ axes)


def _trimesh() -> Any:
    logging.getLogger("trimesh").setLevel(logging.ERROR)
    return require("trimesh", "mesh", "reading a mesh")


def _colors(part: Any) -> NDArray[np.float64] | None:
    """A texture is sampled at the vertices."""
    visual = part.visual
    if visual.kind is None:
        return None
    colors = (visual.to_color() if visual.kind == "texture" else visual).vertex_colors
    return np.broadcast_to(np.asarray(colors, dtype=np.float64) / 255, (len(part.vertices), 4))


@lru_cache(maxsize=256)
def _read(path: Path, _stamp: tuple[int, int]) -> Mesh:
    trimesh = _trimesh()
    try:
        scene = trimesh.load_scene(str(path), process=False)
        parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh) and len(part.faces)]
        colors = [_colors(part) for part in parts]
        # COLLADA alone states a unit. As in ROS, its up axis is not applied.
        unit = trimesh.units.unit_conversion(scene.units, "m") if path.suffix.lower() == ".dae" and scene.units else 1.0
    except Exception as error:  # each of trimesh's loaders has exceptions of its own
        raise ConfigError(
            f"cannot read this mesh ({error}); save it as STL, OBJ, DAE or GLB", Place(str(path))
        ) from None
    if not parts or not all(np.isfinite(part.vertices).all() for part in parts):
        raise ConfigError("this mesh has no usable triangles; export it again", Place(str(path)))
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    grey = (0.7, 0.7, 0.7, 1.0)
    filled = [np.tile(grey, (len(part.vertices), 1)) if c is None else c for part, c in zip(parts, colors, strict=True)]
    return Mesh(
        np.concatenate([part.vertices for part in parts]) * unit,
        np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=False)]),
        None if all(c is None for c in colors) else np.concatenate(filled),
    )


def load_mesh(path: str | Path, scale: Sequence[float] = (1.0, 1.0, 1.0)) -> Mesh:
    file = Path(path)
    try:
        status = file.stat() if file.is_file() else None
    except OSError:
        status = None
    if status is None:
        raise ConfigError(f'the mesh "{path}" was not found; name its folder in search or mesh_root')
    if status.st_size > MAX_BYTES:
        raise ConfigError(f"this mesh is over the limit of {MAX_BYTES >> 20} MB; simplify it", Place(str(path)))
    mesh = _read(file, (status.st_mtime_ns, status.st_size))
    mirrored = np.prod(scale) < 0
    return Mesh(mesh.vertices * np.asarray(scale), mesh.faces[:, ::-1] if mirrored else mesh.faces, mesh.colors)
