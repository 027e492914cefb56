"""A fit finds the values that made a log, says how sure it is, and says what the data cannot show."""

import json
import math

import numpy as np
import pytest

import rtsim.propagator.build
from rtsim import ConfigError, Simulator, fit, load_rig
from rtsim.cli import main
from tests.conftest import ROOT
from tests.service.in_process import InProcessDaemon

PENDULUM, ARM = ROOT / "configs/pendulum.toml", ROOT / "configs/arm.toml"
ANGLE = "encoder.hinge.position"
TRUTH = {"body.bob.mass": 0.65, "joint.hinge.damping": 0.02, "joint.hinge.friction": 0.05}
NOISY = [*(f"{key}={value}" for key, value in TRUTH.items()), "encoder.hinge.position_noise=0.002"]


def record(rig, seconds, seed=0):
    """What a real rig's log has: commands and measurements, and no true state."""
    names = [name for name in rig.program.signals if name.endswith(".setpoint") or name.startswith(("encoder", "imu"))]
    recording = Simulator(rig, seed=seed).advance_to(float(seconds), names)
    return {"time": recording.time, **recording}


def changed(path, values, *more):
    return load_rig(path, [*(f"{key}={value}" for key, value in values.items()), *more])


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["fit", *map(str, arguments)])
    return ended.value.code


@pytest.fixture(scope="module")
def rig():
    return load_rig(PENDULUM)


@pytest.fixture(scope="module")
def data():
    return record(load_rig(PENDULUM, NOISY), 20)


