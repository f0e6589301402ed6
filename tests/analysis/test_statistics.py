import numpy as np
import pytest
from scipy import stats
from scipy.special import stdtrit
from support.coverage import coverage

from abreast.analysis.statistics import difference, distribution, share_estimate
from abreast.analysis.student import critical_t


@pytest.mark.parametrize("noise", ["skewed", "two humps"])
def test_the_interval_holds_the_median_of_lopsided_noise_in_many_short_rounds(noise):
    found = coverage(noise, "none", 30, pairs=(5, 5), trials=400, names=["median"])
    assert 0.93 <= found["median"] <= 0.98


def test_every_interval_holds_its_figure_in_uneven_rounds_that_drift():
    found = coverage("heavy tails", "by round", 8, trials=300)
    assert all(0.92 <= share <= 0.99 for share in found.values()), found


def kept_by_the_sign_test(deltas, rounds, candidate):
    """The definition, word for word. Ties count on the side that keeps the candidate."""
    sizes = np.bincount(rounds)
    freedom = max(1, round(sizes.sum() ** 2 / (sizes**2).sum()) - 1)

    def is_too_low(above):
        scores = np.bincount(rounds, np.where(above, 1, -1))
        scatter = (scores - sizes * scores.sum() / sizes.sum()).std(ddof=1)
        return scores.sum() > stdtrit(freedom, 0.975) * scatter * np.sqrt(len(sizes)) + 1e-9

    return not (is_too_low(deltas > candidate) or is_too_low(deltas < candidate))


@pytest.mark.parametrize("seed", range(20))
def test_the_interval_is_the_range_of_the_medians_that_a_sign_test_keeps(seed):
    random = np.random.default_rng(seed)
    rounds = np.repeat(np.arange(9), random.integers(1, 12, 9))
    deltas = random.lognormal(2, 1, len(rounds)).round()
    kept = [value for value in deltas if kept_by_the_sign_test(deltas, rounds, value)]
    found = difference(deltas, rounds.astype(float))
    assert (found.low, found.high) == (min(kept), max(kept))


def test_a_drift_that_lasts_over_many_rounds_widens_the_interval():
    rounds, levels = np.repeat(np.arange(24.0), 5), np.repeat(np.arange(24.0), 5)
    shuffled = np.repeat(np.arange(24.0) * 13 % 24, 5)
    lasting, passing = difference(levels, rounds), difference(shuffled, rounds)
    assert lasting.high - lasting.low > 1.5 * (passing.high - passing.low)
    assert lasting.mean_high - lasting.mean_low > 1.5 * (passing.mean_high - passing.mean_low)


def test_no_failures_seen_do_not_rule_out_rare_ones():
    found = share_estimate(np.zeros(100), np.repeat(np.arange(10.0), 10))
    assert (found.delta, found.high) == (0, pytest.approx(0.02, abs=0.001))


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
