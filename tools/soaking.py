"""Runs a controller against an emulated bench, with stalled subscribers, unplugging, bad frames and control floods.

The rigs are the demo's, with two more drives on a CAN bus. It passes if the memory and descriptors of both stay flat,
every emergency stop reaches the drives, the controller can be armed again after every fault, and its log has every
tick. It arms motors by itself, so it refuses any port that is not one of the bench's pseudo-terminals.

With --tabs it opens and closes browser tabs on the console of a simulated rig instead. That passes if the memory of the
viewer and of one tab that stays open is flat, and that tab's emergency stop still works.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import random
import re
import select
import subprocess
import sys
import tempfile
import threading
import time
import tty
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import zmq

from rtsim import Rig, load_rig, read_log
from rtsim.devices.codec import COAST, WATCHDOG_EXPIRED
from rtsim.params.errors import ConfigError
from rtsim.service.control import address
from rtsim.service.control.client import Client, Refused

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

CONFIGS = Path(__file__).parents[1] / "configs"
RIGS = Path(__file__).with_name("soak_rigs")
MOST_GROWTH_MB, MOST_NEW_DESCRIPTORS = 20.0, 1
"""The log's index moves to a scratch file once it is large, which takes one descriptor, once."""
MOST_NEW_CONNECTIONS = 6
"""A browser keeps up to this many open for one tab."""
_FLOODS = (b'{"verb": "status"}\n', b'{"verb": "get", "names": ["*"]}\n', b"\xff{[" * 50, b"[" * 999 + b"\n")


class Cable:
    """A pseudo-terminal at `link` that is wired through to the bench's. It can be made noisy, or pulled out."""

    def __init__(self, bench: Path, link: Path, over: threading.Event) -> None:
        self.link, self.noisy, self.plugged = link, False, True
        self._bench = os.open(bench, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        tty.setraw(self._bench)
        threading.Thread(target=self._run, args=(over,), daemon=True).start()

    def _run(self, over: threading.Event) -> None:
        noise = random.Random(0)
        while not over.is_set():
            master, slave = os.openpty()
            tty.setraw(slave)
            os.set_blocking(master, False)
            self.link.symlink_to(os.ttyname(slave))
            while self.plugged and not over.is_set():
                for source in select.select([master, self._bench], [], [], 0.05)[0]:
                    with contextlib.suppress(OSError):
                        data = os.read(source, 4096)
                        if source == self._bench and self.noisy and noise.random() < 0.05:
                            data = noise.randbytes(noise.randint(1, 20)) + data
                        os.write(master if source == self._bench else self._bench, data)
            self.link.unlink()
            os.close(master)
            os.close(slave)
            while not self.plugged and not over.wait(0.01):
                with contextlib.suppress(OSError):
                    os.read(self._bench, 65536)


@contextlib.contextmanager
def daemon(rig: Path, folder: Path, *options: str) -> Iterator[Client]:
    socket, log = folder / f"{rig.stem}.sock", folder / f"{rig.stem}.mcap"
    command = [
        sys.executable,
        "-m",
        "rtsim",
        "daemon",
        str(rig.absolute()),
        "--control",
        str(socket),
        "--log",
        str(log),
    ]
    with (
        (folder / f"{rig.stem}.txt").open("w") as output,
        subprocess.Popen([*command, *options], cwd=folder, stderr=output, stdout=output) as process,
    ):
        try:
            while not socket.exists():
                if process.poll() is not None:
                    sys.exit(f"{rig} did not start; see {output.name}")
                time.sleep(0.1)
            time.sleep(0.1)
            with Client(socket) as client:
                while client.status()["state"] == "starting":
                    time.sleep(0.1)
                yield client
        finally:
            process.terminate()


def flood(socket: Path, seconds: float) -> None:
    until = time.monotonic() + seconds
    for line in itertools.takewhile(lambda _: time.monotonic() < until, itertools.cycle(_FLOODS)):
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for _ in range(20):
                stack.enter_context(address.connect(socket, 1.0)).sendall(line * 50)
            time.sleep(0.05)


def stall_subscribers(endpoint: str, seconds: float) -> None:
    with zmq.Context() as context, contextlib.ExitStack() as stack:
        for _ in range(4):
            subscriber = stack.enter_context(context.socket(zmq.SUB))
            subscriber.linger, subscriber.rcvhwm, subscriber.rcvbuf = 0, 1, 4096
            subscriber.subscribe(b"")
            subscriber.connect(endpoint)
        time.sleep(seconds)


def for_a_while(cable: Cable, attribute: str, value: bool, seconds: float) -> None:
    setattr(cable, attribute, value)
    time.sleep(seconds)
    setattr(cable, attribute, not value)


def spoil_frames(bench: Client, seconds: float) -> None:
    """Noise on a cable only ever garbles a CAN adapter's lines. These faults reach the codecs behind it too."""
    for device in bench.status()["devices"]:
        for kind in ("garbage", "lose", "repeat"):
            bench.inject(f"device.{device}", kind, probability=0.05, duration=seconds)
    time.sleep(seconds + 0.1)


def recover(client: Client, counts: Counter[str]) -> bool:
    for _ in range(100):
        status = client.status()
        if status["armed"]:
            return True
        if status["fault"]:
            counts[re.sub(r"-?\d+\.\d+", "...", status["fault"].split(";")[0])] += 1
            client.reset()
        with contextlib.suppress(Refused):
            client.arm()
        time.sleep(0.2)
    return False


def stop_in_emergency(client: Client, bench: Client, motors: list[str]) -> list[str]:
    """Returns what went wrong. The bench's drives must be on, and then be switched off before their watchdogs do it."""

    def not_yet(enabled: bool) -> list[str]:
        for _ in range(200):
            if not (wrong := [name for name in motors if drive(name, "enabled") != enabled]):
                break
            time.sleep(0.01)
        return wrong

    def drive(motor: str, signal: str) -> object:
        (value,) = bench.get(f"{motor}.drive.{signal}").values()
        return value

    if (off := not_yet(True)) and client.status()["armed"]:
        return [f"{name} is off while the rig is armed" for name in off]
    client.estop()
    if still_on := not_yet(False):
        return [f"the emergency stop did not reach {name}" for name in still_on]
    if client.status()["fault_cause"] != "estop":  # a stall of the PC came first, and may have outlasted a watchdog
        return []
    return [f"only its watchdog stopped {name}" for name in motors if drive(name, "watchdog") == WATCHDOG_EXPIRED]


def footprint(pid: int) -> tuple[float, int]:
    """Private memory in MB, and open descriptors. Shared memory is fixed in size, and is mapped in as it is used."""
    kilobytes = Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]
    return int(kilobytes) / 1e3, len(list(Path(f"/proc/{pid}/fd").iterdir()))


