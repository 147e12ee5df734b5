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


def without(signal: str, y: Array, samples: Sequence[Sample], holders: Sequence[Holder]) -> Array:
    """A signal's values at these samples, as if no buffer had been enlarged."""
    tuned = [holder.at(samples, "pooled") for holder in holders if holder.is_tuned]
    if not tuned or signal not in ("heap", "outside"):
        return y
    record = np.maximum.accumulate(np.sum(tuned, axis=0))
    soon = record[np.minimum(np.arange(1, len(y)) + _SAMPLES_TO_SHOW, len(y) - 1)]
    is_enlarged = soon > th.ENLARGED * record[:-1]
    strides = np.diff([sample.iteration for sample in samples])
    leaps = np.diff(y) - median(np.diff(y) / np.maximum(strides, 1)) * strides
    if signal == "heap":
        is_region = (th.LEAST_REGION * record[:-1] < leaps) & (leaps < th.MOST_REGION * soon)
        moved = np.append(0, np.cumsum(leaps * (is_enlarged & is_region)))
    else:
        # Pages that are not yet used: each fall adds to them, and each rise takes from them.
        changes = np.where(is_enlarged, leaps, leaps.clip(min=0))
        moved = np.array(
            [*accumulate(changes, lambda so_far, leap: min(so_far + leap, 0), initial=0)]
        )
    steady: Array = y - moved
    return steady
