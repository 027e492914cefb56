"""The work of a tick with ten subscribers, one of them stalled, beside the same rig with none."""

from __future__ import annotations

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.harness import Result

RIG = Path(__file__).parents[2] / "configs" / "arm.toml"
SUBSCRIBERS = 10
# Each is a process of its own. It reads and decodes everything, or stops reading after the first message.
_SUBSCRIBER = """
import sys, msgpack, zmq
socket = zmq.Context().socket(zmq.SUB)
stalls = sys.argv[2] == "stall"
socket.rcvhwm = 1 if stalls else 1000
socket.subscribe(b"")
socket.connect(sys.argv[1])
print("ready", flush=True)
socket.recv_multipart()
print("heard", flush=True)
while not stalls:
    msgpack.unpackb(socket.recv_multipart()[1], strict_map_key=False)
sys.stdin.read()
"""


@contextlib.contextmanager
def subscribed(address: str, count: int) -> Iterator[None]:
    roles = ["stall" if number == 0 else "read" for number in range(count)]
    commands = [[sys.executable, "-c", _SUBSCRIBER, address, role] for role in roles]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for command in commands]
    try:
        assert all(process.stdout.readline() == b"ready\n" for process in processes)
        yield
    finally:
        for process in processes:
            process.kill()
        said = [process.communicate()[0] for process in processes]
    assert said == [b"heard\n"] * count, "a subscriber never heard the rig"


def median_work_us(count: int, seconds: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        address, report = f"ipc://{folder}/telemetry", Path(folder, "report.json")
        command = [sys.executable, "-m", "rtsim", "run", RIG, "--duration", f"{seconds}s", "--report", report]
        command += ["--control", Path(folder, "control"), "--set", f"telemetry.publish={address}"]
        with subscribed(address, count):
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return json.loads(report.read_text())["work_us"]["p50"]


def run(quick: bool) -> list[Result]:
    rounds, seconds = (1, 2) if quick else (5, 10)
    pairs = [(median_work_us(SUBSCRIBERS, seconds), median_work_us(0, seconds)) for _ in range(rounds)]
    watched, alone = map(statistics.median, zip(*pairs, strict=True))
    return [Result("median work a tick, ten subscribers, one stalled", watched, "us", "no subscriber", alone, 1 / 1.1)]
