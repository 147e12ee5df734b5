import pytest
from shown_results import line, measured

from leakcheck.report.curves import curve, signal_names


def test_the_fit_and_the_limit_start_together_where_warm_up_ends():
    heap = curve(measured("test", slope=100), "heap")
    assert (heap.samples[0], heap.samples[-1]) == ((0, 50e6), (1000, 50e6 + 100_000))
    assert heap.from_zero().fit == [(400, 40_000), (1000, 100_000)]
    assert heap.from_zero().limit == [(400, 40_000), (1000, 40_000 + 16 * 600)]


def test_a_count_keeps_its_own_values_and_has_no_limit_in_bytes():
    fds = curve(measured("test"), "fds")
    assert fds.samples[-1] == (1000, 8)
    assert fds.limit == []


def test_a_tracked_counter_has_its_own_limit():
    result = measured("test", signals={"cache": line(2, start=0) | {"limit": 0.5}})
    assert curve(result, "cache").limit == [(400, 800), (1000, 1100)]


def test_rss_has_the_limit_only_where_it_was_judged_whole():
    assert not curve(measured("test", 100), "rss").limit
    assert curve(measured("test", 100, signals={"rss": line(100)}), "rss").limit
    plain_rule = measured("test", 100, rss_slope=100, signals={"rss": line(100), "heap": line(0)})
    assert curve(plain_rule, "rss").limit
    assert not curve(plain_rule, "heap").limit


def test_a_leak_in_a_child_is_shown_against_the_limit_outside_malloc_and_in_rss():
    signals = {"rss": line(100), "heap": line(0), "outside": line(100), "free": line(0)}
    result = measured("test", 100, rss_slope=100, signal="rss", signals=signals)
    assert [name for name in signals if curve(result, name).limit] == ["rss", "heap", "outside"]


@pytest.mark.parametrize(("verdict", "lowest"), [("leak", 50e6 - 80_000), ("bounded", 0)], ids=str)
def test_a_large_first_step_is_cut_off_unless_it_is_the_finding(verdict, lowest):
    result = measured("test", 100, verdict=verdict)
    result.signals["heap"]["samples"][0][1] = 0
    assert curve(result, "heap").view == (lowest, 50e6 + 100_000)


def test_signals_are_ordered_memory_then_counts_then_the_users_own():
    own = measured("test", signals={"cache": line(0), "empty": line(0) | {"samples": []}})
    assert signal_names([own, measured("other")]) == ["rss", "heap", "fds", "cache"]
