"""Campaigns, judged by closed forms, by rigs that are built afresh for each case, and across clusters."""

import contextlib
import csv
import json
import math
import os
import signal
import subprocess
import sys
import threading
import urllib.request

import numpy as np
import pyarrow.parquet
import pytest
from pytest import approx
from scipy import stats

import rtsim
from rtsim.params import Table
from rtsim.propagator.lanes import Lanes
from rtsim.rig.sweep import SweepSettings
from rtsim.studies.campaign import cluster
from rtsim.studies.campaign.campaign import Campaign
from rtsim.studies.campaign.cases import Cases
from rtsim.studies.campaign.cluster import connected
from rtsim.studies.campaign.judging import Outcome
from rtsim.studies.campaign.limit import run_limited
from rtsim.studies.campaign.results import Results
from rtsim.testing import sweep

MODELS = """
import rtsim

class Lag(rtsim.System):
    tau = rtsim.Param("s", positive=True, default=0.1)
    growth = rtsim.Param("", default=0.0)
    label = rtsim.Param.string(default="")
    u = rtsim.Input(1)
    x = rtsim.State(1, output=True)

    @rtsim.derivative("x")
    def approach(self, c):
        return (c.u - c.x) / c.tau + c.growth * c.x**2
"""
LAG = """
format = 1
[model.lag]
type = "models.py:Lag"
inputs = { u = 1.0 }
[sweep]
duration = "2 s"
"""
SETTLING = """
[sweep.checks.settling]
signal = "model.lag.x"
kind = "settles_to"
target = 1
within = "2 %"
by = "1 s"
"""
RANDOM_TAU = '[sweep.vary]\n"model.lag.tau" = { uniform = ["50 ms", "400 ms"] }\n' + SETTLING


@pytest.fixture
def lag(tmp_path):
    def write(text):
        (tmp_path / "models.py").write_text(MODELS)
        (tmp_path / "lag.toml").write_text(LAG + text)
        return tmp_path / "lag.toml"

    return write


@pytest.fixture
def pendulum(tmp_path, configs):
    def write(text):
        (tmp_path / "rig.toml").write_text(f'include = "{configs}/pendulum.toml"\n[sweep]\nduration = "1.5 s"\n{text}')
        return tmp_path / "rig.toml"

    return write


def cases(samples=1, seed=0, **vary):
    return Cases(SweepSettings.from_table(Table.of({"samples": samples, "vary": vary})), seed)


def test_draws_have_their_distributions():
    drawn = cases(
        1500,
        even={"uniform": ["500 g", "1.5 kg"]},
        ratio={"log_uniform": [1, 100]},
        bell={"normal": ["20 degC", "2 degC"], "limits": ["19 degC", "30 degC"]},
        vector={"uniform": [[0, 5], [1, 5]]},
        pick={"choice": ["a", "b"]},
    )
    values = [drawn[number].values for number in range(drawn.count)]
    even, ratio, bell = ([float(str(v[key]).split()[0]) for v in values] for key in ("even", "ratio", "bell"))
    assert values[0]["even"].endswith(" g")
    assert stats.kstest(even, stats.uniform(500, 1000).cdf).pvalue > 0.01
    assert stats.kstest(ratio, stats.loguniform(1, 100).cdf).pvalue > 0.01
    assert stats.kstest(bell, stats.truncnorm(-0.5, 5, 20, 2).cdf).pvalue > 0.01
    assert abs(np.corrcoef(even, bell)[0, 1]) < 0.08
    assert {v["vector"][1] for v in values} == {5.0}
    assert np.mean([v["pick"] == "a" for v in values]) == approx(0.5, abs=0.05)


