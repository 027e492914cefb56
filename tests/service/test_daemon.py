import contextlib
import getpass
import json
import logging
import os
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import pytest

from rtsim import load_rig, read_log
from rtsim.executive.scheduling.realtime import WAKE_LATENCY
from rtsim.service import messages
from rtsim.service.control.client import Client, Refused
from rtsim.service.doctor import host_checks
from rtsim.service.doctor.ports import FoundPort
from rtsim.service.systemd.preflight import obstacles
from tests.service.odrive import ODrive
from tests.service.rigs import Running, write_rigs
from tests.service.systemd import NOBODY, Systemd


def test_the_daemon_waits_for_its_device_and_holds_the_fault_of_a_dead_executive(start, tmp_path, wait_for):
    with contextlib.closing(Systemd(os.environ["XDG_RUNTIME_DIR"] + "/n")) as systemd:
        rig = start("daemon", "real.toml", "--arm", **systemd.environment)
        early = systemd.until("STATUS=waiting for devices") + systemd.until("EXTEND_TIMEOUT_USEC=")
        assert rig.connect().status()["state"] == "starting"
        assert not {"READY=1", "WATCHDOG=1"} & {*early, *systemd.waiting()}

        with contextlib.closing(ODrive(tmp_path / "drive")) as drive:
            assert "WATCHDOG=1" not in systemd.until("READY=1")
            systemd.until("WATCHDOG=1")
            wait_for(lambda: drive.torque)
            os.kill(rig.client.status()["pids"]["executive"], signal.SIGKILL)
            assert "SIGKILL" in rig.until(state="fault")["fault"]
            wait_for(lambda: drive.told_to_stop)
            rig.client.status()
            systemd.waiting()
            for _ in range(100):
                with pytest.raises(Refused, match="reset"):
                    rig.client.arm()
            assert "WATCHDOG=1" not in systemd.waiting()

            rig.client.reset()
            rig.client.wait(tick=50)
            assert not rig.until(state="running")["armed"] and not drive.powered
            systemd.waiting()
            os.kill(rig.pid, signal.SIGTERM)
            systemd.until("STOPPING=1")
            assert rig.exit_status() == 0


def test_a_disarm_while_it_waits_for_its_device_takes_back_the_arming(start, tmp_path):
    rig = start("daemon", "real.toml", "--arm")
    rig.connect().disarm()
    with contextlib.closing(ODrive(tmp_path / "drive")) as drive:
        rig.until(state="running")
        rig.client.wait(tick=100)
        assert not rig.until(state="running")["armed"] and not drive.powered


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.skipif(not all(p.stat().st_mode & 1 for p in Path(__file__).parents), reason="the checkout is private")
def test_an_unprivileged_daemon_needs_only_the_folders_that_systemd_gives_it(start):
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Systemd(f"{name}/notify")) as systemd:
        root = Path(name)
        root.chmod(0o755)
        write_rigs(root)
        (root / "state").mkdir()
        for path in ("state", "notify"):
            os.chown(root / path, NOBODY, NOBODY)
        given = {"AS_USER": str(NOBODY), "RUNTIME_DIRECTORY": f"{name}/state", "RTSIM_CACHE": f"{name}/read-only"}
        asking = ["--set", "executive.priority=80", "--set", "executive.lock_memory=true"]
        arguments = ["daemon", root / "simulated.toml", *asking]
        with contextlib.closing(Running(root / "state", "rig", arguments, given | systemd.environment)) as rig:
            rig.connect()
            systemd.until("READY=1")
            systemd.until("WATCHDOG=1")
            ticks = rig.client.stop()
            assert rig.exit_status() == 0
            assert (rig.log.stat().st_uid, len(read_log(rig.log))) == (NOBODY, ticks)
            granted = rig.report["realtime"]
            assert (granted["policy"], granted["priority"]) == ("SCHED_OTHER", 0)
            assert "real-time priority was not granted" in rig.output and "cannot write the cache" in rig.output
            assert granted["memory_locked"] == "buffers"


def test_the_report_says_what_the_kernel_says(start):
    core = max(os.sched_getaffinity(0))
    rig = start("run", "simulated.toml", "--paused", "--set", "executive.priority=3", "--set", f"executive.cpu={core}")
    status = rig.until(state="paused")
    threads = Path(f"/proc/{status['pids']['executive']}/task").iterdir()
    (tick,) = (int(thread.name) for thread in threads if (thread / "comm").read_text() == "rtsim-tick\n")
    assert status["realtime"]["priority"] == os.sched_getparam(tick).sched_priority
    assert status["realtime"]["cpus"] == [*os.sched_getaffinity(tick)] == [core]
    assert bool(status["realtime"]["notes"]) == (status["realtime"]["priority"] == 0)


