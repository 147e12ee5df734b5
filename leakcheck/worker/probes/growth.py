"""The probes for steady growth: each compares the process before and after some iterations."""

import os
import tracemalloc

from leakcheck.worker.probes import holders, lines, lost_objects, processes, stacks
from leakcheck.worker.probes.bench import Bench
from leakcheck.worker.probes.references import count_references
from leakcheck.worker.probes.tensorflow_state import TensorFlowState
from leakcheck.worker.probes.windows import Script, Window

_WARM_UP_SECONDS = 3.0
_WINDOW_SECONDS = 1.5
_LONG_WINDOW_SECONDS = 10.0  # over twice the warm-up, so that what doubles does so within it


def _warm_up(bench: Bench) -> Script:
    done = yield Window(bench.plan["warmup"], _WARM_UP_SECONDS)
    bench.report("warmup", done)
    bench.drop_garbage()


def nothing() -> Script:
    yield from ()


def python(bench: Bench) -> Script:
    yield from _warm_up(bench)
    tensorflow = TensorFlowState(bench)
    baseline = holders.Baseline(bench.places, everything=False)
    references = count_references()
    # In files, where their own objects are not counted.
    traces = [os.path.join(bench.folder, name) for name in ("earlier", "later")]
    tracemalloc.start(lines.FRAMES)
    try:
        # What replaces an object from before the tracing looks like growth, but only once.
        first = yield Window(bench.plan["window"], _WINDOW_SECONDS)
        bench.drop_garbage()
        tracemalloc.take_snapshot().dump(traces[0])
        second = yield Window(first, 2 * _WINDOW_SECONDS)
        bench.drop_garbage()
        later = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    later.dump(traces[1])
    del later
    bench.report("references", (count_references() - references) / (first + second))
    bench.report("objects", baseline.growth(first + second))
    tensorflow.report_changes(first + second)
    earlier, later = map(tracemalloc.Snapshot.load, traces)
    bench.report("lines", lines.compare(earlier, later, second, bench.places))


def _count_objects(bench: Bench, window: Window, everything: bool) -> Script:
    baseline = holders.Baseline(bench.places, everything)
    done = yield window
    bench.drop_garbage()
    bench.report("objects", baseline.growth(done))


def libraries(bench: Bench) -> Script:
    """For Python objects that none of the user's names reaches."""
    yield from _warm_up(bench)
    window = Window(2 * bench.plan["window"], _WINDOW_SECONDS)
    yield from _count_objects(bench, window, everything=True)


def rare(bench: Bench) -> Script:
    """For growth in steps too far apart for a short window. Nothing traces or slows the loop."""
    first = yield Window(min(bench.plan["warmup"], bench.plan["iterations"] // 3), _WARM_UP_SECONDS)
    bench.drop_garbage()
    window = Window(bench.plan["iterations"] - first - 1, _LONG_WINDOW_SECONDS)
    yield from _count_objects(bench, window, everything=False)


def lost(bench: Bench) -> Script:
    yield from _warm_up(bench)
    before = lost_objects.scan()
    done = yield Window(bench.plan["window"], _WINDOW_SECONDS)
    bench.drop_garbage()
    bench.report("lost", lost_objects.compare(before, lost_objects.scan(), done))


def native(bench: Bench) -> Script:
    """Each window ends with its leak and the buffers in flight; their difference, with the leak."""
    stacks.require_memray()
    yield from _warm_up(bench)
    with stacks.Recording(bench) as short:
        first = yield Window(max(bench.plan["window"] // 2, 1), _WINDOW_SECONDS / 2)
        bench.drop_garbage()
    with stacks.Recording(bench) as long:
        second = yield Window(3 * first, 4 * _WINDOW_SECONDS)
        bench.drop_garbage()
    bench.report("stacks", stacks.growth(short, first, long, second))


def system(bench: Bench) -> Script:
    yield from _warm_up(bench)
    before = processes.inventory()
    done = yield Window(2 * bench.plan["window"], 2 * _WINDOW_SECONDS)
    bench.drop_garbage()
    bench.report("system", processes.compare(before, processes.inventory(), done))
