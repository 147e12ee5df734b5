import base64
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from shown_results import AWKWARD, parse, text

import leakcheck
from leakcheck.report.notebook import ShownResult


def test_ipython_shows_a_checks_result_with_its_plot():
    pytest.importorskip("matplotlib")
    formatters = pytest.importorskip("IPython.core.formatters")
    kept = []
    result = leakcheck.check(lambda: kept.append(bytearray(1000)), iterations=2000)
    shown, _ = formatters.DisplayFormatter().format(result)
    assert shown["text/plain"].startswith("leak: grows")
    cell = parse(shown["text/html"])
    assert text(cell.find("pre")) == shown["text/plain"]
    kind, _, encoded = cell.find("img").get("src").partition(",")
    assert kind == "data:image/svg+xml;base64"
    plot = ElementTree.fromstring(base64.b64decode(encoded))
    assert {"rss", "threads"} <= {t.text for t in plot.iter("{http://www.w3.org/2000/svg}text")}


def test_a_result_without_samples_is_its_text():
    assert text(parse(ShownResult("f", message=AWKWARD)._repr_html_())) == f"no verdict: {AWKWARD}"


def test_without_matplotlib_a_result_is_its_text():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import leakcheck\n"
        "print(leakcheck.check(list, iterations=2000)._repr_html_())"
    )
    cell = parse(subprocess.check_output([sys.executable, "-X", "utf8", "-c", script]).decode())
    assert [child.tag for child in cell] == ["pre"]
    assert "2,000 iterations" in text(cell)
