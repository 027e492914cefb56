"""`rtsim commission` against emulated benches with planted faults. Each runs in lockstep, so no test is timed."""

import contextlib
import dataclasses
import io
import math
import re
import signal
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tomlkit

import rtsim
from rtsim.cli import main
from rtsim.models.sources.nudge import NudgePhase
from rtsim.params import Table
from rtsim.rig.rig import read_rig
from rtsim.studies.commissioning.diagnosis import Diagnosis
from rtsim.studies.commissioning.response import respond
from rtsim.studies.commissioning.session import describe
from rtsim.studies.commissioning.setup import BenchSetup
from rtsim.studies.commissioning.trials import MotorTrial, trial_in
from tests.conftest import ROOT
from tests.view.browser import rtsim_process

JOINTS = ("shoulder", "elbow")
GENTLE = {"priority": 0, "spin": 0, "lock_memory": False, "hang_timeout": 30, "max_consecutive_overruns": 10**6}
COMMON = {
    "format": 1,
    "executive": GENTLE | {"rate": 500, "speed": 20, "arm_timeout": 60},
    "telemetry": {"publish": False},
    "plant": {"description": str(ROOT / "configs/robots/demo_arm.urdf")},
    "imu": {"tip": {"frame": "tip"}},
    "encoder": {joint: {"joint": joint} for joint in JOINTS},
    "motor": {joint: {"joint": joint, "armature": 0.005, "dry_friction": 0.01} for joint in JOINTS},
}
BENCH = {
    "log": {"signals": ["joint", "motor"]},
    "imu": {"tip": {"gyro_noise": "0.1 deg/s", "accel_noise": 0.03}},
    "encoder": {joint: {"counts": 16384} for joint in JOINTS},
}
HOST = {"motor": {joint: {"limits": {"position": [-2, 2], "speed": 10}} for joint in JOINTS}}


def board(role, encoders=JOINTS, motors=JOINTS, scales=(1, 1), imu=True):
    """The far end takes the first field of each kind for the shoulder's."""
    positions = [{"signal": f"encoder.{e}.position", "scale": k} for e, k in zip(encoders, scales, strict=True)]
    table = {
        "driver": "frames",
        "role": role,
        "port": "pty:link" if role == "emulate" else "link",
        "baud": 3_000_000,
        "lockstep": True,
        "lockstep_timeout": 30,
        "from_device": positions + [{"signal": f"imu.tip.{port}"} for port in ("gyro", "accel") if imu],
        "to_device": [{"signal": f"motor.{motor}.command"} for motor in motors],
    }
    return {"device": {"board": table}} | ({} if imu else {"imu": {"tip": {"enabled": False}}})


def write(path, *layers):
    tables = Table.of({})
    for layer in layers:
        tables = tables.merged(Table.of(layer))
    path.write_text(tomlkit.dumps(tables.to_dict()))


class Lab:
    """A bench that runs, and `rtsim commission` in this process."""

    def __init__(self, folder, capsys, monkeypatch):
        self.folder, self._capsys, self._monkeypatch, self._runs = folder, capsys, monkeypatch, 0

    def commission(self, *arguments, rig="host.toml", answers=None):
        """Returns the exit status and what was printed."""
        self._runs += 1
        self._monkeypatch.setattr("sys.stdin", answers or io.StringIO())
        with pytest.raises(SystemExit) as ended:
            main(["commission", rig, "--log", f"{self._runs}.mcap", *arguments])
        return ended.value.code, "".join(self._capsys.readouterr())

    def written(self, name="host_commissioned.toml"):
        tables = tomlkit.loads((self.folder / name).read_text()).unwrap()
        assert tables.pop("include") == name.replace("_commissioned", "", 1) and tables.pop("format") == 1
        return tables

    def bench_log(self):
        with rtsim.Client(self.folder / "bench.sock") as client:
            client.pause()
            return rtsim.read_log(client.flush())


@pytest.fixture
def lab(tmp_path, capsys, monkeypatch, wait_for):
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))

        def start(bench=(), host=(), imu=True, **wiring):
            write(tmp_path / "bench.toml", COMMON, BENCH, board("emulate", imu=imu, **wiring), *bench)
            write(tmp_path / "host.toml", COMMON, HOST, board("host", imu=imu), *host)
            options = ("--control", "bench.sock", "--duration", "600s", "--quiet")
            stack.enter_context(rtsim_process(tmp_path, "run", "bench.toml", *options))
            wait_for((tmp_path / "link").exists, 200)
            return Lab(tmp_path, capsys, monkeypatch)

        yield start


def milliseconds(table):
    return 1e3 * rtsim.params.to_si(table.pop("delay"), "s")


