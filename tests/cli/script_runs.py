"""Running a script under `leakcheck run`."""

import json
import subprocess
import sys
import textwrap

import pytest

RUN = [sys.executable, "-m", "leakcheck", "run"]
QUICK = "--max-seconds=1.5"
KEEP = "kept.append(bytes(50_000)); time.sleep(0.005)"
ENDLESS_LEAK = f"""
    kept = []
    while True:
        {KEEP}
"""


def write(folder, source, name="train.py"):
    """The source's own lines start at line 2."""
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("import os, sys, time" + textwrap.dedent(source))


@pytest.fixture(name="run")
def run_fixture(tmp_path):
    def run_script(source, *options, words=("train.py",), **more):
        write(tmp_path, source)
        command = [*RUN, "--json=out.json", *options, *words]
        finished = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=120, **more
        )
        finished.output = finished.stdout + finished.stderr
        if (tmp_path / "out.json").exists():
            (finished.result,) = json.loads((tmp_path / "out.json").read_text())["results"]
            finished.cause = (finished.result["explanation"] or {}).get("summary")
        return finished

    return run_script
