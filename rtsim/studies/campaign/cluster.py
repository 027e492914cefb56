"""Runs cases on Dask, in batches that each take about the same time.

Dask runs a lost worker's batches again. Those that it gives up on are run a case at a time, with nothing beside them,
so that only a case which itself ends its worker is recorded as lost.
"""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from multiprocessing import resource_tracker
from typing import Any

from rtsim.params.errors import ConfigError, Place, require
from rtsim.propagator.lanes import LANES
from rtsim.studies.campaign.campaign import Campaign, WorkerBrief
from rtsim.studies.campaign.judging import LOST, Outcome
from rtsim.studies.campaign.limit import run_limited

MAX_WORKERS = 1024
BATCH_S = 0.5
_CONNECT_S = 10
_QUIET_S = 10.0
_LOOK_UP_S = 0.2
_LOOPBACK = "127.0.0.1"

_log = logging.getLogger("rtsim")
_loading = threading.Lock()
_loaded: dict[str, Campaign] = {}
"""In a worker: the latest campaigns, by the name of the run that sent them."""


def _held(job: WorkerBrief) -> WorkerBrief:
    """Return the job. As a Dask task's result it is sent to each worker once, and made again if it is lost."""
    return job


def _run_batch(name: str, job: WorkerBrief, numbers: list[int], limit_s: float) -> tuple[list[Outcome], float]:
    with _loading:
        if name not in _loaded:
            for old in list(_loaded)[:-3]:
                del _loaded[old]
            _loaded[name] = Campaign.of_job(job)
        campaign = _loaded[name]
    started = time.perf_counter()
    return list(run_limited(campaign.run, numbers, limit_s, campaign.step_together)), time.perf_counter() - started


def default_workers() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A first Ctrl-C waits for the end of the block. Dask cannot close in order after one that lands inside it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard: list[int] = []

    def defer(number: int, _: object) -> None:
        heard.append(number)
        signal.signal(number, handlers[signal.Signals(number)])

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in handlers:
        signal.signal(number, defer)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if heard:
            signal.raise_signal(heard[0])


@contextlib.contextmanager
def _workers_ignoring_interrupts() -> Iterator[None]:
    """A cluster that starts here has workers that never hear Ctrl-C, which a terminal sends to all.

    They inherit that from the cluster's threads, and so end in order.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it unblocks the signal
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def connected(scheduler: Any, workers: int) -> Iterator[Any]:
    """A client of that address, a client that was given, or that of a new cluster which listens only on loopback.

    Whoever can connect to a cluster can run code on it. So a new one has a TLS key that is made for it alone.
    """
    distributed = require("distributed", "sweep", "a campaign")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    import dask

    with contextlib.ExitStack() as stack:
        if local := scheduler is None:
            require("cryptography", "sweep", "a campaign")
            settings: dict[str, Any] = {
                "distributed.scheduler.allowed-failures": 1,
                "distributed.worker.profile.enabled": False,
            }
            # With Dask's own setting, malloc gives each case's arrays back, and the next case page-faults on them.
            malloc = "distributed.nanny.pre-spawn-environ.MALLOC"
            settings |= {f"{malloc}_TRIM_THRESHOLD_": 2**26, f"{malloc}_MMAP_THRESHOLD_": 2**24}
            # Dask's HTTP servers cannot be turned off and ask for no key, so they get no pages.
            settings |= {f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")}
            # Or else a worker that is down again 15 s after an earlier crash is never started again.
            stack.enter_context(dask.config.set({**settings, "distributed.deploy.lost-worker-timeout": "365 d"}))
            with _uninterrupted(), _workers_ignoring_interrupts():
                cluster = distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host=_LOOPBACK,
                    security=True,
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
                    silence_logs=logging.CRITICAL,
                )
                scheduler = stack.enter_context(cluster)
        try:
            with _uninterrupted() if local else contextlib.nullcontext():
                client = stack.enter_context(distributed.Client(scheduler, timeout=_CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            message = f"no Dask scheduler answers at {scheduler} ({error}); give its address, as tcp://HOST:8786"
            raise ConfigError(message, Place(key="--scheduler")) from None
        yield client


def run_on(client: Any, campaign: Campaign, numbers: Iterable[int], limit_s: float) -> Iterator[list[Outcome]]:
    """The outcomes of each batch, as it ends."""
    multiple = 1 if campaign.rig.program.lane_functions is None else LANES
    dispatcher, suspects = _Dispatcher(client, campaign.job(), limit_s, multiple), list[int]()
    try:
        for batch, outcomes in dispatcher.run(deque(numbers), alone=False):
            suspects += batch if outcomes is None else []
            yield outcomes or []
        for batch, outcomes in dispatcher.run(deque(sorted(suspects)), alone=True):
            yield outcomes or [Outcome(batch[0], LOST, "its worker ended each time that this case was tried")]
    finally:
        dispatcher.release()


class _Dispatcher:
    def __init__(self, client: Any, job: WorkerBrief, limit_s: float, multiple: int) -> None:
        self._client, self._job, self._limit_s, self._name = client, job, limit_s, uuid.uuid4().hex
        self._held = client.submit(_held, job, pure=False)
        self._running: dict[Any, list[int]] = {}
        self._size, self._multiple = 1, multiple

    def run(self, waiting: deque[int], alone: bool) -> Iterator[tuple[list[int], list[Outcome] | None]]:
        """Each batch with its outcomes, or with None if it kept losing its workers."""
        from distributed import KilledWorker, wait

        threads, counted, heard = 0, -_QUIET_S, time.monotonic()
        while waiting or self._running:
            with self._in_dask():
                if time.monotonic() - counted > 1.0:
                    threads, counted = sum(self._client.nthreads().values()), time.monotonic()
                if not threads and time.monotonic() - heard > _QUIET_S:
                    heard = time.monotonic()
                    _log.warning("the scheduler has no workers; start some, or press Ctrl-C and resume later")
                self._submit(waiting, 1 if alone else 2 * max(threads, 1), alone)
                with contextlib.suppress(TimeoutError), self._client.as_current():
                    wait(list(self._running), timeout=_LOOK_UP_S, return_when="FIRST_COMPLETED")
            for future in [future for future in self._running if future.done()]:
                batch, outcomes = self._running.pop(future), None
                with self._in_dask(), contextlib.suppress(KilledWorker):
                    outcomes, seconds = future.result()
                    self._size = max(1, min(8 * self._size, int(BATCH_S * len(batch) / max(seconds, 1e-6))))
                heard = time.monotonic()
                yield batch, outcomes

    def _submit(self, waiting: deque[int], most: int, alone: bool) -> None:
        if self._held.status == "error":  # it was on a worker that a case kept ending
            self._held = self._client.submit(_held, self._job, pure=False)
        while waiting and len(self._running) < most:
            size = 1 if alone else min(self._size, max(len(waiting) // most, min(len(waiting), self._size // 8), 1))
            if not alone and len(waiting) >= most * self._multiple:  # fill the lanes, while that leaves no worker idle
                size += -size % self._multiple
            batch = [waiting.popleft() for _ in range(size)]
            future = self._client.submit(_run_batch, self._name, self._held, batch, self._limit_s, pure=False)
            self._running[future] = batch

    @contextlib.contextmanager
    def _in_dask(self) -> Iterator[None]:
        try:
            with _uninterrupted():
                yield
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                f"the cluster failed ({type(error).__name__}: {error}); check that the scheduler is up, and that it "
                "and its workers have this release of rtsim and whatever the rig imports; then run this again to resume"
            ) from error

    def release(self) -> None:
        for future in (*self._running, self._held):
            future.release()
