"""The page of a running rig, in a browser, judged by what the rig's control socket and its log say."""

import contextlib
import json
import math
import os
import signal
import time

import pytest

import rtsim
from tests.view.browser import (
    MARKUP,
    ORANGE,
    PHONE,
    Tunnel,
    browse,
    button,
    find_colour,
    in_page,
    legend,
    post,
    rtsim_process,
    viewer_process,
    write_rig,
)

GHOST = (0, 191, 166)
TARGET = "model.target.value"
# Notes, by the page's own clock, when the bar first says each of these, and when the stop is pressed.
WATCH_THE_BAR = """() => {
    window.seen = {};
    document.querySelector('.stop').addEventListener('click', () => seen.pressed ??= performance.now(), true);
    new MutationObserver(() => {
        for (const text of ['No answer', 'NOT confirmed'])
            if (document.querySelector('.bar').textContent.includes(text)) seen[text] ??= performance.now();
    }).observe(document.querySelector('.bar'), { subtree: true, childList: true, characterData: true });
}"""


@pytest.fixture(scope="module")
def viewer(daemon):
    """`rtsim view --operate`, which finds the rig by itself. What it prints goes to the file `printed`."""
    printed = daemon.folder / "viewer.txt"
    with printed.open("w") as file, viewer_process(daemon.folder, "--operate", env=daemon.env, stderr=file) as process:
        process.printed, process.plain_url = printed, process.url.partition("/#")[0]
        yield process


def badge(page, text):
    return page.locator(".bar").get_by_text(text, exact=True)


def logged(rig):
    return [event.text for event in rtsim.read_log(rig.flush()).events]


def plot(page, query):
    page.get_by_label("Search signals").fill(query)
    page.get_by_label("Search signals").press("Enter")


def test_the_numbers_are_those_of_ctl_get_and_of_the_log(browser, viewer, rig, wait_for):
    with browse(browser, viewer.plain_url) as page:
        page.get_by_role("heading", name=MARKUP, exact=True).first.wait_for()
        assert page.locator("img").count() == 0
        page.locator('[data-signal="encoder.hinge.position"]').wait_for()
        first_plot = page.locator(".plot").first.locator(".trace .name").all_inner_texts()
        assert first_plot == ["motor.hinge.setpoint", "encoder.hinge.position"]

        rig.wait(tick=(moved := rig.set({TARGET: -1.0})) + 100)
        rig.pause()
        badge(page, "paused").wait_for()
        truth = rig.get("encoder.hinge.position", "joint.hinge.velocity")
        wait_for(
            lambda: legend(page, "encoder.hinge.position") == pytest.approx([truth["encoder.hinge.position"]], 1e-5)
        )
        row = page.locator('[title="joint.hinge.velocity"]')
        page.get_by_label("rpm").check()
        assert row.locator(".unit").inner_text() == "rpm"
        rpm = truth["joint.hinge.velocity"] * 60 / (2 * math.pi)
        assert float(row.locator(".value").inner_text()) == pytest.approx(rpm, 1e-5)
        page.get_by_label("degrees").check()
        assert legend(page, "motor.hinge.setpoint") == pytest.approx([math.degrees(-1.0)], 1e-5)
        page.get_by_label("degrees").uncheck()

        # A click on an event goes there, and a time that is typed reads the past.
        button(page, "Events").click()
        page.locator(".event", has_text=f"set {TARGET}=-1.0").first.click()
        assert in_page(page, "[view.following, view.cursor]") == [False, pytest.approx(moved / 500)]
        tick = moved // 5 * 5 + 30  # one that telemetry sends
        page.get_by_label("Time", exact=True).fill(str(tick / 500))
        page.keyboard.press("Enter")
        past = rtsim.read_log(rig.flush())["encoder.hinge.position"][tick]
        assert past != pytest.approx(truth["encoder.hinge.position"], 1e-3)
        wait_for(lambda: legend(page, "encoder.hinge.position") == pytest.approx([past], 1e-5))


def test_a_spike_of_one_tick_is_drawn_and_the_layout_is_kept_beside_the_rig(browser, viewer, daemon, rig, wait_for):
    with browse(browser, viewer.plain_url) as page:
        page.locator(".trace").first.wait_for()
        button(page, "Add plot").click()
        plot(page, "pair*put")
        soon = (rig.status()["tick"] + 300) // 5 * 5 + 2  # between two messages
        rig.set({"model.pair.value": [1, -70]}, tick=soon)
        rig.set({"model.pair.value": [1, 2]}, tick=soon + 1)
        wait_for(lambda: in_page(page, "state.rigs[0].curves.get('model.pair.output[1]')?.[1].includes(-70)"))
        assert legend(page, "model.pair.output[0]") == [1]
        button(page, "Save layout").click()
        page.get_by_text("The layout is saved").wait_for()
        page.reload()
        page.locator('[data-signal="model.pair.output[1]"]').wait_for()
    saved = daemon.path.with_suffix(".layout.json")
    assert json.loads(saved.read_text())["plots"][-1][1] == {"rig": MARKUP, "signal": "model.pair.output[1]"}
    saved.unlink()


