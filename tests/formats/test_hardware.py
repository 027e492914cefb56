import tomllib

import pytest

from rtsim.formats import read_description
from rtsim.formats.default_hardware import default_hardware
from rtsim.formats.hardware import read_hardware
from rtsim.params.errors import ConfigError
from tests.formats.robots import MASS, hinge, joint, link, read, write

LIMITS = '<limit lower="-1" upper="1" effort="30" velocity="4"/><dynamics damping="0.5" friction="0.25"/>'
MOTOR = '[Motor.SimpleMotor.m]\njoint_name = "j"\nmechanicalReduction = 10\n'
BALL = '<collision><geometry><sphere radius="1"/></geometry></collision>'


def hardware(folder, text, urdf=None):
    description = read(folder, urdf or hinge(LIMITS))
    return read_hardware(write(description.hardware_path, text), description)


def test_motor_side_limits_become_joint_side_ones(tmp_path):
    options = """armature = 0.01\neffortLimitFromUrdf = false\neffortLimit = 2\nenableVelocityLimit = true
    velocityLimitFromUrdf = false\nvelocityLimit = 100\nvelocityEffortInvSlope = 5"""
    read_back = hardware(tmp_path, MOTOR + options)
    expected = {"reduction": 10, "armature": 0.01, "effort_limit": 20, "speed_limit": 10, "speed_limit_band": 1}
    assert read_back.tables["motor"]["m"].to_dict() == {"joint": "j", **expected}
    assert read_back.tables["motor"]["m"].place("effort_limit").line == 1
    assert not read_back.warnings


def test_enabled_friction_changes_sign_and_replaces_the_urdfs(tmp_path):
    options = "enableFriction = true\nfrictionViscousPositive = -1\nfrictionDryNegative = -2\nfrictionDrySlope = 3"
    tables = hardware(tmp_path, MOTOR + options).tables.to_dict()
    keys = ("effort_limit", "viscous_friction", "viscous_friction_reverse", "dry_friction", "dry_friction_reverse")
    assert [tables["motor"]["m"][key] for key in keys] == [30, 1, 0, 0, 2]
    assert tables["joint"] == {"j": {"damping": 0, "friction": 0}}


@pytest.mark.parametrize(
    "setting",
    [
        "frictionViscousPositive = -1",
        "frictionDryPositive = -1\nenableFriction = true",
        "effortLimit = 1",
        "velocityLimit = 1",
        "enableVelocityLimit = true",
        "backlash = 0.1",
        "enableArmature = false",
        "armatur = 1",
    ],
)
def test_a_setting_with_no_effect_has_none_and_draws_a_warning(tmp_path, setting):
    read_back = hardware(tmp_path, MOTOR + setting)
    assert {key for key, value in read_back.tables["motor"]["m"].items() if value} == {
        "joint",
        "reduction",
        "effort_limit",
    }
    assert [(warning.place.line, "no effect" in warning.message) for warning in read_back.warnings] == [(4, True)]


def test_sensors_take_their_fields_in_jiminys_order(tmp_path):
    text = """[Global]\ncontrollerUpdatePeriod = 0.004\nowner = "lab"\n[Notes]\nx = 1
    [Sensor.ImuSensor.s]\nframe_name = "new"\nbody_name = "b"\nframe_pose = [1, 2, 3, 0, 0, 0.5]
    bias = [1, 2, 3, 4, 5, 6, 7, 8, 9]\ndelay = 0.01\ndelayInterpolationOrder = 0
    [Sensor.EncoderSensor.s]\nmotor_name = "m"\nnoiseStd = [0.1, 0.2]\n"""
    read_back = hardware(tmp_path, text + MOTOR)
    imu, encoder = (read_back.tables[kind]["s"] for kind in ("imu", "encoder"))
    assert [imu[key] for key in ("misalignment", "gyro_bias", "accel_bias")] == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert (imu["frame"], imu["rate"], imu["delay"], imu["delay_interpolation"]) == ("new", 250, 0.01, "hold")
    assert [encoder[key] for key in ("side", "reduction", "position_noise", "velocity_noise")] == [
        "motor",
        10,
        0.1,
        0.2,
    ]
    (frame,) = read_back.frames
    assert (frame.parent, *frame.pose.translation, frame.pose.rpy[2]) == ("b", 1, 2, 3, pytest.approx(0.5))
    assert read_back.extra == {"owner": "lab", "Notes": {"x": 1}}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('[Sensor.EncoderSensor.s]\njoint_name = "k"', 2, 'no joint "k"'),
        ('[Sensor.EffortSensor.s]\nmotor_name = "m"', 2, 'no motor "m"'),
        (MOTOR.replace('"j"', '"k"') + '[Sensor.EffortSensor.s]\nmotor_name = "m"', 5, "correct its joint_name"),
        ("[Sensor.EncoderSensor.s]", 1, "one of joint_name and motor_name"),
        ("[Sensor.IMUSensor.s]", 1, "ImuSensor"),
        ('[Sensor.ImuSensor.s]\nframe_name = "z"', 2, 'no link or frame "z"'),
        ('[Sensor.ImuSensor.s]\nframe_name = "a"\nframe_pose = [0, 0, 0, 0, 0, 0]', 3, "exists"),
        ('[Sensor.ImuSensor.s]\nframe_name = "a"\nbias = [0, 0, 0, 0, 0, 0]', 3, "3 for misalignment"),
        ('[Motor.SimpleMotor]\njoint_name = "j"', 2, "expected a table"),
        (MOTOR + "frictionViscousPositive = 1", 4, "frictionViscousPositive"),
        ('[Global]\ncollisionBodyNames = ["z"]', 2, 'no link or frame "z"'),
    ],
)
def test_bad_files_are_refused_with_the_cause_and_the_line(tmp_path, text, line, cause):
    with pytest.raises(ConfigError, match=rf"r_hardware\.toml: line {line}: .*{cause}"):
        hardware(tmp_path, text)


