"""The description of the parameters that a client can set, for the reply to `signals`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rtsim.models.blocks.base import SignalBlock
from rtsim.models.blocks.pid import PID
from rtsim.models.wiring import OnJoint
from rtsim.params.arrays import Array
from rtsim.params.errors import NOWHERE
from rtsim.params.kinds import Number
from rtsim.rig.netlist import Netlist

if TYPE_CHECKING:
    from rtsim.rig import Rig


def describe_parameters(rig: Rig) -> dict[str, dict[str, Any]]:
    """Each one's `size`, `shape` and `unit`, and where it declares them its `description` and `limits` (in SI)."""
    program, wired, described = rig.program, _wired_units(rig), {}
    for name, declared_unit in program.settable.items():
        region, unit = program.regions[name], wired.get(name) or declared_unit
        entry: dict[str, Any] = {"size": region.form.size, "shape": region.form.shape, "unit": unit}
        if region.found.kind == "parameter":
            declared = region.found.leaf.members.params[region.found.port.name]
            kind = declared.kind.element if isinstance(declared.kind, Array) else declared.kind
            entry["description"] = declared.description
            if isinstance(kind, Number):
                entry["limits"] = kind.bounds.schema(kind.unit)
        described[name] = entry
    return described


def _wired_units(rig: Rig) -> dict[str, str]:
    """What the rig makes of parameters that are declared in any unit, or in either of two. "" if it does not say."""
    units: dict[str, str] = {}
    for entry in rig.assembly.entries:
        model, own = entry.model, {}
        if isinstance(model, PID):
            own = _pid_units(model, entry.path, rig.assembly.netlist)
        elif isinstance(model, SignalBlock):
            own = dict.fromkeys(model.in_output_unit, model.output_unit())
        elif isinstance(model, OnJoint) and model.joint:
            declared = {key: rig.program.settable.get(f"{entry.path}.{key}", "") for key in model.params()}
            own = {key: model.joint_unit(unit) for key, unit in declared.items()}
        units |= {f"{entry.path}.{key}": unit for key, unit in own.items()}
    return units


def _pid_units(pid: PID, path: str, netlist: Netlist) -> dict[str, str]:
    """A gain's unit is that of the output, or of the motor's command that this feeds, over that of the measurement."""
    fed = (wire.target for wire in netlist.wires if wire.signal.startswith(f"{path}.output"))
    commands = {netlist.signals[name].unit for name in fed if name in netlist.signals}
    output = pid.output_unit() or (commands.pop() if len(commands) == 1 else "")
    source = netlist.source_of(f"{path}.measured")
    measured = netlist.describe(source, NOWHERE).unit if source else ""
    units = dict.fromkeys(pid.in_output_unit, output)
    if output and measured:
        per = measured if measured.isalpha() else f"({measured})"
        units |= {"kp": f"{output}/{per}", "ki": f"{output}/{per}/s", "kd": f"{output}*s/{per}"}
    return units
