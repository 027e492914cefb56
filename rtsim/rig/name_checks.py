"""Checks of the names in a rig's tables that its wiring would not reach."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rtsim.compiler.errors import is_users_class
from rtsim.devices import Device
from rtsim.models.registry import PARTS
from rtsim.params import Table
from rtsim.params.errors import Problems, suggest
from rtsim.params.kinds import Reference
from rtsim.params.text import is_name
from rtsim.plant.system import PlantSystem
from rtsim.rig.entries import RigEntry
from rtsim.rig.netlist import whole_of


def check_names_early(
    entries: Sequence[RigEntry], known: Collection[str], plant_is_broken: bool, problems: Problems
) -> None:
    """In a rig with mistakes, report the signal names that would still be wrong once those were mended."""
    judged = tuple(f"{kind}." for kind in ("model", *PARTS, *([] if plant_is_broken else ["joint"])))
    unsure = tuple(f"{e.path}.{'model.' if e.model else ''}" for e in entries)
    for entry in entries:
        table = entry.table.get("inputs") if entry.kind == "model" else entry.table.only("command")
        if not isinstance(table, Table):
            continue
        for key, value in table.items():
            for name in filter(is_name, value if isinstance(value, list) else [value]):
                if name.startswith(judged) and not name.startswith(unsure) and not {name, whole_of(name)} & {*known}:
                    problems.add(f'there is no signal "{name}"; {suggest(name, known)}', table.place(key))


def check_references(
    entries: Sequence[RigEntry],
    plant: PlantSystem | None,
    signals: Collection[str],
    devices: Sequence[Device],
    problems: Problems,
) -> None:
    """Check the names in users' models' `Param.reference` fields. A built-in checks its own in `attach`."""

    def names_of(target: str) -> set[str] | None:
        """What a reference to this kind of thing may say, or None for a kind that a rig does not have."""
        if target in ("frame", "joint"):
            ports = (port.partition(".") for port in (plant.offered_ports() if plant else ()))
            return {rest.rpartition(".")[0] for kind, _, rest in ports if kind == target}
        if target in ("model", *PARTS):
            return {entry.name for entry in entries if entry.kind == target}
        return {"signal": set(signals), "device": {device.name for device in devices}}.get(target)

    for entry in (entry for entry in entries if is_users_class(type(entry.model))):
        for key, param in entry.model.params().items():
            value, kind = getattr(entry.model, key), getattr(param.kind, "item", param.kind)
            if isinstance(kind, Reference) and value and (known := names_of(kind.target)) is not None:
                names = [value] if isinstance(value, str) else value.values() if isinstance(value, dict) else value
                for name in names:
                    if not {name, whole_of(name), name.removeprefix(f"{kind.target}.")} & known:
                        message = f'there is no {kind.target} "{name}"; {suggest(name, known)}'
                        problems.add(message, entry.model.place(key))
