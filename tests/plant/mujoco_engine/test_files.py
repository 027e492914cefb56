"""MJCF on the MuJoCo engine, judged by MuJoCo's own Python package."""

import mujoco
import numpy as np
import pytest
from pytest import approx

import rtsim
from tests.plant.mujoco_engine.rigs import free, load, simulate

SCENE = """
<mujoco>
  <option timestep="{step}" integrator="{integrator}" gravity="0 0.3 -9" viscosity="0.01"/>
  <default><geom contype="1" friction="0.7"/><joint armature="0.01" damping="0.02"/></default>
  <worldbody>
    <geom type="plane" size="2 2 0.1"/>
    <site name="hook" pos="0 0 1.5"/>
    <body name="upper" pos="0 0 0.6">
      <joint name="shoulder" axis="0 1 0" ref="10" range="20 80" frictionloss="0.05"/>
      <joint name="swivel" axis="0 0 1" pos="0.02 0 0"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <body name="hand" pos="0.3 0 0">
        <joint name="wrist" type="ball"/>
        <geom type="ellipsoid" pos="0.1 0 0" size="0.1 0.03 0.04"/>
        <site name="palm" pos="0.1 0 0"/>
      </body>
    </body>
    <body name="box" pos="0.4 0 0.2" euler="20 30 0">
      <freejoint name="box"/>
      <geom type="box" size="0.05 0.06 0.07"/>
    </body>
  </worldbody>
  <tendon><spatial stiffness="3" springlength="0.5"><site site="hook"/><site site="palm"/></spatial></tendon>
  <actuator>
    <general name="servo" joint="shoulder" gainprm="20" biastype="affine" biasprm="0 -20 -1" dyntype="filter"
             dynprm="0.05"/>
    <motor name="spin" joint="swivel" gear="2"/>
  </actuator>
  <sensor>
    <accelerometer name="accel" site="palm"/>
    <framequat name="attitude" objtype="site" objname="palm"/>
    <force name="load" site="palm"/>
  </sensor>
  <keyframe>
    <key name="thrown" qpos="0.6 0.1 1 0 0 0 0.3 0 0.2 0.6 0 0.8 0" qvel="0 0 1 2 3 0.2 0.1 1 3 2 1" act="0.5"
         ctrl="0.9 0.05"/>
  </keyframe>
</mujoco>
"""
PLANT = '[plant]\ndescription = "scene.xml"\n'
USUAL = SCENE.format(step=0.001, integrator="implicitfast")


def by_mujoco(text, seconds, keyframe=False):
    model = mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    if keyframe:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
    return data


@pytest.mark.filterwarnings("ignore::rtsim.RigWarning")
@pytest.mark.parametrize(
    ("step", "integrator", "keyframe"), [(0.002, "Euler", True), (0.00025, "RK4", False), (1 / 240, "implicit", True)]
)
def test_a_file_with_nothing_added_gives_mujocos_own_trajectory_to_the_last_bit(tmp_path, step, integrator, keyframe):
    text = SCENE.format(step=step, integrator=integrator)
    rig = load(tmp_path, PLANT + 'keyframe = "thrown"' * keyframe, None, scene_xml=text)
    assert ("uneven times" in str(rig.warnings)) == (step == 1 / 240)
    sim, data = rtsim.Simulator(rig), by_mujoco(text, 1, keyframe)
    sim.advance_to(1)
    box = data.joint("box")
    assert data.ncon and sim["joint.shoulder.position"] == data.qpos[0]
    assert sim["joint.wrist.position"].tolist() == np.roll(data.joint("wrist").qpos, -1).tolist()
    assert sim["joint.box.position"].tolist() == [*box.qpos[:3], *np.roll(box.qpos[3:], -1)]
    assert sim["sensor.accel.value"].tolist() == data.sensor("accel").data.tolist()
    assert sim["sensor.attitude.value"].tolist() == np.roll(data.sensor("attitude").data, -1).tolist()
    assert sim["actuator.servo.force"] == data.actuator_force[0]


