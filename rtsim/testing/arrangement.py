"""What a test runs on: its marker, with the ini file and then the command line laid over it."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from rtsim.params.errors import ConfigError, Place, Problems, suggest
from rtsim.testing.quantities import pattern_of, seconds_of, tolerance_of
from rtsim.testing.results import ini_folder, path_setting

FAST, REALTIME, ATTACH = MODES = ("fast", "realtime", "attach")
_MARKER_KEYS = ("set", "bench", "controller", "ready")
_RIG_ENDINGS = (".toml", ".rtsim")


@dataclass(frozen=True)
class Limits:
    """Seconds, but for `max_overruns`, which is a share of the ticks."""

    max_lateness: float = 0.01
    max_overruns: float = 0.01
    lead: float = 0.3
    timeout: float = 30.0
    lock_timeout: float = 600.0

    @staticmethod
    def of(config: pytest.Config) -> Limits:
        problems, given = Problems(), {}
        for name in vars(Limits()):
            if text := config.getoption(f"rig_{name}") or config.getini(f"rig_{name}"):
                with problems.gather(Place(key="--rig-" + name.replace("_", "-"))):
                    given[name] = tolerance_of(text, "", 1.0) if name == "max_overruns" else min(seconds_of(text), 1e8)
                    if name == "timeout" and not given[name]:
                        raise ConfigError("leaves the rig no time to answer; give more than 0")
        problems.raise_if_any()
        return Limits(**given)


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    folder: Path


@dataclass(frozen=True)
class Arrangement:
    mode: str
    rig: Path | None
    """None only when attached, to whatever rig is running."""
    overrides: tuple[str, ...]
    control: Path | None
    bench: Path | None
    controller: Path | Command | None
    ready: re.Pattern[str]
    companion_overrides: tuple[str, ...]


def mode_of(config: pytest.Config) -> str:
    implied = ATTACH if config.getoption("rig_control") else None
    mode = str(config.getoption("rig_mode") or implied or config.getini("rig_mode") or FAST)
    if mode not in MODES:
        raise ConfigError(f'there is no mode "{mode}"; {suggest(mode, MODES)}', Place(key="--rig-mode"))
    if implied and mode != ATTACH:
        raise ConfigError(f"is for attaching, and the mode is {mode}; leave one out", Place(key="--rig-control"))
    return mode


def arrange(item: pytest.Item) -> Arrangement:
    config, folder, mode = item.config, item.path.parent, mode_of(item.config)
    marker = item.get_closest_marker("rig")
    names, keys = (marker.args, marker.kwargs) if marker else ((), {})
    for key in keys:
        if key not in _MARKER_KEYS:
            raise ConfigError(f'the rig marker takes no "{key}"; {suggest(key, _MARKER_KEYS)}')
    if len(names) > 1 or not all(isinstance(name, str | os.PathLike) for name in names):
        raise ConfigError('the rig marker takes one file, as @pytest.mark.rig("arm.toml")')
    rig = _swapped(config, os.fspath(names[0]) if names else None, folder)
    if rig is None and mode != ATTACH:
        raise ConfigError('this test names no rig; mark it with @pytest.mark.rig("arm.toml"), or give --rig=FILE')
    bench, bench_folder = _chosen(config, "bench", keys, folder)
    own = keys.get("set", ())
    if isinstance(own, Mapping):
        raise ConfigError('the marker\'s "set" is a list, as for --set; write set=["model.pid.kp=4"]')
    return Arrangement(
        mode,
        rig,
        (*([own] if isinstance(own, str) else own), *_listed(config, "rig_set")),
        path_setting(config, "rig_control"),
        bench_folder / bench if bench and mode != ATTACH else None,
        _controller(*_chosen(config, "controller", keys, folder)),
        pattern_of(keys.get("ready") or ""),
        _listed(config, "rig_companion_set"),
    )


def _listed(config: pytest.Config, name: str) -> tuple[str, ...]:
    return (*config.getini(name), *(config.getoption(name) or ()))


def _swapped(config: pytest.Config, name: str | None, folder: Path) -> Path | None:
    found = folder / name if name else None
    for swaps, base in (
        (config.getini("rig"), ini_folder(config)),
        (config.getoption("rig"), config.invocation_params.dir),
    ):
        for swap in swaps or ():
            old, new = _read_swap(swap)
            if old is None or (name and old in (name, Path(name).name)):
                found = base / new
    return found


def _read_swap(swap: str) -> tuple[str | None, str]:
    old, equals, new = (part.strip() for part in swap.partition("="))
    return (old, new) if equals and old.endswith(_RIG_ENDINGS) else (None, swap)


def check_swaps(session: pytest.Session) -> None:
    """A misspelt name would leave the tests on the rig that was to be replaced, where they might well pass."""
    named = {str(name) for item in session.items for marker in item.iter_markers("rig") for name in marker.args}
    named |= {Path(name).name for name in named}
    for old, _ in map(_read_swap, session.config.getoption("rig") or ()):
        if old is not None and old not in named:
            raise ConfigError(f'no selected test names the rig "{old}"; {suggest(old, named)}', Place(key="--rig"))


def _chosen(config: pytest.Config, name: str, marker: Mapping[str, Any], folder: Path) -> tuple[Any, Path]:
    """With the folder that it starts at."""
    choices = [(config.getoption(f"rig_{name}"), config.invocation_params.dir)]
    choices.append((config.getini(f"rig_{name}"), ini_folder(config)))
    value, base = next((choice for choice in choices if choice[0]), (marker.get(name), folder))
    return None if value == "none" else value, base


def _controller(given: str | os.PathLike[str] | Sequence[Any] | None, folder: Path) -> Path | Command | None:
    if not given:
        return None
    if isinstance(given, str | os.PathLike) and str(given).endswith(_RIG_ENDINGS) and (folder / given).is_file():
        return folder / given
    try:
        words = shlex.split(given) if isinstance(given, str) else [given] if isinstance(given, os.PathLike) else given
        program, *arguments = map(str, words)
    except ValueError as error:
        raise ConfigError(f"cannot read the controller's command {given!r} ({error}); quote it as a shell") from None
    if program.endswith(_RIG_ENDINGS):
        return folder / program
    return Command((sys.executable if program == "python" else program, *arguments), folder)
