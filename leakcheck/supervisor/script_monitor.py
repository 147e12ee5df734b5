"""A monitor that can also follow an unchanged program, through any number of its loops.

The program cannot be run again, and may end at any time. So each loop is measured, searched for
the holder if it leaks, and measured again, in whatever order fits the time that it has left.
"""

import math

from leakcheck import verdicts
from leakcheck.analysis.decide import judge
from leakcheck.protocol import Progress, ScenarioError
from leakcheck.result import Result
from leakcheck.settings import Settings
from leakcheck.supervisor import script_loops
from leakcheck.supervisor.monitor import Monitor
from leakcheck.supervisor.policy import Policy
from leakcheck.supervisor.script_loops import ScriptLoop
from leakcheck.supervisor.tree import ProcessTree
from leakcheck.worker.findings import Found
from leakcheck.worker.messages import Beginning, Ending, Packages
from leakcheck.worker.script import messages
from leakcheck.worker.script.messages import FoundLoop, Headway, Order

_SEARCH_SECONDS = 2.0  # tracing slows a step down, and a few dozen steps show what they keep
_LONGEST_SEARCH = 20.0  # seconds, to cover a leak that comes in lumps or once an epoch
_SEARCH_SHARE = 0.4  # of the time left; tracing takes time and memory of its own
_FIRST_LOOK = 1.5  # seconds; then a loop that may end at any time is searched, if it grows
_DENSE_SECONDS = 8.0  # until then the analysis, which plans for a whole budget, samples rarely
_DENSE_SAMPLES = 16  # in the time so far
_PRESSING_SECONDS = 60.0  # of memory left: time for one more measurement and its search
_ONE_LOOP = "a test can have only one loop or script; give the second a test of its own"

NO_LOOP = (
    "no loop was found that runs for long enough: it must be in the main thread, and take a "
    "second or more"
)


