"""Running one pytest item as a scenario, in whichever process holds it."""

import functools
import inspect
from typing import Any, Iterator, List, Tuple

import pytest

from leakcheck import LeakError
from leakcheck.worker.fixtures import asks_for_leak
from leakcheck.worker.subtest_reports import FirstSubtestReports


class _BeforeBody:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if hasattr(item, "_leakcheck_scenario"):
            item._leakcheck_markers = list(item.iter_markers("leak"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        if _is_marker_alone(item):
            _refuse_unrepeatable(item)
            if type(item).runtest is not pytest.Function.runtest:  # unittest makes the call
                _loop_over_body(item)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> Iterator[None]:
        """Inside the wrapper of --trace, so that the debugger starts in the test's own frame."""
        if _is_marker_alone(pyfuncitem):
            _loop_over_body(pyfuncitem)
        yield


class _AfterBody:
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: Any) -> None:
        """Reached only if the body returned. unittest stores failures and skips, and returns."""
        __tracebackhide__ = True
        if hasattr(item, "_leakcheck_scenario") and not getattr(item, "_excinfo", None):
            _refuse_late_markers(item)
            raise_ending(item, item._leakcheck_scenario._finish())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        report = (yield).get_result()
        if item.get_closest_marker("leak") and call.excinfo and call.excinfo.type is LeakError:
            _shorten(item, call, report)


# Separate objects, because pluggy 1.0 takes one implementation of a hook from each.
PLUGINS = (_BeforeBody(), _AfterBody(), FirstSubtestReports())


def names_in_file(item: Any) -> List[str]:
    """The path to a test within its file. Node ids differ with the rootdir and under xdist."""
    chain = item.listchain()
    inside = chain[chain.index(item.getparent(pytest.File)) + 1 :]
    return [getattr(node, "_leakcheck_name", node.name) for node in inside]


def _refuse_late_markers(item: Any) -> None:
    if len(list(item.iter_markers("leak"))) > len(item._leakcheck_markers):
        pytest.fail(
            "a leak marker that is applied while the test runs comes too late to count; put it on "
            "the test, or on the parameter with pytest.param(..., marks=...)",
            pytrace=False,
        )


def _refuse_unrepeatable(item: Any) -> None:
    if not isinstance(item, pytest.Function):
        pytest.fail("the leak marker needs a Python test function", pytrace=False)
    if inspect.iscoroutinefunction(inspect.unwrap(item.obj)):
        pytest.fail(
            "the leak marker alone cannot repeat an async test, whose event loop belongs to "
            "another plugin; ask for the `leak` fixture and write `for _ in leak.loop():`",
            pytrace=False,
        )


def _loop_over_body(item: Any) -> None:
    """With the marker alone, make the test's whole body one iteration."""
    first = getattr(item.obj, "_leakcheck_body", item.obj)  # a rerun wraps it again
    body = getattr(first, "__wrapped__", first) if item.config.getoption("trace", False) else first

    @functools.wraps(first)
    def repeated(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        undo_lists: List[Tuple[List[Any], int]] = []
        for index in item._leakcheck_scenario.loop():
            (body if index else first)(*args, **kwargs)
            undo_lists = undo_lists if index else _monkeypatch_lists(item)
            for entries, length in undo_lists:
                del entries[length:]

    vars(repeated)["_leakcheck_body"] = first
    item.obj = repeated


def _monkeypatch_lists(item: Any) -> List[Tuple[List[Any], int]]:
    """monkeypatch notes each patch, but only those of the first call hold the original values."""
    patcher = getattr(item, "funcargs", {}).get("monkeypatch")
    lists = [getattr(patcher, name, None) for name in ("_setattr", "_setitem")]
    return [(entries, len(entries)) for entries in lists if entries]


def _is_marker_alone(item: Any) -> bool:
    return hasattr(item, "_leakcheck_scenario") and not asks_for_leak(item)


def raise_ending(item: Any, ending: Any) -> None:
    if ending["known_leak"]:
        reason = "known to leak on " + ending["known_leak"]
        item.add_marker(pytest.mark.xfail(reason=reason, raises=LeakError, strict=True))
    if ending["leak_error"]:
        raise LeakError(ending["leak_error"])
    if ending["failure"]:
        pytest.fail(ending["failure"], pytrace=False)


def _shorten(item: Any, call: Any, report: Any) -> None:
    """Show a verdict as its message alone: the traceback has only our own frames."""
    text = f"LeakError: {call.excinfo.value}"
    report.longrepr = call.excinfo.getrepr(style="short", chain=False)
    entries = report.longrepr.reprtraceback.reprentries
    del entries[:-1]
    entries[0].style, entries[0].reprfileloc, entries[0].lines = "value", None, text.splitlines()
    crash = report.longrepr.reprcrash
    if crash is not None:
        crash.path, crash.lineno, crash.message = str(item.path), (item.location[1] or 0) + 1, text
