"""Measure old releases through the product, and print the tables of docs/old-releases.md.

    python benchmarks/versions.py [py_func] [tfrecord] [npz] [numpy] [tensorflow]

Needs Python 2.7 (with pip), 3.6, 3.7 and 3.10, the package index and about 12 GB of disk.
Exits 1 if a release does not give its known answer.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from leakcheck.environments import interpreters
from leakcheck.units import format_size

ROOT = Path(__file__).resolve().parent.parent
CASES = "benchmarks/version_cases"
BISECT_SECONDS = 180  # the aim for NumPy, once its environments are cached

Row = tuple[list[str], bool]  # the cells, and whether they are the known answer


class NotMeasuredError(Exception):
    pass


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    print("$ python -m", *arguments, file=sys.stderr, flush=True)
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def scenarios(path: str, *options: str) -> tuple[dict[str, dict[str, Any]], bool]:
    """The results by test name, and whether pytest passed."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "results.json")
        finished = run("pytest", "-q", path, *options, f"--leak-json={report}")
        results = json.loads(report.read_text())["results"] if report.exists() else []
    if not results:
        raise NotMeasuredError(f"pytest ended with status {finished.returncode}")
    if finished.returncode:
        print(finished.stdout, file=sys.stderr)
    return {each["id"].partition("::")[2]: each for each in results}, finished.returncode == 0


def slope(result: dict[str, Any]) -> str:
    if result["slope"] is None:
        return "no verdict"
    return f"`{result['verdict']}`, {format_size(result['slope'])}/it"


def py_func() -> Iterator[Row]:
    names = ["test_with_py_func[short]", "test_with_py_func[long]", "test_without_py_func[short]"]
    yield ["TensorFlow", "`py_func`, short rows", "long rows", "no `py_func`"], True
    for version, verdict in [("1.2.1", "leak"), ("1.3.0", "flat")]:
        options = ["--leak-python=3.6", f"--leak-with=tensorflow=={version}"]
        results, passed = scenarios("fixtures/test_py_func_queue_reader.py", *options)
        verdicts = [results[name]["verdict"] for name in names]
        cells = [version, *(slope(results[name]) for name in names)]
        yield cells, passed and verdicts == [verdict, verdict, "flat"]


def tfrecord() -> Iterator[Row]:
    settings = {
        "1 MB read buffer": "test_read_buffer[1MB]",
        "500 MB read buffer": "test_read_buffer[500MB]",
        "AUTOTUNE": "test_tuning[autotune]",
        "16 parallel, prefetch 10": "test_tuning[parallel16-prefetch10]",
        "16 parallel, prefetch 2": "test_tuning[parallel16-prefetch2]",
    }
    yield ["TensorFlow", *settings], True
    for options in (
        ["--leak-python=3.7", "--leak-with=tensorflow==2.1.0"],
        ["--leak-python=3.7", "--leak-with=tensorflow==2.2.0"],
        ["--leak-with=tensorflow"],
    ):
        results, passed = scenarios("fixtures/test_tfrecord_shuffle_prefetch.py", *options)
        chosen = [results[name] for name in settings.values()]
        if any(result["peak"] is None for result in chosen):
            raise NotMeasuredError(f"a scenario did not loop with {' '.join(options)}")
        cells = [f"{format_size(result['peak'])}; {slope(result)}" for result in chosen]
        yield [chosen[0]["environment"]["packages"]["tensorflow"], *cells], passed


def npz() -> Iterator[Row]:
    yield ["NumPy", "exit status", "verdict", "RSS"], True
    python = next(interpreters.installed((2, 7)), None)
    if python is None:
        raise NotMeasuredError("Python 2.7 is not installed")
    for version, status in [("1.6.1", 1), ("1.6.2", 0)]:
        with tempfile.TemporaryDirectory() as folder:
            # uv makes no environments for Python 2.
            install = ["-m", "pip", "install", "-qq", "--only-binary=:all:", "--target", folder]
            if subprocess.run([python.path, *install, f"numpy=={version}"]).returncode:
                raise NotMeasuredError(f"pip could not install numpy {version} for Python 2.7")
            script = ["env", f"PYTHONPATH={folder}", str(python.path), f"{CASES}/npz_loop.py"]
            finished = run("leakcheck", "watch", "--", *script)
        found = re.match(r"leakcheck watch: (\w+):.*\n +rss +\S+ +(.*)", finished.stdout)
        if found is None:
            raise NotMeasuredError(f"watch ended with status {finished.returncode}")
        cells = [version, str(finished.returncode), f"`{found[1]}`", found[2]]
        yield cells, finished.returncode == status


def bisect(case: str, package: str, start: str, end: str, answer: str) -> tuple[list[Row], float]:
    arguments = ["leakcheck", "bisect", f"{CASES}/{case}", package, "--from", start, "--to", end]
    run(*arguments)  # fills the cache
    began = time.monotonic()
    finished = run(*arguments)
    seconds = time.monotonic() - began
    table, _, conclusion = finished.stdout.strip().partition("\n\n")
    if not conclusion:
        raise NotMeasuredError(f"bisect ended with status {finished.returncode}\n{table}")
    rows = [(re.split(r"  +", line)[:4], True) for line in table.splitlines()]
    last = conclusion.splitlines()[-1]
    return [*rows, ([f"{last}; {seconds:.0f} s"], last == answer)], seconds


def numpy() -> Iterator[Row]:
    answer = "Fixed between numpy 2.4.0 (leak) and 2.4.1 (flat)"
    rows, seconds = bisect("test_one_hot.py", "numpy", "2.4.0", "2.4.6", answer)
    yield from rows
    if seconds > BISECT_SECONDS:
        yield [f"Slower than {BISECT_SECONDS} s"], False


def tensorflow() -> Iterator[Row]:
    answer = "Broke between tensorflow-cpu 2.13.1 (flat) and 2.14.0 (leak)"
    yield from bisect("test_ended_iterator.py", "tensorflow-cpu", "2.10.0", "2.16.1", answer)[0]


MEASUREMENTS: dict[Callable[[], Iterator[Row]], str] = {
    py_func: "The queue reader through `py_func`, on Python 3.6",
    tfrecord: "The TFRecord pipeline: peak and slope",
    npz: "`watch` on the npz loop, on Python 2.7",
    numpy: "`bisect` on one-hot labels through `np.eye`",
    tensorflow: "`bisect` on `next()` of an ended iterator",
}


def show(rows: Iterator[Row]) -> bool:
    """Print a Markdown table; a row of one cell is a sentence under it."""
    all_known = True
    try:
        for index, (cells, is_known) in enumerate(rows):
            all_known &= is_known
            if not is_known:
                cells[-1] += " **(not the known answer)**"
            print(f"| {' | '.join(cells)} |" if len(cells) > 1 else f"\n{cells[0]}.", flush=True)
            if index == 0:
                print(f"|{' --- |' * len(cells)}")
    except NotMeasuredError as error:
        print(f"\n**Not measured:** {error}")
        return False
    return all_known


def main(names: list[str]) -> int:
    known = [measure.__name__ for measure in MEASUREMENTS]
    if not set(names) <= set(known):
        print(__doc__, file=sys.stderr)
        return 2
    all_known = True
    for measure, title in MEASUREMENTS.items():
        if measure.__name__ in (names or known):
            print(f"\n### {title}\n", flush=True)
            all_known &= show(measure())
    return 0 if all_known else 1


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