@pytest.mark.skipif(not os.access(WAKE_LATENCY, os.W_OK), reason="sleep states cannot be turned off here")
@pytest.mark.parametrize(
    ("options", "held"), [((), True), (("--fast",), False), (("--set", "executive.keep_awake=false"), False)]
)
def test_cores_are_kept_awake_by_a_paced_executive_alone(start, options, held):
    status = start("run", "simulated.toml", "--paused", *options).until(state="paused")
    holders = {
        name
        for name, pid in status["pids"].items()
        if WAKE_LATENCY in map(Path.resolve, Path(f"/proc/{pid}/fd").iterdir())
    }
    assert (status["realtime"]["kept_awake"], holders) == (held, {"executive"} if held else set())
    assert not held or WAKE_LATENCY.read_bytes() == bytes(4)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is no other core")
def test_the_supervisor_keeps_off_the_ticks_core_until_it_stalls_or_the_next_rig_starts(start, tmp_path, wait_for):
    cores = os.sched_getaffinity(0)
    rig = start("daemon", "simulated.toml", "--set", f"executive.cpu={max(cores)}")
    rig.until(state="running")

    def confined():
        threads = [int(thread.name) for thread in Path(f"/proc/{rig.pid}/task").iterdir()]
        return sorted(max(cores) not in os.sched_getaffinity(thread) for thread in threads)

    wait_for(lambda: confined()[:3] == [False, False, True])  # all but the watchdog and the intake
    os.kill(rig.pid, signal.SIGSTOP)  # as if starved by a real-time program on the other cores
    try:
        wait_for(lambda: not any(confined()))
    finally:
        os.kill(rig.pid, signal.SIGCONT)
    rig.client.load(tmp_path / "simulated.toml")
    assert rig.until(state="running")["realtime"]["cpus"] == sorted(cores)


def test_remote_control_and_metrics(start, cli):
    assert cli("keys", "rig", "me").returncode == 0
    assert cli("keys", "me").returncode == cli("keys", "../me").returncode == 2
    settings = ['remote="tcp://127.0.0.1:*"', 'key="rig.key_secret"', 'allow=["me.key"]', "metrics_port=0"]
    rig = start("daemon", "simulated.toml", "--paused", *(w for s in settings for w in ("--set", f"control.{s}")))
    status, folder = rig.until(state="paused"), rig.socket.parent
    with Client(status["remote"], key=folder / "me.key_secret", server_key=folder / "rig.key") as remote:
        assert remote.step(12) == 12
    assert status["metrics"].startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = ""
    while 'rtsim_ticks_total{rig="simulated"} 12.0' not in page:
        with direct.open(status["metrics"], timeout=60) as response:
            page = response.read().decode()
    rig.client.stop()
    assert cli("replay", rig.log).stdout.endswith("agree bit for bit in 12 ticks from tick 0\n")
    assert 'rtsim_state{rig="simulated",state="paused"} 1.0' in page


def test_messages_are_throttled_and_counted(monkeypatch):
    now, throttle = [0.0], messages.Throttle()
    monkeypatch.setattr(messages.time, "monotonic", lambda: now[0])

    def record(line):
        return logging.LogRecord("rtsim", logging.WARNING, "file", line, "%d%% lost\nmore", (5,), None)

    assert [bool(throttle.filter(record(1))) for _ in range(8)] == [True] * 5 + [False] * 3
    assert throttle.filter(record(2))
    now[0], later = 31.0, record(1)
    assert throttle.filter(later)
    assert messages.JournalFormatter().format(later) == "<4>5% lost\n<4>more (and 3 like it, not shown)"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit_whatever_the_path(start, cli, tmp_path):
    folder = tmp_path / 'a "50%" $HOME'
    folder.mkdir()
    for name in ("real.toml", "trouble.py"):
        shutil.copy(tmp_path / name, folder)
    options = ["--set", 'device.drive.port="usb:0403:6001:FT1234"', "--set", f"log.directory='{folder}/logs'"]
    unit = cli("service", folder / "real.toml", "--user", "nobody", *options).stdout
    (tmp_path / "rig.service").write_text(unit)
    verdict = subprocess.run(["systemd-analyze", "verify", tmp_path / "rig.service"], capture_output=True, text=True)
    assert verdict.returncode == 0 and not [line for line in verdict.stderr.splitlines() if "nobody" not in line]
    assert r'a \"50%%\" $$HOME/real.toml"' in unit and "--arm" not in unit
    assert {"User=nobody", "SupplementaryGroups=dialout", "Type=notify"} <= set(unit.splitlines())
    assert 'ATTRS{idProduct}=="6001", ATTRS{serial}=="FT1234", SYMLINK+="rtsim/real-drive"' in unit


