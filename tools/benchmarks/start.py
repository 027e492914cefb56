"""The time from the command to the first tick, beside release 0.1.0 and Python's own import of numba.

The release comes from this repository's history, and runs on the same Python and libraries.
"""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tools.benchmarks.harness import Result

_ROOT = Path(__file__).resolve().parents[2]
_RELEASE = "737ca5d"
_WARM_RIGS = ("pendulum", "demo_bench")


def _until(arguments: list[object], words: str, **environment: str) -> float:
    """Seconds until Python, given these arguments, says these words. A rig announces itself once it is ticking."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    options = {
        "env": {**os.environ, **environment},
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, cwd=folder, **options) as process:
        said = any(words in line for line in process.stderr)
        elapsed = time.perf_counter() - start
        rest = process.stderr.read()
    if words and not said:
        raise RuntimeError(f"{command} never said {words!r}: {rest}")
    return elapsed


def _start(tree: Path, cache: Path, rig: str, *arguments: object) -> float:
    """Seconds until a command of the rtsim in this source tree has the rig running."""
    path = os.pathsep.join(filter(None, [str(tree), str(tree / "drivers"), os.environ.get("PYTHONPATH")]))
    command = ["-m", "rtsim", *arguments, "--duration", "10ms"]
    return _until(command, f"{rig}: running", PYTHONPATH=path, RTSIM_CACHE=str(cache))


def _unpack_release(tree: Path) -> bool:
    """Returns False where the history lacks it, as in a shallow clone."""
    archive = subprocess.run(["git", "-C", _ROOT, "archive", _RELEASE], capture_output=True)
    if archive.returncode == 0:
        tree.mkdir()
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    return archive.returncode == 0


def run(quick: bool) -> list[Result]:
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder, trees, caches = Path(name), {"rtsim": _ROOT}, {}
        if _unpack_release(folder / _RELEASE):
            trees[_RELEASE] = folder / _RELEASE
        for tree in trees.values():  # as pip does when it installs
            for package in ("rtsim", "drivers"):
                compileall.compile_dir(tree / package, quiet=1)

        for _ in range(1 if quick else 3):
            for version, tree in trees.items():
                caches[version] = Path(tempfile.mkdtemp(dir=folder))
                times["cold", version].append(_start(tree, caches[version], "demo_controller", "demo"))
        for is_warm in [False] + [True] * (1 if quick else 9):
            times["import", "numba"].append(_until(["-c", "import numba"], ""))
            for rig in _WARM_RIGS:
                for version, tree in trees.items():
                    seconds = _start(tree, caches[version], rig, "run", tree / "configs" / f"{rig}.toml")
                    if is_warm:
                        times[rig, version].append(seconds)

    medians = {key: statistics.median(found) for key, found in times.items()}

    def beside_release(what: str, key: str, note: str) -> Result:
        return Result(what, medians[key, "rtsim"], "s", _RELEASE, medians.get((key, _RELEASE)), 1, note=note)

    of_numba = f"import numba takes {medians['import', 'numba']:.2f} s"
    return [
        beside_release("cold start of the demo, both rigs", "cold", "the aim is half"),
        *(beside_release(f"warm start of {rig}.toml", rig, of_numba) for rig in _WARM_RIGS),
    ]
