"""Penalty contact with Coulomb friction. All vectors are in the world's axes.

Each body gets the stiffest spring that is stable at the step with all of its probes touching at once. A contact with
the ground has two states, and one with a solid three: the stretch of the spring that holds it from slipping. Two boxes
have a fourth, for their twist.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np

from rtsim.multibody.distance import signed_distance
from rtsim.multibody.inverse_mass import InverseMass, unit_damper
from rtsim.multibody.kinematics import Kinematics
from rtsim.multibody.rotations import Array
from rtsim.multibody.spatial import Scalar, Vector, add, cross, dot, scale, subtract, times, transpose
from rtsim.params.errors import Problem, listing
from rtsim.plant.penalty.box_contact import Box, BoxContact
from rtsim.plant.penalty.broad_phase import ROUNDING, BoundingBox, Groups
from rtsim.plant.penalty.contact_law import FINEST_STEP, Spring
from rtsim.plant.penalty.contact_shapes import ContactShapes, ContactSphere, Solid
from rtsim.plant.penalty.placing import center_of, pose_of, velocity_at
from rtsim.plant.penalty.planes import Ground, TopFace
from rtsim.plant.penalty.pressing import Press
from rtsim.plant.penalty.touches import ContactForces, Meeting, OneContact, add_up
from rtsim.plant.tables import ContactSettings

_DECAY_PER_STEP = 1.4
"""A contact's damping rate times the step. Explicit integrators are stable up to about 2, so this leaves a margin."""
_MOST_COUPLING = 3.0
"""The most by which springs are softened because bodies that touch at once stiffen each other.

More would be needed only if nearly all of a robot's links were in contact together.
"""
_DRIVEN = Spring(1e5, 1e2)
"""The spring between two things that no force can move, where no inertia limits the stiffness."""
_DEEPEST_PRESS, _AIMED_PRESS = 1e-3, 0.4e-3
"""m. A contact that a motor would press in by more than the first is stiffened until it gives only the second.

That keeps what is gripped between two of them within the first.
"""
_FLAT_FACE = 4
"""The points that bear the load of a box which lies flat."""
_BOX_FRICTION_SPRINGS = 2
"""Two boxes have one friction spring, as stiff as this many. More could be unstable when it acts at one corner."""


