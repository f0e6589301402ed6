"""Counts that depart from their API are put right, and counts that are false give no cost."""

import csv
from decimal import Decimal

import numpy as np
import pytest
from support.made_up import arm, made_up_summary, on, setting

import abreast
from abreast.analysis.table import COLUMNS, Requests
from abreast.analysis.usage import miscounted

ONE_ROUND = {"rounds": 1, "sessions": 100}


def summarised(folder, change, api="chat"):
    """Return the summary of a run whose `proxy` is changed, and the codes of its findings."""
    arms = [arm("direct", api=api), arm("proxy", api=api)]
    summary = made_up_summary(folder, on("proxy", change), arms=arms, load=ONE_ROUND)
    return summary, {finding.code for finding in summary.findings}


def usage_of(point):
    return point.input_tokens, point.cache_read_share, point.cost_usd, point.cost_is_upper_bound


def leaves_reads_out(record):
    record.input_tokens -= record.cached_tokens


def counts_reads_twice(record):
    record.input_tokens += record.cached_tokens


def omits_zero(record):
    record.cached_tokens = record.cached_tokens or None


@pytest.mark.parametrize(
    ("change", "api", "codes"),
    [
        (leaves_reads_out, "chat", {"usage_recounted"}),
        (leaves_reads_out, "responses", {"usage_recounted"}),
        (counts_reads_twice, "messages", {"usage_recounted"}),
        (omits_zero, "chat", set()),
    ],
)
def test_another_way_to_count_the_cache_gives_the_same_figures(tmp_path, change, api, codes):
    summary, found = summarised(tmp_path, change, api)
    direct, proxy = summary.points
    assert (usage_of(proxy), found) == (usage_of(direct), codes)
    rows = csv.DictReader("".join(abreast.export_records_csv(tmp_path)).splitlines())
    assert sum(Decimal(row["cost_usd"]) for row in rows) == 2 * direct.cost_usd
    assert (proxy.cache_read_share, summary.comparisons[0].cost_usd.delta) == (0.6, 0)


@pytest.mark.parametrize("is_twice", [False, True])
@pytest.mark.parametrize("tokens_per_word", [1, 1.25, 1.7, 2])
def test_counting_twice_is_told_from_a_finer_tokenizer(tmp_path, tokens_per_word, is_twice):
    def finer(record):
        record.cached_tokens = round(record.cached_tokens * tokens_per_word)
        record.input_tokens = round(record.input_tokens * tokens_per_word)
        record.input_tokens += is_twice * record.cached_tokens

    summary, found = summarised(tmp_path, finer, "messages")
    assert summary.points[1].input_tokens == tokens_per_word * summary.points[0].input_tokens
    assert ("usage_recounted" in found) == is_twice


@pytest.mark.parametrize(("own", "tokens_per_word"), [(True, 1), (False, 1.5), (False, 2)])
def test_a_cached_system_prompt_is_not_taken_for_counting_twice(tmp_path, own, tokens_per_word):
    def change(record):  # it is the route's own, or else all of ours that the route caches
        record.input_tokens = round(record.input_tokens * tokens_per_word) + 1100 * own
        record.cached_tokens = 1100 if own or record.turn else 0

    assert "usage_recounted" not in summarised(tmp_path, change, "messages")[1]


def test_reads_above_an_input_that_fits_the_plan_give_no_share(tmp_path):
    summary, found = summarised(tmp_path, setting(cached_tokens=5130))
    assert usage_of(summary.points[1])[1:3] == (None, None)
    assert found == {"usage_inconsistent"}


def test_reads_that_are_never_reported_are_unknown_and_the_flags_are_named(tmp_path):
    summary, _ = summarised(tmp_path, setting(cached_tokens=None))
    [finding] = summary.findings
    assert (summary.points[1].cache_read_share, finding.code) == (None, "usage_missing")
    assert "--enable-prompt-tokens-details" in finding.next_step


