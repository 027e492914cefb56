"""Which of a run's signals place its scene."""

from __future__ import annotations

import logging
from collections.abc import Container

from rtsim.multibody.scene import Scene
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
