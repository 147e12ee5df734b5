"""One reading of every holder that can be found."""

import contextlib
import itertools
import math
import operator
import threading
import weakref
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Tuple

from leakcheck.worker.buffers import arrays, by_type, elements, search, tf_data
from leakcheck.worker.buffers.containers import CONTAINERS, Container, Contents
from leakcheck.worker.buffers.holding import OBJECTS, Holding, identity
from leakcheck.worker.buffers.stages import Stage
from leakcheck.worker.buffers.tf_data import Pipeline
from leakcheck.worker.buffers.weighing import Item, Scales, Weights
from leakcheck.worker.kinds import ByType, attributes

_MOST_OBJECTS = 40_000  # weighed in one holder, in about 0.1 s; a larger holder is sampled
_MOST_OBJECTS_IN_ALL = 400_000  # after this, the holders that are left are not read
_MOST_ITEMS = 20_000_000  # even passing over more takes seconds
_BLOCKS = 4  # of neighbours in a sample: an item often shares its arrays with the next
_LATEST_ITEMS = 32  # weighed in a holder with no limit, which is only to be named
_MOST_UNLIMITED = 60  # of those, the longest
_MOST_SOUGHT = 2000  # libraries have a few hundred

Found = Tuple[str, Container, Any]


class Surveyor:
    def __init__(self) -> None:
        self._container, self._array = ByType(CONTAINERS), ByType(arrays.ARRAYS)
        self._names: Dict[int, str] = {}  # the way to a holder may change, but its name must not
        self._namespaces: List[Dict[str, Any]] = []
        self._idle: Dict[int, Holding] = {}  # libraries have dozens of caches that never change
        self._pipelines: Any = weakref.WeakKeyDictionary()

    def survey(self, only_pipelines: bool = False) -> List[Holding]:
        sought = by_type.holders()[:_MOST_SOUGHT]
        holdings: List[Holding] = []
        iterators = by_type.only(by_type.ITERATORS, sought)
        if len(iterators) <= by_type.MOST_ITERATORS:
            for iterator in iterators:
                with contextlib.suppress(Exception):
                    holdings += self._pipeline_of(iterator).holdings(iterator)
        found, written = ([], []) if only_pipelines else self._find_named(sought)
        holdings += written
        scales = Scales()
        for name, container, thing in found:
            # Another thread may change it meanwhile, or a new release may keep it otherwise.
            with contextlib.suppress(Exception):
                contents = container.read(thing)
                known = self._idle.get(id(thing))
                if contents and known and (known.name, known.count) == (name, contents.count):
                    holdings.append(known)
                elif (
                    contents
                    and contents.count <= _MOST_ITEMS
                    and scales.objects < _MOST_OBJECTS_IN_ALL
                ):
                    holdings.append(_holding(name, container.kind, contents, scales))
                    if id(thing) not in self._names:
                        self._idle[id(thing)] = holdings[-1]
        return _grouped(holdings)

    def stages(self, looped_over: Callable[[], Any]) -> List[Stage]:
        """Of the running pipeline that has made most elements, or else of the loop's input.

        Unlike a survey this may read a few elements, so it is for when the loop is over.
        """
        with contextlib.suppress(Exception):
            found = by_type.only(by_type.ITERATORS, by_type.holders())[: by_type.MOST_ITERATORS]
            busiest = max(found, key=tf_data.elements_made, default=None)
            if busiest is not None:
                return elements.measured_stages(attributes(busiest)["_dataset"], busiest)
            dataset = looped_over()
            return [] if dataset is None else elements.measured_stages(dataset)
        return []

    def _pipeline_of(self, iterator: Any) -> Pipeline:
        dataset = attributes(iterator)["_dataset"]
        if dataset not in self._pipelines:
            self._pipelines[dataset] = Pipeline(dataset)
        known: Pipeline = self._pipelines[dataset]
        return known

    def _find_named(self, sought: List[Any]) -> Tuple[List[Found], List[Holding]]:
        """The containers, of which only those with a capacity need no name, and the arrays."""
        names: Dict[int, str] = {}
        limited: List[Found] = []
        unlimited: List[Tuple[int, Container, search.Step]] = []
        written: List[Optional[Holding]] = []

        def name(step: search.Step) -> str:
            key = id(step[0])
            return names.setdefault(key, self._names.get(key) or search.name_of(step))

        def visit(step: search.Step) -> bool:
            thing = step[0]
            with contextlib.suppress(Exception):
                find_span, container = self._array(type(thing)), self._container(type(thing))
                span = find_span and find_span(thing)
                if span:
                    written.append(arrays.read(name(step), span))
                contents = container and container.read(thing)
                if container and contents and contents.capacity is not None:
                    limited.append((name(step), container, thing))
                    return False
                if container and contents and contents.count and not search.is_namespace(step):
                    unlimited.append((contents.count, container, step))
                    return not container.is_sought
            return True

        self._namespaces = self._namespaces or search.users_namespaces()
        search.walk(self._namespaces, visit)
        unlimited.sort(key=lambda each: -each[0])
        named = [(name(step), row, step[0]) for _, row, step in unlimited[:_MOST_UNLIMITED]]
        self._names = names
        others = self._nameless(thing for thing in sought if id(thing) not in names)
        return [*limited, *others, *named], [each for each in written if each]

    def _nameless(self, things: Iterable[Any]) -> Iterator[Found]:
        for thing in things:
            with contextlib.suppress(Exception):
                container = self._container(type(thing))
                contents = container and container.read(thing)
                if container and contents and contents.count:
                    function = _function_name(thing)
                    if function or contents.capacity is not None:
                        yield function, container, thing