def test_a_reversed_encoder_a_wrong_scale_a_delay_and_a_turned_imu_are_found_and_mended(lab):
    faults = {"encoder": {"elbow": {"delay": "12 ms"}}, "imu": {"tip": {"mounting": ["90 deg", 0, "30 deg"]}}}
    bench = lab([faults], scales=(-1, 0.4))
    status, said = bench.commission("--yes")
    assert status == 0 and "a guess" not in said, said  # the IMU tells
    found = bench.written()
    shoulder, elbow, imu = (found[kind][name] for kind, name in [*(("encoder", j) for j in JOINTS), ("imu", "tip")])
    link = milliseconds(shoulder)
    assert 0 <= link <= 4.5 and milliseconds(elbow) - link == pytest.approx(12, abs=1)
    assert shoulder == {"direction": -1} and found["motor"] == {"shoulder": {"direction": -1}}
    assert elbow == {"reduction": 2.5}
    mounting = [math.degrees(rtsim.params.to_si(angle, "rad")) for angle in imu["mounting"]]
    assert mounting == pytest.approx([90, 0, 30], abs=1)

    # With the written rig, all agrees.
    status, said = bench.commission("--yes", rig="host_commissioned.toml")
    again = bench.written("host_commissioned_commissioned.toml")
    assert status == 0 and "imu.tip: is mounted as the rig says" in said
    assert {key for tables in again.values() for table in tables.values() for key in table} == {"delay"}

    # The bench felt one motor at a time, within a fifth of its limit, and hardly moved.
    felt = bench.bench_log()
    efforts = np.abs([felt[f"motor.{joint}.command"] for joint in JOINTS])
    assert efforts.any(axis=1).all() and not efforts.all(axis=0).any() and (efforts.max(axis=1) <= [1.6, 0.8]).all()
    assert max(np.abs(felt[f"joint.{joint}.position"]).max() for joint in JOINTS) < math.radians(20)


SWAPPED = JOINTS[::-1]


def test_swapped_joints_are_swapped_back_and_other_faults_are_told_from_that(lab):
    bench = lab(encoders=SWAPPED, motors=SWAPPED)
    status, said = bench.commission("--yes")
    assert status == 1 and "CHECK motor.shoulder: is really motor.elbow" in said, said
    true = board("emulate", SWAPPED, SWAPPED)["device"]["board"]
    assert bench.written() == {"device": {"board": {key: true[key] for key in ("from_device", "to_device")}}}

    # That record, with its columns moved and scaled, is the record of other benches.
    setup, log = BenchSetup(read_rig("host.toml"), [], "20 %", None), rtsim.read_log("1.mcap")
    edges = log.time[np.flatnonzero(np.diff(log["gate.armed"], append=0))]
    recorded = [trial_in(log, setup, *each) for each in zip(setup.subjects, edges[::2], edges[1::2], strict=True)]

    def diagnose(motors=JOINTS, encoders=JOINTS, scales=(1, 1), imu=True, tried=(0, 1)):
        def rewired(columns):
            wiring = zip(JOINTS, encoders, scales, strict=True)
            return {f"encoder.{name}": k * columns[f"encoder.{SWAPPED[JOINTS.index(e)]}"] for name, e, k in wiring}

        trials = []
        for number in tried:
            trial = recorded[SWAPPED.index(motors[number])]
            columns = {"positions": rewired(trial.positions), "velocities": rewired(trial.velocities)}
            trials.append(dataclasses.replace(trial, subject=setup.subjects[number], **columns))
        with mock.patch.object(setup, "imus", setup.imus if imu else {}):
            found = Diagnosis(setup, trials, {}, dict.fromkeys(JOINTS, 0.0)).corrections
        keys = {".".join(key): value for key, value in found.keys.items() if key[-1] != "delay"}
        return keys, "\n".join(line for line in describe(found) if line.startswith("CHECK"))

    assert diagnose() == diagnose(imu=False) == diagnose(tried=[0]) == ({}, "")
    assert "try both motors together" in diagnose(imu=False, tried=[0])[1]
    assert [*diagnose(motors=SWAPPED)[0]] == ["device.board.to_device"]
    assert [*diagnose(encoders=SWAPPED)[0]] == ["device.board.from_device"]
    assert [*diagnose(encoders=SWAPPED, imu=False)[0]] == ["device.board.from_device"]
    assert len(diagnose(SWAPPED, SWAPPED, imu=False)[0]) == 2, "the inertias tell"
    assert diagnose(scales=(1, -1), imu=False)[0] == {"encoder.elbow.direction": -1, "motor.elbow.direction": -1}
    keys, problems = diagnose(scales=(1, 2), imu=False)
    assert keys == {} and re.search(r"motor.elbow: moves its joint (1.9|2.0).* the scale of encoder.elbow", problems)
    assert diagnose(scales=(0, 0))[1].count("no encoder moved") == 2
    keys, problems = diagnose(scales=(1, 0))
    assert keys == {} and "motor.elbow" in problems


