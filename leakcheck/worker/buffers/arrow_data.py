"""The data of Arrow's arrays and tables, which share it in C++ and do not tell with whom."""

import itertools
import sys
from collections import defaultdict
from typing import Any, Dict, Iterator, NamedTuple, Set, Tuple

# Arrow's own records, as measured. A slice has fewest, since it shares its fields and buffers.
_ARRAY_BYTES, _ARRAY_DOUBT = 400, 150
_FIELD_BYTES = 200  # may be shared by all tables of one schema, so it is its own doubt
_BUFFER_BYTES, _BUFFER_DOUBT = 150, 80  # with the padding to 64 B
_EXTENSION_LEVELS = 2  # its type and its wrapper weigh as much as so many arrays
_MOST_ARRAYS = 4000  # of one table, which take about 50 ms; it is too light by the rest
_MOST_OF_IT = 0.8  # of a buffer; the rest may be padding, spare room or a message's header


class _Block(NamedTuple):
    address: int
    size: int
    spare: int  # room after its end, of which it may have twice as much or none


class Columns:
    """A buffer counts once, when the arrays that have been met take in most of it.

    So the batches of a table own its data together, and slices of a dataset own none of it. A lone
    slice could be of either kind. With `slices_pin` it owns the buffer until another is met.
    """

    def __init__(self, slices_pin: bool) -> None:
        self.arrays = 0  # looked at so far
        self._slices_pin = slices_pin
        self._ends: Dict[int, int] = {}  # of the slices so far, by the address of their data
        self._covered: Dict[int, float] = {}  # bytes, by their buffer's address
        self._counted: Set[int] = set()

    def freed_with(self, thing: Any) -> Tuple[int, int]:
        """The bytes and their doubt."""
        thing = thing.slice(0)  # the original would keep every wrapper that it was asked for
        size = doubt = _schema_bytes(thing)
        blocks: Dict[int, _Block] = {}
        covered: Dict[int, float] = defaultdict(float)
        for array in itertools.islice(_arrays(thing), _MOST_ARRAYS):
            self.arrays += 1
            levels = _levels(array.type)
            size, doubt = size + levels * _ARRAY_BYTES, doubt + levels * _ARRAY_DOUBT
            for block, used in self._blocks_behind(array):
                blocks[block.address] = block
                covered[block.address] += used
        for address, block in blocks.items():
            change = self._change(block, covered[address])
            size += change * (block.size + block.spare + _BUFFER_BYTES)
            doubt += change * (block.spare + _BUFFER_DOUBT)
        return size, doubt

    def _blocks_behind(self, array: Any) -> Iterator[Tuple[_Block, float]]:
        """Each with the bytes of it that this array is the first to take in."""
        buffers = [each for each in array.buffers() if each is not None and each.size]
        if not buffers or not buffers[-1].is_cpu:
            return
        share, data = 0.0, buffers[-1]
        # Slices at random would in time add up to the dataset that they are cut from.
        if array.offset == self._ends.get(data.address, 0):
            self._ends[data.address] = array.offset + len(array)
            share = min(array.nbytes / sum(each.size for each in buffers), 1)
        for buffer in buffers:
            whole = buffer
            while whole.parent is not None:  # as in a message, or in a file that is mapped
                whole = whole.parent
            # pandas reads text into a buffer of its own, which it doubles whenever it is full.
            may_have_doubled = whole is data and _is_text(array) and not whole.is_mutable
            spare = may_have_doubled * whole.size // 2
            yield _Block(whole.address, whole.size, spare), share * buffer.size

    def _change(self, block: _Block, used: float) -> int:
        """1 if it counts from now on, and -1 if it no longer does."""
        is_lone, counted = block.address not in self._covered, block.address in self._counted
        covered = self._covered[block.address] = self._covered.get(block.address, 0) + used
        counts = covered >= _MOST_OF_IT * block.size or (is_lone and self._slices_pin)
        (self._counted.add if counts else self._counted.discard)(block.address)
        return counts - counted


def _is(thing: Any, *names: str) -> bool:
    return isinstance(thing, tuple(getattr(sys.modules["pyarrow"], name) for name in names))


def _is_text(array: Any) -> bool:
    return _is(array, "StringArray", "LargeStringArray")


def _levels(kind: Any) -> int:
    """A list or a struct has an array for each of its fields."""
    if _is(kind, "BaseExtensionType"):
        return _EXTENSION_LEVELS + _levels(kind.storage_type)
    return 1 + sum(_levels(kind.field(index).type) for index in range(kind.num_fields))


def _arrays(thing: Any) -> Iterator[Any]:
    if _is(thing, "Table", "RecordBatch"):
        parts = thing.columns
    elif _is(thing, "ChunkedArray"):
        parts = thing.iterchunks()
    elif _is(thing, "DictionaryArray"):
        parts = thing.indices, thing.dictionary
    else:
        return iter([thing])
    return (array for part in parts for array in _arrays(part))


def _schema_bytes(thing: Any) -> int:
    if not _is(thing, "Table", "RecordBatch"):
        return 0
    notes = sum(map(len, (thing.schema.metadata or {}).values()))
    return int((thing.num_columns + 1) * _FIELD_BYTES + notes // 2)
