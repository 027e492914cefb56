"""Where control sockets live, how a rig claims one, and how a client finds one.

A socket that nobody listens on is stale, and the next start replaces it. No other kind of file is ever replaced.
"""

from __future__ import annotations

import contextlib
import os
import re
import socket
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from rtsim.access.runtime_dir import runtime_directory
from rtsim.params.errors import ConfigError

SERVICE_DIRECTORIES = Path("/run/rtsim")
"""The units of `rtsim service` keep their sockets in folders under this one."""
BACKLOG = 128
_SUFFIX = ".sock"
_LONGEST_ADDRESS = 107


class InUse(ConfigError):
    """Another process listens there."""


@contextlib.contextmanager
def _short(path: Path) -> Iterator[str]:
    """A name for `path` that fits in a socket address."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def connect(path: Path, timeout: float) -> socket.socket:
    deadline = time.monotonic() + timeout
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with _short(path) as name:
            while True:
                try:
                    connection.connect(name)
                    return connection
                except BlockingIOError:  # the listener's backlog is full
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.001)
    except OSError:
        connection.close()
        raise


def _is_live(path: Path) -> bool:
    try:
        connect(path, 0.0).close()
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return True


def _stem(rig_name: str) -> str:
    """A socket is STEM.sock, or else STEM@PID.sock."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", rig_name)[:40]


def running_rigs(name: str | None = None) -> list[Path]:
    """The live control sockets of this user, or else those of the system's services; with `name`, of rigs so named."""
    for folder, pattern in ((runtime_directory(), "*"), (SERVICE_DIRECTORIES, "*/*")):
        paths = [p for p in folder.glob(pattern + _SUFFIX) if name is None or p.stem.partition("@")[0] == _stem(name)]
        if live := sorted({path.resolve() for path in paths if _is_live(path)}):
            return live
    return []


def find_rig(name: str | None = None, option: str = "--control") -> Path:
    """The socket of the one running rig, or of the one so named. An error says to choose with `option`."""
    found = running_rigs(name)
    if not found:
        raise ConfigError(f"no rig is running; start one with rtsim run, or name its socket with {option}")
    if len(found) > 1:
        choices = (path.stem if running_rigs(path.stem) == [path] else path for path in found)
        raise ConfigError("several rigs are running; choose one with " + " or ".join(f"{option} {x}" for x in choices))
    return found[0]


def find_by_name(word: str, as_path: Path, option: str = "--control") -> Path | None:
    """The socket of the running rig that a bare word names. None if it names none, or is a socket as it stands."""
    is_name = "/" not in word and not as_path.is_socket()
    return find_rig(word, option) if is_name and running_rigs(word) else None


@contextlib.contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Keeps two rigs from both finding one socket stale. Others can lock the folder too, so it is given up on."""
    import fcntl

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(PermissionError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            for _ in range(100):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield


class Listener:
    """A claimed control socket, which only its owner and `group` can use. `path` None picks one named for the rig."""

    def __init__(self, path: Path | None, rig_name: str, group: str | None = None) -> None:
        self._pointer: Path | None = None
        stem = _stem(rig_name)
        unique = runtime_directory() / f"{stem}@{os.getpid()}{_SUFFIX}"
        for leftover in unique.parent.glob("*" + _SUFFIX):
            with contextlib.suppress(OSError), _folder_lock(unique.parent):
                if (leftover.is_symlink() or leftover.is_socket()) and not _is_live(leftover):
                    leftover.unlink()
        if path is None:
            try:
                self._bind(unique.with_name(stem + _SUFFIX), group)
            except InUse:
                self._bind(unique, group)
        else:
            self._bind(path.absolute(), group)
            with contextlib.suppress(OSError):  # so that a client finds this rig with no address
                unique.symlink_to(self.path)
                self._pointer = unique

    def _bind(self, path: Path, group: str | None) -> None:
        group_id = _group_id(group)
        listener = socket.socket(socket.AF_UNIX)
        try:
            with contextlib.ExitStack() as undo, _folder_lock(path.parent), _short(path) as name:
                undo.callback(listener.close)
                _clear_stale(path)
                listener.bind(name)
                undo.callback(path.unlink)
                os.chown(path, -1, group_id)
                path.chmod(0o660 if group else 0o600)
                listener.listen(BACKLOG)  # until now every connection was refused, so nobody got in early
                undo.pop_all()
        except OSError as error:
            listener.close()
            way_out = "choose a short name in a folder that you can write" + (f', and join "{group}"' if group else "")
            raise ConfigError(f"cannot make the control socket {path} ({error.strerror or error}); {way_out}") from None
        listener.setblocking(False)
        self.socket, self.path, self._inode = listener, path, path.stat().st_ino

    def close(self) -> None:
        """Give up the socket. A second call does nothing, since its path may be another rig's by then."""
        if self.socket.fileno() < 0:
            return
        with contextlib.suppress(OSError):
            if self.path.stat().st_ino == self._inode:
                self.path.unlink()
        if self._pointer:
            self._pointer.unlink(missing_ok=True)
        self.socket.close()


def _group_id(group: str | None) -> int:
    import grp

    try:
        return grp.getgrnam(group).gr_gid if group else -1
    except (KeyError, ValueError):
        raise ConfigError(f'control.group: there is no group "{group}"; make it with groupadd') from None


def _clear_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise ConfigError(f"{path} exists and is not a socket; choose another path for the control socket")
    if _is_live(path):
        raise InUse(f"the control socket {path} is in use by a running rig; stop that rig, or choose another path")
    path.unlink()
