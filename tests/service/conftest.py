import pytest

from tests.service.odrive import ODrive
from tests.service.rigs import Running, write_rigs


@pytest.fixture
def start(tmp_path):
    """Starts `rtsim VERB RIG ...` beside the test rigs, with a socket, log and report of its own."""
    write_rigs(tmp_path)
    started = []

    def run(*arguments, **environment):
        started.append(Running(tmp_path, f"run{len(started)}", arguments, environment))
        return started[-1]

    yield run
    for running in started:
        running.close()


@pytest.fixture
def drive(tmp_path):
    motor = ODrive(tmp_path / "drive")
    yield motor
    motor.close()


@pytest.fixture
def driving(start, drive, wait_for):
    """Starts the rig with a real motor, and returns once that is being driven."""

    def run(verb="run", *options):
        rig = start(verb, "real.toml", "--arm", *options)
        rig.pids = rig.until(state="running", armed=True)["pids"]
        wait_for(lambda: drive.torque == 0.25)
        return rig

    return run
