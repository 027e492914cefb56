import json
import shutil

import numpy as np
import pytest

import rtsim
from rtsim.cli import main
from tests.formats.robots import EXAMPLE_ROBOTS, MASS, hinge, joint, link, robot, write

ARM = hinge(
    '<origin xyz="0 0 1"/><limit lower="0.5" upper="2" effort="50"/>',
    MASS.replace("<mass", '<origin xyz="0 .3 0"/><mass'),
)


def init(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["init", *map(str, arguments)])
    return ended.value.code


def simulate(rig, seconds, *overrides):
    sim = rtsim.Simulator(rtsim.load_rig(rig, overrides))
    sim.advance_to(seconds)
    return sim


def test_the_rig_runs_from_the_command_line_and_holds_the_robot(tmp_path, cli):
    write(tmp_path / "arm.urdf", ARM)
    assert cli("init", "arm.urdf").returncode == 0
    done = cli("run", "arm.toml", "--fast", "--duration", "1s", "--log", "a.mcap", "--report", "r.json")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "r.json").read_text())["ticks"] == 1000
    log = rtsim.read_log(tmp_path / "a.mcap")
    assert log["encoder.j.position"][-1] == pytest.approx(0.5, abs=0.01)
    assert log["imu.a.accel"][-1] == pytest.approx([0, 0, 9.81])


def test_the_examples_in_the_comments_are_valid(tmp_path):
    assert init(write(tmp_path / "arm.urdf", ARM)) == 0
    head, *examples = (tmp_path / "arm.toml").read_text().split("\n# To ")
    tables = [line[2:] for example in examples for line in example.splitlines()[1:]]
    rig = rtsim.load_rig(write(tmp_path / "edited.toml", head[: head.index("[motor.j]")] + "\n".join(tables)))
    assert {"model.pid.output", "device.ahrs.age"} <= rig.program.signals.keys()


def test_nothing_is_overwritten(tmp_path, capsys):
    urdf, hardware = write(tmp_path / "arm.urdf", ARM), write(tmp_path / "arm_hardware.toml", "[Global]\n")
    assert init(urdf) == 0
    rig = write(tmp_path / "arm.toml", "mine")
    assert init(urdf) == 2
    assert "exists" in capsys.readouterr().err
    assert (hardware.read_text(), rig.read_text()) == ("[Global]\n", "mine")


def test_a_bad_robot_leaves_no_files(tmp_path):
    assert init(write(tmp_path / "arm.urdf", robot(link("a"), joint("j", "a", "b")))) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["arm.urdf"]


def test_a_scene_file_gets_placeholder_masses(tmp_path, caplog):
    assert (
        init(write(tmp_path / "s.robray", 'frame "a b" { type revolute; axis [0, 0, 1]; }'), "-o", tmp_path / "out")
        == 0
    )
    assert "placeholder" in caplog.text
    assert simulate(tmp_path / "out/s.toml", 1, 'motor."a b".command=0.3')["joint.a b.position"] == pytest.approx(
        0.3, abs=0.01
    )


def test_gazebo_sensors_keep_their_own_rates(tmp_path):
    sensors = [("imu", "fast", 400), ("imu", "slow", 100), ("force_torque", "wrist", 200)]
    blocks = [
        f'<gazebo reference="{"b" if kind == "imu" else "j"}"><sensor name="{name}" type="{kind}">'
        f"<update_rate>{rate}</update_rate><imu><noise><rate><stddev>1</stddev></rate></noise></imu></sensor></gazebo>"
        for kind, name, rate in sensors
    ]
    assert init(write(tmp_path / "r.urdf", hinge("", MASS, *blocks))) == 0
    sim, seen = rtsim.Simulator(rtsim.load_rig(tmp_path / "r.toml")), []
    for sample in range(40):
        sim.advance_to(sample * 0.0025)
        seen.append((sim["imu.fast.gyro"][0], sim["imu.slow.gyro"][0]))
    assert [len(set(values)) for values in zip(*seen, strict=True)] == [40, 10]
    assert np.linalg.norm(sim["force.wrist.force"]) == pytest.approx(2 * 9.81)


