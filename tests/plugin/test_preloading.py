"""A slow library is imported once a run, however a scenario's imports are written."""

import importlib.util
import os
import sys

import pytest

# Stands in for a library's slow import, and notes which process ran it.
LIBRARY = """
IMPORTED_IN, FLAVOUR = os.getpid(), os.environ.get("FLAVOUR")
"""

CHECK = """
@pytest.fixture(autouse=True)
def note(leak, request, record_property):
    with open("setups", "a") as setups:
        print(request.node.name, file=setups)
    with leak.peak("1 GB"):
        yield
    loaded = [sys.modules[name] for name in ("tensorflow", "jax") if name in sys.modules]
    with open("seen", "a") as seen:
        for library in loaded:
            how = "itself" if library.IMPORTED_IN == os.getpid() else "forked"
            print(request.node.name, library.__name__, how, library.FLAVOUR, file=seen)
"""

SCENARIOS = """
import importlib, runpy

def test_in_the_body(): import tensorflow
def test_through_a_module(): import direct
def test_through_a_package(): from package.inner import leaf
def test_another_library(): import jax

@pytest.mark.parametrize("name", ["direct", "jax"])
def test_by_a_parameter(name): importlib.import_module(name)

@pytest.mark.parametrize("path", ["direct.py"])
def test_by_a_path(path): runpy.run_path(path)

def test_computed_first(): importlib.import_module("tcerid"[::-1])
def test_computed_second(): importlib.import_module("wolfrosnet"[::-1])
def test_computed_otherwise():
    try:
        importlib.import_module("xaj"[::-1])
    except Exception:
        open("ran without it", "w").close()

def test_installed_first(): import installed
def test_installed_second(): import installed

def test_variable_first(): import flavoured
def test_variable_second(): import flavoured
def test_after_a_variable(): import direct
"""

METHODS = """
class TestLoading:
    def load(self): import direct
    def test_method_first(self): self.load()
    def test_method_second(self): self.load()
"""


@pytest.fixture(scope="module")
def seen(shared_project):
    project = shared_project
    for library in ("tensorflow", "jax"):
        project.write(LIBRARY, f"libraries/{library}.py")
    project.write("import tensorflow", "direct.py")
    project.write("from . import sibling", "package/inner/leaf.py")
    project.write("from tensorflow import FLAVOUR", "package/inner/sibling.py")
    project.write("os.environ['FLAVOUR'] = 'mint'\nimport tensorflow", "flavoured.py")
    site = "user/lib/python{}.{}/site-packages".format(*sys.version_info)
    project.write("import tensorflow", f"{site}/installed.py")
    path = os.pathsep.join(str(project.folder / folder) for folder in ("libraries", site))
    project.write(CHECK + METHODS, "test_methods.py")
    run = project.write(CHECK + SCENARIOS).run(
        PYTHONPATH=os.pathsep.join([path, os.environ.get("PYTHONPATH", "")]),
        PYTHONUSERBASE=str(project.folder / "user"),
    )
    assert run.status == 0, run.output
    lines = (project.folder / "seen").read_text().splitlines()
    return dict(line.removeprefix("test_").split(" ", 1) for line in lines)


def test_imports_that_the_code_shows_are_made_ahead(seen):
    names = ["in_the_body", "through_a_module", "through_a_package", "by_a_parameter[direct]"]
    for name in [*names, "by_a_path[direct.py]", "after_a_variable"]:
        assert seen[name] == "tensorflow forked None", name
    assert seen["another_library"] == seen["by_a_parameter[jax]"] == "jax forked None"


@pytest.mark.parametrize(
    ("kind", "flavour"),
    [("computed", None), ("installed", None), ("method", None), ("variable", "mint")],
)
def test_the_rest_are_learnt_from_the_first_worker(seen, kind, flavour):
    assert seen[f"{kind}_first"] == f"tensorflow itself {flavour}"
    assert seen[f"{kind}_second"] == f"tensorflow forked {flavour}"


