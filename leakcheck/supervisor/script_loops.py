"""What is known of each loop of a program, and which loop's verdict is the program's."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from leakcheck import verdicts
from leakcheck.result import Result
from leakcheck.units import format_size
from leakcheck.worker.findings import Found
from leakcheck.worker.script.messages import FoundLoop, Headway

_RECENT_REPORTS = 30  # three seconds' worth: the first steps, which trace and compile, drop out
_LONGEST_LOADING = 600.0  # seconds; a loop that takes longer is the job itself
_WORTH_WAITING = 30.0  # seconds, for a healthy loop to end so that the next is judged too
_LEAST_RECHECK = 1 / 8  # of a leak's iterations; a shorter calm may lie between two of its lumps
_SAME_RATE = 0.25  # a short measurement of one leak is off by less
_SURPRISING_BYTES = 32e6  # the RSS of healthy threaded pipelines wanders by less


@dataclass
class ScriptLoop:
    found: FoundLoop
    seconds: float = 0.0
    result: Result | None = None
    findings: Found | None = None  # of the search for the holder
    is_settled: bool = False  # its last measurement ran for as long as the analysis wished
    wants_search: bool = False
    measured_at: tuple[float, float] = (0.0, 0.0)  # `seconds` and RSS, as that measurement ended
    _recent: deque[tuple[float, float | None, float]] = field(
        default_factory=lambda: deque(maxlen=_RECENT_REPORTS)
    )

    @property
    def fails(self) -> bool:
        return self.result is not None and self.result.verdict in verdicts.FAILING

    @property
    def is_loading(self) -> bool:
        return self.found["prepares"] and self.seconds < _LONGEST_LOADING

    @property
    def seconds_left(self) -> float | None:
        """None if the loop may end at any time."""
        if self.found["is_endless"]:
            return math.inf
        (before, earlier, _), (now, done, _) = self._recent[0], self._recent[-1]
        if earlier is None or done is None:
            return None
        return (1 - done) * (now - before) / (done - earlier) if done > earlier else math.inf

    def seconds_to(self, ceiling: float) -> float:
        (before, _, earlier), (now, _, rss) = self._recent[0], self._recent[-1]
        return (ceiling - rss) * (now - before) / (rss - earlier) if rss > earlier else math.inf

    def note(self, headway: Headway, rss: float) -> None:
        self.seconds = headway["seconds"]
        self._recent.append((self.seconds, headway["done"], rss))

    def record(self, result: Result, is_whole: bool) -> None:
        """It replaces an earlier measurement, unless it was cut short and saw too little."""
        self.is_settled = is_whole
        self.measured_at = self.seconds, self._recent[-1][2]
        before = self.result
        if before and before.verdict and not (result.verdict and is_whole):
            has_levelled = self.fails and result.verdict in ("flat", "bounded")
            share = _LEAST_RECHECK if has_levelled else 1
            least = max(share * (before.iterations or 0), 2 * (before.epoch_length or 0))
            if result.verdict is None or (result.iterations or 0) < least:
                return
        if self.fails and result.verdict == "flat":
            result.verdict = "bounded"  # it did grow, before this measurement began
        is_explained = self.fails and self.findings is not None
        if is_explained and before and is_whole:  # at another rate, it was something else that grew
            is_explained = math.isclose(before.slope or 0, result.slope or 0, rel_tol=_SAME_RATE)
        self.result, self.wants_search = result, result.verdict == "leak" and not is_explained

    def is_decisive(self) -> bool:
        """Whether there is no reason to wait for another loop."""
        if self.found["is_last"] or (self.fails and not self.is_loading):
            return True
        left = self.seconds_left
        if self.found["prepares"]:
            return not self.is_loading
        return (self.seconds if left is None else left) > _WORTH_WAITING

    def is_surprising(self) -> bool:
        """Whether memory has since done something else than the last measurement foretold."""
        result, (then, rss) = self.result, self.measured_at
        if result is None or result.verdict is None:
            return True
        grown, since = self._recent[-1][2] - rss, self.seconds - then
        if since < (result.seconds or 0):  # so measuring takes half of the time at most
            return False
        if not self.fails:
            return grown > _SURPRISING_BYTES
        foretold = (result.slope or 0) * (result.iterations or 0) / (result.seconds or 1) * since
        return foretold > _SURPRISING_BYTES and grown < foretold / 2


def deciding(loops: Sequence[ScriptLoop]) -> ScriptLoop | None:
    """A leak in any loop that works, or else the loop that took longest."""
    judged = [loop for loop in loops if loop.result and loop.result.verdict]
    return max(
        judged or loops,
        key=lambda loop: (not loop.is_loading, loop.fails, loop.seconds),
        default=None,
    )


def program_result(loops: Sequence[ScriptLoop], has_run_out: bool) -> Result | None:
    """`has_run_out` says that memory did, and then loading is no excuse."""
    chosen = deciding(loops)
    if chosen is None or chosen.result is None:
        return None
    result = replace(chosen.result, loop=chosen.found["title"], notes=list(chosen.result.notes))
    if chosen.is_loading and chosen.fails and not has_run_out:
        result.verdict, result.notes = "inconclusive", []
    for loop in loops:
        if loop.is_loading and loop.fails and loop.result and result.verdict != "leak":
            result.notes.append(
                f"{loop.found['title']} grew by {format_size(loop.result.slope or 0)} an "
                "iteration, and was taken to be loading data; `leakcheck run --loop` judges it"
            )
    return result