def test_the_rig_adds_to_a_file_as_if_it_were_written_there(tmp_path):
    text = f"""{PLANT}keyframe = "thrown"
    [motor.spin]
    joint = "swivel"
    command = 0.3
    armature = 0.05
    [actuator.servo]
    command = 0.4
    [joint.shoulder]
    damping = 0.5
    limits = [0.55, 1]
    [body.tool]
    parent = "palm"
    mass = 0.2
    inertia = 1e-3
    [model.wind]
    type = "Constant"
    value = [1, 2, 0]
    outputs = {{ output = "frame.tool.force" }}
    """
    tool = '<body name="tool" pos="0.1 0 0"><inertial pos="0 0 0" mass="0.2" diaginertia="1e-3 1e-3 1e-3"/></body>'
    written = USUAL.replace('<site name="palm"', f'{tool}<site name="palm"').replace(
        '"swivel" axis', '"swivel" armature="0.06" axis'
    )
    written = written.replace('range="20 80"', f'damping="0.5" range="{np.degrees(0.55)} {np.degrees(1)}"')
    model = mujoco.MjModel.from_xml_string(written)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.ctrl, data.qfrc_applied[1], data.body("tool").xfrc_applied[:2] = (0.4, 0), 0.3, (1, 2)
    mujoco.mj_step(model, data, 500)
    sim = simulate(tmp_path, text, scene_xml=USUAL)
    sim.advance_to(0.5)
    assert [sim["joint.shoulder.position"], sim["joint.swivel.position"]] == approx(data.qpos[:2], abs=1e-6)
    assert sim["sensor.load.value"] == approx(data.sensor("load").data, abs=1e-5)


def test_a_file_can_be_mounted_twice_beside_the_rigs_own_bodies(tmp_path):
    upright = USUAL.replace("0 0.3 -9", "0 0 -9")
    text = f"""{PLANT}keyframe = "thrown"
    position = [5, 0, 1]
    orientation = {{ rpy = [0, 0, 1] }}
    [robot.other]
    description = "bare.xml"
    keyframe = "thrown"
    position = [-5, 0, 1]
    {free("crate", (0, 0, 1.06))}"""
    sim = simulate(
        tmp_path, text, None, scene_xml=upright, bare_xml=upright.replace('<geom type="plane" size="2 2 0.1"/>', "")
    )
    sim.advance_to(0.5)
    data = by_mujoco(upright, 0.5, keyframe=True)
    assert sim["joint.other_shoulder.position"] == approx(data.qpos[0], abs=1e-6)
    assert sim["joint.other_box.position"][:3] == approx(data.joint("box").qpos[:3], abs=1e-6)
    assert sim["joint.box.position"][:3] == approx(data.joint("box").qpos[:3], abs=0.01)  # its friction cone has turned
    assert sim["contact.crate.force"] == approx([0, 0, 9], abs=1e-3)


@pytest.mark.filterwarnings("ignore::rtsim.RigWarning")
def test_a_step_that_loses_commands_draws_a_warning_whose_way_out_works(tmp_path):
    text, slow = (
        f'{PLANT}keyframe = "thrown"\n[motor.m]\njoint = "swivel"\ncommand = 0.1',
        SCENE.format(step=0.002, integrator="implicitfast"),
    )
    (warning,) = load(tmp_path, text, scene_xml=slow).warnings
    assert "takes only some of the commands; give executive.substeps = 1" in warning.message
    rig = load(tmp_path, text, overrides=["executive.substeps=1"])
    sim = rtsim.Simulator(rig)
    sim.advance_to(0.1)
    assert not rig.warnings and sim["joint.shoulder.position"] == approx(by_mujoco(USUAL, 0.1, True).qpos[0], abs=1e-12)


