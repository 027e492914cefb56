"""Imported once by the process that the tests' rigs are forked from."""

import tempfile
from pathlib import Path

from rtsim.service.supervisor import Options, prepare
from tests.service.rigs import write_rigs

with tempfile.TemporaryDirectory() as folder:
    write_rigs(Path(folder))
    for name in ("simulated.toml", "real.toml"):
        prepare(Path(folder) / name, (), Options(log=Path(folder) / "unused.mcap"))