def test_a_published_legged_robot_stands(tmp_path):
    assert init(EXAMPLE_ROBOTS / "solo_description/robots/solo12.urdf", "--base", "floating", "-o", tmp_path) == 0
    sim = simulate(tmp_path / "solo12.toml", 3)
    assert sim["joint.base.position"][2] > 0.3
    assert sim["joint.base.position"][6] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", ["urdf/mimic", "urdf/impossible_inertia", "jiminy/double_pendulum"])
def test_the_samples_run_and_stay_still(tmp_path, shared, name):
    for file in (shared / "samples").glob(f"{name}*"):
        shutil.copy(file, tmp_path)
    (urdf,) = tmp_path.glob("*.urdf")
    assert init(urdf) == 0
    assert np.abs(simulate(urdf.with_suffix(".toml"), 0.5)["plant.v"]).max() < 0.1


def test_a_floating_robot_rests_on_any_link_even_one_whose_mesh_is_missing(tmp_path, caplog):
    def solid(shape):
        return f"{MASS}<collision><geometry>{shape}</geometry></collision>"

    links = link("a", solid('<box size="1 1 0.2"/>')), link("b", solid('<mesh filename="package://gone/m.stl"/>'))
    passive = joint("j", "a", "b", '<origin xyz="0 0 1"/><limit effort="0"/>')
    assert init(write(tmp_path / "r.urdf", robot(*links, passive)), "--base", "floating") == 0
    assert 'no effort limit for "j"' in caplog.text
    assert simulate(tmp_path / "r.toml", 1)["joint.base.position"][2] == pytest.approx(0.1, abs=0.005)


def test_a_published_arm_that_starts_on_its_end_stops_stays_there(tmp_path):
    init(EXAMPLE_ROBOTS / "kinova_description/robots/kinova.urdf", "-o", tmp_path)
    sim = rtsim.Simulator(rtsim.load_rig(tmp_path / "kinova.toml"))
    start = sim["plant.q"]
    assert sim.advance_to(1.0, "plant.q")["plant.q"] == pytest.approx(np.tile(start, (1000, 1)), abs=0.05)


def test_a_rig_that_cannot_run_yet_is_kept_and_not_called_ready(tmp_path, capsys, caplog):
    foot = '<collision><geometry><mesh filename="absent.stl"/></geometry></collision>'
    write(tmp_path / "box_hardware.toml", '[Global]\ncollisionBodyNames = ["a"]\n')
    assert init(write(tmp_path / "box.urdf", robot(link("a", MASS + foot))), "--base", "floating") == 1
    assert "does not run yet" in capsys.readouterr().out and "absent.stl" in caplog.messages[-1]
    assert (tmp_path / "box.toml").exists()


def test_an_arm_whose_efforts_are_all_zero_holds_its_pose_but_a_passive_joint_stays_passive(tmp_path, caplog):
    assert init(write(tmp_path / "arm.urdf", ARM.replace('effort="50"', 'effort="0"'))) == 0
    assert 'the file gives no effort limit for "j"' in caplog.text
    assert simulate(tmp_path / "arm.toml", 1)["joint.j.position"] == pytest.approx(0.5, abs=0.01)
    joints = joint("cart", "a", "b", '<limit effort="9"/>'), joint("pole", "b", "c", '<limit effort="0"/>')
    assert init(write(tmp_path / "cart.urdf", robot(*(link(name, MASS) for name in "abc"), *joints))) == 0
    assert 'no motor drives "pole"' in caplog.text


@pytest.mark.parametrize(
    ("effort", "lower", "side", "falls"), [(1, -2, 1, 1), (50, -2, 1, 0), (1, 0, 1, 0), (1, 0, -1, 1)]
)
def test_a_motor_that_cannot_hold_its_joint_is_named(tmp_path, caplog, effort, lower, side, falls):
    limit = f'<limit lower="{lower}" upper="2" effort="{effort}"/>'
    arm = hinge(limit, MASS.replace("<mass", f'<origin xyz="0 {0.3 * side} 0"/><mass'))
    assert init(write(tmp_path / "arm.urdf", arm)) == 0
    assert ('"j" will fall: gravity takes' in caplog.text) == falls
    assert (abs(simulate(tmp_path / "arm.toml", 1)["joint.j.position"]) > 0.1) == falls
