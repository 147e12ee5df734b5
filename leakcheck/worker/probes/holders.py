"""From two censuses to the types that accumulate, and the containers that hold them."""

import marshal
from collections import Counter, defaultdict
from typing import Any, Dict, List, Optional, Tuple

from leakcheck.protocol import Message
from leakcheck.worker.probes.census import NAMELESS, Census, Path, collector_off
from leakcheck.worker.probes.places import Places
from leakcheck.worker.probes.references import shortest_cycle

_MOST_ROWS = 8
_MOCKS = ("unittest.mock", "mock.mock", "mock")

Grown = Tuple[Path, int, int]  # with its further objects and bytes


class Baseline:
    """A census, packed into one object so that the next one does not count its parts."""

    def __init__(self, places: Places, everything: bool) -> None:
        self._places, self._everything = places, everything
        with collector_off():
            paths = Census(places, everything).paths
            rows = {key: (path.count, path.size, path.kind.name) for key, path in paths.items()}
            self._packed = marshal.dumps(rows)
            del paths, rows

    def growth(self, iterations: int) -> Message:
        packed, self._packed = self._packed, b""
        with collector_off():
            return _compare(
                Census(self._places, self._everything), marshal.loads(packed), iterations
            )


def _compare(after: Census, before: Dict[int, Tuple[int, int, str]], iterations: int) -> Message:
    counts: Dict[str, int] = Counter()
    sizes: Dict[str, int] = Counter()
    for count, size, name in before.values():
        counts[name] -= count
        sizes[name] -= size
    grown: Dict[int, Grown] = {}
    for key, path in after.paths.items():
        counts[path.kind.name] += path.count
        sizes[path.kind.name] += path.size
        count, size, _ = before.get(key, (0, 0, ""))
        if path.size > size:
            grown[key] = path, path.count - count, path.size - size

    groups: Dict[Optional[Path], List[Grown]] = defaultdict(list)
    for path, count, size in grown.values():
        # An object that has only moved to another path is no growth.
        size = min(size, sizes[path.kind.name])
        if size > 0:
            groups[_container(path, grown)].append((path, count, size))
    largest = sorted(groups, key=lambda holder: -sum(size for _, _, size in groups[holder]))
    names = sorted((name for name in sizes if sizes[name] > 0), key=lambda name: -sizes[name])
    return {
        "bytes": sum(sizes.values()) / iterations,
        "is_complete": after.is_complete,
        "types": [
            {"name": name, "count": counts[name] / iterations, "bytes": sizes[name] / iterations}
            for name in names[:_MOST_ROWS]
        ],
        "counts": {name: count / iterations for name, count in counts.items() if count > 0},
        "holders": [
            _describe(holder, groups[holder], after, iterations) for holder in largest[:_MOST_ROWS]
        ],
    }


def _lineage(path: Path) -> List[Path]:
    return [*_lineage(path.parent), path] if path.parent else [path]


def _container(path: Path, grown: Dict[int, Grown]) -> Optional[Path]:
    """The last object on the way to `path` that has not itself multiplied. None if nameless."""
    lineage = _lineage(path)
    for least in (2, 1):  # a container that is itself new is one object more, and no multiple
        for step in lineage:
            if step.key in grown and grown[step.key][1] >= least:
                return step.parent or (None if step.label == NAMELESS else step)
    return path


def _describe(
    holder: Optional[Path], members: List[Grown], census: Census, iterations: int
) -> Message:
    heaviest = max(members, key=lambda member: member[2])[0]
    lineage = _lineage(heaviest)
    counted = min(holder.depth + 1 if holder else 0, heaviest.depth)
    mock = next((step for step in lineage if _is_mock(step.kind.kind)), None)
    return {
        "bytes": sum(size for _, _, size in members) / iterations,
        "steps": [{"label": step.label, "type": step.kind.name} for step in lineage],
        "counted": counted,
        "count": lineage[counted].count,
        "is_users": lineage[0].label in census.users_names,
        "in_tensorflow": any(map(_is_tensorflows, lineage[:-1])),
        "mock": mock.depth if mock else None,
        "opaque": [
            path.kind.name for path, count, _ in members if count > 1 and path.kind.is_opaque
        ],
        "array": _array(heaviest.sample),
        "is_slice": _is_behind_slices(heaviest),
        "cycle": None if holder else _cycle(members),
    }


def _is_tensorflows(path: Path) -> bool:
    return str(path.kind.kind.__module__).startswith("tensorflow")


def _is_mock(kind: type) -> bool:
    return any(b.__name__ == "NonCallableMock" and b.__module__ in _MOCKS for b in kind.__mro__)


def _is_behind_slices(path: Path) -> bool:
    """Whether these are the bases of arrays that show less than half of them."""
    if path.label != ".base" or path.parent is None or not _array(path.parent.sample):
        return False
    return bool(2 * path.parent.sample.nbytes < path.size / path.count)


def _array(thing: Any) -> Optional[str]:
    if type(thing).__name__ == "ndarray" and type(thing).__module__ == "numpy":
        return f"{thing.dtype}{list(thing.shape)}"
    return None


def _cycle(members: List[Grown]) -> Optional[List[str]]:
    """Told from its most telling member: one with a finaliser, or else not a built-in."""

    def rank(member: Grown) -> Tuple[bool, bool, int]:
        kind = member[0].kind.kind
        return kind.__module__ == "builtins", not hasattr(kind, "__del__"), -member[2]

    most = max((count for path, count, _ in members if path.depth == 0), default=0)
    # One-off objects must not speak for the many.
    many = [member for member in members if member[0].depth == 0 and member[1] * 20 >= most]
    cycles = (shortest_cycle(path.sample) for path, _, _ in sorted(many, key=rank)[:_MOST_ROWS])
    return next(filter(None, cycles), None)
