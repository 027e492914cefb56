"""`zero`, judged at the far end of the wire, where the shaft's angle is known."""

import contextlib
import itertools
import math

import pytest

from rtsim import load_rig, read_log
from rtsim.rig.tuned_file import tuned_file
from tests.promises import bench as benches
from tests.promises.rigs import Rig, rig_text
from tests.service.replays import again

SERVO = Rig(
    driver="odrive",
    wire="pty",
    mode="position",
    safe_action="coast",
    reduction=2,
    direction=-1,
    offset=0.3,
    wrap="none",
    timeout=0.1,
    lockstep=False,
    limits={"limits.position": (-0.5, 0.5), "limits.effort": 1.0},
    arm_tolerance=None,
    trip=None,
    source="constant",
    source_lockstep=False,
)
POSITION = "encoder.a.position"
HOMING = "[motor.a.homing]\neffort_limit = 0.2\nspeed_limit = 2\n"
SEARCH = HOMING + "velocity = -0.5\nposition = -0.6\n"


class Unjudged:
    """In place of the search's monitor, which knows nothing of homing."""

    def __getattr__(self, name):
        return self

    def __call__(self, *arguments):
        return False

    __ior__ = __ror__ = __call__


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Starts a rig with more text in its file. Its board's shaft is at `joint`, and `got` has the board's commands."""
    with contextlib.ExitStack() as stack:

        def started(joint, more="", rig=SERVO, edit=lambda text: text):
            log = f'[log]\ndirectory = "{tmp_path}"'

            def text(*arguments):
                return edit(rig_text(*arguments).replace("[log]\nenabled = false", log) + more)

            monkeypatch.setattr(benches, "rig_text", text)
            monkeypatch.setattr(benches, "Monitor", lambda *_: Unjudged())
            bench = stack.enter_context(benches.Bench(rig))
            bench.got = []
            bench.board.on_command = bench.got.append
            bench.move(joint, 0.0)
            bench.wait(0.05)
            return bench

        yield started


def read(bench, name=POSITION):
    bench.wait(0.01)
    return bench._ask("get", names=[name])["values"][name]


def goals(bench):
    return [bench.rig.joint(command.value) for command in bench.got if command.kind == "position"]


def follow(bench, seconds, stop=-math.inf):
    """The shaft goes to each goal, as far as a stop lets it."""
    for _ in range(round(seconds / 0.008)):
        bench.wait(0.008)
        if bench.board.command.kind == "position":
            bench.move(max(bench.rig.joint(bench.board.command.value), stop), 0.0)


def replays(bench):
    log = bench._ask("flush")["log"]
    return again([log]).agrees, [event.text for event in read_log(log).events]


def test_a_zeroed_servo_arms_where_it_stands_and_the_run_replays_and_is_saved(start, tmp_path):
    bench = start(2.0)
    assert "outside its limits" in bench._ask("arm")["error"]
    assert bench._ask("zero", encoder="encoder.a", to="10 deg")["was"] == pytest.approx(2.0, abs=1e-5)
    assert read(bench) == pytest.approx(math.radians(10), abs=1e-9)
    bench._ask("set", values={"model.source.value": math.radians(10)})
    assert bench._ask("arm")["ok"]
    bench.wait(0.05)
    assert goals(bench) and goals(bench) == pytest.approx([2.0] * len(goals(bench)), abs=1e-5)
    assert "disarm it first" in bench._ask("zero", encoder="a")["error"]

    # The position limits count from the new zero.
    bench._ask("set", values={"model.source.value": 3})
    bench.wait(0.05)
    assert goals(bench)[-1] == pytest.approx(2.0 - math.radians(10) + 0.5, abs=1e-5)

    identical, events = replays(bench)
    assert identical and any(text.startswith("zero encoder.a to 0.174532925 rad, where it read") for text in events)
    assert "encoder.a.offset=" in bench.daemon.session.tuning.describe_loss()
    assert saved_offset(bench, tmp_path) == pytest.approx(SERVO.shaft(2.0 - math.radians(10)), abs=1e-5)
    assert bench.daemon.session.tuning.describe_loss() is None


def saved_offset(bench, folder):
    bench.daemon.send("save", path=str(folder / "saved.toml"))
    bench.daemon.serve()
    bench.daemon.session.tuning.answer(wait=True)
    return load_rig(folder / "saved.toml", ["encoder.a.absolute=true"]).assembly.parts["encoder.a"].model.offset


def test_a_real_servo_homes_under_its_tight_limit_and_does_not_jump_at_the_new_zero(start, tmp_path):
    bench = start(2.0, SEARCH, edit=lambda text: text.replace("value = 0.0", "value = -0.3"))
    assert bench._ask("arm")["ok"]
    follow(bench, 0.3, stop=1.8)
    assert bench.board.most_torque == pytest.approx(0.2 / 2)
    follow(bench, 2.0, stop=1.8)
    assert read(bench, "motor.a.homed") == 1 and bench.daemon.session.fault is None
    assert bench.board.most_torque == pytest.approx(1.0 / 2)
    sent = goals(bench)
    assert max(abs(b - a) for a, b in itertools.pairwise(sent)) < 0.005
    assert min(sent) == pytest.approx(1.8 - 0.15, abs=1e-3) and sent[-1] == pytest.approx(1.8 + 0.3, abs=1e-4)
    identical, events = replays(bench)
    assert identical and sum("motor.a.homing" in text for text in events) >= 3
    assert saved_offset(bench, tmp_path) == pytest.approx(SERVO.shaft(1.8 + 0.6), abs=1e-4)

    # A drive that has restarted may have lost its count.
    bench.reboot(0.2)
    bench.wait(2.0)
    assert read(bench, "motor.a.homed") == 0


def test_a_real_servo_backs_off_its_switch_and_is_zeroed_at_the_edge(start):
    switch = 'switch = "model.open.output"\nswitch_level = "low"\n[model.open]\ntype = "Constant"\nvalue = 0\n'
    bench = start(1.78, SEARCH + switch, edit=lambda text: text.replace("value = 0.0", "value = -0.3"))
    assert bench._ask("arm")["ok"]
    was_open = False
    for _ in range(250):  # The switch is pressed below 1.8 rad.
        follow(bench, 0.008)
        if (is_open := bench.rig.joint(bench.board.position) > 1.8) != was_open:
            assert bench._ask("set", values={"model.open.value": float(is_open)})["ok"]
            was_open = is_open
    assert read(bench, "motor.a.homed") == 1 and bench.daemon.session.fault is None
    sent = goals(bench)
    assert max(abs(b - a) for a, b in itertools.pairwise(sent)) < 0.005
    assert min(sent[sent.index(next(goal for goal in sent if goal > 1.85)) :]) == pytest.approx(1.8, abs=0.015)
    assert sent[-1] == pytest.approx(1.8 + 0.3, abs=0.015)
    assert replays(bench)[0]


@pytest.mark.parametrize("loses_power", [False, True])
def test_a_drive_that_was_silent_during_a_pause_may_have_lost_its_count(start, loses_power):
    bench = start(2.0, HOMING)
    assert bench._ask("zero", encoder="encoder.a")["ok"] and read(bench, "motor.a.homed") == 1
    bench._ask("pause")
    if loses_power:
        bench.reboot(0.2)
    bench.wait(0.6)
    bench._ask("start")
    assert read(bench, "motor.a.homed") == (not loses_power)
    assert replays(bench)[0]


LOST = "encoder.a may have lost its zero"


def encoder_with(keys):
    return lambda text: text.replace("[encoder.a]", f"[encoder.a]\n{keys}")


@pytest.mark.parametrize("paused", [False, True])
def test_with_no_homing_a_zero_is_not_trusted_after_a_restart_until_it_is_set_again(start, paused):
    bench = start(0.0)

    def restart():
        bench._ask("pause" if paused else "disarm")
        bench.reboot(0.2)
        bench.wait(2.0)
        bench._ask("start")
        bench.wait(0.01)

    restart()
    assert bench._ask("arm")["ok"] and bench._ask("disarm")["ok"]  # no zero has been set
    assert bench._ask("zero", encoder="a", to=read(bench))["ok"]  # one that moves nothing counts too
    restart()
    bench.got.clear()
    assert LOST in bench._ask("arm")["error"] and not goals(bench)
    bench._ask("reset")
    assert LOST in bench._ask("arm")["error"]
    restart()
    assert bench._ask("zero", encoder="a")["ok"]
    assert bench._ask("arm").get("error") is None
    bench.wait(0.05)
    assert goals(bench) and bench.daemon.session.fault is None and replays(bench)[0]


def test_a_zero_that_is_set_in_the_same_pause_as_a_restart_replays(start):
    bench = start(0.0)
    assert bench._ask("zero", encoder="a")["ok"] and bench._ask("pause")["ok"]
    bench.reboot(0.2)
    bench.wait(2.0)
    assert bench._ask("zero", encoder="a")["ok"] and bench._ask("start")["ok"]
    bench.wait(0.01)
    assert bench._ask("arm")["ok"]
    bench.wait(0.05)
    assert goals(bench) and replays(bench)[0]


@pytest.mark.parametrize("is_zeroed", [False, True])
def test_a_restart_that_is_too_quick_for_the_timeout_trips_on_the_zero_if_one_was_set(start, is_zeroed):
    bench = start(0.0, rig=Rig(**vars(SERVO) | {"driver": "dynamixel", "limits": {}}))
    assert (not is_zeroed or bench._ask("zero", encoder="a")["ok"]) and bench._ask("arm")["ok"]
    bench.wait(0.3)
    assert goals(bench) and bench.daemon.session.fault is None
    bench.reboot(0.02)
    bench.wait(0.3)
    assert (LOST in (bench.daemon.session.fault or "")) == is_zeroed
    if is_zeroed:
        bench.got.clear()
        assert bench._ask("reset")["ok"] and LOST in bench._ask("arm")["error"]
        bench.wait(0.05)
        assert not goals(bench) and bench.board.command.kind == "coast"


def driven_with_a_zero(start, driver, mode, **fields):
    plain = {"driver": driver, "mode": mode, "limits": {}, "offset": 0.0, "reduction": 1}
    bench = start(0.8, rig=Rig(**vars(SERVO) | plain | fields))
    assert bench._ask("zero", encoder="a")["ok"] and bench._ask("arm")["ok"]
    bench.wait(0.3)
    assert bench.daemon.session.fault is None
    return bench


@pytest.mark.parametrize(
    ("driver", "then"), [("odrive", 0.8), ("damiao", 0.8), ("vesc", 0.0), ("frames", 0.0), ("lines", 0.0)]
)
def test_a_quick_restart_shows_in_a_drive_that_is_off_or_a_count_that_jumps(start, driver, then):
    bench = driven_with_a_zero(start, driver, "effort")
    bench.reboot(0.02)
    bench.move(then, 0.0)
    bench.wait(0.3)
    assert bench.daemon.session.fault and bench._ask("reset")["ok"]
    bench.wait(0.3)
    assert LOST in bench._ask("arm").get("error", "")
    assert bench._ask("zero", encoder="a")["ok"] and replays(bench)[0]


def test_a_vesc_that_restarts_quickly_gets_its_limit_before_any_current(start):
    bench = driven_with_a_zero(start, "vesc", "velocity", limits={"current_limit": 2.0})
    limits = []
    bench.board.on_command = lambda command: limits.append(bench.board.most_current)
    for seconds, phase in itertools.product((0.02, 0.028), (0.0, 0.004)):
        bench.reboot(seconds)
        bench.wait(0.2 + phase)
    assert bench.daemon.session.fault is None and len(limits) > 50 and max(limits) == pytest.approx(2.0)


def test_a_hold_does_not_chase_a_count_that_has_jumped(start):
    bench = driven_with_a_zero(start, "odrive", "position", safe_action="hold")
    assert bench._ask("disarm")["ok"]
    bench.wait(0.2)
    assert goals(bench)[-1] == pytest.approx(0.8, abs=1e-4)
    bench.move(-1.5, 0.0)
    bench.wait(0.05)
    assert goals(bench)[-1] == pytest.approx(-1.5, abs=1e-4) and LOST in bench._ask("arm")["error"]


def test_a_zero_from_a_signal_is_not_trusted_after_a_restart(start):
    go = '[model.go]\ntype = "Constant"\nvalue = 0\n'
    bench = start(0.0, go, edit=encoder_with('zero_on = "model.go.output"'))
    for _ in range(2):
        for value in (0, 1):
            bench._ask("set", values={"model.go.value": value})
            bench.wait(0.01)
        assert bench._ask("arm")["ok"] and bench._ask("disarm")["ok"]
        bench.reboot(0.2)
        bench.wait(2.0)
        assert LOST in bench._ask("arm")["error"]
    assert replays(bench)[0]


@pytest.mark.parametrize("absolute", [False, True])
def test_a_saved_zero_is_doubted_unless_its_encoder_is_absolute(start, absolute):
    bench = start(0.0, edit=encoder_with(f"absolute = {str(absolute).lower()}"))
    assert bench._ask("arm")["ok"] and bench._ask("disarm")["ok"]
    if absolute:
        assert bench._ask("zero", encoder="a", to=0.01)["ok"]
    bench.reboot(0.2)
    bench.wait(2.0)
    assert (LOST in bench._ask("arm").get("error", "")) != absolute


def test_a_saved_zero_warns_when_it_is_saved_and_in_each_later_run(start, tmp_path):
    rig = start(2.0).daemon.session.rig
    saved = tuned_file(rig, None, {}, tmp_path, {"encoder.a": 2.0})
    assert "holds only until its device restarts" in saved.warnings[0]
    (tmp_path / "saved.toml").write_text(saved.text)
    with pytest.warns(UserWarning, match="not known to be absolute"):
        load_rig(tmp_path / "saved.toml")
    assert "absolute" not in str(load_rig(tmp_path / "saved.toml", ["encoder.a.absolute=true"]).warnings)
    assert "absolute" not in str(rig.warnings)


def test_the_saved_offset_of_a_geared_slide_is_not_called_metres(tmp_path):
    (tmp_path / "slide.toml").write_text("""
