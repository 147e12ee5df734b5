"""Finds a program's loop of steps by what its loops do: which of them last, and how they turn."""

import itertools
import os
import sys
import threading
from time import perf_counter
from types import FrameType
from typing import Any, Callable, List, Optional, Set, Tuple

from leakcheck.worker import frames
from leakcheck.worker.script.nest import Nest, passes_on
from leakcheck.worker.script.sites import Site, Sites, is_importing_a_library
from leakcheck.worker.script.tracing import IDLE_TRACE, Events, FrameTrace, Pass

# A pass of a loop is followed once it has had so many turns and seconds: either a few slow turns,
# of which the first is often all compiling, or more quick ones than a step has layers.
_ESTABLISHED = ((3, 0.5), (100, 0.05))
_LEAST_SECONDS = 0.25  # of the outermost loop; starting to measure costs about as much
_LONG_PASS = 5.0  # seconds; a loop that lasts so long is no part of a step, whatever else it shows
_FEWEST_STEPS = 10  # of a shorter pass; a loop over a model's heads or a step's parts has fewer
_QUICKEST_STEP = 50e-6  # seconds, inside another loop; quicker turns go over one step's items
_MOST_LINES_A_SECOND = 100_000  # tracing more takes a tenth of the time or longer
_SCRIPT = os.path.dirname(os.path.abspath(__file__))
_WORKER, _RUNNER = os.path.dirname(_SCRIPT) + os.sep, os.path.join(_SCRIPT, "__init__.py")


def is_in_our_code(frame: FrameType) -> bool:
    """Whether the program has called us, as it does for each traced line."""
    paths = (each.f_code.co_filename for each in frames.outwards(frame))
    return next((path for path in paths if path.startswith(_WORKER)), _RUNNER) != _RUNNER


def _stack_of(frame: FrameType) -> List[FrameType]:
    """The program's frames, the outermost first, and none inside a library's import."""
    own = itertools.takewhile(lambda f: f.f_code.co_filename != _RUNNER, frames.outwards(frame))
    return list(itertools.takewhile(lambda f: not is_importing_a_library(f), reversed(list(own))))


