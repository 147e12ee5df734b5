"""Which samples can be compared, what limit applies to them, and each signal's trend."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median

import numpy as np

from leakcheck import signals
from leakcheck.analysis import thresholds as th
from leakcheck.analysis.ends import EndsTrend
from leakcheck.analysis.fit import Array, deepest_fall, without_one_off_drop
from leakcheck.analysis.model import Budget, Sample
from leakcheck.analysis.trend import CountTrend, Trend, later_half
from leakcheck.units import Rate

_QUICKEST_STEP = 1e-9  # seconds; keeps a clock that has not moved out of a divisor


class Evidence:
    def __init__(self, samples: Sequence[Sample], budget: Budget) -> None:
        self.samples, self.budget, self.settings = samples, budget, budget.settings
        self.last = samples[-1]
        self._trends: dict[str, Trend] = {}

    @cached_property
    def judged(self) -> list[Sample]:
        # Of two samples at one iteration, the later is at the epoch's end.
        unique = {s.iteration: s for s in self.samples if s.iteration > self.settings.warmup}
        return list(unique.values())

    @cached_property
    def ends(self) -> list[Sample]:
        """The judged samples at one point of the epoch, where buffers are equally full."""
        period, is_in_phase = self.budget.period, self.budget.is_in_phase
        ends = [s for s in self.judged if (is_in_phase(s.iteration) if period else s.epoch_end)]
        is_stale = ends and 2 * ends[-1].iteration < self.last.iteration
        return [] if is_stale else list(map(self.budget.at_exact_phase, ends))

    @property
    def aligns(self) -> bool:
        """Whether there are so many ends that no other samples are needed."""
        return len(self.ends) >= th.ALIGNED_SAMPLES

    @property
    def epochs(self) -> int:
        """How many of the input's epochs have ended."""
        stated = self.budget.epochs
        if stated.is_period and stated.length:
            return self.last.iteration // stated.length
        return self.last.epochs

    @cached_property
    def epoch_length(self) -> float | None:
        """Of the input's epochs: as they were seen to be, or else as it states."""
        ends = [sample for sample in self.samples if sample.epoch_end]
        if not ends or self.budget.epochs.is_period:
            return self.budget.epochs.length
        first, last = ends[0], ends[-1]
        # A script's loop is joined in the middle of an epoch, so its first end comes early.
        if last is first:
            return max(last.iteration / last.epochs, self.budget.epochs.length or 0)
        return (last.iteration - first.iteration) / (last.epochs - first.epochs)

    @property
    def period(self) -> float | None:
        """The iterations from one point of the epoch to the same point of the next."""
        return self.budget.period or self.epoch_length

    @cached_property
    def _recent_strides(self) -> list[tuple[Sample, Sample, int]]:
        return [
            (before, after, after.iteration - before.iteration)
            for before, after in pairwise(self.samples)
            if after.iteration > max(before.iteration, self.last.iteration / 2)
        ]

    @cached_property
    def step_seconds(self) -> float:
        """A typical step's own time. The median leaves out stalls."""
        own = [
            (after.seconds - after.queued - before.seconds + before.queued) / steps
            for before, after, steps in self._recent_strides
        ]
        return max(median(own or [0.0]), _QUICKEST_STEP)

    @cached_property
    def pace(self) -> float:
        """The time that a typical step takes by the clock, with its share of the sampling."""
        taken = [(b.elapsed - a.elapsed) / steps for a, b, steps in self._recent_strides]
        return max(median(taken or [0.0]), _QUICKEST_STEP)

    def sample_at(self, iteration: float) -> Sample:
        """The last one that was taken by then."""
        return next(s for s in reversed(self.samples) if s.iteration <= iteration)

    def reach(self, seconds: float) -> float:
        """The iteration at which the run will be that many seconds old."""
        return self.last.iteration + (seconds - self.last.elapsed) / self.pace

    @cached_property
    def limit(self) -> float:
        return self.limit_at(self.step_seconds)

    def limit_at(self, step_seconds: float) -> float:
        if self.settings.max_slope is not None:
            return self.settings.max_slope.at(step_seconds)
        return th.DEFAULT_LIMIT.at(step_seconds) + self.epoch_allowance

    @property
    def epoch_allowance(self) -> float:
        if self.settings.max_slope is not None or not (self.epochs and self.epoch_length):
            return 0.0
        return self.budget.epochs.dataset_ends * th.DATASET_END_BYTES / self.epoch_length

    @property
    def slack_hides_growth(self) -> bool:
        """Whether a longer run would let a fractional period show smaller leaks."""
        return any(self._slack(n) > trend.limit * trend.span for n, trend in self.memory.items())

    def creep(self, name: str) -> float:
        """Bytes an iteration that the error in a period could add to a signal's slope."""
        jump = self.budget.jump
        if jump is None:
            return 0.0
        step = abs(jump.step) * self._share_of_tooth(name)
        return th.BEYOND_CREEP * step / max(jump.last - jump.first, 1)

    def _slack(self, name: str) -> float:
        """Only the signal whose jump is followed is corrected for samples that stray."""
        slack, jump = self.budget.slack, self.budget.jump
        if not (slack and jump) or name == jump.signal:
            return slack
        return (1 + th.STRAY_STEPS) * slack * self._share_of_tooth(name)

    def _share_of_tooth(self, name: str) -> float:
        jump = self.budget.jump
        assert jump is not None
        fall = deepest_fall(self._y(self.judged, name))
        return 1.0 if name == jump.signal else min(fall / abs(jump.height), 1)

    @property
    def grown(self) -> float:
        first, last = self.samples[0].values, self.last.values
        return max(last.get(name, 0) - first.get(name, 0) for name in ("rss", "heap"))

    @cached_property
    def memory(self) -> dict[str, Trend]:
        """The signals in bytes that are judged. RSS stands in for its parts where they are not."""
        wanted = [n for n in self._wanted(signals.BYTE_SIGNALS) if self._is_memory(n)]
        if "heap" in wanted:
            names = [name for name in wanted if name != "rss"]
        else:
            stands_in = ["rss"] if {"rss", "heap"} & {*self.settings.signals} else []
            names = stands_in + [name for name in wanted if signals.TABLE[name].option != "rss"]
        return {name: self.trend(name) for name in names}

    @cached_property
    def reserved(self) -> dict[str, Trend]:
        """The signals in bytes that cost no further RAM. They can convict, but not block a pass."""
        wanted = self._wanted(signals.BYTE_SIGNALS)
        return {name: self.trend(name) for name in wanted if not self._is_memory(name)}

    @cached_property
    def counts(self) -> dict[str, Trend]:
        return {
            name: self.trend(name) for name in [*self._wanted(signals.COUNTS), *self.budget.tracked]
        }

    @property
    def trends(self) -> dict[str, Trend]:
        return self.memory | self.counts

    def trend(self, name: str) -> Trend:
        if name not in self._trends:
            views = list(self._views(name))
            self._trends[name] = views[0] if len(views) == 1 else _clearest(views)
        return self._trends[name]

    def is_at_ends(self, trend: Trend) -> bool:
        return len(trend.x) == len(self.ends)

    def is_current(self, trend: Trend) -> bool:
        return bool(trend.x[-1] + self.settings.warmup == self.last.iteration)

    def _is_memory(self, name: str) -> bool:
        return signals.TABLE[name].is_memory and name not in self.budget.mirrors

    def _wanted(self, names: Sequence[str]) -> list[str]:
        return [
            name
            for name in names
            if name in self.last.values and signals.TABLE[name].option in self.settings.signals
        ]

    def _views(self, name: str) -> Iterator[Trend]:
        """The ends of epochs come first: what an epoch fills and empties does not show there."""
        ends = self.ends
        if self.aligns:
            yield self._trend_over(ends, name)
            return
        everywhere = self._trend_over(self.judged, name, self.period if ends else None)
        if len(ends) >= 2:
            yield EndsTrend(self._x(ends), self._y(ends, name), everywhere)
        if len(ends) >= th.ENDS_FOR_A_LINE:
            yield self._trend_over(ends, name)
        yield everywhere

    def _trend_over(self, samples: list[Sample], name: str, epoch: float | None = None) -> Trend:
        x, y = self._x(samples), self._y(samples, name)
        tracked, signal = self.budget.tracked.get(name), signals.TABLE.get(name)
        if tracked is not None and tracked != Rate():
            return Trend(x, y, tracked.at(self.step_seconds), may_shrink=True, epoch=epoch)
        if signal is None or signal.unit == "count":
            return CountTrend(x, y, epoch)
        grain = signal.grain + self._slack(name)
        if signal.is_resident:
            y, copied = without_one_off_drop(y), self._y(samples, "copied")[later_half(x) :]
            if (trickle := float(np.ptp(copied))) <= th.COPIED_BY_MALLOC:
                grain += 2 * trickle  # itself, and as much for the margin of a line through it
        return Trend(x, y, self.limit + self.budget.doubt, grain, signal.may_shrink, epoch)

    def _x(self, samples: list[Sample]) -> Array:
        return np.array([s.iteration - self.settings.warmup for s in samples], dtype=float)

    @staticmethod
    def _y(samples: list[Sample], name: str) -> Array:
        return np.array([sample.values.get(name, 0) for sample in samples], dtype=float)


def _clearest(views: list[Trend]) -> Trend:
    """The first view of a signal that is clear, or else the one with the least doubt."""
    unclear = (view for view in views if not isinstance(view, EndsTrend) or view.is_slowing)
    clear = next((view for view in views if view.is_level or view.is_leaking), None)
    return clear or min(unclear, key=lambda view: view.fit.margin)