format = 1
[plant]
[body.cart]
mass = 3
inertia = [0.01, 0.01, 0.01]
[joint.slide]
type = "prismatic"
parent = "world"
child = "cart"
axis = [1, 0, 0]
[encoder.slide]
joint = "slide"
reduction = 100
[device.drive]
driver = "odrive"
role = "host"
port = "never-opened"
bridge = { 0 = ["encoder.slide"] }
""")
    text = tuned_file(load_rig(tmp_path / "slide.toml"), None, {}, tmp_path, {"encoder.slide": 0.25}).text
    assert "offset = 25.0\n" in text and "# encoder.slide.offset is the angle of its shaft, in rad." in text
    (tmp_path / "saved.toml").write_text(text)
    assert load_rig(tmp_path / "saved.toml").assembly.parts["encoder.slide"].model.offset == 25


def test_a_target_that_is_far_from_the_park_trips_and_is_never_sent(start):
    bench = start(2.0, SEARCH, edit=lambda text: text.replace("value = 0.0", "value = 0.3"))
    assert bench._ask("arm")["ok"]
    follow(bench, 2.3, stop=1.8)
    assert "would jump" in bench.daemon.session.fault
    assert max(goals(bench)) < 1.8 + 0.31


def test_a_joint_with_no_search_arms_outside_its_limits_until_it_is_zeroed(start):
    bench = start(2.0, HOMING, edit=lambda text: text.replace("value = 0.0", "value = 2.0"))
    assert bench._ask("arm")["ok"]
    bench._ask("set", values={"model.source.value": 5})
    follow(bench, 0.4)
    assert goals(bench)[-1] == pytest.approx(2.0 + 0.4 * 2 / 2, abs=0.03)
    assert not bench._ask("inject", target="motor.a.homed", kind="force", settings={"value": 1})["ok"]
    bench._ask("disarm")
    assert bench._ask("zero", encoder="encoder.a", to=2.0)["ok"]
    assert "outside its limits" in bench._ask("arm")["error"]


def test_a_sequence_zeroes_a_driven_servo_and_its_goal_stays(start):
    sequence = """
