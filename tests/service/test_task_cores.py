"""The thread of a compiled task keeps off the tick's core, and goes ahead of ordinary programs."""

import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from rtsim.executive.scheduling.affinity import TaskAffinity
from rtsim.executive.scheduling.realtime import set_task_priority
from tests.service.rigs import GENTLE
from tests.systems import test_task_setting

CORES = os.sched_getaffinity(0)
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="there is no other core")


def test_a_task_is_kept_off_the_ticks_core(start, tmp_path, wait_for):
    model = f'[model.clock]\ntype = "{test_task_setting.__file__}:Clock"\ntask = true'
    (tmp_path / "task.toml").write_text(f"{GENTLE}cpu = {max(CORES)}\n{model}")
    executive = start("run", "task.toml", "--paused").until(state="paused")["pids"]["executive"]

    def confined():
        threads = [int(thread.name) for thread in Path(f"/proc/{executive}/task").iterdir()]
        return [cpus for cpus in map(os.sched_getaffinity, threads) if max(CORES) not in cpus]

    wait_for(lambda: confined() == [CORES - {max(CORES)}])


SPINNER = """
struct { double spins; } P;
void step(double *output) { while (*(volatile double *)&P.spins) {} }
"""
SPINNING = """priority = 10
[model.c]
type = "CFunction"
library = "spinner.so"
step = "step"
rate = "50 Hz"
output_struct.fields = [{ name = "output" }]
parameter_struct = { symbol = "P", fields = [{ name = "spins" }] }
parameters.spins = 0
"""
needs_priority = pytest.mark.skipif(
    subprocess.run("chrt -f 10 true", shell=True, capture_output=True).returncode != 0, reason="no real-time priority"
)


@needs_priority
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_task_has_real_time_priority_until_it_hangs_and_the_rig_still_obeys(start, tmp_path, wait_for):
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "spinner.so"], input=SPINNER.encode())
    (tmp_path / "task.toml").write_text(GENTLE.replace("priority = 0\n", "") + SPINNING)
    rig = start("daemon", "task.toml")
    threads = Path(f"/proc/{rig.until(state='running')['pids']['executive']}/task")

    def priorities():
        return {os.sched_getparam(int(thread.name)).sched_priority for thread in threads.iterdir()}

    wait_for(lambda: priorities() == {0, 1, 10})
    rig.client.set({"model.c.parameters.spins": 1})
    rig.until(fault_cause="task_late")
    wait_for(lambda: priorities() == {0, 10})
    rig.client.stop()
    assert rig.exit_status() == 0


@needs_priority
@pytest.mark.parametrize(
    ("count", "tick_priority", "expected"), [(len(CORES) - 1, 4, 1), (len(CORES), 80, 0), (1, 3, 0), (1, 0, 0)]
)
def test_tasks_are_raised_only_below_the_stop_path_and_with_a_core_left_over(count, tick_priority, expected):
    done = threading.Event()
    tasks = [threading.Thread(target=done.wait) for _ in range(count)]
    try:
        for task in tasks:
            task.start()
        set_task_priority([task.native_id for task in tasks], tick_priority)
        assert {os.sched_getparam(task.native_id).sched_priority for task in tasks} == {expected}
    finally:
        done.set()


def test_a_task_follows_the_tick_away_and_gets_every_core_once_it_is_overdue():
    done = threading.Event()
    task = threading.Thread(target=done.wait)
    task.start()
    try:
        affinity = TaskAffinity([task.native_id])
        for core in (min(CORES), max(CORES)):
            os.sched_setaffinity(0, {core})
            affinity.avoid(threading.get_native_id(), {task.native_id: False})
            assert os.sched_getaffinity(task.native_id) == CORES - {core}
        for overdue in (True, False):
            affinity.avoid(threading.get_native_id(), {task.native_id: overdue})
            assert os.sched_getaffinity(task.native_id) == CORES
    finally:
        os.sched_setaffinity(0, CORES)
        done.set()
