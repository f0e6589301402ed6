import json
from itertools import takewhile
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import HashIdParser

id_lists = st.lists(st.integers(0, 3), max_size=7)


def runs(ids):
    return blocks.extend((), ids)


def flat(some_runs):
    return [block for first, stop in some_runs for block in range(first, stop)]


def shared(one, other):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


@given(id_lists, id_lists, st.integers(0, 8))
def test_runs_behave_as_the_lists_they_stand_for(one, other, count):
    assert flat(runs(one)) == one
    assert blocks.length(runs(one)) == len(one)
    assert blocks.extend(runs(one), other) == runs(one + other)
    assert blocks.head(runs(one), count) == runs(one[:count])
    assert blocks.common_prefix(runs(one), runs(other)) == shared(one, other)
    assert blocks.intersect(runs(one), runs(other)) == bool(set(one) & set(other))


@given(st.lists(id_lists, max_size=20))
def test_a_perfect_cache_serves_the_longest_prefix_seen(prompts):
    cache = blocks.PerfectCache()
    for index, ids in enumerate(prompts):
        longest = max((shared(ids, earlier) for earlier in prompts[:index]), default=0)
        assert cache.add(runs(ids)) == longest


def parse(lists, indent=None):
    parser = HashIdParser()
    for ids in lists:
        parser.add(json.dumps(ids, indent=indent).encode())
    return parser.finish()


@given(st.lists(st.lists(st.sampled_from([1, 12, -7, 2**64 - 1]), max_size=5)), st.booleans())
def test_renumbering_keeps_equal_ids_equal_and_others_apart(lists, pretty):
    pairs = {
        pair
        for ids, parsed in zip(lists, parse(lists, 2 if pretty else None), strict=True)
        for pair in zip(ids, flat(parsed), strict=True)
    }
    assert len(pairs) == len({old for old, _ in pairs}) == len({new for _, new in pairs})


@given(st.lists(st.lists(st.integers(-2, 9), max_size=9), max_size=9), st.sampled_from([3, 4096]))
def test_ids_are_numbered_as_they_first_appear_and_last_ids_after_all_others(lists, most_ranges):
    order = [id_ for ids in lists for id_ in ids[:-1]] + [ids[-1] for ids in lists if ids]
    numbers = list(dict.fromkeys(order))
    with mock.patch("abreast.workload.traces.blocks._MOST_RANGES", most_ranges):
        assert parse(lists) == [runs(map(numbers.index, ids)) for ids in lists]


def test_scattered_ids_and_partial_last_blocks_still_form_few_runs():
    ids = [number * 7919 % 1009 for number in range(100)]
    assert max(map(len, parse([[*ids[:size], -size] for size in range(1, 100)]))) == 2
