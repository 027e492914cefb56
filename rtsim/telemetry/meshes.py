"""The mesh files of a scene, for logs and for viewers on another PC."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LARGEST_MESH = 64 << 20

_log = logging.getLogger("rtsim")


def mesh_paths(scene: dict[str, Any] | None) -> list[str]:
    """`scene` is as `Scene.to_dict` gives it."""
    shapes = (shape for frame in (scene or {}).get("frames", ()) for shape in frame.get("geometries", ()))
    return list(dict.fromkeys(shape["mesh"] for shape in shapes if shape.get("mesh")))


def read_meshes(scene: dict[str, Any] | None) -> Iterator[tuple[str, bytes]]:
    for name in mesh_paths(scene):
        path = Path(name)
        try:
            if not path.is_file():
                raise FileNotFoundError(0, "there is no such file")
            if path.stat().st_size > LARGEST_MESH:
                raise OSError(0, f"it is over {LARGEST_MESH >> 20} MiB")
            content = path.read_bytes()
        except OSError as error:
            _log.warning("the mesh %s is left out: %s", name, error.strerror)
        else:
            yield name, content
