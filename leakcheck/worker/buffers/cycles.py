"""Which objects only a cycle would keep, once the references that have been met are gone."""

import gc
import sys
import types
from collections import Counter
from typing import Any, Container, Dict, List, Mapping

from leakcheck.worker.buffers.weights import own_bytes

_PART_OF_THE_PROGRAM = (type, types.ModuleType, types.FrameType, types.BuiltinFunctionType)
# Some 2,000 references. A larger container may be a dataset, and passing over that copies every
# page that a fork shares with us.
_MOST_BYTES = 16 * 1024


def may_be_in_one(thing: Any) -> bool:
    return gc.is_tracked(thing) and not issubclass(type(thing), _PART_OF_THE_PROGRAM)


def unreachable(
    things: Dict[int, Any], met: Mapping[int, int], freed: Container[int], most_objects: int
) -> Dict[int, Any]:
    """Those among `things`, and behind them, that nothing else leads to. All are by their ids.

    This is the collector's reasoning: an object with more references than can be seen is held from
    outside. Whatever is not looked at therefore keeps objects alive, and never frees them.
    """
    parts = _explore(things, freed, most_objects)
    inner = Counter(key for keys in parts.values() for key in keys)
    fresh = {0: object()}
    ours = sys.getrefcount(fresh[0])
    held = [k for k in things if sys.getrefcount(things[k]) - ours > met.get(k, 0) + inner[k]]
    while held:
        key = held.pop()
        if key in things:
            del things[key]
            held += parts.get(key, ())
    return things


def _explore(things: Dict[int, Any], freed: Container[int], most: int) -> Dict[int, List[int]]:
    """Adds what they refer to, the nearest first, and returns the ids of each one's parts."""
    parts, order = {}, list(things)
    for key in order:
        if most <= 0:
            break
        found = _parts(things[key])
        most -= 1 + len(found)
        found = [part for part in found if may_be_in_one(part) and id(part) not in freed]
        parts[key] = list(map(id, found))
        for part in found:
            if id(part) not in things:
                things[id(part)] = part
                order.append(id(part))
    return parts


def _parts(thing: Any) -> List[Any]:
    if type(thing) is types.FunctionType:  # its globals lead to the whole program
        return [thing.__closure__, thing.__defaults__]
    return gc.get_referents(thing) if own_bytes(thing) <= _MOST_BYTES else []