class ScriptMonitor(Monitor):
    """Until it is told of a script, it is a plain `Monitor`."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        tree: ProcessTree,
        progress: Progress,
        workers: int,
        policy: Policy,
    ) -> None:
        super().__init__(name, settings, tree, progress, workers, policy)
        self.is_script = False
        self.to_end = False  # follow the whole job, and never stop it at a verdict
        self.must_stop = False  # order the program to stop when it next reports
        self.ceiling: float | None = None  # the tree's RSS at which the program is stopped
        self.loop: ScriptLoop | None = None  # the one that is followed now
        self.files: list[str] = []  # the user's own that the program ran
        self.order: str | None = None  # the last that was given
        self._loops: dict[str, ScriptLoop] = {}
        self._cells = progress.cells
        self._has_run_out = False
        self._looked_at = 0  # how many samples there were at the last early look
        self.handlers.add(messages.SCRIPT, self._begin_script)
        self.handlers.add(messages.SCRIPT_LOOP, self._follow)
        self.handlers.add(messages.SCRIPT_PROGRESS, self._progress)
        self.handlers.add(messages.SCRIPT_FINDINGS, self._note_findings)
        self.handlers.add(messages.SCRIPT_END, self._end_script)

    @property
    def findings(self) -> Found | None:
        """What the search found in the loop that decides."""
        loop = script_loops.deciding(list(self._loops.values()))
        return loop.findings if loop and loop.fails else None

    def conclude(self) -> None:
        """The program has gone without a word, so judge the samples that there are."""
        self._end_measuring()

    def stop_runaway(self) -> None:
        self._has_run_out = True
        if not (self.is_script and self.loop and self.loop.fails):
            super().stop_runaway()

    def result(self) -> Result:
        current = super().result()
        if not self.is_script:
            return current
        loops = list(self._loops.values())
        result = script_loops.program_result(loops, self._has_run_out)
        if result is None or current.verdict in verdicts.FAILING:
            current.loop = self.loop.found["title"] if self.loop else None
            return current
        result.environment, result.known_leak = current.environment, current.known_leak
        return result

    def ending(self) -> Ending:
        ending = super().ending()
        result = self.result()
        if self.is_script and result.verdict is None:
            ending["failure"] = why_no_verdict(result)
        return ending

    def _begin_script(self, packages: Packages) -> None:
        if self.is_script or self.sampler:
            raise ScenarioError(_ONE_LOOP)
        self.is_script = True
        self.set_up(packages)

    def _follow(self, found: FoundLoop) -> None:
        self._end_measuring()
        self.loop, self.order = self._loops.setdefault(found["title"], ScriptLoop(found)), None
        self.guard.restart()

    def _progress(self, headway: Headway) -> Order:
        assert self.loop is not None
        order = self._direct(self.loop, headway)
        self.order = order["do"] or self.order
        return order

    def _note_findings(self, found: Found) -> None:
        assert self.loop is not None
        self.loop.findings, self.loop.wants_search = found, False
        self.guard.restart()

    def _end_script(self, ended: messages.Ended) -> None:
        self._end_measuring()
        self.files, self.loop, self.order = ended["files"], None, None
        self.set_up(ended["environment"])

    def _loop(self, message: Beginning) -> bool:
        if self.is_script and self.order != "measure":
            raise ScenarioError(_ONE_LOOP)
        return super()._loop(message)

    def _direct(self, loop: ScriptLoop, headway: Headway) -> Order:
        guard = self.guard
        guard.made_progress()
        loop.note(headway, guard.tree.rss())
        self.ceiling = self.ceiling or guard.trail[0][1] + guard.max_memory
        to_ceiling = loop.seconds_to(self.ceiling)
        left = min(math.inf if loop.seconds_left is None else loop.seconds_left, to_ceiling)
        earlier = [each for each in self._loops.values() if each is not loop]
        is_decided = any(each.fails and not each.is_loading for each in earlier)
        is_unwanted = any(each.found["is_named"] for each in earlier)
        if self.must_stop or ((is_decided or is_unwanted) and not self.to_end):
            self._end_measuring()
            return _order("stop")
        if is_unwanted:
            return _order("rest")
        if self.order == "measure" and not (self.sampler and self.sampler.judgement):
            return _order("conclude" if self._must_search_now(loop, left) else None)
        if self.order in ("measure", "conclude"):
            self._end_measuring()
            loop.is_settled |= left == to_ceiling < _PRESSING_SECONDS and loop.fails
        if loop.wants_search and not (self.to_end and loop.is_loading and to_ceiling > left):
            return _search(loop, left)
        is_pressed = to_ceiling < _PRESSING_SECONDS and not loop.fails
        if not loop.is_settled or (self.to_end and (is_pressed or loop.is_surprising())):
            self._cells[Progress.BEGUN] = self._looked_at = 0
            return _order("measure")
        return _order("stop" if loop.is_decisive() and not self.to_end else "rest")

    def _must_search_now(self, loop: ScriptLoop, left: float) -> bool:
        """Whether it seems to leak, and there may be no time to find the holder later."""
        sampler = self.sampler
        if sampler is None or not sampler.samples:
            return False
        elapsed = sampler.elapsed
        is_ending = left <= min(elapsed / 2, _LONGEST_SEARCH)
        if (elapsed < _DENSE_SECONDS or is_ending) and (
            elapsed - sampler.samples[-1].elapsed >= elapsed / _DENSE_SAMPLES
        ):
            self.guard.interrupt()
        may_end = (
            loop.seconds_left is None
            and (loop.is_settled or not loop.result)
            and _FIRST_LOOK <= elapsed < _DENSE_SECONDS
        )
        is_explained = loop.fails and loop.findings is not None
        if is_explained or len(sampler.samples) == self._looked_at or not (is_ending or may_end):
            return False
        self._looked_at = len(sampler.samples)
        return judge(sampler.samples, sampler.budget).verdict == "leak"

    def _end_measuring(self) -> None:
        sampler, loop = self.sampler, self.loop
        if loop and sampler and sampler.samples and not self._runaway:
            is_whole = sampler.judgement is not None and self.order != "conclude"
            sampler.conclude()
            loop.record(super().result(), is_whole)
            self.sampler, self.guard.ceilings = None, {}


def why_no_verdict(result: Result) -> str:
    if result.loop is None:
        return NO_LOOP
    return f"{result.loop} was too short to judge, with {result.iterations or 0:,} iterations"


def _order(do: str | None) -> Order:
    return Order(do=do, seconds=0, turns=0, longest=0, slope=0, in_children=False)


def _search(loop: ScriptLoop, left: float) -> Order:
    assert loop.result is not None
    longest = min(_LONGEST_SEARCH, _SEARCH_SHARE * left)
    result = loop.result
    pace = (result.seconds or 0) / (result.iterations or 1)
    epoch = round(result.period or result.epoch_length or 0)
    if not result.epoch_growth and epoch * pace > _SEARCH_SECONDS:
        epoch = 0  # the steps themselves leak, and there is no need to wait for an epoch's end
    seconds, slope = min(_SEARCH_SECONDS, longest), result.slope or 0
    theirs = result.signals["child_heap"]["slope"] if "child_heap" in result.signals else 0
    return Order(
        do="search",
        seconds=seconds,
        turns=2 * epoch,
        longest=longest,
        slope=slope,
        in_children=(theirs or 0) > slope / 2 > 0,
    )
