"""Counts every Python object by its path: the shortest way to it from a name.

Objects that are reached in the same way, such as all the arrays in one list, share a path. Two
censuses are compared by path and not by identity, so a buffer that only turns over shows nothing.
"""

import contextlib
import gc
import sys
import types
from collections import deque
from typing import Any, Deque, Dict, FrozenSet, Iterator, List, Optional, Set, Tuple

from leakcheck.worker.probes.places import Places, is_ours
from leakcheck.worker.probes.references import LEAVES, Kind

_DEEPEST = 14  # further links share one path, or each link of a linked list would have its own
_DEEPEST_KEY = 2  # beyond this, a dict's keys only multiply paths
_MOST_OBJECTS = 5_000_000  # takes about 15 s and 1 GB
NAMELESS = ""
# Libraries have 200,000 such attributes, which need no path each.
_INERT = LEAVES | {id(types.FunctionType), id(types.BuiltinFunctionType), id(property)}


class Path:
    __slots__ = ("count", "depth", "key", "kind", "label", "parent", "sample", "size")

    def __init__(self, key: int, parent: Optional["Path"], label: str, kind: Kind) -> None:
        self.key, self.parent, self.label, self.kind = key, parent, label, kind
        self.depth: int = parent.depth + 1 if parent else 0
        self.count = self.size = 0
        self.sample: Any = None


class Census:
    """Of what the user's names reach, or of `everything`, which takes seconds with TensorFlow."""

    def __init__(self, places: Places, everything: bool) -> None:
        self.paths: Dict[int, Path] = {}
        self.users_names: Set[str] = set()
        self.is_complete = True
        tracked = gc.get_objects() if everything else []
        self._kinds: Dict[int, Kind] = {}
        self._queue: Deque[Tuple[Any, Path]] = deque()
        self._unlabelled: FrozenSet[int] = frozenset()
        modules = [m for m in list(sys.modules.values()) if issubclass(type(m), types.ModuleType)]
        namespaces = [object.__getattribute__(module, "__dict__") for module in modules]
        frames = list(_running_frames())
        self._seen = set(map(id, [self, places, *places.ignored, *frames, *modules, *namespaces]))
        # Every instance refers to its class, which is better known by its own name.
        self._classes = {
            id(thing)
            for namespace in namespaces
            for thing in list(namespace.values())
            if issubclass(type(thing), type)
        }
        self._seen |= self._classes
        # The user's names come first, so that what they reach is told in their terms.
        for name, thing in _names(frames, namespaces, places, users=True):
            self.users_names.add(name)
            self._add_root(name, thing)
        self._walk()
        if everything:
            self._unlabelled = _INERT
            for name, thing in _names(frames, namespaces, places, users=False):
                self._add_root(name, thing)
            self._walk()
            for thing in tracked:
                self._add(thing, None, NAMELESS)
            self._walk()
        del self._seen, self._queue
        frames.clear()  # this one is among them, and would keep all of the above alive

    def _add_root(self, name: str, thing: Any) -> None:
        if id(thing) in self._classes:
            self._classes.remove(id(thing))
            self._seen.discard(id(thing))
        elif id(type(thing)) in self._unlabelled:
            name = name.rpartition(".")[0] + ".*"
        self._add(thing, None, name)

    def _add(self, thing: Any, parent: Optional[Path], label: str) -> None:
        if id(thing) in self._seen:
            return
        self._seen.add(id(thing))
        type_id = id(type(thing))
        kind = self._kinds.get(type_id)
        if kind is None:
            kind = self._kinds[type_id] = Kind(type(thing))
        if parent and type_id in self._unlabelled:
            label = ""
        if parent and parent.depth >= _DEEPEST_KEY:
            if parent.depth >= _DEEPEST:
                parent, label = (parent.parent if parent.depth > _DEEPEST else parent), "…"
            elif label[:1] == "[":
                label = ""
        key = hash((parent and parent.key, label, kind.name))
        path = self.paths.get(key)
        if path is None:
            path = self.paths[key] = Path(key, parent, label, kind)
        path.count += 1
        path.sample = thing
        try:  # noqa: SIM105 (this runs a million times)
            path.size += kind.size(thing)
        except Exception:
            pass
        if type_id not in LEAVES:
            self._queue.append((thing, path))

    def _walk(self) -> None:
        queue, seen, kinds = self._queue, self._seen, self._kinds
        while queue:
            if len(seen) > _MOST_OBJECTS:
                self.is_complete = False
                queue.clear()
                return
            thing, path = queue.popleft()
            try:
                edges = kinds[id(type(thing))].edges(thing)
            except Exception:  # another thread changed it, or it is only half made
                continue
            for label, other in edges:
                if id(other) not in seen:
                    self._add(other, path, label)


@contextlib.contextmanager
def collector_off() -> Iterator[None]:
    """Cycles must stay to be counted, and frozen objects must be listed."""
    was_enabled = gc.isenabled()
    gc.disable()
    if hasattr(gc, "unfreeze"):
        gc.unfreeze()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _running_frames() -> Iterator[types.FrameType]:
    for innermost in sys._current_frames().values():
        frame: Optional[types.FrameType] = innermost
        while frame:
            yield frame
            frame = frame.f_back


def _names(
    frames: List[types.FrameType], namespaces: List[Dict[str, Any]], places: Places, users: bool
) -> Iterator[Tuple[str, Any]]:
    """The global and local variables of the user's code, or of all the rest."""
    for namespace in namespaces:
        module, file = namespace.get("__name__"), namespace.get("__file__")
        if not users:
            yield from ((f"{module}.{name}", thing) for name, thing in list(namespace.items()))
        elif type(file) is str and places.is_users(file):
            for name, thing in list(namespace.items()):
                imported = issubclass(type(thing), type) and thing.__module__ != module
                if not imported and not str(name).startswith(("__", "@")):
                    yield name, thing
    for frame in reversed(frames):
        code = frame.f_code
        if not is_ours(code.co_filename) and places.is_users(code.co_filename) == users:
            for name, thing in list(frame.f_locals.items()):
                if not str(name).startswith("@"):  # pytest's rewritten assertions
                    yield (name if users else f"{code.co_name}().{name}"), thing
