"""Fixtures for the whole suite."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party samples beside the checkout. A clone without it skips these tests."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("no ../shared beside this checkout")
    return folder


@pytest.fixture(scope="session")
def configs():
    return ROOT / "configs"


@pytest.fixture(autouse=True)
def private_runtime_directory(tmp_path_factory, monkeypatch):
    """Keeps each test's control sockets and pseudo-terminal links apart from other tests' and from the user's."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("x")))


@pytest.fixture
def cli(tmp_path):
    """Runs `rtsim ARGUMENTS` in the test's own folder, as a user would."""

    def run(*arguments, timeout=240, **options):
        command = [sys.executable, "-m", "rtsim", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **{"cwd": tmp_path, **options})

    return run


@pytest.fixture
def wait_for():
    """Polls a condition and returns its first true value."""

    def wait(condition, timeout=60.0):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
            time.sleep(0.01)
        return value

    return wait
