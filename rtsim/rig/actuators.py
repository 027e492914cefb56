"""Wires the actuators and sensors of a rig's MJCF files: their commands, and on the traced engine their models."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rtsim.formats.mjcf.actuators import Actuator
from rtsim.models.mjcf.base import OnPlantPorts
from rtsim.models.stepping import Stepping
from rtsim.params.errors import ConfigError, Place, Problem, Problems, suggest
from rtsim.params.units import ANY_UNIT, to_si
from rtsim.plant.config import PlantFiles
from rtsim.plant.system import PlantSystem
from rtsim.plant.tables import PlantTables
from rtsim.rig.netlist import PLANT, Netlist, signal_of
from rtsim.rig.relays import Relay
from rtsim.systems.signal import Signal


def with_chosen_actuators(files: PlantFiles, tables: PlantTables, motor_joints: Collection[str]) -> PlantFiles:
    """The files, less the actuators that the rig turns off or that a motor on the same joint replaces."""
    problems, kept, driven = Problems(), {}, set(motor_joints)
    driven |= {joint for name, shaft in tables.transmission.items() if name in driven for joint in shaft.joints}
    for name in tables.actuator.keys() - files.actuators.keys():
        message = f"no MJCF file of the rig has this actuator; {suggest(name, files.actuators)}"
        problems.add(message, tables.actuator[name].place())
    for name, actuator in files.actuators.items():
        given, shared = tables.actuator.get(name), [joint for joint in actuator.joints if joint in driven]
        if shared and given and given.enabled:
            message = f'a motor drives "{shared[0]}" in place of this actuator; leave out one, or set enabled = false'
            problems.add(message, given.place())
        elif not shared and (not given or given.enabled):
            kept[name] = actuator
    problems.raise_if_any()
    return replace(files, actuators=kept)


def add_actuators(netlist: Netlist, files: PlantFiles, plant: PlantSystem, stepping: Stepping) -> list[Problem]:
    """Make each actuator's command a signal, and give it to what runs the actuator. Returns warnings."""
    signals, warnings, ports, is_traced = [], [], netlist.members[PLANT], type(plant) is PlantSystem
    for name, actuator in files.actuators.items():
        given, count, path = plant.tables.actuator.get(name), len(actuator.controls), f"actuator.{name}"
        command, place = (given.command, given.place("command")) if given else (None, actuator.place)
        if not count:
            if command is not None:
                raise ConfigError("this actuator takes no control; leave this out", place)
            continue
        labels = tuple(f"control{i}" for i in range(count)) if count > 1 else ()
        signals.append(Signal(f"{name}.command", count, actuator.control_unit, labels=labels))
        at_start = actuator.controls if count > 1 else actuator.controls[0]
        netlist.feed(f"{path}.command", at_start if command is None else command, place)
        warnings += _clamp_warnings(actuator, command, place)
        if ports.port(ports.inputs, f"{path}.control"):
            netlist.feed(f"{PLANT}.{path}.control", f"{path}.command", place)
    if signals:
        netlist.add("actuator", Relay(signals=tuple(signals)), plant.tables.place("actuator"))
    return warnings + (_add_traced_models(netlist, files, plant, stepping) if is_traced and files.mjcf_robots else [])


def _clamp_warnings(actuator: Actuator, command: Any, place: Place) -> list[Problem]:
    """A warning if a constant command is outside the actuator's range, as an angle in degrees with no unit is."""
    lower, upper = actuator.control_range
    with suppress(ConfigError):  # it may be a signal or a list, and a wrong unit is reported elsewhere
        if command is not None and not lower <= (value := to_si(command, actuator.control_unit or ANY_UNIT)) <= upper:
            message = (
                f"{value:g} is outside the actuator's ctrlrange, [{lower:g}, {upper:g}], and acts as its nearer end; "
                "a bare number is SI"
            )
            return [Problem(message, place)]
    return []


def _add_traced_models(netlist: Netlist, files: PlantFiles, plant: PlantSystem, stepping: Stepping) -> list[Problem]:
    """Add the models by which the traced engine runs what the files have beside rigid bodies. Returns warnings."""
    from rtsim.models.mjcf.actuators import MjcfActuators
    from rtsim.models.mjcf.passive import MjcfPassiveForces
    from rtsim.models.mjcf.sensors import MjcfSensors

    warnings = []
    for index, robot in enumerate(files.mjcf_robots):
        actuators = [actuator for actuator in robot.actuators if actuator.name in files.actuators]
        sensors, place = MjcfSensors(robot, files.actuators), robot.settings.place("description")
        _add(netlist, f"mjcf{index}.actuators", MjcfActuators(robot, actuators), place)
        _add(netlist, f"mjcf{index}.passive", MjcfPassiveForces(robot, plant), place)
        _add(netlist, f"mjcf{index}.sensors", sensors, place)
        warnings += sensors.left_out
        for actuator in (actuator for actuator in actuators if actuator.dynamics.startswith("filter")):
            what, pole = f'the filter of "{actuator.name}"', -1 / actuator.time_constant
            warnings += stepping.pole_warnings([pole], what, 'use engine = "mujoco"', actuator.place)
    return warnings


def _add(netlist: Netlist, path: str, model: OnPlantPorts, place: Place) -> None:
    if not (model.loads or model.signals):
        return
    members = netlist.add(path, model, place, logged=False)
    for name in model.sources:
        # It touches the plant physically, which a fault on a signal does not change. Its command is a signal.
        netlist.feed(f"{path}.{name}", name, place, raw=not name.endswith(".command"))
    for name in model.loads:
        netlist.apply(f"{path}.{name}", name, place)
    for name in model.signals:
        netlist.name(signal_of(name, members.outputs[name]), f"{path}.{name}")