def test_a_servo_with_another_encoder_is_judged_by_how_that_follows(lab):
    apart = {str(k): [part] for k, part in enumerate(f"{kind}.{j}" for kind in ("motor", "encoder") for j in JOINTS)}
    fields = [{"signal": f"motor.{joint}.{port}"} for port in ("command", "enabled") for joint in JOINTS]
    servos = {
        "motor": {
            "shoulder": {"mode": "velocity", "effort_limit": 4},
            "elbow": {"mode": "position", "effort_limit": 4},
        },
        "device": {"board": {"bridge": apart, "to_device": fields}},
    }
    late = {"encoder": {joint: {"delay": "10 ms"} for joint in JOINTS}}
    bench = lab([servos, late], [servos], imu=False, scales=(2, -0.5))
    status, said = bench.commission("--yes")
    assert status == 0 and said.count("WITH ALL THE EFFORT THAT ITS DRIVE ALLOWS") == 2, said
    assert "encoder.elbow: that is a guess" in said and "encoder.shoulder: that is a guess" not in said
    found = bench.written()
    assert [milliseconds(found["encoder"][joint]) for joint in JOINTS] == pytest.approx([12, 12], abs=3)
    assert found == {
        "encoder": {
            "shoulder": {"reduction": pytest.approx(0.5, rel=0.05)},
            "elbow": {"direction": -1, "reduction": pytest.approx(2, rel=0.05)},
        }
    }


def test_a_servo_whose_step_is_made_a_ramp_tells_no_delay():
    phase = np.tile(np.repeat([NudgePhase.rest, NudgePhase.push, NudgePhase.pull, NudgePhase.brake], 100), 5)
    since = np.tile(np.clip(np.arange(400) - 99, 0, None), 5) * (phase == NudgePhase.push) / 1000
    servo = SimpleNamespace(gated=SimpleNamespace(model=SimpleNamespace(mode="position")))

    def delay(command, power):
        position = {"e": np.clip(since - 0.005, 0, None) ** power}
        trial = MotorTrial(servo, np.arange(2000) / 1000, phase, command, command, position, {}, {}, {})
        return respond(trial, {"e": 1e-3})["e"].delay

    assert delay(np.sign(since), 2) == pytest.approx(0.004, abs=0.001)
    assert delay(since, 3) is None


def test_where_a_ramp_hides_the_delay_the_round_trip_of_the_link_is_reported(lab):
    def drive(role, port, **keys):
        table = {"driver": "odrive", "role": role, "port": port, "bridge": {"0": ["motor.elbow", "encoder.elbow"]}}
        return {"executive": {"speed": 1}, "device": {"board": {"enabled": False}, "drive": table | keys}}

    servo = {"motor": {"elbow": {"mode": "position", "effort_limit": 4, "limits": {"slew": 0.5}}}}
    bench = lab([drive("emulate", "pty:link")], [drive("host", "link", timeout=5, watchdog=5), servo], imu=False)
    _, said = bench.commission("--yes")
    took = re.search(r"encoder.elbow: its link's round trip is about (\S+) ms", said)
    assert took and 0.01 < float(took[1]) < 1000, said
    assert "delay" not in str(bench.written())


def test_nothing_moves_without_consent_and_a_hand_tells_which_way_is_forwards(lab, tmp_path):
    hand = {"type": "JointSpringDamper", "joint": "elbow", "stiffness": 0.0, "damping": 0.0, "rest": 0.3}
    bench = lab([{"encoder": {"elbow": {"direction": -1}}, "model": {"hand": hand}}], imu=False)

    class User(io.StringIO):
        def readline(self):
            if (answer := super().readline()) == "done\n":
                with rtsim.Client(tmp_path / "bench.sock") as client:
                    tick = client.set({"model.hand.stiffness": 20, "model.hand.damping": 0.5})
                    client.wait(tick=tick + 500)
            return answer

    status, said = bench.commission(answers=User("no\ny\ndone\n"))
    assert status == 1 and "CHECK motor.shoulder: was not tried" in said
    found = bench.written()
    assert found["encoder"]["elbow"]["direction"] == -1 and "motor" not in found
    assert not bench.bench_log()["motor.shoulder.command"].any()


def test_bad_input_is_refused_before_anything_is_opened(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "host.toml", COMMON, HOST, board("host"))
    write(tmp_path / "simulated.toml", COMMON)
    (tmp_path / "taken.toml").touch()
    for arguments, rig, message in [
        ((), "simulated.toml", "has no real motor"),
        (("--motor", "elbw"), "host.toml", 'no real motor "elbw"'),
        (("--effort", "120 %"), "host.toml", "--effort: is out of range"),
        (("--effort", "2 kg"), "host.toml", "--effort"),
        (("--travel", "400 deg"), "host.toml", "--travel: is out of range"),
        (("-o", "taken.toml"), "host.toml", "exists already"),
        (("-o", "host.toml", "--force"), "host.toml", "a file of the rig itself"),
        (("-o", "nowhere/a.toml"), "host.toml", "cannot be written"),
    ]:
        status, said = Lab(tmp_path, capsys, monkeypatch).commission(*arguments, rig=rig)
        assert status == 2 and message in said, said
