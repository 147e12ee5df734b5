"""How long a run must be for a pass or a failure, and when the default budget stretches."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from leakcheck import signals
from leakcheck.analysis import thresholds as th
from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.trend import CountTrend, Trend

# A mapping is no handle: a buffer of large arrays gains one for each that it holds.
HANDLES = tuple(name for name in signals.COUNTS if name != "mappings")

_Awaited = tuple[float, float]  # an iteration that would tell more, and the least that is of use


def pass_iteration(evidence: Evidence) -> int:
    """The earliest iteration for a pass, epochs aside. While it lies ahead, it is a forecast."""
    settings = evidence.settings
    if settings.iterations:
        return settings.iterations
    if settings.min_iterations is not None:
        return max(settings.min_iterations, settings.warmup + th.STRIDES)
    if settings.is_swept:  # a whole suite is waiting
        return settings.warmup + th.PASS_ITERATIONS
    usual = min(th.USUAL_ITERATIONS, th.USUAL_SECONDS / evidence.step_seconds)
    amortised = th.SAMPLES_TO_PASS * sample_cost(evidence) / th.SAMPLING_SHARE
    quick = min(max(th.QUICK_SECONDS, amortised), th.USUAL_SECONDS) / evidence.pace
    return settings.warmup + math.ceil(
        max(th.PASS_ITERATIONS, usual, min(th.QUICK_ITERATIONS, quick))
    )


def sample_cost(evidence: Evidence) -> float:
    """The cheapest so far: the others also waited for the pipeline, or for a core."""
    overheads = [sample.elapsed - sample.seconds for sample in evidence.samples]
    return min((after - before for before, after in pairwise(overheads)), default=0.0)


def unreached(evidence: Evidence) -> dict[str, int]:
    """The iterations and epochs that a pass should cover, where the run is still short of them."""
    stated, short = evidence.budget.epochs, {}
    if evidence.settings.iterations or evidence.settings.min_iterations is not None:
        # The scenario has chosen its length, but may not know that no epoch fits in it.
        return {"epochs": th.PASS_EPOCHS} if (stated.length or 0) > evidence.last.iteration else {}
    if evidence.last.iteration < evidence.settings.warmup + th.PASS_ITERATIONS:
        short["iterations"] = evidence.settings.warmup + th.PASS_ITERATIONS
    if stated.may_end and evidence.epochs < th.PASS_EPOCHS:
        short["epochs"] = th.PASS_EPOCHS
    if stated.has_outer:
        short["outer_turns"] = th.PASS_EPOCHS
    return short


def may_pass(evidence: Evidence) -> bool:
    settings = evidence.settings
    if settings.iterations:
        return False
    if evidence.last.elapsed >= settings.seconds:
        is_long_enough = evidence.last.iteration >= (settings.min_iterations or 0)
        return is_long_enough and not _first_within_reach(evidence, _owed_to_a_pass(evidence))
    is_covered = settings.min_iterations is not None or not unreached(evidence)
    return is_covered and evidence.last.iteration >= pass_iteration(evidence)


def may_convict(evidence: Evidence) -> bool:
    """Whether a level or an epoch's end has had its chance to come."""
    settings, last = evidence.settings, evidence.last
    least = max(th.CONVICTION_ITERATIONS, settings.min_iterations or 0)
    if settings.iterations or last.iteration < least:
        return False
    if _first_within_reach(evidence, [_past_first_epoch(evidence)]):
        return False
    without_stalls = min(last.elapsed, last.iteration * evidence.pace)
    is_late = without_stalls >= th.CONVICTION_SHARE * settings.seconds and not _awaits_an_end(
        evidence
    )
    return is_late or has_gone_far(evidence)


def _awaits_an_end(evidence: Evidence) -> bool:
    """Whether an epoch of unknown length may end at any time."""
    stated = evidence.budget.epochs
    return stated.has_outer or (stated.may_end and not evidence.epoch_length)


def has_gone_far(evidence: Evidence) -> bool:
    return evidence.grown >= th.FAR_BYTES


def lost_handles(evidence: Evidence) -> list[str]:
    """The counts that have risen at nearly every step, for longer than a pool takes to fill."""
    settings, first, last = evidence.settings, evidence.samples[0], evidence.last
    length = evidence.epoch_length or math.inf
    fills_a_pool = length <= th.PASS_ITERATIONS and last.iteration < th.PAST_THE_EPOCH * length
    if settings.iterations or fills_a_pool or last.iteration < (settings.min_iterations or 0):
        return []
    least = max(th.PLAIN_COUNT, th.PLAIN_COUNT_RATE * last.iteration)
    return [n for n in HANDLES if last.values.get(n, 0) - first.values.get(n, 0) >= least]


def stretch(evidence: Evidence) -> int | None:
    """At the end of the budget: an iteration within reach that would settle the question."""
    if evidence.settings.max_seconds is not None or evidence.settings.iterations:
        return None
    first, last = (evidence.samples[at].values.get("rss", 0) for at in (0, -1))
    if last - first > (evidence.settings.max_peak or math.inf):  # it has failed already
        return None
    awaited = chain(_owed_to_a_pass(evidence), _owed_to_a_doubt(evidence))
    return _first_within_reach(evidence, awaited)


