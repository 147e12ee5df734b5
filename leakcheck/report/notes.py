"""Caveats and remedies that go with a result."""

from collections.abc import Iterator

from leakcheck.analysis.judgement import Judgement
from leakcheck.analysis.model import Budget
from leakcheck.protocol import Message
from leakcheck.result import Result
from leakcheck.settings import Settings
from leakcheck.signals import COUNTS
from leakcheck.units import format_size

_PINNING = 4  # times the leak; the free space of a healthy threaded pipeline creeps by less
_MUCH_GARBAGE = 10e6  # cycles of plain objects come to a few hundred KB between collections


def on_judgement(result: Result, judgement: Judgement, budget: Budget) -> Iterator[str]:
    if judgement.verdict == "leak" and judgement.signal in COUNTS:
        ceiling = budget.ceilings.get(judgement.signal)
        if ceiling and result.signals[judgement.signal]["samples"][-1][1] >= ceiling:
            yield f"stopped before the system's limit on {judgement.signal}"
    elif judgement.verdict == "leak" and judgement.cut_short:
        yield (
            "the run ended while memory still grew, so this may be a buffer that is filling: "
            "if so, set warmup to the iterations that it takes, and allow time for them"
        )
    free = judgement.fits.get("free")
    if judgement.verdict == "leak" and free and free.low > _PINNING * (result.slope or 0) > 0:
        yield (
            f"RSS grows much faster, {format_size(result.rss_slope or 0)} an iteration: the blocks "
            "that are lost pin free space around them, which malloc cannot reuse or give back"
        )
    if judgement.verdict == "fragmentation":
        yield (
            f"RSS grows {format_size(result.rss_slope or 0)} an iteration, all of it free space "
            "inside malloc: nothing is lost, but the machine can still run out. Try "
            "MALLOC_ARENA_MAX=2, MALLOC_MMAP_THRESHOLD_=65536, or tcmalloc or jemalloc"
        )
    if judgement.verdict == "inconclusive":
        yield _how_to_conclude(judgement, budget)
    if (result.collected or 0) >= _MUCH_GARBAGE:
        yield (
            f"each garbage collection frees about {format_size(result.collected or 0)}: the loop "
            "makes reference cycles that hold large buffers. Python collects by the number of "
            "objects, not their size, so these can exhaust memory; gc='off' counts them as a leak"
        )
    if judgement.epoch_slope:
        yield (
            f"memory grows {format_size(judgement.epoch_slope)} an iteration within each epoch and "
            "is freed at its end: a longer epoch needs more in proportion"
        )


def _how_to_conclude(judgement: Judgement, budget: Budget) -> str:
    longer = "iterations" if budget.settings.iterations else "max_seconds"
    if judgement.growth and judgement.growth.high < 0:
        return f"memory was still shrinking, which can hide a leak: set warmup, or raise {longer}"
    advice = f"too much noise to tell: raise {longer} or max_slope"
    if judgement.period is None:
        advice += "; if the input repeats, pass its length as leak.loop(..., steps_per_epoch=N)"
    return advice


def on_coverage(result: Result, epoch_length: int) -> Iterator[str]:
    if result.resolution is not None and epoch_length > (result.iterations or 0):
        yield (
            f"the loop ended within its first epoch of {epoch_length:,}, so what is kept at the "
            "end of an epoch was not covered: use fewer elements, or raise min_iterations"
        )


def on_instruments(
    result: Result, loop: Message, settings: Settings, has_high_water: bool
) -> Iterator[str]:
    if loop.get("blindness") and "heap" in settings.signals:
        yield (
            f"judged by RSS alone, with a wider resolution, because the heap cannot be counted: "
            f"{loop['blindness']}"
        )
    elif loop and not loop["counts_objects"] and result.verdict == "leak":
        yield "the size of small Python objects is estimated; PYTHONMALLOC=malloc makes it exact"
    if not has_high_water and (result.blocks or result.max_peak is not None):
        yield (
            "the kernel keeps no high-water mark here, so peaks are polled every millisecond, "
            "and a shorter spike can be missed"
        )
