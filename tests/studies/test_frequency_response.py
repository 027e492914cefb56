"""Frequency responses, judged by closed forms and by scipy.signal."""

import contextlib
import csv

import numpy as np
import pytest
from pytest import approx
from scipy import signal

import rtsim
from rtsim.service.control.client import Client
from rtsim.studies.frequency_response.estimate import estimate, spectra
from rtsim.testing import bode
from tests.view.browser import rtsim_process

# configs/robots/pendulum.urdf, hanging.
INERTIA = 0.001335 + 0.1 * 0.2**2 + 0.000405 + 0.5 * 0.4**2
STIFFNESS = 9.81 * (0.1 * 0.2 + 0.5 * 0.4)
DAMPING, KP, KD, STEP = 0.3, 6.0, 0.4, 1e-3
RIG = f"""
format = 1
plant.description = "CONFIGS/robots/pendulum.urdf"
joint.hinge.damping = {DAMPING}
encoder.hinge.joint = "hinge"
motor.hinge = {{ joint = "hinge", command = "model.pd.output" }}
imu.bob = {{ frame = "bob", rate = "250 Hz" }}
[model.pd]
type = "Gain"
gain = [[{KP}, {-KP}, {-KD}]]
inputs.input = ["model.target.output", "encoder.hinge.position", "encoder.hinge.velocity"]
[model.target]
type = "Gain"
gain = 1.0
inputs.input = 0.0
"""
POSITION = "joint.hinge.position"


@pytest.fixture
def rig(tmp_path, configs):
    (tmp_path / "rig.toml").write_text(RIG.replace("CONFIGS", str(configs)))
    return tmp_path / "rig.toml"


def held(numerator, frequency):
    """The pendulum behind a zero-order hold, sampled."""
    top, bottom, _ = signal.cont2discrete((numerator, [INERTIA, DAMPING, STIFFNESS]), STEP)
    return signal.freqz(top[0], bottom, frequency, fs=1 / STEP)[1]


def loop(frequency):
    return 1 + KP * held([1], frequency) + KD * held([1, 0], frequency)


def assert_both_match(channel, expected, measured_within=0.01):
    assert channel.model == approx(expected, rel=1e-5)
    assert channel.measured == approx(expected, rel=measured_within)
    assert channel.coherence.min() > 0.99


def test_a_command_in_closed_loop_gives_the_plant_alone(rig):
    response = bode(rig, "motor.hinge.command", [POSITION, "imu.bob.gyro.y"], amplitude="0.05 N*m", high="40 Hz")
    frequency = response.frequency
    assert frequency[[0, -1]] == approx([0.4, 40])
    assert_both_match(response[POSITION], held([1], frequency))
    s = 2j * np.pi * frequency
    assert response[POSITION].measured == approx(
        np.exp(-s * STEP / 2) / (INERTIA * s**2 + DAMPING * s + STIFFNESS), rel=0.01
    )
    four_ticks_held = np.mean([np.exp(-s * STEP * age) for age in range(4)], axis=0)
    assert_both_match(response["imu.bob.gyro.y"], held([1, 0], frequency) * four_ticks_held)


@pytest.mark.parametrize(
    ("input", "reference", "gain"),
    [
        ("model.target.inputs.input", None, KP),
        ("model.pd.input[0]", None, KP),
        ("model.pd.output", "chirp", 1.0),
        ("encoder.hinge.position", "chirp", -KP),
        ("joint.hinge.applied", None, 1.0),
    ],
)
def test_any_input_gives_the_closed_loop(rig, input, reference, gain):
    response = bode(rig, input, POSITION, amplitude=0.01, reference=reference, low=0.5, high=20)
    assert_both_match(response[POSITION], gain * held([1], response.frequency) / loop(response.frequency))


def test_the_model_sees_through_counts_delay_noise_and_a_pid(configs):
    quiet = ["model.target.values=[0, 0, 0, 0]", "motor.hinge.dry_friction=0"]
    outputs = ["encoder.hinge.position", "model.pid.output"]
    response = bode(configs / "pendulum.toml", "model.pid.target", outputs, amplitude="2 deg", high=10, overrides=quiet)
    for name in outputs:
        decibels, degrees = response[name].mismatch
        assert response[name].trusted.mean() > 0.9 and decibels < 0.2 and degrees < 1


