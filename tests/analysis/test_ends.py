"""A signal at the ends of a few epochs."""

import numpy as np
import pytest

from leakcheck.analysis.ends import EndsTrend
from leakcheck.analysis.trend import Trend

# The heap of a healthy DataLoader. PyTorch sweeps a cache of its own in about every third epoch.
ENDS = np.array([119, 419, 719, 1019, 1319], float)
HEAP = np.array([-2943, -2924, -2958, -2939, -2919], float) * 1000
LIMIT = 146


@pytest.mark.parametrize(("leak", "is_level"), [(0, True), (LIMIT, False)])
def test_teeth_that_beat_with_the_epoch_are_level_unless_they_rise(leak, is_level):
    heap = HEAP + leak * ENDS
    assert EndsTrend(ENDS, heap, Trend(ENDS, heap, LIMIT)).is_level == is_level
