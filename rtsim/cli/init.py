"""`rtsim init`: a hardware file and a commented rig for a robot. No file that exists is ever changed."""

from __future__ import annotations

import logging
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtsim.cli.common import MeshRoot, Search, XacroArguments, make_app, xacro_arguments
from rtsim.params.errors import ConfigError, Problem, Problems

if TYPE_CHECKING:
    from rtsim.formats import Description
    from rtsim.rig.builder import Assembly

app = make_app()


def _create(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write {path} ({error.strerror}); choose another folder with --output") from None
    print(f"wrote {path}")


def _hardware_file(description: Description, folder: Path) -> tuple[Path, bool]:
    """The robot's hardware file, and whether it had to be written."""
    from rtsim.formats.default_hardware import default_hardware

    places = (folder / description.hardware_path.name, description.hardware_path)
    if kept := next(filter(Path.exists, places), None):
        print(f"kept {kept}")
    else:
        _create(places[0], default_hardware(description))
    return kept or places[0], not kept


def _weak_motors(assembly: Assembly) -> Iterator[Problem]:
    """A warning for each motor that cannot hold its joint at the start, as when a file's limits are placeholders."""
    needed = assembly.plant.holding_efforts() if assembly.plant else {}
    for motor in assembly.motors:
        model = motor.model
        if (effort := abs(needed.get(model.joint, 0.0))) > model.stall_effort:
            unit = model.joint_unit("N*m|N")
            yield Problem(
                f'"{model.joint}" will fall: gravity takes {effort:.3g} {unit} there, and its motor is limited to '
                f"{model.stall_effort:.3g} {unit}; give the true effort_limit in [{motor.path}]"
            )


@app.command()
def init(
    robot: Annotated[Path, typer.Argument(metavar="ROBOT", help="A URDF, xacro, MJCF or scene file.")],
    base: Annotated[str, typer.Option(metavar="fixed|floating", help="Floating: it starts on the ground.")] = "fixed",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write; else beside ROBOT.")
    ] = None,
    search: Search = None,
    mesh_root: MeshRoot = None,
    argument: XacroArguments = None,
    keyframe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help='The keyframe of an MJCF file to hold; else "home", or its first.'),
    ] = None,
) -> None:
    """Write NAME.toml, a rig that holds the robot in its first pose; and but for MJCF, NAME_hardware.toml if absent."""
    from rtsim.executive.settings import ExecutiveSettings
    from rtsim.formats import read_description
    from rtsim.formats.hardware import read_hardware
    from rtsim.formats.mjcf.starter_rig import first_keyframe, mjcf_starter_rig
    from rtsim.formats.starter_rig import starter_rig
    from rtsim.params import read_document
    from rtsim.rig.builder import assemble

    if base not in ("fixed", "floating"):
        raise ConfigError(f'--base is "{base}"; give fixed or floating')
    arguments = xacro_arguments(argument)
    description = read_description(robot, search or (), mesh_root, arguments)
    folder = output or (robot.parent if os.access(robot.parent, os.W_OK) else Path())
    rig = folder / f"{description.stem}.toml"
    if os.path.lexists(rig):
        raise ConfigError(f"{rig} exists, and is left as it is; move it away, or choose another folder with --output")

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()

    plant: dict[str, Any] = {"description": relative(robot), "base": base}
    found_by: dict[str, Any] = {
        "search": [relative(path) for path in search or ()],
        "mesh_root": mesh_root and relative(mesh_root),
    }
    found_by = {key: value for key, value in (found_by | {"arguments": arguments}).items() if value}
    if mjcf := description.mjcf:
        if base == "fixed" or any(joint.type == "free" for joint in description.scene.joints.values()):
            del plant["base"]  # the file itself says what floats
        if chosen := keyframe or first_keyframe(mjcf):
            plant["keyframe"] = chosen
        text, notes = mjcf_starter_rig(mjcf, description.scene, plant | found_by)
    else:
        if keyframe:
            raise ConfigError("only an MJCF file has keyframes; leave out --keyframe")
        hardware_file, is_new = _hardware_file(description, folder)
        hardware = read_hardware(hardware_file, description)
        text, notes = starter_rig(
            description, hardware, plant | {"hardware": relative(hardware_file)} | found_by, is_new
        )
        notes = [*hardware.warnings, *notes]
    _create(rig, text)
    for warning in (*description.warnings, *notes):
        logging.getLogger("rtsim").warning("%s", warning)
    try:
        document = read_document(rig)
        assembly = assemble(document, ExecutiveSettings.from_table(document["executive"]), Problems())
    except ConfigError as error:
        logging.getLogger("rtsim").error("%s", error)
        print(f"next: mend that in {rig}, which does not run yet, and try rtsim check {shlex.quote(str(rig))}")
        raise typer.Exit(1) from None
    said = {warning.message for warning in (*description.warnings, *notes)}
    for warning in (*(each for each in assembly.warnings if each.message not in said), *_weak_motors(assembly)):
        logging.getLogger("rtsim").warning("%s", warning)
    print(f"next: rtsim run {shlex.quote(str(rig))}, and rtsim view beside it")
