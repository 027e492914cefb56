"""Devices that several test files use."""

import os
import select
import time

from rtsim.devices.harness import Bench, build

AXIS = ["motor.a", "encoder.a"]
ODRIVE = {"driver": "odrive", "bridge": AXIS, "baud": 921600}
PATIENT = {"timeout": 20, "watchdog": 20}


def bench(folder, role, port, base=ODRIVE | PATIENT, **keys):
    return Bench(build({**base, "role": role, "port": port, **keys}, folder=folder))


def stats(bench):
    return bench.bank.stats()["it"]


def read_until(descriptor, ending, timeout=60):
    data, deadline = b"", time.monotonic() + timeout
    while ending not in data:
        assert select.select([descriptor], [], [], max(deadline - time.monotonic(), 0))[0], data
        data += os.read(descriptor, 4096)
    return data


def drain(descriptor):
    data = b""
    while select.select([descriptor], [], [], 0.1)[0] and (more := os.read(descriptor, 65536)):
        data += more
    return data
