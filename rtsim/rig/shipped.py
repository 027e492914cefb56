"""The example rigs that come with rtsim."""

from __future__ import annotations

from pathlib import Path


def configs_folder() -> Path:
    """Inside the package when it was installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
