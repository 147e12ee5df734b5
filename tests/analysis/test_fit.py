import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakcheck.analysis.fit import fit_line
from leakcheck.analysis.period import find_period

X = np.arange(20.0) * 100


def test_a_few_wild_samples_move_neither_the_slope_nor_its_margin():
    y = 80 * X
    y[[3, 11]] += 2e7
    fit = fit_line(X, y)
    assert (fit.slope, fit.margin) == (80, 0)


def test_a_step_widens_the_margin():
    assert fit_line(X, 1e6 * (X > 1500)).margin > 100


@pytest.mark.parametrize("memory", [0, 0.6, 0.9, 1])
@pytest.mark.parametrize("count", [7, 20])
def test_the_interval_holds_the_true_slope(memory, count):
    rng, x, held = np.random.default_rng(0), X[:count], 0
    for _ in range(1000):
        noise = rng.normal(0, 1000, 50 + count)
        for index in range(1, len(noise)):
            noise[index] += memory * noise[index - 1]
        fit = fit_line(x, 50 * x + noise[50:])
        held += fit.low <= 50 <= fit.high
    assert held >= (970 if memory < 1 else 960)


@given(st.integers(3, 600), st.integers(0, 600), st.floats(0, 500))
def test_the_period_of_a_sawtooth_is_found_with_its_trough(period, shift, leak):
    at = np.arange(2048.0)
    noise = np.random.default_rng(0).normal(0, 100, len(at))
    found, _ = find_period((at + shift) % period * 16_000 + leak * at + noise)
    assert found == period


def test_the_quietest_phase_is_chosen():
    rng, at = np.random.default_rng(1), np.arange(2000)
    readings = at % 100 * 10_000 + rng.normal(0, 5000, len(at)) * (at % 100 != 37)
    assert find_period(readings) == (100, 37)


@given(st.integers(0, 2**32))
def test_noise_and_wander_have_no_period(seed):
    noise = np.random.default_rng(seed).normal(0, 1000, 2048)
    assert find_period(noise) is None
    assert find_period(np.cumsum(noise)) is None


def test_a_straight_line_has_no_period():
    assert find_period(np.zeros(512)) is None
    assert find_period(np.arange(512.0) * 64) is None
