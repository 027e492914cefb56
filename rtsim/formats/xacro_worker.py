"""Expands one xacro file: a request as JSON on standard input, the answer as JSON on standard output.

It is a process of its own because the xacro library keeps global state, and because a macro can run for ever.
"""

from __future__ import annotations

import contextlib
import json
import sys
import traceback
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any
from xml.dom import minidom

import xacro
from xacro import substitution_args

from rtsim.formats.locate import Locator
from rtsim.formats.source import MAX_BYTES, read_source
from rtsim.formats.xml_tree import MAX_DEPTH, Element, parse_xml
from rtsim.params.errors import ConfigError, Place

MAX_MEMORY = 2 << 30
MAX_EXPANSIONS = 10_000
"""Of macros and includes together."""
MAX_COPIES = 100_000
"""Of elements, as macros and blocks are expanded."""
MAX_SIBLINGS = 5_000
"""In one macro or block. xacro takes a time that goes as their square."""
_TOO_LONG = f"it expands to more than {MAX_BYTES >> 20} MB, which is the limit"


class _Budget:
    """Refuses what doubles at each level long before the time or the memory runs out."""

    def __init__(self, limit: int, what: str) -> None:
        self._left, self._cause = limit, f"it takes more than {limit:,} {what}, which is the limit"

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise ConfigError(f"{self._cause}; look for a macro that multiplies at each level")


_expansions, _copies = _Budget(MAX_EXPANSIONS, "macro calls and includes"), _Budget(MAX_COPIES, "copies of elements")


class _KeepPlace:
    """The DOM calls this when xacro copies a macro's body, so each copy knows the line it was written on."""

    def handle(self, _operation: int, key: str, place: Place, source: Any, copy: Any) -> None:
        _copies.spend()
        if len(source.childNodes) > MAX_SIBLINGS:
            raise ConfigError(f"a macro or a block holds more than {MAX_SIBLINGS:,} elements, which is the limit")
        if source.tagName == "xacro:macro":
            _expansions.spend()
        copy.setUserData(key, place, self)


def _to_dom(element: Element, document: minidom.Document) -> minidom.Element:
    node = document.createElement(element.tag)
    node.setUserData("place", element.place, _KeepPlace())
    for name, value in element.attributes.items():
        node.setAttribute(name, value)
    if element.text:
        node.appendChild(document.createTextNode(element.text))
    for child in element.children:
        node.appendChild(_to_dom(child, document))
    return node


def _places(node: Any, depth: int = 0) -> list[tuple[Any, ...]]:
    """Where each element was written, in document order."""
    place = node.getUserData("place") or Place()
    if depth > MAX_DEPTH:
        raise ConfigError(f"elements are nested more than {MAX_DEPTH} deep, which is the limit", place)
    children = [child for child in node.childNodes if child.nodeType == child.ELEMENT_NODE]
    return [astuple(place), *(found for child in children for found in _places(child, depth + 1))]


def _explain(error: BaseException, path: Path) -> ConfigError:
    """xacro's errors name no line; the element that it was working on does."""
    place = Place(str(path))
    cause: BaseException | None = error
    while cause is not None:
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            node = frame.f_locals.get("node")
            if isinstance(node, minidom.Element):
                place = node.getUserData("place") or place
        if isinstance(cause, ConfigError):
            return ConfigError(
                cause.problems[0].message, cause.problems[0].place if cause.problems[0].place.line else place
            )
        if isinstance(cause, substitution_args.ArgException):
            return ConfigError(f'the xacro argument "{cause}" has no value; give one in arguments (--argument)', place)
        if isinstance(cause, RecursionError | MemoryError):
            return ConfigError("a xacro macro expands without end; give it a way to stop", place)
        cause = getattr(cause, "exc", None) or cause.__context__
    return ConfigError(f"xacro: {' '.join(str(error).split())}", place)


def _bounded(evaluate: Callable[..., Any]) -> Callable[..., Any]:
    def bounded(*arguments: Any, **options: Any) -> Any:
        value = evaluate(*arguments, **options)
        if isinstance(value, str) and len(value) > MAX_BYTES:
            raise ConfigError(_TOO_LONG)
        return value

    return bounded


def expand(path: Path, search: list[Path], arguments: dict[str, str]) -> dict[str, Any]:
    locator = Locator(path, search)

    def find(package: str) -> str:
        for folder in locator.packages(package):
            return str(folder)
        raise ConfigError(f'the package "{package}" was not found; name its folder, or one above it, in search')

    def parse(_: None, filename: str) -> minidom.Document:
        _expansions.spend()
        file = Path(filename)
        if not file.exists():
            xacro.filestack.pop()
            raise xacro.XacroException(f'there is no file "{filename}"', exc=FileNotFoundError())
        if file.resolve() in [Path(outer).resolve() for outer in xacro.filestack[:-1]]:
            raise ConfigError(f'"{file.name}" includes itself, directly or through others; break the cycle')
        document = minidom.Document()
        document.appendChild(_to_dom(parse_xml(read_source(file, {}), filename), document))
        return document

    substitution_args._eval_find = substitution_args._eval_dict["find"] = find
    xacro.parse, xacro.eval_text = parse, _bounded(xacro.eval_text)
    try:
        root = xacro.process_file(str(path), mappings=arguments).documentElement
        places, text = _places(root), root.toprettyxml(indent="  ")
        if len(text) > MAX_BYTES:
            raise ConfigError(_TOO_LONG)
    except Exception as error:  # expressions are Python, and raise whatever they like
        problem = _explain(error, path).problems[0]
        return {"error": problem.message, "place": astuple(problem.place)}
    return {"text": text, "places": places, "files": [file for file in xacro.all_includes if Path(file).is_file()]}


if __name__ == "__main__":
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    request = json.load(sys.stdin)
    with contextlib.redirect_stdout(sys.stderr):
        answer = expand(Path(request["path"]), [Path(folder) for folder in request["search"]], request["arguments"])
    json.dump(answer, sys.stdout)
