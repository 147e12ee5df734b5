import json
from pathlib import Path

import pytest

from leakcheck.report import baseline, json_file, page, table
from leakcheck.result import Result

# Written by commit b461f35, the release of this format. Never write it again.
RELEASED = Path(__file__).with_name("schema_1.json")


def test_a_released_file_opens_whole():
    results = json_file.parse(json_file.read(RELEASED))
    entries = json.loads(RELEASED.read_text())["results"]
    assert len(results) == len(entries) == 5
    for result, entry in zip(results, entries, strict=True):
        assert {key: getattr(result, key) for key in entry} == entry


def test_a_released_file_can_be_shown_and_compared():
    results = json_file.parse(json_file.read(RELEASED))
    assert "1.06 KB" in "".join(line for line, _ in table.lines(results))
    assert "kept.append" in page.render(results)
    flat, leaking = results[:2]
    assert list(baseline.regressions(leaking, leaking)) == []
    assert "slope is worse" in next(baseline.regressions(leaking, flat))


def test_what_is_written_is_read_back():
    results = [Result("caf\udce9.py::test", verdict="flat", unreached={"epochs": 3})]
    assert json_file.parse(json_file.render(results)) == results


def entry(fields):
    return '{"schema": 1, "results": [{"id": "a", ' + fields + "}]}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "damaged"),
        ('{"schema": 1, "results": [{"id": "a"', "damaged"),
        ("[]", "not a file that --leak-json wrote"),
        ('{"schema": 2, "results": []}', "newer leakcheck"),
        ('{"schema": 1, "results": [{}]}', "result 1: .*`id`"),
        (entry('"slope": "big"'), "got `str` .*slope"),
        (entry('"slope": NaN'), "slope"),
        (entry('"verdict": "fine"'), "'fine' .*verdict"),
        (entry('"interval": [1]'), "interval"),
        (entry('"signals": {"rss": {"samples": 1}}'), "signals.*samples"),
        pytest.param("[" * 100_000, "damaged", id="deep"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(text, words):
    with pytest.raises(json_file.UnreadableError, match=words):
        json_file.parse(text)


def test_a_file_of_empty_lists_is_refused_before_it_is_parsed():
    with pytest.raises(json_file.UnreadableError, match="more than 12,000,000 lists"):
        json_file.parse('{"schema": 1, "results": [' + "[]," * 13_000_000 + "[]]}")
