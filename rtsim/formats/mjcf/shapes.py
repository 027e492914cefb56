"""MuJoCo's geoms as the shapes of a scene. What has no shape or file of its own is written to the cache as a mesh."""

from __future__ import annotations

from typing import Any

import numpy as np

from rtsim.formats.mesh import Mesh
from rtsim.formats.mjcf.model import Mjcf
from rtsim.formats.shapes import triangles
from rtsim.multibody.scene import Geometry, Pose
from rtsim.support import cache
from rtsim.support.files import replacing

_LAST_DRAWN_GROUP = 2
"""MuJoCo's viewer starts with the higher groups hidden, and models keep their collision shapes there."""
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)
_ENDLESS_PLANE_M = 10.0
_PLANE_THICKNESS_M = 0.002
_MAX_TERRAIN_POINTS = 256
"""Along each side of a height field, as it is drawn."""


def pose_of(position: Any, quaternion: Any) -> Pose:
    """A pose from MuJoCo's position and quaternion, which has w first."""
    return Pose.at(position, quaternion=np.roll(quaternion, -1))


def collides(model: Any, geom: int) -> bool:
    return bool(
        model.geom_contype[geom] or model.geom_conaffinity[geom] or geom in (*model.pair_geom1, *model.pair_geom2)
    )


def geometry_of(mjcf: Mjcf, geom: int) -> Geometry:
    """A geom in its body's frame. A plane becomes a thin box that is only drawn."""
    model, kind = mjcf.model, mjcf.kind("Geom", mjcf.model.geom_type[geom])
    pose, half, file = pose_of(model.geom_pos[geom], model.geom_quat[geom]), model.geom_size[geom], None
    shape, size = "mesh", np.ones(3)
    if kind == "box":
        shape, size = kind, 2 * half
    elif kind == "sphere":
        shape, size = kind, half[:1]
    elif kind in ("capsule", "cylinder"):
        shape, size = kind, half[:2] * (1, 2)
    elif kind == "plane":
        shape, size = "box", np.array([*np.where(half[:2], 2 * half[:2], _ENDLESS_PLANE_M), _PLANE_THICKNESS_M])
        pose @= Pose.at((0, 0, -_PLANE_THICKNESS_M / 2))
    elif kind == "ellipsoid":
        file, size = _stored(triangles(Geometry("sphere", 1.0))), half
    elif kind == "hfield":
        file = _stored(_terrain(model, model.geom_dataid[geom]))
    else:
        mesh = model.geom_dataid[geom]
        if source := mjcf.mesh_files.get(model.mesh(mesh).name):
            # MuJoCo has moved the mesh to its own centre and axes, and the geom's pose makes up for that.
            pose @= pose_of(model.mesh_pos[mesh], model.mesh_quat[mesh]).inverse()
            file, size = str(source.path), model.mesh_scale[mesh]
        else:
            file = _stored(_compiled(model, mesh))
    material, rgba = model.geom_matid[geom], model.geom_rgba[geom]
    color = model.mat_rgba[material] if material >= 0 and tuple(rgba) == _DEFAULT_RGBA else rgba
    visual = bool(model.geom_group[geom] <= _LAST_DRAWN_GROUP and color[3] > 0)
    collision = kind != "plane" and collides(model, geom)
    return Geometry(shape, size, pose, np.clip(color, 0, 1), file, visual, collision, mjcf.place("geom", geom))


def _compiled(model: Any, mesh: int) -> Mesh:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    return Mesh(vertices, model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]])


def _terrain(model: Any, field: int) -> Mesh:
    rows, columns, size = model.hfield_nrow[field], model.hfield_ncol[field], model.hfield_size[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    kept = [np.linspace(0, count - 1, min(count, _MAX_TERRAIN_POINTS)).round().astype(int) for count in (rows, columns)]
    y, x = np.meshgrid(np.linspace(-1, 1, rows)[kept[0]], np.linspace(-1, 1, columns)[kept[1]], indexing="ij")
    vertices = np.stack([x, y, heights[np.ix_(*kept)]], axis=-1).reshape(-1, 3) * size[:3]
    at = np.arange(x.size).reshape(x.shape)
    a, b, c, d = (corner.ravel() for corner in (at[:-1, :-1], at[:-1, 1:], at[1:, 1:], at[1:, :-1]))
    return Mesh(vertices, np.concatenate([np.column_stack([a, b, c]), np.column_stack([a, c, d])]))


def _stored(mesh: Mesh) -> str:
    """The path of an OBJ file of this mesh. Where the cache cannot be written, that mesh counts as missing."""
    path = cache.folder().absolute() / f"{cache.digest(mesh.vertices.tobytes(), mesh.faces.tobytes())[:32]}.obj"
    if not path.is_file() and cache.is_writable():
        with replacing(path) as draft, draft.open("wb") as file:
            np.savetxt(file, mesh.vertices, "v %.9g %.9g %.9g")
            np.savetxt(file, mesh.faces + 1, "f %d %d %d")
    return str(path)
