"""Whatever a scenario does, the run goes on, says what happened and leaves nothing behind."""

import pytest

SCENARIOS = """
import ctypes, resource, signal, socket, stat, subprocess, threading
import numpy as np

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def at_step_50(leak, action):
    for index in leak.loop():
        if index == 50:
            action()

def write_to_sockets():
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        path = f"/proc/self/fd/{descriptor}"
        if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
            os.write(descriptor, b"stray bytes\\n")

def hang_holding_the_gil():
    ctypes.PyDLL(None).sleep(600)

def flood_and_raise():
    for _ in range(100):
        print("x" * 1_000_000)
    raise ValueError("after the flood")

def fork_and_crash():
    if os.fork() == 0:
        time.sleep(600)
    os.abort()

ACTIONS = {
    "segfault": lambda: ctypes.string_at(0),
    "sigkill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "sigterm_to_group": lambda: os.killpg(0, signal.SIGTERM),
    "sigint": lambda: signal.raise_signal(signal.SIGINT),
    "exit_0": lambda: os._exit(0),
    "sys_exit": lambda: sys.exit(3),
    "pytest_exit": lambda: pytest.exit("enough"),
    "closes_all": lambda: os.closerange(3, 1000),
    "garbles_channel": write_to_sockets,
    "kills_parent": lambda: (os.kill(os.getppid(), signal.SIGKILL), time.sleep(600)),
    "child_holds_channel": fork_and_crash,
    "flood": flood_and_raise,
    "breakpoint": breakpoint,
}

@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.leak(expect="leak")
def test_mid_step(leak, action):
    at_step_50(leak, ACTIONS[action])

@pytest.mark.leak(leaks_on="numpy>=1")
def test_crash_of_a_known_leak(leak):
    at_step_50(leak, os.abort)

@pytest.mark.leak(timeout=2)
class TestHangs:
    @pytest.fixture
    def slow_setup(self):
        time.sleep(600)

    @pytest.fixture
    def slow_teardown(self):
        yield
        time.sleep(600)

    def test_in_setup(self, leak, slow_setup):
        pass

    def test_in_step(self, leak):
        at_step_50(leak, hang_holding_the_gil)

    def test_stopped(self, leak):
        at_step_50(leak, lambda: signal.raise_signal(signal.SIGSTOP))

    def test_in_teardown(self, leak, slow_teardown):
        at_step_50(leak, int)

    @pytest.mark.leak(iterations=30)
    def test_timeout_is_for_each_step(self, leak):
        for _ in leak.loop():
            time.sleep(0.1)

@pytest.mark.leak(max_memory="300 MB", min_iterations=100_000)
class TestRunaways:
    def run_away(self, leak, start):
        kept = []
        for index in leak.loop():
            if index >= start:
                assert len(kept) < 100, "nobody stopped it"
                kept.append(np.ones(10_000_000, np.uint8))
                time.sleep(0.02)

    def test_between_samples(self, leak):
        self.run_away(leak, start=30_000)

    @pytest.mark.leak(leaks_on="numpy>=1")
    def test_known_runaway(self, leak):
        self.run_away(leak, start=0)

    def fill(self):
        kept = [np.ones(10_000_000, np.uint8) for _ in range(200)]
        raise AssertionError("nobody stopped it")

    def test_within_one_step(self, leak):
        at_step_50(leak, self.fill)

    def test_within_a_block(self, leak):
        with leak.peak("1 GB"):
            self.fill()

def test_descriptors(leak):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    for _ in leak.loop():
        os.dup(0)

@pytest.mark.leak(min_iterations=10_000)  # or 300 threads would be a leak already
def test_threads(leak):
    for _ in leak.loop():
        assert threading.active_count() < 5000, "nobody stopped it"
        threading.Thread(target=time.sleep, args=[600]).start()

def test_never_loops(leak):
    pass

def test_never_iterates(leak):
    leak.loop()

def test_breaks(leak):
    for index in leak.loop():
        if index == 50:
            break

def test_empty(leak):
    list(leak.loop([]))

def test_one_shot(leak):
    list(leak.loop(iter(range(100))))

def test_loop_of_a_number(leak):
    leak.loop(1000)

def test_second_loop(leak):
    at_step_50(leak, int)
    leak.loop()

@pytest.mark.leak(max_seconds=0.3)
def test_too_slow(leak):
    for _ in leak.loop():
        time.sleep(0.2)

def test_bad_block(leak):
    with leak.peak("1,5 MB"):
        pass

def test_copies_of_a_list(leak):
    with leak.copies(of=[1, 2], at_most=2):
        pass

def test_bad_counter(leak):
    leak.track("cache", lambda: None)
    at_step_50(leak, int)

def test_assertion_after_loop(leak):
    at_step_50(leak, int)
    batches = 1
    assert batches == 2

def test_strays(leak):
    subprocess.run("setsid sleep 600 &", shell=True)
    threading.Thread(target=time.sleep, args=[600]).start()
    os.close(1)
    at_step_50(leak, int)

def test_busy_thread(leak):
    data = np.ones(100_000)
    def spin():
        while True:
            np.sin(data, out=data)
    threading.Thread(target=spin).start()
    at_step_50(leak, int)
"""


