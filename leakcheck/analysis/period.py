"""Finding the period of an input that repeats without saying so."""

import numpy as np

from leakcheck.analysis import thresholds as th
from leakcheck.analysis.fit import Array

_ROUNDING = 1e-9  # of the variance, is what the transform's arithmetic leaves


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
    unrest = np.diff(cycles, axis=0).std(axis=0)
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
