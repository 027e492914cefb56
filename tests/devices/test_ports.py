"""Warnings about a port's address. No port is opened."""

import pytest

from rtsim.devices.harness import build, in_effort_mode
from rtsim_drivers.frames import Frames


@pytest.mark.parametrize(
    ("keys", "warned"),
    [
        ({"port": "tcp://0.0.0.0:9002", "listen": True}, ["port"]),
        ({"port": "udp://127.0.0.1:9003", "listen_on": "udp://0.0.0.0:9002"}, ["listen_on"]),
        ({"port": "udp://127.0.0.1:9003", "listen_on": "udp://localhost:9002"}, []),
        ({"port": "tcp://[::1]:9002", "listen": True}, []),
    ],
)
def test_listening_beyond_loopback_draws_a_warning(keys, warned):
    table = {**Frames.example, "driver": "frames", "role": "emulate", **keys}
    warnings = build(table, in_effort_mode(Frames.example_parts)).warnings
    assert [each.place.key.rpartition(".")[2] for each in warnings if "no authentication" in each.message] == warned
