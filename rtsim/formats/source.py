"""Reads a robot file's text, and keeps a copy for the log and for bundles."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from rtsim.params.text import decode, read_bytes

MAX_BYTES = 16 << 20

_DECLARED = re.compile(rb"""\s*<\?xml\s[^>]{0,100}encoding\s*=\s*["']((?!utf)[\w-]+)""", re.IGNORECASE)


def read_source(path: Path, sources: dict[Path, bytes]) -> str:
    data = read_bytes(path, MAX_BYTES, "robot file")
    sources[path.resolve()] = data
    if declared := _DECLARED.match(data):
        with contextlib.suppress(LookupError, UnicodeError):
            data = data.decode(declared[1].decode()).encode()
    return decode(data, str(path))
