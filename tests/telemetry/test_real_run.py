"""The log of a real rig, from `rtsim run`."""

import numpy as np

from rtsim import Simulator, load_rig, read_log
from tests.telemetry.runs import decoded


def test_a_rotated_run_has_every_tick_and_agrees_with_the_simulator(cli, configs, tmp_path):
    rig, name = configs / "pendulum.toml", "joint.hinge.position"
    settings = ["--set=telemetry.publish=false", "--set=log.rotate_size=5 MB", "--set=log.directory=" + str(tmp_path)]
    done = cli("run", rig, "--fast", "--duration", "300s", *settings)  # long enough to wait for the disk
    assert done.returncode == 0, done.stderr
    paths = sorted(tmp_path.glob("*.mcap"))
    log = read_log(paths)
    assert len(paths) > 1 and log.complete and log.first_loss is None and log.closing["report"]["ticks"] == 300_000
    np.testing.assert_array_equal(log.ticks, np.arange(300_000))
    simulator = Simulator(load_rig(rig))
    simulator.advance_to(2.0)
    assert log[name][2000] == simulator[name] != 0
    assert log.sources[log.info.rig_file] == rig.read_bytes()
    assert "<robot" in decoded(paths[-1], ["/robot_description"])[0].decoded_message.data
