"""`rtsim examples`: a copy of the shipped rigs, to run and to change."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from rtsim.cli.common import make_app
from rtsim.params.errors import ConfigError, Place
from rtsim.rig.shipped import configs_folder

app = make_app()


@app.command()
def examples(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="It must not exist yet.")] = Path("configs"),
) -> None:
    """Copy the example rigs, with their robots, firmware and tests."""
    source = configs_folder()
    files = [path for path in source.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    try:
        folder.mkdir(parents=True)
        for file in files:  # without their modes, which may be read-only
            copy = folder / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    except OSError as error:
        raise ConfigError(f"cannot make this ({error.strerror}); name another folder", Place(str(folder))) from None
    print(f"wrote {folder}\nnext: rtsim run {shlex.quote(str(folder / 'pendulum.toml'))}")