def test_a_case_keeps_its_draws_when_samples_or_keys_are_added():
    grid = {"a": {"grid": [1, 2]}, "b": {"range": [1024, 3072], "steps": 3}, "x": {"uniform": [0, 1]}}
    few, many = cases(2, **grid), cases(5, **grid, y={"normal": [0, 1]})
    assert [tuple(few[n].values.values())[:2] for n in range(6)] == [(a, b) for a in (1, 2) for b in (1024, 2048, 3072)]
    assert type(few[1].values["b"]) is int
    assert all(few[n].values.items() <= many[n].values.items() for n in range(12))
    assert few[0].values["x"] == few[5].values["x"] != few[6].values["x"]
    assert few[0].values["x"] != cases(2, seed=1, **grid)[0].values["x"]


def test_figures_and_verdicts_follow_the_closed_form(lag):
    results = sweep(lag("samples = 30\n" + RANDOM_TAU), workers=0)
    settling = results["model.lag.tau"] * math.log(50)
    assert results["settling"] == approx(settling, abs=1.01e-3)
    assert list(results["verdict"]) == ["passed" if time <= 1 else "failed" for time in settling]
    assert set(results["verdict"]) == {"passed", "failed"} and not results.passed
    assert all("late" in message for message in results["message"][settling > 1])
    assert results.to_dataframe().attrs["units"] == {"settling": "s", "model.lag.tau": "s"}


def test_a_target_may_be_a_varied_key_written_without_quotes(lag):
    checks = SETTLING.replace("target = 1", 'target = "model.lag.inputs.u"')
    results = sweep(lag("[sweep.vary]\nmodel.lag.inputs.u = { grid = [1, -5] }" + checks), workers=0)
    assert results.passed and results["settling"] == approx(0.1 * math.log(50), abs=1.01e-3)


def test_a_case_on_a_reused_simulator_equals_a_rig_built_for_it(pendulum):
    path = pendulum("""
        samples = 2
        [sweep.vary]
        "body.bob.mass" = { uniform = ["300 g", "700 g"] }
        "joint.hinge.position" = { uniform = ["-20 deg", "20 deg"] }
        "joint.hinge.velocity" = { normal = [0, "10 deg/s"] }
        "model.pid.kp" = { log_uniform = [20, 40] }
        "encoder.hinge.velocity_noise" = { uniform = [0, "1 deg/s"] }
        "fault.bias.value" = { uniform = ["1 deg", "2 deg"] }
        "fault.bias.enabled" = { grid = [true, false] }
        "executive.integrator" = { grid = ["rk4", "semi_implicit_euler"] }
        [fault.bias]
        target = "encoder.hinge.position"
        kind = "bias"
        value = 0
        at = "0.5 s"
    """)
    campaign = Campaign(rtsim.load_rig(path))
    assert campaign.setup.plan.structural == ("executive.integrator",)
    programs = set()
    for number in (7, 0, 2, 5, 4):
        case = campaign.cases[number]
        rig, simulator = campaign.setup.set_up(case)
        programs.add(rig.program)
        ours = simulator.advance_to(1.0, True)
        overrides = [f"{key}={json.dumps(value)}" for key, value in case.values.items()]
        fresh = rtsim.Simulator(rtsim.load_rig(path, [*overrides, f"executive.seed={case.seed}"])).advance_to(1.0, True)
        for name in ("joint.hinge.position", "encoder.hinge.velocity", "imu.bob.gyro", "motor.hinge.effort"):
            assert ours[name] == approx(fresh[name], abs=1e-8), (number, name)
    assert len(programs) == 2


def test_a_diverging_case_or_a_refused_draw_costs_only_itself(lag):
    path = lag("""
        samples = 12
        [sweep.vary]
        "model.lag.growth" = { grid = [0, 1000] }
        "model.lag.tau" = { normal = [0.1, 0.2] }
    """)
    results = sweep(path, workers=0)
    refused, diverges = results["model.lag.tau"] <= 0, results["model.lag.growth"] > 0
    assert refused.any() and not refused.all()
    assert list(results["verdict"]) == list(np.where(refused, "error", np.where(diverges, "fault", "passed")))
    assert all("model.lag.x" in message for message in results["message"][diverges & ~refused])


