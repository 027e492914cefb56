"""The checking of a `set`, in the supervisor, which cannot see the tick's machine."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from rtsim.models.sources.policy import Policy
from rtsim.params.errors import ConfigError, Place, located
from rtsim.propagator.machine import Machine
from rtsim.propagator.setting import set_together

if TYPE_CHECKING:
    from rtsim.propagator import Program

LONGEST_NAME = 200
_MOST_PROBLEMS = 5

Writes = dict[int, float]
"""Numbers by their slots in the machine."""


class PendingSet(NamedTuple):
    """A `set` that has passed its checks, and has not landed yet."""

    tick: int
    values: dict[str, Any]
    writes: Writes


class ParameterMirror:
    """A copy of the machine as it was before tick 0, with every `set` since. Checks across fields read it."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self._program, self._machine = program, machine
        self._initial = machine.mem.copy()
        self._typed: dict[str, Any] = {}
        self._name_of_slot = {
            slot: name
            for name in program.settable
            for slot in range(program.slots(name).start, program.slots(name).stop)
        }

    def encode(self, values: dict[str, Any], tick: int, pending: Iterable[PendingSet]) -> Writes:
        """Check a `set` that is to land before `tick`, and turn it into writes. Raises ConfigError.

        It is judged by the values that will hold then, and it must leave valid the `pending` sets that land after it.
        So no order of sets reaches values that one alone could not.
        """
        trial, later = _copy(self._machine), []
        for other in sorted(pending, key=lambda each: each.tick):
            if other.tick > tick:
                later.append(other)
            else:
                _write(trial, other.writes)
        writes = self._encode(values, trial)

        lasting, models = set(writes), self._models_of(writes)
        for other in later:
            lasting -= other.writes.keys()
            if not lasting:
                break  # from here on, all is as it was when those were checked
            if models & self._models_of(other.writes):
                try:
                    self._encode(other.values, trial)
                except ConfigError as error:
                    clash = f"the set that is scheduled for tick {other.tick} would then be wrong ({error})"
                    raise ConfigError(f"{clash}; cancel it first") from None
            _write(trial, other.writes)
        return writes

    def _models_of(self, writes: Writes) -> set[str]:
        return {self._program.regions[self._name_of_slot[slot]].found.leaf.path for slot in writes}

    def numbers(self, name: str) -> list[float]:
        """A parameter's elements, after the sets that have landed."""
        return [float(number) for number in self._machine.mem[self._program.slots(name)]]

    def landed(self, writes: Writes, values: dict[str, Any]) -> None:
        """The tick has made these writes, which were asked for as `values`."""
        _write(self._machine, writes)
        for slot in writes:
            name = self._name_of_slot[slot]
            self._typed[name] = values.get(name)

    def changed(self) -> dict[str, Any]:
        """The tuning that differs from the start, each as last typed, or None if it was last set by an element."""
        return {
            name: typed
            for name, typed in self._typed.items()
            if self.numbers(name) != self._initial[self._program.slots(name)].tolist() and self._is_tuning(name)
        }

    def _is_tuning(self, name: str) -> bool:
        found = self._program.regions[name].found
        return not (isinstance(found.leaf.system, Policy) and found.port.name in ("action", "count"))

    def copy(self) -> Machine:
        """The machine with the sets that have landed so far."""
        return _copy(self._machine)

    def _encode(self, values: dict[str, Any], trial: Machine) -> Writes:
        def encode(name: str, value: Any) -> list[tuple[int, float]]:
            with located(Place(key=name[:LONGEST_NAME])):
                return self._program.encode(name, value, trial)

        return set_together(trial.mem, values, encode, _MOST_PROBLEMS)


def _write(machine: Machine, writes: Writes) -> None:
    for slot, number in writes.items():
        machine.mem[slot] = number


def _copy(machine: Machine) -> Machine:
    return machine._replace(mem=machine.mem.copy())
