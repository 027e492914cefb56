"""A run in lockstep is the same whatever the pace, the peer's speed, and the pauses in it."""

import contextlib
import os
import threading
import time

import msgpack
import numpy as np
import zmq

from rtsim import read_log
from tests.service.replays import again
from tests.service.rigs import GENTLE

RIG = """
[encoder.wheel]
[motor.wheel]
command = "model.pid.output"
[model.pid]
type = "PID"
kp = 2.0
inputs = {{ measured = "encoder.wheel.position", target = 0.1 }}
[device.peer]
driver = "zmq"
role = "host"
port = "{port}"
lockstep = true
allow_unstoppable = true
bridge = ["motor.wheel", "encoder.wheel"]
"""


@contextlib.contextmanager
def wheel(port, delay_s):
    """Another simulator, which moves one step for each message."""
    over = threading.Event()

    def serve():
        position = 0.0
        while not over.is_set():
            if socket.poll(20):
                position += 0.01 * msgpack.unpackb(socket.recv())["motor.wheel.command"]
                time.sleep(delay_s)
                with contextlib.suppress(zmq.Again):
                    socket.send(msgpack.packb({"encoder.wheel.position": position}), zmq.NOBLOCK)

    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        socket.linger = 0
        socket.bind(port)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def test_a_real_motor_in_lockstep_may_be_unpaced_and_stepped(start, tmp_path):
    port = f"ipc://{os.environ['XDG_RUNTIME_DIR']}/p"
    (tmp_path / "lockstep.toml").write_text(GENTLE + RIG.format(port=port))
    with wheel(port, 0.0):
        fast = start("run", "lockstep.toml", "--arm", "--fast", "--duration", "0.1 s")
        assert fast.exit_status() == 0, fast.output
    with wheel(port, 0.003):
        stepped = start("run", "lockstep.toml", "--arm", "--paused", "--duration", "0.1 s")
        assert [stepped.connect().step(20), stepped.client.step()] == [20, 21]
        stepped.client.start()
        assert stepped.exit_status() == 0, stepped.output
    positions = read_log(fast.log)["encoder.wheel.position"]
    moving = positions[np.flatnonzero(positions)[0] :]
    np.testing.assert_allclose(moving, 0.1 * (1 - 0.98 ** np.arange(1, len(moving) + 1)))
    assert len(moving) > 90 and np.array_equal(read_log(stepped.log)["encoder.wheel.position"], positions)
    assert stepped.report["devices"]["peer"]["frames_out"] == fast.report["devices"]["peer"]["frames_out"]
    assert again(stepped.log).agrees
