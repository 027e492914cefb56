"""`rtsim init` on an MJCF file."""

import pytest

import rtsim
from tests.formats.test_init import ARM as URDF_ARM
from tests.formats.test_init import init

ARM = """<mujoco>
  <option integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" armature="0.05"/><geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0" contype="0"/>
  </default>
  <worldbody>
    <body pos="0 0 1"><joint name="shoulder" range="-90 -30"/><geom/>
      <body pos="0.2 0 0"><joint name="elbow"/><geom/>
        <body pos="0.2 0 0"><joint name="left" type="slide"/><geom/></body>
        <body pos="0.2 0 0"><joint name="right" type="slide"/><geom/></body>
      </body>
    </body>
    <body><joint name="vane" axis="0 0 1"/><geom/></body>
  </worldbody>
  <tendon><fixed name="jaws"><joint joint="left" coef="0.5"/><joint joint="right" coef="0.5"/></fixed></tendon>
  <equality><joint joint1="left" joint2="right"/></equality>
  <actuator>
    <general name="grip" tendon="jaws" gainprm="0.02" biastype="affine" biasprm="0 -100 -10" ctrlrange="0 255"/>
    <motor name="lift" joint="shoulder" gear="10" ctrlrange="-2 2"/>
    <position name="bend" joint="elbow" kp="200" kv="5" gear="2"/>
  </actuator>
  <sensor><jointpos name="angle" joint="elbow"/></sensor>
  <keyframe><key name="flat"/><key name="home" qpos="-0.7 1.1 0.04 0.04 0"/></keyframe>
</mujoco>"""


@pytest.mark.parametrize("engine", ["mujoco", "traced"])
def test_the_rig_holds_a_keyframe_that_gives_no_controls(tmp_path, caplog, engine):
    (tmp_path / "arm.xml").write_text(ARM)
    assert init(tmp_path / "arm.xml") == 0 and 'no servo holds "vane";' in caplog.text
    assert "timestep" not in caplog.text  # the rig's own substeps count
    rig = rtsim.load_rig(tmp_path / "arm.toml", [f'plant.engine="{engine}"'])
    assert rig.document["motor"]["lift"]["effort_limit"] == 20
    sim = rtsim.Simulator(rig)
    sim.advance_to(1)
    held = [sim[f"joint.{name}.position"] for name in ("shoulder", "elbow", "left", "right")]
    assert held == pytest.approx([-0.7, 1.1, 0.04, 0.04], abs=3e-3) and sim["actuator.grip.command"] == 200
    sim.set("actuator.bend.command", 1.0)
    sim.advance_to(2)
    assert sim["sensor.angle.value"] == pytest.approx(0.5, abs=3e-3)


def test_a_keyframe_can_be_chosen_and_a_file_with_no_actuators_gets_motors(tmp_path, capsys):
    (tmp_path / "arm.xml").write_text(ARM[: ARM.index("<actuator>")] + ARM[ARM.index("<sensor>") :])
    assert init(tmp_path / "arm.xml", "--keyframe", "flatt") != 0 and 'did you mean "flat"' in capsys.readouterr().err
    assert init(tmp_path / "arm.xml", "--keyframe", "flat") == 0
    text = (tmp_path / "arm.toml").read_text()
    assert 'keyframe = "flat"' in text and text.count("command = 0.0") == 3 and "[motor.left]" not in text
    assert "[joint.shoulder]\nposition = -0.5235" in text, "it should start inside its range"


def test_the_hardware_file_of_a_urdf_of_the_same_name_is_left_to_it(tmp_path):
    (tmp_path / "arm.urdf").write_text(URDF_ARM)
    (tmp_path / "arm.xml").write_text(ARM)
    assert init(tmp_path / "arm.urdf") == 0 and init(tmp_path / "arm.xml", "-o", tmp_path / "mjcf") == 0


def test_bridging_an_encoder_that_the_rig_lacks_says_to_add_it(tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    assert init(tmp_path / "arm.xml") == 0
    drive = 'device.d={ driver = "odrive", role = "host", port = "p", bridge = ["motor.lift", "encoder.lift"] }'
    with pytest.raises(rtsim.ConfigError, match=r"add the table \[encoder.lift\]$"):
        rtsim.load_rig(tmp_path / "arm.toml", [drive])
