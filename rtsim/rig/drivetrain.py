"""What a rig's motors and its plant need to know of each other: inertias, efforts and supplies."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from rtsim.formats.mjcf.actuators import Actuator, greatest_efforts
from rtsim.models.actuators.battery import Battery
from rtsim.models.actuators.motor import Motor
from rtsim.models.stepping import Stepping
from rtsim.params import to_si
from rtsim.params.errors import ConfigError, Problem, listing
from rtsim.plant.system import PlantSystem
from rtsim.plant.tables import PlantTables
from rtsim.rig.entries import RigEntry
from rtsim.rig.netlist import Netlist


class Drivetrain:
    """A rig's simulated motors, and the transmissions between them and its joints."""

    def __init__(self, motors: Sequence[RigEntry], tables: PlantTables) -> None:
        self._models: list[Motor] = [motor.model for motor in _simulated(motors)]
        self._ratios = {name: transmission.joints for name, transmission in tables.transmission.items()}
        while coupling := self._coupling_rotors():
            for model in coupling:
                model.step_fit = replace(model.step_fit, coupled=True)

    def armatures(self) -> dict[str, float]:
        """What the motors add to each joint that they drive."""
        armatures: dict[str, float] = defaultdict(float)
        for model in self._models:
            for joint, ratio in self._ratios.get(model.joint, {model.joint: 1.0}).items():
                armatures[joint] += ratio**2 * model.joint_armature
        return dict(armatures)

    def build_plant(self, build: Callable[[Mapping[str, float]], PlantSystem], integrator: str) -> PlantSystem:
        """Build a plant with the motors' armatures, and fit the motors to its step.

        A motor that is too fast for the step can change its armature, and then the plant is built a second time.
        """
        plant = build(armatures := self.armatures())
        for model in self._models:
            with suppress(ConfigError):  # it is reported when the motor is attached
                model.fit_to_step(plant, Stepping(plant.step_s, integrator, plant.holds_efforts))
        return plant if self.armatures() == armatures else build(self.armatures())

    def _coupling_rotors(self) -> list[Motor]:
        """Rigid rotors whose inertias couple two joints, which a plant's armatures cannot do.

        The couplings of a differential's two equal rotors cancel.
        """
        shares: dict[tuple[str, str], dict[Motor, float]] = defaultdict(dict)
        for model in self._models:
            ratios = self._ratios.get(model.joint, {})
            for a, b in combinations(sorted(ratios) if model.joint_armature else (), 2):
                shares[a, b][model] = ratios[a] * ratios[b] * model.joint_armature
        uneven = (each for each in shares.values() if abs(sum(each.values())) > 1e-9 * max(map(abs, each.values())))
        return list(next(uneven, ()))


def _simulated(motors: Sequence[RigEntry]) -> list[RigEntry]:
    return [motor for motor in motors if motor.model and motor.model.simulated]


def stiffen_contacts(plant: PlantSystem, motors: Sequence[RigEntry], actuators: Iterable[Actuator]) -> list[Problem]:
    """Tell the plant how hard its motors, and the actuators of its MJCF files, can press. Returns its warnings."""
    efforts = defaultdict(float, greatest_efforts(actuators))
    for motor in _simulated(motors) if plant.contact_names else ():
        with suppress(ConfigError):  # a wrong joint or unit is reported elsewhere
            effort = _most_effort(motor, plant)
            for joint, ratio in plant.ratios(motor.model.joint).items():
                efforts[joint] += abs(ratio) * effort
    return plant.stiffen_contacts(efforts)


def _most_effort(motor: RigEntry, plant: PlantSystem) -> float:
    """The least of a motor's limits. With none: its constant command, or else its joint's limit, or else infinity."""
    model, limits, command = motor.model, motor.keys.limits, motor.keys.command
    bounds = [model.stall_effort, *([limits.effort] if limits.given("effort") else [])]
    if limits.given("command") and model.effort_per_command:
        bounds.append(max(abs(limits.value_in("command", model.command_unit))) * model.effort_per_command)
    if math.isfinite(least := float(min(bounds))):
        return least
    with suppress(ConfigError):  # the command may be a signal
        if command and model.effort_per_command:
            return float(abs(to_si(command, model.command_unit)) * model.effort_per_command)
    return plant.joint(model.joint).effort_limit or math.inf


def wire_supplies(netlist: Netlist, entries: Sequence[RigEntry]) -> None:
    """Feed each simulated motor whose supply is a signal. One that is a battery's voltage draws from that battery."""
    batteries = {f"{entry.path}.voltage": entry for entry in entries if isinstance(entry.model, Battery)}
    for motor in entries:
        if motor.kind == "motor" and motor.path in netlist.members and (signal := motor.model.supply_signal):
            place = motor.model.place("supply_voltage")
            netlist.feed(f"{motor.path}.supply", signal, place)
            if battery := batteries.get(signal):
                battery.model.add_motor(motor.model.resistance)
                netlist.feed(f"{battery.path}.motor_currents", f"{motor.path}.supply_current", place, raw=True)


def real_motor_warnings(plant: PlantSystem, motors: Sequence[RigEntry]) -> list[Problem]:
    """Warn where the gate cannot hold one of these real motors to the limits of its joints, as it otherwise does."""
    warnings = []
    for motor in (motor for motor in _simulated(motors) if motor.model.joint in plant.transmissions):
        joints = [plant.joint(name) for name in plant.ratios(motor.model.joint)]
        limited = [j.name for j in joints if any(map(math.isfinite, (j.lower, j.upper, j.effort_limit, j.speed_limit)))]
        if limited:
            message = (
                f"the limits of {listing(limited)} are not enforced on the real {motor.path}, since it drives them "
                "through a transmission; give it limits of its own, and add a [trip] on each joint's position"
            )
            warnings.append(Problem(message, motor.model.place("joint")))
    return warnings
