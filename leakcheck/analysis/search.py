"""The search for a period, in readings that are taken after every iteration for a while."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from leakcheck.analysis import thresholds as th
from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.fit import deepest_fall
from leakcheck.analysis.jumps import with_jump
from leakcheck.analysis.model import Budget
from leakcheck.analysis.period import find_period


class PeriodSearch:
    def __init__(self) -> None:
        self.signal: str | None = None  # that is being read
        self._readings: list[float] = []
        self._length = self._searched = 0
        self._fall = 0.0  # the deepest of the noise that began it
        self._spent = 0.0  # seconds, by all searches

    @property
    def stride(self) -> int:
        """How many more readings to take before the next look at them."""
        taken = len(self._readings)
        return min(max(th.READINGS_A_LOOK, taken, self._searched), self._length - taken)

    def begin(self, evidence: Evidence, signal: str) -> None:
        """Start a search that is longer than the last, if that is affordable and could help."""
        last, iterations = evidence.last, evidence.settings.iterations
        # Noise that is left after aligning with one period may have a longer one of its own.
        length = max(th.FIRST_SEARCH, 4 * self._searched)
        if iterations:  # the aligned samples need the other half of what is left
            length = min(length, (iterations - last.iteration) // 2)
        if evidence.budget.epochs.is_period or not self._searched < length <= th.LONGEST_SEARCH:
            return
        if evidence.budget.period and not evidence.aligns:
            return  # the noise is still that of the samples from before it was found
        if evidence.epochs and not evidence.aligns and _ends_will_do(evidence, signal):
            return
        if self._searched <= last.iteration / 2 and self._is_affordable(evidence):
            # The last search's readings are dropped: one jump in them would hide any period.
            self.signal, self._readings, self._length = signal, [], length
            self._fall = _latest_fall(evidence, signal)

    def look(self, evidence: Evidence, readings: Sequence[float]) -> Budget:
        """Add the readings up to the last sample. The budget has the period, if one was found."""
        self._readings += readings
        before, last = evidence.samples[-2:]
        self._spent += last.elapsed - before.elapsed - (last.seconds - before.seconds)
        budget, taken = evidence.budget, len(self._readings)
        is_over = taken >= self._length or not self._is_affordable(evidence)
        # Shorter periods have been looked for before.
        may_show = (is_over or taken > self._searched) and self._shows_the_noise(evidence)
        dense = np.array(self._readings, float)
        if found := may_show and find_period(dense):
            period, index = found
            is_within_epoch = evidence.aligns and period < (evidence.epoch_length or 0)
            if abs(period - (budget.period or 0)) >= 1 and not is_within_epoch:
                budget = replace(budget, period=period, phase=last.iteration - taken + 1 + index)
                budget = with_jump(budget, self.signal or "", dense, last.iteration)
                is_over = True
        if is_over:
            self.signal, self._searched = None, self._length
        return budget

    def _shows_the_noise(self, evidence: Evidence) -> bool:
        """A few readings on one slope of a sawtooth have periods of their own, of a few bytes."""
        noise = max(self._fall, _latest_fall(evidence, self.signal or ""))
        return deepest_fall(np.array(self._readings)) >= th.LEFT_UNEXPLAINED * noise

    def _is_affordable(self, evidence: Evidence) -> bool:
        return self._spent <= th.SEARCH_SHARE * evidence.last.seconds + th.FREE_SEARCH_SECONDS


def _latest_fall(evidence: Evidence, signal: str) -> float:
    trend = evidence.trend(signal)
    return deepest_fall(trend.y[trend.start :])


def _ends_will_do(evidence: Evidence, signal: str) -> bool:
    """Whether only epochs' ends make it fall, or enough of them fit in the run to judge it by."""
    settings = evidence.settings
    reach = settings.iterations or evidence.reach(settings.seconds)
    if settings.warmup + th.ENDS_FOR_A_LINE * (evidence.epoch_length or 0) <= reach:
        return True
    return all(
        after.values.get(signal, 0) >= before.values.get(signal, 0)
        for before, after in pairwise(evidence.judged)
        if after.epochs == before.epochs
    )
