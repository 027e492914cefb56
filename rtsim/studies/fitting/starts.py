"""A first guess at the state in which a stretch starts, from what its log has. The fit then corrects it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rtsim.multibody.tree import Tree
from rtsim.native.record import Floats
from rtsim.rig import Rig
from rtsim.studies.fitting.sources import FitSource
from rtsim.studies.fitting.stretches import Samples, Stretch
from rtsim.studies.fitting.twin import FittedTwin

_NEAREST = 25
"""How many samples a parabola is drawn through, for a position and a velocity."""
_LEAD_TICKS = 100
_PORTS = ("position", "velocity")
_POSITION_DOUBT, _OTHER_DOUBT = 1.0, 10.0
"""How far a start may be from its guess, in SI. These only hold the states of which the matched signals say nothing."""
_RANGE_DOUBT = 0.25
"""The same as a share of a joint's range. A start far past a soft end stop gives a kick, with which noise is fitted."""


class _Encoder(NamedTuple):
    joints: list[str]
    reading: Floats
    """The matrix that takes the state to its position and velocity."""
    wraps: bool


class StartGuesser:
    """Reads a start from a simulated log's own states, and from a real log's encoders."""

    def __init__(self, rig: Rig, twin: FittedTwin) -> None:
        self._twin, self._initial = twin, twin.initial_state
        self._of_models = np.zeros(len(self._initial), bool)
        for name, at in twin.states.items():
            self._of_models[at] = not name.startswith("plant.")
        self._states: dict[str, slice] = {}
        """By the signal that shows it, a part of the state."""
        self._encoders: dict[str, _Encoder] = {}
        self._joints: list[str] = []
        """Those that forces move."""
        self._servos = {
            motor.path: motor.model.joint for motor in twin.file.motors if motor.model.mode in ("position", "impedance")
        }
        """The joint of each motor that holds a position."""
        self._positions = twin.states.get("plant.q", slice(0))
        self._position_doubts = np.full(len(self._initial[self._positions]), _POSITION_DOUBT)
        if rig.plant and "plant.q" in twin.states:
            self._read_plant(rig, twin)
        for name, port in twin.rig.program.ports.items():
            if (state := port.leaf.key(port.port.state)) in twin.states and name.startswith("model."):
                self._states[name] = twin.states[state]
        self.signals = [*self._states, *self._encoders]
        """All that a guess can use."""

    def _read_plant(self, rig: Rig, twin: FittedTwin) -> None:
        assert rig.plant
        tree, tables = Tree(rig.plant.scene), rig.plant.tables.joint
        for name in tree.joint_names:
            if name not in tables or not (tables[name].type == "locked" or tables[name].prescribed):
                self._joints.append(name)
            at, joint = tree.coordinates[name], rig.plant.scene.joints[name]
            if joint.nv == 1 and joint.upper > joint.lower:
                self._position_doubts[at.q.start] = min(_RANGE_DOUBT * (joint.upper - joint.lower), _POSITION_DOUBT)
            for port, state, where in (("position", "plant.q", at.q), ("velocity", "plant.v", at.v)):
                first = twin.states[state].start
                self._states[f"joint.{name}.{port}"] = slice(first + where.start, first + where.stop)
        for entry in (entry for entry in rig.assembly.entries if entry.kind == "encoder" and entry.model.joint):
            ratios, reading = rig.plant.ratios(entry.model.joint), np.zeros((2, len(self._initial)))
            if ratios.keys() <= {*tree.joint_names}:
                for name, ratio in ratios.items():
                    for row, port in enumerate(_PORTS):
                        reading[row, self._states[f"joint.{name}.{port}"]] = ratio * entry.model.gearing
                self._encoders[f"{entry.path}.position"] = _Encoder([*ratios], reading, entry.model.wrap != "none")

    def unmeasured(self, source: FitSource) -> list[str]:
        """The joints of whose positions a log says nothing."""
        known = self._encoded(source) | self._simulated(source)
        known |= {joint for joint in self._joints if self._trusts(source, f"joint.{joint}.position")}
        return [joint for joint in self._joints if joint not in known]

    def guess(self, stretch: Stretch, tick: int, delays: Mapping[str, float]) -> tuple[Floats, Floats]:
        """The state at a tick of a stretch, and how far each of its numbers may be off: 0 if it is known."""
        state, hidden, time = self._initial.copy(), self._of_models.copy(), tick * self._twin.step_s
        known = {f"joint.{joint}.{port}" for joint in self._simulated(stretch.source) for port in _PORTS}
        usable = {
            name: samples
            for name, samples in stretch.samples.items()
            if len(samples.time) and (name in known or self._trusts(stretch.source, name))
        }
        if encoders := {name: each for name, each in self._encoders.items() if name in usable}:
            reading = np.vstack([each.reading for each in encoders.values()])
            read = [_motion(usable[name], time + delays.get(name, 0.0), each.wraps) for name, each in encoders.items()]
            state += np.linalg.lstsq(reading, np.ravel(read) - reading @ state)[0]
        for name, at in self._states.items():
            if name in usable:
                state[at] = usable[name].values[np.abs(usable[name].time - time).argmin()]
                hidden[at] = False
        # A model's state that no signal shows, such as a rotor's speed, is guessed from where the commands take it.
        if hidden.any() and self._twin.run(stretch.time + time, state, stretch.played[tick:][:_LEAD_TICKS]) is not None:
            state[hidden] = self._twin.final_state[hidden]
        doubt = _OTHER_DOUBT * np.maximum(np.abs(state), 1.0)
        doubt[self._positions] = self._position_doubts
        for name in known & usable.keys():
            doubt[self._states[name]] = 0.0
        return state, doubt

    def _encoded(self, source: FitSource) -> set[str]:
        """The joints that an encoder of a log measures."""
        return {joint for name, each in self._encoders.items() if self._trusts(source, name) for joint in each.joints}

    def _simulated(self, source: FitSource) -> set[str]:
        """The joints that simulated servos held beside real parts, as when one drive of an arm is on the bench.

        They were where the log says. A search for their starts would bend the arm to make up for wrong keys.
        """
        real = {motor for host in source.hosts.values() for motor in host["motors"]}
        held = {joint for motor, joint in self._servos.items() if source.has_real_parts and motor not in real}
        logged = {joint for joint in held if all(f"joint.{joint}.{port}" in source for port in _PORTS)}
        return logged - self._encoded(source)

    def _trusts(self, source: FitSource, name: str) -> bool:
        """Beside real parts, the logged plant and its simulated sensors are the old twin's, which may be anywhere."""
        if not source.has_real_parts:
            return name in source
        return name in source and any(name in host["signals"] for host in source.hosts.values())


def _motion(samples: Samples, time: float, wraps: bool) -> tuple[float, float]:
    first = max(min(int(np.searchsorted(samples.time, time)) - _NEAREST // 2, len(samples.time) - _NEAREST), 0)
    times, values = samples.time[first : first + _NEAREST] - time, samples.values[first : first + _NEAREST, 0]
    powers = np.vander(times, min(3, len(times)), increasing=True)
    position, velocity, *_ = *np.linalg.lstsq(powers, np.unwrap(values) if wraps else values)[0], 0.0
    return float(position), float(velocity)