@pytest.mark.parametrize(
    ("memory", "floor", "message"),
    [
        ("10K", 'type="plane" size="9 9 1"', "Too many contacts"),
        ("40K", 'type="plane" size="9 9 1"', "Insufficient arena memory for the number of constraints"),
        ("10K", 'type="cylinder" size="20 1" pos="0 0 -1"', "mj_stackAlloc: out of memory"),
    ],
)
def test_a_full_buffer_or_an_error_in_the_library_is_a_fault(tmp_path, capfd, memory, floor, message):
    boxes = "".join(f'<body pos="{i} 0 0.2"><freejoint/><geom type="box" size=".1 .1 .1"/></body>' for i in range(8))
    text = f'<mujoco><size memory="{memory}"/><worldbody><geom {floor}/>{boxes}</worldbody></mujoco>'
    sim = simulate(tmp_path, PLANT, scene_xml=text)
    for _ in range(2):  # the library must go on reporting
        sim.reset()
        with pytest.raises(rtsim.SimulationFault, match=f"MuJoCo stopped: .*{message}"):
            sim.advance_to(1)
        assert sim.time < 0.15
        assert sim["joint.body1.position"][2] == approx(0.2 - 9.81 * sim.time**2 / 2, abs=0.005)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[body.hand]\nposition = [1, 0, 0]", "body.hand.position: changing the position of a body from MJCF cannot"),
        ('[joint.swivel]\ntype = "prismatic"', "joint.swivel.type: .*make the change in scene.xml"),
    ],
)
def test_a_change_to_a_files_tree_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(rtsim.ConfigError, match=message):
        load(tmp_path, PLANT + text, scene_xml=USUAL)


def test_what_a_files_flags_would_silently_turn_off_is_refused(tmp_path):
    text = USUAL.replace('viscosity="0.01"/>', '><flag equality="disable"/></option>')
    with pytest.raises(rtsim.ConfigError, match="equality that the rig adds, where the file's <flag> disables"):
        load(tmp_path, PLANT + '[joint.swivel]\nmimic = { joint = "shoulder" }', scene_xml=text)


@pytest.mark.parametrize("height", [0, 2])
def test_a_mocap_body_stands_where_the_keyframe_puts_it(tmp_path, height):
    text = """<mujoco><worldbody><body name="shelf" mocap="true"><geom type="box" size="1 1 0.1"/></body></worldbody>
      <keyframe><key name="raised" mpos="0 0 1"/></keyframe></mujoco>"""
    mounted = f"position = [0, 0, {height}]" if height else ""
    rig = f'{PLANT}keyframe = "raised"\nsignals = ["frame.shelf.position"]\n{mounted}\n'
    sim = simulate(tmp_path, rig + free("box", (0, 0, height + 1.16)), scene_xml=text)
    sim.advance_to(0.5)
    assert (sim["frame.shelf.position"][2], sim["joint.box.position"][2]) == approx(
        (height + 1, height + 1.15), abs=1e-3
    )


TURRET = """<mujoco><worldbody><body name="base"><geom type="box" size="0.1 0.1 0.1"/>
  <body name="top" pos="0 0 0.195"><joint name="pan"/><geom type="box" size="0.1 0.1 0.1"/></body>
</body></worldbody>{more}</mujoco>"""


@pytest.mark.filterwarnings("ignore::rtsim.RigWarning")
@pytest.mark.parametrize(
    ("more", "rig", "jams"),
    [
        ("", "", True),
        ('<contact><exclude body1="top" body2="base"/></contact>', "", False),
        ("", "contact = false", False),
    ],
)
def test_a_link_that_its_fixed_base_jams_is_named(tmp_path, more, rig, jams):
    text = f'{rig}\nplant.description = "turret.xml"\nmotor.pan = {{ joint = "pan", command = 1 }}'
    rig = load(tmp_path, text, turret_xml=TURRET.format(more=more))
    assert any('"top" starts 5 mm inside "base"' in each.message for each in rig.warnings) == jams
    sim = rtsim.Simulator(rig)
    sim.advance_to(0.5)
    assert (sim["joint.pan.position"] < 0.1) == jams
