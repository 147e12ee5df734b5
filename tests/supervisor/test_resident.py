"""Exact readings of a real process, which are costly and so are not repeated for nothing."""

import subprocess
import sys

import psutil
import pytest
from scenario_runs import eventually

from leakcheck.supervisor.resident import Resident
from leakcheck.worker import proc

TOUCHES_A_PAGE_A_LINE = """
import mmap, sys
pages = mmap.mmap(-1, 100 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
for index, _ in enumerate(sys.stdin):
    pages[index * mmap.PAGESIZE] = 1
    print(flush=True)
"""


@pytest.mark.skipif(not proc.rollup("self"), reason="needs smaps_rollup")
def test_a_process_is_read_again_only_after_it_has_touched_a_page(monkeypatch):
    rollup, read = proc.rollup, []
    monkeypatch.setattr(proc, "rollup", lambda pid: read.append(pid) or rollup(pid))
    command = [sys.executable, "-c", TOUCHES_A_PAGE_A_LINE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        process = psutil.Process(child.pid)
        resident = Resident(process, None)
        for touches in range(1, 5):
            child.stdin.write(b"\n")
            child.stdin.flush()
            child.stdout.readline()
            assert eventually(lambda: process.status() == psutil.STATUS_SLEEPING)
            assert resident.exact([]) == resident.exact([]) == rollup(child.pid)["Anonymous"]
            assert read.count(child.pid) == touches
