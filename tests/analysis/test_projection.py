"""Dollars a month are those of the whole traffic at full length, or are not given."""

import functools
import itertools

import pytest
from msgspec.structs import replace
from support.imagined import growing_traces, imagined_run
from support.league import made_up_league
from support.made_traces import call, trace, write
from support.made_up import arm, delay, fail, made_up_summary, on, setting
from support.tapped import TAP, tapped

import abreast
from abreast.records import Band, Dataset, MonthTotals
from abreast.report.screen import screen
from abreast.report.terminal import lines_of
from abreast.workload.traces.corpus import open_corpus

# A mean session has 30 requests with 297,173 input tokens, of which 18,688 are new, and 240 out.
PRICE = {"input": 20, "cached_input": 3, "output": 5}
USD, UNCACHED_USD = 1.210416, 5.944667
DAY_S = 86_400
WHOLE = {"rounds": 2, "sessions": 6}
SHORT = {"concurrency": [2], "rounds": 4, "requests": 10}

lose_cache = on("proxy", setting(cached_tokens=0))


@pytest.fixture
def run(tmp_path):
    folders = (tmp_path / str(n) for n in itertools.count())

    def run(change=lose_cache, traces=None, *, load=SHORT, model=None, arms=None, **workload):
        (folder := next(folders)).mkdir()
        opening = {name: workload[name] for name in ("scale", "max_context") if name in workload}
        with open_corpus(write(folder, *traces or growing_traces()), **opening) as corpus:
            return imagined_run(
                folder / "run",
                corpus,
                change,
                workload=workload,
                load=load,
                models=[{"name": "m", "price": PRICE} | (model or {})],
                **{"arms": arms} if arms else {},
            )

    return run


def logged(*days):
    spans = itertools.cycle(days)
    return [each | {"span_s": DAY_S * next(spans)} for each in growing_traces()]


def shown(summary):
    return " ".join(" ".join(map(str, lines_of(screen(summary, "run", 100), 100))).split())


def test_a_short_run_gives_the_month_of_the_whole_corpus_in_every_report(run):
    def slower_and_uncached(record):
        delay(record, 1000)
        record.cached_tokens = 0

    summary = run(on("proxy", slower_and_uncached), sessions_per_month=1000)
    direct, proxy = (point.usd_per_month for point in summary.points)
    assert (direct, proxy) == pytest.approx((1000 * USD, 1000 * UNCACHED_USD), rel=1e-6)
    assert summary.comparisons[0].usd_per_month.delta == pytest.approx(proxy - direct, rel=1e-6)
    claim = "Through proxy: +$4,734 a month [4,379, 5,089], and 30.0 s more waiting a session"
    assert claim in shown(summary)
    assert "A month is 1,000 sessions. All their calls are priced as the replayed" in shown(summary)
    assert "direct costs $1,210 a month [" in shown(summary)
    for kind in ("markdown", "html"):
        assert "4,734" in abreast.render(summary, kind).partition("Dollars a month")[2]


def test_without_a_pace_there_is_no_month(run):
    summary = run()
    assert (summary.months, summary.points[0].usd_per_month) == ([], None)
    assert "month" not in shown(summary)


def test_arms_that_billed_alike_may_still_differ_by_misses_that_were_not_seen(run):
    [c] = run(lambda record: None, sessions_per_month=1000).comparisons
    reach = 3 / 40 * (UNCACHED_USD - USD)
    assert c.usd_per_month.delta == 0
    assert (c.usd_per_month.low, c.usd_per_month.high) == pytest.approx(
        (-1000 * reach, 1000 * reach), rel=1e-4
    )
    assert c.per_session.cost_usd.high == pytest.approx(reach, rel=1e-4)


