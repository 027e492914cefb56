"""Makes an FMU of a rig, or names what in the rig cannot go into one."""

from __future__ import annotations

import re
import uuid
import zipfile
from collections.abc import Sequence
from pathlib import Path

from rtsim.params.errors import ConfigError, Place, Problems
from rtsim.rig.fmu_export.description import TOOL, model_description
from rtsim.rig.fmu_export.library import compile_objects, find_zig, link
from rtsim.rig.fmu_export.memory import InstanceMemory
from rtsim.rig.fmu_export.rig_header import rig_header
from rtsim.rig.fmu_export.variables import ExportedVariable, choose_variables
from rtsim.rig.netlist import PLANT
from rtsim.rig.rig import Rig
from rtsim.support import cache
from rtsim.support.files import replacing

_DESCRIPTION = "modelDescription.xml"


def check_target(file: Path) -> None:
    """Raise ConfigError unless the file is a new FMU, or one that rtsim wrote."""
    if file.suffix != ".fmu":
        raise ConfigError("does not end in .fmu; give -o a name that does", Place(str(file)))
    try:
        with zipfile.ZipFile(file) as archive, archive.open(_DESCRIPTION) as description:
            if f'generationTool="{TOOL} '.encode() in description.read(4096):
                return
    except FileNotFoundError:
        return
    except (OSError, zipfile.BadZipFile, KeyError):
        pass
    raise ConfigError("exists and is not an FMU that rtsim wrote; choose another name with -o", Place(str(file)))


def write_fmu(
    rig: Rig, file: Path, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[list[ExportedVariable], list[str]]:
    """Write the FMU, and return its variables and the warnings. With no `outputs`, every signal is one."""
    _refuse_what_cannot_go_in(rig)
    variables = choose_variables(rig, inputs, outputs)
    zig = find_zig()
    memory = InstanceMemory(rig)
    header, warnings = rig_header(rig.program, memory, variables)
    objects = compile_objects(rig.program.code, memory.kernels)
    # Saved states carry the GUID, so it changes with whatever could make one unfit.
    guid = f"{{{uuid.UUID(cache.digest(header, *objects)[:32])}}}"
    identifier = re.sub(r"^(?=\d)|\W", "_", file.stem, flags=re.ASCII)
    contents = {
        _DESCRIPTION: model_description(rig, identifier, guid, variables),
        f"binaries/linux64/{identifier}.so": link(zig, objects, header, guid),
    }
    try:
        with replacing(file) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in contents.items():
                archive.writestr(name, data)
    except OSError as error:
        raise ConfigError(
            f"cannot write the FMU ({error.strerror}); choose another place with -o", Place(str(file))
        ) from None
    return variables, warnings


def _refuse_what_cannot_go_in(rig: Rig) -> None:
    problems = Problems()
    for device in rig.devices:
        message = "a device cannot go into an FMU; export a rig without it, and name what it commanded with --input"
        problems.add(message, device.driver.place())
    for placement in rig.program.report:
        name = placement.name
        entries = (entry for entry in rig.assembly.entries if f"{name}.".startswith(f"{entry.path}."))
        place = next((entry.table.place() for entry in entries), Place(str(rig.path), key=name))
        if placement.kind == "python":
            message = f"runs as Python ({placement.reason}), which an FMU does not have; make it traceable"
        elif placement.kind == "native" and f"{name}.".startswith(f"{PLANT}."):
            message = 'the MuJoCo engine cannot go into an FMU; use engine = "traced"'
        elif placement.kind == "native":
            message = "an FMU, a C function or another native model cannot go into an FMU; connect the two outside"
        elif placement.publishes:
            message = f"needs Python for {', '.join(placement.publishes)}, which an FMU does not have; leave that out"
        else:
            continue
        problems.add(message, place)
    problems.raise_if_any()
