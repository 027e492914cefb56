"""End stops. By default they are rigid and do not bounce; a joint that is given a stiffness or a damping has a spring.

A spring that is stable at the step is as weak as its link is light, so it cannot be the default. A rigid stop instead
bounds the acceleration towards it by that of a critically damped approach. While the joint presses on that bound, the
solver sees a huge armature on it, and an effort that gives this armature the bound's acceleration. So the stop bears
any load, and the other bodies feel it. Whether the joint presses is known only after the solve, so each stop has one
state that remembers it for a step: 1 at the upper stop, -1 at the lower, and 0 between.

Only the armatures are skipped while no stop is pressed. The rest has no branches, which would cost more than they save.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from rtsim.compiler import guarded
from rtsim.compiler.graph import unshared
from rtsim.multibody.inverse_mass import InverseMass
from rtsim.multibody.spatial import Scalar, Vector, choose, dot, zeros
from rtsim.multibody.tree import Body, Tree
from rtsim.params.errors import Problem
from rtsim.plant.penalty.contact_law import Spring
from rtsim.plant.tables import JointSettings, PlantTables

_SPRING_DECAY_PER_STEP = 0.8
"""A soft stop's damping rate times the step. Explicit integrators are stable up to about 2 in all."""
_APPROACH_PER_STEP = 0.5
"""The natural frequency of the approach to a rigid stop, in rad/s, times the step."""
_HEAVY = 1e6
"""The armature of a pressed stop, over the least inertia that its joint feels."""
_PRESSED = 0.4
"""The state above which a stop counts as pressed. RK4 passes it in half a step from 0, and in one step from 1."""
_SLACK = 1e-3
"""rad/s^2 or m/s^2. It takes this much to press a stop and half as much to stay, so rounding cannot make it chatter."""
_PLAY = 1e-4
"""rad or m. No step ends further than this into a rigid stop."""


def stopped_axes(tree: Tree, tables: PlantTables) -> dict[int, Body]:
    """The elements of v that have end stops."""

    def wanted(body: Body) -> bool:
        choice = tables.joint[body.name].stops if body.name in tables.joint else None
        return bool(tables.plant.joint_stops if choice is None else choice)

    return {dof: body for dof, body in tree.single_axes.items() if wanted(body) and any(_sides(body))}


class EndStops:
    """The end stops of a plant's joints, rigid and soft."""

    def __init__(
        self, inverse_mass: InverseMass, tables: PlantTables, prescribed: Collection[int], step: float
    ) -> None:
        self._nv, self._step = inverse_mass.tree.nv, step
        self.warnings: list[Problem] = []
        stopped = {dof: body for dof, body in stopped_axes(inverse_mass.tree, tables).items() if dof not in prescribed}
        settings = {dof: tables.joint.get(body.name) or JointSettings() for dof, body in stopped.items()}
        soft = [dof for dof, joint in settings.items() if joint.given("stop_stiffness") or joint.given("stop_damping")]
        self._rigid = [
            (body, _HEAVY / float(inverse_mass.inverse_inertias[dof]))
            for dof, body in stopped.items()
            if dof not in soft
        ]
        self.state_size = len(self._rigid)
        self._springs: list[tuple[Body, Spring]] = []
        for dof, inverse_inertia in inverse_mass.coupled_inverse_inertias(soft).items():
            suitable = Spring.stable_at(inverse_inertia, step, _SPRING_DECAY_PER_STEP)
            spring = suitable.overridden(settings[dof].stop_stiffness, settings[dof].stop_damping)
            self._springs.append((stopped[dof], spring))
            if spring.longest_step(own := inverse_mass.inverse_inertias[dof]) < step:
                message = f"stop_stiffness and stop_damping {spring.advice(own, step, suitable)}"
                self.warnings.append(Problem(message, settings[dof].place("stop_stiffness")))

    def armatures(self, q: Vector, v: Vector, pressed: Vector) -> Vector:
        """The armatures of the rigid stops that are pressed, which the solver adds to those of the joints."""
        armatures = zeros(self._nv)
        any_pressed = _sum_of_squares(pressed) > 0.9 * _PRESSED**2
        for (body, heavy), state in zip(self._rigid, pressed, strict=True):
            armature = choose(self._presses(body, unshared(state, 1), q, v), heavy, 0.0)
            armatures[body.v] = guarded(armature, 0.0, any_pressed)
        return armatures

    def efforts(self, q: Vector, v: Vector, pressed: Vector) -> Vector:
        """The efforts of the soft stops, and those that give the pressed stops' armatures their accelerations."""
        efforts, armatures = zeros(self._nv), self.armatures(q, v, pressed)
        for body, spring in self._springs:
            for side, limit in _sides(body):
                efforts[body.v] = efforts[body.v] - side * spring.normal_force(
                    side * (q[body.q] - limit), side * v[body.v]
                )
        for (body, _), state in zip(self._rigid, pressed, strict=True):
            bounds = [bound for _, bound in self._bounds(body, q, v)]
            efforts[body.v] = armatures[body.v] * choose(state > 0.0, bounds[-1], bounds[0])
        return efforts

    def rates(self, q: Vector, v: Vector, a: Vector, pressed: Vector) -> Vector:
        """The rates of the states that remember which stops are pressed.

        The armature shrinks the excess of a joint's acceleration over its bound but keeps its sign, so the sign
        decides.
        """
        rates = []
        for (body, _), state in zip(self._rigid, pressed, strict=True):
            slack = choose(abs(state) > _PRESSED, 0.5 * _SLACK / _HEAVY, _SLACK)
            # The tiny value keeps a relaxing state out of the subnormal numbers, which are slow.
            pull = 1e-40
            for side, bound in self._bounds(body, q, v):
                pull = choose(side * (a[body.v] - bound) > slack, side / self._step, pull)
            rates.append(pull - state * (1 / self._step))
        return rates

    def confined(self, q: Vector) -> Vector:
        """q, kept inside the rigid stops.

        A very light link can cross its whole range in the one step before its stop is known to be pressed.
        """
        q = list(q)
        for body, _ in self._rigid:
            q[body.q] = np.clip(q[body.q], body.joint.lower - _PLAY, body.joint.upper + _PLAY)
        return q

    def _presses(self, body: Body, state: Scalar, q: Vector, v: Vector) -> Scalar:
        """Whether the stop on the side of the state's sign is pressed.

        A released state can overshoot zero in a trial stage, so only the stop with the tighter bound counts.
        """
        middle = (body.joint.lower + body.joint.upper) / 2
        if not np.isfinite(middle):
            return _sides(body)[0][0] * state > _PRESSED
        ahead = q[body.q] + 2 * self._step / _APPROACH_PER_STEP * v[body.v]
        return np.logical_and(abs(state) > _PRESSED, state * (ahead - middle) >= 0)

    def _bounds(self, body: Body, q: Vector, v: Vector) -> Iterator[tuple[float, Scalar]]:
        rate = _APPROACH_PER_STEP / self._step
        return ((side, rate**2 * (limit - q[body.q]) - 2 * rate * v[body.v]) for side, limit in _sides(body))


def _sum_of_squares(values: Vector) -> Scalar:
    """Summed by halves, so that the processor need not wait for each term in turn."""
    half = len(values) // 2
    return dot(values, values) if half <= 2 else _sum_of_squares(values[:half]) + _sum_of_squares(values[half:])


def _sides(body: Body) -> list[tuple[float, float]]:
    """The direction of each stop, and where it is."""
    return [(side, limit) for side, limit in ((-1.0, body.joint.lower), (1.0, body.joint.upper)) if np.isfinite(limit)]