def test_a_stalled_link_shows_and_a_stop_is_not_claimed_until_the_rig_confirms_it(browser, viewer, rig, wait_for):
    with contextlib.closing(Tunnel(viewer.plain_url)) as tunnel, browse(browser, tunnel.url) as page:
        page.locator(".trace .value:not(.stale)").first.wait_for()
        page.evaluate(WATCH_THE_BAR)
        tunnel.flowing.clear()
        stalled = page.evaluate("performance.now()")
        badge(page, "was running, armed").wait_for()
        assert page.locator(".value:not(.stale)").count() == 0
        button(page, "Emergency stop").click()
        page.get_by_text("Stop NOT confirmed").wait_for()
        seen = page.evaluate("seen")
        # Both are due within a second. A busy machine holds up the browser itself, so they are given two.
        assert seen["No answer"] - stalled < 2000 and seen["NOT confirmed"] - seen["pressed"] < 2000
        assert rig.status()["fault"] is None

        tunnel.flowing.set()
        page.get_by_text("Stopped: the rig confirmed it.").wait_for()
        assert rig.status()["fault_cause"] == "estop"
        button(page, rig.status()["fault"]).wait_for()
        page.keyboard.press("Control+x")
        page.get_by_text("Stopped: the rig confirmed it.").wait_for()
        rig.reset()
        page.locator(".outcome").wait_for(state="detached")
        badge(page, "disarmed").wait_for()


def test_a_rig_that_hangs_is_not_called_stopped(browser, viewer, rig):
    supervisor = rig.status()["pids"]["supervisor"]
    with browse(browser, viewer.plain_url) as page:
        badge(page, "running").wait_for()
        os.kill(supervisor, signal.SIGSTOP)
        try:
            button(page, "Emergency stop").click()
            page.get_by_text("Stop NOT confirmed").wait_for()
            badge(page, "was running, armed").wait_for()
        finally:
            os.kill(supervisor, signal.SIGCONT)
        page.get_by_text("Stopped: the rig confirmed it.").wait_for()


def test_a_daemon_whose_run_has_ended_is_reset_from_the_page_and_the_bar_keeps_its_height(browser, viewer, rig):
    with contextlib.closing(Tunnel(viewer.plain_url)) as tunnel, browse(browser, tunnel.url) as page:
        badge(page, "running").wait_for()
        height = page.locator(".bar").bounding_box()["height"]
        os.kill(rig.status()["pids"]["executive"], signal.SIGKILL)
        badge(page, "ended").wait_for()
        tunnel.flowing.clear()
        page.locator(".alarm").wait_for()
        assert page.locator(".bar .fault").is_visible() and page.locator(".bar").bounding_box()["height"] == height
        tunnel.flowing.set()
    with browse(browser, viewer.url) as page:
        button(page, "Operate").click()
        button(page, "Reset").click()
        badge(page, "running").wait_for()


def test_a_rig_is_operated_from_a_phone_and_each_action_is_logged(browser, viewer, daemon, rig, wait_for):
    with browse(browser, viewer.url, PHONE) as page:
        for pane in ("Signals", "Health", "Events", "Runs", "Plots", "Operate"):
            button(page, pane).click()
            stop = button(page, "Emergency stop").bounding_box()
            assert stop["y"] >= 0 and stop["x"] + stop["width"] <= PHONE["width"]
            assert page.evaluate("[...document.querySelectorAll('section')].every(s => s.scrollWidth <= innerWidth)")
        page.get_by_label(TARGET, exact=True).fill("30 deg")
        page.keyboard.press("Enter")
        wait_for(lambda: rig.get(TARGET)[TARGET] == pytest.approx(math.pi / 6))
        limit = page.locator(".field", has_text="model.smooth.rising")
        assert "above 0" in limit.inner_text()
        limit.locator("input").fill("-1")
        page.keyboard.press("Enter")
        page.locator(".message.bad", has_text="above 0").wait_for()

        button(page, "Disarm").click()
        badge(page, "disarmed").wait_for()
        button(page, "Arm…").click()
        button(page, "Yes, arm").wait_for()
        page.keyboard.press("Enter")  # the confirmation opens on Cancel
        button(page, "Arm…").click()
        assert not rig.status()["armed"]
        button(page, "Yes, arm").click()
        wait_for(lambda: rig.status()["armed"])

        page.get_by_text("Inject a fault").click()
        page.get_by_label("Target of the fault").fill("model.pair.output[0]")
        page.get_by_label("Fault value").fill("5")
        button(page, "Inject").click()
        wait_for(lambda: rig.get("model.pair.output")["model.pair.output"] == [6, 2])
        rig.inject("all", "clear")
        page.get_by_label("Note", exact=True).fill(MARKUP)
        page.keyboard.press("Enter")
        page.get_by_text("The note: done.").wait_for()
        page.get_by_text("Save the tuning").click()
        page.get_by_label("File for the tuning").fill("tuned.toml")
        page.keyboard.press("Enter")
        page.get_by_text("Saved in").wait_for()
        assert "30 deg" in (daemon.folder / "tuned.toml").read_text()
        rig.estop()
        button(page, "Reset").click()
        wait_for(lambda: rig.status()["fault"] is None)
        button(page, "Events").click()
        page.locator('.event[data-kind="note"]', has_text=MARKUP).wait_for()
    assert {f'set {TARGET}="30 deg"', "disarm", "inject model.pair.output[0] bias value=5", "reset"} <= set(logged(rig))
    assert '"model.smooth.rising", "value": "-1"}: FAILED' in viewer.printed.read_text()


