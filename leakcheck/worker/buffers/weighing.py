"""The bytes that would be freed if a container let go of its items.

An object counts once every reference to it has been met, as it would when reference counts fall.
What something else also keeps therefore counts for nothing.
"""

import gc
import mmap
import sys
import types
from typing import Any, Callable, Dict, List, NamedTuple, Sequence, Set, Tuple

from leakcheck.worker.buffers import tensor_pool
from leakcheck.worker.kinds import ByType, attributes, type_name

Item = Sequence[Any]  # one entry for each reference that the container has to a part of the item
Weight = Tuple[int, int, List[Any]]  # an object's bytes, their doubt, and what it refers to

# From this size malloc may map a block by itself, and then rounds it up to whole pages.
_MAPPED_BYTES = 128 * 1024
_OBJECT_DOUBT = 8  # malloc hands out a free chunk whole if less than 32 B of it would be left
_INSTANCE_DOUBT = 48  # room for attributes, which the interpreter does not declare
# A library's own records of one object, as measured. They differ by how the object was made.
_TENSORFLOW_BYTES, _TORCH_BYTES, _LENT_BYTES, _PILLOW_BYTES = 1000, 450, 250, 250
_NATIVE_DOUBT = 250
_JAX_BYTES, _JAX_DOUBT = 3100, 1400  # 2 KB for a computed array, and over 4 KB after device_put
_HEAP_TYPE = 1 << 9


