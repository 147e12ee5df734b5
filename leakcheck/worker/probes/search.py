"""Finds what holds the Python objects that a running loop keeps, and the lines that make them."""

import gc
import tempfile
import tracemalloc
from typing import Iterable

from leakcheck.protocol import Message
from leakcheck.worker.probes import holders, lines
from leakcheck.worker.probes.places import Places


class HolderSearch:
    """Starts when it is made. Call its methods between iterations, at one point of the loop."""

    def __init__(
        self, main_file: str, collect: bool = True, ignored: Iterable[object] = ()
    ) -> None:
        self._places, self._collect = Places(main_file, [self, *ignored]), collect
        self._drop_garbage()
        self._baseline = holders.Baseline(self._places, everything=True)
        self._iterations = 0
        tracemalloc.start(lines.FRAMES)

    def advance(self, iterations: int) -> None:
        self._iterations += iterations

    def finish(self, iterations: int) -> Message:
        self._iterations += iterations
        self._drop_garbage()
        snapshot = tracemalloc.take_snapshot()
        tracemalloc.stop()
        with tempfile.NamedTemporaryFile() as traces:  # where its own objects are not counted
            snapshot.dump(traces.name)
            del snapshot
            objects = self._baseline.growth(self._iterations)  # before sources are read for lines
            snapshot = tracemalloc.Snapshot.load(traces.name)
        found = lines.compare(None, snapshot, self._iterations, self._places)
        return {"objects": objects, "lines": found}

    def _drop_garbage(self) -> None:
        if self._collect:
            gc.collect()
