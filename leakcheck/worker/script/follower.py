"""Measures the loop that was found, and does what the supervisor says between its turns."""

import contextlib
import gc
import os
import sys
from os import getpid  # bound now, because scenarios mock it
from time import perf_counter
from typing import Optional, Tuple

from leakcheck.protocol import ChannelClosedError, Progress
from leakcheck.worker import freezing, packages
from leakcheck.worker.leak import Leak
from leakcheck.worker.loop import Steps
from leakcheck.worker.script import messages
from leakcheck.worker.script.finder import Finder, Site
from leakcheck.worker.script.messages import Headway, Order
from leakcheck.worker.script.searching import Search

_REPORT_SECONDS = 0.1  # between two reports to the supervisor, each of which takes 0.1 ms
_RESTING_REPORT_SECONDS = 0.5
_LONGEST_WAIT = 0.5  # seconds, for a short epoch to end so that measuring starts with a whole one
_DATASETS_AN_EPOCH = 2  # for training and validation, each of which TensorFlow may leak at its end


class Stop(SystemExit):
    """Ends the program between two iterations. `finally` runs, and `except Exception` does not."""


class Follower:
    def __init__(
        self, leak: Leak, target: str, named: Optional[Tuple[str, int]] = None, warmup: float = 0.0
    ) -> None:
        __tracebackhide__ = True
        self.finder = Finder(self._choose, self._turn, self._end_search, named, warmup)
        self._leak, self._main_file = leak, os.path.abspath(target)
        self._channel, self._pid = leak._channel, getpid()
        self._is_stopping = self._was_frozen = False
        self._steps: Optional[Steps] = None
        self._search: Optional[Search] = None
        self._measure_by: Optional[float] = None
        self._report_at = 0.0
        self._channel.ask(messages.SCRIPT, packages.describe())

    def note_import(self) -> None:
        """Shows the supervisor that the program is still starting, however long that takes."""
        if not self._steps:
            self._leak._progress.cells[Progress.BEGUN] += 1

    def end(self) -> None:
        self.finder.is_on = False
        if getpid() == self._pid:
            with contextlib.suppress(ChannelClosedError):
                self._end_measuring()
                self._end_search()
                files = sorted(self.finder.users_files)
                ended = messages.Ended(files=files, environment=packages.describe())
                self._channel.ask(messages.SCRIPT_END, ended)

    def _choose(self, site: Site) -> None:
        __tracebackhide__ = True
        try:
            self._end_search()
            self._end_measuring()
            self._channel.ask(messages.SCRIPT_LOOP, self.finder.describe(site))
            self._report(site)
        except ChannelClosedError:
            self._go_on_alone()

    def _turn(self, site: Site) -> None:
        __tracebackhide__ = True
        if getpid() != self._pid or not self.finder.is_on:
            return
        if self._is_stopping:  # the program has caught the first
            raise Stop(0)
        try:
            if self._has_finished_order(site) or site.turned >= self._report_at:
                self._report(site)
        except ChannelClosedError:
            self._go_on_alone()

    def _has_finished_order(self, site: Site) -> bool:
        __tracebackhide__ = True
        steps = self._steps
        if steps and not (steps.step() and (site.turn > 1 or steps.end_epoch())):
            self._end_measuring()
            return True
        if self._search and not self._search.turn():
            self._end_search()
            return True
        if self._measure_by is not None and (site.turn == 1 or site.turned >= self._measure_by):
            self._begin_measuring(site)
        return False

    def _report(self, site: Site) -> None:
        __tracebackhide__ = True
        if not self._search:  # it would find our messages
            headway = Headway(seconds=site.seconds, done=site.done())
            self._obey(self._channel.ask(messages.SCRIPT_PROGRESS, headway), site)
        site.turned = perf_counter()  # our own pauses are not the loop's time
        is_resting = not (self._steps or self._measure_by)
        self._report_at = site.turned + (_RESTING_REPORT_SECONDS if is_resting else _REPORT_SECONDS)

    def _obey(self, order: Order, site: Site) -> None:
        __tracebackhide__ = True
        if order["do"] == "conclude" and self._steps:
            self._steps.conclude()
        if order["do"]:
            self._end_measuring()
        if order["do"] == "conclude":
            self._report(site)
        elif order["do"] == "measure" and site.last_length and site.turn > 1:
            self._measure_by = perf_counter() + _LONGEST_WAIT
        elif order["do"] == "measure":
            self._begin_measuring(site)
        elif order["do"] == "search":
            freezing.thaw(everything=True)
            self._search = Search(self._main_file, order, [self, self.finder, site])
        elif order["do"] == "stop":
            self._is_stopping = True
            raise Stop(0)

    def _begin_measuring(self, site: Site) -> None:
        __tracebackhide__ = True
        self._measure_by = None
        self._was_frozen = hasattr(gc, "freeze") and gc.get_freeze_count() > 0
        has_epochs = bool(site.around or site.last_length)
        self._steps = self._leak._begin_stepping(length=site.length() if has_epochs else 0)
        self._steps.loop.input.may_end = has_epochs
        if has_epochs and "tensorflow" in sys.modules:
            self._steps.loop.input.datasets = _DATASETS_AN_EPOCH
        site.turned = perf_counter()

    def _end_measuring(self) -> None:
        self._measure_by = None
        if self._steps:
            self._steps.close()
            self._steps = self._leak._steps = None
            if not self._was_frozen:
                freezing.thaw(everything=True)

    def _end_search(self) -> None:
        search, self._search = self._search, None
        if search and getpid() == self._pid:
            findings = search.finish()
            with contextlib.suppress(ChannelClosedError):
                self._channel.ask(messages.SCRIPT_FINDINGS, findings)

    def _go_on_alone(self) -> None:
        """A job of hours must not be lost because its supervisor was."""
        self.finder.is_on = False
        self._end_measuring()
