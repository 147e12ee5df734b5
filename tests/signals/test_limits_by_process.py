"""A limit on descriptors is one process's, however many the tree holds."""

import pytest

SCENARIOS = """
import multiprocessing

pytestmark = pytest.mark.leak(iterations=400, max_slope="100 KB")
FORK = multiprocessing.get_context("fork")

def lose_a_descriptor():
    os.open(os.devnull, os.O_RDONLY)

def test_many_children(leak):
    def results():
        with FORK.Pool(12) as pool:
            while True:
                yield pool.apply(abs, (1,))

    for _ in leak.loop(results()):
        pass

def test_a_child_runs_out(leak):
    with FORK.Pool(1) as pool:
        for _ in leak.loop():
            pool.apply(lose_a_descriptor)
"""


@pytest.fixture(scope="module")
def run(shared_project):
    launch = ["sh", "-c", 'ulimit -n 200 && exec "$@"', "sh"]
    return shared_project.write(SCENARIOS).run(launch=launch)


def test_a_pool_may_hold_more_than_one_process_could(run):
    entry = run["test_many_children"]
    assert entry["outcome"] == "passed", run.output
    assert entry["signals"]["fds"]["samples"][-1][1] > 200


def test_a_child_is_stopped_before_its_own_limit(run):
    entry = run["test_a_child_runs_out"]
    assert (entry["verdict"], entry["signal"]) == ("leak", "fds")
    assert "Too many open files" not in run.output