def abuse(client: Client, bench: Client, cables: list[Cable], coasting: list[str], seconds: float) -> list[str]:
    """Returns what went wrong. `coasting` are the motors that a stop switches off."""

    def processes() -> dict[str, int]:
        return {**client.status()["pids"], **{f"bench's {name}": pid for name, pid in bench.status()["pids"].items()}}

    status, pids, start = client.status(), processes(), time.monotonic()
    acts: list[Callable[[], list[str] | None]] = [
        lambda: flood(Path(client.address), 3),
        lambda: stall_subscribers(status["telemetry"], 5),
        *(lambda cable=cable: for_a_while(cable, "noisy", True, 2) for cable in cables),  # type: ignore[misc]
        *(lambda cable=cable: for_a_while(cable, "plugged", False, 1) for cable in cables),  # type: ignore[misc]
        lambda: spoil_frames(bench, 2),
        lambda: stop_in_emergency(client, bench, coasting),
    ]
    samples: dict[str, list[tuple[float, int]]] = {name: [] for name in pids}
    counts: Counter[str] = Counter()
    while time.monotonic() - start < seconds or len(samples["supervisor"]) < 2:
        for act in acts:
            if problems := act():
                return problems
            if not recover(client, counts):
                return [f"the rig could not be armed again: {client.status()['fault']}"]
        if processes() != pids:
            return [f"an executive was lost: {list(counts)}"]
        for name, pid in pids.items():
            samples[name].append(footprint(pid))
        now = ", ".join(f"{name} {taken[-1][0]:.1f} MB {taken[-1][1]} descriptors" for name, taken in samples.items())
        print(f"{time.monotonic() - start:6.0f} s  {now}", flush=True)
    for fault, count in counts.items():
        print(f"  {count} times reset: {fault}")
    return growing(samples)