@pytest.fixture(scope="module")
def run(shared_project):
    return shared_project.write(SCENARIOS).run()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("test_mid_step[segfault]", ["SIGSEGV", "iteration 50", "ctypes.string_at(0)"]),
        ("test_mid_step[sigkill]", ["SIGKILL", "OOM killer"]),
        ("test_mid_step[sigterm_to_group]", ["SIGTERM"]),
        ("test_mid_step[sigint]", ["KeyboardInterrupt"]),
        ("test_mid_step[exit_0]", ["exited with status 0 before a verdict"]),
        ("test_mid_step[sys_exit]", ["SystemExit: 3"]),
        ("test_mid_step[pytest_exit]", ["ended its session", "enough"]),
        ("test_mid_step[closes_all]", ["channel to the worker was lost"]),
        ("test_mid_step[garbles_channel]", ["wrote to the worker's channel", "stray bytes"]),
        ("test_mid_step[kills_parent]", ["lost its launcher"]),
        ("test_mid_step[child_holds_channel]", ["SIGABRT"]),
        ("test_mid_step[flood]", ["after the flood"]),
        ("test_mid_step[breakpoint]", ["--leak-in-process"]),
        ("test_crash_of_a_known_leak", ["SIGABRT"]),
        ("test_in_setup", ["timed out in setup", "in slow_setup"]),
        ("test_in_step", ["timed out", "iteration 50", "in hang_holding_the_gil"]),
        ("test_stopped", ["timed out"]),
        ("test_never_loops", ["neither leak.loop()"]),
        ("test_never_iterates", ["never iterated"]),
        ("test_breaks", ["left after 50 iterations"]),
        ("test_empty", ["is empty"]),
        ("test_one_shot", ["ran out after 100 elements", "pass a callable"]),
        ("test_loop_of_a_number", ["iterations="]),
        ("test_too_slow", ["too few samples", "max_seconds=", "would do"]),
        ("test_bad_block", ["at_most='1,5 MB'", "ambiguous"]),
        ("test_copies_of_a_list", ["of='a list'", "an array"]),
        ("test_bad_counter", ["needs a finite number"]),
    ],
)
def test_a_fault_fails_without_a_verdict_and_says_why(run, name, words):
    entry = run[name]
    assert (entry["outcome"], entry["verdict"]) == ("failed", None)
    assert [word for word in words if word not in entry["message"]] == [], entry["message"]


@pytest.mark.parametrize(
    ("name", "outcome", "verdict", "words"),
    [
        ("test_in_teardown", "failed", "flat", "timed out in teardown"),
        ("test_timeout_is_for_each_step", "passed", "flat", ""),
        ("test_between_samples", "failed", "leak", "stopped at max_memory"),
        ("test_known_runaway", "skipped", "leak", "stopped at max_memory"),
        ("test_within_one_step", "failed", "over_budget", "without a steady rate"),
        ("test_within_a_block", "failed", "over_budget", "stopped at max_memory"),
        ("test_descriptors", "failed", "leak", "before the system's limit on fds"),
        ("test_threads", "failed", "leak", "before the system's limit on threads"),
        ("test_second_loop", "failed", "flat", "only one loop"),
        ("test_assertion_after_loop", "failed", "flat", "assert 1 == 2"),
        ("test_strays", "passed", "flat", ""),
        ("test_busy_thread", "passed", "flat", ""),
    ],
)
def test_a_verdict_is_kept_where_there_is_one(run, name, outcome, verdict, words):
    entry = run[name]
    assert (entry["outcome"], entry["verdict"]) == (outcome, verdict), entry["message"]
    assert words in (entry["message"] or "")


def test_a_runaway_between_samples_has_its_slope(run):
    assert run["test_between_samples"]["slope"] == pytest.approx(10e6, rel=0.1)


def test_samples_survive_a_crash(run):
    entry = run["test_mid_step[segfault]"]
    assert entry["iterations"] == 50
    assert len(entry["signals"]["heap"]["samples"]) >= 3


def test_a_hang_in_setup_is_an_error(run):
    assert "ERROR at setup of TestHangs.test_in_setup" in run.output


def test_only_the_end_of_a_flood_is_shown(run):
    assert 60_000 < len(run.section("test_mid_step[flood]")) < 70_000


def test_nothing_is_left_behind(run, shared_project):
    assert run.status == 1
    assert shared_project.leftovers() == []
