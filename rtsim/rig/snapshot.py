"""A rig's files apart from the disk they were on: in a log, in a bundle, or on the way to another PC.

To be read, they are laid out under a folder of their own that stands for the root, so relative paths still meet.
An absolute path that names one of them is pointed there too.

A bundle is a zip file: `manifest.json`, each file under `files/` by its absolute path, and compiled code under `code/`.
The manifest lists that code with its digests. Release 0.1.0 listed none, and its code, partly pickles, is never read.
"""

from __future__ import annotations

import atexit
import json
import logging
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from rtsim.compiler.machine_code import processor
from rtsim.formats.locate import Locator
from rtsim.formats.mjcf.document import MjcfDocument
from rtsim.formats.source import read_source
from rtsim.formats.xacro import uses_xacro
from rtsim.formats.xml_tree import Element, parse_xml
from rtsim.models.registry import FOREIGN_TYPES
from rtsim.params import Table, read_document
from rtsim.params.errors import ConfigError, Place
from rtsim.params.table import PlacedValue
from rtsim.plant.tables import RobotFileSettings
from rtsim.rig.sources import expansion_path
from rtsim.support import cache
from rtsim.support.files import replacing
from rtsim.telemetry.info import RunInfo
from rtsim.version import __version__

BUNDLE_FORMAT = 1
MAX_BUNDLE_BYTES = 2_000_000_000
_TEXT_SUFFIXES = (".toml", ".urdf", ".xml", ".mjcf", ".robray")
_QUOTED_PATH = re.compile(rb"""(?<=["'])(?:file://)?(/[^"':\n]+)""")
_AT_HOME = ("log", "telemetry", "control")


@dataclass(frozen=True)
class Snapshot:
    """The files and overrides that a rig was made from."""

    rig_file: str
    files: dict[str, bytes]
    """The contents of each file, by its absolute path."""
    overrides: Sequence[str] = ()
    working_directory: str = "/"
    """Where relative paths in the overrides start."""

    @classmethod
    def of_run(cls, info: RunInfo, sources: dict[str, bytes]) -> Snapshot:
        if info.rig_file is None or info.rig_file not in sources:
            raise ConfigError("this log holds no rig file; use one that `rtsim run` or `rtsim daemon` wrote")
        return cls(info.rig_file, sources, tuple(info.overrides), str(info.extra.get("working_directory", "/")))

    def read(self, overrides: Sequence[str], trusted: bool, home: Path | None) -> tuple[Table, Path, list[str]]:
        """The rig's tables, the path of its file, and the stored overrides as they were applied."""
        root = self._lay_out()
        path = _under(root, self.rig_file)
        stored = [self._relocated(override, root) for override in self.overrides]
        if not trusted:
            _refuse_code(_with_expansions(read_document(path, stored)), root)
        changed = read_document(path, [*stored, *overrides])
        _refuse_new_arguments(read_document(path, stored), changed)
        document = _with_expansions(changed)
        return (_at_home(document, root, home.absolute().parent) if home else document), path, stored

    def _lay_out(self) -> Path:
        """Write the files to a folder named by their content, so that a start that is killed leaves nothing new."""
        name = cache.digest(*(part for item in sorted(self.files.items()) for part in item))[:32]
        root = cache.folder() / "files" / name
        try:
            root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._write(root)
        except OSError:
            root = Path(tempfile.mkdtemp(prefix="rtsim-"))
            atexit.register(shutil.rmtree, root, ignore_errors=True)
            self._write(root)
        return root.resolve()

    def _write(self, root: Path) -> None:
        known = {str(at) for name in self.files for at in (PurePosixPath(name), *PurePosixPath(name).parents)} - {"/"}

        def pointed(match: re.Match[bytes]) -> bytes:
            name = os.path.normpath(os.fsdecode(match[1]))
            return os.fsencode(_under(root, name)) if name in known else match[0]

        for name, original in self.files.items():
            target = _under(root, name)
            data = _QUOTED_PATH.sub(pointed, original) if target.suffix.lower() in _TEXT_SUFFIXES else original
            if not target.is_file() or target.read_bytes() != data:
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(target) as draft:
                    draft.write_bytes(data)

    def _relocated(self, override: str, root: Path) -> str:
        key, _, value = override.partition("=")
        file, colon, rest = value.strip().strip("\"'").partition(":")
        name = os.path.normpath(Path(self.working_directory, file))
        return f"{key}={json.dumps(f'{_under(root, name)}{colon}{rest}')}" if name in self.files else override