class Finder:
    """Decides which frames are traced, and which loop is `chosen`.

    `on_change` is told when the choice changes, with the loop that is left, and whether that was
    only a part of a step.
    """

    def __init__(
        self,
        events: Events,
        on_change: Callable[[Optional[Nest], bool], None],
        named: Optional[Tuple[str, int]],
        warmup: float,
    ) -> None:
        self.chosen: Optional[Nest] = None
        self.thread = threading.get_ident()  # that of the chosen loop
        self.is_resting = False  # the chosen loop's turns are not needed
        self._events, self._on_change, self._sites = events, on_change, Sites()
        self._named = named  # until it has been followed
        self._warm_at = perf_counter() + warmup
        self._inside_steps: Set[Site] = set()
        self._too_quick: Optional[Pass] = None  # to be traced before it has lasted
        self._looked = perf_counter()
        self._await_call = self._note_call  # one object, so that it can be told from a debugger's

    @property
    def may_trace(self) -> bool:
        """False if the program has a trace function of its own, as under a debugger."""
        return sys.gettrace() in (None, IDLE_TRACE, self._await_call)

    def look(self, frame: FrameType) -> None:
        """At each tick: traces the frames that have lasted since the one before."""
        now, nest = perf_counter(), self.chosen
        if nest and sys.gettrace() and not (self.is_resting or nest.is_idle(now)):
            return
        stack = _stack_of(frame)
        for each in stack:
            self._attach(each)
        passes = [each for each, _ in passes_on(stack)]
        if self.chosen and self.chosen.sites[0] not in [each.site for each in passes]:
            self.drop()
        if self.thread != threading.main_thread().ident:
            return  # no tick would come there to switch tracing on again
        was_traced = sys.gettrace()
        is_wanted = not self.is_resting if self.chosen else self._is_worth_tracing(passes, now)
        self._trace(stack if is_wanted else None)
        if self.chosen and is_wanted and not was_traced:
            self.chosen.turned = now
        if was_traced and not is_wanted and sys.version_info < (3, 11):
            for each in stack:
                frames.variables(each)  # which drops the copy of them that tracing has left

    def look_in_threads(self) -> None:
        """Ticks come only in the main thread, so others seek the named loop at each call."""
        if self._named:
            threading.settrace(self._await_call)

    def note_turn(self, current: Pass, frame: FrameType) -> None:
        """Of any traced loop but the chosen one."""
        now, nest = perf_counter(), self.chosen
        if nest and nest.first_pass and nest.sites[-2:-1] == [current.site]:
            first, nest.first_pass = nest.first_pass, None
            if not (nest.found["is_named"] or _has_steps(first, now - current.turned)):
                self._inside_steps.add(first.site)
                self.drop(is_part_of_a_step=True)
        current.turned = now
        if self.chosen and not self.chosen.is_idle(now):
            return
        if now >= self._warm_at and self._is_candidate(current, frame):
            left, self.chosen = self.chosen, Nest(_stack_of(frame), self._named is not None)
            self._named, self.is_resting, self.thread = None, False, threading.get_ident()
            self._on_change(left, False)

    def note_leave(self, ended: Pass) -> None:
        if self.chosen and ended.site == self.chosen.sites[0]:
            self.drop()

    def note_return(self, frame: FrameType) -> None:
        """The next pass of the loop will be in a new frame, which must be traced from its start."""
        if self.chosen and frame.f_code is self.chosen.codes[-1] and self.may_trace:
            sys.settrace(self._await_call)

    def drop(self, is_part_of_a_step: bool = False) -> None:
        left, self.chosen = self.chosen, None
        self.thread = threading.main_thread().ident or self.thread
        if not is_part_of_a_step:
            self._inside_steps.clear()
        if left:
            self._on_change(left, is_part_of_a_step)

    def close(self) -> None:
        self._trace(None)
        if vars(threading).get("_trace_hook") is self._await_call:
            threading.settrace(None)

    def _trace(self, stack: Optional[List[FrameType]]) -> None:
        """Switches tracing on for this stack, or off. It slows all Python code of the thread."""
        function: Any = stack and IDLE_TRACE
        if stack and self.chosen and all(f.f_code is not self.chosen.codes[-1] for f in stack):
            function = self._await_call
        if self.may_trace and sys.gettrace() is not function:
            sys.settrace(function or None)

    def _attach(self, frame: FrameType) -> None:
        """The first sight of a frame only marks it, since most are gone by the next."""
        trace, code = frame.f_trace, frame.f_code
        if type(trace) is FrameTrace:
            trace.catch_up(frame)
        elif trace is None and not (self._named or self._is_in_nest(frame)):
            frame.f_trace = IDLE_TRACE
        elif trace in (None, IDLE_TRACE) and self._sites.of(code):
            frame.f_trace = FrameTrace(frame, self._sites.of(code), self._events)

    def _note_call(self, frame: FrameType, event: str, _: object) -> Optional[FrameTrace]:
        code = frame.f_code
        if not self._named and threading.get_ident() != self.thread:
            sys.settrace(None)
            return None
        if self.chosen and code is self.chosen.codes[-1]:
            sys.settrace(IDLE_TRACE)
        elif not (
            self._is_in_nest(frame) or (self._named and self._is_named_file(code.co_filename))
        ):
            return None
        sites = self._sites.of(code)
        return FrameTrace(frame, sites, self._events) if sites else None

    def _is_in_nest(self, frame: FrameType) -> bool:
        return self.chosen is not None and frame.f_code in self.chosen.codes

    def _is_worth_tracing(self, passes: List[Pass], now: float) -> bool:
        """A loop of quick lines, such as builds an index, is left at full speed until it lasts."""
        lines, self._events.lines = self._events.lines, 0
        seconds, self._looked = now - self._looked, now
        if not passes or now < self._warm_at:
            return False
        if lines > _MOST_LINES_A_SECOND * seconds and not self._named:
            self._too_quick = passes[0]
        return passes[0] is not self._too_quick or now - passes[0].began >= _LONG_PASS

    def _is_candidate(self, current: Pass, frame: FrameType) -> bool:
        site = current.site
        if self._named and site.first == self._named[1] and self._is_named_file(site.path):
            return True
        is_established = any(current.turns >= n and current.seconds >= s for n, s in _ESTABLISHED)
        if not is_established or site in self._inside_steps:
            return False
        stack = _stack_of(frame)
        passes = passes_on(stack)
        if not passes or current.turned - passes[0][0].began < _LEAST_SECONDS:
            return False
        if len(passes) > 1 and current.seconds < min(_LONG_PASS, _QUICKEST_STEP * current.turns):
            return False
        return not self._named or any(map(self._is_at_named_call, stack[:-1]))

    def _is_at_named_call(self, frame: FrameType) -> bool:
        assert self._named is not None
        return frame.f_lineno == self._named[1] and self._is_named_file(frame.f_code.co_filename)

    def _is_named_file(self, path: str) -> bool:
        assert self._named is not None
        named = self._named[0]
        return os.path.basename(path) == os.path.basename(named) and os.path.realpath(path) == named


def _has_steps(inner: Pass, outer_turn: float) -> bool:
    """Whether a pass was an epoch's steps, and not a part of one step such as its layers."""
    is_most = inner.turns >= _FEWEST_STEPS and inner.seconds >= outer_turn / 2
    return is_most or inner.seconds >= _LONG_PASS
