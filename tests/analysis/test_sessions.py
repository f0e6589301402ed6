"""A timed run of any length stands for whole sessions, or gives no figure for them."""

import json

import pytest
from support.command import write_recipe
from support.imagined import growing_traces, imagined_run
from support.made_traces import write
from support.made_up import delay, fail, made_up_summary, on, setting
from support.simulated import running_simulator

import abreast
from abreast.workload.traces.corpus import open_corpus

# A mean session has 30 requests with 297,173 input tokens, of which 18,688 are new, and 240 out.
PRICE = {"input": 20, "cached_input": 3, "output": 5}
PROMPT, USD, UNCACHED_USD = 9905.8, 1.210416, 5.944667


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    with open_corpus(write(tmp_path_factory.mktemp("corpus"), *growing_traces())) as opened:
        yield opened


@pytest.fixture
def timed(tmp_path, corpus):
    def run(change=lambda record: None, price=PRICE, **load):
        load = {"concurrency": [8], "duration_s": 80} | load
        load = {name: value for name, value in load.items() if value is not None}
        return imagined_run(
            tmp_path, corpus, change, load=load, models=[{"name": "m", "price": price}]
        )

    return run


@pytest.mark.parametrize("duration_s", [800, 80, 8])
def test_a_delay_that_grows_with_the_prompt_reads_the_same_in_ever_shorter_rounds(
    timed, duration_s
):
    summary = timed(on("proxy", lambda r: delay(r, r.input_tokens / 100)), duration_s=duration_s)
    [comparison], sample = summary.comparisons, summary.points[0].sample
    assert sample.corpus_prompt_tokens.p50 == 9408
    assert comparison.ttft_ms.delta == pytest.approx(94.08, rel=0.1)
    assert sample.corpus_prompt_tokens.mean == pytest.approx(PROMPT, abs=0.1)
    assert sample.prompt_tokens.mean == pytest.approx(PROMPT, rel=0.1)
    assert (sample.traces, sample.corpus_traces) == (6, 6)
    wait_s = comparison.per_session.wait_s
    assert wait_s.low < 2.972 < wait_s.high < 4


@pytest.mark.parametrize("duration_s", [800, 8])
def test_sessions_that_cost_1_21_dollars_read_so_and_a_lost_cache_adds_the_rest(timed, duration_s):
    summary = timed(on("proxy", setting(cached_tokens=0)), duration_s=duration_s)
    for point, usd in zip(summary.points, (USD, UNCACHED_USD), strict=True):
        interval = point.intervals.usd_per_session
        assert point.usd_per_session == interval.value == pytest.approx(usd, rel=1e-5)
        assert 0.9 * usd < interval.low < usd < interval.high < 1.4 * usd
        assert point.usd_per_session_is_estimate
    added = summary.comparisons[0].per_session
    assert added.cost_usd.delta == pytest.approx(UNCACHED_USD - USD, rel=1e-5)
    assert added.wait_s.delta == added.wait_s.high == 0


def test_the_interval_allows_for_cache_misses_that_the_sample_was_too_small_to_show(timed):
    [point, _] = timed(duration_s=8).points
    three_misses = 3 / point.requests * (UNCACHED_USD - USD)
    assert point.intervals.usd_per_session.high == pytest.approx(USD + three_misses, rel=1e-4)


def test_cache_writes_and_short_replies_are_scaled_as_they_are_billed(timed):
    def change(record):
        record.cache_write_tokens = record.input_tokens - record.cached_tokens
        record.output_tokens = 2

    price = PRICE | {"cache_write": 25, "output": 1000, "per_request": 0.01}
    usd = (18_688 * 25 + 278_485.33 * 3 + 60 * 1000) / 1e6 + 0.3
    assert timed(change, price, duration_s=8).points[0].usd_per_session == pytest.approx(usd)


def test_a_session_that_was_not_primed_is_left_out_of_the_cost(timed):
    def change(record):
        if record.lane == 0 and record.phase == "warmup":
            fail(record)
        elif record.lane == 0:
            record.cached_tokens = 0

    [point, _] = timed(change, duration_s=8).points
    assert point.failed_priming > 4
    assert point.usd_per_session == pytest.approx(USD, rel=1e-5)


def test_a_bound_on_cost_adds_nothing_to_a_session(timed):
    added = timed(on("proxy", setting(cached_tokens=None))).comparisons[0].per_session
    assert (added.cost_usd.delta, added.wait_s.delta) == (None, 0)


def test_openings_alone_give_no_figure_per_session(timed):
    summary = timed(start_ratio=[0, 0])
    assert summary.points[0].sample.prompt_tokens.max == 1408
    assert summary.points[0].usd_per_session is summary.comparisons[0].per_session is None


@pytest.mark.parametrize(("sessions", "is_estimate"), [(6, False), (1, True)])
def test_sessions_that_are_played_whole_are_scaled_unless_they_are_all(
    timed, sessions, is_estimate
):
    [point, _] = timed(duration_s=None, sessions=sessions, concurrency=[1], rounds=2).points
    assert point.usd_per_session == pytest.approx(USD, rel=1e-5)
    assert point.usd_per_session_is_estimate == is_estimate


@pytest.mark.parametrize("lose", [lambda record: [], fail], ids=["slower", "failing"])
def test_without_the_corpuss_totals_only_whole_sessions_have_a_cost(tmp_path, lose):
    whole = made_up_summary(tmp_path / "whole", on("proxy", lambda record: delay(record, 50)))
    assert whole.points[0].usd_per_session == 0.01004
    assert whole.points[0].sample.corpus_prompt_tokens is None
    assert whole.comparisons[0].per_session.wait_s.delta == 0.2
    parts = made_up_summary(
        tmp_path / "parts", on("proxy", lambda r: lose(r) if r.turn > 1 else None)
    )
    assert [point.usd_per_session for point in parts.points] == [None, None]


def test_short_rounds_on_workers_measure_whole_sessions_on_a_warm_cache(tmp_path):
    with running_simulator(gateway_delay_ms=0) as url:
        recipe = write_recipe(
            tmp_path,
            {"direct": url, "proxy": f"{url}/cache-breaking/v1"},
            traces=growing_traces(),
            load={"sessions": None, "duration_s": 1.2, "rounds": 4, "concurrency": [3]},
            models=[{"name": "sim-small", "price": PRICE, "max_context": 22_000}],
            workers=2,
        )
        summary = abreast.run(recipe, out=tmp_path / "run").summary
    # The two longest sessions are over the context, and the others cost this.
    usd, uncached_usd = 0.9383, 4.2906
    direct, proxy = summary.points
    assert direct.sample.corpus_traces == 4
    assert direct.sample.prompt_tokens.mean == pytest.approx(8251, rel=0.15)
    assert direct.usd_per_session == pytest.approx(usd, rel=0.03)
    assert proxy.usd_per_session == pytest.approx(uncached_usd, rel=0.03)
    assert "cache_contamination" not in {finding.code for finding in summary.findings}
    assert "round 4 of 4: direct, priming" in (tmp_path / "run/logs/abreast.log").read_text()
    records = map(json.loads, (tmp_path / "run/records.jsonl").read_text().splitlines())
    primed = [r for r in records if r["phase"] == "warmup" and r["stream"] != "probe"]
    priming = abreast.plan(recipe).priming
    assert priming.requests == (len(primed),) * 2
    assert priming.tokens == (sum(r["planned_input_tokens"] + 1 for r in primed),) * 2
