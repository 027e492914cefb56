"""Notices that a shape has gone through a solid. Past the solid's middle, a penalty force pushes out on the far side.

The last step is followed back in a straight line, to where it came nearest to the middle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

from rtsim.compiler import guarded
from rtsim.multibody.distance import extents, signed_distance
from rtsim.multibody.kinematics import Kinematics
from rtsim.multibody.spatial import TINY, Matrix, Scalar, Vector, add, choose, dot, scale, subtract, times
from rtsim.plant.penalty.box_contact import Box, least_overlap
from rtsim.plant.penalty.broad_phase import ROUNDING, BoundingBox, Groups, reaches
from rtsim.plant.penalty.contact_shapes import ContactShapes, ContactSphere, Solid
from rtsim.plant.penalty.placing import center_of, pose_of, velocity_at

_STEPS_BACK = 1.3
"""The steps that are followed back. With less, a body that slowed on impact is missed; with more, a bounce counts."""
_SLOW_DEPTH, _FAST_DEPTH = 0.8, 0.25
"""The share of the greatest possible overlap that counts as going through. A fast body need not hit the very middle."""
_FAST = 0.5
"""The share of the way from first touch to the middle that a fast body covers in those steps."""


def passages(
    shapes: ContactShapes, groups: Groups, state: Kinematics, up: Vector, step: float
) -> dict[tuple[str, str], Scalar]:
    """For each two links that meet, a number that is not zero if one has just gone through the other."""
    cases = [
        (box, groups.boxes[solid], sum(_of_probe(state, probe, solid, step) for probe in probes.values()))
        for (box, solid), probes in groups.on_solids.items()
    ]
    for pair in shapes.box_pairs:
        smaller, larger = sorted(pair, key=lambda box: max(box.geometry.size))
        cases.append((groups.boxes[smaller], groups.boxes[larger], _of_box(state, smaller, larger, step)))
    with_fixed = [(box, solid) for box, solid, _ in cases if not solid.moves(state)]
    is_low = _is_any_low(state, with_fixed, up, step) if with_fixed else False
    found: dict[tuple[str, str], Scalar] = defaultdict(float)
    for box, solid, passed in cases:
        near = _may_have_passed(state, box, solid, step)
        found[box.link, solid.link] += guarded(passed, 0.0, solid.moves(state) or is_low, *near)
    return found


def _is_any_low(state: Kinematics, pairs: Sequence[tuple[BoundingBox, BoundingBox]], up: Vector, step: float) -> Scalar:
    """Whether any of these boxes can have been deep in its fixed solid, going by heights and joint speeds alone."""
    boxes = dict.fromkeys(box for box, _ in pairs)
    levers, speed = reaches(state, boxes), 0.0
    for body, lever in zip(state.tree.bodies, levers, strict=True):
        for axis, dof in body.dofs:
            speed = speed + abs(state.v[dof]) * abs(body.multiplier) * (lever if axis > 2 else 1.0)
    top = max(solid.highest(state, up) - _FAST_DEPTH * min(solid.half) for _, solid in pairs)
    lowest = reduce(lambda a, b: choose(a < b, a, b), [box.lowest(state, up) for box in boxes])
    return lowest < top + ROUNDING + _STEPS_BACK * step * speed


def _may_have_passed(state: Kinematics, box: BoundingBox, solid: BoundingBox, step: float) -> Vector:
    """Conditions that hold if anything in a box can have been deep in a solid, on the way that is followed back."""
    travel = _STEPS_BACK * step * box.speed_limit(state, solid)
    return box.overlaps(state, solid, travel - _FAST_DEPTH * min(solid.half))


def _of_probe(state: Kinematics, probe: ContactSphere, solid: Solid, step: float) -> Scalar:
    offset, travel, _ = _seen_from(state, solid, *center_of(state, probe), step)
    reach = [size / 2 + probe.radius for size in extents(solid.geometry)]
    return _went_through(
        offset, travel, reach, min(reach), lambda at: probe.radius - signed_distance(solid.geometry, at)[0]
    )


def _of_box(state: Kinematics, first: Solid, second: Solid, step: float) -> Scalar:
    body, arm, world_axes = pose_of(state, first)
    offset, travel, axes_of_second = _seen_from(state, second, body, arm, step)
    axes = [times(axes_of_second, axis) for axis in world_axes]
    half, other_half = (scale(box.geometry.size, 0.5) for box in (first, second))
    reach = [dot(half, [abs(axis[i]) for axis in axes], other_half[i]) for i in range(3)]
    deepest = min(half) + min(other_half)
    return _went_through(offset, travel, reach, deepest, lambda at: least_overlap(Box(at, axes, half), other_half)[0])


def _seen_from(state: Kinematics, solid: Solid, body: int, arm: Vector, step: float) -> tuple[Vector, Vector, Matrix]:
    """Where a point of a body is in a solid's frame, how far it has just moved there, and that frame's axes."""
    other, center, axes = pose_of(state, solid)
    other_arm = add(arm, subtract(state.poses[body][0], state.poses[other][0]))
    velocity = subtract(velocity_at(state, body, arm), velocity_at(state, other, other_arm))
    return times(axes, subtract(other_arm, center)), scale(times(axes, velocity), _STEPS_BACK * step), axes


def _went_through(
    offset: Vector, travel: Vector, reach: Vector, deepest: float, overlap_at: Callable[[Vector], Scalar]
) -> Scalar:
    """1 if a shape has just passed the middle of a solid, and otherwise 0. All vectors are in the solid's axes.

    The shape's centre has moved by `travel` to `offset`. The two touch at an offset of `reach` along each axis, and
    can overlap by at most `deepest`.
    """
    # The middle of a plate is a plane, and that of a rod a line, so the thin axes count far more than the others.
    way, place = (_over(_over(vector, reach), reach) for vector in (travel, offset))
    back = dot(place, way) * (1.0 / (dot(way, way) + TINY))
    across = _over(travel, reach)
    share = choose(dot(across, across) > _FAST**2, _FAST_DEPTH, _SLOW_DEPTH)
    is_deep = overlap_at(add(offset, scale(travel, -back))) > share * deepest
    return 1.0 * (back > 0.0) * (back < 1.0) * is_deep


def _over(vector: Vector, sizes: Sequence[Scalar]) -> Vector:
    return [x * (1.0 / (size + TINY)) for x, size in zip(vector, sizes, strict=True)]
