"""Reads the heap without the garbage in it."""

import gc
import sys
from typing import Dict, Optional

from leakcheck.worker.heap import Heap

_WORTH_FREEZING = 2000  # objects; fewer are scanned in a tenth of a millisecond
_WEIGH_EVERY = 4  # weighing the garbage means reading the heap twice, so not at every sample

# Python's cache of attribute lookups keeps up to 4,096 names alive, and fills slowly.
clear_type_cache = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


class Collector:
    def __init__(self, heap: Heap, collects: bool) -> None:
        self._heap = heap
        self._collects = collects
        self._reads = 0
        self._found_garbage = False
        self._has_frozen = False

    def read(self, may_freeze: bool = False, thaw: Optional[float] = None) -> Dict[str, int]:
        """With `thaw`, frozen objects are collected too, and for good if that frees so much."""
        self._reads += 1
        weigh = self._found_garbage and self._reads % _WEIGH_EVERY == 0 and not self._heap.blindness
        before = self._heap.live_bytes() if weigh else 0
        if self._collects:
            self._found_garbage = gc.collect() > 0 and not may_freeze
            if may_freeze:
                self._freeze()
            elif thaw is not None and self._has_frozen:
                self._thaw(thaw)
        clear_type_cache()
        counters = self._heap.read()
        if weigh:
            counters["collected"] = max(before - counters["heap"], 0)
        return counters

    def _freeze(self) -> None:
        """Later collections then skip what set-up and the first step's tracing made."""
        if hasattr(gc, "freeze") and len(gc.get_objects()) > _WORTH_FREEZING:
            gc.freeze()
        # A launcher or the scenario itself may also have frozen some.
        self._has_frozen = hasattr(gc, "freeze") and gc.get_freeze_count() > 0

    def _thaw(self, enough: float) -> None:
        before = self._heap.live_bytes()
        gc.unfreeze()
        gc.collect()
        self._has_frozen = before - self._heap.live_bytes() < enough
        if self._has_frozen:
            gc.freeze()