def _under(root: Path, name: str) -> Path:
    parts = [part for part in re.split(r"[/\\:]", name) if part]
    if not parts or ".." in parts or "\0" in name:
        raise ConfigError(f"the stored file name {name!r} is not a plain absolute path; the file is damaged")
    return root.joinpath(*parts)


def _subtables(document: Table, kind: str) -> Iterator[tuple[str, Table]]:
    tables = document.get(kind)
    return (
        (name, table)
        for name, table in (tables if isinstance(tables, Table) else {}).items()
        if isinstance(table, Table)
    )


def _robots(document: Table) -> Iterator[tuple[tuple[str, ...], Table, Path]]:
    """Each table that names a description: its keys from the root, itself, and that file."""
    tables = [(("plant",), document.get("plant")), *((("robot", name), t) for name, t in _subtables(document, "robot"))]
    for keys, table in tables:
        if isinstance(table, Table) and isinstance(table.get("description"), str):
            yield keys, table, RobotFileSettings.from_table(table.only("description")).description.resolve()


def _replaced(table: Table, keys: Sequence[str], new: Table) -> Table:
    inner = _replaced(table[keys[0]], keys[1:], new) if keys[1:] else new
    result = table.only()
    result.entries = table.entries | {keys[0]: table.entries[keys[0]]._replace(value=inner)}
    return result


def _with_expansions(document: Table) -> Table:
    for keys, table, file in list(_robots(document)):
        if expansion_path(file).is_file():
            new = table.without("arguments", "search")
            new.entries["description"] = table.entries["description"]._replace(value=str(expansion_path(file)))
            hardware = file.with_name(f"{file.stem.removesuffix('.urdf')}_hardware.toml")
            if keys == ("plant",) and "hardware" not in table and hardware.is_file():
                new.entries["hardware"] = PlacedValue(str(hardware), table.place("hardware"), file.parent)
            document = _replaced(document, keys, new)
        elif "search" in table:  # a folder that held nothing that was needed has not come along
            new = table.without()
            kept = [name for name in table["search"] if (table.folder("search") / str(name)).is_dir()]
            new.entries["search"] = table.entries["search"]._replace(value=kept)
            document = _replaced(document, keys, new)
    return document


def _refuse_new_arguments(stored: Table, changed: Table) -> None:
    before = {keys: table.to_dict().get("arguments") for keys, table, _ in _robots(stored)}
    for keys, table, file in _robots(changed):
        if expansion_path(file).is_file() and table.to_dict().get("arguments") != before.get(keys):
            message = "the xacro file was stored already expanded; give new arguments to the rig that it came from"
            raise ConfigError(message, table.place("arguments"))


def untrusted(what: str, place: Place) -> ConfigError:
    """The refusal of code that came in a log or a bundle."""
    return ConfigError(f"{what}, which would run as you; if you trust where this came from, add --trust", place)


def _refuse_code(document: Table, root: Path) -> None:
    """Refuse a rig that would run code of its own, or write a file, when it is built or replayed."""
    for kind, key in (("model", "type"), ("device", "driver")):
        for _, table in _subtables(document, kind):
            if ":" in str(table.get(key)):
                raise untrusted(f'"{table[key]}" is Python code', table.place(key))
            if kind == "model" and str(table.get(key)) in FOREIGN_TYPES:
                raise untrusted(f'a model of type "{table[key]}" is a program', table.place(key))
    for kind in document:
        for _, table in _subtables(document, kind):
            if "debug_file" in table:
                raise untrusted("this writes to a file", table.place("debug_file"))
    for _, table, file in _robots(document):
        suffix = file.suffix.lower()
        if suffix == ".robray":
            continue
        if "arguments" in table or suffix == ".xacro" or uses_xacro(top := parse_xml(read_source(file, {}), str(file))):
            raise untrusted("a xacro file can hold Python code", table.place("description"))
        if top.tag == "mujoco":
            _refuse_mjcf_reach(table, file, top, root)