@pytest.mark.parametrize("gone", ["button", "link", "tab", "viewer"])
def test_a_jog_ends_with_whatever_goes(browser, viewer, daemon, rig, wait_for, gone):
    def target():
        return rig.get(TARGET)[TARGET]

    def is_jogging():
        """On a busy machine a request can come too late, and the button then has to be pressed again."""
        if not page.locator(".jog.primary").count():
            page.mouse.up()
            page.mouse.down()
        return target() == -0.25

    with contextlib.ExitStack() as stack:
        if gone == "viewer":
            viewer = stack.enter_context(viewer_process(daemon.folder, "--operate", env=daemon.env))
        tunnel = stack.enter_context(contextlib.closing(Tunnel(viewer.url)))
        page = stack.enter_context(browse(browser, tunnel.url, PHONE))
        button(page, "Operate").click()
        page.get_by_text("Jog", exact=True).click()
        page.get_by_label("Parameter to jog").fill(TARGET)
        page.get_by_label("Kind of jog").select_option("value")
        page.get_by_label("Amount of the jog").fill("0.25 rad")
        button(page, "Jog −").hover()  # noqa: RUF001
        page.wait_for_function("!document.querySelector('.jog').disabled")
        wait_for(is_jogging)
        {"button": page.mouse.up, "link": tunnel.flowing.clear, "tab": page.close, "viewer": viewer.kill}[gone]()
        wait_for(lambda: target() == 0)
        tunnel.flowing.set()  # the renewal that was held up must not start it again
        rig.wait(tick=rig.status()["tick"] + 150)
        assert target() == 0
    assert logged(rig)[-2] == f'jog {TARGET} to "-0.25 rad"' and logged(rig)[-1].startswith("jog ended")


def test_without_the_secret_the_page_can_only_stop_and_other_sites_can_send_nothing(viewer, daemon, rig, wait_for):
    def action(url, name="set", **changes):
        status = post(viewer.url, "status", {})[1]
        (source,) = status["sources"]
        body = {"source": source["id"], "version": source["version"], "clock": status["clock"], "action": name}
        return post(url, "act", {**body, "arguments": {"name": TARGET, "value": "1", "file": "../a.toml"}, **changes})

    stop = {"source": wait_for(lambda: post(viewer.url, "status", {})[1]["sources"])[0]["id"]}
    assert viewer.url.startswith("http://127.0.0.1:")
    for url in (viewer.plain_url, f"{viewer.url}x"):
        assert "can only stop" in action(url)[1]["error"]
    assert "held up" in action(viewer.url, clock=time.monotonic() - 2)[1]["error"]
    assert "earlier run" in action(viewer.url, version="0")[1]["error"]
    assert "plain file name" in action(viewer.url, "save")[1]["error"]
    assert action(viewer.url, "load")[0] == 400
    own = {"X-Rtsim-Secret": viewer.url.partition("=")[2]}
    for headers in (
        {},
        {**own, "Origin": "http://other.example"},
        {**own, "Origin": "null"},
        {**own, "Host": "a.example"},
    ):
        assert post(viewer.url, "stop", stop, headers)[0] == 403
    with viewer_process(daemon.folder, env=daemon.env) as watching:
        (source,) = post(watching.url, "status", {})[1]["sources"]
        refused = post(f"{watching.url}/#secret=", "act", {"source": source["id"], "action": "disarm", "arguments": {}})
        assert "can only stop" in refused[1]["error"]
    assert (rig.get(TARGET)[TARGET], rig.status()["armed"]) == (0, True)
    assert post(viewer.plain_url, "stop", stop)[1]["failure"] is None and rig.status()["fault_cause"] == "estop"


