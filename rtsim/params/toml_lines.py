"""The line of each key in a TOML text, which no TOML parser reports.

The scan takes any text, valid or not, in linear time, so it also refuses deep nesting before the parser meets it.
"""

from __future__ import annotations

import contextlib
import re
import tomllib

from rtsim.params.errors import ConfigError, Place

MAX_DEPTH = 32
KeyPath = tuple[str | int, ...]

_TOKEN = re.compile(
    r'''#[^\n]*|"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|\'\'\'(?:[^']|'(?!\'\'))*+'{0,5}'''
    r"""|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*'?|[\w+:-]+|[^ \t]""",
    re.S,
)


def key_lines(text: str, file: str) -> dict[KeyPath, int]:
    """Maps each key and table, and each table in a list, to the line where it first appears."""
    lines: dict[KeyPath, int] = {}
    lengths: dict[KeyPath, int] = {}  # of the lists, [[these]] too
    brackets: list[tuple[str, KeyPath]] = []
    table: KeyPath = ()
    path: KeyPath = ()
    line, in_key, header, previous = 1, True, 0, "\n"
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n" and not brackets:
            path, in_key, header = table, True, 0
        elif token[0] in "#\n":
            pass
        elif in_key and token == "[":
            path, header = (), header + 1
        elif header and token == "]":
            if header == 2 and in_key:
                lengths[path] = lengths.get(path, 0) + 1
                path = (*path, lengths[path] - 1)
            table, in_key, lines[path] = path, False, line
        elif token in "[{":
            lines.setdefault(path, line)
            brackets.append((token, path))
            in_key = token == "{"
            if not in_key:
                lengths[path] = 1
                path = (*path, 0)
        elif token in "]}" and brackets:
            path, in_key = brackets.pop()[1], False
        elif token == "," and brackets:
            bracket, path = brackets[-1]
            in_key = bracket == "{"
            if not in_key:
                lengths[path] += 1
                path = (*path, lengths[path] - 1)
        elif token == "=":
            in_key = False
        elif in_key and token != "." and previous in "\n[{,.":
            if header and path in lengths:
                path = (*path, lengths[path] - 1)
            path = (*path, _unquoted(token))
            lines.setdefault(path, line)
        if max(len(path), len(brackets)) > MAX_DEPTH:
            raise ConfigError(f"is nested deeper than the limit of {MAX_DEPTH}; flatten it", Place(file, line))
        line += token.count("\n")
        previous = token
    return lines


def _unquoted(token: str) -> str:
    if token[0] in "\"'":
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return str(tomllib.loads(f"key = {token}")["key"])
    return token
