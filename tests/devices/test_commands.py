import contextlib
import json
import os
import sys
import tomllib

import pytest

from rtsim.cli import main
from rtsim.devices import inspection
from rtsim.devices.can import CanDriver
from rtsim.devices.conversation import Conversation
from rtsim.devices.driver import make_splitter
from rtsim.devices.harness import EmulatedLine, End, build, in_effort_mode
from rtsim.devices.registry import driver_names, find_driver
from rtsim.devices.testkit.examples import example_tables
from rtsim.params.errors import NOWHERE, ConfigError
from rtsim_drivers.mavlink.packet import pack
from tests.devices.pairs import bench


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        return (ending.value.code, *capsys.readouterr())

    return run


def test_decode_prints_each_frame_and_each_run_of_noise(cli, tmp_path):
    (tmp_path / "capture").write_bytes(b"c 0 0.25*74\nc 0 0.26*74\nf 1*119\nc 0 nan\nhello\nf 1")
    result = cli("decode", "--driver", "odrive", "--from", "host", "capture")
    lines = [json.loads(line, parse_constant=pytest.fail) for line in result.stdout.splitlines()]
    assert [(line["ok"], line["offset"]) for line in lines if line["offset"] != 32] == [
        *((True, 0), (False, 12), (True, 24), (False, 40), (False, 46))
    ]
    assert (result.returncode, lines[0]["torque_nm"], lines[2]["axis"]) == (0, 0.25, 1)


@pytest.mark.parametrize("sender", ["device", "host"])
@pytest.mark.parametrize("name", driver_names())
def test_decode_accounts_for_every_byte_of_noise_or_asks_for_a_rig(run, tmp_path, name, sender):
    data = bytes(range(256)) * 4 + b"\xff" * 300 + b"\n\x80"
    (tmp_path / "capture").write_bytes(data)
    code, out, error = run("decode", "--driver", name, "--from", sender, tmp_path / "capture")
    if issubclass(find_driver(name, tmp_path, NOWHERE), CanDriver):  # it reads a CAN log, which this is not
        assert code == 2 and ("is not UTF-8 text" in error or "--rig" in error), error
    elif code:
        assert (code, name in ("frames", "lines"), "--rig" in error) == (2, True, True), error
    else:
        assert sum(json.loads(line)["length"] for line in out.splitlines()) == len(data)


def test_decode_takes_a_device_from_a_rig_and_refuses_bad_input(run, tmp_path, configs):
    (capture := tmp_path / "capture").write_bytes(b"$VNERR,03*72\r\n")
    rig = configs / "demo_controller.toml"
    assert json.loads(run("decode", "--rig", rig, "--device", "ahrs", capture)[1])["error"] == 3
    for arguments, message in [
        (["--rig", rig, capture], "ahrs, drive"),
        (["--driver", "odrve", capture], 'did you mean "odrive"'),
        (["--driver", "odrive", tmp_path / "absent"], "does not exist"),
        ([capture], "give --driver"),
    ]:
        code, _, error = run("decode", *arguments)
        assert code == 2 and message in error


@pytest.mark.parametrize(
    ("keys", "data"),
    [
        ({"driver": "lines", "from_device": [{"name": "volts"}], "to_device": [{"signal": "model.a.output"}]}, b"7\n"),
        ({"driver": "frames", "checksum": "none", "to_device": [{"signal": "a", "type": "u8"}]}, b"\xaa\x55\x07"),
        ({"driver": "mavlink", "controls": ["model.a.output"]}, pack(0, bytes(9))),
    ],
    ids=["lines", "frames", "mavlink"],
)
def test_a_rig_decodes_what_it_sends_itself_though_its_table_would_not_suit_the_other_role(keys, data):
    device = build({"role": "host", **keys})
    assert [line["ok"] for line in inspection.decode(device.driver, device.setup, data, "host")] == [True]


def test_devices_lists_every_driver_and_a_running_emulator(run, tmp_path):
    with bench(tmp_path, "emulate", "pty:$RUNTIME/drive"):
        listed, text = json.loads(run("devices", "--json")[1]), run("devices")[1]
    assert [each["name"] for each in listed["drivers"] if each["description"]] == driver_names()
    assert "$RUNTIME/drive" in [each["port"] for each in listed["ports"]] and 'port = "$RUNTIME/drive"' in text


@pytest.fixture
def mute_port():
    """The path of a port on which nothing answers, and a function that gives what was sent to it."""
    far, near = os.openpty()
    os.set_blocking(far, False)
    with os.fdopen(far, "rb", buffering=0) as received, os.fdopen(near, "rb"):
        yield os.ttyname(near), lambda: received.read(65536) or b""


def test_probe_warns_of_simple_serial_and_leaves_such_a_controller_stopped(run, mute_port):
    port, sent = mute_port
    status, printed, errors = run("probe", port, "--driver", "roboclaw", "--baud", 38400, "--json")
    assert (status, printed) == (1, "") and "RoboClaw in simple serial" in errors and "Ctrl-C" not in errors
    data = sent()
    assert data.startswith(b"\x80\x15") and data.endswith(b"\0")


def test_at_a_terminal_probe_can_be_cancelled_before_it_sends_a_byte(run, mute_port, monkeypatch):
    def press_ctrl_c(seconds):
        raise KeyboardInterrupt

    port, sent = mute_port
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("time.sleep", press_ctrl_c)
    assert "Ctrl-C cancels" in run("probe", port)[2] and not sent()


def test_probe_prints_a_table_for_the_rig_file(run, tmp_path, wait_for):
    with bench(tmp_path, "emulate", "pty:link"):
        # A probe waits only briefly for each answer, and this machine may be busy.
        arguments = "probe", tmp_path / "link", "--driver", "amt21", "--driver", "odrive"
        table = wait_for(lambda: tomllib.loads(run(*arguments)[1]))["device"]["odrive"]
        assert table == {"driver": "odrive", "role": "host", "port": str(tmp_path / "link"), "baud": 921600}
        assert run("probe", tmp_path / "link", "--driver", "vectornav", "--baud", 9600)[0] == 1
    assert run("probe", tmp_path / "link")[0] == 2


@pytest.mark.parametrize("name", inspection.probing_drivers())
def test_only_its_own_driver_claims_a_device_and_no_probe_moves_a_motor(name):
    keys, parts = example_tables(name)
    emulator, claims = End(build({**keys, "role": "emulate"}, in_effort_mode(parts))), []
    emulator.tick(600)
    modes = emulator.io.units["mode"].copy()
    for other, driver in inspection.probing_drivers().items():
        splitter = make_splitter(driver(role="host"), inspection.bare_setup(), "host")
        device = Conversation(EmulatedLine(emulator), splitter, "", NOWHERE, hurried=True)
        with contextlib.suppress(ConfigError):
            device.discard()
            claims += [other] if driver.probe(device) else []
        assert (emulator.io.units["mode"] == modes).all() and not emulator.io.units["torque"].any()
    assert claims == [name]
