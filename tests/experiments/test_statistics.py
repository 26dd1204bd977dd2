import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vibe_rl.experiments.statistics import (
    Estimate,
    interquartile_mean,
    mean,
    probability_of_improvement,
)

SCORES = st.lists(st.integers(-5, 5).map(float), min_size=1, max_size=12)


def test_values_worked_by_hand():
    scores = [100, 1, 2, 3, 4, 5, 6, -41]
    assert (mean(scores).value, interquartile_mean(scores).value) == (10, 3.5)
    # Of the six pairs, 3 beats 1 and ties with 3, and 5 beats 1, 3 and 4.
    assert probability_of_improvement([3, 5], [1, 3, 4]).value == 0.75
    # Each end is the mean of 1 in 27 resamples, which is more than 2.5% of them.
    assert mean([0, 3, 9]) == Estimate(4, 0, 9)
    assert mean([7]) == interquartile_mean([7]) == Estimate(7, None, None)
    assert probability_of_improvement([1], [0, 2]) == Estimate(0.5, None, None)


@given(SCORES, SCORES)
def test_estimates_equal_scipys(ours, theirs):
    assert interquartile_mean(ours).value == pytest.approx(stats.trim_mean(ours, 0.25))
    wins = stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic
    chance = probability_of_improvement(ours, theirs)
    assert chance.value == pytest.approx(wins / len(ours) / len(theirs))
    assert chance.low is None or 0 <= chance.low <= chance.high <= 1
    assert mean(ours) == mean(ours[::-1])


@pytest.mark.parametrize("size", [10, 25])
def test_intervals_agree_with_scipys_up_to_resampling_noise(size):
    rng = np.random.default_rng(size)
    ours, theirs = rng.lognormal(5, 0.6, size), rng.lognormal(4.8, 0.4, size + 3)

    def iqm(x, axis):
        return stats.trim_mean(x, 0.25, axis)

    def chance(x, y, axis):
        return (x[..., :, None] > y[..., None, :]).mean(axis=(-2, -1))

    for estimate, samples, statistic in (
        (mean(ours), [ours], np.mean),
        (interquartile_mean(ours), [ours], iqm),
        (probability_of_improvement(ours, theirs), [ours, theirs], chance),
    ):
        options = {"n_resamples": 40_000, "method": "percentile", "random_state": rng}
        low, high = stats.bootstrap(samples, statistic, **options).confidence_interval
        # The ends of a 90% interval lie about 8% of the width further in.
        assert (estimate.low, estimate.high) == pytest.approx((low, high), abs=0.03 * (high - low))
