"""xacro files, expanded by ROS's own library. Every element keeps the file and line that it was written on."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rtsim.formats.source import read_source
from rtsim.formats.xml_tree import Element, parse_xml
from rtsim.params.errors import ConfigError, Place, require

MAX_SECONDS = 20

_DIRECTIVES = {f"xacro:{name}" for name in ("include", "macro", "property", "arg", "if", "unless")}


def uses_xacro(root: Element) -> bool:
    """An expanded file often keeps the namespace, or a call of a macro that it does not define; neither counts."""
    return any(element.tag in _DIRECTIVES for element in root.walk()) or (
        "xmlns:xacro" in root.attributes
        and any("${" in value or "$(" in value for element in root.walk() for value in element.attributes.values())
    )


def expand_xacro(
    path: Path, search: Sequence[Path], arguments: Mapping[str, str], sources: dict[Path, bytes]
) -> tuple[Element, str]:
    """The URDF as a tree and as text. The files that were included are added to `sources`."""
    require("xacro", "xacro", f"reading {path.name}")
    request = {"path": str(path), "search": [str(folder) for folder in search], "arguments": dict(arguments)}
    command = [sys.executable, "-P", "-m", "rtsim.formats.xacro_worker"]
    try:
        done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        message = f"xacro did not finish in {MAX_SECONDS} s, which is the limit; look for an expression that never ends"
        raise ConfigError(message, Place(str(path))) from None
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise ConfigError(f"xacro failed: {reason}", Place(str(path)))
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise ConfigError(answer["error"], Place(*answer["place"]))
    for file in answer["files"]:
        read_source(Path(file), sources)
    root = parse_xml(answer["text"], str(path))
    for element, place in zip(root.walk(), answer["places"], strict=True):
        element.place = Place(*place)
    return root, answer["text"]
