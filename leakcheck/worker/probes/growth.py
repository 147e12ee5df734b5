"""The probes for steady growth: each compares the process before and after some iterations."""

import os
import tracemalloc

from leakcheck.worker.probes import holders, lines, lost_objects, processes, stacks
from leakcheck.worker.probes.context import ProbeContext
from leakcheck.worker.probes.references import count_references
from leakcheck.worker.probes.tensorflow_state import TensorFlowState
from leakcheck.worker.probes.windows import Script, Window

_WARM_UP_SECONDS = 3.0
_WINDOW_SECONDS = 1.5
_LONG_WINDOW_SECONDS = 10.0  # over twice the warm-up, so that what doubles does so within it


def _warm_up(context: ProbeContext) -> Script:
    done = yield Window(context.plan["warmup"], _WARM_UP_SECONDS)
    context.report("warmup", done)
    context.drop_garbage()


def nothing() -> Script:
    yield from ()


def python(context: ProbeContext) -> Script:
    yield from _warm_up(context)
    tensorflow = TensorFlowState(context)
    baseline = holders.Baseline(context.places, everything=False)
    references = count_references()
    # In files, where their own objects are not counted.
    traces = [os.path.join(context.folder, name) for name in ("earlier", "later")]
    tracemalloc.start(lines.FRAMES)
    try:
        # What replaces an object from before the tracing looks like growth, but only once.
        first = yield Window(context.plan["window"], _WINDOW_SECONDS)
        context.drop_garbage()
        tracemalloc.take_snapshot().dump(traces[0])
        second = yield Window(first, 2 * _WINDOW_SECONDS)
        context.drop_garbage()
        later = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    later.dump(traces[1])
    del later
    context.report("references", (count_references() - references) / (first + second))
    context.report("objects", baseline.growth(first + second))
    tensorflow.report_changes(first + second)
    earlier, later = map(tracemalloc.Snapshot.load, traces)
    context.report("lines", lines.compare(earlier, later, second, context.places))


def _count_objects(context: ProbeContext, window: Window, everything: bool) -> Script:
    baseline = holders.Baseline(context.places, everything)
    done = yield window
    context.drop_garbage()
    context.report("objects", baseline.growth(done))


def libraries(context: ProbeContext) -> Script:
    """For Python objects that none of the user's names reaches."""
    yield from _warm_up(context)
    window = Window(2 * context.plan["window"], _WINDOW_SECONDS)
    yield from _count_objects(context, window, everything=True)


def rare(context: ProbeContext) -> Script:
    """For growth in steps too far apart for a short window. Nothing traces or slows the loop."""
    first = yield Window(
        min(context.plan["warmup"], context.plan["iterations"] // 3), _WARM_UP_SECONDS
    )
    context.drop_garbage()
    window = Window(context.plan["iterations"] - first - 1, _LONG_WINDOW_SECONDS)
    yield from _count_objects(context, window, everything=False)


def lost(context: ProbeContext) -> Script:
    yield from _warm_up(context)
    before = lost_objects.scan()
    done = yield Window(context.plan["window"], _WINDOW_SECONDS)
    context.drop_garbage()
    context.report("lost", lost_objects.compare(before, lost_objects.scan(), done))


def native(context: ProbeContext) -> Script:
    """Each window ends with its leak and the buffers in flight; their difference, with the leak."""
    stacks.require_memray()
    yield from _warm_up(context)
    with stacks.Recording(context) as short:
        first = yield Window(max(context.plan["window"] // 2, 1), _WINDOW_SECONDS / 2)
        context.drop_garbage()
    with stacks.Recording(context) as long:
        second = yield Window(3 * first, 4 * _WINDOW_SECONDS)
        context.drop_garbage()
    context.report("stacks", stacks.growth(short, first, long, second))


def system(context: ProbeContext) -> Script:
    yield from _warm_up(context)
    before = processes.inventory()
    done = yield Window(2 * context.plan["window"], 2 * _WINDOW_SECONDS)
    context.drop_garbage()
    context.report("system", processes.compare(before, processes.inventory(), done))