def test_cases_that_step_together_equal_their_reruns_alone(lag, monkeypatch):
    path = lag(f"""samples = 12
        {RANDOM_TAU.replace('uniform = ["50 ms", "400 ms"]', 'normal = ["200 ms", "150 ms"]')}
        [sweep.vary."model.lag.growth"]
        choice = [0, 0, 0, 50]
        [sweep.vary."executive.integrator"]
        grid = ["rk4", "adaptive"]
        [sweep.vary."fault.lost.probability"]
        uniform = [0.1, 0.9]
        [fault.lost]
        target = "model.lag.x"
        kind = "dropout"
    """)
    together, run_in_lanes = [], Lanes.run

    def counting(lanes, starts, *rest):
        together.extend(starts)
        return run_in_lanes(lanes, starts, *rest)

    monkeypatch.setattr(Lanes, "run", counting)
    results = sweep(path, ["sweep.samples=40"], workers=0)
    campaign = Campaign(rtsim.load_rig(path, ["sweep.samples=40"]))
    alone = Results(campaign, map(campaign.run, range(80)))
    np.testing.assert_equal(results.columns, alone.columns)
    assert set(results["verdict"][26::2]) == {"passed", "failed", "fault", "error"}
    assert 20 < len(together) < 40


def test_cases_that_run_out_of_time_together_are_run_alone():
    blocked = threading.Event()

    def step_together(numbers):
        if numbers[0] == 0:
            return {0: blocked.wait, 1: lambda: Outcome(1, "never judged")}
        return blocked.wait()

    outcomes = list(run_limited(lambda number: Outcome(number, "passed"), range(4), 1.0, step_together))
    blocked.set()
    assert [each.verdict for each in outcomes] == ["lost", "passed", "passed", "passed"]


STUCK = """
import time
import rtsim

class Stuck(rtsim.System):
    hang = rtsim.Param("", default=0.0)
    n = rtsim.State(1, output=True)

    @rtsim.update("n", rate="10 Hz")
    def count(self, c):
        while c.hang:
            time.sleep(0.01)
        return c.n + 1
"""


def test_a_case_that_hangs_in_python_or_outside_it_is_lost_alone(lag, tmp_path):
    path = lag('vary."model.stuck.hang".grid = [0, 1, 0]\n[model.stuck]\ntype = "stuck.py:Stuck"')
    (tmp_path / "stuck.py").write_text(STUCK)
    campaign, blocked = Campaign(rtsim.load_rig(path)), threading.Event()
    campaign.run(0)
    outcomes = list(run_limited(lambda n: blocked.wait() if n == 3 else campaign.run(n), [0, 1, 3, 2], 2.0))
    blocked.set()
    assert [(each.number, each.verdict) for each in outcomes] == [
        (0, "passed"),
        (1, "lost"),
        (3, "lost"),
        (2, "passed"),
    ]
    assert "did not end within 2 s (it was at stuck.py, line 1" in outcomes[1].message
    with pytest.raises(rtsim.ConfigError, match="timeout"):
        sweep(path, timeout=0, workers=0)


