"""What the benchmarks share: interleaved timing, and a result that knows whether it met its target."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """rtsim's figure beside a peer's, both in `unit`. `peer_value` is None where the peer could not be run."""

    what: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float | None = None
    target: float | None = None
    """The least `advantage` that counts as met. "At most twice the peer's cost" is 0.5."""
    higher_is_better: bool = False
    note: str = ""

    @property
    def advantage(self) -> float | None:
        """How many times better than the peer rtsim is."""
        if self.peer_value is None:
            return None
        better, worse = (self.value, self.peer_value) if self.higher_is_better else (self.peer_value, self.value)
        return better / worse if worse else (float("inf") if better else 1.0)

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        return "not run" if self.advantage is None else "met" if self.advantage >= self.target else "MISSED"


def interleaved(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds a call for each contender. They take turns, after one call each to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}
