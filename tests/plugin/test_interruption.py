"""However pytest ends, no worker or folder of ours is left, and what was measured is kept."""

import os
import signal
from pathlib import Path

import pytest
from scenario_runs import eventually

SCENARIOS = """
import subprocess

def test_first(leak, leak_data):
    leak_data("rows", lambda folder: (folder / "rows").touch())
    with leak.peak("10 MB"):
        pass

@pytest.mark.leak(iterations=10**9)
def test_endless(leak):
    subprocess.run("setsid sleep 600 &", shell=True)
    for index in leak.loop():
        time.sleep(0.001)
        if index == 20:
            open("looping", "w").close()
"""


def interrupted(project, number, *args):
    process = project.write(SCENARIOS).start(*args)
    try:
        assert eventually((project.folder / "looping").exists)
        assert len(project.leftovers()) >= 5  # the folder, pytest, a launcher, a worker, a sleep
    finally:
        os.killpg(process.pid, number)
    run = project.finish(process)
    assert eventually(lambda: not project.leftovers()), project.leftovers()
    return run


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 2), (signal.SIGTERM, 143)])
def test_an_interrupted_run_keeps_its_samples(project, number, status):
    run = interrupted(project, number)
    assert run.status == status
    assert run["test_first"]["verdict"] == "within_budget"
    assert run["test_endless"]["outcome"] == "interrupted"
    assert run["test_endless"]["iterations"] >= 20


def test_a_killed_run_keeps_the_scenarios_that_ended(project):
    run = interrupted(project, signal.SIGKILL)
    assert run["test_first"]["verdict"] == "within_budget"
    assert run["test_endless"]["outcome"] == "interrupted"


def test_a_slow_disk_does_not_cost_a_killed_run_its_results(project):
    slow_disk = """
        def stall(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith("results.json"):
                time.sleep(0.5)

        sys.addaudithook(stall)
    """
    run = interrupted(project.write(slow_disk, "conftest.py"), signal.SIGKILL)
    assert run["test_first"]["verdict"] == "within_budget"
    assert run["test_endless"]["outcome"] == "interrupted"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_xdist_run_leaves_nothing(project, number):
    assert interrupted(project, number, "-n", "2").status != 0


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_pytest_timeout_ends_the_worker(project, method):
    run = project.write(SCENARIOS).run("-k", "endless", "--timeout=4", f"--timeout-method={method}")
    assert run.status == 1
    assert "Timeout" in run.output
    assert eventually(lambda: not project.leftovers()), project.leftovers()
    assert run["test_endless"]["outcome"] == {"signal": "failed", "thread": "interrupted"}[method]


@pytest.fixture
def small_cgroup():
    """A memory cgroup of 400 MB inside our own, where this user may make one."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    v1 = "memory" in paths
    parent = Path("/sys/fs/cgroup", "memory" if v1 else "", paths["memory" if v1 else ""][1:])
    folder = parent / f"leakcheck-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        limit = folder / ("memory.limit_in_bytes" if v1 else "memory.max")
        if not limit.exists():
            pytest.skip("the memory controller is not delegated")
        limit.write_text("400000000")
        yield folder
    finally:
        eventually(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_a_cgroups_limit_sets_max_memory_and_its_oom_killer_takes_only_the_worker(
    project, small_cgroup
):
    project.write("""
        def grow(leak):
            kept = []
            for _ in leak.loop():
                assert len(kept) < 1000
                kept.append(b"x" * 1_000_000)
                time.sleep(0.002)

        def test_default(leak):
            grow(leak)

        @pytest.mark.leak(max_memory="10 GB")
        def test_unguarded(leak):
            grow(leak)
    """)
    enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(small_cgroup / "cgroup.procs")]
    run = project.run(launch=enter)
    assert run["test_default"]["verdict"] == "leak"
    assert run["test_default"]["peak"] < 220e6
    assert "OOM killer" in run["test_unguarded"]["message"]