class Contacts:
    """The forces between a plant's probes and the ground or its solids."""

    def __init__(
        self,
        shapes: ContactShapes,
        settings: ContactSettings,
        frictions: Mapping[str, float],
        inverse_mass: InverseMass,
        step: float,
    ) -> None:
        self._tree = tree = inverse_mass.tree
        self.shapes, self._settings, self._frictions, self._step = shapes, settings, frictions, step
        self._pairs, self._box_pairs, self.probes = shapes.pairs, shapes.box_pairs, shapes.probes
        self.ground = Ground(tree, settings)
        self._grounded = shapes.probes if settings.ground else []
        self.groups = Groups(shapes)
        self._tops = {
            solid: TopFace(tree, solid, self.ground.normal)
            for _, solid in self.groups.on_solids
            if solid.geometry.shape == "box" and not tree.anchors[solid.link][0]
        }
        self.state_size = 2 * len(self._grounded) + 3 * len(self._pairs) + 4 * len(self._box_pairs)
        self.links = list(dict.fromkeys(probe.link for probe in shapes.probes))
        self.names = list(dict.fromkeys([*self.links, *(probe.frame for probe in shapes.probes if probe.frame)]))
        """The links and frames whose contact force can be read."""
        self.centers = {
            link: np.mean([probe.center for probe in shapes.probes if probe.link == link], axis=0)
            for link in self.links
        }
        """The middle of each link's probes, in its frame."""
        inverse_inertias, coupling = _inverse_inertias(shapes.probes, inverse_mass)
        self._springs = {
            body: Spring.stable_at(inverse_inertia * coupling, step, _DECAY_PER_STEP)
            for body, inverse_inertia in inverse_inertias.items()
        }
        self._is_stiffened = False
        self.warnings = self._stability_warnings(inverse_inertias, step)
        if shapes.lacks_corners:
            message = (
                "there are too many contacts for the fixtures' corners to count against cylinders, cones and capsules, "
                'so they are left out; name fewer links in bodies, or set engine = "mujoco" in [plant]'
            )
            self.warnings.append(Problem(message, settings.place()))

    def _stability_warnings(self, inverse_inertias: dict[int, float], step: float) -> list[Problem]:
        """A warning if the rig file's own stiffness and damping are too much for the step."""
        unstable = [
            body
            for body, inverse_inertia in inverse_inertias.items()
            if self._normal(self._springs[body]).longest_step(inverse_inertia) < step
        ]
        if not unstable:
            return []
        worst = max(unstable, key=inverse_inertias.__getitem__)
        suitable = self._springs[worst]
        links = listing(link for link in self.links if self._tree.anchors[link][0] in unstable)
        advice = self._normal(suitable).advice(inverse_inertias[worst], step, suitable)
        place = self._settings.place("stiffness" if self._settings.given("stiffness") else "damping")
        return [Problem(f"for {links}, this contact stiffness and damping {advice}", place)]

    def stiffen(self, presses: Sequence[Press]) -> list[Problem]:
        """Raise the default springs to bear these presses, as far as the step allows. Warn if that is not enough."""
        loads = [(press, spring, points) for press in presses for spring, points in self._pressed_springs(press)]
        warnings = self._stiffen([load for load in loads if math.isfinite(load[0].force)])
        borne = [
            (_DEEPEST_PRESS * points * self._normal(spring).stiffness, press.link)
            for press in presses
            if math.isinf(press.force)
            for spring, points in self._pressed_springs(press)
        ]
        if borne:
            force, link = min(borne)
            message = (
                f'nothing limits how hard its motors press "{link}", and over {force:.3g} N would sink it more than '
                "1 mm into what it touches; give the motors an effort_limit, or an MJCF actuator a forcerange, for "
                'which the contact is then sized, or set engine = "mujoco" in [plant]'
            )
            warnings.append(Problem(message, self._settings.place()))
        return warnings

    def _stiffen(self, loads: list[tuple[Press, Spring, int]]) -> list[Problem]:
        if not loads:
            return []

        def depth(load: tuple[Press, Spring, int]) -> float:
            press, spring, points = load
            return press.force / (points * self._normal(spring).stiffness)

        worst = max(loads, key=depth)
        if depth(worst) <= _DEEPEST_PRESS:
            return []
        default_depth = max(press.force / (points * spring.stiffness) for press, spring, points in loads)
        needed = math.sqrt(default_depth / _AIMED_PRESS)
        allowed = max(FINEST_STEP / self._step, 1.0)
        factor = 1.0 if self._settings.given("stiffness") else min(needed, allowed)
        self._springs = {body: spring.quickened(factor) for body, spring in self._springs.items()}
        self._is_stiffened = factor > 1.0
        if (left := depth(worst) / factor**2) <= _DEEPEST_PRESS:
            return []
        own = [key for key in ("stiffness", "damping") if self._settings.given(key)]
        ways_out = [f"leave out {' and '.join(own)}"] if own else []
        if needed > allowed:
            ways_out.append(f"multiply executive.substeps by {math.ceil(needed / allowed)}, which stiffens the contact")
        message = (
            f'its motors can press "{worst[0].link}" with {worst[0].force:.3g} N, which would sink it '
            f'{left * 1e3:.3g} mm into what it touches; {" and ".join(ways_out)}, or set engine = "mujoco" in [plant]'
        )
        return [Problem(message, self._settings.place(*own[:1]))]

    def _pressed_springs(self, press: Press) -> Iterator[tuple[Spring, int]]:
        """The spring of each contact that has to bear a press, and how many of them share it."""
        anchors = self._tree.anchors
        if press.braced and self._grounded:
            flat = sum(probe.link == press.link for probe in self.probes) > _FLAT_FACE
            yield self._between(anchors[press.link][0], 0), _FLAT_FACE if flat else 1
        for pairs, points in (self._pairs, 1), (self._box_pairs, _FLAT_FACE):
            for links in {(a.link, b.link) for a, b in pairs if press.link in (a.link, b.link)}:
                bodies = [anchors[link][0] for link in links]
                if press.braced or all(bodies):
                    yield self._between(*bodies), points

    def corrections(self) -> list[str]:
        """What is not modelled as it was in release 0.1.0."""
        changes = {
            "two boxes meet by their faces and edges too": self._box_pairs,
            "a fixture's corners meet what moves": any(probe not in self.probes for probe, _ in self._pairs),
            "contacts are stiffer, to bear the motors": self._is_stiffened,
        }
        return [what for what, applies in changes.items() if applies]

    def stretches_from_first_release(self, stored: Array) -> Array:
        """Today's states for those of release 0.1.0. A contact that it did not have starts at rest."""
        pairs, on_ground = self.shapes.pairs_of_first_release(), 2 * len(self._grounded)
        if len(stored) != on_ground + 3 * len(pairs):
            return stored  # They are of another plant.
        known = dict(zip(pairs, stored[on_ground:].reshape(-1, 3), strict=True))
        on_solids = (known.get(pair, np.zeros(3)) for pair in self._pairs)
        return np.concatenate([stored[:on_ground], *on_solids, np.zeros(4 * len(self._box_pairs))])

    def depths(self, state: Kinematics) -> Iterator[tuple[str, float]]:
        """Each probe's link, and its depth in the ground."""
        return ((probe.link, self.ground.reach(state, probe)[0]) for probe in self._grounded)

    def evaluate(self, state: Kinematics, stretches: Vector) -> tuple[list[ContactForces], Vector]:
        """The contact forces, and the rates of the friction springs' stretches."""
        springs = [self._between(self._body(probe), 0) for probe in self._grounded for _ in range(2)]
        for pairs, size in (self._pairs, 3), (self._box_pairs, 4):
            springs += [self._between(self._body(a), self._body(b)) for a, b in pairs for _ in range(size)]
        relaxations = [spring.relaxation(stretch) for spring, stretch in zip(springs, stretches, strict=True)]
        floor = self.ground.height if self._grounded else -math.inf
        return add_up(state, list(self._meetings(state, stretches)), relaxations, self.ground.normal, floor)

    def _meetings(self, state: Kinematics, stretches: Vector) -> Iterator[Meeting]:
        def states(start: int, number: int, size: int) -> slice:
            return slice(start + size * number, start + size * (number + 1))

        # A meeting's tests, and each of its contacts, get a number that keeps their work inside their own branch.
        ground, boxes, branches = self.ground, self.groups.boxes, count(1)
        for box, own in self.groups.on_ground.items() if self._grounded else ():
            tests = next(branches)
            touches = [
                self._on_ground(state, probe, stretches, states(0, i, 2), tests, next(branches))
                for i, probe in own.items()
            ]
            yield Meeting(box, None, [box.lowest(state, ground.normal) < ground.height + ROUNDING], touches)
        start = 2 * len(self._grounded)
        for (box, solid), own in self.groups.on_solids.items():
            near = box.overlaps(state, boxes[solid])
            ways: list[tuple[TopFace | None, Vector]] = [(None, near)]
            # On top of a fixed box, the contact is that of a plane, for a third of the work. To spare compile time,
            # only what ends a limb gets this second way: feet, fingers and loose objects.
            if solid in self._tops and not self._tree.bodies[self._body(box)].children:
                on_top = self._tops[solid].is_nearest_to(state, box)
                ways = [(None, [near[0], np.logical_not(on_top), *near[1:]]), (self._tops[solid], [near[0], on_top])]
            for top, near in ways:
                tests = next(branches)
                touches = [
                    self._on_solid(state, probe, solid, top, stretches, states(start, i, 3), tests, next(branches))
                    for i, probe in own.items()
                ]
                yield Meeting(box, boxes[solid], near, touches)
        start += 3 * len(self._pairs)
        for i, (first, second) in enumerate(self._box_pairs):
            touch = self._on_box(state, first, second, stretches, states(start, i, 4))
            yield Meeting(boxes[first], boxes[second], boxes[first].overlaps(state, boxes[second]), [touch])

    def _body(self, shape: ContactSphere | Solid | BoundingBox) -> int:
        return self._tree.anchors[shape.link][0]

    def _friction(self, *links: str) -> float:
        """The coefficient between two links: the larger of their own, or else the common one."""
        own = [self._frictions[link] for link in links if link in self._frictions]
        return max(own, default=float(self._settings.friction))

    def _between(self, a: int, b: int) -> Spring:
        first, *second = [self._springs[body] for body in (a, b) if body in self._springs] or [_DRIVEN]
        return first.in_series(*second) if second else first

    def _normal(self, suitable: Spring) -> Spring:
        return suitable.overridden(self._settings.stiffness, self._settings.damping)

    def _on_ground(
        self, state: Kinematics, probe: ContactSphere, stretches: Vector, own: slice, tests: int, branch: int
    ) -> OneContact:
        ground, body = self.ground, self._body(probe)
        spring, (depth, arm) = self._between(body, 0), ground.reach(state, probe, branch)
        velocity = velocity_at(state, body, arm)
        normal_force = self._normal(spring).normal_force(depth, -dot(ground.normal, velocity))
        limit = self._friction(probe.link, ground.frame) * normal_force
        borne = spring.slider_force(stretches[own], times(ground.tangents, velocity), limit)
        force = times(transpose([*ground.tangents, ground.normal]), [*scale(borne, -1.0), normal_force])
        frame_forces = {probe.frame: lambda: force} if probe.frame else {}
        pull, near = scale(borne, 1 / spring.damping), ground.is_touched(state, probe, tests)
        return OneContact(force + cross(arm, force), frame_forces, own, pull, [near])

    def _on_solid(
        self,
        state: Kinematics,
        probe: ContactSphere,
        solid: Solid,
        top: TopFace | None,
        stretches: Vector,
        own: slice,
        tests: int,
        branch: int,
    ) -> OneContact:
        a, (b, X_BF) = self._body(probe), self._tree.anchors[solid.link]
        between = subtract(state.poses[a][0], state.poses[b][0])
        if top:
            (depth, arm_a), normal = top.reach(state, probe, branch), top.normal
            near = top.is_touched(state, probe, tests)
        else:
            X_BS, (_, center) = X_BF @ solid.geometry.pose, center_of(state, probe, branch)
            offset = subtract(state.to_body(b, add(center, between)), X_BS.translation.tolist())
            distance, normal = signed_distance(solid.geometry, times(X_BS.rotation.T.tolist(), offset))
            normal = state.to_world(b, times(X_BS.rotation.tolist(), normal))
            depth, arm_a = probe.radius - distance, subtract(center, scale(normal, probe.radius))
            near = BoundingBox.of_probes([probe]).overlaps(state, self.groups.boxes[solid])[0]
        velocity = subtract(velocity_at(state, a, arm_a), velocity_at(state, b, add(arm_a, between)))
        spring = self._between(a, b)
        normal_force = self._normal(spring).normal_force(depth, -dot(normal, velocity))
        limit = self._friction(probe.link, solid.link) * normal_force
        friction_force, pull = _friction_across(spring, normal, stretches[own], velocity, limit)
        force = add(friction_force, scale(normal, normal_force))
        frame_forces = {probe.frame: lambda: force} if probe.frame else {}
        return OneContact(force + cross(arm_a, force), frame_forces, own, pull, [near])

    def _on_box(self, state: Kinematics, first: Solid, second: Solid, stretches: Vector, own: slice) -> OneContact:
        # Find the normal force, in the frame of the second box.
        (a, center_a, axes_a), (b, center_b, axes_b) = pose_of(state, first), pose_of(state, second)
        between = subtract(state.poses[a][0], state.poses[b][0])
        origin = subtract(center_b, between)  # the second box's centre, from the origin of the first one's body
        spring = self._between(a, b)
        spin = subtract(state.angular_velocity(a), state.angular_velocity(b))
        drift = subtract(velocity_at(state, a, origin), velocity_at(state, b, center_b))
        box = Box(
            times(axes_b, subtract(center_a, origin)),
            [times(axes_b, axis) for axis in axes_a],
            scale(first.geometry.size, 0.5),
        )
        contact = BoxContact(
            box, scale(second.geometry.size, 0.5), times(axes_b, drift), times(axes_b, spin), self._normal(spring)
        )
        normal, offset = (times(transpose(axes_b), vector) for vector in (contact.normal, contact.center))

        # Slip and twist share one limit of friction, as they do at each point of a real face.
        grip = Spring(_BOX_FRICTION_SPRINGS * spring.stiffness, _BOX_FRICTION_SPRINGS * spring.damping)
        velocity = [*cross(spin, offset, drift), contact.radius * dot(spin, normal)]
        limit = self._friction(first.link, second.link) * contact.normal_force
        (*friction_force, twist), pull = _friction_across(grip, [*normal, 0.0], stretches[own], velocity, limit)
        force, torque = add(friction_force, scale(normal, contact.normal_force)), scale(normal, twist * contact.radius)

        def on_corner(corner: ContactSphere, of_first: bool) -> Vector:
            place = subtract(center_of(state, corner)[1], origin if of_first else center_b)
            return scale(force, (1.0 if of_first else -1.0) * contact.share_at(times(axes_b, place), of_first))

        frame_forces = {
            corner.frame: partial(on_corner, corner, solid is first)
            for solid in (first, second)
            for corner in self.probes
            if corner.frame and corner.link == solid.link and corner.geometry == solid.geometry
        }
        return OneContact(force + cross(add(origin, offset), force, torque), frame_forces, own, pull, [])


