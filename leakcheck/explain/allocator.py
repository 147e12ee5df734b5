"""Fragmentation: what other settings of glibc's malloc save, measured by running with them."""

from collections.abc import Callable
from dataclasses import replace

from leakcheck.explain.explanation import Cause, Rank
from leakcheck.explain.investigation import Investigation
from leakcheck.result import Result
from leakcheck.units import format_size

# One arena lets threads reuse each other's holes. Separately mapped blocks leave none.
_REMEDIES = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "16384"}
_LOOP_SECONDS = 4.0  # for each run, which also has to start an interpreter
_SAME_AGAIN = 0.25  # of what was judged; with less, a saving would say nothing
_WORTH_IT = 0.2  # of the memory; two runs with the same settings differ by less


def explain_creep(investigation: Investigation) -> None:
    def growth(result: Result) -> float | None:
        """Over the later half, from its samples: so short a run may have no verdict."""
        samples = result.signals.get("rss", {}).get("samples", [])
        if len(samples) < 3:
            return None
        (first, before), (last, after) = samples[len(samples) // 2], samples[-1]
        return float((after - before) / (last - first))

    explanation = investigation.explanation
    amount = explanation.amount(explanation.total)
    lead = f"Nothing is lost, but fragmentation leaves {amount} free inside "
    saving, advice = _try_remedies(investigation, growth)
    saving = saving or "no other setting of malloc was seen to save much"
    advice = advice or "preload tcmalloc or jemalloc, or give the buffers one size."
    explanation.causes.append(Cause(Rank.FRAGMENTATION, 1.0, f"{lead}malloc; {saving}.", advice))


def explain_peak(investigation: Investigation, live: float | None) -> None:
    def peak(result: Result) -> float | None:
        if investigation.block is None:
            return result.peak
        peaks = [b["peak"] for b in result.blocks if b["name"] == investigation.block["name"]]
        return max(peaks, default=None)

    saving, advice = _try_remedies(investigation, peak)
    if saving:
        whole = format_size(investigation.explanation.total)
        part = f"only {format_size(live)}" if live else "only part"
        sentence = (
            f"Of the peak of {whole}, {part} is in use and the rest is fragmentation; {saving}."
        )
        investigation.explanation.causes.append(Cause(Rank.FRAGMENTATION, 1.0, sentence, advice))


def _try_remedies(
    investigation: Investigation, measure: Callable[[Result], float | None]
) -> tuple[str | None, str | None]:
    """What the best setting saved and the advice to use it, if any saved much."""
    explanation, result, settings = (
        investigation.explanation,
        investigation.result,
        investigation.settings,
    )
    baseline = measure(result)
    if result.iterations and result.seconds:
        iterations = max(int(result.iterations * min(_LOOP_SECONDS / result.seconds, 1)), 1)
        settings = replace(settings, iterations=iterations, warmup=0)
    # Compare like with like: a setting needs a new interpreter, whose heap lies otherwise.
    if settings.iterations not in (None, result.iterations) or not settings.env:
        plain = replace(settings, env={**settings.env, "LEAKCHECK_NEW_INTERPRETER": "1"})
        run = investigation.run("run to compare with", plain)
        judged, baseline = baseline, measure(run.result()) if run else None
        if judged and baseline is not None and baseline < _SAME_AGAIN * judged:
            investigation.skip(
                "other settings of malloc", "a new interpreter did not repeat the growth"
            )
            return None, None
    if not baseline or baseline <= 0:
        return None, None
    measured = {}
    for name, value in _REMEDIES.items():
        changed = replace(settings, env={**settings.env, name: value})
        run = investigation.run(f"run with {name}", changed) if changed != settings else None
        if run and (size := measure(run.result())) is not None:
            measured[f"{name}={value}"] = max(size, 0)
    rows = [
        (
            max(baseline - size, 0),
            f"{setting}: {format_size(baseline)} → {explanation.amount(size)}",
        )
        for setting, size in sorted(measured.items(), key=lambda item: item[1])
    ]
    explanation.add_table("Saved when run again with", rows)
    best = min(measured, key=measured.__getitem__, default=None)
    if best is None or measured[best] > (1 - _WORTH_IT) * baseline:
        return None, None
    saving = f"{best} brought {format_size(baseline)} down to {explanation.amount(measured[best])}"
    return saving, f"set {best} before Python starts, and check what it costs in speed."
