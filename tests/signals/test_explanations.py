"""--leak-explain names the holder and line in a child, the list that is copied, and the files."""

import pytest

TASKS = """
KEPT = []

def keep(size):
    KEPT.append(b"x" * size)

def read(start):
    return sum(map(len, ROWS[start : start + 40]))
"""
SCENARIOS = """
import multiprocessing
from multiprocessing import shared_memory
import tasks

pytestmark = pytest.mark.leak(iterations=600, max_slope=50)

@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pool(leak, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        for _ in leak.loop():
            pool.apply(tasks.keep, (167,))

def test_reading(leak):
    tasks.ROWS = [f"{index:0200d}" for index in range(50_000)]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for step in leak.loop():
            pool.apply(tasks.read, (40 * step,))

def test_segments(leak):
    names = []
    for _ in leak.loop():
        segment = shared_memory.SharedMemory(create=True, size=20_000)
        segment.buf[:] = bytes(20_000)
        segment.close()
        names.append(segment.name)
    for name in names:
        shared_memory.SharedMemory(name).unlink()
"""


@pytest.fixture(scope="module")
def run(shared_project):
    return shared_project.write(TASKS, "tasks.py").write(SCENARIOS).run("--leak-explain")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_holder_and_its_line_are_found_inside_the_child(run, method):
    summary = run[f"test_pool[{method}]"]["explanation"]["summary"]
    assert summary.startswith("In the child process")
    assert "KEPT → list" in summary
    assert 'tasks.py:7 `KEPT.append(b"x" * size)`' in summary


def test_copied_pages_come_with_their_list_and_cure(run):
    explanation = run["test_reading"]["explanation"]
    assert "ROWS → list → 50,000 str copies it" in explanation["summary"]
    assert "NumPy array or Arrow table" in explanation["advice"]


def test_segments_come_with_the_line_that_makes_them(run):
    summary = run["test_segments"]["explanation"]["summary"]
    assert "SharedMemory(create=True" in summary
    assert "/dev/shm/psm_" in summary