def test_a_function_judges_and_measures(lag):
    def judge(run, case):
        tau = case["model.lag.tau"]
        assert tau != 0.2, "no good"
        run["model.lag.x"].reaches(0.5, by="250 ms")
        return {"at tau": run["model.lag.x"].at(tau) if tau != 0.3 else 1 / 0}

    results = sweep(lag('vary."model.lag.tau".grid = [0.1, 0.2, 0.3, 0.4]'), check=judge, workers=0)
    assert list(results["verdict"]) == ["passed", "failed", "error", "failed"]
    assert results["at tau"][0] == approx(1 - 1 / math.e)
    assert "no good" in results["message"][1] and "ZeroDivisionError" in results["message"][2]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('vary."model.lag.taw".grid = [1]', 'did you mean "tau"'),
        ('vary."model.lag.tau".uniform = ["1 kg", "2 kg"]', "expected a time"),
        ('vary."model.lag.tau".uniform = ["1 s", "2 kg"]', "different quantities"),
        ('vary."model.lag.tau".uniform = [-1, 1]', "tau"),
        ('vary."model.lag.tau".grid = [1, 2, -3]', "tau"),
        ('vary."model.lag.tau".uniform = [2, 1]', "wrong order"),
        ('vary."model.lag.tau".uniform = [1, inf]', "finite"),
        ('vary."model.lag.tau".range = [1, 2]', "how many"),
        ('vary."model.lag.tau" = { grid = [1], choice = [1] }', "give one of"),
        ('vary."fault.none.value".grid = [1]', "[fault.NAME]"),
        ('vary."log.rate".grid = [1]', "no effect"),
        ('samples = 2000\nvary."model.lag.tau" = { range = [1, 2], steps = 1000 }', "limit is 1,000,000"),
        ('checks.a = { signal = "model.lag.y", kind = "rms" }', 'did you mean "model.lag.x"'),
        ('checks.a = { signal = "model.lag.x", kind = "rms", by = 1 }', "no effect on rms"),
        ('checks.a = { signal = "model.lag.x", kind = "reaches" }', "is missing"),
        ('checks.a = { signal = "model.lag.x", kind = "reaches", target = 1, by = 3 }', "after the end"),
        ('checks.verdict = { signal = "model.lag.x", kind = "rms" }', "another column"),
        ('function = "models.py:judge"', 'no function "judge"'),
    ],
)
def test_a_bad_campaign_is_refused_at_its_line_before_any_case(lag, tmp_path, text, told):
    with pytest.raises(rtsim.ConfigError) as refusal:
        sweep(lag(text), output=tmp_path / "out", workers=0)
    assert told in str(refusal.value) and "lag.toml: line" in str(refusal.value)
    assert not (tmp_path / "out").exists()


def test_a_rig_with_a_real_device_is_refused(configs):
    with pytest.raises(rtsim.ConfigError, match=r"device\.drive: is a real device"):
        sweep(configs / "dynamometer.toml", ["sweep.duration=1"], workers=0)


def test_it_resumes_past_a_torn_line_and_refuses_another_campaign(lag, tmp_path):
    path, out, shares = lag("samples = 8\n" + RANDOM_TAU), tmp_path / "out", []

    def interrupt(share):
        if share > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(path, output=out, workers=0, progress=interrupt)
    with (out / "cases.jsonl").open("a") as file:
        file.write('{"number": 3, "verd')
    resumed = sweep(path, ["sweep.samples=10"], output=out, workers=0, progress=shares.append)
    assert shares == approx(np.arange(4, 11) / 10)
    assert resumed.to_dataframe().equals(sweep(path, ["sweep.samples=10"], workers=0).to_dataframe())
    kept = (out / "cases.jsonl").read_bytes()
    (tmp_path / "models.py").write_text(MODELS.replace("c.u - c.x", "2 * c.u - c.x"))
    with pytest.raises(rtsim.ConfigError, match="another campaign"):
        sweep(path, output=out, workers=0)
    assert (out / "cases.jsonl").read_bytes() == kept
    assert set(sweep(path, output=out, restart=True, workers=0)["verdict"]) == {"failed"}