[model.test]
type = "Sequence"
idle = { target = "0.1 rad", zero = 0 }
steps.wait.wait = 0.1
steps.zero.set.zero = 1
"""

    def edit(text):
        text = text.replace("model.source.output", "model.test.target")
        return text.replace("[encoder.a]", '[encoder.a]\nzero_on = "model.test.zero"\nzero_to = -0.35')

    bench = start(0.1, sequence, edit=edit)
    assert bench._ask("arm")["ok"]
    follow(bench, 0.3)
    assert read(bench) == pytest.approx(-0.35, abs=1e-5) and bench.daemon.session.fault is None
    assert goals(bench) == pytest.approx([0.1] * len(goals(bench)), abs=1e-5) and len(goals(bench)) > 30
    assert replays(bench)[0]


def test_a_zero_is_refused_without_a_fresh_reading_and_for_what_cannot_be_read(start):
    bench = start(0.2, rig=Rig(**vars(SERVO) | {"wrap": "unsigned", "limits": {}}))
    assert bench._ask("zero", encoder="encoder.a")["ok"] and 0 <= read(bench) < 1e-9
    for arguments, message in [
        ({"encoder": "encoder.b"}, 'no encoder "encoder.b"'),
        ({"encoder": ["a"]}, "no encoder"),
        ({"encoder": "a", "to": -0.1}, "never reads -0.1"),
        ({"encoder": "a", "to": "1 kg"}, "kg"),
        ({"encoder": "a", "to": "nan"}, "to"),
        ({"encoder": "a", "to": [1, 2]}, "to"),
    ]:
        reply = bench._ask("zero", **arguments)
        assert reply["kind"] == "invalid" and message in reply["error"]
    bench._ask("arm", tick=10_000)
    assert "or is to be" in bench._ask("zero", encoder="a")["error"]
    bench._ask("cancel")
    bench.silence("drive")
    bench.wait(0.2)
    assert "no fresh reading" in bench._ask("zero", encoder="a")["error"]
