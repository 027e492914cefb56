"""The warnings of a fit: what in the rig, the logs or the result gives reason to doubt the values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rtsim.params.errors import listing
from rtsim.rig import Rig
from rtsim.studies.fitting.keys import BODY_KEYS, is_sampling_key
from rtsim.studies.fitting.result import FitFindings
from rtsim.studies.fitting.shooting import Shooting
from rtsim.studies.fitting.sources import FitSource
from rtsim.studies.fitting.stretches import Stretch
from rtsim.systems.native_model import NativeModel

_MISFIT = 3.0
"""An error of this many times the noise is the model's."""
_NEGLIGIBLE = 2e-3
"""Of a signal's motion. A smaller error is not worth a warning, even in a log with no noise."""
_FEW_STRETCHES = 6
_FAR = 4.0
"""Within this factor of a mass, the springs that were sized for it stay stable and stiff."""


def doubts_before(rig: Rig, problem: Shooting, sources: Sequence[FitSource]) -> Iterator[str]:
    twin = problem.twin
    if twin.compiled_keys:
        yield f"{listing(twin.compiled_keys)} is compiled in, so each trial compiles the twin again, which is slow"
    if rig.faults:
        yield f"the twin has none of the rig's faults ({listing(rig.faults)}); avoid them with --start and --end"
    for source in sources:
        yield from source.warnings
        if slow := [name for name in twin.played if name.endswith(".setpoint") and source.period_of(name)]:
            yield (
                f"{source.name}: {listing(slow)} was not logged in every tick, so the twin holds each value until the "
                "next; unless the commands were that slow too, the fit is biased"
            )
        if joints := problem.guesser.unmeasured(source):
            yield (
                f"{source.name}: no encoder measures {listing(joints)}, so each stretch looks for its start from the "
                "rig's initial position, and may not find it"
            )
    program = twin.rig.program
    if in_python := [each.name for each in program.report if each.kind == "python"]:
        yield f"{listing(in_python)} runs as Python, which makes the fit very slow; make it traceable if you can"
    hidden = {
        region.found.leaf.path
        for name, region in program.regions.items()
        if name.startswith("model.") and (region.found.port.length or region.found.port.abstract)
    }
    hidden |= {entry.path for entry in twin.rig.assembly.entries if isinstance(entry.model, NativeModel)}
    if hidden:
        yield f"{listing(sorted(hidden))} has a state that the fit cannot set, so it starts afresh in each stretch"
    if any(key.parts[-1:] and key.parts[-1] in (*BODY_KEYS, "armature") for key in problem.keys.keys):
        gains = {"position": ("position_gain", "velocity_gain"), "velocity": ("velocity_gain",)}
        missing = [
            (motor.path, key)
            for motor in twin.file.motors
            for key in gains.get(motor.model.mode, ())
            if not motor.model.given(key)
        ]
        if missing:
            motors, keys = map(dict.fromkeys, zip(*missing, strict=True))
            yield (
                f"the default gains of {listing(motors)} follow the inertia, so they will differ in the fitted rig; "
                f"give {' and '.join(keys)}, or vary them too"
            )


def doubts_of_changes(problem: Shooting, stretches: Sequence[Stretch]) -> Iterator[str]:
    """A value of the twin's, such as a servo's gain, may have been tuned in the midst of a log."""
    twin = problem.twin
    for source in dict.fromkeys(stretch.source for stretch in stretches):
        own = [stretch for stretch in stretches if stretch.source is source]
        start, end = own[0].time, own[-1].time + len(own[-1].played) * twin.step_s
        for name, time in {name: time for name, time in source.changes if start < time < end}.items():
            if name in twin.rig.program.settable and not is_sampling_key(name):
                yield (
                    f"{source.name}: {name} was set at {time:g} s, and the twin has one value of it throughout; "
                    "choose a --start or an --end on one side of that, and give the rig the value that it had there"
                )


def doubts_after(found: FitFindings) -> Iterator[str]:
    keys, uncertainty = found.keys, found.uncertainty
    if not found.converged:
        yield "the fit did not converge; start nearer with --set, vary fewer keys, or try a shorter --stretch"
    if uncertainty.unseen:
        yield (
            f"the matched signals hardly show {listing((keys.labels[at] for at in uncertainty.unseen), 12)}; "
            "match a signal that shows it, or log a motion that does"
        )
    for group in uncertainty.confounded:
        yield (
            f"the data cannot tell {listing((keys.labels[at] for at in group), 12)} apart: other values of them fit as "
            "well; leave one out, or log a richer motion"
        )
    margin = 1e-3 * np.where(np.isfinite(uncertainty.deviations), uncertainty.deviations, 0.0)
    pressed = (found.numbers - keys.lower < margin) | (keys.upper - found.numbers < margin)
    if pressed.any():
        yield f"{listing(np.array(keys.labels)[pressed].tolist())} ended at the limit of its range"
    if found.stretches["fitted"] < _FEW_STRETCHES:
        yield f"with only {found.stretches['fitted']} stretches the uncertainties are rough; give a longer log"
    for key, (value, *_) in keys.split(found.numbers):
        if key.parts[::2] == ("body", "mass") and key.whole and not key.whole / _FAR < value < key.whole * _FAR:
            yield (
                f"{key.name} ended far from its first value, for which the twin's dry friction, stops and contacts "
                f"were sized; fit again with --set {key.name}={value:.3g}"
            )
    if lost := [x.name for x in found.comparisons if x.is_unexplained]:
        yield (
            f"the twin does not follow {listing(lost, 6)} at all, so the values mean nothing; check that the log and "
            "the rig agree in the direction, zero, wrap and unit of each sensor and motor"
        )
    missed = [x.name for x in found.comparisons if x.rms_after > max(_MISFIT * x.noise, _NEGLIGIBLE * x.motion)]
    if missed := [name for name in missed if name not in lost]:
        yield (
            f"the twin still misses {listing(missed, 6)} by well over the noise, so it lacks something, and the values "
            "may be further off than their uncertainties; vary more keys"
        )
