"""Cases whose answer is known, and running pytest over them.

A corpus is NAME.tsv beside a folder NAME/. Each row names a file in that folder (`case`), a
generator in it that yields one step (`function`), the `python` and `requirements` to run it with,
and the `truth`: leak or clean.
"""

import csv
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

OWN_CORPUS = Path(__file__).with_name("cases.tsv")

# The ways in which a test may come by its case's module, and so by TensorFlow.
IMPORTS = {
    "body": "def {loader}():\n    import {case}\n    return {case}.{function}\n",
    "top": "import tensorflow\nimport {case}\ndef {loader}():\n    return {case}.{function}\n",
    "computed": (
        "def {loader}():\n    return importlib.import_module('!{case}'.strip('!')).{function}\n"
    ),
}

_ROWS = """
import contextlib
import importlib

import pytest

{loaders}
rows = pytest.mark.parametrize("load", [{names}], ids={ids!r})


def step_of(load):
    return contextlib.contextmanager(load())()
"""


@dataclass(frozen=True)
class Row:
    path: str
    function: str
    python: str
    requirements: tuple[str, ...]
    leaks: bool

    @property
    def name(self) -> str:
        return f"{Path(self.path).stem}.{self.function}"

    @property
    def runs_here(self) -> bool:
        if self.python not in ("", "{}.{}".format(*sys.version_info)):
            return False
        try:
            wanted = [Requirement(text) for text in self.requirements]
            return all(metadata.version(each.name) in each.specifier for each in wanted)
        except metadata.PackageNotFoundError:
            return False

    @property
    def uses_tensorflow(self) -> bool:
        return any(text.startswith("tensorflow") for text in self.requirements)


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if it ran out of time
    seconds: float
    output: str
    results: list[dict[str, Any]]

    @property
    def failures(self) -> int:
        return sum(line.startswith("FAILED ") for line in self.output.splitlines())


def read(table: Path) -> list[Row]:
    with table.open(newline="", encoding="utf-8-sig") as file:
        return [
            Row(
                str(table.resolve().with_suffix("") / f"{row['case']}.py"),
                row["function"],
                row["python"],
                tuple(row["requirements"].split()),
                row["truth"] == "leak",
            )
            for row in csv.DictReader(file, delimiter="\t")
        ]


def module_over(rows: Sequence[Row], test: str, imports: str = "body") -> str:
    """A test module in which `test` can use the decorator `rows` and `step_of(load)`."""
    loaders = {
        f"load_{place}": IMPORTS[imports].format(
            loader=f"load_{place}", case=Path(row.path).stem, function=row.function
        )
        for place, row in enumerate(rows)
    }
    ids = [row.name for row in rows]
    return _ROWS.format(loaders="".join(loaders.values()), names=", ".join(loaders), ids=ids) + test


def path_option(rows: Sequence[Row]) -> str:
    """The argument with which pytest finds those rows' modules."""
    return "-opythonpath=" + shlex.join({str(Path(row.path).parent) for row in rows})


def run_pytest(
    source: str,
    *args: str,
    plugins: Sequence[str] = ("leakcheck.plugin",),
    env: dict[str, str] | None = None,
    timeout: float | None = None,
) -> Outcome:
    """Run one module in a new process, with no plugins but the ones named."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(source)
        Path(folder, "pytest.ini").write_text("[pytest]")  # pytest 7 needs one for `-o pythonpath`
        results = Path(folder, "results.json")
        command = [sys.executable, "-m", "pytest", "-q", *args, *(f"-p{name}" for name in plugins)]
        if "leakcheck.plugin" in plugins:
            command.append(f"--leak-json={results}")
        variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | (env or {})
        began = time.perf_counter()
        try:
            done = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, text=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return Outcome(None, time.perf_counter() - began, "", [])
        seconds = time.perf_counter() - began
        entries = json.loads(results.read_text())["results"] if results.exists() else []
        return Outcome(done.returncode, seconds, done.stdout + done.stderr, entries)
