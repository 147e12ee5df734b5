"""What TensorFlow's pool takes from malloc when AUTOTUNE enlarges a buffer.

A buffer that was full and then runs empty is doubled, and each of our pauses lets it fill. The pool
then takes a new region, which is a leap in the heap. Its pages become resident only as they are
used, which is a fall outside the heap and a slow return. A leak of tensors still shows in `device`.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from leakcheck.analysis import thresholds as th
from leakcheck.analysis.fit import Array, median
from leakcheck.analysis.holders import Holder
from leakcheck.analysis.model import Sample

_SAMPLES_TO_SHOW = 2  # a region is taken as the buffer begins to grow, and it is seen full later


def without_regions(
    series: dict[str, Array], samples: Sequence[Sample], holders: Sequence[Holder]
) -> dict[str, Array]:
    """The signals' values at these samples, as if no buffer had been enlarged."""
    tuned = [holder.at(samples, "pooled") for holder in holders if holder.is_tuned]
    if not (tuned and {"heap", "outside"} <= series.keys()):
        return series
    strides = np.diff([sample.iteration for sample in samples])
    heap, outside = (_leaps(series[name], strides) for name in ("heap", "outside"))
    regions = _regions(heap, np.maximum.accumulate(np.sum(tuned, axis=0)))
    # A region adds to the pages that are not yet used, and each later rise takes from them.
    unused = accumulate(np.maximum(outside, -regions), lambda a, b: min(a + b, 0), initial=0)
    return series | {
        "heap": series["heap"] - np.append(0, np.cumsum(regions)),
        "outside": series["outside"] - np.array(list(unused)),
    }


def _leaps(y: Array, strides: Array) -> Array:
    """What each stride added beyond the usual rate."""
    leaps: Array = np.diff(y) - median(np.diff(y) / np.maximum(strides, 1)) * strides
    return leaps


def _regions(leaps: Array, record: Array) -> Array:
    """The leaps that suit the buffers' record size. Each outgrows the last, unlike a leak's."""
    regions, last = np.zeros(len(leaps)), 0.0
    for at, leap in enumerate(leaps):
        soon = record[min(at + 1 + _SAMPLES_TO_SHOW, len(record) - 1)]
        least = max(th.NEXT_REGION * last, th.LEAST_REGION * record[at])
        if least < leap < th.MOST_REGION * max(soon, last):
            regions[at] = last = leap
    return regions
