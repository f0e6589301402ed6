import numpy as np
import pytest
from scipy import stats
from scipy.special import stdtrit
from support.drift import simulate_intervals

from abreast.analysis.statistics import difference, distribution
from abreast.analysis.student import critical_t


@pytest.mark.parametrize("rounds", [4, 8])
def test_the_interval_covers_the_truth_despite_drift_and_correlated_turns(rounds):
    coverage, power = simulate_intervals(rounds)
    assert 0.93 <= coverage <= 0.98
    assert rounds < 8 or power >= 0.80


def test_with_few_rounds_the_interval_holds_students_over_the_rounds_medians():
    deltas = np.array([1.0, 2, 5, 3, 4, 5, 2, 3, 4])
    found = difference(deltas, np.repeat([0.0, 1, 2], 3))
    expected = stats.ttest_1samp([2, 4, 3], 0).confidence_interval()
    assert (found.delta, found.pairs) == (3, 9)
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high))
    assert found.mean_delta == pytest.approx(29 / 9)


def test_the_interval_always_holds_the_figure_that_it_stands_beside():
    rounds = np.array([0.0] * 100 + list(range(1, 30)))
    found = difference(np.where(rounds == 0, 50.0, 1.0), rounds)
    assert found.low < found.delta == found.high == 50


def test_one_round_gives_no_interval_and_no_pairs_give_nothing():
    alone = difference(np.array([1.0, 2, np.nan]), np.array([0.0, 0, 1]))
    assert (alone.delta, alone.low, alone.high, alone.pairs) == (1.5, None, None, 2)
    assert difference(np.array([np.nan]), np.array([0.0])).delta is None


@pytest.mark.parametrize(
    ("size", "expected"),
    [(0, (None,) * 3), (9, (4, None, None)), (10, (4.5, 8.1, None)), (100, (49.5, 89.1, 98.01))],
)
def test_percentiles_interpolate_and_are_withheld_on_small_samples(size, expected):
    found = distribution(np.arange(size, dtype=float))
    assert (found.p50, found.p90, found.p99) == expected


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.999])
def test_the_critical_value_is_scipys(confidence):
    for freedom in (*range(1, 12), 31, 1000, 99_999):
        wanted = stdtrit(freedom, (1 + confidence) / 2)
        assert critical_t(freedom, confidence) == pytest.approx(wanted, rel=1e-9)
