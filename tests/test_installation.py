"""The package as a user gets it: built, installed elsewhere, and without TensorFlow."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from leakcheck.environments import UnavailableError, indexes, interpreters

ROOT = Path(__file__).parents[1]
SCENARIOS = """
def test_flat(leak):
    for _ in leak.loop():
        bytes(1000)

def test_leaking(leak):
    kept = []
    for _ in leak.loop():
        kept.append(bytes(1000))
"""


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    """With the mirror and the certificate in pip's settings, which uv does not read."""
    succeed(find_uv_bin(), *arguments, env=os.environ | indexes.configured().uv_variables)


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder / "dist", ROOT)
    return str(next((folder / "dist").glob("*.whl")))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"pytest-leakcheck @ git+{ROOT.as_uri()}"


@pytest.mark.parametrize(
    ("python", "source", "pytest_release"),
    [
        ("3.10", wheel, "pytest==8.0.*"),
        ("3.13", wheel, "pytest>=9"),
        ("3.10", git_url, "pytest>=9"),
        ("3.13", git_url, "pytest<9"),
    ],
)
def test_a_users_scenario_and_the_shipped_suite_run(tmp_path, python, source, pytest_release):
    try:
        interpreter = interpreters.find(python).path
    except UnavailableError as error:
        pytest.skip(str(error))
    bin_folder = tmp_path / "venv/bin"
    uv("venv", "--python", interpreter, tmp_path / "venv")
    install = ["pip", "install", "--compile-bytecode", "--python", bin_folder / "python"]
    uv(*install, source(tmp_path), pytest_release)
    assert list((tmp_path / "venv").glob("lib/*/site-packages/leakcheck/py.typed"))

    work = tmp_path / "work"
    work.mkdir()
    (work / "test_mine.py").write_text(SCENARIOS)
    options = {"cwd": work, "env": {k: v for k, v in os.environ.items() if "PYTEST" not in k}}

    def results():
        return json.loads((work / "out.json").read_text())["results"]

    mine = subprocess.run([bin_folder / "pytest", "-m", "leak", "--leak-json=out.json"], **options)
    assert mine.returncode == 1
    assert [entry["verdict"] for entry in results()] == ["flat", "leak"]

    selection = [] if (python, source) == ("3.13", wheel) else ["-k", "npz"]
    output = succeed(
        bin_folder / "leakcheck", "suite", "--leak-json=out.json", *selection, **options
    )
    assert "could not import 'tensorflow'" in output
    assert {"flat", "leak"} <= {entry["verdict"] for entry in results() if "npz" in entry["id"]}