def _function_name(thing: Any) -> str:
    """An `lru_cache` goes by the name of its function."""
    with contextlib.suppress(AttributeError, KeyError):
        own = attributes(thing)
        return own["__module__"] + "." + own["__qualname__"]  # type: ignore[no-any-return]
    return ""


def _holding(name: str, kind: str, contents: Contents, scales: Scales) -> Holding:
    count, capacity = contents.count, contents.capacity
    if capacity is None:
        weights, own = _latest(contents, others=1), _latest(contents, others=0)
        own_item = max(sum(own.sizes) - own.doubt, 0) / max(len(own.sizes), 1)
    else:
        weights, own_item = _sample(contents, scales), 0.0
    sizes, doubt, pooled, mirrored, shareable = weights
    weighed = max(len(sizes), 1)
    item = sum(sizes) / weighed
    # From the differences between neighbours, which a trend in their size leaves small.
    spread = math.sqrt(sum((a - b) ** 2 for a, b in zip(sizes, sizes[1:])) / (2 * weighed))
    used = count if contents.used is None else contents.used
    return Holding(
        *(name, kind, OBJECTS, count, count * item + contents.tables),
        doubt=count * (doubt / weighed + contents.doubt),
        pooled=count * pooled / weighed,
        capacity=capacity,
        fill=None if capacity is None else used / capacity if capacity else 1.0,
        item=item,
        spread=spread * math.sqrt(max(count / weighed, 1)),
        largest=max(sizes, default=0),
        makers=contents.makers,
        mirrored=count * mirrored / weighed,
        shareable=count * shareable / weighed,
        own_item=own_item,
    )


def _latest(contents: Contents, others: int) -> Weights:
    items = list(itertools.islice((contents.newest_first or contents.items)(), _LATEST_ITEMS))
    return Scales(others, slices_pin=True).weigh(items, _MOST_OBJECTS // _MOST_UNLIMITED)


def _sample(contents: Contents, scales: Scales) -> Weights:
    """The sizes of all items, or else of a few runs of them."""

    def run(start: int, length: int) -> List[Item]:
        return list(itertools.islice(contents.items(), start, start + length))

    trial = Scales()
    tried = len(trial.weigh(run(contents.count // 2, _LATEST_ITEMS), _MOST_OBJECTS).sizes)
    affordable = _MOST_OBJECTS * tried // max(trial.objects, 1)
    if contents.count <= affordable:
        return scales.weigh(run(0, contents.count), 2 * _MOST_OBJECTS)
    whole, length = Weights([], 0, 0, 0, 0), max(affordable // _BLOCKS, 1)
    for block in range(_BLOCKS):
        start = (contents.count - length) * (2 * block + 1) // (2 * _BLOCKS)
        # The first of a run are too light, for what they share with the items before them.
        scales.weigh(run(start, length // 4), _MOST_OBJECTS)
        weights = scales.weigh(run(start + length // 4, length - length // 4), _MOST_OBJECTS)
        whole = Weights(*map(operator.add, whole, weights))
    return whole


def _grouped(holdings: List[Holding]) -> List[Holding]:
    groups: Dict[object, List[Holding]] = {}
    for each in holdings:
        groups.setdefault(identity(each), []).append(each)
    return [_sum(members) if len(members) > 1 else members[0] for members in groups.values()]


def _sum(members: List[Holding]) -> Holding:
    count = sum(each.count for each in members)
    whole = members[0]._replace(
        count=count,
        bytes=sum(each.bytes for each in members),
        doubt=sum(each.doubt for each in members),
        pooled=sum(each.pooled for each in members),
        mirrored=sum(each.mirrored for each in members),
        members=len(members),
        item=sum(each.item * each.count for each in members) / max(count, 1),
        shareable=sum(each.shareable for each in members),
        own_item=min(each.own_item for each in members),
        spread=max(each.spread for each in members),
        largest=max(each.largest for each in members),
        makers=min(sum(each.makers for each in members), threading.active_count() - 1),
    )
    if whole.capacity is None:
        return whole
    capacity = sum(each.capacity or 0 for each in members)
    used = sum((each.fill or 0) * (each.capacity or 0) for each in members)
    return whole._replace(capacity=capacity, fill=used / capacity if capacity else 1.0)
