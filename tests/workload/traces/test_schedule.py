"""Who plays what, and in which order."""

import itertools

import pytest

from abreast.recipe.model import Load
from abreast.workload.schedule import Schedule, counterbalanced


def dealt(schedule, lanes, round_, most=100):
    hands = (itertools.islice(schedule.draws(lanes, round_, lane), most) for lane in range(lanes))
    return sorted(itertools.chain(*hands))


def traces(schedule, *arguments):
    return [draw.trace for draw in dealt(schedule, *arguments)]


def test_traces_are_drawn_without_replacement_across_rounds_until_they_run_out():
    schedule = Schedule(Load(sessions=5, rounds=4), 42, 10)
    drawn = [trace for round_ in range(4) for trace in traces(schedule, 3, round_)]
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))


def test_every_rung_plays_the_same_sessions_and_another_seed_others():
    load = Load(sessions=8)
    assert traces(Schedule(load, 1, 50), 1, 2) == traces(Schedule(load, 1, 50), 4, 2)
    assert traces(Schedule(load, 1, 50), 1, 2) != traces(Schedule(load, 2, 50), 1, 2)


def test_a_timed_round_recycles_and_starts_in_its_own_part_of_the_corpus():
    schedule = Schedule(Load(duration_s=10, rounds=3), 42, 12)
    assert sorted(traces(schedule, 4, 0, 6)) == sorted([*range(12)] * 2)
    assert [draw.number for draw in dealt(schedule, 4, 0, 6)] == list(range(24))
    assert len({trace for round_ in range(3) for trace in traces(schedule, 4, round_, 1)}) == 12


def test_only_a_lanes_first_session_starts_midway():
    draws = dealt(Schedule(Load(sessions=40, start_ratio=(0.25, 0.75)), 42, 5), 20, 0)
    ratios = [draw.start_ratio for draw in draws]
    assert 0.25 <= min(ratios[:20]) < 0.35 and 0.65 < max(ratios[:20]) <= 0.75
    assert ratios[20:] == [0] * 20


@pytest.mark.parametrize(
    ("load", "most_s"), [(Load(sessions=64), 1), (Load(duration_s=8, rounds=4), 0.2)]
)
def test_lanes_start_spread_out(load, most_s):
    schedule = Schedule(load, 42, 5)
    starts = {schedule.stagger_s(64, 0, lane) for lane in range(64)}
    assert len(starts) == 64
    assert most_s * 0.8 < max(starts) < most_s
    assert schedule.stagger_s(1, 0, 0) == 0


@pytest.mark.parametrize(
    ("arms", "orders"),
    [("A", "A A"), ("AB", "AB BA AB BA"), ("ABC", "ABC CBA BCA ACB CAB BAC ABC")],
)
def test_rounds_are_counterbalanced(arms, orders):
    orders = orders.split()
    assert ["".join(counterbalanced(arms, n)) for n in range(len(orders))] == orders
