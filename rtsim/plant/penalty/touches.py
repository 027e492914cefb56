"""Adds up contacts into a force on each link, so that those which the broad phase rules out cost nearly nothing.

Branches nest: whether a limb is near anything, whether a cluster of its probes is, whether that is near this one thing,
and whether this probe of it is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from rtsim.compiler.graph import logical_or
from rtsim.multibody.dynamics import Loads, add_load
from rtsim.multibody.kinematics import Kinematics
from rtsim.multibody.spatial import Vector, add, cross, scale, subtract, zeros
from rtsim.plant.penalty.broad_phase import BoundingBox, Ceiling, zero_unless

FrameForces = Mapping[str, Callable[[], Vector]]
"""For frames of points and corners, what gives the force that each bears. Few are ever asked for."""


class OneContact(NamedTuple):
    """What one contact does to its first link, and to its friction spring."""

    wrench: Vector
    """The force, and its torque about the origin of the link's body, in the world's axes."""
    frame_forces: FrameForces
    states: slice
    pull: Vector
    """What friction adds to the rates of its spring's stretches."""
    near: Vector
    """Unless all of these hold, there is no force and no pull."""


class Meeting(NamedTuple):
    """The contacts of what is in one box with what is in another, or with the ground. They act only if `near` holds."""

    box: BoundingBox
    other: BoundingBox | None
    near: Vector
    touches: Sequence[OneContact]


@dataclass(frozen=True)
class ContactForces:
    """What the contacts of one moving box do, to it and to all that it meets."""

    wrenches: Mapping[str, Vector]
    """For each link, the force and its torque about the origin of the link's body, in the world's axes."""
    frame_forces: FrameForces
    near: Vector
    """Unless all of these hold, they are all zero."""

    def force_on(self, name: str) -> Vector:
        """The force on a link, or on the frame of a point or a corner."""
        if name in self.wrenches:
            return zero_unless(self.wrenches[name][:3], *self.near)
        return zero_unless(self.frame_forces[name](), *self.near) if name in self.frame_forces else zeros(3)


def add_up(
    state: Kinematics, meetings: Sequence[Meeting], relaxations: Vector, up: Vector, floor: float
) -> tuple[list[ContactForces], Vector]:
    """The forces on the links, and the rates of the friction springs' stretches. `floor` is the ground's height."""
    with_fixed: dict[BoundingBox, list[Meeting]] = defaultdict(list)
    with_moving: dict[BoundingBox, list[Meeting]] = defaultdict(list)
    top = floor
    for meeting in meetings:
        box, other = meeting.box, meeting.other
        if other and other.moves(state) and not box.moves(state):
            box, other = other, box
        if other and other.moves(state):
            with_moving[box].append(meeting)
        else:
            with_fixed[box].append(meeting)
            top = max(top, other.highest(state, up)) if other else top
    ceiling = Ceiling(state, up, top, with_fixed)
    groups = [(own, ceiling.conditions(box)) for box, own in with_fixed.items()]
    groups += [(own, [reduce(logical_or, [meeting.near[0] for meeting in own])]) for own in with_moving.values()]

    rates = list(relaxations)
    for own, near in groups:
        for meeting in own:
            for touch in meeting.touches:
                pull = zero_unless(touch.pull, *near, *meeting.near, *touch.near)
                rates[touch.states] = add(rates[touch.states], pull)
    return [_forces(state, own, near) for own, near in groups], rates


def _forces(state: Kinematics, meetings: Sequence[Meeting], near: Vector) -> ContactForces:
    wrenches: dict[str, Vector] = {}
    parts: dict[str, list[tuple[Callable[[], Vector], Vector]]] = defaultdict(list)
    for box, other, conditions, touches in meetings:
        wrench = zero_unless(reduce(add, [zero_unless(touch.wrench, *touch.near) for touch in touches]), *conditions)
        add_load(wrenches, box.link, wrench)
        if other is not None:
            between = subtract(*(state.poses[state.tree.anchors[name][0]][0] for name in (box.link, other.link)))
            add_load(wrenches, other.link, scale(wrench[:3] + cross(between, wrench[:3], wrench[3:]), -1.0))
        for touch in touches:
            for frame, force in touch.frame_forces.items():
                parts[frame].append((force, [*conditions, *touch.near]))

    def on_frame(frame: str) -> Vector:
        return reduce(add, [zero_unless(force(), *conditions) for force, conditions in parts[frame]])

    return ContactForces(wrenches, {frame: partial(on_frame, frame) for frame in parts}, near)


def loads_of(state: Kinematics, forces: Sequence[ContactForces], only_body: int | None = None) -> Loads:
    """The loads on all links, or on those of one body."""
    loads: Loads = {}
    for contacts in forces:
        for link, wrench in contacts.wrenches.items():
            if only_body in (None, body := state.tree.anchors[link][0]):
                add_load(loads, link, zero_unless(state.wrench(body, zeros(3), wrench[:3], wrench[3:]), *contacts.near))
    return loads
