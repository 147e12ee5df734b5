"""Compares each forecast with the level that the same loop reaches in a plain run to its end.

python benchmarks/forecasts.py [NAME ...]

Then it plants a leak of a fifth of the filling rate beside each buffer, in native memory.
"""

import argparse
import ctypes
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from filling_loops import FULL_BY

from leakcheck.units import format_size

STEP_SECONDS, BUDGET_SECONDS = 0.01, 8  # so a verdict comes when a buffer is a third full or less
PLANTED_SHARE = 1 / 5
LOOPS = {function.__name__: function for function in FULL_BY}
SCENARIO = "import forecasts\ndef test_it(leak):\n    forecasts.run({!r}, leak.loop, planted={})\n"


def run(name, loop, planted=0, seconds=STEP_SECONDS):
    libc = ctypes.CDLL(None)

    def paced(*iterable):
        for element in loop(*iterable):
            yield element
            time.sleep(seconds)
            if planted:
                libc.strdup(b"x" * planted)

    LOOPS[name](paced)


def print_plain_level(name):
    """The growth of RSS. Only a prefetch needs its steps to take their time."""

    def to_the_end(iterable=None):
        before = psutil.Process().memory_info().rss
        elements = itertools.count() if iterable is None else iterable
        yield from itertools.islice(elements, FULL_BY[LOOPS[name]] - 1)
        print(psutil.Process().memory_info().rss - before)

    run(name, to_the_end, seconds=STEP_SECONDS if "prefetch" in name else 0.001)


def judge(name, planted=0):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(SCENARIO.format(name, planted))
        flags = ["--leak-json=result.json", f"--leak-max-seconds={BUDGET_SECONDS}"]
        paths = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
        subprocess.run(
            [sys.executable, "-m", "pytest", *flags],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            check=False,
        )
        return json.loads(Path(folder, "result.json").read_text())["results"][0]


def compare(name):
    result = judge(name)
    forecast = result["forecast"]
    if result["verdict"] != "bounded" or not forecast:
        return f"{result['verdict']}, {result['message'] or result['notes']}"
    reached = int(subprocess.check_output([sys.executable, __file__, "--plain", name]))
    planted = round(PLANTED_SHARE * forecast["filling_rate"])
    beside = judge(name, planted)
    cells = [
        f"{result['iterations']:,} of {forecast['iteration']:,}",
        *map(format_size, (forecast["level"], reached)),
        f"{forecast['level'] / reached - 1:+.0%}",
        f"{format_size(planted)}: `{beside['verdict']}`, {format_size(beside['slope'])}",
    ]
    return " | ".join(cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(LOOPS))
    parser.add_argument("--plain", metavar="NAME", help="print the level of one plain run")
    arguments = parser.parse_args()
    if arguments.plain:
        print_plain_level(arguments.plain)
        return
    print("| loop | steps seen | forecast | reached | error | planted leak |")
    print("| --- " * 6 + "|")
    for name in arguments.names or LOOPS:
        print(f"| `{name}` | {compare(name)} |", flush=True)


if __name__ == "__main__":
    main()
