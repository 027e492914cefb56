"""`rtsim schema`: the rig file's keys, for an editor or for a reader."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from rtsim.cli.common import make_app

app = make_app()


@app.command()
def command(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference of every key instead.")] = False,
) -> None:
    """Print a JSON Schema of the rig file. Save it, and start a rig with the line `#:schema ./rig.schema.json`."""
    from rtsim.rig.schema import json_schema, reference

    print(reference().rstrip() if markdown else json.dumps(json_schema(), indent=1))