def test_the_tables_agree_and_text_stays_text(lag, tmp_path):
    vary = """[sweep.vary]\n"model.lag.label" = { grid = ["=1+1", '$\\x$ "é",'] }\n"model.lag.u".grid = [-1, 1]"""
    results = sweep(lag(vary + SETTLING.replace("settling", '"@a"')), output=tmp_path / "out", workers=0)
    head, *rows = csv.reader((tmp_path / "out/results.csv").read_text("utf-8").splitlines())
    assert head == ["case", "seed", "verdict", "model.lag.label", "model.lag.u", "'@a (s)", "message"]
    assert rows[0][2:6] == ["failed", "'=1+1", "-1.0", ""] and rows[0][6].startswith("'@a: ")
    assert rows[3][3] == '$\\x$ "é",' and float(rows[3][5]) == results["@a"][3]
    table = pyarrow.parquet.read_table(tmp_path / "out/results.parquet")
    assert table.to_pandas().set_index("case").equals(results.to_dataframe())
    assert table.schema.field("@a").metadata == {b"unit": b"s"}
    assert (tmp_path / "out/results.png").read_bytes().startswith(b"\x89PNG")


def test_one_case_runs_again_with_its_log(cli, configs, tmp_path):
    rig = configs / "pendulum_campaign.toml"
    results = sweep(rig, ["sweep.samples=10"], workers=0)
    number = np.flatnonzero(results["verdict"] == "failed")[-1]
    done = cli("sweep", rig, "--case", number)
    assert done.returncode == 1 and "FAILED" in done.stdout, done.stderr
    folder = tmp_path / "runs/pendulum_campaign-sweep"
    effort = rtsim.read_log(folder / f"case-{number}.mcap")["motor.hinge.effort"]
    assert len(effort) == 3000 and np.sqrt(np.mean(effort**2)) == results["effort"][number]
    assert (folder / f"case-{number}-failure-1.png").is_file()


def test_the_log_of_a_case_ends_with_the_tick_of_its_fault(lag, tmp_path):
    campaign = Campaign(rtsim.load_rig(lag('[trip.high]\nsignal = "model.lag.x"\nabove = 0.5')))
    campaign.write_log(0, tmp_path / "case.mcap")
    log = rtsim.read_log(tmp_path / "case.mcap")
    assert list(log.ticks) == list(range(71)) and log["model.lag.x"][-2] < 0.5 < log["model.lag.x"][-1]
    assert "trip.high" in log.events[-1].text


@contextlib.contextmanager
def started(*arguments, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


# The first worker to judge a late case says who it is, and hangs there.
HANGING = """
import os, time

def judge(run, case):
    if case["model.lag.growth"] and "FLAG" in os.environ:
        try:
            with open(os.environ["FLAG"], "x") as flag:
                flag.write(str(os.getpid()))
            time.sleep(200)
        except FileExistsError:
            pass
    return {"last": run["model.lag.x"].values[-1]}
"""


def test_a_scheduler_that_loses_one_of_two_workers_gives_the_local_table(lag, tmp_path, wait_for):
    vary = '[sweep.vary]\n"model.lag.growth" = { choice = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0.1] }'
    path = lag('samples = 120\nfunction = "judge.py:judge"\n' + RANDOM_TAU.replace("[sweep.vary]", vary))
    (tmp_path / "judge.py").write_text(HANGING)
    sweep(path, output=tmp_path / "local", workers=0)
    away, flag, contact = tmp_path / "away", tmp_path / "flag", tmp_path / "scheduler.json"
    away.mkdir()
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with contextlib.ExitStack() as stack:
        scheduler = "distributed.cli.dask_scheduler", *loopback, "--port", 0, "--scheduler-file", contact
        stack.enter_context(started(*scheduler, cwd=away))
        wait_for(lambda: contact.exists() and contact.read_text().strip().endswith("}"), 120)
        address = json.loads(contact.read_text())["address"]
        worker = "distributed.cli.dask_worker", address, *loopback, "--no-nanny", "--nthreads", 1
        environment = {**os.environ, "FLAG": str(flag)}
        workers = [stack.enter_context(started(*worker, cwd=away, env=environment)) for _ in range(2)]
        command = "rtsim", "sweep", path, "--scheduler", address, "-o", tmp_path / "remote"
        client = stack.enter_context(started(*command, stderr=subprocess.PIPE, text=True))
        pid = int(wait_for(lambda: flag.exists() and flag.read_text(), 200))
        wait_for(lambda: (tmp_path / "remote/cases.jsonl").read_text().count("\n") > 5, 200)
        next(worker for worker in workers if worker.pid == pid).kill()
        errors = client.communicate(timeout=200)[1]
    assert client.returncode == 1 and "Traceback" not in errors, errors
    assert (tmp_path / "remote/results.csv").read_bytes() == (tmp_path / "local/results.csv").read_bytes()


def test_a_local_cluster_takes_no_client_that_lacks_its_key():
    from distributed import Client, Security

    with connected(None, 1) as own:
        nodes = own.cluster.scheduler, *own.cluster.workers.values()
        addresses = [node.address for node in nodes] + list(own.scheduler_info()["workers"])
        assert len(addresses) == 3 and all(address.startswith("tls://127.0.0.1:") for address in addresses)
        trusting = Security.temporary()
        trusting.tls_ca_file = own.security.tls_ca_file  # so it is the scheduler that refuses
        for address, security in (addresses[0].replace("tls", "tcp"), None), (addresses[0], trusting):
            with pytest.raises(OSError):
                Client(address, security=security, timeout=0.5, set_as_default=False)
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"http://127.0.0.1:{own.cluster.scheduler.http_server.port}/json/identity.json")
        assert own.submit(abs, -2).result() == 2


