"""The one ladder of rules, from the samples so far to a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from leakcheck.analysis import epochs, patience
from leakcheck.analysis import thresholds as th
from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.fit import Fit, fit_line
from leakcheck.analysis.judgement import (
    Judgement,
    leaking_judgement,
    passing_judgement,
    streaming_judgement,
    unsettled_judgement,
)
from leakcheck.analysis.model import Budget, Buffering, Sample
from leakcheck.analysis.trend import CountTrend, Trend
from leakcheck.signals import BYTE_SIGNALS, COUNTS

_TOO_SHORT = Judgement(None)


def decide(evidence: Evidence, final: bool) -> Judgement | None:
    """The verdict, or None to go on. A run that is `final` cannot go on, and always gets one."""
    for rung in _LADDER:
        if judgement := rung(evidence, final):
            return None if judgement is _TOO_SHORT and not final else judgement
    return None


def judge(samples: Sequence[Sample], budget: Budget) -> Judgement:
    """The verdict on a run that cannot go on."""
    return decide(Evidence(samples, budget), final=True) or _TOO_SHORT


def _count_at_ceiling(evidence: Evidence, final: bool) -> Judgement | None:
    """A count is near the system's limit. However it got there, the run must end."""
    name = next((name for name in COUNTS if _is_at_ceiling(evidence, name)), None)
    if name is None:
        return None
    leak = Judgement("leak")
    if len(evidence.judged) >= th.FEWEST_SAMPLES:
        leak = leaking_judgement(evidence, [name, *_leaking(evidence.memory)])
    before, last = evidence.samples[-2:]
    fit = leak.fits.get(name)
    if fit is None or fit.low <= 0:  # it began only after the last sample but one
        rise = last.values[name] - before.values[name]
        fit = Fit(rise / max(last.iteration - before.iteration, 1), 0.0, 0.0, 0.0)
    return replace(leak, signal=name, fits=leak.fits | {name: fit}, cut_short=True)


def _too_few_samples(evidence: Evidence, final: bool) -> Judgement | None:
    return _TOO_SHORT if len(evidence.judged) < th.FEWEST_STEPS else None


def _leak(evidence: Evidence, final: bool) -> Judgement | None:
    # A large reservation of untouched pages ends the run only if it keeps growing.
    must_end = final or any(_is_at_ceiling(evidence, name) for name in BYTE_SIGNALS)
    if not (must_end or any(_is_sure(evidence, trend) for trend in _suspects(evidence))):
        return None
    leaking = _leaking(evidence.memory | evidence.reserved | evidence.counts)
    return replace(leaking_judgement(evidence, leaking), cut_short=must_end) if leaking else None


def _grows_with_its_stream(evidence: Evidence, final: bool) -> Judgement | None:
    """Only the end of a long input frees it, and the input does not say how long it can be."""
    if evidence.budget.epochs.length or (evidence.epoch_length or 0) < th.CONVICTION_ITERATIONS:
        return None
    within_epoch = epochs.growth_within_epoch(evidence)
    return within_epoch and streaming_judgement(evidence, *within_epoch)


def _will_not_fit(evidence: Evidence, final: bool) -> Judgement | None:
    """A buffer is filling toward more than is allowed, although the run may never get there."""
    buffering = evidence.budget.buffering
    allowed = min(evidence.settings.max_peak or np.inf, evidence.budget.max_memory)
    if buffering.level <= allowed or not (final or buffering.is_sure):
        return None
    over = replace(passing_judgement(evidence), verdict="over_budget", signal="rss")
    return replace(over, resolution=None, level=None, unreached={}, hourly=None)


def _too_early_to_pass(evidence: Evidence, final: bool) -> Judgement | None:
    settings = evidence.settings
    if final:
        is_short = evidence.last.iteration < (settings.iterations or settings.min_iterations or 0)
        return _TOO_SHORT if is_short else None
    is_earned = patience.may_pass(evidence) and all(
        trend.is_settled and _can_stop_on(evidence, trend) for trend in evidence.trends.values()
    )
    is_earned = is_earned and not evidence.slack_hides_growth
    return None if is_earned and not _leaking(evidence.reserved) else _TOO_SHORT


def _inconclusive(evidence: Evidence, final: bool) -> Judgement | None:
    for name, trend in evidence.trends.items():
        is_just_under = trend.is_at_limit and trend.fit.slope <= trend.allowed
        if not (trend.has_levelled or is_just_under or isinstance(trend, CountTrend)):
            return _beyond_work_in_progress(evidence, unsettled_judgement(evidence, name))
    return None