def chunk(size: int) -> int:
    """What glibc takes from the heap for a request of this size."""
    return max((size + 8 + 15) // 16 * 16, 32)


def _block(size: int) -> Tuple[int, int]:
    if size >= _MAPPED_BYTES:
        return chunk(size) + mmap.PAGESIZE // 2, mmap.PAGESIZE // 2
    return chunk(size), _OBJECT_DOUBT


def _plain(thing: Any) -> Weight:
    size, doubt = _block(sys.getsizeof(thing))
    return size, doubt, gc.get_referents(thing)


def _list(thing: Any) -> Weight:
    size, doubt, parts = _plain(thing)
    return size + 16, doubt + _OBJECT_DOUBT, parts  # its table is a block of its own


def _dict(thing: Any) -> Weight:
    size, doubt, parts = _list(thing)
    if len(parts) == len(thing):  # the collector is not told of keys that are all strings
        parts += thing
    return size, doubt, parts


def _instance(thing: Any) -> Weight:
    """Of any other type. A `__sizeof__` that is written in Python is not called."""
    kind, parts = type(thing), gc.get_referents(thing)
    sizeof = next(vars(base)["__sizeof__"] for base in kind.__mro__ if _sizes_itself(base))
    size, doubt = _block(sizeof(thing) + 16 * gc.is_tracked(thing))
    if kind.__flags__ & _HEAP_TYPE and kind.__dictoffset__:
        return size + 16 + chunk(8 * len(parts)), doubt + _INSTANCE_DOUBT, parts
    return size, doubt, parts


def _sizes_itself(kind: type) -> bool:
    return type(vars(kind).get("__sizeof__")) is type(object.__sizeof__)


def _array(thing: Any) -> Weight:
    ndarray = sys.modules["numpy"].ndarray
    base, data = ndarray.base.__get__(thing), ndarray.nbytes.__get__(thing)
    size = chunk(ndarray.__basicsize__) + chunk(16 * ndarray.ndim.__get__(thing))
    doubt, parts = _OBJECT_DOUBT, [] if base is None else [base]
    if base is None:
        payload, doubt = _block(data)
        size += payload
        if ndarray.dtype.__get__(thing).kind == "O":
            parts += ndarray.flat.__get__(thing)
    elif _is_lent(base):
        return _native(data, size + _LENT_BYTES)
    return size, doubt, parts


def _is_lent(base: Any) -> bool:
    """Whether an array's memory is a tensor's, as that of `as_numpy_iterator` is."""
    return bool(type_name(type(base)) == "tensorflow_wrapper")


def _native(data: int, records: int) -> Weight:
    size, doubt = _block(data)
    return size + records, doubt + _NATIVE_DOUBT, []


def _tensorflow_tensor(thing: Any) -> Weight:
    data = thing._num_elements() * thing.dtype.size if "CPU" in thing.device else 0
    return _native(data, _TENSORFLOW_BYTES)


def _torch_tensor(thing: Any) -> Weight:
    """A view keeps its base in C++, where the references to it cannot be counted."""
    plain = type(thing) is sys.modules["torch"].Tensor  # a subclass may intercept every call
    owns = plain and thing._base is None and thing.device.type == "cpu"
    return _native(thing.numel() * thing.element_size() if owns else 0, _TORCH_BYTES)


def _jax_data(thing: Any) -> int:
    is_in_ram = not thing.is_deleted() and thing.platform() == "cpu"
    return int(thing.nbytes) if is_in_ram else 0


def _jax_array(thing: Any) -> Weight:
    size, doubt = _block(_jax_data(thing))
    return size + _JAX_BYTES, doubt + _JAX_DOUBT, []


def _pillow_image(thing: Any) -> Weight:
    size, doubt, parts = _instance(thing)
    own = attributes(thing)
    core: Any = own.get("_im", own.get("im"))
    if type_name(type(core)) == "ImagingCore":
        (width, height), mode = core.size, core.mode
        pixel = 1 if mode in ("1", "L", "P") else 2 if mode.startswith("I;16") else 4
        row = width * pixel + 8  # and a pointer to it
        pixels, more_doubt, _ = _native(height * row, _PILLOW_BYTES)
        size, doubt = size + pixels, doubt + more_doubt
    return size, doubt, parts


_EXACT: Dict[int, Callable[[Any], Weight]] = {
    **dict.fromkeys(map(id, (str, bytes, int, float, complex, tuple, types.MethodType)), _plain),
    **dict.fromkeys(map(id, (list, set, bytearray)), _list),
    id(dict): _dict,
}
_WITH_SUBCLASSES: Dict[str, Callable[[Any], Weight]] = {
    "numpy.ndarray": _array,
    "tensorflow._EagerTensorBase": _tensorflow_tensor,
    "torch.Tensor": _torch_tensor,
    "jaxlib.ArrayImpl": _jax_array,
    "PIL.Image": _pillow_image,
}


class Weights(NamedTuple):
    sizes: List[int]  # of each item
    doubt: int  # bytes by which their sum may be wrong
    pooled: int  # bytes of their sum that are in TensorFlow's pool
    mirrored: int  # bytes of their sum that are in the heap, and that `device` counts too


class Scales:
    """Remembers the references that it has met, so that two containers may share their items.

    With `others`, an object still counts if so many references to it are elsewhere.
    """

    def __init__(self, others: int = 0) -> None:
        self.objects = 0  # looked at so far
        self._met: Dict[int, int] = {}
        self._counted: Set[int] = set()
        self._weigher = ByType(_WITH_SUBCLASSES)
        fresh = object()
        self._elsewhere = sys.getrefcount(fresh) + others  # a variable and an argument are ours

    def weigh(self, items: List[Item], most_objects: int) -> Weights:
        """Empties `items`, whose references would count as someone else's.

        It stops after `most_objects`, and an item that it has not finished is left too light.
        """
        met, counted, sizes = self._met, self._counted, []
        doubt = pooled = mirrored = 0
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
                    weigher = _EXACT.get(id(kind)) or self._weigher(kind) or _instance
                    weight = weigher(thing)
                    size, doubt = size + weight[0], doubt + weight[1]
                    pending += weight[2]
                    if weight[0] >= tensor_pool.LEAST_BYTES and self._is_pooled(thing):
                        pooled += weight[0]
                    if weigher is _jax_array:
                        mirrored += _jax_data(thing)
                    del weight
            sizes.append(size)
        items.clear()
        return Weights(sizes, doubt, pooled, mirrored)

    def _is_pooled(self, thing: Any) -> bool:
        weigher = self._weigher(type(thing))
        is_lent = weigher is _array and _is_lent(sys.modules["numpy"].ndarray.base.__get__(thing))
        return (is_lent or weigher is _tensorflow_tensor) and tensor_pool.is_in_use()
