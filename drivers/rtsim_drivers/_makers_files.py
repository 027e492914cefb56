"""Reading the files in which makers describe their devices, such as DBC and EDS files."""

from __future__ import annotations

import io
from pathlib import Path
from types import ModuleType

from rtsim.params.errors import ConfigError, Place, require
from rtsim.params.text import read_bytes

_MOST_BYTES = 64_000_000
_ENCODINGS = ["utf-8", "windows-1252"]
"""For a file with no byte-order mark. The makers' own editors write the second."""


def open_with(library: str, path: Path, what: str, place: Place) -> tuple[ModuleType, str]:
    """The library that reads a file, and the file's text. `place` is where the rig names the file."""
    try:
        module = require(library, "can", f"reading {path.name}")
        bs4 = require("bs4", "can", f"reading {path.name}")
        data = read_bytes(path, _MOST_BYTES, what)
    except ConfigError as error:
        raise ConfigError(error.problems[0].message, place) from error
    text = bs4.UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup
    return module, io.StringIO(text, newline=None).read()  # with "\n" line ends