def test_the_command_recovers_a_pendulum_within_two_percent_and_writes_a_rig(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = InProcessDaemon(PENDULUM, NOISY, log=tmp_path / "run.mcap")
    run.passes(2)
    for _ in range(40):
        run.session.executive.loop.run(500)
        run.serve()
    run.close()
    arguments = ["run.mcap", "--rig", PENDULUM, "--match", ANGLE, *(x for key in TRUTH for x in ("--vary", key))]
    assert command(*arguments, "--set", "model.pid.kp=31", "-o", "out/twin.toml", "--report", "fit.json") == 0

    report, shown = json.loads((tmp_path / "fit.json").read_text()), capsys.readouterr()
    assert report["values"] == pytest.approx(TRUTH, rel=0.02)
    assert all(
        abs(report["values"][key] - TRUTH[key]) < 4 * report["uncertainties"][key] < 0.04 * TRUTH[key] for key in TRUTH
    )
    assert report["residuals"][ANGLE]["before"] > 0.02
    assert report["residuals"][ANGLE]["after"] == pytest.approx(0.002, rel=0.05)
    assert (report["warnings"], report["indistinguishable"]) == ([], [])
    assert "body.bob.mass" in shown.out and "reading run.mcap" in shown.err
    assert next((tmp_path / "runs").glob("pendulum-fit-*.png")).read_bytes().startswith(b"\x89PNG")
    twin = load_rig("out/twin.toml")
    assert twin.plant.scene.frames["bob"].inertia.mass == report["values"]["body.bob.mass"]
    assert twin.plant.scene.joints["hinge"].friction == report["values"]["joint.hinge.friction"]
    assert twin.document["model"]["pid"]["kp"] == 31

    for more in (["-o", "out/twin.toml"], ["-o", PENDULUM, "--force"], ["--report", "run.mcap"], ["--plot", "run.txt"]):
        assert command(*arguments, *more) == 2
        assert "reading" not in capsys.readouterr().err


def test_a_log_made_by_mujoco_gives_its_models_values(rig):
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_string("""
        <mujoco><option timestep="1e-4"/><worldbody><body>
          <joint axis="0 1 0" damping="0.02" frictionloss="0.06"
                 solreffriction="0.001 1" solimpfriction="0.999 0.999 0.001"/>
          <inertial pos="0 0 -0.2" mass="0.1" diaginertia="0.001335 0.001335 3.2e-6"/>
          <body pos="0 0 -0.4"><inertial pos="0 0 0" mass="0.65" diaginertia="0.000405 0.000405 0.000405"/></body>
        </body></worldbody></mujoco>""")
    state, time, angles = mujoco.MjData(model), np.arange(12_000) / 1e3, []
    torques = 0.9 * np.sin(2.1 * time) + 0.6 * np.sin(7.3 * time)
    for torque in torques:
        angles.append(state.qpos[0])
        state.qfrc_applied[0] = torque
        mujoco.mj_step(model, state, 10)
    noisy = angles + np.random.default_rng(0).normal(0, 0.001, len(time))
    keys = [*TRUTH, "encoder.hinge.delay"]
    values = fit({"time": time, "motor.hinge.setpoint": torques, ANGLE: noisy}, rig, keys, ANGLE).values
    assert values.pop("encoder.hinge.delay") < 3e-4
    # The rig's motor has 0.01 N*m of the friction.
    assert values == pytest.approx(TRUTH, rel=0.02)


def test_an_arms_payload_and_friction_are_found_with_one_compilation(monkeypatch):
    friction = {"waist": 2, "shoulder": 3, "elbow": 1.5, "wrist_roll": 0.4, "wrist_pitch": 0.3, "flange": 0.1}
    truth = {"body.gripper.mass": 1.7, **{f"joint.{name}.friction": value for name, value in friction.items()}}
    slow = ["executive.rate=250", "model.path.times=[0, 0.01, 1.2, 2.4]", "model.path.transition=1.19"]
    noise = [f"encoder.{name}.position_noise=2e-4" for name in friction]
    real = changed(ARM, truth, *slow, *noise)
    logged, compiled, compile_functions = record(real, 3.6), [], rtsim.propagator.build.compile_functions
    real.change({"body": {"gripper": {"mass": 0.5}}, "joint": {name: {"friction": 0} for name in friction}})
    monkeypatch.setattr(
        rtsim.propagator.build,
        "compile_functions",
        lambda x, **keys: compiled.append(x) or compile_functions(x, **keys),
    )
    found = fit(
        logged, real, ["body.gripper.mass", "joint.*.friction"], "encoder.*.position", stretch=0.3, max_stretches=8
    )
    assert found.values == pytest.approx(truth, rel=0.02)
    assert len(compiled) == 1


def test_an_unstable_plant_is_fitted_from_far_away():
    path, truth = (
        ROOT / "configs/cartpole.toml",
        {"body.pole.mass": 0.35, "body.cart.mass": 2, "joint.slider.damping": 1.5},
    )
    found = fit(record(changed(path, truth), 15), path, truth, "encoder.*.position")
    assert found.values == pytest.approx(truth, rel=0.01)


def test_delay_bias_armature_and_the_torque_constant_are_found_from_two_logs():
    by_current = ["motor.hinge.mode=current", "motor.hinge.torque_constant=1", "motor.hinge.reduction=2"]
    by_current += ["model.gain.type=Gain", "model.gain.gain=0.5", "model.gain.inputs.input=model.pid.output"]
    by_current += [
        "motor.hinge.command=model.gain.output",
        "encoder.hinge.wrap=signed",
        "model.target.values=[0, 1, 2, -1]",
    ]
    truth = {
        "encoder.hinge.delay": 0.0074,
        "encoder.hinge.position_bias": 0.03,
        "imu.bob.gyro_bias[1]": 0.02,
        "motor.hinge.armature": 0.004,
        "motor.hinge.torque_constant": 1.3,
    }
    real = load_rig(
        PENDULUM,
        [*by_current, *(f"{k}={v}" for k, v in truth.items() if "[" not in k), "imu.bob.gyro_bias=[0, 0.02, 0]"],
    )
    found = fit(
        [record(real, 6, seed) for seed in (1, 2)], load_rig(PENDULUM, by_current), truth, [ANGLE, "imu.bob.gyro"]
    )
    assert found.values == pytest.approx(truth, rel=0.01)


def test_what_the_data_cannot_show_is_named_and_an_inertia_stays_physical(rig, data, tmp_path):
    keys = [*TRUTH, "motor.hinge.viscous_friction", "body.bob.inertia", "body.bob.center_of_mass.y"]
    found = fit(data, rig, keys, ANGLE, max_stretches=8)
    assert found.indistinguishable == [["joint.hinge.damping", "motor.hinge.viscous_friction"]]
    assert (
        found.uncertainties["joint.hinge.damping"] == math.inf
        and found.report()["uncertainties"]["joint.hinge.damping"] is None
    )
    assert found.values["joint.hinge.damping"] + found.values["motor.hinge.viscous_friction"] == pytest.approx(
        0.02, rel=0.05
    )
    assert {"body.bob.inertia[xx]", "body.bob.center_of_mass.y"} < set(
        found.unseen
    ) and "body.bob.inertia[yy]" not in found.unseen

    # Without the mass, only a negative inertia would explain a light bob.
    light = record(changed(PENDULUM, {"body.bob.center_of_mass": [0, 0, 0.1], "body.bob.mass": 0.65}), 6)
    found = fit(light, rig, "body.bob.inertia", ANGLE, max_stretches=4)
    found.save(tmp_path / "twin.toml")
    least, middle, most = np.linalg.eigvalsh(load_rig(tmp_path / "twin.toml").plant.scene.frames["bob"].inertia.tensor)
    assert least >= -1e-15 and least + middle >= most - 1e-15
    assert any("lacks something" in warning for warning in found.warnings)


def test_outliers_and_gaps_do_no_harm_and_a_long_log_is_sampled(rig):
    logged = record(load_rig(PENDULUM, NOISY), 100)
    logged[ANGLE] = np.where(np.arange(100_000) % 997 == 0, 5.0, logged[ANGLE])
    logged[ANGLE][50_000:50_300] = np.nan
    found = fit(
        {name: np.delete(x, slice(1500, 1700), axis=0) for name, x in logged.items()},
        rig,
        TRUTH,
        ANGLE,
        max_stretches=12,
    )
    assert found.values == pytest.approx(TRUTH, rel=0.02)
    assert found.report()["stretches"] == {"fitted": 9, "held_out": 3, "available": 99, "length": 1.0}


def test_a_model_on_the_plant_and_a_key_that_is_compiled_in_are_found():
    # The push follows the clock, so each stretch must start at its own time.
    models = ["model.push.type=Sine", "model.push.frequency=0.7", "model.push.outputs.output=joint.hinge.applied"]
    truth = {"model.push.amplitude": 0.4, "plant.gravity.z": -9.0}
    logged = record(load_rig(PENDULUM, [*models, "model.push.amplitude=0.4", "plant.gravity=[0, 0, -9]"]), 6)
    found = fit(logged, load_rig(PENDULUM, [*models, "model.push.amplitude=0.1"]), truth, ANGLE)
    assert found.values == pytest.approx(truth, rel=0.002)
    assert "compiles the twin again" in found.warnings[0]


def test_a_mujoco_actuators_inner_state_is_found_for_each_stretch(tmp_path):
    pytest.importorskip("mujoco")
    (tmp_path / "lag.xml").write_text("""
        <mujoco><option timestep="0.002"/><worldbody><body name="bob"><joint name="hinge" axis="0 1 0" damping="0.04"/>
          <inertial pos="0 0 -0.3" mass="0.8" diaginertia="0.002 0.002 0.001"/></body></worldbody>
          <actuator><general name="lag" joint="hinge" dyntype="filter" dynprm="0.3"/></actuator></mujoco>""")
    rig = {
        "executive": {"rate": 500},
        "plant": {"description": tmp_path / "lag.xml"},
        "encoder": {"hinge": {"joint": "hinge"}},
        "actuator": {"lag": {"command": "model.wave.output"}},
        "model": {"wave": {"type": "Sine", "frequency": 0.6}},
    }
    logged = Simulator(load_rig(rig, ["body.bob.mass=1"])).advance_to(5.0, True)
    found = fit(logged, load_rig(rig), "body.bob.mass", ANGLE, stretch=0.5, max_stretches=4)
    assert found.values["body.bob.mass"] == pytest.approx(1, rel=1e-3)


def test_a_value_of_the_twin_that_was_tuned_within_the_log_is_named(rig, tmp_path):
    run = InProcessDaemon(PENDULUM, NOISY, log=tmp_path / "run.mcap")
    run.passes(2)
    for part in range(8):
        if part == 2:
            run.ask("set", values={"motor.hinge.dry_friction": 0.02, "model.pid.kp": 31})
        run.session.executive.loop.run(500)
        run.serve()
    run.close()
    whole, later = (fit(tmp_path / "run.mcap", rig, TRUTH, ANGLE, start=x, max_stretches=16) for x in (0, 1.5))
    (warning,) = (text for text in whole.warnings + later.warnings if "was set at" in text)
    assert "motor.hinge.dry_friction was set at 1.00" in warning
    with pytest.raises(ConfigError, match="none from --start to --end"):
        fit(tmp_path / "run.mcap", rig, TRUTH, ANGLE, start=100)


def test_a_mass_that_started_far_off_is_to_be_fitted_again(data):
    found = fit(data, changed(PENDULUM, TRUTH, "body.bob.mass=3"), "body.bob.mass", ANGLE, max_stretches=4)
    assert any("fit again with --set body.bob.mass=0.6" in warning for warning in found.warnings)


def test_a_reversed_encoder_is_no_success(rig, data):
    frame = pytest.importorskip("pandas").DataFrame(
        {"time": data["time"], "motor.hinge.setpoint": data["motor.hinge.setpoint"], ANGLE: -data[ANGLE]}
    )
    found = fit(frame, rig, TRUTH, ANGLE, max_stretches=8)
    assert not found.converged and any("does not follow" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("vary", "match", "message"),
    [
        ("body.bobb.mass", ANGLE, 'did you mean "bob"'),
        ("joint.hinge.dampin", ANGLE, "damping"),
        ("joint.hinge.position", ANGLE, "each stretch finds its own start"),
        ("motor.hinge.mode", ANGLE, "not a number"),
        ("motor.hinge.resistance", ANGLE, "no value to start from"),
        ("encoder.hinge.position_noise", ANGLE, "cannot be fitted"),
        ("body.bob.inertia.yy", ANGLE, "fitted whole"),
        ("motor.hinge.limits.effort", ANGLE, "gets those from the log"),
        ("body.bob.inertia[1]", ANGLE, "fitted whole"),
        ("body.bob.center_of_mass[3]", ANGLE, "no such element"),
        ("executive.rate", ANGLE, "nothing that the twin simulates"),
        ("model.pid.kp", ANGLE, "the motors get the logged commands"),
        ("imu.bob.gyro_bias", ANGLE, "do not depend on"),
        ("body.bob.mass", "encoder.hinge.angle", "no such signal"),
        ("body.bob.mass", "joint.hinge.position", "has no joint.hinge.position"),
        ([], ANGLE, "nothing is varied"),
    ],
)
def test_a_mistake_is_refused_by_name(rig, data, vary, match, message):
    with pytest.raises(ConfigError, match=message):
        fit(data, rig, vary, match, max_stretches=4)


def test_a_log_without_commands_or_too_short_is_refused(rig, data):
    with pytest.raises(ConfigError, match=r"has no motor\.hinge\.setpoint, which drives the twin"):
        fit({"time": data["time"], ANGLE: data[ANGLE]}, rig, TRUTH, ANGLE)
    with pytest.raises(ConfigError, match="check that the time is in seconds"):
        fit({**data, "time": 1000 * data["time"]}, rig, TRUTH, ANGLE)
    with pytest.raises(ConfigError, match="too little data"):
        fit({name: values[:30] for name, values in data.items()}, rig, TRUTH, ANGLE)
