import rtsim
from rtsim.service.control.catalogue import describe_parameters
from tests.formats.robots import MASS, hinge, write


def test_a_parameter_has_the_unit_that_the_rig_gives_it(tmp_path):
    def pid(measured):
        return {"type": "PID", "kp": 1, "inputs": {"measured": measured, "target": "model.wave.output"}}

    rig = rtsim.load_rig(
        {
            "plant": {"description": str(write(tmp_path / "arm.urdf", hinge('<limit lower="-1" upper="1"/>', MASS)))},
            "motor": {"j": {"joint": "j", "effort_limit": 3, "command": "model.pid.output"}},
            "model": {
                "wave": {"type": "Sine", "amplitude": "8 deg", "frequency": 1},
                "pid": pid("joint.j.position"),
                "speed": pid("joint.j.velocity") | {"limit": "2 A"},
                "loose": pid("joint.j.position"),
            },
        }
    )
    units = {name: each["unit"] for name, each in describe_parameters(rig).items()}
    assert [units[f"model.pid.{gain}"] for gain in ("kp", "ki", "kd")] == ["N*m/rad", "N*m/rad/s", "N*m*s/rad"]
    assert (units["model.speed.kp"], units["model.speed.limit"], units["model.loose.kp"]) == ("A/(rad/s)", "A", "*")
    assert (units["model.wave.amplitude"], units["motor.j.effort_limit"]) == ("rad", "N*m")
    sim = rtsim.Simulator(rig)
    for name in ("model.pid.ki", "model.speed.kd"):  # what is shown can be typed back
        sim.set(name, f"2 {units[name]}")
