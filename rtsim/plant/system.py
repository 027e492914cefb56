"""The plant as a System: a scene with its joints' own forces, loops, contact and prescribed motion."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rtsim.compiler import array
from rtsim.multibody.dynamics import Dynamics
from rtsim.multibody.inverse_mass import unit_damper
from rtsim.multibody.kinematics import Kinematics, normalized, quaternions
from rtsim.multibody.rotations import Array
from rtsim.multibody.scene import Joint, Scene
from rtsim.multibody.spatial import elements, length
from rtsim.params import Param
from rtsim.params.errors import NOWHERE, ConfigError, Place, Problem, suggest
from rtsim.plant.equations import MotionEquations
from rtsim.plant.mechanism import build_mechanism
from rtsim.plant.penalty.passing import passages
from rtsim.plant.penalty.pressing import presses
from rtsim.plant.plant import Plant
from rtsim.plant.ports import JOINT_OUTPUTS, PlantPorts
from rtsim.plant.tables import PlantTables
from rtsim.plant.tunable_joint import TunableJoint
from rtsim.systems import (
    Diagram,
    Input,
    Member,
    Output,
    State,
    System,
    View,
    after_step,
    derivative,
    output,
    projection,
)


class TunableInertia(System):
    """A body's inertia, held where it can be set during a run."""

    mass = Param("kg", non_negative=True, description="Changing it leaves the inertia as it is.")
    center_of_mass = Param.vector("m", description="In the body's frame.")
    inertia = Param.inertia(judged=False, description="The tensor about the centre of mass, in the body's axes.")

    def check(self) -> None:
        if np.linalg.eigvalsh(self.inertia)[0] < -1e-6 * np.abs(self.inertia).max():
            raise ConfigError("has a negative principal moment, as no body can", self.place("inertia"))

    @output(13)
    def parameters(self, c: View) -> Any:
        return array([c.mass, *c.center_of_mass, *np.ravel(c.inertia)])


