"""Checks of how well a PC suits real time. They only read, and each finding brings the commands that would mend it."""

from __future__ import annotations

import contextlib
import getpass
import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rtsim.executive.scheduling.realtime import WAKE_LATENCY, Grant, throttled_ms
from rtsim.service.doctor.ports import FoundPort

GOOD, ADVICE, PROBLEM = "ok", "advice", "problem"
"""Advice would improve the timing. A problem keeps the rig from running as written."""

WAKE_LATENCY_RULE = f'KERNEL=="{WAKE_LATENCY.name}", GROUP="dialout", MODE="0660"'
CORES_TO_SPARE_ONE = 4
"""A PC with fewer is not advised to isolate one."""
_LEAST_FREE_BYTES = 200e6


@dataclass(frozen=True)
class Finding:
    """The outcome of one check on this PC, with the commands that would mend it."""

    topic: str
    verdict: str
    text: str
    commands: tuple[str, ...] = ()


def read_setting(path: Path) -> str:
    """The text of a file in /proc or /sys, or "" if it cannot be read."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def core_count(root: Path) -> int:
    return len(list(root.glob("sys/devices/system/cpu/cpu[0-9]*")))


def _user() -> str:
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return "$USER"


def _limit(name: str, value: str) -> tuple[str, ...]:
    line = shlex.quote(f"{_user()} - {name} {value}")
    return (f"echo {line} | sudo tee -a /etc/security/limits.d/rtsim.conf  # then log in again",)


def _join_dialout() -> str:
    return f"sudo usermod -aG dialout {shlex.quote(_user())}  # then log in again"


def _boot_option(option: str, root: Path) -> str:
    """How to add to the kernel's command line. Few Arm boards boot with GRUB."""
    if (root / "boot/firmware/cmdline.txt").exists():  # a Raspberry Pi's
        return f"sudo sed -i '1s/^/{option} /' /boot/firmware/cmdline.txt  # then reboot"
    if (root / "etc/default/grub").exists():
        edit = f's/^GRUB_CMDLINE_LINUX="/&{option} /'
        return f"sudo sed -i '{edit}' /etc/default/grub && sudo update-grub  # then reboot"
    return f"# add {option} to the kernel's command line in the boot loader's settings, then reboot"


def check_permissions(grant: Grant) -> Iterator[Finding]:
    if grant.priority:
        yield Finding("priority", GOOD, f"{grant.policy} {grant.priority} was granted")
    else:
        yield Finding("priority", ADVICE, "not granted, so other programs can delay the tick", _limit("rtprio", "90"))
    if grant.memory_locked == "all":
        yield Finding("memory", GOOD, "can be locked")
    else:
        yield Finding("memory", ADVICE, "cannot all be locked, so paging can delay it", _limit("memlock", "unlimited"))
    if grant.kept_awake:
        yield Finding("sleep states", GOOD, "can be turned off for a run")
    elif WAKE_LATENCY.exists() and not os.access(WAKE_LATENCY, os.W_OK):
        command = (
            f"echo '{WAKE_LATENCY_RULE}' | sudo tee /etc/udev/rules.d/70-rtsim.rules && sudo udevadm trigger",
            _join_dialout(),
        )
        yield Finding("sleep states", ADVICE, "cannot be turned off, so an idle core is slow to wake", command)


def check_system(root: Path = Path("/")) -> Iterator[Finding]:
    version, cpus = read_setting(root / "proc/sys/kernel/version"), root / "sys/devices/system/cpu"
    release = read_setting(root / "proc/sys/kernel/osrelease")
    if "PREEMPT_RT" in version or read_setting(root / "sys/kernel/realtime") == "1":
        yield Finding("kernel", GOOD, f"{release} is a real-time kernel")
    else:
        ubuntu = "ubuntu" in read_setting(root / "etc/os-release").lower()
        install = (
            "sudo pro enable realtime-kernel"
            if ubuntu
            else "sudo apt install linux-image-rt-$(dpkg --print-architecture)"
        )
        yield Finding("kernel", ADVICE, f"{release} lacks PREEMPT_RT, so it can stall for milliseconds", (install,))

    if not (stall := throttled_ms(root)):
        yield Finding("throttling", GOOD, "off")
    else:
        text = f"a tick that never sleeps is stalled for {stall:g} ms at a time"
        command = "echo kernel.sched_rt_runtime_us=-1 | sudo tee /etc/sysctl.d/90-rtsim.conf && sudo sysctl --system"
        yield Finding("throttling", ADVICE, text, (command,))

    governors = {read_setting(path) for path in cpus.glob("cpu[0-9]*/cpufreq/scaling_governor")}
    if governors <= {"performance"}:
        yield Finding("governor", GOOD, "performance" if governors else "there is no frequency scaling to set")
    else:
        command = "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"
        yield Finding("governor", ADVICE, f"{', '.join(sorted(governors))} lets the cores slow down", (command,))

    cores = core_count(root)
    if isolated := read_setting(cpus / "isolated"):
        yield Finding("isolated cores", GOOD, f"{isolated}; the tick uses one")
    elif cores < CORES_TO_SPARE_ONE:
        yield Finding("isolated cores", ADVICE, f"none, and with only {cores} there is none to spare")
    else:
        option = " ".join(f"{name}={cores - 1}" for name in ("isolcpus", "nohz_full", "rcu_nocbs"))
        yield Finding("isolated cores", ADVICE, "none, so the tick shares its core", (_boot_option(option, root),))


def check_port(port: FoundPort, root: Path = Path("/")) -> Iterator[Finding]:
    topic = f"port {port.device}"
    if port.path is None or not port.path.exists():
        yield Finding(topic, ADVICE, f"{port.path or 'its adapter'} is not there now", ("rtsim devices",))
        return
    real = port.path.resolve()
    if os.access(real, os.R_OK | os.W_OK):
        yield Finding(topic, GOOD, f"{port.path} can be opened")
    else:
        yield Finding(topic, PROBLEM, f"you may not open {port.path}", (_join_dialout(),))
    timer = Path("sys/bus/usb-serial/devices") / real.name / "latency_timer"
    milliseconds = read_setting(root / timer)
    if milliseconds in ("0", "1"):
        yield Finding(topic, GOOD, f"its latency timer is {milliseconds} ms")
    elif milliseconds:
        command = f"echo 1 | sudo tee /{timer}  # `rtsim service RIG --udev` makes it last"
        yield Finding(topic, ADVICE, f"its adapter holds bytes back for {milliseconds} ms", (command,))


def check_disk(folder: Path, bytes_a_second: float | None) -> Finding:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.access(path, os.F_OK))
    if not os.access(nearest, os.W_OK):
        verdict = PROBLEM if bytes_a_second else ADVICE
        return Finding("disk", verdict, f"logs cannot be written in {nearest}; set log.directory")
    free = shutil.disk_usage(nearest).free
    text = f"{free / 1e9:.1f} GB free in {nearest}"
    if bytes_a_second:
        text += f", about {free / bytes_a_second / 3600:.1f} hours of this rig's log before compression"
    if free < max(_LEAST_FREE_BYTES, 3600 * (bytes_a_second or 0)):
        return Finding("disk", ADVICE, f"only {text}; free some, or set log.quota")
    return Finding("disk", GOOD, text)
