import subprocess
import sys

import pytest

# In a process of its own, since one with other threads does not fork.
JOBS = """
import os, sys, time
from functools import partial
from pathlib import Path
from rtsim.native.children import compiling_beside

os.sched_getaffinity = lambda _: {0, 1}
log = Path(sys.argv[1])
log.touch()

def wait_for(lines):
    while len(log.read_text().splitlines()) < lines:
        time.sleep(0.01)

def job(number):
    with log.open("a") as file:
        print(number, "child" if os.getpid() != parent else "parent", file=file)
    if number == 1:
        wait_for(4)
    if number in (0, 2):
        raise ValueError

parent = os.getpid()
with compiling_beside(partial(job, number) for number in range(4)):
    wait_for(2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_each_job_runs_once_on_whichever_side_is_free_and_a_failure_stops_none(tmp_path):
    subprocess.run([sys.executable, "-c", JOBS, tmp_path / "log"], check=True, timeout=60)
    assert (tmp_path / "log").read_text().splitlines() == ["0 child", "1 child", "2 parent", "3 parent"]