def test_each_trace_counts_at_the_pace_of_its_own_logs(run):
    summary = run(traces=logged(10, 60))
    # Sessions of 20, 28 and 36 turns come three times a month, and the others half a time.
    turns = {n: 3 if n % 8 else 0.5 for n in range(20, 41, 4)}
    tokens = sum(w * (128 * n + 320 * n * (n - 1)) for n, w in turns.items())
    usd = (20 * tokens + 5 * 8 * sum(n * w for n, w in turns.items())) / 1e6
    assert summary.points[1].usd_per_month == pytest.approx(usd, rel=1e-6)
    assert (summary.months[0].sessions, summary.months[0].logged_days) == (10.5, [10, 60])


@pytest.mark.parametrize(
    ("days", "words"),
    [((6.99,), "the logs cover 6.9 days"), ((30, 0), "some traces' logs cover under a day")],
)
def test_short_logs_stand_for_no_month_unless_it_is_stated(run, days, words):
    summary = run(traces=logged(*days))
    assert [point.usd_per_month for point in summary.points] == [None, None]
    assert f"No dollars a month: {words}" in shown(summary)
    assert ("Import the longer logs alone" in shown(summary)) == (len(days) > 1)
    stated = run(traces=logged(*days), sessions_per_month=10)
    assert stated.points[0].usd_per_month == pytest.approx(10 * USD, rel=1e-6)


def test_a_few_traces_from_short_logs_count_once_beside_long_ones(run):
    tried_today = trace(call(0, range(100), out=0, filler=0), id="new", span_s=60)
    summary = run(traces=[*logged(15), tried_today])
    assert summary.points[1].usd_per_month == pytest.approx(12 * UNCACHED_USD + 0.128, rel=1e-4)
    assert "13 sessions, at the pace of up to 15 days of logs (the few" in shown(summary)


@pytest.mark.parametrize("place", ["workload", "model"])
def test_sessions_over_the_context_limit_leave_the_month_and_are_named(run, place):
    limit = {"max_context": 13_000}  # only the session of 20 turns fits
    summary = run(sessions_per_month=600, **limit if place == "workload" else {"model": limit})
    assert summary.points[1].usd_per_month == pytest.approx(100 * (124_160 * 20 + 160 * 5) / 1e6)
    assert "100 sessions, without the 500 that are over the context limit and hold 93%" in shown(
        summary
    )


def test_a_scale_is_undone_for_tiers_and_misses_but_not_for_what_each_request_adds(run):
    def change(record):
        record.cached_tokens = 0 if record.arm == "uncached" else record.cached_tokens
        record.input_tokens += 100 * (record.arm == "padded")

    tier = {"above_input_tokens": 16_000, "input": 40, "cached_input": 6, "output": 10}
    settings = {
        "arms": [arm("direct"), arm("uncached"), arm("padded")],
        "model": {"price": PRICE | {"context_tiers": [tier]}},
        "sessions_per_month": 1000,
    }
    full, scaled = run(change, load=WHOLE, **settings), run(change, scale=16, **settings)
    truths = [1000 * float(point.cost_usd) / 12 for point in full.points]
    assert [point.usd_per_month for point in full.points] == pytest.approx(truths, rel=1e-3)
    assert [point.usd_per_month for point in scaled.points] == pytest.approx(truths, rel=0.01)
    padding = scaled.comparisons[1].usd_per_month.delta
    assert padding == pytest.approx(truths[2] - truths[0], rel=0.25)  # and not 16 times that
    assert "more waiting" not in shown(scaled)


def test_prompts_scaled_under_the_caches_minimum_give_no_month(run):
    def least_1024(record):
        record.cached_tokens *= record.cached_tokens >= 1024

    summary = run(least_1024, scale=16, sessions_per_month=1000)
    assert [point.usd_per_month for point in summary.points] == [None, None]
    assert "scaled too small for the cache" in shown(summary)


def test_distilled_traces_do_not_keep_the_pace_of_their_logs(run):
    small = trace(call(0, [1], block=8), call(2, [1, 2], block=8), block_size=8, span_s=30 * DAY_S)
    assert run(traces=[small], load=WHOLE).months == []
    assert "distilled" in shown(run(traces=[small], load=WHOLE, sessions_per_month=5))


