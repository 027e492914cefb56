"""`rtsim init`: a hardware file and a commented rig for a robot. No file that exists is ever changed."""

from __future__ import annotations

import logging
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from rtsim.cli.common import make_app
from rtsim.params.errors import ConfigError

app = make_app()

Search = Annotated[list[Path] | None, typer.Option(metavar="FOLDER", help="Holds ROBOT's ROS packages or meshes.")]
MeshRoot = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Replaces the start of every mesh's path.")]
XacroArguments = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="For a xacro file.")]


def xacro_arguments(items: list[str] | None) -> dict[str, str]:
    """ROS's NAME:=VALUE is taken too."""
    if malformed := [item for item in items or () if "=" not in item]:
        raise ConfigError(f'--argument "{malformed[0]}" is not NAME=VALUE')
    return {name.removesuffix(":"): value for name, _, value in (item.partition("=") for item in items or ())}


def _create(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write {path} ({error.strerror}); choose another folder with --output") from None
    print(f"wrote {path}")


@app.command()
def init(
    robot: Annotated[Path, typer.Argument(metavar="ROBOT", help="A URDF, xacro or scene file.")],
    base: Annotated[str, typer.Option(metavar="fixed|floating", help="Floating: it starts on the ground.")] = "fixed",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write; else beside ROBOT.")
    ] = None,
    search: Search = None,
    mesh_root: MeshRoot = None,
    argument: XacroArguments = None,
) -> None:
    """Write NAME_hardware.toml, unless there is one, and NAME.toml: a rig that holds the robot in its first pose."""
    from rtsim.formats import read_description
    from rtsim.formats.default_hardware import default_hardware
    from rtsim.formats.hardware import read_hardware
    from rtsim.formats.starter_rig import starter_rig

    if base not in ("fixed", "floating"):
        raise ConfigError(f'--base is "{base}"; give fixed or floating')
    arguments = xacro_arguments(argument)
    description = read_description(robot, search or (), mesh_root, arguments)
    folder = output or (robot.parent if os.access(robot.parent, os.W_OK) else Path())
    rig = folder / f"{description.stem}.toml"
    if os.path.lexists(rig):
        raise ConfigError(f"{rig} exists, and is left as it is; move it away, or choose another folder with --output")
    places = (folder / description.hardware_path.name, description.hardware_path)
    kept = next(filter(Path.exists, places), None)
    hardware_file = kept or places[0]
    if kept:
        print(f"kept {kept}")
    else:
        _create(hardware_file, default_hardware(description))
    hardware = read_hardware(hardware_file, description)

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()

    plant = {
        "description": relative(robot),
        "base": base,
        "hardware": relative(hardware_file),
        "search": [relative(path) for path in search or ()],
        "mesh_root": mesh_root and relative(mesh_root),
        "arguments": arguments,
    }
    text, notes = starter_rig(description, hardware, {key: value for key, value in plant.items() if value}, not kept)
    _create(rig, text)
    for warning in (*description.warnings, *hardware.warnings, *notes):
        logging.getLogger("rtsim").warning("%s", warning)
    print(f"next: rtsim run {shlex.quote(str(rig))}, and rtsim view beside it")