class PlantSystem(System):
    """The simulated mechanism as one System. Make it with `build_plant`; docs/plant.md lists its ports."""

    holds_efforts = False
    """Whether the efforts on its inputs are held over each step, whatever the integrator."""
    warnings: list[Problem]
    contact_meshes: list[Path]
    """The mesh files that its dynamics depend on."""
    contact_names: list[str]
    """Each C for which there is a port contact.C.force."""
    ground_height: float | None
    """The height of the ground, or None where there is none or it slopes."""

    def __init__(self, scene: Scene, tables: PlantTables, armature: Mapping[str, float], step_s: float) -> None:
        super().__init__()
        self.scene, self.tables, self.step_s = scene, tables, step_s
        self._motors_armature = armature
        centers, mechanism = self._build(), self._mechanism
        self.transmissions = mechanism.transmissions
        self.initial_q = np.array(mechanism.start.q)
        self.prescriptions = [source for prescription in mechanism.prescriptions for source in prescription.sources]
        """The inputs that the rig is to feed, each with a signal's name or a constant, and where that was written."""
        self.bodies = {
            name: frame.inertia
            for name, frame in scene.frames.items()
            if frame.inertia and frame.inertia.mass and mechanism.tree.anchors[name][0]
        }
        """The frames that have mass and can move."""
        self.contact_signals = {
            f"contact.{link}.force": {"frame": link, "point": center.tolist()} for link, center in centers.items()
        }
        """For each contact signal, the frame and the point at which a viewer draws it."""
        for name in tables.plant.signals:
            if not isinstance(self.declare_port(name), Output):
                way_out = suggest(name, self.offered_ports())
                raise ConfigError(f'the plant has no output "{name}"; {way_out}', tables.plant.place("signals"))
        names = [*mechanism.tree.coordinates, *self.transmissions]
        joints = [f"joint.{name}.{port}" for name in names for port in JOINT_OUTPUTS]
        self.signal_names = list(dict.fromkeys([*joints, *self.contact_signals, *tables.plant.signals]))
        """The outputs that are worth logging."""

    def _build(self) -> Mapping[str, Array]:
        """Set up what depends on the engine. Returns the middle of each link that makes contact, in its frame."""
        self._mechanism = mechanism = build_mechanism(self.scene, self.tables, self._motors_armature, self.step_s)
        contacts = mechanism.contacts
        self.warnings, self.contact_meshes = mechanism.warnings, mechanism.meshes
        self.contact_names = contacts.names if contacts else []
        level = contacts and self.tables.contact.ground and contacts.ground.normal[2] == 1.0
        self.ground_height = contacts.ground.height if contacts and level else None
        self._equations = MotionEquations(mechanism, self.tables.plant.gravity.tolist())
        self._ports = PlantPorts(mechanism, self._equations, self.contact_names)
        return contacts.centers if contacts else {}

    @cached_property
    def plant(self) -> Plant:
        """Its rigid bodies alone, with the same q and v."""
        return Plant(self.scene, gravity=self.tables.plant.gravity)

    def joint(self, name: str, place: Place = NOWHERE) -> Joint:
        """The joint of that name, or a transmission's shaft. It raises ConfigError if there is neither."""
        if name in self.transmissions:
            return self.transmissions[name].joint
        if name not in self.scene.joints:
            way_out = suggest(name, [*self.scene.joints, *self.transmissions])
            raise ConfigError(f'there is no joint "{name}"; {way_out}', place)
        return self.scene.joints[name]

    def ratios(self, joint: str) -> Mapping[str, float]:
        """The joints that a transmission's shaft is geared to, with their ratios. Any other joint is its own."""
        return self.transmissions[joint].ratios if joint in self.transmissions else {joint: 1.0}

    def joint_inertia(self, joint: str) -> float:
        """The inertia that an effort on a joint with one axis meets at the start; infinite if no effort moves it."""
        efforts = np.zeros(self._mechanism.tree.nv)
        for name, ratio in self.ratios(joint).items():
            if at := self._mechanism.tree.coordinates.get(name):
                efforts[at.v.start] += ratio * at.multiplier
        inverse_inertia = self._mechanism.inverse_mass.initial_inverse_inertia(efforts) if efforts.any() else 0.0
        return 1 / inverse_inertia if inverse_inertia > 0 else math.inf

    def holding_efforts(self) -> dict[str, float]:
        """The effort that each joint needs against gravity at the start, unless it rests on an end stop.

        It is empty for a plant that floats or has loops, where the ground or the loops share the load.
        """
        tree, q = self._mechanism.tree, self._mechanism.start.q
        if self._mechanism.loops or any(self.joint(name).nv > 1 for name in tree.joint_names):
            return {}
        at_rest = [0.0] * tree.nv
        needed, efforts = Dynamics(tree, q, at_rest, self.plant.gravity).inverse(at_rest), {}
        for name in tree.joint_names:
            at, joint = tree.coordinates[name], self.joint(name)
            effort, position = float(needed[at.v.start]), q[at.q.start]
            if not math.isclose(position, joint.lower if effort > 0 else joint.upper, abs_tol=1e-6):
                efforts[name] = effort
        return efforts

    def frame_inverse_inertia(self, frame: str) -> float:
        """The most that a frame's origin accelerates under a unit force."""
        body, X_BF = self._mechanism.tree.anchor(frame)
        return self._mechanism.inverse_mass.body_rate({body: unit_damper(X_BF.translation)}) if body else 0.0

    def stiffen_contacts(self, efforts: Mapping[str, float]) -> list[Problem]:
        """Make the default contact springs bear the most that motors give these joints, or warn that they cannot."""
        mechanism, contacts = self._mechanism, self._mechanism.contacts
        if not (contacts and efforts):
            return []
        start = Kinematics(mechanism.tree, mechanism.start.q, mechanism.start.v)
        return contacts.stiffen(list(presses(start, contacts.probes, efforts, mechanism.prescribed)))

    def corrections(self) -> list[str]:
        """What is not modelled as it was in release 0.1.0."""
        return self._mechanism.contacts.corrections() if self._mechanism.contacts else []

    def _states_from_first_release(self, states: dict[str, Any]) -> dict[str, Any]:
        if (contacts := self._mechanism.contacts) and "contact_stretch" in states:
            return states | {"contact_stretch": contacts.stretches_from_first_release(states["contact_stretch"])}
        return states

    def add_to(self, diagram: Diagram, name: str = "plant") -> None:
        """Add the plant, and a system "body.B" for each tunable body and "joint.J" for each tunable joint."""
        diagram.add(name, self, self.tables.plant.place())
        for body in self._mechanism.tunable:
            inertia, place = self.scene.frames[body].inertia, self.tables.body[body].place()
            assert inertia is not None
            values = TunableInertia(mass=inertia.mass, center_of_mass=inertia.center, inertia=inertia.tensor)
            diagram.add(f"body.{body}", values, place)
            diagram.connect(f"body.{body}.parameters", f"{name}.body.{body}.parameters", place, raw=True)
        for joint in self._mechanism.tunable_joints:
            path, place = f"joint.{joint}", self.tables.joint[joint].place()
            diagram.add(path, TunableJoint.of(self.scene.joints[joint], self._motors_armature.get(joint, 0.0)), place)
            diagram.connect(f"{path}.changes", f"{name}.{path}.changes", place, raw=True)

    def declare(self) -> dict[str, Member]:
        mechanism = self._mechanism
        members: dict[str, Member] = {f"body.{name}.parameters": Input(13) for name in mechanism.tunable}
        members |= {f"joint.{name}.changes": Input(3) for name in mechanism.tunable_joints}
        members |= self._motion()
        for prescription in mechanism.prescriptions:
            members |= prescription.members()
        return members

    def _motion(self) -> dict[str, Member]:
        """The states, and the events that move them."""
        mechanism, equations, start = self._mechanism, self._equations, self._mechanism.start
        members: dict[str, Member] = {}
        contact_size = mechanism.contacts.state_size if mechanism.contacts else 0
        states = {
            "q": (start.q, lambda _, c: array((state := c.cached(equations.state)).position_rates(state.v))),
            "v": (start.v, lambda _, c: array(c.cached(equations.solution).a)),
            "joint_stretch": (
                [0.0] * mechanism.joint_forces.state_size,
                lambda _, c: array(c.cached(equations.solution).friction_rates),
            ),
            "stop_pressed": (
                [0.0] * mechanism.stops.state_size,
                lambda _, c: array(c.cached(equations.solution).stop_rates),
            ),
            "contact_stretch": ([0.0] * contact_size, lambda _, c: array(c.cached(equations.contact)[1])),
        }
        for name, (initial, rates) in states.items():
            if initial:
                members[name] = State(len(initial), initial=initial, position=name == "q")
                members[f"{name}_rate"] = derivative(name)(rates)
        if mechanism.loops:
            members["close_loops"] = projection("q", "v")(PlantSystem._close_loops)
            members["check_loops"] = after_step(PlantSystem._check_loops)
        elif quaternions(mechanism.tree) or mechanism.stops.state_size:
            members["normalize"] = projection("q")(PlantSystem._normalize)
        if mechanism.contacts and (mechanism.contacts.shapes.pairs or mechanism.contacts.shapes.box_pairs):
            members["check_passing"] = projection()(PlantSystem._check_passing)  # so it runs after every substep
        return members

    def declare_port(self, name: str) -> Input | Output | None:
        return self._ports.find(name)

    def offered_ports(self) -> Iterable[str]:
        return self._ports.names()

    def _state_behind(self, output: str) -> tuple[str, range] | None:
        kind, _, rest = output.partition(".")
        name, _, quantity = rest.rpartition(".")
        if kind != "joint" or quantity not in ("position", "velocity"):
            return None
        if mimic := self.scene.joints[name].mimic:
            raise ConfigError(f'joint "{name}" mimics "{mimic.joint}"; set that one')
        at = self._mechanism.tree.coordinates[name]
        if self._mechanism.prescribed.intersection(at.v):
            raise ConfigError(f'joint "{name}" is locked or prescribed, so it cannot be set; change [joint.{name}]')
        return ("q", at.q) if quantity == "position" else ("v", at.v)

    def _normalize(self, c: View) -> Any:
        return array(self._mechanism.stops.confined(normalized(self._mechanism.tree, elements(c.q))))

    def _close_loops(self, c: View) -> Any:
        q, v = c.cached(self._equations.constraints).project()
        return array(q), array(v)

    def _check_passing(self, c: View) -> None:
        contacts, state = self._mechanism.contacts, c.cached(self._equations.state)
        assert contacts
        found = passages(contacts.shapes, contacts.groups, state, contacts.ground.normal, self.step_s)
        for (first, second), passed in found.items():
            reason = (
                f'"{first}" is passing through "{second}", which is too thin to stop it at that speed or load; make it '
                "thicker, or raise contact.stiffness and executive.substeps"
            )
            c.fail(reason.replace("{", "{{").replace("}", "}}"), when=passed > 0.0)

    def _check_loops(self, c: View) -> None:
        errors = c.cached(self._equations.constraints).errors_by_loop
        for (name, loop), error in zip(self.tables.loop.items(), errors, strict=True):
            gap, title = length(error[:3]), name.replace("{", "{{").replace("}", "}}")
            reason = f'loop "{title}" has come apart by {{}} m; it was driven past its reach, or the step is too long'
            c.fail(reason, when=gap > loop.tolerance, values=(gap,))