def test_a_wrong_model_shows(rig, tmp_path):
    (tmp_path / "heavy.toml").write_text('include = "rig.toml"\nbody.bob.mass = 1.0')
    channel = bode(rig, "motor.hinge.command", POSITION, amplitude=0.05, model=tmp_path / "heavy.toml")[POSITION]
    assert abs(channel.measured[-5] / channel.model[-5]) == approx((INERTIA + 0.5 * 0.4**2) / INERTIA, rel=0.01)
    assert channel.mismatch[0] > 4


def test_response_and_coherence_agree_with_scipy():
    random, count = np.random.default_rng(1), 2**17
    top, bottom = signal.butter(2, 0.1)
    u = random.normal(size=count)
    y = signal.lfilter(top, bottom, u) + 0.1 * random.normal(size=count)
    frequency, coherence = signal.coherence(u, y, nperseg=256)
    welch = signal.csd(u, y, nperseg=256)[1] / signal.welch(u, nperseg=256)[1]
    chosen = slice(8, 64)
    response, ours = estimate(spectra(np.column_stack([u, y]), 1000, 1000), frequency[chosen] * (count - 1))
    assert coherence[chosen].max() > 0.95 and coherence[chosen].min() < 0.2
    assert ours[:, 0] == approx(coherence[chosen], abs=0.08)
    assert response[:, 0] == approx(welch[chosen], abs=0.025)


def test_noise_in_the_loop_lowers_coherence_and_does_not_bias(rig):
    noisy = ["encoder.hinge.position_noise=0.01"]
    response = bode(rig, "motor.hinge.command", "encoder.hinge.position", amplitude=0.1, overrides=noisy)
    channel, frequency = response["encoder.hinge.position"], response.frequency
    assert channel.trusted[frequency < 1.5].all() and not channel.trusted[frequency > 20].any()
    assert np.mean((channel.measured / held([1], frequency))[channel.trusted]) == approx(1, abs=0.03)


def test_the_command_writes_a_plot_a_table_and_a_log_that_gives_the_same(cli, rig, tmp_path):
    chirp = "-i", "motor.hinge.command", "--amplitude", "0.05 N*m", "--low", "1Hz"
    chirp += "--set", "log.rotate_size=100 kB", "--set", "log.quota=1 MB"
    done = cli("bode", rig, *chirp, "-s", POSITION, "--log", "run.mcap", "-o", "a.svg", "-o", "a.csv")
    assert done.returncode == 0, done.stderr
    assert "<svg" in (tmp_path / "a.svg").read_text()
    head, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    frequency, gain, phase, _, model_phase, _ = np.array(rows, float).T
    assert head[1] == f"{POSITION} measured gain (dB)"
    assert 10 ** (gain / 20) * np.exp(1j * np.radians(phase)) == approx(held([1], frequency), rel=0.02)
    assert phase[-1] == approx(model_phase[-1], abs=1) and -200 < phase[-1] < -180
    rig.unlink()
    bode(tmp_path / "run.mcap", outputs=POSITION).save(tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == (tmp_path / "a.csv").read_text()


def test_any_log_with_a_rich_input_will_do(cli, rig, tmp_path):
    source = 'model.target={type="Chirp", amplitude=0.02, start_frequency=0.5, end_frequency=20, duration=30}'
    rig.write_text(rig.read_text().partition("[model.target]")[0])
    done = cli("run", rig, "--fast", "--duration", "30s", "--log", "run.mcap", "--set", source)
    assert done.returncode == 0, done.stderr
    response = bode(tmp_path / "run.mcap", "model.target.output", POSITION)
    frequency, inner = response.frequency, (response.frequency > 2) & (response.frequency < 18)
    expected = KP * held([1], frequency) / loop(frequency)
    assert 0.3 < frequency[0] < 1 and 19 < frequency[-1] < 21
    assert response[POSITION].model == approx(expected, rel=1e-5)
    assert response[POSITION].measured[inner] == approx(expected[inner], rel=0.03)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"input": "motor.hinge.comand"}, 'did you mean "motor.hinge.command"'),
        ({"input": "imu.bob.gyro.y"}, "no model or motor reads"),
        ({"input": "motor.hinge.setpoint"}, "no model or motor reads"),
        ({"input": "model.pd.input"}, "model.pd.input has 3"),
        ({"outputs": "imu.bob.gyro"}, "not one number"),
        ({"outputs": "joint.hinge.place"}, "no signal"),
        ({"amplitude": "2 deg"}, "N*m"),
        ({"amplitude": None}, "--amplitude"),
        ({"high": "600 Hz"}, "at most 450 Hz"),
        ({"duration": "1 s"}, "too short"),
        ({"low": 1e-6}, "ticks"),
    ],
)
def test_bad_input_is_refused(rig, options, told):
    with pytest.raises(rtsim.ConfigError) as refusal:
        bode(rig, **{"input": "motor.hinge.command", "outputs": POSITION, "amplitude": 0.1, **options})
    assert told in str(refusal.value)


