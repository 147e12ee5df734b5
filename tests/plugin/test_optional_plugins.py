"""Scenarios beside plugins that patch Python, or that act on the tests around them."""

import sys
from pathlib import Path

import pytest

PLUGINS = Path(sys.prefix, "plugins")
pytestmark = pytest.mark.skipif(not PLUGINS.is_dir(), reason="`make frameworks` installs them")

SCENARIOS = """
import multiprocessing, socket
pytestmark = pytest.mark.leak(iterations=3000)

def loop(leak, step=lambda: None):
    for _ in leak.loop():
        step()

@pytest.mark.dependency()
def test_passes(leak): loop(leak)
@pytest.mark.dependency()
def test_fails(leak): assert False
@pytest.mark.dependency(depends=["test_passes"])
def test_after_a_pass(leak): loop(leak)
@pytest.mark.dependency(depends=["test_fails"])
def test_after_a_failure(leak): loop(leak)

@pytest.mark.order(after="test_passes")
def test_ordered(leak): loop(leak)

def test_variable(leak):
    assert os.environ["FLAGS"] == "given:added"
    loop(leak)

@pytest.mark.leak(env={"FLAGS": "marked"})
def test_marked_variable(leak):
    assert os.environ["FLAGS"] == "marked"
    loop(leak)

def test_no_network(leak):
    with pytest.raises(RuntimeError, match="tried to use socket"):
        socket.socket()
    loop(leak)

def test_no_network_in_a_child(leak):
    ours, theirs = os.pipe(), os.pipe()
    def serve(kept=[]):
        while os.read(ours[0], 1):
            kept.append(bytes(100))
            os.write(theirs[1], b".")
    multiprocessing.get_context("fork").Process(target=serve, daemon=True).start()
    loop(leak, lambda: os.write(ours[1], b".") and os.read(theirs[0], 1))

@pytest.mark.parametrize("size", [0, 1000])
def test_fake_files(leak, fs, size):
    fs.create_file("/rows", contents="x" * size)
    assert not os.path.exists("/etc")
    kept = []
    loop(leak, lambda: size and kept.append(bytes(os.path.getsize("/rows"))))
"""


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write("[pytest]\nenv = FLAGS={FLAGS}:added", "pytest.ini").write(SCENARIOS)
    flags = ["--disable-socket", "--error-on-failed-ordering"]
    return shared_project.run(*flags, PYTHONPATH=str(PLUGINS), FLAGS="given")


@pytest.mark.parametrize(
    "name",
    ["after_a_pass", "ordered", "variable", "marked_variable", "no_network", "fake_files[0]"],
)
def test_what_passes_as_a_plain_test_is_flat(run, name):
    assert run[f"test_{name}"]["verdict"] == "flat", run.output


def test_a_scenario_is_skipped_if_the_test_that_it_depends_on_failed(run):
    assert run["test_after_a_failure"]["outcome"] == "skipped"


@pytest.mark.parametrize(
    ("name", "size"), [("no_network_in_a_child", 100), ("fake_files[1000]", 1000)]
)
def test_a_leak_is_measured_by_the_heap(run, name, size):
    result = run[f"test_{name}"]
    assert (result["verdict"], result["signal"]) == ("leak", "heap"), run.output
    assert size < result["slope"] < size + 100
