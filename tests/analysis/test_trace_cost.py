"""What traces cost, against sums that are worked out by hand."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import abreast as command
from support.made_traces import call, marker, trace, write

import abreast
from abreast.workload.traces.blocks import common_prefix, extend
from abreast.workload.traces.expiry import ExpiringCache

SONNET = "claude-sonnet-4-5-20250929"  # 3 in, 0.3 read, 3.75 and 6 written, 15 out
DAY_S = 86_400


def turn(t, thousands, model=SONNET, **cache):
    """A call whose prompt extends every shorter one, with a reply of 1,000 tokens."""
    made = call(t, range(thousands), out=1000, filler=0, model=model, block=1000)
    return made | ({"cache": cache} if cache else {})


@pytest.fixture
def cost(tmp_path):
    def cost(*calls, span_s=None, **options):
        path = write(tmp_path, trace(*calls, block_size=1000, span_s=span_s))
        return abreast.trace_cost(path, **options)

    return cost


def usd(*amounts):
    return [amount.usd if amount.usd is None else float(amount.usd) for amount in amounts]


# The third is 480 s after the first, which the second refreshed. Then 10 minutes, and 2 hours.
PAUSED = [(0, 10), (240, 20), (480, 30), (1080, 40), (8280, 50)]


def test_plain_traces_are_priced_with_each_cache(cost):
    found = cost(*(turn(*each) for each in PAUSED))
    bill = found.total
    # 150k in and 5k out. Five minutes read 30k, and an hour 60k.
    assert usd(bill.no_cache, bill.cache_5m, bill.cache_1h) == [0.525, 0.534, 0.633]
    # 30k and then 40k are written again, at 3.75 in place of 0.3.
    assert usd(bill.misses_within_1h, bill.misses_after_1h) == [0.1035, 0.138]
    assert (bill.as_logged, found.calls_without_cache_counts) == (bill.cache_5m, 5)
    assert (bill.as_logged.usd_per_month, found.logged_days) == (None, [])


def test_logged_counts_are_priced_by_kind_and_carried_to_a_month(cost):
    bill = cost(
        turn(0, 10, read=4000, write_1h=5000),
        turn(600, 20, read=10_000, write_5m=10_000),
        turn(9000, 30, read=4000, write_1h=26_000),
        span_s=10 * DAY_S,
    ).total
    assert {each.kind: (each.tokens, *usd(each.cost)) for each in bill.by_kind} == {
        "input": (1000, 0.003),
        "cached_input": (18_000, 0.0054),
        "cache_write": (10_000, 0.0375),
        "long_cache_write": (31_000, 0.186),
        "output": (3000, 0.045),
    }
    assert (bill.as_logged.usd, bill.as_logged.usd_per_month) == (Decimal("0.2769"), 0.8307)
    assert usd(bill.misses_within_1h, bill.misses_after_1h) == [0, 0.0912]  # 16k at 6 less 0.3
    # Other sessions keep 4k warm for the first and the last call.
    assert usd(bill.cache_5m) == [pytest.approx((8 * 0.3 + 52 * 3.75 + 45) / 1000)]


def test_a_miss_without_a_pause_is_not_blamed_on_one(cost):
    bill = cost(turn(0, 10, write_5m=10_000), turn(10, 20, write_5m=20_000)).total
    assert usd(bill.misses_within_1h, bill.misses_after_1h) == [0, 0]
    assert bill.cache_5m.usd < bill.as_logged.usd


def test_a_long_prompt_is_priced_whole_in_its_tier_and_a_short_one_is_never_cached(cost):
    assert usd(cost(turn(0, 200), turn(1, 201)).total.no_cache) == [0.615 + 1.2285]
    short = cost(turn(0, 1), turn(1, 1)).total
    assert usd(short.cache_5m, short.cache_1h) == [0.036, 0.036]


def test_subagents_count_and_a_cache_is_one_models(cost):
    found = cost(turn(0, 10), marker(1, "a", turn(1, 10, "claude-haiku-4-5")))
    assert {b.model: usd(b.cache_5m)[0] for b in found.models} == {
        SONNET: 0.0525,
        "claude-haiku-4-5": 0.0175,
    }


def test_another_model_pays_for_the_writes_that_the_same_reads_need(cost):
    logged = turn(0, 10, "gpt-5", read=0), turn(9, 20, "gpt-5", read=10_000)
    found = cost(*logged, as_models=[SONNET, "gpt-5"])
    claude, same = found.other_models
    assert usd(found.total.as_logged, same.as_logged, claude.as_logged) == [0.04625, 0.04625, 0.108]


def test_an_unpriced_model_is_named_and_leaves_the_total_unknown(cost):
    calls = turn(0, 10), turn(1, 10, "ours")
    found = cost(*calls, sessions_per_month=100)
    assert (found.unpriced, found.total.as_logged) == (["ours"], found.models[1].as_logged)
    assert (found.total.as_logged.usd, found.priced.as_logged.usd_per_month) == (None, 5.25)
    given_price = cost(*calls, prices={"ours": {"input": 1, "output": 2}})
    assert usd(given_price.total.as_logged) == [0.0645]


def test_a_price_without_a_rate_for_an_hour_leaves_that_unknown(cost):
    prices = {SONNET: {"input": 1, "output": 2, "cache_write": 2}}
    bill = cost(turn(0, 10), prices=prices).total
    assert usd(bill.cache_5m, bill.cache_1h) == [0.022, None]


def test_counts_that_cannot_be_true_are_not_priced_as_logged(cost):
    found = cost(turn(0, 10, read=11_000))
    assert (found.calls_without_cache_counts, *usd(found.total.as_logged)) == (1, 0.0525)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"as_models": ["nobodys"]}, "no price is listed for `nobodys`"),
        ({"prices": {"sonnet": {"input": 1, "output": 1}}}, "neither a model of these traces"),
        ({"prices": {SONNET: {"input": 1}}}, "output"),
        ({"prices": {SONNET: {"input": 1, "output": 1, "cached": 1}}}, "`cached` of"),
        ({"prices": {SONNET: {"input": -1, "output": 1}}}, "`input` of"),
        ({"sessions_per_month": float("nan")}, "does not fit"),
    ],
)
def test_a_mistake_is_named(cost, options, words):
    with pytest.raises(abreast.InputError, match=words):
        cost(turn(0, 10), **options)


@given(st.lists(st.tuples(st.integers(0, 4), st.lists(st.integers(0, 2), max_size=4)), max_size=12))
def test_the_cache_holds_the_longest_prefix_of_any_recent_prompt(steps):
    cache, earlier, now = ExpiringCache(5), [], 0
    for pause, ids in steps:
        now, prompt = now + pause, extend((), ids)
        shared = [common_prefix(prompt, other) for at, other in earlier if now - at <= 5]
        assert cache.add(prompt, now) == max(shared, default=0)
        earlier.append((now, prompt))


def test_the_command_says_what_is_a_bound_and_why_there_is_no_month(tmp_path):
    calls = [*(turn(*each) for each in PAUSED), turn(9000, 50, "ours")]
    path = write(tmp_path, trace(*calls, block_size=1000, span_s=2 * DAY_S))
    shown = " ".join(command("traces", "cost", path).stdout.split())
    assert "6 calls in 1 session cost at least $0.534 with a 5-minute cache" in shown
    assert "take 45% of that" in shown
    assert "No price for ours, with 25% of the input" in shown
    assert "No dollars a month: the logs cover 2 days" in shown
    flags = "--price", "ours=1,2,0.1,1,2", "--sessions-per-month", "10", "--json"
    total = json.loads(command("traces", "cost", path, *flags).stdout)["total"]
    assert total["cache_1h"]["usd_per_month"] == 7.35
