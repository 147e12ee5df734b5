"""Scenarios beside xdist, coverage, reruns, random order and asyncio."""

import json
import socket
import subprocess
import sys


def test_coverage_is_reported_and_kept_out_of_the_worker(run_module):
    source = "def test_it(leak):\n    assert sys.gettrace() is None\n    flat(leak)"
    result = run_module(source, "--cov=.", "--cov-fail-under=1")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["test_it.py*%"])


def test_a_rerun_gets_a_new_worker_and_one_result(run_module, pytester):
    source = """
        def test_it(leak):
            first = not os.path.exists("ran")
            open("ran", "w").close()
            leaking(leak) if first else flat(leak)
    """
    result = run_module(source, "--reruns=2", "--only-rerun=LeakError", "--leak-json=out.json")
    assert result.parseoutcomes() == {"passed": 1, "rerun": 1}
    (entry,) = json.loads((pytester.path / "out.json").read_text())["results"]
    assert (entry["outcome"], entry["verdict"]) == ("passed", "flat")


def test_pytest_randomly_gives_the_worker_the_runs_seed(run_module, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:asyncio")
    source = """
        @pytest.mark.parametrize("n", range(2))
        def test_it(leak, n, pytestconfig):
            print("worker's seed", pytestconfig.getoption("randomly_seed"))
            flat(leak)
    """
    result = run_module(source, "-s")
    result.assert_outcomes(passed=2)
    seed = str(result.stdout).split("--randomly-seed=")[1].split()[0]
    assert str(result.stdout).count(f"worker's seed {seed}\n") == 2


def test_an_async_test_works_with_the_fixture_and_says_why_not_without(run_module, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:randomly --asyncio-mode=auto")
    result = run_module("""
        async def test_fixture(leak): flat(leak)
        async def test_marker_alone(): pass
    """)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*cannot repeat an async test*"])


def test_shared_data_is_built_once_for_all_xdist_workers_and_again_after_a_failure(
    run_module, pytester
):
    source = """
        def build(folder):
            assert os.listdir(folder) == []
            (folder / "rows").write_text("complete")
            with open("builds", "a") as builds:
                print("built", file=builds)
            if os.path.getsize("builds") == 6:
                os.abort()

        @pytest.mark.parametrize("n", range(6))
        @pytest.mark.leak(env={"ANY": "value"})
        def test_it(leak, leak_data, n):
            assert (leak_data("../rows", build) / "rows").read_text() == "complete"
            flat(leak)
    """
    run_module(source, "-n", "2").assert_outcomes(passed=5, failed=1)
    assert (pytester.path / "builds").read_text() == "built\n" * 2


def test_under_xdist_a_scenario_knows_its_worker_and_what_the_controller_sent(run_module, pytester):
    pytester.makeconftest("""
        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                with open("controllers", "a") as controllers:
                    controllers.write("one")

        def pytest_configure_node(node):
            node.workerinput.update(database=("main", b"key"), unusual=frozenset("a"))
    """)
    source = """
        def test_it(leak, worker_id, pytestconfig):
            assert worker_id == "gw0" and pytestconfig.workerinput["database"] == ("main", b"key")
            flat(leak)
    """
    run_module(source, "-n", "1").assert_outcomes(passed=1)
    assert (pytester.path / "controllers").read_text() == "one"


def test_results_arrive_whole_from_a_remote_xdist_worker(run_module, pytester):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-um", "execnet.script.socketserver", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Accept loop" in line for line in server.stdout)
            remote = f"socket={address}//chdir={pytester.path}"
            source = "def test_flat(leak): flat(leak)\ndef test_leaking(leak): leaking(leak)"
            result = run_module(source, "-d", "--tx", remote, "--leak-json=out.json")
        finally:
            server.kill()
    result.assert_outcomes(passed=1, failed=1)
    entries = json.loads((pytester.path / "out.json").read_text())["results"]
    assert [entry["verdict"] for entry in entries] == ["flat", "leak"]
    assert entries[1]["signals"]["heap"]["samples"][-1][0] == 3000
