import threading
import time

import pytest

from rtsim.devices.harness import Bench, build
from rtsim.params.errors import ConfigError
from tests.devices.pairs import AXIS, stats

SOURCE = """
import threading
from rtsim.devices import PythonDriver
from rtsim.params import Param

class Sdk(PythonDriver):
    gain = Param(default=1.0)
    more = {}
    def open(self):
        self.calls.append("open")
        if self.gain < 0:
            raise OSError("no such unit")

    def exchange(self, signals):
        self.free.wait()
        if self.fails.pop() if self.fails else False:
            raise RuntimeError("cable")
        return {"encoder.a.position": self.gain * signals["motor.a.command"], **self.more}

    def stop(self):
        self.calls.append("stop")

    def close(self):
        self.calls.append("close")
"""


def make(folder, **keys):
    (folder / "sdk.py").write_text(SOURCE)
    table = {"driver": "sdk.py:Sdk", "role": "host", "bridge": AXIS, "allow_unstoppable": True, "timeout": 20, **keys}
    device = build(table, {"encoder.a": {"offset": 1, "direction": -1}}, folder=folder)
    driver = device.driver
    driver.calls, driver.fails, driver.free = [], [], threading.Event()
    driver.free.set()
    return Bench(device), driver


def test_it_runs_beside_the_tick_and_is_stopped_and_closed(tmp_path, wait_for):
    rig, driver = make(tmp_path, gain=2)
    assert rig.bank.devices[0].sources == [tmp_path / "sdk.py"]
    with rig:
        rig["motor.a.setpoint"], rig["motor.a.enabled"] = 3, 1
        wait_for(lambda: rig["encoder.a.position"] == 1 + 6)
        driver.free.clear()
        wait_for(lambda: rig["device.it.age"] > 0.3)
        rig["motor.a.enabled"] = 0
        driver.free.set()
        wait_for(lambda: rig["encoder.a.position"] == 1)
        assert driver.calls == ["open", "stop"]
    assert driver.calls == ["open", "stop", "stop", "close"]


def test_an_exception_is_reported_once_and_the_device_opened_again_at_a_measured_pace(tmp_path, wait_for, caplog):
    (rig, driver), start = make(tmp_path), time.monotonic()
    driver.fails += [True] * 3
    with rig:
        wait_for(lambda: stats(rig)["reconnects"] == 3)
        assert driver.calls == ["open", "stop", "close"] * 3 + ["open"] and time.monotonic() - start > 0.55
    assert caplog.text.count("RuntimeError: cable") == 1 and "sdk.py, line" in caplog.text


def test_a_plain_name_is_received_and_a_wrong_name_or_size_is_explained(tmp_path, wait_for, caplog):
    rig, driver = make(tmp_path, receive=["heat"])
    driver.more = {"heat": 40, "encoder.a.velocty": 1}
    with rig:
        wait_for(lambda: rig["device.it.heat"] == 40)
        driver.more = {"heat": [1, 2]}
        wait_for(lambda: rig["device.it.bad_frames"] > 3)
    misspelt, too_long = caplog.messages
    assert '"encoder.a.velocity"' in misspelt and too_long.endswith('2 values for "heat"; give 1')


def test_a_failure_to_open_is_bad_input(tmp_path):
    with pytest.raises(ConfigError, match=r"no such unit .*sdk\.py, line 12"):
        make(tmp_path, gain=-1)[0].bank.open()
