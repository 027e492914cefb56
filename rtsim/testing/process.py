"""A program that is started for one test, with its output kept in a file."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rtsim.params.errors import ConfigError
from rtsim.testing.guard import GRACE_S, Guard, signal_group

_MOST_OUTPUT = 1 << 20


class Process:
    def __init__(self, popen: subprocess.Popen[bytes], path: Path) -> None:
        self.pid, self.path, self._popen = popen.pid, path, popen

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._popen.poll()

    @property
    def output(self) -> str:
        """What it has written to stdout and stderr: the last megabyte, if there is more."""
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - _MOST_OUTPUT, 0))
            return file.read(_MOST_OUTPUT).decode(errors="replace")

    @property
    def ending(self) -> str:
        status = self.status or 0
        return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


@contextlib.contextmanager
def started(
    words: Sequence[str], folder: Path, output: Path, guard: Guard, environment: Mapping[str, str]
) -> Iterator[Process]:
    """In a session of its own, so that its children end with it and Ctrl-C ends things in order."""
    with output.open("wb") as file:
        try:
            popen = subprocess.Popen(
                words,
                cwd=folder,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise ConfigError(f"cannot start {words[0]} in {folder} ({error.strerror}); check the command") from None
    with guard.watching(popen.pid):
        try:
            yield Process(popen, output)
        finally:
            signal_group(popen.pid, signal.SIGTERM, signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                popen.wait(GRACE_S)
            signal_group(popen.pid, signal.SIGKILL)
            popen.wait()
