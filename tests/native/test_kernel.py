import os
import subprocess
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest

from rtsim.native import queue
from rtsim.native.intrinsics import address_of, call, load_acquire, spin_hint, view
from rtsim.native.kernel import CFunction, kernel

USER = """
import helper
from rtsim.native.kernel import kernel

@kernel
def outer(x):
    return helper.inner(x) + helper.OFFSET

print(outer(1), len(outer.stats.cache_hits))
"""
HELPER = "from rtsim.native.kernel import kernel\nOFFSET = {}\n@kernel\ndef inner(x):\n    return x * {}\n"


def run_user(folder, offset, factor, cache, helper=HELPER, **variables):
    (folder / "user.py").write_text(USER)
    (folder / "helper.py").write_text(helper.format(offset, factor))
    environment = {**os.environ, "RTSIM_CACHE": str(cache), **variables}
    return subprocess.run(
        [sys.executable, "-B", "user.py"], cwd=folder, env=environment, capture_output=True, text=True
    )


def test_the_cache_is_used_and_follows_changes_in_another_file_or_of_processor(tmp_path):
    runs = [(10, 2), (10, 2), (10, 3), (20, 3)]
    printed = [run_user(tmp_path, *values, tmp_path / "cache").stdout.strip() for values in runs]
    assert printed == ["12 0", "12 1", "13 0", "23 0"]
    on_another_processor = run_user(tmp_path, 10, 2, tmp_path / "cache", NUMBA_CPU_NAME="generic")
    assert on_another_processor.stdout.strip() == "12 0"


def test_a_kernel_whose_callee_needs_numbas_runtime_runs_from_the_cache(tmp_path):
    helper = "import numba\nOFFSET = {}\n@numba.njit(_nrt=True)\ndef inner(x):\n    return sum([{}] * x)\n"
    printed = [run_user(tmp_path, 10, 2, tmp_path / "cache", helper).stdout.strip() for _ in range(2)]
    assert printed == ["12 0", "12 1"]


def test_without_a_writable_cache_it_runs_and_says_so_once(tmp_path):
    (tmp_path / "file").touch()
    result = run_user(tmp_path, 10, 2, tmp_path / "file" / "cache")
    assert result.stdout.strip() == "12 0"
    assert result.stderr.count("set RTSIM_CACHE") == 1


def test_a_kernel_that_would_allocate_does_not_compile():
    @kernel
    def allocates(n):
        return np.zeros(n).sum()

    with pytest.raises(Exception, match=r"NRT|Only accept returning of array"):
        allocates(3)


def test_entries_made_by_one_factory_keep_their_own_values():
    def make(factor):
        def scale(address, n):
            view(address, n, np.float64)[0] *= factor
            return -factor

        return CFunction(scale)

    @kernel
    def through(address, values):
        return call(address, (address_of(values), len(values)))

    values = np.ones(1)
    entries = [make(2), make(5)]
    assert [through(entry.address, values) for entry in entries] == [-2, -5]
    assert values[0] == 10


def test_a_kernel_sees_a_flag_that_another_thread_sets():
    @kernel
    def wait(flags):
        while not load_acquire(flags, 0):
            spin_hint()

    wait(np.ones(1, np.int64))
    flags = np.zeros(1, np.int64)
    thread = threading.Thread(target=wait, args=(flags,), daemon=True)
    thread.start()
    flags[0] = 1
    thread.join(30)
    assert not thread.is_alive()


def test_the_queue_keeps_order_across_its_wrap_and_counts_what_it_drops():
    rng = np.random.default_rng(0)
    ring = queue.make_queue(200)
    sent, received, refused = [], [], 0
    for tick in range(500):
        record = queue.Record(tick % 7, 40_000, tick, -tick, 5, rng.bytes(rng.integers(0, 70)))
        if queue.put(ring, record):
            sent.append(record)
        else:
            refused += 1
        if rng.random() < 0.4:
            received += queue.records(queue.drain(ring))
    received += queue.records(queue.drain(ring))
    assert received == sent
    assert queue.dropped(ring) == refused > 0


class Pair(NamedTuple):
    whole: int
    part: float


def test_a_kernel_from_the_cache_returns_raises_and_is_called_as_a_new_one_is(tmp_path, monkeypatch):
    def split(value):
        if value < 0:
            raise ValueError("negative")
        return Pair(int(value), value % 1)

    monkeypatch.setenv("RTSIM_CACHE", str(tmp_path))
    fresh, cached = kernel(split), kernel(split)
    assert fresh(2.25) == cached(2.25) == Pair(2, 0.25) and len(cached.stats.cache_hits) == 1
    with pytest.raises(ValueError, match="negative"):
        cached(-1.0)
    assert kernel(lambda value: cached(value).part)(3.5) == 0.5
