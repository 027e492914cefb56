"""A rig's status as HTML. Everything that came from the rig is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from rtsim.telemetry.info import Event
from rtsim.view.health import Status, number, period_us, trouble

_GREEN, _AMBER, _RED, _GREY = "#1a8745", "#b86e00", "#cf222e", "#6e7781"
_STATES = {"running": _GREEN, "paused": _AMBER, "starting": _AMBER, "fault": _RED}
_EVENTS = 3


def _badge(text: str, color: str) -> str:
    style = f"background:{color};color:white;border-radius:4px;padding:2px 8px;margin-right:6px;font-weight:600"
    return f'<span style="{style}">{escape(text)}</span>'


def _panel(name: str, seconds: float | None, badges: Iterable[str], body: str = "") -> str:
    clock = "" if seconds is None else f"{seconds:.2f} s"
    return (
        '<div style="padding:0 .9em .7em;font-size:13px;overflow-wrap:anywhere;font-variant-numeric:tabular-nums">'
        '<div style="display:flex;justify-content:space-between;font-size:20px;font-weight:600;margin-bottom:4px">'
        f'<span>{escape(name)}</span><span id="clock" style="white-space:nowrap">{clock}</span></div>'
        f"<div>{''.join(badges)}</div>{body}</div>"
    )


def _table(rows: Iterable[tuple[str, str, bool]]) -> str:
    """Each row is a label, its text, and whether that is bad news."""
    cells = (
        f'<tr><td style="color:{_GREY};padding-right:1em;vertical-align:top;width:30%">{escape(label)}</td>'
        f'<td style="color:{_RED if bad else "inherit"}">{escape(text)}</td></tr>'
        for label, text, bad in rows
    )
    return f'<table style="margin-top:8px;width:100%">{"".join(cells)}</table>'


def _timing(status: Status) -> Iterable[tuple[str, str, bool]]:
    period, paced = period_us(status), status.get("speed") is not None
    for label, key in (("work", "work_us"), ("lateness", "lateness_us")):
        if (spread := status.get(key)) and (paced or label == "work"):
            p50, p99, most = (number(spread.get(name), ".0f") for name in ("p50", "p99", "max"))
            yield label, f"median {p50}, 99% {p99}, max {most} µs", 0 < period < (spread.get("p99") or 0)
    if paced and "overruns" in status:
        yield "overruns", str(status["overruns"]), False
    if status.get("dropped"):
        yield "log", f"{status['dropped']} ticks missing", True


def _event_rows(events: Sequence[Event]) -> list[tuple[str, str, bool]]:
    return [(f"at {event.time:.2f} s", event.text, event.kind == "fault") for event in events[-_EVENTS:]]


def live_health(status: Status, events: Sequence[Event], silent_s: float | None, lost: int) -> str:
    """`silent_s` is given once the rig has gone quiet. What it last said is then shown faded."""
    if not status:
        return _panel("rtsim", None, [_badge("waiting for a rig", _GREY)])
    state = str(status.get("state"))
    rows = [("fault", str(status["fault"]), True)] if status.get("fault") else []
    factor = number(status.get("real_time_factor"), ".2f")
    rows.append(("real time", f"{factor}x, period {period_us(status):.0f} µs", False))
    rows += _timing(status)
    for name, device in status.get("devices", {}).items():
        age = device.get("age")
        errors = sum(device.get(key, 0) for key in ("bad_frames", "gaps", "timeouts"))
        heard = "nothing heard" if age is None else f"age {age:.0f} s" if age >= 10 else f"age {1000 * age:.0f} ms"
        text = f"{number(device.get('rate'), '.0f')} Hz, {heard}, {errors} errors"
        wrong = trouble(device)
        rows.append((str(name), f"{wrong}; {text}" if wrong else text, bool(wrong)))
    rows += [("telemetry", f"{lost} messages lost", False)] if lost else []
    body = _table(rows + _event_rows(events))
    if silent_s is None:
        armed = _badge("armed", _AMBER) if status.get("armed") else _badge("disarmed", _GREY)
        badges = [_badge(state, _STATES.get(state, _GREY)), armed]
    else:
        badges = [_badge(f"stale: no data for {silent_s:.0f} s", _RED), _badge(f"was {state}", _GREY)]
        body = f'<div style="opacity:.45">{body}</div>'
    return _panel(str(status.get("rig", "")), status.get("time"), badges, body)


def log_health(name: str, seconds: float, report: Status, events: Sequence[Event]) -> str:
    rows = [("ended in", str(report["fault"]), True)] if report.get("fault") else []
    past = [event for event in events if event.time <= seconds]
    return _panel(name, seconds, [_badge("log", _GREY)], _table([*rows, *_timing(report), *_event_rows(past)]))


def notice(text: str | None) -> str:
    return f'<div style="padding:0 .9em .6em;font-size:13px;color:{_RED}">{escape(text)}</div>' if text else ""