def test_a_made_up_price_or_an_unknown_cost_gives_no_dollars(run):
    made_up = run(sessions_per_month=1000, model={"price_basis": "made-up"})
    assert [point.usd_per_month for point in made_up.points] == [None, None]
    assert "No dollars a month: the price is made up" in shown(made_up)
    for hidden in ("cached_tokens", "input_tokens"):
        summary = run(on("proxy", setting(**{hidden: None})), sessions_per_month=1000)
        assert summary.comparisons[0].usd_per_month.delta is None
        assert "Through proxy: an unknown cost a month" in shown(summary)


def test_shortened_pauses_are_priced_where_they_flatter_the_cache(run):
    paused = growing_traces(pause_s=400)
    capped = run(traces=paused, load=WHOLE, idle_cap_s=1, sessions_per_month=1000)
    assert capped.months[0].hidden_expiry_usd == pytest.approx(1000 * (UNCACHED_USD - USD))
    assert "they add $4,734 a month" in shown(capped)
    assert "flatters" in shown(run(traces=paused, sessions_per_month=1000))  # entered midway
    assert "flatters" not in shown(run(traces=paused, load=WHOLE, sessions_per_month=1000))
    assert "flatters" not in shown(run(idle_cap_s=1, sessions_per_month=1000))


@pytest.fixture
def thousand_sessions(monkeypatch):
    """Give made-up runs a month: $10.04 with their perfect cache, and $20.84 without."""
    months = {"m": MonthTotals(sessions=1000, bands=[Band(4000, 10**7, 84_000, 6 * 10**6, 0)])}
    monkeypatch.setattr("support.made_up.Dataset", functools.partial(Dataset, months=months))


def claims_a_cache(record, call):
    call.cached_tokens = 0


def hides_usage(record, call):
    record.input_tokens = record.cached_tokens = record.output_tokens = None


def asks_twice(record, call):
    times = "first_byte_at", "last_byte_at", "first_token_at", "last_token_at", "ended_at"
    return [call, replace(call, **{name: getattr(call, name) + 1 for name in times})]


@pytest.mark.parametrize(
    ("gateway", "added"), [(claims_a_cache, 10.8), (hides_usage, 0), (asks_twice, 10.04)]
)
def test_the_month_is_what_the_upstream_billed(tmp_path, thousand_sessions, gateway, added):
    summary = made_up_summary(tmp_path, tapped(gateway), tap=TAP)
    assert summary.points[0].usd_per_month == pytest.approx(10.04)
    assert summary.comparisons[0].usd_per_month.delta == pytest.approx(added, abs=1e-6)


@pytest.mark.parametrize(
    ("upstream", "usd"), [({"service_tier": "flex"}, 5.02), ({"cached_tokens": None}, None)]
)
def test_a_tap_changes_no_tier_and_makes_no_bound_a_bill(
    tmp_path, thousand_sessions, upstream, usd
):
    flex = {"input": 1, "cached_input": 0.1, "output": 5}
    price = {name: 2 * rate for name, rate in flex.items()} | {"service_tiers": {"flex": flex}}
    change, models = tapped(upstream=setting(**upstream)), [{"name": "m", "price": price}]
    summary = made_up_summary(tmp_path, change, tap=TAP, models=models)
    assert [point.usd_per_month for point in summary.points] == pytest.approx([usd, usd])


def test_a_league_pools_its_loads_and_gives_a_faulty_gateway_no_saving(tmp_path, thousand_sessions):
    def change(record):
        if record.arm == "scattering" and record.concurrency == 8:
            record.cached_tokens = 0
        if record.arm == "failing" and record.turn == 3:
            fail(record)

    summary = abreast.summarise(made_up_league(tmp_path, {"scattering": 500, "failing": 1}, change))
    scattering, failing = summary.league.standings
    assert scattering.usd_per_month.delta == pytest.approx(5.4)
    assert scattering.wait_s_per_session.delta == pytest.approx(2, rel=0.01)
    assert (failing.usd_per_month.delta, failing.wait_s_per_session.delta) == (None, None)
    assert "Through scattering: +$5.40 a month [" in shown(summary)
    assert "scattering +$5.40 [" in shown(summary)
