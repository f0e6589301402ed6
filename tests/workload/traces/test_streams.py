"""Which calls form which stream."""

import pytest
from support.made_traces import call, marker, plan, trace


def streams(*requests):
    found = {}
    for turn in plan(trace(*requests)).turns:
        position = turn.outer_index if turn.inner_index is None else turn.inner_index
        found.setdefault(turn.stream, []).append(position)
    return found


def test_calls_that_extend_each_other_are_one_stream():
    assert streams(call(0, [1]), call(2, [1, 2]), call(4, [1, 2, 3])) == {"t": [0, 1, 2]}


def test_interleaved_agents_are_told_apart():
    found = streams(call(0, [1, 2]), call(2, [1, 7]), call(4, [1, 2, 3]), call(6, [1, 7, 8]))
    assert found == {"t": [0, 2], "t::fa:000": [1, 3]}


@pytest.mark.parametrize("second", [call(0.5, [1, 2]), call(2, [1, 2], model="other")])
def test_an_overlapping_call_or_another_model_does_not_extend(second):
    assert streams(call(0, [1]), second) == {"t": [0], "t::aux:000": [1]}


def test_times_within_a_microsecond_are_equal():
    assert streams(call(0, [1], lasts=1.0000005), call(1, [1, 2])) == {"t": [0, 1]}


def test_the_longest_prefix_wins_and_then_the_oldest_chain():
    assert streams(call(0, [1]), call(0.5, [1, 2]), call(3, [1, 2, 3]))["t::fa:000"] == [1, 2]
    assert streams(call(0, [1]), call(0.5, [1]), call(3, [1, 2]))["t"] == [0, 2]


def test_calls_without_ids_stay_on_the_main_stream_in_order():
    found = streams(call(0, [1, 2]), call(2, [1, 3]), call(4, []), call(6, [1, 3, 4]))
    assert found == {"t": [0, 1, 2, 3]}


def test_a_compaction_continues_its_stream():
    assert streams(call(0, [1, 2, 3]), call(2, [1, 9]), call(4, [1, 9, 10])) == {"t": [0, 1, 2]}


@pytest.mark.parametrize(
    ("t", "ids", "continues"),
    [(3000, [1, 9], True), (4000, [1, 9], False), (4000, [1, 2, 9], True)],
)
def test_a_late_fork_that_keeps_under_half_is_another_agent(t, ids, continues):
    assert (streams(call(0, [1, 2, 3, 4]), call(t, ids))["t"] == [0, 1]) == continues


def test_the_deepest_fork_continues_the_stream():
    found = streams(call(0, [1, 2, 3, 4]), call(2, [1, 8]), call(4, [1, 2, 9]))
    assert found == {"t": [0, 2], "t::aux:000": [1]}


def test_a_losing_fork_may_continue_the_winner():
    assert streams(call(0, [1, 2, 3, 4]), call(2, [1, 2, 9]), call(4, [1, 8])) == {"t": [0, 1, 2]}


@pytest.mark.parametrize(
    ("opening", "is_preamble"),
    [(call(0, [9], out=500), True), (call(0, [9, 2]), True), (call(0, [9, 2], out=65), False)],
)
def test_an_unrelated_opening_call_does_not_pose_as_the_main_stream(opening, is_preamble):
    found = streams(opening, call(2, [1, 2]), call(4, [1, 2, 3]))
    assert found["t"] == ([0, 1, 2] if is_preamble else [0])


def test_overlapping_forks_of_one_call_are_a_worker_group():
    firsts = [call(2, [1, 10 + worker]) for worker in range(3)]
    seconds = [call(4, [1, 10 + worker, 20 + worker]) for worker in range(3)]
    found = streams(call(0, [1, 2]), *firsts, *seconds, call(6, [1, 2, 3]))
    assert found == {
        "t": [0, 7],
        "t::wg:000_000": [1, 4],
        "t::wg:000_001": [2, 5],
        "t::wg:000_002": [3, 6],
    }


@pytest.mark.parametrize(("out", "label"), [(10, "aux"), (4000, "fa")])
def test_a_large_single_call_is_a_side_call_only_if_its_reply_is_short(out, label):
    found = streams(call(0, [1]), call(0.5, range(1, 300), out=out))
    assert found == {"t": [0], f"t::{label}:000": [1]}


def test_chains_are_found_inside_a_subagent_too():
    subagent = marker(2, "a", call(0, [5, 6]), call(0.5, [5, 7]), call(2, [5, 6, 8]))
    assert streams(call(0, [1]), subagent) == {"t": [0], "t::sa:a": [0, 2], "t::sa:a:aux:000": [1]}
