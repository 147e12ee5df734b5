"""Running one scenario again and again, within a time budget, whatever goes wrong in a run."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from leakcheck.explain.explanation import Explanation
from leakcheck.protocol import Message
from leakcheck.result import Result
from leakcheck.settings import Settings
from leakcheck.supervisor.launchers import LaunchError
from leakcheck.supervisor.run import Run

# Runs the scenario to its end in a new worker. With a probe, its `leak` is a ProbingLeak.
Rerun = Callable[[Settings, Message | None], Run]

_LAST_START_SECONDS = 42.0  # a run takes up to about 15 s, and the whole should stay in a minute
_PROBES_OWN_MEMORY = 1.5e9  # a census, or TensorFlow's symbols
_PROBES_OWN_SECONDS = 60.0
_WINDOW_BYTES = 50e6  # of growth: far above any noise, and no burden to the machine
_LONGEST_WINDOW = 20_000  # sees an event that comes once in 2,000 steps ten times
_NEAR_PEAK = 0.8  # of the peak that was judged; another run never reaches quite the same
TITLES = {
    "python": "Python objects",
    "libraries": "objects that libraries hold",
    "rare": "long watch of Python objects",
    "lost": "search for lost objects",
    "native": "native stacks",
    "system": "files, threads and processes",
    "stages": "tf.data stages",
}


class Investigation:
    def __init__(self, result: Result, settings: Settings, rerun: Rerun) -> None:
        self.result, self.settings = result, settings
        self.runs: list[dict[str, Any]] = []
        self.may_have_dataset = False  # until a probe has seen what `loop()` is given
        self._rerun = rerun
        self._began = time.monotonic()
        over = [block for block in result.blocks if block["peak"] > block["limit"]]
        self.block = max(over, key=lambda b: b["peak"] - b["limit"], default=None)
        if result.verdict == "over_budget":
            peak = self.block["peak"] if self.block else result.peak
            self.explanation = Explanation(peak or 0, each="")
        else:
            slope = result.rss_slope if result.verdict == "fragmentation" else result.slope
            self.explanation = Explanation(slope or 0, each=" an iteration")

    @property
    def total(self) -> float:
        return self.explanation.total

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def skip(self, title: str, reason: str) -> None:
        entry = {"probe": title, "reason": reason}
        if entry not in self.explanation.skipped:
            self.explanation.skipped.append(entry)

    def run(self, title: str, settings: Settings, probe: Message | None = None) -> Run | None:
        if self.seconds > _LAST_START_SECONDS:
            self.skip(title, "the minute for explaining was used up")
            return None
        began = self.seconds
        try:
            run = self._rerun(settings, probe and self._plan() | probe)
        except (LaunchError, OSError) as error:
            self.skip(title, f"its worker did not start: {error}")
            return None
        self.runs.append({"probe": title, "seconds": self.seconds - began})
        # What goes wrong while the scenario winds down, after the probe, takes nothing from it.
        if run.fault and not any(finding["topic"] == "finished" for finding in run.findings):
            self.skip(title, run.fault.partition("\n")[0])
        return run

    def probe(self, name: str) -> dict[str, Any]:
        """What the probe found, by topic. Why anything is missing goes into the explanation."""
        settings, title = self.settings, TITLES[name.partition("_")[0]]
        settings = replace(
            settings,
            timeout=max(settings.timeout, _PROBES_OWN_SECONDS),
            max_memory=settings.max_memory and settings.max_memory + _PROBES_OWN_MEMORY,
        )
        run = self.run(title, settings, {"name": name})
        if run is None:
            return {}
        found = {finding["topic"]: finding["data"] for finding in run.findings}
        for finding in run.findings:
            if finding["topic"] == "error":
                self.skip(finding["data"]["part"] or title, finding["data"]["reason"])
        self.may_have_dataset |= "dataset" in found
        if found.keys() <= {"warmup", "dataset", "finished"} and not run.fault and name != "stages":
            self.skip(title, _why_nothing(run))
        if found.get("warmup", settings.warmup) < min(settings.warmup, self._plan()["warmup"]):
            remark = "The probes had no time for the whole warmup, so a filling buffer may show."
            self.explanation.remarks += [remark] * (remark not in self.explanation.remarks)
        return found

    def _plan(self) -> Message:
        """No probe runs further than the scenario did: its data may end there."""
        result = self.result
        iterations = result.iterations or 0
        epoch = iterations // result.epochs if result.epochs else None
        warmup = max(result.judged_from or 0, self.settings.warmup, 1)
        warmup = max(min(warmup, iterations // 2), self.settings.warmup, 1)
        window = min((iterations - warmup) // 2, _LONGEST_WINDOW)
        if self.explanation.each and self.explanation.total > 0:
            window = min(window, max(int(_WINDOW_BYTES / self.explanation.total), 4))
        return {
            "collect": self.settings.gc == "collect",
            "period": result.period or epoch,
            "iterations": max(iterations, 1),
            "warmup": warmup,
            "window": max(window, 1),
            "near_peak": _NEAR_PEAK * self.explanation.total,
            "block": self.block and self.block["name"],
        }


def _why_nothing(run: Run) -> str:
    if run.ending:
        return "the scenario reached max_memory first"
    failed = [report for report in run.reports.values() if report.get("outcome") == "failed"]
    errors = [line for r in failed for line in r["text"].splitlines() if line.startswith("E  ")]
    if errors:
        return f"the scenario failed when it was run again: {errors[0][1:].strip():.200}"
    return "the scenario ended before the probe did"