def test_a_motor_on_an_unknown_joint_is_left_out(tmp_path):
    read_back = hardware(tmp_path, MOTOR.replace('"j"', '"k"'))
    assert not read_back.tables
    assert "left out" in read_back.warnings[0].message


def test_the_sample_ant(shared):
    description = read_description(shared / "samples/jiminy/ant.urdf")
    read_back = read_hardware(description.hardware_path, description)
    assert [motor["reduction"] for motor in read_back.tables["motor"].values()] == [150] * 8
    assert [encoder["side"] for encoder in read_back.tables["encoder"].values()] == ["motor"] * 8
    assert sum("without enableFriction" in warning.message for warning in read_back.warnings) == 1


def generated(folder, urdf):
    text = default_hardware(read(folder, urdf))
    assert not hardware(folder, text, urdf).warnings
    return tomllib.loads(text)


def test_a_plain_urdf_gets_motors_encoders_an_imu_and_feet(tmp_path):
    more = (
        link("c", BALL),
        joint("k", "b", "c", '<limit effort="0"/>'),
        link("tip", ""),
        joint("t", "c", "tip", kind="fixed"),
    )
    tables = generated(tmp_path, hinge(LIMITS, MASS, *more))
    assert {kind: list(sensors) for kind, sensors in tables["Sensor"].items()} == {
        "ImuSensor": ["a"],
        "EncoderSensor": ["j", "k"],
        "EffortSensor": ["j"],
        "ForceSensor": ["c"],
    }
    motor = tables["Motor"]["SimpleMotor"]["j"]
    assert (motor["frictionViscousNegative"], motor["frictionDryPositive"], motor["frictionDrySlope"]) == (
        -0.5,
        -0.25,
        20,
    )
    assert (tables["Global"]["collisionBodyNames"], tables["Global"]["sensorsUpdatePeriod"]) == (["c"], 0.001)


def test_transmissions_and_gazebo_blocks_decide_when_there_are_any(tmp_path):
    more = """<transmission name="t"><type>transmission_interface/SimpleTransmission</type><joint name="j"/>
    <actuator name='a "drive"'/><mechanicalReduction>50</mechanicalReduction><motorInertia>1e-4</motorInertia>
    </transmission>
    <gazebo reference="b"><kp>1e6</kp><sensor name="nav" type="imu"><update_rate>400</update_rate>
    <pose>0 0 1 0 0 0</pose>
    <imu><angular_velocity><y><noise><stddev>0.1</stddev></noise></y></angular_velocity></imu></sensor>
    <sensor name="eye" type="camera"><update_rate>5000</update_rate></sensor></gazebo>"""
    tables = generated(tmp_path, hinge("", MASS, link("c"), joint("k", "b", "c"), more))
    assert tables["Motor"]["SimpleMotor"] == {
        'a "drive"': {"joint_name": "j", "mechanicalReduction": 50, "armature": 1e-4}
    }
    (imu,) = tables["Sensor"]["ImuSensor"].values()
    assert (imu["body_name"], imu["frame_pose"], imu["noiseStd"]) == ("b", [0, 0, 1, 0, 0, 0], [0, 0.1, 0, 0, 0, 0])
    assert (tables["Global"]["collisionBodyNames"], tables["Global"]["sensorsUpdatePeriod"]) == (["b"], 0.0025)
