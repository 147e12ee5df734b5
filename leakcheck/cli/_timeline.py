"""Readings of a program by time, and the verdict on the part between its start-up and its exit."""

from dataclasses import dataclass
from itertools import pairwise

from leakcheck.analysis.decide import judge, judge_runaway
from leakcheck.analysis.judgement import Judgement
from leakcheck.analysis.model import Budget, Sample
from leakcheck.settings import Settings
from leakcheck.signals import RSS
from leakcheck.units import Rate

TICKS_A_SECOND = 1000  # the analysis counts whole iterations, so here one is a millisecond
SHORTEST_SECONDS = 1.0  # in less, the building of one table looks like a leak

FIRST_INTERVAL = 0.025  # seconds: 40 readings in the shortest run
_MOST_KEPT = 1024  # then every other one goes, so a run of days costs no more
_MOST_JUDGED = 128  # the fit is quadratic, and closer readings only repeat each other
_MAIN_SHARE = 1 / 4  # of the run: a later stretch that is shorter is the saving of results
_EXIT_SHARE = 1 / 10  # always left out, since a script ends by collecting and writing
_LONGEST_EXIT_SHARE = 1 / 4  # memory that was freed before this was not freed by exiting


@dataclass(frozen=True)
class Reading:
    seconds: float
    values: dict[str, float]
    libraries: int = 0  # how many different native libraries have been loaded so far


class Timeline:
    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.interval = FIRST_INTERVAL

    def add(self, reading: Reading) -> None:
        self.readings.append(reading)
        if len(self.readings) > _MOST_KEPT:
            del self.readings[1::2]
            self.interval *= 2


def steady_part(
    readings: list[Reading], warmup: float | None, exited: bool, limit: Rate
) -> list[Reading]:
    """The last main stretch, unless the longest leaks: a script may train, and then plot."""
    if warmup is None:
        stretches = _between_imports(readings)
    else:
        stretches = [[reading for reading in readings if reading.seconds >= warmup]]
    last, longest = (
        _before_exit(part) if exited and part else part
        for part in (stretches[-1], max(stretches, key=_length))
    )
    return longest if verdict_on(longest, limit, False).verdict == "leak" else last


def verdict_on(part: list[Reading], limit: Rate, reached_ceiling: bool) -> Judgement:
    """Its slopes and limit are by the tick."""
    if not reached_ceiling and _length(part) < SHORTEST_SECONDS * (1 - _EXIT_SHARE):
        return Judgement(None)
    stride = len(part) // _MOST_JUDGED + 1
    samples = [_as_sample(reading, part[0].seconds) for reading in part[::-stride][::-1]]
    budget = Budget(Settings(max_slope=limit))
    if not reached_ceiling:
        return judge(samples, budget)
    if len(samples) < 2:
        return Judgement("over_budget", "rss")
    trail = [(sample.iteration, sample.values["rss"]) for sample in samples]
    return judge_runaway(samples, budget, trail)


def _as_sample(reading: Reading, start: float) -> Sample:
    seconds = reading.seconds - start
    return Sample(round(seconds * TICKS_A_SECOND), seconds, seconds, reading.values)


def _length(part: list[Reading]) -> float:
    return part[-1].seconds - part[0].seconds if part else 0.0


def _between_imports(readings: list[Reading]) -> list[list[Reading]]:
    """Imports grow steadily, as a leak does, but they give themselves away by loading libraries."""
    stretches = [readings[:1]]
    for before, reading in pairwise(readings):
        if reading.libraries > before.libraries:
            stretches.append([])
        stretches[-1].append(reading)
    least = max(_MAIN_SHARE * _length(readings), SHORTEST_SECONDS)
    main = [stretch for stretch in stretches if _length(stretch) >= least]
    return main or [max(stretches, key=_length)]


def _before_exit(part: list[Reading]) -> list[Reading]:
    end, length = part[-1].seconds, _length(part)
    ending = [each for each in part if each.seconds >= end - _LONGEST_EXIT_SHARE * length]
    top = max(each.values["rss"] for each in ending)
    last_high = next(each for each in reversed(ending) if each.values["rss"] >= top - RSS.grain)
    cut = min(last_high.seconds, end - _EXIT_SHARE * length)
    return [reading for reading in part if reading.seconds <= cut]