def _friction_across(
    spring: Spring, normal: Vector, stretch: Vector, velocity: Vector, limit: Scalar
) -> tuple[Vector, Vector]:
    """Friction in the plane across a normal, and its pull on the stretch. What has turned out of that plane fades."""
    slip, held = (subtract(vector, scale(normal, dot(normal, vector))) for vector in (velocity, stretch))
    borne = spring.slider_force(held, slip, limit)
    return scale(borne, -1.0), scale(borne, 1 / spring.damping)


def _inverse_inertias(probes: list[ContactSphere], inverse_mass: InverseMass) -> tuple[dict[int, float], float]:
    """The inverse inertia of each body that can move, at its probes; and its growth when all of them touch at once."""
    dampers: dict[int, Array] = {}
    for probe in probes:
        body, X_BF = inverse_mass.tree.anchors[probe.link]
        dampers[body] = dampers.get(body, 0.0) + unit_damper(X_BF.apply(probe.center), probe.radius)
    inverse_inertias = {
        body: inverse_inertia
        for body, damper in dampers.items()
        if (inverse_inertia := inverse_mass.body_rate({body: damper})) > 1e-12
    }
    if not inverse_inertias:
        return {}, 1.0
    coupling = inverse_mass.body_rate(
        {body: dampers[body] / inverse_inertia for body, inverse_inertia in inverse_inertias.items()}
    )
    return inverse_inertias, min(coupling, _MOST_COUPLING)
