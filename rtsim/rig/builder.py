"""Wires a rig: the plant, its parts and models, the devices, and the gate between the commands and the motors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, permutations

from rtsim.devices import Device, Part, make_device
from rtsim.devices.driver import bridged_paths
from rtsim.devices.runtime.buses import make_bus, members_of
from rtsim.devices.transports.can.bus import CanBus
from rtsim.executive.settings import ExecutiveSettings
from rtsim.models.gate import ARMED, Gate
from rtsim.models.registry import PARTS
from rtsim.models.stepping import Stepping, WarnsOfInstability
from rtsim.models.wiring import AttachesToPlant, MayBeReal, WarnsOfStep, Wiring
from rtsim.params import Table
from rtsim.params.errors import ConfigError, Problem, Problems, suggest
from rtsim.plant.config import PLANT_TABLES, PlantFiles, PlantTables, build_plant, read_plant
from rtsim.plant.engine import mujoco_step, step_warnings, uses_mujoco
from rtsim.plant.system import PlantSystem
from rtsim.rig.actuators import add_actuators, with_chosen_actuators
from rtsim.rig.commands import add_commands, command_signal
from rtsim.rig.dependencies import Dependencies
from rtsim.rig.drivetrain import Drivetrain, real_motor_warnings, stiffen_contacts, wire_supplies
from rtsim.rig.entries import RigEntry, named_tables, read_entries
from rtsim.rig.gate_builder import GateBuilder
from rtsim.rig.gated_motor import GatePlan
from rtsim.rig.guard import Guard
from rtsim.rig.homing import homing_signals
from rtsim.rig.idle_keys import idle_key_warnings
from rtsim.rig.live_limits import Twin
from rtsim.rig.name_checks import check_names_early, check_references
from rtsim.rig.netlist import PLANT, Netlist, signal_of
from rtsim.rig.procedures import procedure_warnings, wire_procedure
from rtsim.rig.relays import Relay
from rtsim.rig.tables import MotorKeys
from rtsim.systems.flat.flatten import outside_of
from rtsim.systems.flat.members import Members
from rtsim.systems.signal import Signal


@dataclass(frozen=True)
class Assembly:
    """A rig that is wired, and ready to be compiled."""

    netlist: Netlist
    files: PlantFiles | None
    plant: PlantSystem | None
    entries: list[RigEntry]
    """Every sensor, motor and model."""
    parts: dict[str, RigEntry]
    """The sensors and motors, by path."""
    motors: list[RigEntry]
    devices: list[Device]
    real_motors: list[str]
    gate: Gate
    guard: Guard
    protected: set[str]
    """The signals that no injected fault may touch."""
    warnings: list[Problem]


def assemble(document: Table, settings: ExecutiveSettings, problems: Problems, first_rules: bool = False) -> Assembly:
    """Wire a rig file, or raise ConfigError with every problem found, those already in `problems` included.

    `first_rules` keeps the gate to the checks of release 0.1.0, for the replay of a log that it made.
    """
    return _Builder(document, settings, problems, first_rules).build()


class _Builder:
    """Makes the `Assembly` of a rig file, in the steps of `build`.

    What is sound is wired even where something else is wrong, so that all the mistakes are reported together.
    """

    def __init__(self, document: Table, settings: ExecutiveSettings, problems: Problems, first_rules: bool) -> None:
        self._document, self._problems, self._first_rules = document, problems, first_rules
        self._settings, self._step_ns = settings, settings.step_ns
        self._substep_s = settings.step_ns * 1e-9 / settings.substeps
        self._given_substeps = settings.substeps if settings.given("substeps") else None
        self._wirings: dict[str, Wiring] = {}
        self.netlist = Netlist(settings.step_ns / 1e9)
        self.files: PlantFiles | None = None
        self.plant: PlantSystem | None = None
        self.entries: list[RigEntry] = []
        self.devices: list[Device] = []
        self.warnings: list[Problem] = []

    @property
    def parts(self) -> dict[str, RigEntry]:
        return {entry.path: entry for entry in self.entries if entry.kind != "model"}

    @property
    def motors(self) -> list[RigEntry]:
        return [entry for entry in self.entries if entry.kind == "motor"]

    @property
    def real_motors(self) -> list[str]:
        return [path for device in self.devices for path in device.real_motors]

    def build(self) -> Assembly:
        problems = self._problems
        document = self._read_plant_and_entries()
        known = self._make_devices(document)
        self._add_outside_signals(document)
        for entry in [each for each in self.entries if not problems.found or self._stands_alone(each)]:
            with problems.gather(entry.table.place()):
                wire_procedure(self.netlist, entry, self.entries, known, problems)
                self._add_entry(entry)
        wire_supplies(self.netlist, self.entries)
        self.warnings += add_commands(self.netlist, self.motors, self._substep_s, problems)
        if problems.found:
            plant_is_broken = not self.plant and bool(document.only(*PLANT_TABLES))
            check_names_early(self.entries, known, plant_is_broken, problems)
            self.netlist.finish(Problems())  # a signal that is missing may only be waiting for a mistake to be mended
            self._raise_problems()

        self._add_reports()
        plan = GatePlan(self.netlist, self.parts, self.devices, self.plant, self._first_rules)
        gate_builder = GateBuilder(plan, document, problems)
        gate = gate_builder.build()
        self._check_device_reads()
        check_references(self.entries, self.plant, self.netlist.signals, self.devices, problems)
        self.netlist.finish(problems)
        if problems.found:
            self._raise_problems()
        if self.real_motors:
            dependencies = Dependencies(self.netlist, self.devices, [motor.path for motor in self.motors])
            self.warnings += procedure_warnings(self.entries, self.real_motors, dependencies)
        self._warn_of_keys()
        return Assembly(
            netlist=self.netlist,
            files=self.files,
            plant=self.plant,
            entries=self.entries,
            parts=self.parts,
            motors=self.motors,
            devices=self.devices,
            real_motors=self.real_motors,
            gate=gate,
            guard=gate_builder.guard,
            protected={ARMED, *gate_builder.protected},
            warnings=[*self.warnings, *(w for device in self.devices for w in device.warnings), *plan.warnings],
        )

    def _warn_of_keys(self) -> None:
        """Warn of what the keys of a sound rig do not achieve."""
        bridged = {path for device in self.devices for path in device.bridged}
        self.warnings += idle_key_warnings(self._settings, self.plant, self.entries, bridged)
        if self.plant and self.files:
            self.warnings += stiffen_contacts(self.plant, self.motors, self.files.actuators.values())
            self.warnings += real_motor_warnings(self.plant, [m for m in self.motors if m.path in self.real_motors])

    def _raise_problems(self) -> None:
        self.netlist.check(self._problems)
        self._problems.raise_if_any()

    def _read_plant_and_entries(self) -> Table:
        """Returns the rig file laid over the hardware file, whose motors and sensors are entries too."""
        document, problems = self._document, self._problems
        if plant_tables := document.only(*PLANT_TABLES):
            with problems.gather(document.place("plant")):
                self.files = read_plant(plant_tables)
        if self.files and self.files.hardware:
            document = self.files.hardware.tables.only(*PARTS).merged(document)
        self.entries = read_entries(document, problems)
        if self.files:  # the plant needs the motors' armatures
            with problems.gather(document.place("plant")):
                self.plant = self._build_plant(plant_tables, self.files)
        if self.plant:
            self._attach(self.plant)
        return document

    def _build_plant(self, tables: Table, files: PlantFiles) -> PlantSystem:
        settings = PlantTables.from_table(tables)
        drivetrain = Drivetrain(self.motors, settings)
        self.files = files = with_chosen_actuators(files, settings, drivetrain.armatures())
        self._take_engines_step(settings, files)
        build = partial(build_plant, tables, files=files, step_s=self._substep_s)
        plant = drivetrain.build_plant(build, self._settings.integrator)
        self.warnings += [warning for description in files.descriptions for warning in description.warnings]
        self.warnings += [*(files.hardware.warnings if files.hardware else ()), *plant.warnings]
        plant.add_to(self.netlist.diagram, PLANT)
        self.netlist.members[PLANT] = members = Members(plant, self.netlist.step_s)
        for name in plant.signal_names:
            port = members.port(members.outputs, name)
            assert port is not None
            self.netlist.name(Signal(name, port.size or 1, port.unit, labels=port.labels), f"{PLANT}.{name}")
        for target, source, place in plant.prescriptions:
            self.netlist.feed(f"{PLANT}.{target}", source, place)
        self.warnings += add_actuators(self.netlist, files, plant, self._stepping(plant))
        return plant

    def _stepping(self, plant: PlantSystem | None) -> Stepping:
        return Stepping(self._substep_s, self._settings.integrator, held=bool(plant and plant.holds_efforts))

    def _take_engines_step(self, tables: PlantTables, files: PlantFiles) -> None:
        """MuJoCo's step is an MJCF file's own, and it is what motors and springs must suit."""
        if uses_mujoco(tables.plant, files.mjcf_robots):
            self._substep_s = mujoco_step(files.mjcf_robots, self._step_ns, self._given_substeps)
            commanded = any(isinstance(each.command, str) for each in tables.actuator.values())
            place = files.mjcf_robots[0].settings.place("description") if files.mjcf_robots else tables.plant.place()
            self.warnings += step_warnings(self._substep_s, self._step_ns, commanded or bool(self.motors), place)

    def _attach(self, plant: PlantSystem) -> None:
        for entry in self.entries:
            only_real = isinstance(entry.model, MayBeReal) and not entry.model.simulated
            if isinstance(entry.model, AttachesToPlant) and not only_real:
                with self._problems.gather(entry.table.place()):
                    self._wirings[entry.path] = entry.model.attach(plant)

    def _make_devices(self, document: Table) -> dict[str, Signal]:
        """Make each device whose parts are sound. Returns the signals that are known by then."""
        step_ns = self._step_ns
        known = self.netlist.signals | {s.name: s for entry in self.entries for s in _offered(entry, step_ns / 1e9)}
        parts = {path: Part(entry.kind, path, entry.model) for path, entry in self.parts.items() if entry.model}
        broken = self.parts.keys() - parts.keys()
        tables = dict(named_tables(document, "device", self._problems))
        buses, broken_buses = self._make_buses(document, list(tables.values()))
        scene, urdf = self.plant.scene if self.plant else None, self.files.urdf_text if self.files else None
        for name, table in tables.items():
            if not _bridges_any(table, broken) and table.get("bus") not in broken_buses:
                with self._problems.gather(table.place()):
                    device = make_device(name, table, parts, known, step_ns, buses, scene, urdf)
                    known |= {signal.name: signal for signal in device.writes}
                    self.devices.append(device)
        for device, other in permutations(self.devices, 2):
            with self._problems.gather(device.driver.place()):
                device.driver.check_beside(device.setup, other.driver, other.setup)
        for bus in buses.values():
            on_it = [device for device in self.devices if device.setup.bus is bus]
            if on_it:
                known |= {signal.name: signal for signal in on_it[0].write_bus_signals()}
                with self._problems.gather(bus.table.place()):
                    bus.check(members_of(bus, on_it))
            elif not self._problems.found:
                way_out = f'give a device bus = "{bus.name}", or leave it out'
                self.warnings.append(
                    Problem(f"no device is on this bus, so it is not opened; {way_out}", bus.table.place())
                )
        return known

    def _make_buses(self, document: Table, device_tables: list[Table]) -> tuple[dict[str, CanBus], list[str]]:
        """The buses that are sound, and the names of the others."""
        buses: dict[str, CanBus] = {}
        tables = dict(named_tables(document, "bus", self._problems))
        for name, table in tables.items():
            with self._problems.gather(table.place()):
                bus = make_bus(name, table, device_tables)
                if same := next((each for each in buses.values() if each.port_name == bus.port_name), None):
                    message = f"is that of bus.{same.name} too; put the devices of both on one bus"
                    raise ConfigError(message, table.place("port"))
                buses[name] = bus
        return buses, [name for name in tables if name not in buses]

    def _stands_alone(self, entry: RigEntry) -> bool:
        """Whether an entry is sound, and so is what it needs of the plant. Only those join a rig with mistakes."""
        if isinstance(entry.model, AttachesToPlant):
            return entry.path in self._wirings
        return entry.kind == "model" and entry.model is not None and bool(self.plant or not entry.keys.outputs)

    def _add_outside_signals(self, document: Table) -> None:
        """Add the signals that the executive and the devices write."""
        self.netlist.external(Signal(ARMED), document.place(), initial=float(not self.real_motors))
        for device in self.devices:
            for signal in device.writes:
                with self._problems.gather():
                    self.netlist.external(signal, device.driver.place(), _at_rest(signal))

    def _add_entry(self, entry: RigEntry) -> None:
        """Add a model, or a part's model. That of a real sensor goes to `PATH.model`, and leaves it the plain names."""
        real = any(entry.path in device.bridged for device in self.devices if device.role == "host")
        if entry.kind != "model" and not (self.plant and entry.model.simulated):
            if not real and (entry.kind != "motor" or entry.model.simulated or self.plant):
                what = "a joint" if "joint" in entry.model.params() else "a frame"
                way_out = f"give it {what}" if self.plant else "add a [plant]"
                raise ConfigError(f"nothing simulates it and no host device bridges it; {way_out}, or bridge it")
            return
        if isinstance(entry.model, AttachesToPlant) and not self.plant:
            raise ConfigError("this model acts on a plant; add a [plant]", entry.table.place("type"))
        path = f"{entry.path}.model" if real and entry.kind != "motor" else entry.path
        taken = {name: (self.netlist.signals[name], self.netlist.paths[name]) for name in self._written(path)}
        if taken and entry.kind != "motor":
            raise ConfigError(f'a device writes "{min(taken)}" too; give one of them another name')
        model = entry.model
        if real and entry.kind == "motor" and self.plant and not self._first_rules:
            model = Twin.from_table(entry.table.without(*MotorKeys.params()))
            model.step_fit = entry.model.step_fit
            model.attach(self.plant)
        members = self.netlist.add(path, model, entry.table.place())
        for name, (signal, port) in taken.items():  # what a real motor reports; its model's value moves aside
            if self.netlist.paths[name] != port:
                self.netlist.alias(f"{path}.model{name.removeprefix(path)}", name)
                self.netlist.name(signal, port)
        self._wire(entry, path, members)
        if isinstance(entry.model, WarnsOfStep):
            self.warnings += entry.model.warnings(self._substep_s)
        if isinstance(entry.model, WarnsOfInstability):
            self.warnings += entry.model.stability_warnings(self._stepping(self.plant))

    def _written(self, path: str) -> list[str]:
        """The signals under a path that devices write."""
        return [s.name for device in self.devices for s in device.writes if s.name.rpartition(".")[0] == path]

    def _wire(self, entry: RigEntry, path: str, members: Members) -> None:
        """Give a model the wires that it asked for when it was attached, and those of its `inputs` and `outputs`."""
        netlist, place = self.netlist, entry.table.place()
        wiring = self._wirings.get(entry.path, Wiring())
        inputs, outputs = (entry.keys.inputs, entry.keys.outputs) if entry.kind == "model" else ({}, {})
        for name, source in (wiring.inputs | wiring.signals).items():
            if name not in inputs:
                # A part touches the plant and other parts physically, which a fault on a signal does not change.
                netlist.feed(f"{path}.{name}", source, place, raw=entry.kind != "model")
        for name, source in inputs.items():
            at = entry.table["inputs"].place(name)
            with self._problems.gather(at):
                if not (port := members.port(members.inputs, name)):
                    raise ConfigError(
                        f"{type(entry.model).__name__} has no such input; {suggest(name, members.inputs)}"
                    )
                netlist.feed(f"{path}.{name}", source, at, port.unit)
        for name, target in (wiring.outputs | outputs).items():
            at = entry.table["outputs"].place(name) if name in outputs else place
            if target.startswith("model.") or target.endswith(".command"):
                way_out = f'give "{path}.{name}" in the table of what reads it'
                self._problems.add(f"{target} is no input of the plant, which is what outputs act on; {way_out}", at)
            elif self.plant:
                netlist.apply(f"{path}.{name}", target, at)
            else:
                self._problems.add("there is no plant to act on; add a [plant]", at)
        if "armed" in members.inputs and not netlist.is_fed(f"{path}.armed"):
            netlist.feed(f"{path}.armed", ARMED, place)
        if entry.kind == "model" and inputs.keys() <= members.inputs.keys():
            for name, port in members.inputs.items():
                if port.value is None and not netlist.is_fed(f"{path}.{name}"):
                    message = f'the input {path}.{name} is not connected; give it a signal or a constant in "inputs"'
                    self._problems.add(message, place)

    def _add_reports(self) -> None:
        """Give each emulated drive its own copy of what it reports, on which a fault does not reach its inner loops."""
        netlist = self.netlist
        for device in self.devices:
            place = device.driver.place()
            for path, names in groupby(device.reports, lambda name: name.rpartition(".")[0]):
                sources = {name.rpartition(".")[2]: device.reports[name] for name in names}
                ports = [Signal(port, unit=netlist.describe(true, place).unit) for port, true in sources.items()]
                netlist.add(path, Relay(signals=tuple(ports)), place)
                for port, true in sources.items():
                    netlist.feed(f"{path}.{port}", true, place)

    def _check_device_reads(self) -> None:
        """Make a logged signal of all that devices read, since they read from the row."""
        for device in self.devices:
            for name in device.reads:
                with self._problems.gather(device.driver.place()):
                    if name not in self.netlist.signals:
                        place = device.driver.place()
                        self.netlist.name(self.netlist.describe(name, place), self.netlist.path_of(name, place))


def _bridges_any(table: Table, paths: set[str]) -> bool:
    """Whether a device's table bridges one of these parts."""
    try:
        return not paths.isdisjoint(bridged_paths(table.get("bridge")))
    except TypeError:
        return False  # the key is malformed, which the device will report


def _offered(entry: RigEntry, step_s: float) -> list[Signal]:
    """The signals that an entry will have, as far as they are known before its devices are."""
    if entry.model is None:
        return []
    try:
        outputs = outside_of(entry.model, step_s).outputs
    except ConfigError:
        return []  # reported when the entry is added
    ports = [signal_of(name, port) for name, port in outputs.items()]
    if entry.kind == "motor":
        ports += [command_signal(entry.model, name) for name in ("command", "setpoint")] + [Signal("enabled")]
    homing = homing_signals(entry.path) if entry.kind == "motor" and entry.keys.homing else []
    return [replace(port, name=f"{entry.path}.{port.name}") for port in ports] + homing


def _at_rest(signal: Signal) -> list[float] | float:
    """What a device's signal reads until the first sample."""
    return [0.0, 0.0, 0.0, 1.0] if signal.name.endswith(".orientation") and signal.size == 4 else 0.0
