import re
import shlex
from pathlib import Path

import numpy  # noqa: F401 (pytester unloads what a test imports, and NumPy cannot be loaded twice)

from leakcheck.cli import main
from leakcheck.known.entries import read_entry

PAGE = Path(__file__).parents[2] / "docs" / "adding-a-fixture.md"


def test_following_the_page_gives_a_working_fixture(pytester):
    blocks = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    start, filled_in, run = blocks
    assert (shlex.split(start)[0], shlex.split(run)[0]) == ("leakcheck", "pytest")

    assert main(shlex.split(start)[1:]) == 0
    (file,) = pytester.path.glob("test_*.py")
    started = read_entry(pytester.path, file)
    file.write_text(filled_in)

    assert read_entry(pytester.path, file).source == started.source
    pytester.runpytest_subprocess(*shlex.split(run)[1:]).assert_outcomes(passed=2)