def _refuse_mjcf_reach(table: Table, file: Path, top: Element, root: Path) -> None:
    """Refuse an MJCF file that uses native plugins, or that names a file of this PC and not one that came with it."""

    def check_path(path: Path, place: Place) -> None:
        if not path.resolve().is_relative_to(root) and os.path.lexists(path):
            message = f"this reads {path}, which did not come with it; if you trust where this came from, add --trust"
            raise ConfigError(message, place)

    check_path(file, table.place("description"))
    folders = RobotFileSettings.from_table(table.only("description", "search", "mesh_root"))
    document = MjcfDocument(file, top, Locator(file, folders.search, folders.mesh_root), {}, check_path)
    if plugin := next((element for element in document.elements if element.tag == "plugin"), None):
        raise untrusted("a MuJoCo plugin is native code", plugin.place)


def _at_home(document: Table, root: Path, home: Path) -> Table:
    """Make ports, key files and the log folder relative to `home`, since they are not among the stored files."""
    tables = [((key,), document[key]) for key in _AT_HOME if isinstance(document.get(key), Table)]
    wired = [((kind, name), table) for kind in ("device", "bus") for name, table in _subtables(document, kind)]
    for keys, table in [*tables, *wired]:
        new = table.without()
        for key, entry in table.entries.items():
            is_stored = key == "driver" or ("bus" in table and (entry.folder / str(entry.value)[:255]).is_file())
            if not is_stored and entry.folder.is_relative_to(root):
                new.entries[key] = entry._replace(folder=home)
        document = _replaced(document, keys, new)
    return document


def is_bundle(path: Path) -> bool:
    return path.is_file() and (path.suffix == ".rtsim" or zipfile.is_zipfile(path))


def write_bundle(path: Path, snapshot: Snapshot, code: dict[str, bytes]) -> None:
    manifest = {
        "format": BUNDLE_FORMAT,
        "rtsim": __version__,
        "processor": processor(),
        "rig_file": snapshot.rig_file,
        "code": {name: cache.digest(data) for name, data in code.items()},
        "overrides": snapshot.overrides,
        "working_directory": snapshot.working_directory,
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("manifest.json", json.dumps(manifest, indent=1))
        for name, data in snapshot.files.items():
            bundle.writestr(f"files{name}", data)
        for name, data in code.items():
            bundle.writestr(f"code/{name}", data)


def _preload_code(path: Path, bundle: zipfile.ZipFile, manifest: dict[str, Any]) -> None:
    listed, names, warn = dict(manifest.get("code", {})), set(bundle.namelist()), logging.getLogger("rtsim").warning
    found = {name: bundle.read(f"code/{name}") for name in listed if f"code/{name}" in names}
    sound = {name: data for name, data in found.items() if cache.digest(data) == listed[name]}
    cache.preload(sound)
    if "code" not in manifest or (manifest["rtsim"], *manifest["processor"]) != (__version__, *processor()):
        warn("%s was made for another processor or release, so it compiles again", path)
    elif len(sound) < len(listed):
        warn("some of the code in %s is missing or was changed, so that is compiled again", path)


def open_bundle(path: Path, *, with_code: bool = False) -> Snapshot:
    """A bundle's files.

    `with_code` hands its compiled code to the cache, which uses it where it fits exactly. That is machine code, which
    can do anything once it runs, so it is only for a bundle that the user has asked to run.
    """
    place = Place(str(path))
    try:
        with zipfile.ZipFile(path) as bundle:
            if sum(item.file_size for item in bundle.infolist()) > MAX_BUNDLE_BYTES:
                raise ConfigError(f"unpacks to over {MAX_BUNDLE_BYTES:,} bytes; leave out some meshes", place)
            manifest = json.loads(bundle.read("manifest.json"))
            if manifest["format"] != BUNDLE_FORMAT:
                raise ConfigError(f"is a bundle of format {manifest['format']}; upgrade rtsim", place)
            names = bundle.namelist()
            files = {name.removeprefix("files"): bundle.read(name) for name in names if name.startswith("files/")}
            if with_code:
                _preload_code(path, bundle, manifest)
            return Snapshot(manifest["rig_file"], files, manifest["overrides"], manifest["working_directory"])
    except ConfigError:
        raise
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
        raise ConfigError(f"is not a whole bundle ({error}); make it again with `rtsim compile`", place) from None
