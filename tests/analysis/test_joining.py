"""The join, on made-up traffic in which each call's request is known."""

import numpy as np
import pytest

from abreast.analysis.joining import NONE, Spans, answers, stand_ins


def spans(*rows):
    """A row is a mark, its start, its first token and its last, and perhaps `ok` and a length."""
    full = [row if len(row) == 6 else (*row, 1, 9) for row in rows]
    return whole(*np.array(full, float).reshape(-1, 6).T)


def whole(mark, *rest):
    return Spans(np.stack([mark, *np.full((2, len(mark)), NONE)]), *rest)


def traffic(seed, marks, *, lanes=32, turns=60, retried=0.0):
    """Return requests, calls in another order, and the row of each request's answer."""
    chance, count = np.random.default_rng(seed), lanes * turns
    way_in, way_back = chance.uniform(0.002, 0.03, count), chance.uniform(0.001, 0.005, count)
    wait, decode = chance.uniform(0.05, 0.5, count), chance.uniform(0, 1, count)
    lengths = (way_in + wait + decode + way_back).reshape(lanes, turns)
    sent = (lengths.cumsum(axis=1) - lengths + chance.uniform(0, 1, (lanes, 1))).ravel()
    mark = {"own": np.arange(count), "shared": chance.integers(0, 8, count), "none": NONE}[marks]
    mark, ones, first = mark + np.zeros(count), np.ones(count), sent + way_in + wait
    requests = whole(mark, sent, first + way_back, first + decode + way_back, ones, ones)
    good = np.stack([mark, sent + way_in, first, first + decode, ones, ones])
    refused = np.stack([mark, sent + way_in / 2, ones * np.nan, ones * np.nan, 0 * ones, ones])
    calls = np.hstack([good, refused[:, chance.random(count) < retried]])
    order = chance.permutation(calls.shape[1])
    return requests, whole(*calls[:, order]), np.argsort(order)[:count]


@pytest.mark.parametrize("retried", [0, 0.3])
@pytest.mark.parametrize(("marks", "least"), [("own", 1), ("shared", 0.99), ("none", 0.95)])
def test_at_32_in_flight_no_request_gets_anothers_call(marks, least, retried):
    for seed in range(3):
        requests, calls, truth = traffic(seed, marks, retried=retried)
        found = answers(requests, calls)
        is_joined = found != NONE
        assert (found[is_joined] == truth[is_joined]).all()
        assert is_joined.mean() >= least
        own = stand_ins(requests, requests.first, calls, found)
        assert sorted(own) == sorted(truth)  # so only the refused calls are left over


@pytest.mark.parametrize(
    ("requests", "calls", "expected"),
    [
        ([(1, 0, 5, 9), (1, 2, 4, 6)], [(1, 3, 3.5, 5), (1, 1, 4.5, 8)], [1, 0]),
        ([(1, 0, 5, 9), (1, 0, 5, 9)], [(1, 1, 4, 8), (1, 2, 4, 8)], [NONE, NONE]),
        ([(1, 0, 5, 9), (1, 0, 5, 9)], [(1, 1, 4, 8)], [NONE, NONE]),
        ([(1, 0, 5, 9), (2, 20, 25, 29)], [(2, 1, 4, 8)], [NONE, NONE]),
        ([(1, 0, 5, 9)], [(1, 1, 2, 2), (1, 3, 4, 8)], [1]),
        ([(1, 0, 9, 9)], [(1, 1, 2, 5), (1, 6, 7, 8, 1, 2)], [0]),
        ([(1, 0, 5, 9)], [(1, 1, 3, 8), (NONE, 2, 4, 8)], [0]),
        ([(1, 0, 5, 9)], [(NONE, 1, 4, 8, 1, 2)], [NONE]),
        ([(1, 0, 5, 9)], [(1, 1, 4, 8, 1, 2)], [0]),
        ([(1, 0, 5, 9)], [(1, 1, 4, 8), (1, 2, 4.5, 10)], [0]),
        ([(1, 0, 5, 9)], [], [NONE]),
    ],
    ids=[
        "one inside the other",
        "twins in step",
        "twins that share a call",
        "another's mark",
        "asked again",
        "a check of the reply",
        "a mark beats none",
        "neither mark nor length",
        "recounted",
        "a hedge that lost",
        "no calls",
    ],
)
def test_only_what_is_certain_is_joined(requests, calls, expected):
    assert answers(spans(*requests), spans(*calls)).tolist() == expected
