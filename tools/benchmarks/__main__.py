"""Runs benchmarks and prints a Markdown table."""

from __future__ import annotations

import argparse
import importlib
import platform
import sys
from pathlib import Path

import numpy as np

from rtsim.compiler.machine_code import processor

_STOLEN = 7


def _processor_time() -> np.ndarray:
    """By kind, as in proc_stat(5)."""
    return np.array(Path("/proc/stat").read_text().split()[1 : _STOLEN + 2], int)


def main() -> int:
    modules = sorted(Path(__file__).parent.glob("*.py"))
    known = [path.stem for path in modules if "\ndef run(quick" in path.read_text()]
    parser = argparse.ArgumentParser(prog="tools/bench", description="Measure rtsim beside its peers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; all if left out")
    parser.add_argument("--quick", action="store_true", help="short runs, to see that everything works")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(known)}")

    print(f"{processor()[1]}, Linux {platform.release()}, Python {platform.python_version()}\n")
    print("| what | rtsim | beside | its figure | advantage | target | | note |\n" + "|---" * 8 + "|", flush=True)
    missed, stolen = False, []
    for name in options.names or known:
        before = _processor_time()
        for r in importlib.import_module(f"tools.benchmarks.{name}").run(options.quick):
            figures = ["" if value is None else f"{value:.4g} {r.unit}" for value in (r.value, r.peer_value)]
            ratios = ["" if ratio is None else f"{ratio:.3g}" for ratio in (r.advantage, r.target)]
            print(
                "|", " | ".join([r.what, figures[0], r.peer, figures[1], *ratios, r.verdict, r.note]), "|", flush=True
            )
            missed |= r.verdict == "MISSED"
        spent = _processor_time() - before
        stolen.append(f"{name} {spent[_STOLEN] / spent.sum():.1%}")
    print("\nProcessor time that a hypervisor gave to other guests:", ", ".join(stolen))
    return int(missed)


sys.exit(main())
