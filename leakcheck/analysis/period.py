"""Finding the period of an input that repeats without saying so."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leakcheck.analysis import thresholds as th
from leakcheck.analysis.fit import Array

_ROUNDING = 1e-9  # of the variance, is what the transform's arithmetic leaves


class Sawtooth(NamedTuple):
    period: int
    height: float  # of its jump; negative if memory falls there
    jumps_between: tuple[int, int]  # the earliest and latest iteration for one of them


def find_sawtooth(x: NDArray[np.int64], y: Array) -> Sawtooth | None:
    """The straight tooth on which a few samples from many cycles all lie, if there is one.

    Each is then above the lowest by as much as it is further from the jump.
    """
    longest = min(int(np.ptp(x)) // th.FEWEST_CYCLES, th.LONGEST_PERIOD)
    periods = np.arange(th.SHORTEST_TOOTH, longest + 1)
    lowest, heights = int(x[y.argmin()]), y - y.min()
    if not (len(periods) and heights.any()):
        return None
    for direction in (1, -1):  # it fills slowly, or it drains slowly
        distances = ((x - lowest) * direction % periods[:, None]).astype(float)
        products, squares = (distances * heights).sum(axis=1), (distances**2).sum(axis=1)
        explained = products**2 / squares.clip(min=1)
        best = int(explained.argmax())
        if heights @ heights - explained[best] <= th.OFF_THE_TOOTH * len(y) * heights.var():
            period = int(periods[best])
            gap = period - int(distances[best].max())
            earliest = lowest + 1 - (gap if direction > 0 else 0)
            height = -direction * period * float(products[best] / squares[best])
            return Sawtooth(period, height, (earliest, earliest + gap - 1))
    return None


def find_period(readings: Array) -> tuple[int, int] | None:
    """The period of readings taken every iteration, and the index of its quietest phase."""
    longest = len(readings) // th.FEWEST_CYCLES
    if longest < 3:
        return None
    mismatch = _mismatch_by_lag(readings, longest + 1)
    if mismatch.mean() <= _ROUNDING * readings.var():
        return None  # a straight line
    # A smooth series matches itself at any short lag, so look only beyond the first hump.
    hump = np.maximum.accumulate(mismatch)
    dips = mismatch < th.LEFT_UNEXPLAINED * np.minimum(hump, mismatch.mean())
    dips[1:-1] &= (mismatch[1:-1] <= mismatch[:-2]) & (mismatch[1:-1] <= mismatch[2:])
    dips[-1] = False
    lags = np.flatnonzero(dips)
    if not len(lags):
        return None
    # Multiples of the period match about as well as it does; take the shortest.
    as_good = 2 * mismatch[lags].min() + 1e-6 * mismatch.mean()
    period = int(lags[mismatch[lags] <= as_good][0])
    cycles = readings[: len(readings) // period * period].reshape(-1, period)
    # A leak raises every phase alike. One that moves otherwise is noisy, or creeps along a slope.
    rises = np.diff(cycles, axis=0)
    unrest = np.sqrt(((rises - np.median(rises, axis=1, keepdims=True)) ** 2).mean(axis=0))
    quiet = np.flatnonzero(unrest <= 2 * unrest.min() + 1e-6 * np.sqrt(mismatch.mean()))
    return period, int(quiet[cycles[:, quiet].mean(axis=0).argmin()])


def _mismatch_by_lag(readings: Array, lags: int) -> Array:
    """For each lag, the variance of the differences at that lag. Steady growth cancels out."""
    y = readings - readings.mean()
    count = len(y)
    lag = np.arange(lags + 1)
    spectrum = np.fft.rfft(y, 2 * count)
    products = np.fft.irfft(spectrum * spectrum.conj())[: lags + 1]
    squares, sums = np.cumsum(np.append(0, y * y)), np.cumsum(np.append(0, y))
    pairs = count - lag
    mean_square = (squares[pairs] + squares[-1] - squares[lag] - 2 * products) / pairs
    mean = (sums[-1] - sums[lag] - sums[pairs]) / pairs
    variance: Array = np.maximum(mean_square - mean**2, 0)
    return variance