def growing(samples: dict[str, list[tuple[float, int]]], most_new_descriptors: int = MOST_NEW_DESCRIPTORS) -> list[str]:
    """Prints the growth of each footprint, and returns what is wrong with it."""
    problems = []
    for name, taken in samples.items():
        third = max(len(taken) // 3, 1)
        memory, descriptors = np.median(taken[-third:], axis=0) - np.median(taken[:third], axis=0)
        print(f"{name}: grew by {memory:.1f} MB and {descriptors:g} descriptors, first third to last")
        if memory > MOST_GROWTH_MB or descriptors > most_new_descriptors:
            problems.append(f"the {name} keeps growing")
    return problems


def cycle_tabs(browser: Browser, url: str, viewer_pid: int, seconds: float) -> list[str]:
    """Returns what went wrong. At the end it presses the emergency stop."""
    problems: list[str] = []

    def open_tab() -> Page:
        tab = browser.new_page(viewport={"width": 1000, "height": 600})
        tab.on("pageerror", lambda error: problems.append(f"a script failed: {error}"))
        tab.goto(url, wait_until="commit")
        return tab

    lasting, chance, start = open_tab(), random.Random(0), time.monotonic()
    tools = lasting.context.new_cdp_session(lasting)
    samples: dict[str, list[tuple[float, int]]] = {"viewer": [], "lasting tab": []}
    while time.monotonic() - start < seconds or len(samples["viewer"]) < 2:
        # One tab goes while it is loading, and the other in the middle of its work.
        hasty, working = open_tab(), open_tab()
        hasty.wait_for_timeout(chance.uniform(0, 500))
        hasty.close()
        working.locator(".trace").first.wait_for()
        working.get_by_role("button", name=chance.choice(["Events", "Runs", "All"]), exact=True).click()
        working.wait_for_timeout(chance.uniform(0, 1000))
        working.close()
        lasting.wait_for_timeout(300)  # for the viewer to close their connections
        tools.send("HeapProfiler.collectGarbage")
        samples["viewer"].append(footprint(viewer_pid))
        samples["lasting tab"].append((tools.send("Runtime.getHeapUsage")["usedSize"] / 1e6, 0))
        now = ", ".join(f"{name} {taken[-1][0]:.1f} MB" for name, taken in samples.items())
        print(f"{time.monotonic() - start:6.0f} s  {2 * len(samples['viewer'])} tabs, {now}", flush=True)
    lasting.get_by_role("button", name="Emergency stop").click()
    lasting.get_by_text("Stopped: the rig confirmed it.").wait_for()
    return problems + growing(samples, MOST_NEW_CONNECTIONS)


def soak_the_console(folder: Path, seconds: float) -> list[str]:
    from tools.chromium import chromium, console

    with daemon(CONFIGS / "pendulum.toml", folder, "--set", f'telemetry.publish="ipc://{folder}/telemetry"') as client:
        with console(folder, "--address", client.status()["telemetry"]) as (url, pid), chromium() as browser:
            problems = cycle_tabs(browser, url, pid, seconds)
        if client.status()["fault_cause"] != "estop":
            problems.append("the emergency stop did not stop the rig")
    return problems


def host_ports(rig: Rig) -> dict[str, Path | None]:
    """The port of each link that a rig hosts, by the table that names it. Devices on a bus have one between them."""
    return {
        f"bus.{d.setup.bus.name}" if d.setup.bus else f"device.{d.name}": d.address.path if d.address else None
        for d in rig.devices
        if d.role == "host"
    }


def verdict(problems: list[str]) -> int:
    print("FAILED: " + "; ".join(problems) if problems else "passed")
    return bool(problems)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20.0)
    parser.add_argument("--tabs", action="store_true", help="soak the console in the browser instead")
    parser.add_argument("--rig", type=Path, default=RIGS / "controller.toml")
    parser.add_argument("--bench", type=Path, default=RIGS / "bench.toml")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for both rigs")
    arguments = parser.parse_args()
    folder, over = Path(tempfile.mkdtemp(prefix="rtsim-soak-")), threading.Event()
    os.environ["RUNTIME_DIRECTORY"] = str(folder)
    print(f"logs and messages are in {folder}", flush=True)
    if arguments.tabs:
        return verdict(soak_the_console(folder, 60 * arguments.minutes))
    rig, bench_rig = (load_rig(path, arguments.set) for path in (arguments.rig, arguments.bench))
    emulated = {d.address.path for d in bench_rig.devices if d.address and d.address.is_own_terminal}
    hosts = host_ports(rig)
    if not set(hosts.values()) <= emulated:
        raise ConfigError("every host device of the rig must be on one of the bench's pseudo-terminals")
    units = [unit for device in rig.devices if device.role == "host" for unit in device.setup.units]
    coasting = [unit.parts["motor"].path for unit in units if "motor" in unit.parts and unit.safe_mode == COAST]
    common = [word for item in arguments.set for word in ("--set", item)]
    with daemon(arguments.bench, folder, *common) as bench:
        cables = {table: Cable(path, folder / f"{table}.cable", over) for table, path in hosts.items() if path}
        rewired = [word for table, c in cables.items() for word in ("--set", f'{table}.port="{c.link}"')]
        with daemon(arguments.rig, folder, "--arm", *common, *rewired) as client:
            problems = abuse(client, bench, list(cables.values()), coasting, 60 * arguments.minutes)
            status, ticks = client.status(), client.stop()
        over.set()
    logged = np.round(read_log(status["log"], signals=["gate.armed"]).time * 1e6 / status["period_us"])
    print(f"{len(logged)} of {ticks} ticks are in the log; {status['overruns']} overruns")
    for name, device in status["devices"].items():
        print(f"{name}: {device['frames_in']} frames, {device['bad_frames']} bad, {device['reconnects']} reconnects")
        if "bus" in device:
            print(f"  its bus, {device['bus']['name']}: {device['bus']['errors']:g} errors")
    if not np.array_equal(logged, np.arange(ticks)):
        problems.append("ticks are missing from the log")
    return verdict(problems)


if __name__ == "__main__":
    sys.exit(main())