def test_the_gate_still_trips(rig):
    with pytest.raises(rtsim.SimulationFault, match="speed"):
        bode(rig, "motor.hinge.command", POSITION, amplitude=2, overrides=["motor.hinge.limits.speed=0.5"])


DRIVE = """
[executive]
rate = "200 Hz"
priority = 0
spin = 0
hang_timeout = 30
max_consecutive_overruns = 1000000
[telemetry]
publish = false
[device.drive]
driver = "odrive"
baud = 921600
timeout = 30
bridge = ["motor.hinge", "encoder.hinge"]
"""


def test_a_real_motor_waits_to_be_armed_and_is_measured_beside_its_twin(tmp_path, configs, wait_for):
    plant = RIG.replace("CONFIGS", str(configs)).partition("motor.hinge")[0]
    plant += 'motor.hinge = { joint = "hinge", torque_constant = 0.1 }\n'
    (tmp_path / "bench.toml").write_text(f'{plant}{DRIVE}role = "emulate"\nport = "pty:drive"')
    (tmp_path / "host.toml").write_text(f'{plant}{DRIVE}role = "host"\nport = "drive"\nwatchdog = 10')
    control = tmp_path / "control"

    def ticks():
        with contextlib.suppress(rtsim.ConfigError), Client(control) as client:
            return client.status()["tick"]

    options = "-i", "motor.hinge.command", "--amplitude", "0.2", "-s", "encoder.hinge.position", "--log", "run.mcap"
    band = "--low", "1", "--high", "4", "--duration", "5", "--settle", "0.1", "-o", "bode.csv"
    with rtsim_process(tmp_path, "run", "bench.toml", "--duration", "250s"):
        wait_for((tmp_path / "drive").exists, 200)
        with rtsim_process(tmp_path, "bode", "host.toml", *options, *band, "--set", f"control.socket={control}") as job:
            wait_for(lambda: (ticks() or 0) > 100, 200)
            with Client(control) as client:
                assert not client.status()["armed"]
                armed = client.arm(wait=True)
            assert job.wait(200) == 0
        with rtsim_process(tmp_path, "bode", "host.toml", *options[:-2], "--set", f"control.socket={control}") as job:
            wait_for(ticks, 200)
            job.kill()
            wait_for(lambda: not control.exists(), 30)  # its rig must not stay behind, holding the motor's port
        brief = {"amplitude": 0.2, "low": 4, "high": 8, "duration": 1.3, "settle": 0, "log": tmp_path / "armed.mcap"}
        bode(tmp_path / "host.toml", "motor.hinge.command", "encoder.hinge.position", arm=True, **brief)
    assert rtsim.read_log(tmp_path / "armed.mcap")["motor.hinge.setpoint"].max() > 0.19
    log = rtsim.read_log(tmp_path / "run.mcap")
    assert not log["motor.hinge.command"][: armed + 20].any() and log["motor.hinge.setpoint"].max() > 0.19
    _, gain, _, model_gain, _, _ = np.loadtxt(tmp_path / "bode.csv", delimiter=",", skiprows=1).T
    assert np.median(np.abs(gain - model_gain)) < 2
