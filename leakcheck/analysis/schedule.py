"""When to take the next sample."""

import math

from leakcheck.analysis import patience
from leakcheck.analysis import thresholds as th
from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.model import NEVER, Continue


def plan(evidence: Evidence, stride: int, until: int = NEVER) -> Continue:
    """A sample after about `stride` iterations, at the end of an epoch if that is of use."""
    now, budget, length = evidence.last.iteration, evidence.budget, evidence.period
    target = now + stride
    earliest_pass = patience.pass_iteration(evidence)
    if now < earliest_pass:
        target = min(target, max(earliest_pass, now + (stride + 1) // 2))
    pause_at, first_end = target, now
    if length and len(evidence.ends) == 1 and not (budget.jump and budget.jump.is_straight):
        pause_at = min(target, now + math.ceil(length / th.SAMPLES_IN_EPOCH))
    elif evidence.aligns or (length and evidence.ends and length <= stride):
        pause_at, first_end = NEVER, target
    if now < evidence.settings.warmup:
        first_end = max(evidence.settings.warmup, first_end) if evidence.last.epochs else 0
    if budget.period:
        # A period that has just been corrected must not give two samples in one cycle.
        ahead = now + 1 + 2 * th.STRAY_STEPS * (budget.is_fractional and budget.is_in_phase(now))
        pause_at = min(pause_at, budget.next_in_phase(max(first_end, ahead)))
        first_end = NEVER if evidence.last.epochs else 0
    return Continue(min(pause_at, until, evidence.settings.iterations or NEVER), first_end)


def stride(evidence: Evidence, noisy: bool) -> int:
    """`noisy` says that scatter is what stands in the way of a verdict."""
    samples, settings, last = evidence.samples, evidence.settings, evidence.last
    if len(samples) < 3:
        return 1
    run = last.iteration - settings.warmup
    longest = _usual_stride(evidence, run) if run >= 0 else min(last.iteration, 1 - run)
    if noisy:
        longest = min(longest, max(run / th.DENSEST, _affordable(evidence)))
    for name, ceiling in evidence.budget.ceilings.items():
        if (rate := _latest_rate(evidence, name)) > 0:
            longest = min(longest, max(ceiling - last.values.get(name, 0), 0) / rate + 1)
    # An even stride would beat with a period near it, and draw a slope that is not there.
    jitter = 1.1 - 0.2 * (len(samples) * 0.618 % 1)
    return max(1, round(longest * jitter))


def _usual_stride(evidence: Evidence, run: int) -> float:
    settings = evidence.settings
    ahead = patience.pass_iteration(evidence) - settings.warmup
    if settings.iterations:
        return min(th.SPEED_UP * run, ahead / th.SAMPLES_OF_FIXED_RUN)
    is_early = run < 0.4 * ahead
    usual = min(ahead / th.EARLY_STRIDES, ahead / 2 - run) if is_early else ahead / th.STRIDES
    usual = min(usual, th.SPEED_UP * run)
    if (growth := max(_latest_rate(evidence, name) for name in ("rss", "heap"))) > 0:
        most = min(th.FASTEST_GROWTH, evidence.budget.max_memory / th.DENSEST)
        usual = min(usual, max(th.FAST_GROWTH / growth, min(_affordable(evidence), most / growth)))
    if max(_latest_rate(evidence, name) for name in patience.HANDLES) >= th.PLAIN_COUNT_RATE:
        usual = min(usual, th.PLAIN_COUNT / th.STRIDES)
    # The budget may end at any time, and the last samples must then show a level end.
    seconds = max(settings.seconds, evidence.last.elapsed) / th.SAMPLES_IN_BUDGET
    return min(max(usual, run / th.STRIDES), seconds / evidence.step_seconds)


def _affordable(evidence: Evidence) -> float:
    """The shortest stride that keeps sampling within its share."""
    return patience.sample_cost(evidence) / th.SAMPLING_SHARE / evidence.step_seconds


def _latest_rate(evidence: Evidence, name: str) -> float:
    before, last = evidence.samples[-2:]
    rise = last.values.get(name, 0) - before.values.get(name, 0)
    return rise / max(last.iteration - before.iteration, 1)
