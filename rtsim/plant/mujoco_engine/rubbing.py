"""Finds the links that overlap the fixed link on which they are mounted.

MuJoCo lets a body pass through its parent, unless that parent is fixed in the world. So where the hulls of an arm's
base and first link overlap, as they often do in a file made from a URDF, friction jams the first joint.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import mujoco
import numpy as np

from rtsim.params.errors import Place, Problem

_OVERLAP = 5e-4
"""m. Less than this may be a part that is meant to rest on the other."""


def rubbing_warnings(model: Any, data: Any, link_of: Mapping[int, str], place: Place) -> Iterator[Problem]:
    """A warning for each such link at the start. `link_of` has the link of each geom that can collide."""
    if model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONTACT):
        return
    mujoco.mj_kinematics(model, data)
    geoms = np.array(list(link_of), int)
    for body in np.unique(model.jnt_bodyid[model.jnt_type != int(mujoco.mjtJoint.mjJNT_FREE)]).tolist():
        parent = int(model.body_parentid[body])
        if model.body_weldid[parent] or (parent << 16) + body in model.exclude_signature:
            continue
        overlaps = [
            (-mujoco.mj_geomDistance(model, data, a, b, _OVERLAP, None), link_of[a], link_of[b])
            for a, b in product(*(geoms[model.geom_bodyid[geoms] == each].tolist() for each in (parent, body)))
            if model.geom_contype[a] & model.geom_conaffinity[b] or model.geom_contype[b] & model.geom_conaffinity[a]
        ]
        depth, base, link = max(overlaps, default=(0.0, "", ""))
        if depth > _OVERLAP:
            yield Problem(
                f'"{link}" starts {depth * 1e3:.2g} mm inside "{base}", and the friction between them can jam its '
                "joint; exclude that pair in the MJCF file's <contact>, or put contact = false at the top of the rig",
                place,
            )
