"""Which containers with no limit keep their items only for a while, as an episode or a batch does.

A buffer often shares its items with those, and will be the last to keep them.
"""

import contextlib
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

from leakcheck.worker.buffers import search
from leakcheck.worker.buffers.containers import Contents

_MOST_ITEMS = 20_000  # more could not be weighed
# Times the longest that was emptied. An episode of random length is seldom longer, so one that
# grows beyond that may never end.
_LONGER = 5


class _Life(NamedTuple):
    """A container, for as long as it keeps its oldest item.

    Objects are known by their ids. One that is used again only makes a life seem longer.
    """

    place: int  # in the program; each episode may have a new list there
    first_place: int  # a variable may lead to it for a while
    items: int
    has_grown: bool


_Key = Tuple[int, int]  # a container and its oldest item


class Turnover:
    def __init__(self) -> None:
        self._lives: Dict[_Key, _Life] = {}
        self._most: Dict[int, int] = {}  # the items that a passing one may have, by its place
        self._was_level: Dict[int, bool] = {}  # at the last end there

    def passing(self, found: List[Tuple[Contents, search.Step]]) -> Set[int]:
        """The ids of those that are, among the containers of one survey."""
        before, self._lives = self._lives, {}
        now: Dict[_Key, Tuple[Contents, search.Step]] = {}
        for contents, step in found:
            with contextlib.suppress(RuntimeError, StopIteration):  # a thread has changed it
                key = id(step.thing), id(next(iter(contents.items()))[-1])
                self._lives[key] = _life(contents, step, before.get(key))
                now[key] = contents, step
        for key in before.keys() - now.keys():
            life = before[key]
            heirs = [now[each][0] for each in now if self._lives[each].place == life.place]
            if heirs and not any(_may_hold(heir, key[1]) for heir in heirs):
                self._note_end(life, max(heir.count for heir in heirs))
        passing = {key[0] for key, life in self._lives.items() if self._is_short(life)}
        for key, (_, step) in now.items():
            if self._lives[key].has_grown and not self._is_short(self._lives[key]):
                passing.difference_update(map(id, search.way_to(step)))  # they only hand it on
        return passing

    def _note_end(self, life: _Life, items_now: int) -> None:
        """A backlog drops its oldest items too. Unlike a batch or a window, it keeps growing."""
        most, is_level = self._most.get(life.place, 0), items_now <= life.items
        if items_now <= life.items / 2:
            most = max(most, _LONGER * life.items)
        elif is_level and self._was_level.get(life.place):
            most = max(most, life.items)
        self._most[life.place], self._was_level[life.place] = min(most, _MOST_ITEMS), is_level

    def _is_short(self, life: _Life) -> bool:
        return any(life.items <= self._most.get(at, 0) for at in (life.place, life.first_place))


def _life(contents: Contents, step: search.Step, so_far: Optional[_Life]) -> _Life:
    if so_far is None:
        return _Life(step.place, step.place, contents.count, has_grown=False)
    has_grown = so_far.has_grown or contents.count > so_far.items
    return _Life(step.place, so_far.first_place, contents.count, has_grown)


def _may_hold(contents: Contents, item: int) -> bool:
    """One that is sorted, or that gains at the front, has another oldest item and has lost none."""
    with contextlib.suppress(RuntimeError):
        if contents.count <= _MOST_ITEMS:
            return any(id(each[-1]) == item for each in contents.items())
    return True
