"""`Program`: a compiled system, with the names of all that is in its memory."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from rtsim.compiler import MachineCode
from rtsim.params.errors import ConfigError, Place, located, suggest
from rtsim.propagator import machine as k
from rtsim.propagator.checkpoints import format_1
from rtsim.propagator.checkpoints.faults import put_faults, take_faults
from rtsim.propagator.checkpoints.memory_map import MemoryMap
from rtsim.propagator.checkpoints.saved import Saved, SavedBlock, of_other_models, refusing_damage
from rtsim.propagator.faults.fault import Fault
from rtsim.propagator.faults.injector import Injector
from rtsim.propagator.foreign_instances import ForeignSetup
from rtsim.propagator.lowering.assembly import LoweredProgram
from rtsim.propagator.lowering.layout import FOREIGN_STATE, HANDLE, TASK_STARTED, TASK_STATE, Region
from rtsim.propagator.lowering.stores import MessageSite
from rtsim.propagator.machine import Floats, Machine, Words
from rtsim.propagator.runner import ModelRunner, RunnerSetup
from rtsim.propagator.tasks.python_copy import latch_text
from rtsim.propagator.tasks.task import python_threads
from rtsim.systems.context import Context, check_changeable, replaced
from rtsim.systems.external import External
from rtsim.systems.flat.flatten import PortRef
from rtsim.systems.flat.resolved import ModelPort
from rtsim.systems.foreign_model import ForeignModel
from rtsim.systems.signal import find_signal, holder_of
from rtsim.systems.view import Reason


def seed_number(seed: int) -> int:
    if not isinstance(seed, int | np.integer):
        raise ConfigError(f"the seed is {seed!r}; give a whole number")
    return int(seed) % 2**53


class Program:
    """A compiled system. It holds no state of a run: each run has a Machine of its own, from `new_machine`."""

    def __init__(
        self, assembly: LoweredProgram, code: MachineCode, plan: Words, image: Floats, integrator: str
    ) -> None:
        self.context = assembly.context
        """What every run starts from."""
        self.step_ns = assembly.clocks.step_ns
        self.aligned = assembly.clocks.aligned
        self.signals = assembly.signals
        self.ports = assembly.ports
        """The port that each signal shows."""
        self.row = assembly.row
        self.regions = assembly.layout.regions
        self.fault_slots = assembly.tracing.fault_slots
        """For each signal that a fault may touch, the first slots of its scale and of its offset."""
        self.injector = Injector(self, int(assembly.plan.injector_slot)) if assembly.plan.injector_slot else None
        self.report = list(assembly.placements.of.values())
        """How each model runs. `str()` of an item is a line for people."""
        self.warnings = assembly.placements.warnings()
        """A sentence for each model that became a Python model, and so is a period late."""
        self.forced = {
            leaf.key(action.name): assembly.clocks.number(assembly.clocks.of(leaf, action))
            for leaf in self.context.flat.leaves.values()
            for action in leaf.members.actions
            if action.on == "force"
        }
        self.settable = {
            key: region.found.port.unit for key, region in self.regions.items() if region.found.kind != "state"
        }
        """The unit of each parameter and fixed input that can be set during a run."""
        self.name = type(self.context.system).__name__
        """What was compiled, for people. A rig puts its own name here."""
        self.recipe: Callable[[], Program] | None = None
        """Builds this program again. It is pickled in the program's place."""
        self.sites = assembly.code.sites
        """The messages that can be latched, by number."""
        self.code = code
        """The plan's addresses are good for as long as this lives."""
        self._placements = assembly.placements.of
        self._text_slot = int(assembly.plan.text_slot)
        self.tasks = tasks = [lowered.task for lowered in assembly.tasks]
        threads, natives = python_threads(tasks, assembly.placements), [native.leaf for native in assembly.natives]
        calls, links = assembly.tracing.calls, assembly.tracing.foreign_links
        foreign = [
            ForeignSetup(native.leaf, number, native.state_count, links.get(native.leaf, 0))
            for number, native in enumerate(assembly.natives)
            if native.foreign
        ]
        self.has_foreign_code = bool(foreign)
        self.calls_out = bool(calls or links)
        """Its traced code calls Python or a foreign model."""
        has_own_steps = assembly.witness_clocks or assembly.given_slots or integrator == "adaptive"
        self.lane_functions = None if has_own_steps or tasks or natives or calls else assembly.code.functions
        """The traced functions, if they are all that it runs and all its runs keep the same times. See `Lanes`."""
        self._setup = RunnerSetup(self.context, self.regions, tasks, threads, calls, assembly.handles, natives, foreign)
        self._plan, self._image = plan, image
        self._runners: dict[int, ModelRunner] = {}
        self._map, self._format_1 = MemoryMap(assembly), format_1.Format1(assembly)
        for leaf in self._placements:
            for name in leaf.members.params:
                if leaf.key(name) in self.context.values and ("value", leaf.key(name)) not in assembly.tracing.memo:
                    raise _folded(leaf.key(name), name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.recipe is None:
            raise TypeError("this program cannot be pickled; pickle the rig or the Simulator that it belongs to")
        return self.recipe, ()

    def include(self, fault: Fault) -> None:
        """Make a fault a part of every run. This is for whoever builds the program, before its first machine."""
        if self.injector is None:
            raise ConfigError("there is no signal to inject a fault into; add a model or a part")
        self.injector.add(self._image, fault)

    def new_machine(self) -> Machine:
        """Memory for one run, with every page touched. Keep the program for as long as the machine is used."""
        mem = k.new_memory(len(self._image))
        mem[:] = self._image
        machine = Machine(mem, mem.view(np.int64), self._plan.copy())
        if self._setup.tasks or self._setup.calls or self._setup.natives:
            self._runners[mem.ctypes.data] = ModelRunner(machine, self._setup)
        return machine

    def runner(self, machine: Machine) -> ModelRunner | None:
        """What runs a machine's tasks, native models and Python models, if it has any."""
        return self._runners.get(machine.mem.ctypes.data)

    def release(self, machine: Machine) -> None:
        """Forget a machine that will not run again."""
        if runner := self._runners.pop(machine.mem.ctypes.data, None):
            runner.close()

    def reset(self, machine: Machine, keep_time: bool = False, seed: int | None = None) -> None:
        """Go back to the start. With `keep_time`, only the models' states do, and their initialisation runs again."""
        if keep_time:
            for region in self.regions.values():
                if region.found.kind == "state" and not isinstance(region.found.leaf.system, External):
                    machine.mem[region.slots] = self._image[region.slots]
            for (kind, _), block in self._map.blocks.items():
                if kind == TASK_STARTED:
                    machine.mem[block.slots] = 0.0
            header = [k.STARTED, k.FRESH, k.STATUS, k.PYTHON_STATUS, k.TRIAL_STEP]
            machine.words[header] = self._image.view(np.int64)[header]
        else:
            self._load(machine, self._image)
        if seed is not None:
            machine.mem[k.SEED] = seed_number(seed)
        if runner := self.runner(machine):
            runner.reset()

    def checkpoint(self, machine: Machine | Floats) -> bytes:
        """All of a machine's numbers by name, from the machine or a copy of its `mem`. Python objects are not in it."""
        mem = machine.mem if isinstance(machine, Machine) else machine
        runner = self.runner(machine) if isinstance(machine, Machine) else None
        task_states = runner.save() if runner else {}
        saved = self._map.take(mem)
        saved.message = self._message(mem)
        if self.injector:
            take_faults(saved, mem[self.injector.slot :], self._map.blocks, self._links())
        saved.blocks |= {(TASK_STATE, key): SavedBlock(value) for key, value in task_states.items()}
        if runner:
            saved.blocks |= {(FOREIGN_STATE, name): SavedBlock(data) for name, data in runner.foreign.save().items()}
        return saved.to_bytes()

    def restore(self, machine: Machine, checkpoint: bytes, objects: Any = None) -> None:
        """Load what `checkpoint` gave, in this release or an earlier one, and the states that hold Python objects.

        Raises ConfigError, and changes nothing, if the checkpoint is damaged or of other models.
        """
        mem = self._image.copy()
        with refusing_damage():
            saved, objects = self._read(checkpoint, objects)
            self._map.put(saved, mem)
            if self.injector:
                put_faults(saved, mem[self.injector.slot :], self._map.blocks, self._links())
            elif saved.faults:
                raise of_other_models("it has injected faults, which only a rig takes")
            if saved.message is not None:
                mem[k.SITE] = k.RESTORED
                latch_text(mem, self._text_slot, saved.message)
            states = self._map.task_states(saved, mem) | self._map.objects(objects)
        runner = self.runner(machine)
        foreign = {name: block.numbers for (kind, name), block in saved.blocks.items() if kind == FOREIGN_STATE}
        if runner:
            runner.check_restorable(mem, foreign)
        self._load(machine, mem)
        if runner:
            runner.restore(states, foreign)

    def _read(self, checkpoint: bytes, objects: Any) -> tuple[Saved, dict[str, Any]]:
        if not format_1.is_format_1(checkpoint):
            return Saved.from_bytes(checkpoint), objects or {}
        saved = self._format_1.values(checkpoint)
        saved.blocks = self._map.renamed(saved.blocks)
        self._map.check_values(self._format_1.upgraded(saved))
        self._format_1.add_the_rest(saved, checkpoint, self._links())
        saved = self._format_1.upgraded(saved)
        return saved, self._format_1.objects(saved, objects)

    def _links(self) -> dict[str, int]:
        return {name: link.number for name, link in self.injector.links.items()} if self.injector else {}

    @staticmethod
    def _load(machine: Machine, numbers: Floats) -> None:
        callback = machine.mem[k.CALLBACK]
        machine.mem[:] = numbers
        machine.mem[k.CALLBACK] = callback

    def external_slot(self, path: str) -> int:
        """The first slot of the External at `path`."""
        leaves = self.context.flat.leaves
        externals = (name for name, leaf in leaves.items() if isinstance(leaf.system, External))
        if path not in leaves or not isinstance(leaves[path].system, External):
            raise ConfigError(f'there is no External "{path}"; {suggest(path, externals)}')
        return self.regions[leaves[path].key("value")].slot

    def slots(self, name: str) -> slice:
        """Where a parameter or fixed input that can be set lives."""
        return self._settable(name)[0].slots

    def encode(self, name: str, value: Any, machine: Machine | None = None) -> list[tuple[int, float]]:
        """The writes that set a parameter or fixed input. Given a machine, checks across fields use its values."""
        region, found = self._settable(name)
        if found.kind != "parameter":
            writes = self._writes(region, found, value)
            if any(math.isnan(number) for _, number in writes):
                raise ConfigError(f"the value for {name} is not a number; give a number, or text with a unit")
            found.leaf.system._check_input(found.port.name, [number for _, number in writes])
            return writes
        system, mem = copy.copy(found.leaf.system), self._image if machine is None else machine.mem
        for other in found.leaf.members.params:
            if held := self.regions.get(found.leaf.key(other)):
                vars(system)[other] = held.form.decode(mem[held.slots])
        numbers = system.validated(found.port.name, value)
        if numbers is None or np.shape(numbers) != region.form.shape:
            raise ConfigError(f"{name} cannot change its size in a run; give {region.form.size} values")
        return list(enumerate(np.array(numbers, float).reshape(-1).tolist(), region.slot))

    def encode_joint(self, name: str, value: Any) -> list[tuple[int, float]] | None:
        """The writes that set a signal such as a joint's position. None for a signal that shows no state as it is."""
        signal = find_signal(name, self.signals)
        whole = holder_of(name, self.signals)
        port = self.ports.get(whole) if signal else None
        if not signal or not port or not (behind := port.leaf.system._state_behind(port.port.name)):
            return None
        state, elements = behind
        with located(Place(key=name)):
            numbers = ModelPort(name, signal.size, signal.unit).read(value, "the value")
        if len(numbers) != signal.size or not np.isfinite(numbers).all():
            raise ConfigError(f"{name} takes {signal.size} finite values; give that many")
        if signal.labels[-1:] in (("w",), ("qw",)) and signal.size > 1:
            if not (length := np.linalg.norm(numbers[-4:])):
                raise ConfigError(f"the quaternion in {name} is all zeros; no turn is [0, 0, 0, 1]")
            numbers = np.concatenate([numbers[:-4], numbers[-4:] / length])
        first = self.regions[port.leaf.key(state)].slot + elements.start + signal.column - self.signals[whole].column
        return list(enumerate(numbers.tolist(), first))

    def encode_state(self, found: PortRef, value: Any) -> list[tuple[int, float]]:
        """The writes that set a state, or one element of it."""
        if found.port.abstract or self._placements[found.leaf].where == "beside":
            raise ConfigError(
                f"{found.key} is kept by Python, and cannot be set in a run; start from a Context that has it"
            )
        return self._writes(self.regions[found.key], found, value)

    def _writes(self, region: Region, found: PortRef, value: Any) -> list[tuple[int, float]]:
        numbers = replaced(found, self._image[region.slots], value).tolist()
        if len(numbers) != region.form.size:
            raise ConfigError(f"{found.key} cannot change its size in a run; give {region.form.size} values")
        return [(region.slot + i, x) for i, x in enumerate(numbers) if found.element in (None, i)]

    def _settable(self, name: str) -> tuple[Region, PortRef]:
        if name in self.settable:
            return self.regions[name], self.regions[name].found
        try:
            found = self.context.flat.fixable.get(name) or self.context.flat.find(name, ("parameter", "input"))
        except ConfigError:
            raise ConfigError(
                f'there is no parameter or fixed input "{name}"; {suggest(name, self.settable)}'
            ) from None
        if found.kind == "parameter":
            check_changeable(found)
            if isinstance(found.leaf.system, ForeignModel):
                raise ConfigError(f"{name} is not tunable, so it cannot be set in a run; give it in the rig file")
            raise _folded(name, found.port.name)
        if found.key in self.settable:
            return self.regions[found.key], found
        if wires := found.leaf.wires.get(found.port.name):
            raise ConfigError(f"{name} is fed by {wires[0].source.path}, so it cannot be set; set what feeds it")
        raise ConfigError(
            f"{name} is unused or was never fixed, so it cannot be set in a run; fix it to a number before the run"
        )

    def values(self, machine: Machine) -> Mapping[str, Any]:
        """A Context's `values` for the machine as it is now."""
        held = {
            key: region.form.decode(machine.mem[region.slots])
            for key, region in self.regions.items()
            if region.form != HANDLE
            and (region.found.kind != "input" or key in self.context.values or self._moved(machine, region))
        }
        runner = self.runner(machine)
        return {**self.context.values, **held, **(runner.abstract_states() if runner else {})}

    def _moved(self, machine: Machine, region: Region) -> bool:
        return not np.array_equal(machine.mem[region.slots], self._image[region.slots])

    def context_of(self, machine: Machine) -> Context:
        return self.context.holding(self.values(machine), float(machine.mem[k.TIME]), float(machine.mem[k.SEED]))

    def message(self, machine: Machine) -> str | None:
        """The reason for the stop or fault that is latched."""
        return self._message(machine.mem)

    def reason(self, machine: Machine) -> Reason | None:
        """What a compiled model gave to the `c.stop` or `c.fail` that is latched: the very text or function."""
        site = self._latched_site(machine.mem)
        return site.text if site else None

    def cause(self, machine: Machine) -> Literal["diverged", "task_late", "model"]:
        """The kind of the latched fault: a state that is not finite, a task that has not kept up, or any other."""
        if machine.mem[k.STATUS] == k.DIVERGED:
            return "diverged"
        site = self._latched_site(machine.mem)
        return "task_late" if site and site.late else "model"

    def _latched_site(self, mem: Floats) -> MessageSite | None:
        """None if nothing is latched, or if the message is text from Python or from a checkpoint."""
        if mem[k.PYTHON_STATUS] >= min(mem[k.STATUS], k.FAULT) or mem[k.SITE] == k.RESTORED:
            return None
        return self.sites[int(mem[k.SITE])]

    def _message(self, mem: Floats) -> str | None:
        from_python = mem[k.PYTHON_STATUS] >= max(min(mem[k.STATUS], k.FAULT), k.STOPPED)
        if mem[k.STATUS] == k.RUNNING and not from_python:
            return None
        length = mem.view(np.int64)[self._text_slot]
        text = mem[self._text_slot + 1 :].view(np.uint8)[:length].tobytes().decode(errors="replace")
        if from_python or mem[k.SITE] == k.RESTORED:
            return text
        site = self.sites[int(mem[k.SITE])]
        message = site.fill(mem[k.VALUES :])
        if site.has_text:
            return f"{message}: {text}" if text else message
        if mem[k.SITE] != k.NOT_FINITE:
            return message
        moving = [r for r in self.regions.values() if r.found.port.name in r.found.leaf.members.continuous]
        broken = [region.found.key for region in moving if not np.isfinite(mem[region.slots]).all()]
        return f"{'the state' if not broken else broken[0]} {message}"


def _folded(key: str, name: str) -> ConfigError:
    return ConfigError(
        f"{key} was built into the compiled code, or is not used by it, so it cannot be set in a run; "
        f"give it before the run, or in your own model read it only as c.{name}, never as self.{name}"
    )
