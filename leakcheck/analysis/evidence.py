"""Which samples can be compared, what limit applies to them, and each signal's trend."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from leakcheck.analysis.fit import Array, fit_line, without_one_off_drop
from leakcheck.analysis.model import Budget, Sample
from leakcheck.analysis.trend import FEWEST_SAMPLES, CountTrend, Trend, later_half
from leakcheck.signals import COUNTS
from leakcheck.units import Rate

# 16 B is half of glibc's smallest chunk, so one lost allocation an iteration is caught. The hourly
# term keeps slow steps from failing over growth that no job would notice.
DEFAULT_LIMIT = Rate(per_iteration=16, per_second=100e6 / 3600)
# TensorFlow 2.14 and later lose about 700 B at each end of a dataset.
EPOCH_ALLOWANCE = 1024
HEAP_GRAIN = 1024  # the loop's own integers and messages come and go
RSS_GRAIN = 256 * 1024  # a few thread stacks, or one step of malloc's top padding
_FEWEST_EPOCHS = 6  # with fewer in the whole budget, sampling only at their ends says too little
_FEWEST_IN_EPOCH = 5  # fewer rising samples are a buffer filling at the epoch's start


class Evidence:
    def __init__(self, samples: Sequence[Sample], budget: Budget, final: bool = False) -> None:
        self.samples, self.budget, self.settings = samples, budget, budget.settings
        self.last = samples[-1]
        self._final = final

    @cached_property
    def _restart_length(self) -> float | None:
        ends = [sample for sample in self.samples if sample.epoch_end]
        return ends[-1].iteration / ends[-1].epochs if ends else None

    @cached_property
    def epoch_length(self) -> float | None:
        return self.budget.period or self._restart_length

    @cached_property
    def recent_step_seconds(self) -> float:
        earlier = [s for s in self.samples if s.iteration <= self.last.iteration / 2]
        return _step_seconds(earlier[-1], self.last) if earlier and self.last.iteration else 0.0

    @cached_property
    def aligns(self) -> bool:
        """Whether to compare only samples at one point of the epoch, where buffers are alike."""
        if self.epoch_length is None:
            return False
        needed = self.settings.warmup + _FEWEST_EPOCHS * self.epoch_length
        if self.last.iteration >= needed:
            return True
        if self.settings.iterations:
            return self.settings.iterations >= needed
        return needed * self.recent_step_seconds <= self.settings.max_seconds

    def is_aligned(self, sample: Sample) -> bool:
        period = self.budget.period
        return sample.iteration % period == self.budget.phase if period else sample.epoch_end

    @cached_property
    def judged(self) -> list[Sample]:
        # Of two samples at one iteration, the later is at the epoch's end.
        unique = {s.iteration: s for s in self.samples if s.iteration > self.settings.warmup}
        aligned = [s for s in unique.values() if self.is_aligned(s)] if self.aligns else None
        if aligned is None or (self._final and len(aligned) < FEWEST_SAMPLES):
            return list(unique.values())
        return aligned

    @cached_property
    def x(self) -> Array:
        return np.array([s.iteration - self.settings.warmup for s in self.judged], dtype=float)

    @cached_property
    def window(self) -> list[Sample]:
        return self.judged[later_half(self.x) :] if self.judged else []

    def series(self, name: str) -> Array:
        values = np.array([sample.values[name] for sample in self.judged], dtype=float)
        return without_one_off_drop(values) if name in ("rss", "outside") else values

    @cached_property
    def step_seconds(self) -> float:
        return _step_seconds(self.window[0], self.window[-1])

    @cached_property
    def limit(self) -> float:
        return self.limit_at(self.step_seconds)

    def limit_at(self, step_seconds: float) -> float:
        if self.settings.max_slope is not None:
            return self.settings.max_slope.at(step_seconds)
        limit = DEFAULT_LIMIT.at(step_seconds)
        if self.budget.loses_bytes_each_epoch and (
            length := self._restart_length or self.budget.period
        ):
            limit += EPOCH_ALLOWANCE / length
        return limit

    @cached_property
    def memory(self) -> dict[str, Trend]:
        """The signals in bytes that are judged. Free pages inside malloc are not a leak."""
        wanted = self.settings.signals
        if "heap" in wanted and "heap" in self.last.values:
            names = ["heap", "outside"] if "rss" in wanted else ["heap"]
        else:
            names = ["rss"] if "rss" in wanted or "heap" in wanted else []
        return {name: self.trend(name) for name in names}

    @cached_property
    def counts(self) -> dict[str, Trend]:
        names = [name for name in COUNTS if name in self.settings.signals] + [*self.budget.tracked]
        return {name: self.trend(name) for name in names if name in self.last.values}

    def trend(self, name: str) -> Trend:
        x, y = self.x, self.series(name)
        if name in COUNTS or self.budget.tracked.get(name) == Rate():
            return CountTrend(x, y)
        if name in self.budget.tracked:
            return Trend(x, y, self.budget.tracked[name].at(self.step_seconds), may_shrink=True)
        if name == "heap":
            return Trend(x, y, self.limit, HEAP_GRAIN)
        return Trend(x, y, self.limit, RSS_GRAIN, may_shrink=name == "outside")

    def growth_within_epoch(self) -> float | None:
        """The rate at which memory climbs through the second epoch, if its end takes it back."""
        ends = [s for s in self.samples if s.iteration and self.is_aligned(s)]
        if not self.aligns or len(ends) < 2 or not self.epoch_length:
            return None
        start, end = ends[:2]
        inside = [s for s in self.samples if start.iteration < s.iteration < end.iteration]
        if len(inside) < _FEWEST_IN_EPOCH:
            return None
        x = np.array([sample.iteration for sample in inside], dtype=float)
        for name in self.memory:
            y = np.array([sample.values[name] for sample in inside], dtype=float)
            fit = fit_line(x, y)
            climbs = bool(np.all(np.diff(y) > self.limit * np.diff(x))) and fit.low > self.limit
            if climbs and end.values[name] - start.values[name] < (y[-1] - y[0]) / 2:
                return fit.slope
        return None


def _step_seconds(first: Sample, last: Sample) -> float:
    return (last.seconds - first.seconds) / max(last.iteration - first.iteration, 1)
