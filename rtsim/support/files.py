"""Writing a file so that a reader finds all of it or none."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to in the block. That file then takes the place of `path`, or is removed if the block raises."""
    with tempfile.TemporaryDirectory(prefix=".rtsim-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)
