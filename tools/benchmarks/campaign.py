"""A campaign of five-second arm cases on one worker that is already up, beside stepping the same cases and no more.

The campaign's time is all of `sweep`: reading and planning, sending the rig, recording, the checks and the table.
"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import rtsim
from rtsim.compiler import machine_code
from rtsim.rig.shipped import configs_folder
from rtsim.studies.campaign import cluster
from rtsim.studies.campaign.campaign import Campaign
from rtsim.testing import sweep
from tools.benchmarks.harness import Result, interleaved

SWEEP = """
[fault.bias]
target = "encoder.elbow.position"
kind = "bias"
at = "4 s"
value = 0

[sweep]
duration = "5 s"

[sweep.vary]
"body.gripper.mass" = { uniform = ["0.2 kg", "1 kg"] }
"model.control.kp" = { log_uniform = [600, 1200] }
"joint.elbow.position" = { normal = ["1.3 rad", "0.01 rad"] }
"fault.bias.value" = { uniform = ["-0.1 deg", "0.1 deg"] }

[sweep.checks]
tracking = { signal = "joint.elbow.position", kind = "follows", reference = "model.path.output[2]", within = "5 deg" }
effort = { signal = "motor.shoulder.effort", kind = "rms", at_most = "100 N*m" }
"""


def _count_programs() -> int:
    """In a worker: how many different programs it has needed since the first call. Each is compiled at most once."""
    emit = machine_code.module_text
    if not hasattr(emit, "programs"):

        def counting(*arguments, **options):
            counting.programs.add(text := emit(*arguments, **options))
            return text

        counting.programs = set()
        machine_code.module_text = counting
    return len(machine_code.module_text.programs)


def run(quick: bool) -> list[Result]:
    count = 100 if quick else 1000
    with tempfile.TemporaryDirectory() as folder, cluster.connected(None, 1) as client:
        path, overrides = Path(folder, "campaign.toml"), [f"sweep.samples={count}"]
        path.write_text(f'include = "{(configs_folder() / "arm.toml").as_posix()}"\n{SWEEP}')
        campaign, stepping = Campaign(rtsim.load_rig(path, overrides)), []

        def only_step() -> None:
            stepping.append(0.0)
            for number in range(count):
                simulator = campaign.setup.set_up(campaign.cases[number])[1]
                started = time.perf_counter()
                simulator.advance_to(5.0)
                stepping[-1] += time.perf_counter() - started

        def whole() -> None:
            results = sweep(path, overrides, scheduler=client)
            assert len(results) == count and results.passed, results.summary

        client.run(_count_programs)
        seconds = interleaved({"campaign": whole, "stepping": only_step}, 1 if quick else 3)["campaign"]
        (programs,) = client.run(_count_programs).values()
    pure = sorted(stepping[1:])[len(stepping[1:]) // 2]
    return [
        Result(f"{count:,} arm cases of 5 s", seconds, "s", "their stepping alone", pure, target=1 / 0.6),
        Result(
            "programs that a worker compiles", programs, "", "one for a case alone, and one for lanes", 2, target=1.0
        ),
    ]
