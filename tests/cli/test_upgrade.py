"""`leakcheck upgrade` in an environment of its own, against a loopback index."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from leakcheck.environments import indexes, uv
from tests.environments.local_index import serving, wheel

LOADER = """
KEPT = []
def read(): KEPT.extend([bytes({read})] if {read} else [])
def decode(): KEPT.extend([bytes({decode})] if {decode} else [])
"""

SCENARIOS = """
import loader, mine

pytestmark = pytest.mark.leak(iterations=3000, max_slope="500 B")

def test_read(): loader.read()
def test_decode(): loader.decode()
def test_steady(): assert mine.EDITABLE

def test_removed():
    import loader_parts.old
"""


@pytest.fixture(scope="module")
def python(shared_project):
    """It has loader 1.0 and an editable project, and reaches leakcheck through a .pth file."""
    folder = shared_project.folder
    with serving(folder / "caches") as index:
        files = {"loader.py": LOADER.format(read=0, decode=2000), "loader_parts/old.py": ""}
        index._offer("loader", *wheel("loader", "1.0", files, ["helper"]), "2020-01-01", False)
        index.add("loader", "2.0", source=LOADER.format(read=300, decode=0), requires=["helper>=2"])
        index.add("plugin", "1.0", requires=["loader<2"])
        index.add("plugin", "2.0", requires=["loader"])
        for version in ("1.0", "2.0"):
            for name in ("helper", "bystander"):
                index.add(name, version)
        python = folder / ".venv/bin/python"
        uv.run("venv", "--python", sys.executable, folder / ".venv")
        pins = [f"{name}==1.0" for name in ("loader", "plugin", "helper", "bystander")]
        uv.run("pip", "install", "-p", python, *pins, settings=indexes.configured().uv_variables)
        (site,) = folder.glob(".venv/lib/*/site-packages")
        ours = [Path(__file__).parents[2], sysconfig.get_path("purelib")]
        (site / "paths.pth").write_text("\n".join(map(str, [folder / "src", *ours])))
        (site / "mine-1.0.dist-info").mkdir()
        (site / "mine-1.0.dist-info/direct_url.json").write_text('{"url": "file:///src"}')
        (site / "mine-1.0.dist-info/METADATA").write_text(
            "Name: mine\nVersion: 1.0\nRequires-Dist: loader<2\n"
        )
        shared_project.write("EDITABLE = True", "src/mine.py").write(SCENARIOS, "work/test_it.py")
        yield python


def upgrade(project, python, *words, folder="work"):
    (project.folder / folder).mkdir(exist_ok=True)
    command = [python, "-m", "leakcheck", "upgrade", *words]
    options = {"cwd": project.folder / folder, "env": project.environment()}
    return subprocess.run(command, capture_output=True, text=True, **options)


def contents(python):
    files = (path for path in python.parents[1].rglob("*") if path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files if path.is_file() and not path.is_symlink()}


def test_it_says_what_changes_and_what_gets_worse_and_leaves_the_original(shared_project, python):
    before = contents(python)
    done = upgrade(shared_project, python, "loader")
    assert done.returncode == 1, done.stdout + done.stderr
    packages, worse, better, not_compared, counts, _ = done.stdout.split("\n\n")
    assert [line.split() for line in packages.splitlines()[1:]] == [
        *([name, "1.0", "→", "2.0"] for name in ("helper", "loader", "plugin")),
        ["but", "mine", "asks", "for", "loader<2"],
    ]
    # It is within its limit on both sides, and worse by the baseline's rule.
    assert worse.startswith("Worse:\n  test_it.py::test_read\n")
    assert "then  flat, +3" in worse
    assert "(limit 500 B)" in worse
    assert better.startswith("Better:\n  test_it.py::test_decode\n    here  leak")
    assert "No module named 'loader_parts'" in not_compared
    assert counts == "Scenarios: 1 worse, 1 better, 1 not compared, 1 the same."
    assert contents(python) == before


def test_a_scenario_that_stops_working_is_no_pass_and_the_copy_is_cached(shared_project, python):
    upgrade(shared_project, python, "loader==2.0", folder="empty")
    done = upgrade(shared_project, python, "loader==2.0", "--", "-k", "removed")
    assert done.returncode == 2, done.stdout + done.stderr
    assert "0 worse, 0 better, 1 not compared, 0 the same" in done.stdout
    assert "making an environment" not in done.stderr


@pytest.mark.parametrize(("release", "gains_it"), [("2.4.0", True), ("2.4.1", False)])
def test_without_scenarios_it_gives_the_known_leaks(shared_project, python, release, gains_it):
    old = wheel("numpy", release, {})  # empty, so that the real one is still imported
    (shared_project.folder / old[0]).write_bytes(old[1])
    done = upgrade(shared_project, python, str(shared_project.folder / old[0]), folder="empty")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no scenario here" in done.stdout
    assert ("np.eye" in done.stdout.partition("the move gains")[2]) == gains_it


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["loader==1.0"], 0, "nothing would change"),
        (["loader==9"], 2, "cannot install loader==9"),
        (["loader=2"], 2, "is not a requirement"),
        ([], 2, "give requirements"),
        (["loader", "-k", "read"], 2, "after `--`"),
        (["loader", "--", "--leak-with=x"], 2, "both sides"),
        (["loader", "--", "-k", "mistyped"], 2, "`-k mistyped` selects no scenario"),
    ],
)
def test_what_needs_no_comparison_is_answered_at_once(shared_project, python, words, status, said):
    done = upgrade(shared_project, python, *words)
    assert done.returncode == status
    assert said in done.stdout + done.stderr
