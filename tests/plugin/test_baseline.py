import json
import shutil

import pytest

SCENARIOS = """
WORSE = "WORSE" in os.environ
pytestmark = pytest.mark.leak(max_slope="1 KB", iterations=5000)

def keep(leak, size):
    kept = []
    for _ in leak.loop():
        kept.append(bytes(size))

def test_same(leak):
    keep(leak, 100)

def test_better(leak):
    keep(leak, 100 if WORSE else 300)

def test_slope(leak):
    keep(leak, 200 if WORSE else 100)

def test_peak(leak):
    with leak.peak("1 GB"):
        data = b"x" * int(60e6 if WORSE else 30e6)

def test_smaller_block(leak):
    for name, size in [("large", 80e6), ("small", 40e6 if WORSE else 5e6)]:
        with leak.peak("1 GB", name=name):
            b"x" * int(size)

@pytest.mark.leak(leaks_on="pytest")
def test_known(leak):
    keep(leak, 3000 if WORSE else 2000)

@pytest.mark.parametrize("name", ["new" if WORSE else "gone"])
def test_renamed(leak, name):
    keep(leak, 0)
"""


@pytest.fixture(scope="module")
def baseline(shared_project):
    assert shared_project.write(SCENARIOS).run().status == 0
    return shutil.copy(shared_project.json, shared_project.folder / "main.json")


@pytest.mark.parametrize("args", [(), ("-n", "2"), ("--rootdir=..",)], ids=str)
def test_only_what_is_clearly_worse_fails_and_both_figures_are_shown(
    shared_project, baseline, args
):
    run = shared_project.run(f"--leak-baseline={baseline}", *args, WORSE="1")
    failed = {entry["id"].split("::")[1] for entry in run.entries if entry["outcome"] == "failed"}
    assert failed == {"test_slope", "test_peak", "test_smaller_block", "test_known"}
    assert run["test_slope"]["verdict"] == "flat"
    assert "slope is worse than the baseline's: 26" in run["test_slope"]["message"]
    assert "an iteration, was 15" in run["test_slope"]["message"]
    assert "peak is worse than the baseline's: " in run["test_peak"]["message"]
    assert "baseline: 1 new, with nothing to compare: " in run.output
    assert (
        "baseline: 1 in the baseline, but not in this run: test_it.py::test_renamed[gone]"
        in run.output
    )


def test_a_different_environment_is_named(project, baseline):
    document = json.loads(baseline.read_text())
    for entry in document["results"]:
        entry["environment"]["python"] = "3.9.0"
    (project.folder / "old.json").write_text(json.dumps(document, indent=2), encoding="utf-16")
    run = project.write(SCENARIOS).run("--leak-baseline=old.json", "-k", "same")
    assert run.status == 0
    assert "baseline: the environment differs: Python 3.9.0 → 3." in run.output


BATCHES = """
import numpy as np

WORSE = "WORSE" in os.environ

@pytest.mark.leak(iterations=4000)
def test_random_sizes(leak):
    rng = np.random.default_rng(3 if WORSE else 7)  # its largest draw is twice the other's
    for _ in leak.loop():
        np.ones(int(rng.lognormal(10, 1.2))).sum()

@pytest.mark.leak(iterations=2000)
def test_fixed_sizes(leak):
    for index in leak.loop():
        np.ones((3_000_000 if WORSE else 1_000_000) if index % 50 == 49 else 1000).sum()
"""


def test_a_peak_that_chance_sets_is_not_worse_and_one_that_the_code_sets_is(project):
    before = project.write(BATCHES).run()
    shutil.copy(project.json, project.folder / "main.json")
    after = project.run("--leak-baseline=main.json", WORSE="1")
    assert after["test_random_sizes"]["peak"] > 1.5 * before["test_random_sizes"]["peak"]
    assert after["test_random_sizes"]["outcome"] == "passed"
    assert "peak is worse" in after["test_fixed_sizes"]["message"]