def test_only_a_wrong_guess_starts_again_and_it_never_sees_the_wrong_library(seen, shared_project):
    assert seen["computed_otherwise"] == "jax itself None"
    assert not (shared_project.folder / "ran without it").exists()
    setups = (shared_project.folder / "setups").read_text().split()
    assert {name for name in setups if setups.count(name) > 1} == {"test_computed_otherwise"}


LAZY = """
def __getattr__(name):
    if name != "tf":
        raise AttributeError(name)
    import tensorflow
"""

THRICE = """
@pytest.mark.parametrize("n", range(3))
def test_{}(n): {}
"""

IN_A_THREAD = """
import threading

@pytest.mark.leak(timeout=20)
def test_thread(monkeypatch):
    monkeypatch.setitem(getattr(os, "envi" + "ron"), "FLAVOUR", "lime")
    done = threading.Event()
    def load():
        import jax
        done.set()
    threading.Thread(target=load, daemon=True).start()
    assert done.wait(60)
"""


@pytest.fixture
def run_files(project):
    once = "assert not hasattr(sys, 'part'), 'imported twice'; sys.part = True"
    project.write(LIBRARY, "libraries/jax/__init__.py").write(once, "libraries/jax/part.py")
    project.write(LIBRARY + "if 'jax' in sys.modules: import jax.part", "libraries/tensorflow.py")

    def run_them(*sources):
        for number, source in enumerate(sources):
            project.write(CHECK + source, f"test_{number}.py")
        run = project.run(PYTHONPATH=str(project.folder / "libraries"))
        assert run.status == 0, run.output
        return [line.split()[:3] for line in (project.folder / "seen").read_text().splitlines()]

    return run_them


def by_themselves(seen):
    return [f"{name} {library}" for name, library, how in seen if how == "itself"]


def test_a_second_library_at_the_top_is_learnt_from_the_first_worker(run_files):
    seen = run_files("import jax, jax.part, tensorflow" + THRICE.format("it", "pass"))
    assert (len(seen), by_themselves(seen)) == (6, ["test_it[0] tensorflow"])


def test_the_first_is_still_made_ahead_if_the_second_has_new_variables_each_time(run_files):
    top = "import tensorflow\nos.environ['FLAVOUR'] = str(os.getpid())\nimport jax"
    seen = run_files(top + THRICE.format("it", "pass"))
    assert by_themselves(seen) == [f"test_it[{n}] jax" for n in range(3)]


def test_a_second_library_in_the_test_is_never_made_ahead(run_files):
    """It may be part of a peak, which would then depend on the order of the tests."""
    seen = run_files("import jax" + THRICE.format("it", "import tensorflow"))
    assert by_themselves(seen) == [f"test_it[{n}] tensorflow" for n in range(3)]


def test_a_packages_lazy_import_is_learnt_across_files(run_files, project):
    project.write(LAZY, "lazy.py")
    seen = run_files(*(f"import lazy\ndef test_{name}(): lazy.tf" for name in ("first", "second")))
    assert (len(seen), by_themselves(seen)) == (2, ["test_first tensorflow"])


def test_a_wrong_guess_starts_again_although_a_thread_made_the_import(run_files):
    assert by_themselves(run_files(IN_A_THREAD)) == ["test_thread jax"]


REAL = {
    "torch": "torch.ones(300, 300) @ torch.ones(300, 300); drawn = torch.rand(1).item()",
    "jax": "(jax.numpy.ones((300, 300)) ** 2).block_until_ready(); drawn = n",
}


@pytest.mark.parametrize("library", REAL)
def test_a_real_library_works_after_the_fork_and_draws_new_numbers(project, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    run = project.write(f"""
        @pytest.mark.parametrize("n", range(2))
        @pytest.mark.leak(timeout=100)
        def test_it(leak, n):
            assert "{library}" not in sys.modules and "/{library}" in open("/proc/self/maps").read()
            import {library}
            with leak.peak("1 GB"):
                {REAL[library]}
            open(f"drawn {{drawn}}", "x").close()
    """).run()
    assert run.status == 0, run.output