def _beyond_work_in_progress(evidence: Evidence, unsettled: Judgement) -> Judgement:
    """Judged again with the scatter of elements that are in no buffer yet, or in no longer."""
    budget, buffering = evidence.budget, evidence.budget.buffering
    # A holder that is weighed a little too heavy makes the rest seem to shrink.
    is_scatter = {"noise": True, "lumps": buffering.fills_the_pool, "shrinking": buffering.rate}
    trend = evidence.memory.get(unsettled.culprit or "")
    is_buffered = buffering.rate or buffering.batch
    if trend is None or not (is_buffered and is_scatter.get(unsettled.doubt or "")):
        return unsettled
    in_transit = (
        th.BATCHES_IN_TRANSIT * buffering.batch / trend.span * (trend.fit.low <= trend.limit)
    )
    seen = 2 * trend.fit.margin + max(-trend.fit.slope, 0)
    noise = min(seen, max(th.MOST_NOISE * buffering.rate, in_transit))
    once = Buffering(leaves_holes=buffering.leaves_holes)
    wider = replace(budget, doubt=budget.doubt + noise, buffering=once)
    return replace(judge(evidence.samples, wider), is_blurred=not buffering.rate)


def _fragmentation(evidence: Evidence, final: bool) -> Judgement | None:
    if "outside" not in evidence.memory or evidence.budget.buffering.leaves_holes:
        return None
    rss = evidence.trend("rss")
    if rss.rise < th.FRAGMENTED_BYTES or not rss.keeps_rising:
        return None
    if evidence.trend("free").rise < rss.rise / 2:
        return None
    if not (final or patience.may_convict(evidence)):
        return _TOO_SHORT  # free space often levels off
    return replace(passing_judgement(evidence), verdict="fragmentation", signal="rss")


def _pass(evidence: Evidence, final: bool) -> Judgement | None:
    return passing_judgement(evidence)


# The first rung that returns something decides. `_TOO_SHORT` means "go on", while that is possible.
_LADDER: tuple[Callable[[Evidence, bool], Judgement | None], ...] = (
    _count_at_ceiling,
    _too_few_samples,
    _leak,
    _grows_with_its_stream,
    _will_not_fit,
    _too_early_to_pass,
    _inconclusive,
    _fragmentation,
    _pass,
)


def _is_at_ceiling(evidence: Evidence, name: str) -> bool:
    return evidence.last.values.get(name, 0) >= evidence.budget.ceilings.get(name, np.inf)


def _leaking(trends: dict[str, Trend]) -> list[str]:
    return [name for name, trend in trends.items() if trend.is_leaking]


def _suspects(evidence: Evidence) -> list[Trend]:
    """The trends that have been followed for long enough to be convicted before the end."""
    if patience.may_convict(evidence):
        return [*evidence.trends.values(), *evidence.reserved.values()]
    return [evidence.counts[n] for n in patience.lost_handles(evidence) if n in evidence.counts]


def _is_sure(evidence: Evidence, trend: Trend) -> bool:
    """Lumps are averaged for as long as there is time and memory."""
    if not (_can_stop_on(evidence, trend) and trend.is_leaking):
        return False
    if patience.has_gone_far(evidence):
        return trend.is_steady or trend.recurs
    return trend.is_steady and trend.is_precise


def _can_stop_on(evidence: Evidence, trend: Trend) -> bool:
    return trend.has_enough_samples and evidence.is_current(trend)


def judge_runaway(
    samples: Sequence[Sample], budget: Budget, trail: Sequence[tuple[int, float]]
) -> Judgement:
    """The verdict when max_memory is reached. `trail` is RSS by iteration, polled on the way."""
    by_iteration = dict(trail)
    x, y = np.array(list(by_iteration), dtype=float), np.array(list(by_iteration.values()))
    judgement = judge(samples, budget)
    jumped = replace(judgement, verdict="over_budget", signal="rss", resolution=None, level=None)
    if len(x) <= th.FEWEST_SAMPLES or np.diff(y).max() > (trail[-1][1] - trail[0][1]) / 3:
        return jumped
    later = slice(min(len(x) // 2, len(x) - th.FEWEST_SAMPLES), None)
    polled = fit_line(x[later], y[later])
    if judgement.verdict == "leak" and judgement.growth and judgement.growth.high > polled.low / 2:
        return judgement
    if polled.low <= 0:
        return jumped
    fits, limit = judgement.fits | {"rss": polled}, Evidence(samples, budget).limit
    return Judgement(
        "leak", "rss", polled, fits, limit, judged_from=int(x[later][0]), cut_short=True
    )