def test_two_rigs_share_the_page_and_one_that_the_stop_ended_is_not_called_unstopped(
    browser, daemon, rig, tmp_path_factory, wait_for
):
    folder = tmp_path_factory.mktemp("s")
    second = ("run", write_rig(folder, "second", 'type = "Constant"\nvalue = 0.25'), "--duration", "300s")
    options = ("--address", MARKUP, "--address", "second", "--plot", "model.target.output")
    with viewer_process(folder, *options, env=daemon.env) as viewer, browse(browser, viewer.url) as page:
        badge(page, "waiting for a rig").wait_for()
        with rtsim_process(folder, *second, env=daemon.env) as process:
            wait_for(lambda: legend(page, "model.target.output") == [0, 0.25])
            ends = "state.rigs.map((rig) => rig.span[1] + rig.offset)"
            wait_for(lambda: math.dist(*zip(in_page(page, ends))) < 0.1)  # they started far apart
            button(page, "Emergency stop").click()
            assert process.wait(60) == 1 and rig.status()["fault_cause"] == "estop"
        badge(page, "ended").wait_for()
        button(page, "Emergency stop").click()
        page.get_by_text("Stopped: the run has ended.").wait_for()
        assert "NOT" not in page.locator(".bar").inner_text()
        wait_for(lambda: page.locator(".trace .value.stale").all_inner_texts() == ["0.250000"])
        with rtsim_process(folder, *second, env=daemon.env):
            page.locator(".bar .line", has_text="second").get_by_text("running", exact=True).wait_for()
            page.get_by_text("the run has ended").wait_for(state="detached")
        viewer.terminate()
        assert viewer.wait(30) == 0


def test_the_scene_moves_with_the_rig_and_shows_the_measured_pose(browser, viewer, rig, wait_for):
    def has_moved(colour, start):
        now = find_colour(page, colour)
        return now and math.dist(now, start) > 15

    with browse(browser, viewer.plain_url, PHONE, scene=True) as page:
        button(page, "Scene").click()
        bob = wait_for(lambda: find_colour(page, ORANGE))
        wait_for(lambda: has_moved(GHOST, bob))  # the encoder is half a radian out
        rig.set({TARGET: -1.5})
        wait_for(lambda: has_moved(ORANGE, bob))


def test_a_zero_and_a_fault_are_given_in_the_unit_shown_and_a_zero_only_while_disarmed(
    browser, viewer, daemon, rig, wait_for
):
    def bias():
        values = rig.get("encoder.hinge.position", "joint.hinge.position")
        return values["encoder.hinge.position"] - values["joint.hinge.position"]

    with browse(browser, viewer.url, PHONE) as page:
        page.get_by_label("degrees").check()
        button(page, "Operate").click()
        page.get_by_text("Zero an encoder").click()
        page.get_by_label("It shall read").fill("900")
        button(page, "Zero").click()
        page.locator(".message.bad", has_text="disarm").wait_for()
        assert bias() == pytest.approx(0.5, abs=0.1)
        rig.disarm()
        button(page, "Zero").click()
        wait_for(lambda: 10 < bias() < 20)  # 900 deg is 15.7 rad

        page.get_by_text("Inject a fault").click()
        page.get_by_label("Target of the fault").fill("encoder.hinge.position")
        for kind, key, unit, sent in [
            ("bias", "value", "deg", '"2 deg"'),
            ("drift", "rate", "deg a second", '"2 deg/s"'),
            ("scale", "value", "", "2"),
        ]:
            page.get_by_label("Kind of fault").select_option(kind)
            page.get_by_label(f"Fault {key}").fill("2")
            assert page.locator(f'[aria-label="Fault {key}"] + .unit').inner_text() == unit
            button(page, "Inject").click()
            page.get_by_text(f"Injecting {kind}: done.").wait_for()
            assert f"inject encoder.hinge.position {kind} {key}={sent}" in logged(rig)
    assert any(text.startswith("zero encoder.hinge") for text in logged(rig))
    rig.load(daemon.path)  # the other tests count on the bias


def test_the_controls_do_not_pass_to_another_rig_at_the_same_endpoint(browser, daemon, rig):
    address = f"ipc://{daemon.folder}/t"
    with (
        viewer_process(daemon.folder, "--operate", "--address", address) as viewer,
        browse(browser, viewer.url) as page,
    ):
        button(page, "Operate").click()
        button(page, "Disarm").wait_for()
        rig.load(write_rig(daemon.folder, "other"))
        page.get_by_text("Choose the rig to operate.").wait_for()
        assert button(page, "Disarm").count() == 0
        page.get_by_label("Rig to operate").select_option(label="other")
        button(page, "Disarm").click()
        badge(page, "disarmed").wait_for()
    rig.load(daemon.path)