def test_service_says_what_would_keep_its_unit_from_starting(start, cli, tmp_path):
    tmp_path.chmod(0o700)
    options = ["--set=log.directory=logs", "--set=control.group=absent", "--set=model.trouble.type=trouble.py:Trouble"]
    made = cli("service", "real.toml", "--user", "nosuchuser", *options, "--set=device.drive.port=$RUNTIME/d")
    assert made.returncode == 0 and "Group=absent" in made.stdout.splitlines()
    assert [line for line in made.stdout.splitlines() if "ReadWrite" in line] == [f"ReadWritePaths=-{tmp_path}/logs"]
    for text in (
        "useradd --system --no-create-home nosuchuser",
        "groupadd --system absent",
        f"install -d -o nosuchuser {tmp_path}/logs",
        f"write trouble.py as {tmp_path}/trouble.py",
    ):
        assert text in made.stderr
    assert any(f"may not read {folder};" in made.stderr for folder in (tmp_path, *tmp_path.parents))
    rig = load_rig(tmp_path / "real.toml", [f"log.directory={tmp_path}"])
    assert [text for text in obstacles(rig, (), getpass.getuser()) if "dialout" not in text] == []


def test_the_doctor_reads_a_poorly_set_up_pc(tmp_path):
    files = {
        "proc/sys/kernel/version": "#1 SMP PREEMPT_DYNAMIC",
        "proc/sys/kernel/sched_rt_runtime_us": "950000",
        "proc/sys/kernel/sched_rt_period_us": "1000000",
        "sys/bus/usb-serial/devices/ttyUSB0/latency_timer": "16",
        "ttyUSB0": "",
        **{f"sys/devices/system/cpu/cpu{k}/cpufreq/scaling_governor": "powersave" for k in range(4)},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    findings = [
        *host_checks.check_system(tmp_path),
        *host_checks.check_port(FoundPort("imu", tmp_path / "ttyUSB0"), tmp_path),
    ]
    advice = " ".join(f"{f.text} {f.commands}" for f in findings if f.verdict == host_checks.ADVICE)
    for expected in ("linux-image-rt", "50 ms", "sched_rt_runtime_us=-1", "powersave", "isolcpus=3", "back for 16 ms"):
        assert expected in advice


@pytest.mark.parametrize(
    ("file", "advice"),
    [("etc/default/grub", "update-grub"), ("boot/firmware/cmdline.txt", "cmdline.txt"), ("other", "boot loader")],
)
def test_the_doctor_isolates_a_core_by_the_boot_loader_that_the_pc_has(tmp_path, file, advice):
    for name in [file, *(f"sys/devices/system/cpu/cpu{k}" for k in range(4))]:
        (tmp_path / name).mkdir(parents=True)
    ((command,),) = [each.commands for each in host_checks.check_system(tmp_path) if each.topic == "isolated cores"]
    assert "isolcpus=3" in command and advice in command


def test_the_doctor_fails_a_rig_whose_rate_is_out_of_reach(start, cli):
    result = cli("doctor", "real.toml", "--set", "executive.rate=1 MHz", "--seconds", "0.02", "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and report["trials"][-1]["missed"] > 0.1
    assert {"topic": "the rig's rate", "verdict": "problem"}.items() <= report["findings"][-1].items()
    report = json.loads(result.stdout)
    worst = max(trial["work_us"]["max"] for trial in report["trials"])
    (found,) = [finding for finding in report["findings"] if finding["topic"] == "the worst tick"]
    assert worst > 0 and found["text"].startswith(f"{worst:.1f} us of a period of 1 us")


def test_an_unpaced_run_never_pauses_with_its_trip_unreported(start):
    trip = ["--set", 'trip.high.signal="model.pid.output"', "--set", "trip.high.above=5"]
    client = start("daemon", "simulated.toml", "--fast", "--paused", *trip).connect()
    client.set({"model.pid.kp": 9}, tick=5)
    assert "trip.high" in client.request("wait", tick=client.run_until(tick=10))["fault"]
    status = client.status()
    assert (status["fault_tick"], status["fault_pending"], status["diverged"]) == (5, False, False)


def test_a_diverged_state_is_latched_and_a_reset_starts_the_rig_afresh(start):
    rig = start("daemon", "simulated.toml", "--set", "model.pid.ki=1e300")
    client = rig.connect()
    client.set({"model.level.value": 1e300})
    broken = rig.until(state="fault")
    assert "not finite" in broken["fault"]
    assert (broken["fault_cause"], broken["diverged"]) == ("diverged", True)
    client.reset()
    client.wait(tick=10)
    assert rig.until(state="running")["log"] != broken["log"]
    assert client.get("model.level.value") == {"model.level.value": 1.0}
