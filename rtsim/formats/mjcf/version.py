"""The releases of MuJoCo that rtsim can use."""

from __future__ import annotations

import re
from types import ModuleType

from rtsim.compiler import machine_code
from rtsim.params.errors import ConfigError, require
from rtsim.support.extras import install_command

CHECKED = (4, 2)
"""The series that the "mujoco" extra installs. The engine relies on a private function and on its structs' layouts."""


def require_mujoco(purpose: str) -> ModuleType:
    """Import MuJoCo. It raises ConfigError if that is missing or too old, or this processor cannot run it."""
    triple, _, features = machine_code.processor()
    if triple.startswith("x86_64") and "+avx" not in features.split(","):  # the import would kill the process
        raise ConfigError(
            f"{purpose} needs MuJoCo, which needs a processor with AVX, and this one has none; "
            'describe the robot in URDF and use engine = "traced", or use another PC'
        )
    mujoco = require("mujoco", "mujoco", purpose)
    if series_of(mujoco) < CHECKED:
        raise ConfigError(f"MuJoCo {mujoco.__version__} is too old for {purpose}; {install_advice()}")
    return mujoco


def series_of(mujoco: ModuleType) -> tuple[int, ...]:
    """Its major and minor version."""
    return tuple(map(int, re.findall(r"\d+", mujoco.__version__)[:2]))


def install_advice() -> str:
    return f"install MuJoCo {CHECKED[0]}.{CHECKED[1]} with: {install_command('mujoco')}"
