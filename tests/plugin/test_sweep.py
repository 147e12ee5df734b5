"""`--leak-all`, and the marker's `fixtures` option."""

import pytest

ORDINARY = """
import logging, unittest, warnings
from unittest import mock

KEPT, RUNS = [], []

@pytest.fixture(scope="module")
def store():
    return {}

@pytest.fixture
def rows(store, request):
    yield iter(range(3))
    assert request.node.call_report.passed

@pytest.fixture
def subscribed():
    KEPT.append(bytes(500))

def test_small_leak_in_a_fixture(subscribed):
    pass

def test_large_leak():
    KEPT.append(bytes(5000))

def test_used_up_fixtures(rows, tmp_path, tmp_path_factory, monkeypatch):
    assert list(rows) == [0, 1, 2]
    (tmp_path / "checkpoints").mkdir()
    tmp_path_factory.mktemp("more")
    assert "SWEPT" not in os.environ
    monkeypatch.setenv("SWEPT", "1")

def test_what_pytest_notes(caplog, capsys, recwarn, record_property, request):
    logging.warning("skipped")
    print("read")
    warnings.warn("old")
    record_property("rows", 3)
    request.applymarker(pytest.mark.filterwarnings("default"))
    assert (len(caplog.records), capsys.readouterr().out, len(recwarn)) == (1, "read\\n", 1)

class TestPlain:
    def setup_method(self):
        assert not vars(self)
        self.writer = mock.Mock()

    def test_new_instance(self):
        self.writer.log()
        self.writer.log.assert_called_once()

class TestCase(unittest.TestCase):
    def setUp(self):
        self.rows = []
        self.addCleanup(self.rows.clear)

    def test_set_up(self):
        self.rows.append(1)
        self.assertEqual(len(self.rows), 1)

    def test_only_twice(self):
        RUNS.append(1)
        self.assertLess(len(RUNS), 3)

def test_broken():
    assert 1 + 1 == 3

def test_only_once():
    assert not RUNS
    RUNS.append(1)

def test_dies_when_repeated():
    if RUNS:
        os._exit(7)
    RUNS.append(1)

@pytest.mark.leak(fixtures="each")
def test_asked_for_each():
    assert not RUNS
    RUNS.append(1)

@pytest.mark.leak
def test_marked_keeps_its_fixtures(rows):
    assert list(rows) == [0, 1, 2]

@pytest.mark.leak(fixtures="each")
def test_each_with_a_loop(leak):
    pass
"""
CONFTEST = """
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    setattr(item, call.when + "_report", (yield).get_result())
"""


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write(ORDINARY).write(CONFTEST, "conftest.py")
    return shared_project.run("--leak-all", "--leak-iterations=1500")


@pytest.mark.parametrize(
    "name", ["test_used_up_fixtures", "test_what_pytest_notes", "test_new_instance", "test_set_up"]
)
def test_a_healthy_test_passes_with_new_fixtures_each_time(run, name):
    assert run[name]["outcome"] == "passed", run.output
    assert run[name]["verdict"] in ("flat", "bounded")
    assert run[name]["iterations"] == 1500


def test_the_summary_ranks_the_leaks(run):
    assert run["test_large_leak"]["slope"] == pytest.approx(5050, rel=0.05)
    assert run["test_small_leak_in_a_fixture"]["slope"] == pytest.approx(550, rel=0.1)
    first, second = run.output.split("2 of 6 judged tests leak:\n")[1].splitlines()[:2]
    assert first.endswith("::test_large_leak")
    assert second.endswith("::test_small_leak_in_a_fixture")
    assert "--leak-all --leak-explain" in run["test_large_leak"]["message"]


def test_a_test_that_fails_once_fails_as_usual(run):
    assert run["test_broken"]["outcome"] == "failed"
    assert run["test_broken"]["message"] == "assert (1 + 1) == 3"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("test_only_once", "run 2 raised AssertionError"),
        ("test_only_twice", "run 3 raised AssertionError"),
        ("test_dies_when_repeated", "the worker exited with status 7"),
    ],
)
def test_a_test_that_cannot_be_repeated_is_listed_and_passes(run, name, reason):
    assert (run[name]["outcome"], run[name]["verdict"]) == ("passed", None)
    assert f"{name}  cannot be repeated: {reason}" in run.output


def test_a_marked_test_that_fails_later_says_that_it_passed_first(run):
    assert "passed once, and failed in its run 2" in run["test_asked_for_each"]["message"]
    assert "The first iteration passed, and iteration 2 failed" in run.output
    assert 'fixtures="each"' in run["test_marked_keeps_its_fixtures"]["message"]


def test_each_is_refused_beside_the_leak_fixture(run):
    assert "cannot go with the `leak` fixture" in run["test_each_with_a_loop"]["message"]


@pytest.mark.parametrize("flags", [[], ["--leak-in-process"]], ids=["worker", "in process"])
def test_a_slow_test_is_listed_and_passes(project, flags):
    project.write("def test_slow(): time.sleep(0.3)")
    run = project.run("--leak-all", "--leak-max-seconds=0.5", *flags)
    assert run.status == 0, run.output
    assert "test_slow  too slow to judge" in run.output


def test_a_test_that_needs_more_than_max_memory_is_listed_and_skipped(project):
    project.write("def test_large(): data = b'x' * 300_000_000; time.sleep(30)")
    run = project.run("--leak-all", "--leak-max-memory=100MB")
    assert (run.status, run["test_large"]["outcome"]) == (0, "skipped"), run.output
    assert "0 of 0 judged" in run.output and "test_large  too large to judge" in run.output


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_the_reports_of_subtests_are_not_a_leak(project):
    project.write("""
        import unittest

        pytestmark = pytest.mark.leak(iterations=1000)

        def test_in_a_loop(leak, subtests):
            for index in leak.loop():
                with subtests.test(index=index):
                    pass

        class TestCase(unittest.TestCase):
            @pytest.mark.leak(fixtures="each")
            def test_repeated(self):
                with self.subTest(size=1):
                    pass
    """)
    run = project.run("-v")
    assert [entry["verdict"] for entry in run.entries] == ["flat", "flat"], run.output