def test_a_route_that_writes_its_zeros_does_not_mean_zero_by_silence(tmp_path):
    def forgets(record):
        record.cached_tokens = None if record.turn == 3 else record.cached_tokens

    assert summarised(tmp_path, forgets)[0].points[1].cache_read_share is None


def test_a_server_that_cuts_prompts_has_no_cost_to_compare(tmp_path):
    def cuts(record):
        record.input_tokens = min(record.input_tokens, 2048)
        record.cached_tokens = min(record.cached_tokens, 2000)

    summary, found = summarised(tmp_path, cuts)
    (direct, proxy), [comparison] = summary.points, summary.comparisons
    assert (found, proxy.cache_read_share) == ({"usage_ignores_prompt"}, None)
    assert direct.cost_usd > 0
    assert {proxy.cost_usd, proxy.usd_per_million_tokens, proxy.usd_per_session} == {None}
    assert comparison.cost_usd.delta is None
    rows = csv.DictReader("".join(abreast.export_records_csv(tmp_path)).splitlines())
    assert {row["arm"] for row in rows if row["cost_usd"]} == {"direct"}


def requests(**given):
    count = len(given["input_tokens"])
    columns = {name: np.full(count, np.nan) for name in COLUMNS}
    known = {"ok": 1, "round": 0, "turn": 0, "ttft_ms": 1, "play": range(count)} | given
    for name, values in known.items():
        columns[name][:] = values
    return Requests(columns, np.arange(count))


SIZES = np.array([200, 260, 330, 400, 520, 800])


@pytest.mark.parametrize("size_from", ["the plan", "the body", "the baseline"])
@pytest.mark.parametrize(
    ("counts", "wrong"),
    [
        (SIZES, 0),
        (SIZES * 1.4 + 3000, 0),  # another tokenizer, and a system prompt of the route's own
        (np.full(6, 5000), 6),
        (np.minimum(SIZES, 330), 4),
        (np.arange(6) + 1, 4),
    ],
)
def test_counts_are_held_against_whatever_tells_a_prompts_size(size_from, counts, wrong):
    sizes = {"the plan": {"planned_input_tokens": SIZES}, "the body": {"request_bytes": 4 * SIZES}}
    found = miscounted(
        requests(input_tokens=counts, **sizes.get(size_from, {})), requests(input_tokens=SIZES)
    )
    assert len(found[0]) >= wrong > 0 if found else not wrong


def test_an_outside_engines_text_may_count_far_under_its_plan():
    coarse = requests(input_tokens=0.3 * SIZES, planned_input_tokens=SIZES)
    assert miscounted(coarse, coarse)
    assert miscounted(coarse, coarse, own_words=False) is None


def test_honest_counts_of_mixed_questions_are_never_doubted():
    rng = np.random.default_rng(0)
    for count in [3, 12, 60, 500] * 50:
        body = 250 + rng.lognormal(5.5, 0.8, count).round()
        tokens = 30 + ((body - 150) / rng.uniform(2, 6, count)).round()
        asked = requests(input_tokens=tokens, request_bytes=body)
        assert miscounted(asked, asked) is None


@pytest.mark.parametrize(
    ("tokens", "body"),
    [
        ([150, 150, 150, 150, 90], [900, 901, 1300, 1301, 600]),  # each is asked twice
        ([150, 150, 150, 90, 110, 200, 260], [900, 1000, 1300, 600, 700, 1200, 1500]),
    ],
)
def test_a_few_questions_may_count_alike_by_chance(tokens, body):
    asked = requests(input_tokens=tokens, request_bytes=body)
    assert miscounted(asked, asked) is None


def test_an_arm_that_often_leaves_reasoning_uncounted_has_no_tpot(tmp_path):
    def reasons(record):
        if record.turn == 0:
            record.notes, record.tpot_ms = ("uncounted_reasoning",), None
        if record.turn == 1:
            record.notes = ("limit_spent_on_reasoning",)

    summary, found = summarised(tmp_path, reasons)
    assert [point.tpot_ms.p50 for point in summary.points] == [10, None]
    assert found == {"uncounted_reasoning", "limit_spent_on_reasoning"}
