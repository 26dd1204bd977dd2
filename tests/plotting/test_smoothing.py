import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.errors import UsageError
from vibe_rl.plotting import smooth_ema, smooth_window


def test_the_window_shrinks_at_the_ends():
    assert smooth_window([1, 2, 6, 10], radius=1).tolist() == [1.5, 3, 6, 8]


@given(st.lists(st.integers(-1000, 1000), max_size=40), st.integers(0, 50))
def test_the_window_equals_its_definition(y, radius):
    expected = [np.mean(y[max(0, i - radius) : i + radius + 1]) for i in range(len(y))]
    np.testing.assert_allclose(smooth_window(y, radius), expected)


@pytest.mark.parametrize("spike", [1e30, np.nan])
def test_a_spike_affects_only_the_windows_that_hold_it(spike):
    assert smooth_window([spike, 1, 2, 3, 4], 1)[2:].tolist() == [2, 3, 3.5]


def test_a_huge_radius_costs_no_more():
    np.testing.assert_allclose(smooth_window(np.arange(500_001), 10**12), 250_000)


def test_ema_has_normalised_weights():
    # A span of 3 halves the weight each row: (4 + 1/2) / (3/2), then (8 + 4/2 + 1/4) / (7/4).
    np.testing.assert_allclose(smooth_ema([1, 4, 8], span=3), [1, 3, 41 / 7])


def test_weights_count_a_value_several_times():
    assert smooth_window([0, 8], 1, weights=[3, 1]).tolist() == [2, 2]
    assert smooth_ema([0, 8], 3, weights=[6, 1]).tolist() == [0, 2]


@pytest.mark.parametrize("smooth", [smooth_window, smooth_ema])
def test_edge_cases(smooth):
    y = np.array([3.0, 1.0])
    assert smooth(y, 0).tolist() == [3, 1]
    assert smooth(y, 0) is not y
    assert smooth([], 5).tolist() == []
    for arguments in ((y, -1), (y, 1.5), ([y], 1)):
        with pytest.raises(UsageError):
            smooth(*arguments)
