"""Finds the loop that a program spends its time in, from the turns that its loops report."""

import collections
import contextlib
import gc
import itertools
import linecache
import operator
import os
import sys
import threading
import types
from os import getpid  # bound now, because scenarios mock it
from time import perf_counter
from typing import Any, Callable, Dict, Generator, Iterable, List, Optional, Set, Tuple

from leakcheck.worker.script.messages import FoundLoop
from leakcheck.worker.script.reading import STARTS_WORK, Purpose, Work

# A loop that is over sooner is set-up, and starting to measure costs about as much.
_LEAST_SECONDS = 0.25
_LEAST_TURNS = 3  # the first is often all tracing and compiling
_LONGEST_STEP = 0.5  # seconds; a slower turn with a loop inside it is an epoch
_IDLE_FACTOR = 2  # a loop that rests for this many times its own time has given way to another
_LONGEST_SOURCE = 100


class Site:
    """One loop in the source, and how it has run so far."""

    def __init__(
        self, path: str, line: int, purpose: Purpose, is_feeder: bool, title: Optional[str]
    ) -> None:
        self.path, self.line, self.purpose = path, line, purpose
        # A generator's loop, or a library's iterator, turns once for each turn of its consumer.
        self.is_feeder = is_feeder
        self.title = title  # of a library's loop, which is shown at the user's line
        self.around: List[Site] = []  # outermost first
        self.iterable: Any = None
        self.stated_length: Optional[int] = None  # asked for once a pass, since it may be slow
        self.is_running = False
        self.turns = self.turn = self.last_length = 0  # in all, in this pass, in the one before
        self.seconds = self.pace = self.turned = 0.0

    def length(self) -> int:
        """Of this pass, or 0 if it is not known."""
        if self.stated_length is None:
            self.stated_length = 0
            with contextlib.suppress(Exception):  # a dataset's length is often unknown
                self.stated_length = self._ask_length()
        return self.stated_length or self.last_length

    def done(self) -> Optional[float]:
        """How far the outermost loop around this one has come, if its length can be trusted."""
        nest = [*self.around, self]
        may_leave = nest[0].purpose.may_leave and not nest[0].title  # Keras seldom stops early
        if may_leave or not (nest[0].length() and nest[0].stated_length):
            return None
        done, share = 0.0, 1.0
        for site in itertools.takewhile(Site.length, nest):
            share /= site.length()
            done += share * min(site.turn - 1, site.length())
        return done

    def _ask_length(self) -> int:
        iterable = self.iterable
        if isinstance(iterable, enumerate):
            iterable = next(it for it in gc.get_referents(iterable) if hasattr(it, "__next__"))
        if hasattr(iterable, "__len__"):
            return len(iterable)
        if self.title:
            return int(iterable.num_batches)  # Keras's iterator over an epoch
        return self.turn + int(iterable.__length_hint__())


