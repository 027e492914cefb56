"""Faults injected into a link, as the device at its other end sees them."""

import time

import pytest


@pytest.fixture
def rig(driving):
    return driving("daemon", "--set", "device.drive.timeout=60", "--set", "device.drive.watchdog=60")


def test_lost_commands_never_arrive_but_the_stop_does(rig, drive, wait_for):
    rig.client.wait(tick=rig.client.inject("device.drive", "lose", **{"from": "host"}) + 2)
    drive.settle()
    heard = len(drive.lines)
    rig.client.wait(tick=rig.client.status()["tick"] + 50)
    assert len(drive.lines) == heard
    rig.client.estop()
    wait_for(lambda: drive.told_to_stop)


def test_lost_replies_age_the_device_until_the_fault_is_cleared(rig, wait_for):
    def age():
        return rig.client.get("device.drive.age")["device.drive.age"]

    rig.client.inject("device.drive", "lose")
    wait_for(lambda: age() > 0.3)
    rig.client.inject("all", "clear")
    wait_for(lambda: age() < 0.3)


def test_repeated_commands_arrive_twice(rig, drive, wait_for):
    def sent_and_heard():
        rig.client.wait(tick=rig.client.status()["tick"] + 2)
        return rig.client.get("device.drive.frames_out")["device.drive.frames_out"], len(drive.lines)

    rig.client.inject("device.drive", "repeat", **{"from": "host"})
    before = sent_and_heard()
    wait_for(lambda: sent_and_heard()[0] > before[0] + 300)
    after = sent_and_heard()
    assert (after[1] - before[1]) / (after[0] - before[0]) == pytest.approx(2, abs=0.45)


def test_late_commands_arrive_late_and_none_follows_the_stop(rig, drive, wait_for):
    rig.client.inject("device.drive", "late", delay="300 ms", **{"from": "host"})
    asked = time.monotonic()
    rig.client.inject("motor.wheel", "runaway", value=0.5)
    wait_for(lambda: any(line == "c 0 0.5" for _, line in drive.commands))
    assert next(at for at, line in drive.commands if line == "c 0 0.5") - asked >= 0.3
    rig.client.wait(tick=rig.client.disarm() + 150)
    drive.settle()
    lines = [line for at, line in drive.commands if at > asked]
    assert set(lines[lines.index("w axis0.requested_state 1") :]) <= {"w axis0.requested_state 1", "c 0 0"}
