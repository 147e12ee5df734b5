"""The decision: given the samples so far, go on for so long, or end with a verdict."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.fit import Fit, fit_line
from leakcheck.analysis.judgement import (
    Judgement,
    leaking_judgement,
    passing_judgement,
    signal_name,
)
from leakcheck.analysis.model import Budget, Sample
from leakcheck.analysis.schedule import (
    PASS_SECONDS,
    Continue,
    looped_seconds,
    pass_iteration,
    plan,
)
from leakcheck.analysis.trend import FEWEST_SAMPLES, CountTrend, Trend
from leakcheck.signals import COUNTS

# What is full by iteration 10,000 is bounded, so the judged half must lie beyond that.
_CONVICTION_ITERATIONS = 20_000
# A quick loop can afford to show that a larger buffer fills too.
_CONVICTION_SECONDS = 1.0
# A leak that is sure, or whose lumps are not yet averaged, is not followed further than this.
_ENOUGH_BYTES = 256e6
_ENOUGH_ITERATIONS = 1_000_000

_FEWEST_TO_STOP_EARLY = 6  # samples in the judged half
_FRAGMENTED_BYTES = 8e6  # the RSS of healthy threaded pipelines creeps by less in half a run


def decide(samples: Sequence[Sample], budget: Budget) -> Continue | Judgement:
    evidence = Evidence(samples, budget)
    last, settings = evidence.last, budget.settings
    for name in COUNTS:
        if last.values.get(name, 0) >= budget.ceilings.get(name, np.inf):
            return _at_ceiling(Evidence(samples, budget, final=True), name)
    if last.values.get("heap", 0) >= budget.ceilings.get("heap", np.inf):
        judgement = judge(samples, budget)
        if judgement.verdict == "leak":  # a large reservation that stays level is harmless
            return judgement
    if settings.iterations:
        if last.iteration >= settings.iterations:
            return judge(samples, budget)
        can_tell = (
            last.iteration >= settings.iterations / 8
            and len(evidence.judged) >= _FEWEST_TO_STOP_EARLY
        )
        return plan(evidence, _noisy(evidence.memory) if can_tell else None)
    if last.elapsed >= settings.max_seconds:
        return judge(samples, budget)

    may_pass = last.iteration >= pass_iteration(evidence)
    may_convict = _may_convict(evidence)
    if not (may_pass or may_convict) or not _has_enough_samples(evidence):
        return plan(evidence)
    trends = evidence.memory | evidence.counts
    if may_convict and any(_is_sure_leak(evidence, trend) for trend in trends.values()):
        leaking = [name for name, trend in trends.items() if _still_grows(trend)]
        return leaking_judgement(evidence, leaking)
    if may_pass and all(trend.is_settled for trend in trends.values()):
        if not _is_fragmenting(evidence):
            return passing_judgement(evidence)
        if may_convict or (settings.expect == "fragmentation" and _is_long_enough(evidence)):
            return replace(passing_judgement(evidence), verdict="fragmentation", signal="rss")
    return plan(evidence, _noisy(trends))


def judge(samples: Sequence[Sample], budget: Budget) -> Judgement:
    """The verdict on a run that cannot go on."""
    evidence = Evidence(samples, budget, final=True)
    if len(evidence.judged) < FEWEST_SAMPLES + (not evidence.aligns) * 2:
        return Judgement(None)
    trends = evidence.memory | evidence.counts
    unsettled = {n: t for n, t in trends.items() if not t.is_level and t.level_tail is None}
    leaking = [name for name, trend in unsettled.items() if _still_grows(trend)]
    if leaking:
        return replace(leaking_judgement(evidence, leaking), cut_short=True)
    if evidence.last.iteration < (
        budget.settings.iterations or budget.settings.min_iterations or 0
    ):
        return Judgement(None)
    passing = passing_judgement(evidence)
    for name, trend in unsettled.items():
        if not isinstance(trend, CountTrend) and not trend.is_at_limit:
            return replace(passing, verdict="inconclusive", signal=signal_name(name), level=None)
    if _is_fragmenting(evidence):
        return replace(passing, verdict="fragmentation", signal="rss")
    return passing


def judge_runaway(
    samples: Sequence[Sample], budget: Budget, trail: Sequence[tuple[int, float]]
) -> Judgement:
    """The verdict when max_memory is reached. `trail` is RSS by iteration, polled on the way."""
    by_iteration = dict(trail)
    x, y = np.array(list(by_iteration), dtype=float), np.array(list(by_iteration.values()))
    judgement = judge(samples, budget)
    if len(x) <= FEWEST_SAMPLES or np.diff(y).max() > (trail[-1][1] - trail[0][1]) / 3:
        return replace(judgement, verdict="over_budget", signal="rss", resolution=None, level=None)
    later = slice(min(len(x) // 2, len(x) - FEWEST_SAMPLES), None)
    polled = fit_line(x[later], y[later])
    if judgement.verdict == "leak" and judgement.growth and judgement.growth.high > polled.low / 2:
        return judgement
    limit = judgement.limit or Evidence(samples, budget).limit_at(0.0)
    fits = judgement.fits | {"rss": polled}
    return Judgement(
        "leak", "rss", polled, fits, limit, judged_from=int(x[later][0]), cut_short=True
    )


def _noisy(trends: dict[str, Trend]) -> str | None:
    return next((n for n, trend in trends.items() if not trend.is_settled and trend.is_noisy), None)


def _has_enough_samples(evidence: Evidence) -> bool:
    window = evidence.window
    return (
        len(window) >= _FEWEST_TO_STOP_EARLY
        and window[-1] is evidence.last
        and evidence.x[-1] >= 1.9 * (window[0].iteration - evidence.settings.warmup)
    )


def _grown(evidence: Evidence) -> float:
    first, last = evidence.samples[0].values, evidence.last.values
    return max(last.get(name, 0) - first.get(name, 0) for name in ("rss", "heap"))


def _is_long_enough(evidence: Evidence) -> bool:
    """For a scenario that is expected to grow, and so need not be given every chance to stop."""
    return evidence.last.iteration >= (evidence.settings.min_iterations or 0) and (
        looped_seconds(evidence) >= PASS_SECONDS or _grown(evidence) >= _ENOUGH_BYTES
    )


def _may_convict(evidence: Evidence) -> bool:
    iteration = evidence.last.iteration
    if evidence.budget.leak_expected and _is_long_enough(evidence):
        return True
    return iteration >= max(_CONVICTION_ITERATIONS, evidence.settings.min_iterations or 0) and (
        evidence.last.seconds >= _CONVICTION_SECONDS
        or evidence.budget.leak_expected
        or _has_gone_far(evidence)
    )


def _has_gone_far(evidence: Evidence) -> bool:
    return _grown(evidence) >= _ENOUGH_BYTES or evidence.last.iteration >= _ENOUGH_ITERATIONS


def _is_sure_leak(evidence: Evidence, trend: Trend) -> bool:
    if trend.is_level:
        return False
    if trend.is_steady and trend.is_precise:
        sure = True
    else:
        sure = _has_gone_far(evidence) and (trend.is_steady or trend.recurs)
    return sure and trend.level_tail is None


def _still_grows(trend: Trend) -> bool:
    return trend.is_growing or trend.recurs or (trend.is_at_limit and trend.fit.slope > trend.limit)


def _is_fragmenting(evidence: Evidence) -> bool:
    if "outside" not in evidence.memory:
        return False
    rss = evidence.trend("rss")
    return (
        rss.rise >= _FRAGMENTED_BYTES
        and rss.is_growing
        and evidence.trend("free").rise >= rss.rise / 2
    )


def _at_ceiling(evidence: Evidence, name: str) -> Judgement:
    """A count is near the system's limit. However it got there, the run must end."""
    leak = Judgement("leak", name, cut_short=True)
    if len(evidence.judged) >= FEWEST_SAMPLES:
        leaking = [n for n, trend in evidence.memory.items() if _still_grows(trend)]
        leak = replace(
            leaking_judgement(evidence, leaking or [*evidence.memory] or [name]), cut_short=True
        )
    before, last = evidence.samples[-2:]
    fit = leak.fits.get(name)
    if fit is None or fit.low <= 0:  # it began only after the last sample but one
        rise = last.values[name] - before.values[name]
        fit = Fit(rise / max(last.iteration - before.iteration, 1), 0.0, 0.0, 0.0)
    return replace(leak, signal=name, fits=leak.fits | {name: fit})
