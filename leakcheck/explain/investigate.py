"""Which probes to run, cheapest first, and when enough is known."""

from leakcheck.explain import (
    allocator,
    native,
    pipeline,
    python_objects,
    system,
    tensorflow_state,
)
from leakcheck.explain.account import MAIN_SHARE, Cause, Rank
from leakcheck.explain.inquiry import TITLES, Inquiry
from leakcheck.protocol import NO_LINE
from leakcheck.signals import BYTE_SIGNALS, COUNTS
from leakcheck.units import format_number, format_size

_EXPLAINED = 0.7  # of the memory; what is left is mostly malloc's own overhead
_MANY_BLOCKS = 0.5  # allocations an iteration; with fewer, one object may be growing in place
_SPARE_SECONDS = 25.0  # after this, the slowest probes are not run on the off chance
_SAME_PEAK = 0.1  # of the peak, for a run with a probe to be a smaller version of the same thing


def investigate(inquiry: Inquiry) -> None:
    if inquiry.result.verdict == "fragmentation":
        allocator.explain_creep(inquiry)
    elif inquiry.result.verdict == "over_budget":
        _explain_peak(inquiry)
    else:
        _explain_growth(inquiry)


def _explain_growth(inquiry: Inquiry) -> None:
    account, result = inquiry.account, inquiry.result
    if result.signal != "heap" and result.signal in (*BYTE_SIGNALS, *COUNTS):
        system.add(account, inquiry.probe("system").get("system", {}), result.signal)
    elsewhere = account.main_cause() is not None

    found = inquiry.probe("python")
    objects, lines = found.get("objects"), found.get("lines")
    tensorflow_state.add(account, found.get("tensorflow", []), objects, lines)
    is_known = account.main_cause() is not None

    def unreached() -> float:
        """The share that Python allocated, and that the census has not found."""
        return account.share(lines["bytes"] - objects["bytes"]) if objects and lines else 0

    if lines and not is_known and unreached() > 1 - _EXPLAINED:
        is_unheld = lines["blocks"] >= _MANY_BLOCKS and found["references"] < lines["blocks"] / 4
        if not is_unheld:  # or a search of every library, which takes seconds, would find nothing
            objects = inquiry.probe("libraries").get("objects", objects)
    python_objects.add(account, objects, lines, collects=inquiry.settings.gc == "collect")
    if result.signal not in (*BYTE_SIGNALS, *COUNTS):
        _lead_with_counter(inquiry)
        return
    if elsewhere:
        return
    if objects and result.signal in BYTE_SIGNALS:
        account.compare_with_verdict(objects["bytes"])
    if not is_known and objects and lines and unreached() >= MAIN_SHARE:
        python_objects.add_lost(account, inquiry.probe("lost").get("lost"), objects, lines)
    if stages := _stages(inquiry):
        pipeline.add_buffers(account, stages)
        pipeline.find_leaking_stage(inquiry, stages)
    is_pythons = account.share(objects["bytes"] if objects else 0) >= _EXPLAINED
    if is_known or is_pythons:
        return
    cause = account.main_cause()
    if cause and NO_LINE not in cause.sentence and inquiry.seconds > _SPARE_SECONDS:
        inquiry.skip(TITLES["native"], "the cause was found, and they would take too long")
    elif stacks := inquiry.probe("native").get("stacks"):
        native.add_growth(account, stacks, objects, result.environment)
    if not account.main_cause():
        _watch_for_longer(inquiry)


def _watch_for_longer(inquiry: Inquiry) -> None:
    if inquiry.seconds > _SPARE_SECONDS:
        inquiry.skip(TITLES["rare"], "it would take too long")
        return
    objects = inquiry.probe("rare").get("objects")
    if objects and inquiry.account.share(objects["bytes"]) >= MAIN_SHARE:
        python_objects.add(inquiry.account, objects, None, inquiry.settings.gc == "collect")


def _lead_with_counter(inquiry: Inquiry) -> None:
    """Probes count bytes, so for `leak.track` they can only say what grows beside it."""
    account, name = inquiry.account, inquiry.result.signal or ""
    rate = format_number(inquiry.result.signals[name]["slope"] or 0)
    sentence = f"The counter {name!r} rises by {rate} an iteration"
    beside = account.main_cause()
    sentence += f", and beside it: {beside.sentence}" if beside else ", and no memory with it."
    account.causes.append(Cause(Rank.COUNTER, 1.0, sentence))


def _explain_peak(inquiry: Inquiry) -> None:
    account = inquiry.account
    stacks = inquiry.probe("native_peak").get("stacks")
    in_use = stacks["bytes"] if stacks else 0
    if account.share(in_use) < MAIN_SHARE:
        system.add(account, inquiry.probe("system_peak").get("system", {}), "rss")
        if account.main_cause():
            return
    # A backlog differs from run to run, so what is in use is compared with that same run's RSS.
    is_lower = _SAME_PEAK <= account.share(in_use) < _EXPLAINED
    if stacks and is_lower and in_use >= _EXPLAINED * stacks["resident"]:
        account.total = max(stacks["resident"], in_use)
        lower = format_size(account.total)
        account.remarks.append(f"Run again, it peaked at {lower}, and shares are of that.")
    if stages := _stages(inquiry):
        pipeline.add_buffers(account, stages)
    if stacks:
        native.add_peak(account, stacks, inquiry.block)
    pythons = sum(s["bytes"] for s in stacks["stacks"] if s["is_pythons"]) if stacks else 0
    if account.share(pythons) >= _EXPLAINED or not (stacks or account.main_cause()):
        found = inquiry.probe("python_peak")
        python_objects.add(account, found.get("objects"), found.get("lines"), collects=False)
    live = account.share(in_use)
    limit = inquiry.block["limit"] if inquiry.block else inquiry.result.max_peak or account.total
    # No setting of malloc helps where what is in use is over the budget by itself.
    would_fit = live < _EXPLAINED and live * account.total <= limit
    if would_fit and (stacks or stages or not account.main_cause()):
        allocator.explain_peak(inquiry, stacks["bytes"] if stacks else None)


def _stages(inquiry: Inquiry) -> list[pipeline.Stage]:
    return list(inquiry.probe("stages").get("stages", ())) if inquiry.may_have_dataset else []
