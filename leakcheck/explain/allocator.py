"""Fragmentation: what other settings of glibc's malloc save, measured by running with them."""

from dataclasses import replace

from leakcheck import malloc_settings
from leakcheck.explain.explanation import EXPLAINED, Cause, Explanation, Rank, exceeded_block
from leakcheck.explain.findings import Findings
from leakcheck.explain.investigation import Investigation
from leakcheck.explain.system import outside_bytes
from leakcheck.result import Result, samples_of
from leakcheck.units import format_size

_LOOP_SECONDS = 4.0  # for each run, which also has to start an interpreter
_SAME_AGAIN = 0.25  # of what was judged; with less, a saving would say nothing
_WORTH_IT = 0.2  # of the memory; two runs with the same settings differ by less
_BESIDE_A_LEAK = 0.5  # of the leak's rate; free space wanders by less in any growing heap


def could_fit(explanation: Explanation, found: Findings) -> bool:
    """No setting of malloc helps where what is in use is over the budget by itself."""
    block = exceeded_block(found.result)
    limit = block["limit"] if block else found.result.max_peak or explanation.total
    in_use = (found.stacks.bytes if found.stacks else 0) + outside_bytes(found)
    is_measured = found.stacks or found.stages or not explanation.leading_causes()
    return bool(is_measured and explanation.share(in_use) < EXPLAINED and in_use <= limit)


def _measure(judged: Result, result: Result) -> float | None:
    """The peak or the rate that `judged` failed on, as it is in `result`."""
    if block := exceeded_block(judged):
        return max((b["peak"] for b in result.blocks if b["name"] == block["name"]), default=None)
    if judged.verdict == "over_budget":
        return result.peak
    samples = samples_of(result, "rss")
    if len(samples) < 3:
        return None
    # Over the later half of the samples, since so short a run may have no verdict.
    (first, before), (last, after) = samples[len(samples) // 2], samples[-1]
    return float((after - before) / (last - first))


def try_remedies(investigation: Investigation) -> None:
    found, result, settings = investigation.findings, investigation.result, investigation.settings
    baseline = _measure(result, result)
    if result.iterations and result.seconds:
        iterations = max(int(result.iterations * min(_LOOP_SECONDS / result.seconds, 1)), 1)
        settings = replace(settings, iterations=iterations, warmup=0)
    # Compare like with like: a setting needs a new interpreter, whose heap lies otherwise.
    if settings.iterations not in (None, result.iterations) or not settings.env:
        plain = replace(settings, env={**settings.env, "LEAKCHECK_NEW_INTERPRETER": "1"})
        run = investigation.run("run to compare with", plain)
        judged, baseline = baseline, _measure(result, run.result()) if run else None
        if judged and baseline is not None and baseline < _SAME_AGAIN * judged:
            reason = "a new interpreter did not repeat the growth"
            investigation.skip("other settings of malloc", reason)
            return
    found.without_remedies = baseline or 0
    for name, value in malloc_settings.REMEDIES.items() if found.without_remedies > 0 else ():
        changed = replace(settings, env={**settings.env, name: value})
        run = investigation.run(f"run with {name}", changed) if changed != settings else None
        if run and (size := _measure(result, run.result())) is not None:
            found.remedies[f"{name}={value}"] = max(size, 0)


def _saving(explanation: Explanation, found: Findings) -> tuple[str, str] | None:
    """Adds the table of settings. Returns what the best saved and its advice, if it saved much."""
    before, sizes = found.without_remedies, found.remedies
    settings = sorted(sizes, key=sizes.__getitem__)
    after = {setting: explanation.amount(sizes[setting]) for setting in settings}
    rows = [(max(before - sizes[s], 0), f"{s}: {format_size(before)} → {after[s]}") for s in after]
    explanation.add_table("Saved when run again with", rows)
    if not settings or sizes[best := settings[0]] > (1 - _WORTH_IT) * before:
        return None
    saving = f"; {best} brought {format_size(before)} down to {after[best]}"
    return saving, f"set {best} before Python starts, and check what it costs in speed."


def add_growth(explanation: Explanation, found: Findings) -> None:
    """Free space inside malloc has a rate of its own, with or without a leak beside it."""
    free, heap = found.slope_of("free"), found.slope_of("heap")
    advice = malloc_settings.ADVICE + "."
    if found.result.verdict == "leak":
        if free >= _BESIDE_A_LEAK * explanation.total > 0 and found.slope_of("rss") > free / 2:
            sentence = f"Fragmentation leaves {explanation.amount(free)} free inside malloc."
            explanation.causes.append(Cause(Rank.FREE_SPACE, 1.0, sentence, advice))
        return
    untried = "; no other setting of malloc was seen to save much" * bool(found.remedies)
    saving, advice = _saving(explanation, found) or (untried, advice)
    lead = "Nothing is lost"
    if heap:
        lead = f"What is in use grows by {explanation.amount(heap)}, which is not judged a leak"
    size = explanation.amount(free or explanation.total)
    sentence = f"{lead}, but fragmentation leaves {size} free inside malloc{saving}."
    explanation.causes.append(Cause(Rank.FRAGMENTATION, 1.0, sentence, advice))


def add_peak(explanation: Explanation, found: Findings) -> None:
    if best := _saving(explanation, found):
        part = format_size(found.stacks.bytes) if found.stacks else "part"
        sentence = (
            f"Of the peak of {format_size(explanation.total)}, only {part} is in use and the rest "
            f"is fragmentation{best[0]}."
        )
        explanation.causes.append(Cause(Rank.FRAGMENTATION, 1.0, sentence, best[1]))
