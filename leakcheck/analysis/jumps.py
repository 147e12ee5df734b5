"""Reads a few iterations around the place where a sawtooth should jump.

That confirms a period which the samples suggest, and shows whether a period is a whole number. If
batches run on from one epoch into the next it is not, and samples that are a whole number apart
then creep along the tooth, which looks just like a leak.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from leakcheck.analysis import epochs
from leakcheck.analysis import thresholds as th
from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.fit import Array, median
from leakcheck.analysis.model import NEVER, Budget, Jump
from leakcheck.analysis.period import Sawtooth, find_sawtooth


class JumpWatch:
    def __init__(self) -> None:
        self.signal = ""
        self.window = range(0)  # the iterations that are to be read
        self.guess: Sawtooth | None = None  # that two windows, a cycle apart, are to confirm
        self._unconfirmed: Budget | None = None  # what the first of them showed
        self._readings: list[float] = []
        self._guessed_at = self._misses = 0
        self._has_checked = False
        self._is_urgent = False  # the window after this one must not be much later
        self._lengths = 0.0, math.inf  # between which a given period truly lies

    def try_guess(self, evidence: Evidence, signal: str) -> None:
        now = evidence.last.iteration
        samples = [s for s in evidence.judged if s.iteration > th.FIRST_STEPS]
        is_due = now >= 2 * self._guessed_at and len(samples) >= th.SAMPLES_TO_FOLD
        if evidence.budget.period or evidence.epochs or not is_due:
            return
        self._guessed_at = now
        # Noise makes samples dense, so the latest alone may all be in one cycle.
        apart = len(samples) // th.SAMPLES_TO_FOLD
        samples = samples[::-apart][: th.SAMPLES_TO_FOLD]
        x = np.array([sample.iteration for sample in samples])
        self.guess = find_sawtooth(x, np.array([s.values.get(signal, 0) for s in samples], float))
        if self.guess:
            earliest, latest = self.guess.jumps_between
            self._open(signal, earliest, latest, th.JUMP_CLEARANCE, self.guess.period, now)
            self._is_urgent = True  # a guess may be some steps off in each cycle

    def check_given_period(self, evidence: Evidence) -> None:
        """Read one whole cycle if the samples may creep: `steps_per_epoch` is often rounded."""
        length, now = _given_period(evidence.budget), evidence.last.iteration
        if self._has_checked or not (length and th.SHORTEST_TOOTH <= length <= th.LONGEST_PERIOD):
            return
        if signal := next((n for n in evidence.memory if epochs.may_creep(evidence, n)), None):
            self.window = range(now + 1, now + length + th.PAST_A_CYCLE + 1)
            self._has_checked = self._is_urgent = True
            self.signal, self._readings, self._lengths = signal, [], (length - 1, length + 1)

    def follow(self, evidence: Evidence, next_sample: int) -> None:
        """Look for the known jump again, near the next sample, if that could tell anything."""
        budget, jump = evidence.budget, evidence.budget.jump
        if self.window or not (jump and budget.period):
            return
        seen_for, unseen_for = jump.last - jump.first, next_sample - jump.last
        is_steady = not budget.is_fractional and evidence.trend(jump.signal).is_settled
        if is_steady and unseen_for < seen_for:
            return
        # Each sighting is up to an iteration late, and the error grows with the distance from them.
        a_step_off = max(seen_for, budget.period)
        # Once it nears half a cycle, the cycles in between can no longer be counted.
        countable = int(a_step_off * (budget.period / 2 - th.STRAY_STEPS))
        self._is_urgent, unseen_for = unseen_for > countable, min(unseen_for, countable)
        due = jump.last + round(round(unseen_for / budget.period) * budget.period)
        margin = 1 + math.ceil(unseen_for / a_step_off)
        self._open(jump.signal, due, due, margin, budget.period, evidence.last.iteration)

    def close(self) -> None:
        self.window, self.guess, self._unconfirmed, self._is_urgent = range(0), None, None, False

    @property
    def next_look(self) -> int:
        return self.window[-1] if self._is_urgent else NEVER

    def look(self, evidence: Evidence, readings: Sequence[float]) -> Budget:
        """Add the readings up to the last sample. The budget has what a whole window showed."""
        self._readings += readings
        budget, now, start = evidence.budget, evidence.last.iteration, self.window.start
        if now < self.window[-1]:
            return budget
        guess, earlier = self.guess, self._unconfirmed
        self.close()
        y, expected = np.array(self._readings, float), guess or budget.jump
        if expected is None:
            return with_jump(budget, self.signal, y, start + len(y) - 1)
        shares = np.diff(y) / expected.height
        self._misses = self._misses + 1 if shares.max(initial=0) < th.LEAST_JUMP else 0
        at = None if self._misses else start + 1 + int(shares.argmax())
        if (given := _given_period(budget)) and not (at and self._keeps_time(budget, at)):
            return replace(budget, period=given, phase=0, jump=None)
        if at is None:
            return replace(budget, jump=None) if self._misses >= th.MOST_MISSES else budget
        if not guess:
            return _sighted(budget, at)
        if earlier:
            guessed = replace(budget, period=guess.period, phase=earlier.phase, jump=earlier.jump)
            return _sighted(guessed, at)
        step = -guess.height / guess.period
        jump = Jump(self.signal, at, at, guess.height, step, is_straight=True)
        self.guess, self._unconfirmed = guess, Budget(phase=start + int(y.argmin()), jump=jump)
        self._open(self.signal, at, at, th.STRAY_STEPS, guess.period, now)
        return budget

    def _keeps_time(self, budget: Budget, at: int) -> bool:
        """Whether one length fits each sighting. If none does, the jump wanders in an epoch."""
        assert budget.jump and budget.period
        low, high = self._lengths
        for since in (at - budget.jump.first, at - budget.jump.last):
            cycles = _cycles_in(since, budget.period)
            low, high = max(low, (since - 1) / cycles), min(high, (since + 1) / cycles)
        self._lengths = low, high
        return low < high

    def _open(
        self, signal: str, earliest: int, latest: int, margin: int, period: float, now: int
    ) -> None:
        """Around a jump between these iterations, or the first such that is wholly ahead."""
        start = earliest - margin - 1
        shift = round(max(math.ceil((now + 1 - start) / period), 0) * period)
        self.window = range(max(start + shift, now + 1), latest + margin + shift + 1)
        self.signal, self._readings = signal, []


def _given_period(budget: Budget) -> int | None:
    return budget.epochs.length if budget.epochs.is_period else None


def _cycles_in(iterations: int, period: float) -> int:
    return max(round(iterations / period), 1)


def with_jump(budget: Budget, signal: str, readings: Array, now: int) -> Budget:
    """With the jump that these readings up to now show in the last cycle, if there is one."""
    period = int(budget.period or 0)
    cycle = readings[-period - th.PAST_A_CYCLE :]
    rises = np.diff(cycle)
    height = float(rises[np.abs(rises).argmax()])
    stands_out = abs(height) > th.SHORTEST_TOOTH / 2 * median(np.abs(rises))
    if period < th.SHORTEST_TOOTH or not stands_out or abs(height) < th.LEAST_JUMP * np.ptp(cycle):
        return replace(budget, jump=None)
    # The period may be that of several teeth, and the samples are taken beside one of them.
    jumps = np.flatnonzero(rises / height >= th.LEAST_JUMP)
    offsets = (budget.phase - (now + jumps) + period // 2) % period - period // 2
    index, offset = (int(each[np.abs(offsets).argmin()]) for each in (jumps, offsets))
    at = now - period + index
    # The steps that a sample may stray over, without those that may be part of the jump.
    distances = max(abs(offset), th.JUMP_CLEARANCE) + np.arange(-th.STRAY_STEPS, th.STRAY_STEPS + 1)
    near = index + (distances if offset >= 0 else -distances)
    step = float(rises.take(near, mode="wrap").mean())
    return replace(budget, phase=at + offset, jump=Jump(signal, at, at, height, step))


def _sighted(budget: Budget, at: int) -> Budget:
    jump = budget.jump
    assert jump and budget.period
    since = at - jump.first
    cycles = _cycles_in(since, budget.period)
    denominators = range(1, max(cycles // th.REPEATS_OF_A_FRACTION, 1) + 1)
    simple = (Fraction(round(since / cycles * parts), parts) for parts in denominators)
    exact = next((each for each in simple if abs(each * cycles - since) < 1), None)
    period, offset = float(exact or since / cycles), budget.phase - jump.first
    if period != budget.period and abs(offset) < th.JUMP_CLEARANCE:
        offset = -th.JUMP_CLEARANCE if offset < 0 else th.JUMP_CLEARANCE
    jump = replace(jump, last=at, is_exact=exact is not None)
    return replace(budget, period=period, phase=jump.first + offset, jump=jump)
