import subprocess
import sys

import pytest

BLOCK = """
def test_block(leak):
    with leak.peak("100 MB"):
        pass
"""


@pytest.mark.parametrize("given_in", ["arguments", "PYTEST_ADDOPTS", "a file"])
def test_a_file_after_a_space_does_not_move_the_rootdir(project, tmp_path_factory, given_in):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "conftest.py").write_text("raise SystemExit('not this project')")
    (elsewhere / "out.json").touch()
    project.json = elsewhere / "out.json"
    project.write("[pytest]\nleak_max_peak = 77 MB", "pytest.ini").write(BLOCK)
    flag = ["--leak-json", str(project.json)]
    variables = {"PYTEST_ADDOPTS": " ".join(flag)} if given_in == "PYTEST_ADDOPTS" else {}
    if given_in == "a file":
        project.write("\n".join([*flag, "--timeout", "99"]), "flags")
        flag = ["@flags"]
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *([] if variables else flag)],
        cwd=project.folder,
        env=project.environment(**variables),
        stdout=subprocess.PIPE,
        text=True,
    )
    run = project.finish(process)
    assert (run.status, run.output.count("test session starts")) == (0, 1)
    assert run["test_block"]["max_peak"] == 77e6
    assert run["test_block"]["id"] == "test_it.py::test_block"


def test_a_file_after_a_switch_is_still_a_test(project):
    assert project.write(BLOCK).run("--leak-strict", "test_it.py").status == 0
