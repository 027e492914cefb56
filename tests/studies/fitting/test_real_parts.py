"""A fit to the log of a host, whose far end is a pendulum that rtsim does not simulate, on a PC that keeps stalling."""

import math
import socket

import numpy as np
import pytest

from rtsim import ConfigError, fit, load_rig, read_log
from tests.service.in_process import InProcessDaemon

MASS, LENGTH, DAMPING, FRICTION, COUNT = 0.8, 0.3, 0.04, 0.05, math.tau / 8192
TRUTH = {"body.bob.mass": MASS, "joint.hinge.damping": DAMPING, "joint.hinge.friction": FRICTION}
RIG = """
format = 1
executive.rate = "500 Hz"
body.bob = { mass = 0.5, center_of_mass = [0, 0, -0.3] }
joint.hinge = { type = "continuous", parent = "world", child = "bob", axis = [0, 1, 0], damping = 0.01 }
encoder.hinge.joint = "hinge"
motor.hinge = { joint = "hinge", command = "model.push.output", effort_limit = 2 }
model.push = { type = "Chirp", amplitude = 0.8, start_frequency = 0.3, end_frequency = 2.5, duration = 10 }
[device.board]
driver = "lines"
role = "host"
port = "udp://127.0.0.1:PORT"
rate = "125 Hz"
timeout = "1 s"
watchdog = "1 s"
from_device = [{ signal = "encoder.hinge.position" }]
to_device = [{ signal = "motor.hinge.command" }]
"""


class Board:
    """A pendulum that lives by the host's clock. It holds each torque until the next, and answers it with an angle."""

    def __init__(self):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.socket.setblocking(False)
        self.angle, self.speed, self.torque, self.time = 0.0, 0.0, 0.0, None

    def serve(self, now):
        count = math.ceil((now - (self.time or now)) / 1e-4)
        for _ in range(count):
            step, inertia = (now - self.time) / count, MASS * LENGTH**2
            self.angle += self.speed * step / 2
            torque = self.torque - MASS * 9.81 * LENGTH * math.sin(self.angle) - DAMPING * self.speed
            speed = self.speed + torque / inertia * step
            self.speed = math.copysign(max(abs(speed) - FRICTION / inertia * step, 0.0), speed)
            self.angle += self.speed * step / 2
        self.time = now
        while True:
            try:
                line, host = self.socket.recvfrom(100)
            except BlockingIOError:
                return
            self.torque = float(line)
            self.socket.sendto(b"%.6f\n" % (1 + round(self.angle / COUNT) * COUNT), host)


def drive(folder, overrides=(), seconds=10):
    board, random = Board(), np.random.default_rng(0)
    (folder / "rig.toml").write_text(RIG.replace("PORT", str(board.socket.getsockname()[1])))
    host = InProcessDaemon(folder / "rig.toml", overrides, log=folder / "run.mcap")

    def between_passes():
        board.serve(host.clock[0] / 1e9)
        if random.random() < 0.03:
            host.stall(random.uniform(0.004, 0.04))

    host.between_passes = between_passes
    with board.socket:
        host.passes(50)
        # Before it is zeroed, the encoder is a radian off, and the rig is run like that for a while.
        assert host.ask("arm")["ok"]
        host.passes(300)
        assert host.ask("disarm")["ok"]
        host.passes(20)
        board.angle = board.speed = 0.0
        host.passes(20)
        assert host.ask("zero", encoder="encoder.hinge")["ok"]
        assert host.ask("arm")["ok"]
        for _ in range(seconds * 500):
            between_passes()
            host.session.executive.make_pass()
            if random.random() < 0.01:
                host.serve()
        host.close()
    return folder / "run.mcap"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return drive(tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="module")
def rig(log):
    return load_rig(log.with_name("rig.toml"))


@pytest.mark.parametrize("overrun", ["catch_up", "skip"])
def test_late_ticks_do_not_bias_the_fit(log, rig, tmp_path, overrun):
    log = log if overrun == "catch_up" else drive(tmp_path, [f"executive.overrun={overrun}"])
    found = fit(log, rig, TRUTH, "encoder.hinge.position")
    assert found.values == pytest.approx(TRUTH, rel=0.02)
    assert found.residuals["encoder.hinge.position"]["after"] < 3 * COUNT
    # The board answers at once, and the injected clock lets the host read only in its next tick.
    assert found.report()["latencies"] == {"device.board": pytest.approx(0.002, abs=2e-4)}

    # The same rows, taken at their simulated times, are far off.
    rows = read_log(log, start=1)
    arrays = {"time": rows.time, **rows.read(["motor.hinge.setpoint", "encoder.hinge.position"])}
    naive = fit(arrays, rig, TRUTH, "encoder.hinge.position")
    assert naive.values != pytest.approx(TRUTH, rel=0.05)


def test_a_log_that_lacks_the_times_of_its_commands_says_so(rig, tmp_path):
    log = drive(tmp_path, ['log.exclude=["device.*"]'], seconds=3)
    assert "late ticks will bias the fit" in fit(log, rig, "body.bob.mass", "encoder.hinge.position").warnings[0]


def test_the_old_twins_predictions_are_no_measurements(log, rig):
    for signal in ("joint.hinge.position", "encoder.hinge.model.position"):
        with pytest.raises(ConfigError, match=r"what the twin predicted.*such as encoder\.hinge\.position"):
            fit(log, rig, TRUTH, signal)


def test_a_joint_that_a_simulated_servo_held_starts_where_the_log_says(tmp_path, caplog):
    wrist = [
        "body.hand={ mass = 1e-4, inertia = 1e-6 }",
        'joint.wrist={ type = "continuous", parent = "bob", child = "hand", axis = [0, 1, 0], position = 0.3 }',
        'motor.wrist={ joint = "wrist", mode = "position", command = 0.3 }',
    ]
    log = drive(tmp_path, wrist, seconds=8)
    found = fit(log, load_rig(tmp_path / "rig.toml", wrist), TRUTH, "encoder.hinge.position")
    assert found.values == pytest.approx(TRUTH, rel=0.03)
    assert "no encoder measures" not in caplog.text
