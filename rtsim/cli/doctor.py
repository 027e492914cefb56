"""`rtsim doctor`: is this PC fit for real time, and what would make it fitter."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from rtsim.cli.common import Json, Overrides, Trust, make_app
from rtsim.params.errors import ConfigError

app = make_app()


@app.command()
def doctor(
    rig_file: Annotated[Path | None, typer.Argument(metavar="[RIG]", help="Also check this rig's needs.")] = None,
    seconds: Annotated[float, typer.Option(min=0.01, max=600, help="How long to try each rate.")] = 1.0,
    as_json: Json = False,
    overrides: Overrides = None,
    trust: Trust = False,
) -> None:
    """Check the kernel, permissions, ports and disk, and measure the highest rate that this PC holds.

    It opens no device and changes nothing. Exit status 1 means that the rig could not run as written.
    """
    if not seconds > 0:
        raise ConfigError("--seconds is not a number; give one such as 1")

    from rtsim.rig.rig import inspect_rig
    from rtsim.service.doctor import host_checks, ports, rate_trial, tty_workers

    rig = inspect_rig(rig_file, overrides or (), trust) if rig_file else None
    if not as_json:
        print("Measuring the tick" + (", with the rig's models and without its devices" if rig else ""), flush=True)
    trials = []
    for result in rate_trial.climb(rig, seconds):
        trials.append(result)
        late = result.timing["lateness_us"]
        if not as_json:
            spread = f"lateness median {late['p50']:.1f} us, 99% {late['p99']:.1f} us, max {late['max']:.1f} us"
            print(f"  {result.rate:6g} Hz  {result.missed:6.2%} missed  {spread}", flush=True)
    highest = max((result.rate for result in trials if result.held), default=None)

    findings = [*host_checks.check_system(), *host_checks.check_permissions(trials[0].grant)]
    serial_ports = list(ports.serial_ports(rig) if rig else ports.plugged_in())
    if serial_ports or not rig:
        findings += tty_workers.check_tty_workers()
    for port in serial_ports:
        findings += () if port.made_here else host_checks.check_port(port)
    if rig is None:
        findings.append(host_checks.check_disk(Path(), None))
    else:
        if rig.log.enabled:
            findings.append(host_checks.check_disk(rig.log.folder, 8 * rig.info().n_columns * rig.executive.rate))
        findings.append(rate_trial.worst_tick(rig, trials))
        held = (highest or 0) >= rig.executive.rate
        text = f"{rig.executive.rate:g} Hz " + ("is held" if held else "is not held; lower executive.rate")
        findings.append(host_checks.Finding("the rig's rate", host_checks.GOOD if held else host_checks.PROBLEM, text))

    if as_json:
        figures = ("lateness_us", "work_us")
        rates = [{"rate": t.rate, "missed": t.missed, **{key: t.timing[key] for key in figures}} for t in trials]
        found = [dataclasses.asdict(finding) for finding in findings]
        print(json.dumps({"format": 1, "highest_rate": highest, "trials": rates, "findings": found}, indent=2))
    else:
        print()
        for finding in findings:
            print(f"{finding.verdict:8}{finding.topic}: {finding.text}")
            print(*(f"          {command}\n" for command in finding.commands), sep="", end="")
        verdict = f"{highest:g} Hz" if highest else "none of those tried"
        missed = f"{rate_trial.MOST_OVERRUNS:.0%}"
        print(f"\nThe highest rate that this PC holds, missing under {missed} of its ticks: {verdict}")
    if any(finding.verdict == host_checks.PROBLEM for finding in findings):
        raise typer.Exit(1)
