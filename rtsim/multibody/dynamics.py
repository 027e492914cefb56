"""The equations of motion at one state, for floats and traced values alike.

Loads are wrenches on bodies, keyed by body and given in the body's frame.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from rtsim.multibody.kinematics import Kinematics
from rtsim.multibody.mass import MassSolver
from rtsim.multibody.spatial import (
    Matrix,
    RigidInertia,
    Scalar,
    Vector,
    add,
    dot,
    force_out,
    inertia_out,
    newton_euler,
    scale,
    subtract,
    times,
    zeros,
)
from rtsim.multibody.tree import Tree, steps_of

GRAVITY = (0.0, 0.0, -9.81)
Loads = dict[int, Vector]


def add_load(loads: Loads, body: int, wrench: Vector) -> None:
    loads[body] = add(loads.get(body, zeros(6)), wrench)


class Dynamics(Kinematics):
    """`prescribed` holds the elements of v whose motion is given; `tunable` the inertias that the tree left out."""

    def __init__(
        self,
        tree: Tree,
        q: Sequence[Scalar],
        v: Sequence[Scalar],
        gravity: Sequence[Scalar] = GRAVITY,
        prescribed: Collection[int] = (),
        tunable: Mapping[str, RigidInertia] | None = None,
    ) -> None:
        super().__init__(tree, q, v)
        self.gravity, self.prescribed = list(gravity), prescribed
        self.inertias, self._regrouped = [body.inertia for body in tree.bodies], list(tree.regrouped)
        for frame, inertia in (tunable or {}).items():
            body, X_BF = tree.anchors[frame]
            moved = inertia_out(steps_of(X_BF), inertia)
            self.inertias[body] += moved
            self._regrouped[body] += moved

    @cached_property
    def solver(self) -> MassSolver:
        return MassSolver(self, self._regrouped, self.tree.armature, self.prescribed)

    def forward(self, efforts: Sequence[Scalar], loads: Loads | None = None, given: Vector | None = None) -> Vector:
        """The accelerations. `given` holds those of the prescribed axes, and zero for the others."""
        given = given or zeros(self.tree.nv)
        return add(given, self.solver.solve(efforts, self._wrenches(self._regrouped, given, loads)))

    def inverse(self, a: Sequence[Scalar], loads: Loads | None = None) -> Vector:
        """The efforts that give the accelerations `a`."""
        efforts = self.efforts(self._wrenches(self._regrouped, a, loads))
        return [effort + rotor * x for effort, rotor, x in zip(efforts, self.tree.armature, a, strict=True)]

    def reactions(self, a: Sequence[Scalar], loads: Loads | None = None) -> Loads:
        """The wrench that each body gets from its parent."""
        return self._gathered(self._wrenches(self.inertias, a, loads))

    def efforts(self, loads: Loads) -> Vector:
        """The joint efforts that do the same as `loads`."""
        efforts = zeros(self.tree.nv)
        for index, wrench in self._gathered(loads).items():
            body = self.tree.bodies[index]
            for axis, dof in body.dofs:
                efforts[dof] = efforts[dof] + body.multiplier * wrench[axis]
        return efforts

    def mass_matrix(self) -> Matrix:
        entries = MassSolver(self, self._regrouped, self.tree.armature, cuts=()).entries
        return [[entries[i].get(j, 0.0) for j in range(self.tree.nv)] for i in range(self.tree.nv)]

    def energy(self) -> Scalar:
        """Kinetic, and potential in uniform gravity from the world's origin, of everything that moves."""
        energy = 0.5 * dot(self.tree.armature, [x * x for x in self.v])
        for index, inertia in enumerate(self.inertias[1:], 1):
            velocity = self.velocities[index]
            moment = add(scale(self.poses[index][0], inertia.mass), self.to_world(index, inertia.moment))
            energy = energy + 0.5 * dot(velocity, times(inertia.matrix(), velocity)) - dot(self.gravity, moment)
        return energy

    def _wrenches(self, inertias: Sequence[RigidInertia], a: Sequence[Scalar], loads: Loads | None) -> Loads:
        """What each body needs from its joints."""
        motions, loads = self.motions(a, self.gravity), loads or {}
        return {
            index: subtract(newton_euler(inertias[index], m.w, m.dw, m.a), loads.get(index, zeros(6)))
            for index, m in enumerate(motions)
            if index
        }

    def _gathered(self, loads: Loads) -> Loads:
        """Each body's wrench with those of all bodies beyond it."""
        total = dict(loads)
        for index in range(len(self.tree.bodies) - 1, 0, -1):
            if index in total:
                add_load(total, self.tree.bodies[index].parent, force_out(self.steps[index], total[index]))
        return total
