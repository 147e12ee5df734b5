"""The bytes that would be freed if a container let go of its items.

An object counts once every reference to it has been met, as it would when reference counts fall.
What something else also keeps therefore counts for nothing.
"""

import sys
from typing import Any, Dict, List, NamedTuple, Sequence, Set

from leakcheck.worker.buffers import tensor_pool, weights
from leakcheck.worker.buffers.storages import Storages
from leakcheck.worker.buffers.weights import EXACT, WITH_SUBCLASSES
from leakcheck.worker.kinds import ByType

Item = Sequence[Any]  # one entry for each reference that the container has to a part of the item

_OBJECTS_FOR_TEXT = 40  # are weighed in the time that it takes to ask a tensor for its lengths


class Weights(NamedTuple):
    sizes: List[int]  # of each item
    doubt: int  # bytes by which their sum may be wrong
    pooled: int  # bytes of their sum that are in TensorFlow's pool
    mirrored: int  # bytes of their sum that are in the heap, and that `device` counts too
    shareable: int  # bytes of their sum that native code may share with other tensors


class Scales:
    """Remembers the references that it has met, so that two containers may share their items.

    With `others`, an object still counts if so many references to it are elsewhere.
    """

    def __init__(self, others: int = 0) -> None:
        self.objects = 0  # looked at so far
        self._met: Dict[int, int] = {}
        self._storages = Storages(others)
        self._counted: Set[int] = set()
        self._weigher = ByType(WITH_SUBCLASSES)
        fresh = object()
        self._elsewhere = sys.getrefcount(fresh) + others  # a variable and an argument are ours

    def weigh(self, items: List[Item], most_objects: int) -> Weights:
        """Empties `items`, whose references would count as someone else's.

        It stops after `most_objects`, and an item that it has not finished is left too light.
        """
        met, counted, sizes = self._met, self._counted, []
        doubt = pooled = mirrored = shareable = 0
        last = self.objects + most_objects
        items.reverse()
        while items and self.objects < last:
            pending, size = list(items.pop()), 0
            while pending and self.objects < last:
                thing = pending.pop()
                self.objects += 1
                key = id(thing)
                met[key] = met.get(key, 0) + 1
                if sys.getrefcount(thing) - met[key] <= self._elsewhere and key not in counted:
                    counted.add(key)
                    kind = type(thing)
                    weigher = EXACT.get(id(kind)) or self._weigher(kind) or weights.instance
                    weight = weigher(thing)
                    size, doubt = size + weight[0], doubt + weight[1]
                    pending += weight[2]
                    if weights.may_share(thing, weigher):
                        shareable += weight[0]
                    if weigher is weights.torch_tensor:
                        data, data_doubt = self._storages.freed_with(thing)
                        size, doubt = size + data, doubt + data_doubt
                        shareable += data  # `from_numpy` hides its array
                    elif weigher is weights.jax_array:
                        mirrored += weights.jax_data(thing)
                    elif weigher is weights.tensorflow_tensor and weights.is_text(thing):
                        self.objects += _OBJECTS_FOR_TEXT
                    elif weight[0] >= tensor_pool.LEAST_BYTES and _is_pooled(thing, weigher):
                        pooled += weight[0]
                    del weight
            sizes.append(size)
        items.clear()
        return Weights(sizes, doubt, pooled, mirrored, shareable)


def _is_pooled(thing: Any, weigher: object) -> bool:
    is_lent = weigher is weights.array and weights.is_lent(thing)
    return (is_lent or weigher is weights.tensorflow_tensor) and tensor_pool.is_in_use()
