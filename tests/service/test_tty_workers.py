"""The doctor's check of the kernel's tty workers, on a made-up /proc and /sys."""

import os
from pathlib import Path

import pytest

from rtsim.service.doctor.tty_workers import CPU_MASK, check_tty_workers


def make_pc(root, cores, policy, mask="3", isolated=""):
    """Each process is this one's own line in /proc, with another name, parent and policy."""
    fields = Path("/proc/self/stat").read_text().rpartition(") ")[2].split()
    files = {CPU_MASK: mask, "sys/devices/system/cpu/isolated": isolated}
    files |= {f"sys/devices/system/cpu/cpu{k}/online": "1" for k in range(cores)}
    for pid, name, parent, its_policy in [
        (7, "kworker/u8:0-events_unbound", 2, policy),
        (8, "kworker/u8:1", 2, os.SCHED_FIFO),
        (9, "kworker/0:1", 2, os.SCHED_OTHER),
        (10, "kworker/u) S 2", 1, os.SCHED_OTHER),
    ]:
        fields[1], fields[40 - 2] = str(parent), str(its_policy)  # the 4th and the 41st of proc_pid_stat(5)
        files[f"proc/{pid}/stat"] = f"{pid} ({name}) {' '.join(fields)}"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_a_small_pc_is_told_to_raise_its_workers_and_to_put_them_on_the_ticks_core(tmp_path):
    priority, place = check_tty_workers(make_pc(tmp_path, 2, os.SCHED_OTHER))
    assert priority.text.startswith("1 of 2 have") and "chrt -f -p 2" in priority.commands[0]
    assert place.commands[0].startswith("echo 2 | sudo tee /sys/") and "executive.cpu = 1" in place.commands[0]
    make_pc(tmp_path, 2, os.SCHED_FIFO, mask="00000002")
    assert [finding.verdict for finding in check_tty_workers(tmp_path)] == ["ok", "ok"]


@pytest.mark.parametrize(("cores", "isolated"), [(1, ""), (2, "1"), (4, "")])
def test_other_pcs_keep_their_workers_where_they_are(tmp_path, cores, isolated):
    (priority,) = check_tty_workers(make_pc(tmp_path, cores, os.SCHED_OTHER, isolated=isolated))
    assert "cpumask" not in priority.commands[0]


def test_a_container_that_sees_no_workers_gets_no_finding(tmp_path):
    assert list(check_tty_workers(tmp_path)) == []
