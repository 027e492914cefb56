import pytest

from rtsim.devices.harness import Loopback, build
from rtsim.params.errors import ConfigError
from tests.drivers.support import drive, end

FIELDS = [{"signal": "encoder.a.position", "name": "angle", "scale": "1 deg"}, {"name": "volts"}]
KEYS = {"driver": "lines", "from_device": FIELDS}
PARTS = {"encoder.a": {}}


@pytest.fixture
def host():
    host = end(role="host", parts=PARTS, **KEYS)
    host.tick(100)
    return host


@pytest.mark.parametrize("line", [b"180,2.5\r\n", b"180 2.5\n", b" 180.0 ;\t25e-1,\r", b"angle:180\tvolts=2.5\r\n"])
def test_the_ways_that_an_arduino_prints(host, line):
    host.feed(line)
    host.tick()
    assert (host["encoder.a.position"], host["device.it.volts"]) == pytest.approx((3.14159265, 2.5))
    assert host.device.driver.explain(line, "device") == {"values": [180, 2.5]}


def test_boot_chatter_is_ignored(host):
    host.feed(
        b"\x1b[0m21 \xc2\xb0C\r\nets Jun  8 2016 00:22:57\r\n\r\nload:123,len:44\r\nangle,volts\r\nReady!\r\n90,1\r\n"
    )
    assert (host.core.frames_in, host.core.bad_frames) == (1, 0)


@pytest.mark.parametrize(
    "line", [b"1\n", b"1,2,3\n", b"1,nan\n", b"1,ovf\n", b"1.23.4,5\n", b"1,2x\n", b"1,5;2,5\n", b"1,,2\n"]
)
def test_a_broken_line_changes_nothing(host, line):
    host.feed(line)
    host.tick()
    assert (host["encoder.a.position"], host["device.it.bad_frames"]) == (0, 1)


def test_a_line_that_was_under_way_at_the_opening_is_not_believed():
    host = end(role="host", parts=PARTS, **KEYS)
    host.tick(2)
    host.feed(b"79,1\r\n")
    assert host.core.frames_in == 0
    host.feed(b"179,1\r\n")
    assert host.core.frames_in == 1


def test_what_is_sent_and_the_stop():
    fields = [{"signal": "motor.a.command", "name": "u", "decimals": 2}, {"signal": "motor.a.enabled", "name": "on"}]
    keys = {"driver": "lines", "prefix": "SET", "separator": " ", "labels": True, "to_device": fields}
    link = Loopback(keys, {"motor.a": {}})
    drive(link, -1.256)
    assert (link.sent[0], link.sent[-1]) == (b"SET u:0 on:0\r\n", b"SET u:-1.26 on:1\r\n")
    assert link.emulator["motor.a.command"] == -1.26
    link.emulator.feed(b"SET u:9" + link.host.device.terminator + link.host.device.stop_bytes)
    link.emulator.tick()
    assert (link.emulator["motor.a.command"], link.emulator.core.bad_frames) == (0, 1)


def test_millis_is_the_devices_clock():
    host = end("lines", "host", from_device=[{"signal": "time", "scale": "1 ms"}, {"name": "x", "size": 2}])
    host.tick(100)
    host.feed(b"61500,1,2\n")
    host.tick()
    assert (host["device.it.device_time"], list(host["device.it.x"])) == (61.5, [1, 2])
    host.feed(b"12,1,2\n")
    assert host.io.reboots == 1


def test_a_rate_that_the_link_cannot_carry_is_refused():
    with pytest.raises(ConfigError, match="9600 baud"):
        build({**KEYS, "role": "host", "baud": 9600, "rate": 200}, PARTS)


def test_a_velocity_that_is_not_printed_is_derived():
    host, speeds = end(role="host", parts=PARTS, rate=100, **KEYS), []
    host.tick(100)
    for degrees in 90, 91, 92:
        host.feed(b"%d,1\n" % degrees)
        host.tick(10)
        speeds.append(host["encoder.a.velocity"])
    assert speeds == pytest.approx([0, 1.745329, 1.745329])
    assert host["device.it.volts"] == 1


def test_a_rig_needs_fields_and_a_capture_does_not(cli, tmp_path):
    with pytest.raises(ConfigError, match="declares no fields"):
        build({"driver": "lines", "role": "host", "bridge": ["encoder.a"]})
    (tmp_path / "capture").write_bytes(b"1,2\n")
    assert '"values": [1.0, 2.0]' in cli("decode", "--driver", "lines", "--from", "device", tmp_path / "capture").stdout
