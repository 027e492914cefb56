"""What the browser and the movie draw of a scene, and which of a run's signals place it."""

from __future__ import annotations

import logging
from collections.abc import Container, Iterable, Mapping, Sequence

from rtsim.formats.shapes import Patch, patches
from rtsim.multibody.scene import Frame, Geometry, Scene
from rtsim.params.errors import Problems
from rtsim.telemetry.plain import printable


def position_signals(scene: Scene, signals: Container[str]) -> dict[str, str]:
    """Each signal's joint. A joint with none is drawn at rest, which looks true, so it warns."""
    joints = {f"joint.{name}.position": name for name, joint in scene.joints.items() if joint.moves and not joint.mimic}
    if absent := [name for name in joints if name not in signals]:
        logging.getLogger("rtsim").warning(
            "%d of %d joints are drawn at rest, as their positions are not among the signals; the first: %s",
            *(len(absent), len(joints), printable(absent[0])),
        )
    return {name: joint for name, joint in joints.items() if name in signals}


def visible_shapes(frame: Frame) -> Sequence[Geometry]:
    """A frame with no visual shapes is drawn by its others."""
    return [shape for shape in frame.geometries if shape.visual] or frame.geometries


def patches_of(shapes: Iterable[Geometry], meshes: Mapping[str, bytes] | None, problems: Problems) -> list[Patch]:
    found = []
    for shape in shapes:
        with problems.gather():
            found += patches(shape, meshes)
    return found


def warn_of_missing_shapes(problems: Problems) -> None:
    if missing := problems.found:
        logging.getLogger("rtsim").warning("%d shapes are not shown; the first: %s", len(missing), missing[0])