class Finder:
    """Calls `on_choice` when a loop becomes the one to judge, and `on_turn` at each later turn."""

    forever: Iterable[Any] = iter(tuple, None)

    def __init__(
        self,
        on_choice: Callable[[Site], None],
        on_turn: Callable[[Site], None],
        on_exit: Callable[[], None],
        named: Optional[Tuple[str, int]],
        warmup: float,
    ) -> None:
        self.users_files: Set[str] = set()
        self.chosen: Optional[Site] = None
        self.is_on = True
        self._on_choice, self._on_turn, self._on_exit = on_choice, on_turn, on_exit
        self._named = named
        self._warm_at = perf_counter() + warmup
        self._pid, self._thread = getpid(), threading.get_ident()
        self._sites: List[Site] = []
        self._running: List[Site] = []
        self._in_step = False
        # By a function's name, and then its file.
        self._work: Dict[str, Dict[str, List[Work]]] = collections.defaultdict(dict)
        self._iterators: Dict[Any, Tuple[Site, int, Generator[bool, None, None]]] = {}

    def __reduce__(self) -> Any:
        """In another process, a pickled function runs its loops unwatched."""
        idle = {"watch": operator.itemgetter(0), "forever": self.forever}
        return types.SimpleNamespace, (), idle

    def add(self, site: Site) -> int:
        self._sites.append(site)
        return len(self._sites) - 1

    def note_work(self, path: str, function: str, work: Iterable[Work]) -> None:
        self._work[function].setdefault(path, []).extend(work)

    def names(self, path: str) -> bool:
        return self._named is not None and os.path.realpath(path) == self._named[0]

    def watch(self, loop: Tuple[Any, int]) -> Any:
        """What a rewritten loop iterates over. `compress` holds no element, and adds no frame."""
        iterable, number = loop
        if self._in_step or self._sites[number].is_running or not self._is_ours_to_watch():
            return iterable
        site = self._sites[number]
        if site.title:
            site.path, site.line = self._users_line() or (site.path, site.line)
        return itertools.compress(iterable, self._turns(site, iterable))

    def element(self, iterator: Any, title: str) -> None:
        """A library's iterator is asked for an element, perhaps by another library's loop."""
        if self._in_step or not self._is_ours_to_watch():
            return
        caller = sys._getframe(2)
        key = caller.f_code, caller.f_lineno
        if key not in self._iterators:
            path, line = self._users_line() or (caller.f_code.co_filename, caller.f_lineno)
            site = Site(path, line, Purpose(), True, title)
            self._iterators[key] = site, 0, self._turns(site, None)
        site, identity, turns = self._iterators[key]
        # A DataLoader with persistent workers starts the same iterator again.
        if identity != id(iterator) or getattr(iterator, "_num_yielded", None) == 0:
            turns.close()
            turns = self._turns(site, None)
            self._iterators[key] = site, id(iterator), turns
        next(turns, None)

    def describe(self, site: Site) -> FoundLoop:
        nest = [*site.around, site]
        inside = site.path.startswith(os.getcwd() + os.sep)
        place = f"{os.path.relpath(site.path) if inside else site.path}:{site.line}"
        source = linecache.getline(site.path, site.line).strip()[:_LONGEST_SOURCE]
        is_endless = any(each.purpose.is_endless for each in nest)
        ahead = [] if self._named or is_endless else self._work_ahead()
        loads = any(each.purpose.loads for each in nest) or any(work.trains for work in ahead)
        return FoundLoop(
            title=f"{site.title or 'the loop'} at {place}" + (f" ({source})" if source else ""),
            prepares=bool(ahead) and loads and not any(each.purpose.trains for each in nest),
            is_last=not ahead,
            is_endless=is_endless,
            is_named=self._is_named(site),
        )

    def _is_ours_to_watch(self) -> bool:
        is_main = threading.get_ident() == self._thread
        return self.is_on and (is_main or self._named is not None) and getpid() == self._pid

    def _turns(self, site: Site, iterable: Any) -> Generator[bool, None, None]:
        """Python closes this as the loop ends, whether by its last element, `break` or an error."""
        __tracebackhide__ = True
        site.around = [each for each in self._running if not each.is_feeder]
        site.iterable, site.is_running, site.turn = iterable, True, 0
        site.stated_length, site.turned = None, perf_counter()
        self._running.append(site)
        try:
            while True:
                now = perf_counter()
                site.pace, site.turned = now - site.turned, now
                site.seconds += site.pace
                site.turn += 1
                site.turns += 1
                if site is not self.chosen and self._should_choose(site, now):
                    self.chosen = site
                    self._on_choice(site)
                elif site is self.chosen:
                    self._on_turn(site)
                if site is self.chosen:
                    self._in_step = not site.is_feeder
                yield True
        finally:
            self._running.remove(site)
            site.iterable, site.is_running, site.last_length = None, False, site.turn
            if not site.is_feeder:
                site.seconds += perf_counter() - site.turned
            if site is self.chosen:
                self._in_step = False
            if self.chosen and site is [*self.chosen.around, self.chosen][0]:
                self._on_exit()

    def _should_choose(self, site: Site, now: float) -> bool:
        if self._named:
            return self._should_choose_named(site, now)
        if not _is_established(site) or now < self._warm_at:
            return False
        chosen = self.chosen
        if chosen is None:
            is_free = True
        elif site in chosen.around or (chosen.is_feeder and not site.is_feeder):
            is_free = _takes_steps(site) or _has_given_way(chosen, now)
        else:
            is_free = _has_given_way(chosen, now)
        is_inside_a_step = any(_is_established(s) and _takes_steps(s) for s in site.around)
        return is_free and not is_inside_a_step and self._is_ours_to_watch()

    def _should_choose_named(self, site: Site, now: float) -> bool:
        """Another loop is told of only once the named one is over, so that the run can end."""
        chosen, is_named = self.chosen, self._is_named(site)
        if chosen is None or not self._is_named(chosen):
            # A call of `fit` names all the loops inside it.
            is_due = is_named and (not site.title or _is_established(site))
            return is_due and now >= self._warm_at and self._is_ours_to_watch()
        is_over = not any(each.is_running for each in [chosen, *chosen.around])
        has_rested = now - chosen.turned > _IDLE_FACTOR * chosen.seconds
        return is_over and has_rested and not is_named and self._is_ours_to_watch()

    def _is_named(self, site: Site) -> bool:
        return self._named is not None and site.line == self._named[1] and self.names(site.path)

    def _frames(self) -> Iterable[types.FrameType]:
        frame: Optional[types.FrameType] = sys._getframe()
        while frame:
            if frame.f_code.co_filename in self.users_files:
                yield frame
            frame = frame.f_back

    def _users_line(self) -> Optional[Tuple[str, int]]:
        return next(((f.f_code.co_filename, f.f_lineno) for f in self._frames()), None)

    def _work_ahead(self) -> List[Work]:
        """The loops that the functions under way have still to come to, through calls too."""
        pending = [
            work
            for frame in self._frames()
            for work in self._work[frame.f_code.co_name].get(frame.f_code.co_filename, ())
            if work.line > frame.f_lineno
        ]
        found, seen = [], set()
        while pending:
            work = pending.pop()
            if work.called is None or STARTS_WORK.search(work.called):
                found.append(work)
            if work.called is not None and work.called not in seen:
                seen.add(work.called)
                pending += itertools.chain.from_iterable(self._work[work.called].values())
        return found


def _is_established(site: Site) -> bool:
    """A loop over epochs and a feeder wait longer, so that a loop of steps comes first."""
    patience = 2 if site.is_feeder or site.purpose.counts_epochs else 1
    return site.seconds >= patience * _LEAST_SECONDS and site.turns >= patience * _LEAST_TURNS


def _takes_steps(site: Site) -> bool:
    return site.turn > 1 and site.pace <= _LONGEST_STEP and not site.purpose.counts_epochs


def _has_given_way(chosen: Site, now: float) -> bool:
    idle = now - chosen.turned
    may_return = any(site.is_running for site in chosen.around)
    return idle > (_IDLE_FACTOR * chosen.seconds if may_return else _LEAST_SECONDS)
