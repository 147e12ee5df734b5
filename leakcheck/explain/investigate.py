"""Which probes to run, cheapest first, and when enough is known."""

from leakcheck.explain import (
    allocator,
    native,
    pipeline,
    python_objects,
    system,
    tensorflow_state,
)
from leakcheck.explain.explanation import MAIN_SHARE, Cause, Rank
from leakcheck.explain.investigation import TITLES, Investigation
from leakcheck.protocol import NO_LINE
from leakcheck.signals import BYTE_SIGNALS, COUNTS
from leakcheck.units import format_number, format_size

_EXPLAINED = 0.7  # of the memory; what is left is mostly malloc's own overhead
_MANY_BLOCKS = 0.5  # allocations an iteration; with fewer, one object may be growing in place
_SPARE_SECONDS = 25.0  # after this, the slowest probes are not run on the off chance
_SAME_PEAK = 0.1  # of the peak, for a run with a probe to be a smaller version of the same thing


def investigate(investigation: Investigation) -> None:
    if investigation.result.verdict == "fragmentation":
        allocator.explain_creep(investigation)
    elif investigation.result.verdict == "over_budget":
        _explain_peak(investigation)
    else:
        _explain_growth(investigation)


def _explain_growth(investigation: Investigation) -> None:
    explanation, result = investigation.explanation, investigation.result
    if result.signal != "heap" and result.signal in (*BYTE_SIGNALS, *COUNTS):
        system.add(explanation, investigation.probe("system").get("system", {}), result.signal)
    elsewhere = explanation.main_cause() is not None

    found = investigation.probe("python")
    objects, lines = found.get("objects"), found.get("lines")
    tensorflow_state.add(explanation, found.get("tensorflow", []), objects, lines)
    is_known = explanation.main_cause() is not None

    def unreached() -> float:
        """The share that Python allocated, and that the census has not found."""
        return explanation.share(lines["bytes"] - objects["bytes"]) if objects and lines else 0

    if lines and not is_known and unreached() > 1 - _EXPLAINED:
        is_unheld = lines["blocks"] >= _MANY_BLOCKS and found["references"] < lines["blocks"] / 4
        if not is_unheld:  # or a search of every library, which takes seconds, would find nothing
            objects = investigation.probe("libraries").get("objects", objects)
    python_objects.add(explanation, objects, lines, collects=investigation.settings.gc == "collect")
    if result.signal not in (*BYTE_SIGNALS, *COUNTS):
        _lead_with_counter(investigation)
        return
    if elsewhere:
        return
    if objects and result.signal in BYTE_SIGNALS:
        explanation.compare_with_verdict(objects["bytes"])
    if not is_known and objects and lines and unreached() >= MAIN_SHARE:
        python_objects.add_lost(
            explanation, investigation.probe("lost").get("lost"), objects, lines
        )
    if stages := _stages(investigation):
        pipeline.add_buffers(explanation, stages)
        if leaking := pipeline.find_leaking_stage(investigation, stages):
            pipeline.add_leaking_stage(explanation, stages, leaking)
    is_pythons = explanation.share(objects["bytes"] if objects else 0) >= _EXPLAINED
    if is_known or is_pythons:
        return
    cause = explanation.main_cause()
    if cause and NO_LINE not in cause.sentence and investigation.seconds > _SPARE_SECONDS:
        investigation.skip(TITLES["native"], "the cause was found, and they would take too long")
    elif stacks := investigation.probe("native").get("stacks"):
        native.add_growth(explanation, stacks, objects, result.environment)
    if not explanation.main_cause():
        _watch_for_longer(investigation)


def _watch_for_longer(investigation: Investigation) -> None:
    if investigation.seconds > _SPARE_SECONDS:
        investigation.skip(TITLES["rare"], "it would take too long")
        return
    objects = investigation.probe("rare").get("objects")
    if objects and investigation.explanation.share(objects["bytes"]) >= MAIN_SHARE:
        python_objects.add(
            investigation.explanation, objects, None, investigation.settings.gc == "collect"
        )


def _lead_with_counter(investigation: Investigation) -> None:
    """Probes count bytes, so for `leak.track` they can only say what grows beside it."""
    explanation, name = investigation.explanation, investigation.result.signal or ""
    rate = format_number(investigation.result.signals[name]["slope"] or 0)
    sentence = f"The counter {name!r} rises by {rate} an iteration"
    beside = explanation.main_cause()
    sentence += f", and beside it: {beside.sentence}" if beside else ", and no memory with it."
    explanation.causes.append(Cause(Rank.COUNTER, 1.0, sentence))


def _explain_peak(investigation: Investigation) -> None:
    explanation = investigation.explanation
    stacks = investigation.probe("native_peak").get("stacks")
    in_use = stacks["bytes"] if stacks else 0
    if explanation.share(in_use) < MAIN_SHARE:
        system.add(explanation, investigation.probe("system_peak").get("system", {}), "rss")
        if explanation.main_cause():
            return
    # A backlog differs from run to run, so what is in use is compared with that same run's RSS.
    is_lower = _SAME_PEAK <= explanation.share(in_use) < _EXPLAINED
    if stacks and is_lower and in_use >= _EXPLAINED * stacks["resident"]:
        explanation.total = max(stacks["resident"], in_use)
        lower = format_size(explanation.total)
        explanation.remarks.append(f"Run again, it peaked at {lower}, and shares are of that.")
    if stages := _stages(investigation):
        pipeline.add_buffers(explanation, stages)
    if stacks:
        native.add_peak(explanation, stacks, investigation.block)
    pythons = sum(s["bytes"] for s in stacks["stacks"] if s["is_pythons"]) if stacks else 0
    if explanation.share(pythons) >= _EXPLAINED or not (stacks or explanation.main_cause()):
        found = investigation.probe("python_peak")
        python_objects.add(explanation, found.get("objects"), found.get("lines"), collects=False)
    live = explanation.share(in_use)
    limit = (
        investigation.block["limit"]
        if investigation.block
        else investigation.result.max_peak or explanation.total
    )
    # No setting of malloc helps where what is in use is over the budget by itself.
    would_fit = live < _EXPLAINED and live * explanation.total <= limit
    if would_fit and (stacks or stages or not explanation.main_cause()):
        allocator.explain_peak(investigation, stacks["bytes"] if stacks else None)


def _stages(investigation: Investigation) -> list[pipeline.Stage]:
    return (
        list(investigation.probe("stages").get("stages", ()))
        if investigation.may_have_dataset
        else []
    )
