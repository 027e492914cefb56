"""Runs a whole campaign, or what is left of it."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Generator, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from rtsim.checks.quantities import Quantity
from rtsim.params import Param, Parameterized
from rtsim.params.errors import ConfigError, Place, require
from rtsim.studies.campaign import cluster
from rtsim.studies.campaign.campaign import Campaign
from rtsim.studies.campaign.case_setup import read_rig_to_sweep
from rtsim.studies.campaign.judging import Function, Outcome
from rtsim.studies.campaign.limit import run_limited
from rtsim.studies.campaign.outcome_file import OutcomeFile
from rtsim.studies.campaign.plots import plot_results
from rtsim.studies.campaign.results import Results


class _Limit(Parameterized):
    timeout = Param("s", positive=True)


def sweep(
    rig: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    *,
    check: Function | None = None,
    output: str | os.PathLike[str] | None = None,
    restart: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    timeout: Quantity = "10 min",
    progress: Callable[[float], None] | None = None,
) -> Results:
    """Run the campaign in a rig file's `[sweep]` table.

    `check` takes each case's Run, and its values if it has a second parameter; it may return a dict of figures.
    With an `output` folder, the results are written there, and cases that it holds already are not run again.
    `workers` are local processes, or with 0, this one. `scheduler` is a Dask scheduler's address, or a Client.
    A case that takes longer than `timeout` on the wall clock is lost.
    `progress` is told what share of the cases is done.
    """
    if workers is not None and (scheduler is not None or not 0 <= workers <= cluster.MAX_WORKERS):
        raise ConfigError(f"give 0 to {cluster.MAX_WORKERS} local workers, or else a scheduler", Place(key="--workers"))
    limit_s = min(_Limit(timeout=timeout).timeout, 1e6)
    campaign, outcome_file = Campaign(read_rig_to_sweep(rig, overrides), check), None
    campaign.warn()
    count = campaign.cases.count
    if output is not None:
        for module in ("pyarrow", "matplotlib"):
            require(module, "sweep", "writing a campaign's results")
        outcome_file = OutcomeFile(Path(output), campaign.identity(), restart)
    stored = outcome_file.outcomes if outcome_file else {}
    done = {number: found for number, found in stored.items() if number in range(count)}
    if done:
        logging.getLogger("rtsim").info("%s has %s of the %s cases already", output, f"{len(done):,}", f"{count:,}")
    numbers = [number for number in range(count) if number not in done]
    with contextlib.closing(_batches(campaign, numbers, workers, scheduler, limit_s)) as batches:
        for outcomes in batches:
            if outcome_file:
                outcome_file.add(outcomes)
            done |= {outcome.number: outcome for outcome in outcomes}
            if progress:
                progress(len(done) / count)
    results = Results(campaign, done.values())
    if output is not None:
        _write(results, Path(output))
    return results


def _batches(
    campaign: Campaign, numbers: list[int], workers: int | None, scheduler: Any, limit_s: float
) -> Generator[list[Outcome], None, None]:
    if campaign.setup.plan.structural:
        numbers = sorted(numbers, key=lambda number: campaign.setup.variant(campaign.cases[number]))
    if workers == 0:
        with contextlib.closing(run_limited(campaign.run, numbers, limit_s, campaign.step_together)) as outcomes:
            yield from ([outcome] for outcome in outcomes)
    elif numbers:
        with cluster.connected(scheduler, min(workers or cluster.default_workers(), len(numbers))) as client:
            yield from cluster.run_on(client, campaign, numbers, limit_s)


def _write(results: Results, folder: Path) -> None:
    writers: dict[str, Callable[[Path], None]] = {
        "csv": results.write_csv,
        "parquet": results.write_parquet,
        "png": partial(plot_results, results),
    }
    for ending, write in writers.items():
        path, scratch = folder / f"results.{ending}", folder / f".{os.getpid()}.{ending}"
        try:
            write(scratch)
            scratch.replace(path)
        except OSError as error:
            message = f"cannot write this ({error.strerror or error}); mend that, and run the same command again"
            raise ConfigError(message, Place(str(path))) from None
        finally:
            scratch.unlink(missing_ok=True)
