"""`leakcheck suite` as a user has it: from the built wheel, in a project of their own."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KNOWN_LEAK = "numpy_arrays/test_object_array_cycle.py"


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site-packages")
    dist = tmp_path_factory.mktemp("dist")
    pytest.importorskip("uv")
    subprocess.run(
        [sys.executable, "-m", "uv", "build", "-q", "--wheel", "-o", dist, ROOT], check=True
    )
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    # An import of any of these now fails as it does where the library is not installed.
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['tensorflow', 'pandas', 'pyarrow', 'h5py']))\n"
    )
    return folder


@pytest.fixture
def suite(site_packages, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    (tmp_path / "conftest.py").write_text("raise SystemExit('the project was loaded')\n")
    environment = {**os.environ, "PYTHONPATH": str(site_packages)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*arguments):
        command = [sys.executable, "-m", "leakcheck", "suite", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, text=True, capture_output=True
        )

    return run


@pytest.mark.parametrize("parallel", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_it_ends_with_the_known_leaks_and_their_cures(suite, site_packages, tmp_path, parallel):
    shipped = site_packages / "leakcheck" / "_fixtures"
    before = sorted(shipped.rglob("*"))

    done = suite("-k", "object_array_cycle or slice_keeps", "--leak-json", "out.json", *parallel)

    assert done.returncode == 0, done.stdout + done.stderr
    summary = done.stdout[done.stdout.index("These versions have") :]
    assert "1 known leak, going by the 2 fixtures" in summary
    assert "Hold the samples in a list" in summary
    assert "fixtures skipped" in summary
    assert done.stdout.count("could not import 'tensorflow'") == 1
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert f"{KNOWN_LEAK}::test_samples_in_a_list" in [result["id"] for result in results]
    assert sorted(shipped.rglob("*")) == before
    assert {path.name for path in tmp_path.iterdir()} == {"pytest.ini", "conftest.py", "out.json"}


def test_a_node_id_from_the_json_selects_one_test_and_its_failure_is_the_status(suite):
    done = suite(f"{KNOWN_LEAK}::test_samples_in_an_object_array", "--runxfail")

    assert done.returncode == 1
    assert " 1 failed in " in done.stdout


def test_a_marker_selects_a_library(suite):
    done = suite("-m", "pillow", "--collect-only", "-q", "--strict-markers")

    selected = [line for line in done.stdout.splitlines() if "::" in line]
    assert selected
    assert all("test_pillow_" in line for line in selected)
    assert "These versions" not in done.stdout


def test_a_mistyped_option_is_refused_without_a_summary(suite):
    done = suite("--leak-jsn", "out.json")

    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "Traceback" not in done.stderr
    assert done.stdout.strip() == ""