def test_ctrl_c_ends_a_local_cluster_quietly(lag, tmp_path, wait_for):
    command = "rtsim", "sweep", lag("samples = 1000000"), "--workers", 1, "-o", tmp_path
    terminal = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    journal = tmp_path / "cases.jsonl"
    with started(*command, stderr=subprocess.PIPE, text=True, **terminal) as job:
        wait_for(lambda: journal.exists() and journal.read_text().count("\n") > 1, 200)
        os.killpg(job.pid, signal.SIGINT)
        errors = job.communicate(timeout=200)[1]  # the workers hold the pipe too
    assert job.returncode == 0 and "Traceback" not in errors and errors.endswith("to resume\n"), errors


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_that_lands_in_a_finalizer_is_not_lost(name, lag, cli, tmp_path):
    path = lag("samples = 1000000")
    finalizer = f"import signal\ntype('T', (), {{'__del__': lambda _: signal.raise_signal(signal.{name})}})()"
    half_made = "from llvmlite.binding import PassBuilder\nPassBuilder.__new__(PassBuilder)\n"
    (tmp_path / "models.py").write_text(MODELS + half_made + finalizer)
    sigint = signal.SIG_DFL if name == "SIGINT" else signal.SIG_IGN
    result = cli("sweep", path, "--workers", 0, preexec_fn=lambda: signal.signal(signal.SIGINT, sigint), timeout=100)
    assert result.returncode == 0 and "Traceback" not in result.stderr and result.stderr.endswith("to resume\n")


def test_a_case_that_ends_its_worker_is_lost_alone_and_workers_need_no_files(lag, tmp_path):
    import psutil

    path = lag("samples = 20\n" + RANDOM_TAU)
    alone = sweep(path, workers=0)
    fatal = Campaign(rtsim.load_rig(path)).cases[5].values

    def judge(run, case):
        if case == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    campaign = Campaign(rtsim.load_rig(path), judge)
    for file in (path, tmp_path / "models.py"):
        file.unlink()
    with cluster.connected(None, 2) as client:
        processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
        listening = {c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        outcomes = {each.number: each for batch in cluster.run_on(client, campaign, range(20), 600) for each in batch}
    assert outcomes.pop(5).verdict == "lost"
    assert {n: each.figures["settling"] for n, each in outcomes.items()} == {
        n: figure for n, figure in enumerate(alone["settling"]) if n != 5
    }
