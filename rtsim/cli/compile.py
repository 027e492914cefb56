"""`rtsim compile`: a rig, its files and its machine code in one bundle."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from rtsim.cli.common import Overrides, RigFile, make_app
from rtsim.cli.progress import telling_of_compiling
from rtsim.params.errors import ConfigError, Place

app = make_app()


@app.command()
def command(
    rig_file: RigFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="F.rtsim", help="By default, the rig's name, here.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Compile a rig ahead of time. Every command that takes a rig takes the bundle, which needs no other file."""
    from rtsim.executive.handle import RunPlan
    from rtsim.rig import load_rig
    from rtsim.rig.snapshot import is_bundle, write_bundle
    from rtsim.rig.sources import mesh_files
    from rtsim.service.session import Session
    from rtsim.support import cache
    from rtsim.support.files import replacing

    output = output or Path(rig_file.name).with_suffix(".rtsim")
    if output.exists() and not is_bundle(output):
        raise ConfigError("exists and is not a bundle; choose another name with -o", Place(str(output)))
    with cache.recording() as code, telling_of_compiling():
        rig = load_rig(rig_file, overrides or ())
        Session(rig, RunPlan())
    snapshot = rig.snapshot()
    try:
        meshes = {str(path): path.read_bytes() for path in mesh_files(rig.assembly)}
        with replacing(output) as draft:
            write_bundle(draft, dataclasses.replace(snapshot, files=snapshot.files | meshes), code)
    except OSError as error:
        raise ConfigError(
            f"cannot write the bundle ({error.strerror}); choose another place with -o", Place(str(output))
        ) from None
    print(f"{output}: {len(snapshot.files | meshes)} files, {output.stat().st_size / 1e6:.1f} MB")
