"""The supervisor's side of a loop: takes each sample, and asks the analysis what comes next."""

import time
from dataclasses import replace

from leakcheck.analysis.decide import decide
from leakcheck.analysis.judgement import Judgement
from leakcheck.analysis.model import Budget, Sample
from leakcheck.analysis.period import with_period
from leakcheck.analysis.schedule import Continue
from leakcheck.protocol import Message
from leakcheck.supervisor import limits
from leakcheck.supervisor.guard import Guard

_PROBE_SHARE = 0.5  # of the time budget, for one search: the aligned samples need the rest
_LOOK_EVERY = 128  # readings; a look costs about as much as one of them
_IDLE_SHARE = 0.1  # other threads that work less than this hold no buffers worth waiting for


class Sampler:
    def __init__(self, guard: Guard, budget: Budget, workers: int) -> None:
        self.budget = budget
        self.samples: list[Sample] = []
        self.judgement: Judgement | None = None
        self.waiting_seconds = 0.0
        self.stated_length = 0
        self.collected: list[int] = []
        self._guard = guard
        self._workers = workers
        self._began = self._ended = 0.0
        self._probe: list[float] | None = None
        self._probed: str | None = None
        self._probed_before = 0
        self._probe_ends = (0, 0.0)  # at this iteration or time

    @property
    def elapsed(self) -> float:
        return (self._ended or time.monotonic()) - self._began

    def pause(self, message: Message) -> Message:
        if message.get("epoch_end"):
            self._probe = None  # the input has shown a period of its own
        self.waiting_seconds += self._guard.settle()
        return {"quick": self._probe is not None}

    def sample(self, message: Message) -> Message:
        if self._probe is not None:
            step: Continue | Judgement = self._continue_probe(self._probe, message)
        else:
            self._record(message)
            step = decide(self.samples, self.budget)
        if isinstance(step, Judgement):
            self.judgement = step
            self.end()
            return {"stop": True, "pause_at": 0, "pause_at_epoch_end": 0}
        burst = 0
        if step.probe:
            self._probed = step.probed
            if step.probed == "heap" and self._works_alone():
                burst = self._affordable(step.probe) - 1
            step = self._begin_probe(message["iteration"], step.probe)
        self._guard.resume()
        return {
            "stop": False,
            "burst": burst,
            "pause_at": step.pause_at,
            "pause_at_epoch_end": step.pause_at_epoch_end if self.samples[-1].epochs else 0,
        }

    def end(self) -> None:
        self._guard.deadline = None
        self._ended = self._ended or time.monotonic()
        if self.samples:
            self._guard.peaks.close(self.stretch)

    def _record(self, message: Message) -> None:
        values = self._guard.tree.sample(message["counters"]) | message["tracked"]
        self.stated_length = message["length"]
        if "collected" in values:
            self.collected.append(values.pop("collected"))
        if not self.samples:
            self._begin(values)
        elif message["loses_bytes_each_epoch"] != self.budget.loses_bytes_each_epoch:
            self.budget = replace(self.budget, loses_bytes_each_epoch=True)
        self.samples.append(
            Sample(
                message["iteration"],
                message["seconds"],
                self.elapsed,
                values,
                message["epochs"],
                message["epoch_end"],
            )
        )
        self._guard.peaks.checkpoint()
        self._guard.check_memory(int(values["rss"]))

    def _begin(self, values: dict[str, float]) -> None:
        guard, settings = self._guard, self.budget.settings
        guard.restart()
        self._background_at_start = guard.tree.background_seconds()
        self.stretch = guard.peaks.open()
        self._began, self.waiting_seconds = time.monotonic(), 0.0
        if not settings.iterations:
            guard.deadline = self._began + settings.max_seconds
        ceilings = limits.count_ceilings(guard.tree.root, values, self._workers)
        guard.ceilings = dict(ceilings)
        if "heap" in values:  # pages that are never touched do not reach RSS
            ceilings["heap"] = values["heap"] + guard.max_memory
        self.budget = replace(self.budget, ceilings=ceilings)

    def _works_alone(self) -> bool:
        background = self._guard.tree.background_seconds() - self._background_at_start
        return background <= _IDLE_SHARE * self.samples[-1].seconds

    def _affordable(self, iterations: int) -> int:
        last = self.samples[-1]
        seconds = _PROBE_SHARE * self.budget.settings.max_seconds
        return max(1, min(iterations, int(seconds * last.iteration / max(last.seconds, 1e-9))))

    def _begin_probe(self, iteration: int, length: int) -> Continue:
        seconds = self.budget.settings.max_seconds
        ends = min(time.monotonic() + _PROBE_SHARE * seconds, self._began + seconds)
        self._probe, self._probe_ends = [], (iteration + length, ends)
        self._probed_before = self.budget.longest_probe
        self.budget = replace(self.budget, longest_probe=length)
        return Continue(iteration + 1)

    def _continue_probe(self, readings: list[float], message: Message) -> Continue:
        iteration, counters = message["iteration"], message["counters"]
        readings += message["burst"]
        uses_heap = self._probed == "heap"
        readings.append(counters["heap"] if uses_heap else self._guard.tree.rss())
        last_iteration, deadline = self._probe_ends
        is_over = message["burst"] or iteration >= last_iteration or time.monotonic() >= deadline
        # Slow readings are looked at as they come, but only for a period not looked for before.
        if is_over or (len(readings) > self._probed_before and len(readings) % _LOOK_EVERY == 0):
            found = with_period(self.budget, readings, iteration)
            if is_over or found.period != self.budget.period:
                self.budget, self._probe = found, None
        return Continue(iteration + 1)