def _first_within_reach(evidence: Evidence, awaited: Iterable[_Awaited]) -> int | None:
    reach = evidence.reach(evidence.settings.max_seconds or th.LONGEST_SECONDS)
    for wanted, least in awaited:
        if evidence.last.iteration < least <= reach:
            return math.ceil(min(wanted, reach))
    return None


def _owed_to_a_pass(evidence: Evidence) -> Iterator[_Awaited]:
    settings, now = evidence.settings, evidence.last.iteration
    warmup = settings.warmup
    if now < warmup + th.SLOW_STEPS:
        judged = max(th.SLOW_STEPS, min(warmup, th.PASS_ITERATIONS))
        yield warmup + judged, max(warmup + th.FEWEST_STEPS, now + 1)
    if settings.min_iterations is not None:
        yield settings.min_iterations, settings.min_iterations
        return
    without_stalls = settings.seconds / evidence.pace
    if now < (1 - th.STALLED_SHARE) * without_stalls:
        yield (due := min(without_stalls, pass_iteration(evidence))), due
    if settings.is_script and _awaits_an_end(evidence):
        # A script's loop states no length. If it ends by then, three of its ends are within reach.
        yield (due := evidence.reach(th.LONGEST_SECONDS / th.PASS_EPOCHS)), due - 1
    if "epochs" in unreached(evidence):
        beyond = th.PAST_A_CYCLE if evidence.budget.epochs.is_period else 1
        yield (due := th.PASS_EPOCHS * (evidence.epoch_length or 0) + beyond), due


def _owed_to_a_doubt(evidence: Evidence) -> Iterator[_Awaited]:
    if len(evidence.judged) < th.FEWEST_STEPS:
        return
    unsettled = [trend for trend in evidence.trends.values() if not trend.is_level]
    if any(trend.is_leaking for trend in unsettled):
        yield _past_first_epoch(evidence)
        names = evidence.memory
        has_teeth = any(may_be_teeth(evidence, n) or may_be_creep(evidence, n) for n in names)
        may_settle = has_teeth or _may_see_an_end(evidence)
    else:
        may_settle = any(_may_settle(evidence, t) or _lacks_cycles(evidence, t) for t in unsettled)
    if may_settle:
        yield 2 * evidence.last.iteration, th.WORTH_STRETCHING * evidence.last.iteration


def may_be_teeth(evidence: Evidence, name: str) -> bool:
    """Whether a signal leaks by no more than half-made items and one event could make it seem."""
    blur = evidence.budget.buffering.blur
    if not blur or name not in ("rss", "heap"):
        return False
    trend = evidence.trend(name)
    return trend.is_leaking and trend.growth.slope <= evidence.limit + th.BEYOND_TEETH * blur


def may_be_creep(evidence: Evidence, name: str) -> bool:
    """Whether a signal leaks by no more than samples that creep along a tooth would show."""
    trend, creep = evidence.memory.get(name), evidence.creep(name)
    if not (trend and creep and trend.is_leaking and evidence.is_at_ends(trend)):
        return False
    return trend.growth.slope <= evidence.limit + creep


def _may_see_an_end(evidence: Evidence) -> bool:
    """An episode gets one stretch. A list that outlasts that too is taken to keep its items."""
    is_first = evidence.last.elapsed < th.WORTH_STRETCHING * evidence.settings.seconds
    return evidence.budget.buffering.awaits_an_end and is_first


def _past_first_epoch(evidence: Evidence) -> _Awaited:
    """Where a cache of one epoch shows its level."""
    iteration = th.PAST_THE_EPOCH * (evidence.epoch_length or 0)
    return iteration, iteration


def _lacks_cycles(evidence: Evidence, trend: Trend) -> bool:
    """Whether a sawtooth is in plain sight, but too few of its cycles have been compared."""
    if evidence.budget.jump:
        return not evidence.aligns
    if evidence.period or isinstance(trend, CountTrend) or not trend.is_noisy:
        return False
    x, y = (each[trend.x > th.FIRST_STEPS] for each in (trend.x, trend.y))
    jumps = min(x[1:][np.diff(y) > 0], x[1:][np.diff(y) < 0], key=len)
    if not th.FEWEST_JUMPS <= len(jumps) <= th.MOST_JUMPS * len(x):
        return False
    return bool(np.ptp(np.diff(jumps)) <= 2 * np.diff(x).max())  # each is seen up to a stride late


def _may_settle(evidence: Evidence, trend: Trend) -> bool:
    if isinstance(trend, CountTrend):
        return trend.rise > 1  # a pool may add a thread at any time
    if not trend.is_noisy:
        return not trend.is_at_limit or trend.is_slowing
    # The margin of independent noise shrinks with the length of the run to the power of 1.5.
    longer = evidence.reach(th.LONGEST_SECONDS) / evidence.last.iteration
    margin = trend.fit.margin / max(longer, 1) ** 1.5
    return bool(margin < max(trend.allowed, trend.fit.slope / th.BEYOND_WANDER))
