"""False alarms over many healthy runs, planted leaks, and whether the resolution is honest."""

import argparse
import os
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

import corpus
from tools import LEAKCHECK

CORES = len(os.sched_getaffinity(0))
FIXTURES = {"PYTHONPATH": str(Path(__file__).parents[1] / "fixtures")}
PLUGINS = ("leakcheck.plugin", "xdist.plugin")

TFRECORDS = "from test_tfrecord_shuffle_prefetch import pipeline, records\n"
HEALTHY_PIPELINE = """
def test_pipeline(leak, records):
    for _ in leak.loop(pipeline(records)):
        pass
"""

# Loses chunks of 32 B or more, the least that glibc hands out, at exactly `rate` bytes a step.
PLANTED = """
import ctypes
import numpy as np
import pytest

def run(leak, iterable, rate):
    malloc, owed, image = ctypes.CDLL(None).malloc, 0.0, np.ones((24, 24))
    for _ in leak.loop(iterable):
        (image - 0.5) * 2
        owed += rate
        if owed >= 32:
            chunk = int(owed // 16 * 16)
            malloc(chunk - 8)
            owed -= chunk

@pytest.mark.parametrize("repeat", range({repeats}))
def test_it(leak, repeat{fixture}):
    run(leak, {iterable}, {rate})
"""


def planted(in_pipeline: bool, rate: float, repeats: int, *args: str) -> list[dict[str, Any]]:
    source = TFRECORDS * in_pipeline + PLANTED.format(
        repeats=repeats,
        rate=rate,
        fixture=", records" * in_pipeline,
        iterable="pipeline(records)" if in_pipeline else None,
    )
    outcome = corpus.run_pytest(source, *args, plugins=PLUGINS, env=FIXTURES)
    if len(outcome.results) != repeats:
        raise SystemExit(outcome.output)
    return outcome.results


def false_alarms(runs: int) -> None:
    rows = [row for row in corpus.read(corpus.OWN_CORPUS) if not row.leaks]
    repeats = -(-runs // 2 // (len(rows) + 1))
    repeated = f"\npytestmark = pytest.mark.parametrize('repeat', range({repeats}))\n"
    tests = (LEAKCHECK.test + HEALTHY_PIPELINE).replace("(leak, ", "(leak, repeat, ")
    source = corpus.module_over(rows, TFRECORDS + repeated + tests)
    for workers in (CORES, 2 * CORES):
        args = f"-n{workers}", corpus.path_option(rows)
        results = corpus.run_pytest(source, *args, plugins=PLUGINS, env=FIXTURES).results
        verdicts = Counter(result["verdict"] for result in results)
        print(f"{len(results)} healthy runs, {workers} workers on {CORES} cores: {dict(verdicts)}")
        for result in results:
            if result["verdict"] not in ("flat", "bounded"):
                print(f"  {result['id']}: {result['message'] or result['notes']}", flush=True)


def small_leaks() -> None:
    for name, in_pipeline, rate in [("a NumPy loop", False, 32), ("the TFRecord loop", True, 256)]:
        (twin,), (leaking,) = planted(in_pipeline, 0, 1), planted(in_pipeline, rate, 1)
        print(
            f"{rate} B planted in {name}: {leaking['verdict']}, "
            f"{leaking['slope'] - twin['slope']:.1f} B above its {twin['verdict']} twin",
            flush=True,
        )


def resolution(runs: int) -> None:
    # Each conviction of the slow TFRecord loop takes the whole budget, so it gets fewer runs.
    for name, in_pipeline, repeats in [("NumPy", False, runs), ("TFRecord", True, runs // 10)]:
        # As many at a time as below, because the default limit by time moves with the load.
        twins = planted(in_pipeline, 0, 2 * CORES, f"-n{CORES}")
        stated = statistics.median(twin["resolution"] for twin in twins)
        results = planted(in_pipeline, stated, repeats, f"-n{CORES}")
        caught = sum(result["verdict"] == "leak" for result in results)
        print(
            f"{name}: the stated {stated:.1f} B was caught {caught} times in {repeats}", flush=True
        )


def main() -> None:
    parts = {
        "false-alarms": lambda: false_alarms(300),
        "small-leaks": small_leaks,
        "resolution": lambda: resolution(100),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name, measure in parts.items():
        if only in (None, name):
            measure()


if __name__ == "__main__":
    main()
