import numpy as np
import pytest
from support.made_up import arm, delay, fail, made_up_summary
from support.searches import made_up_search, queue_ms, tapped_search
from support.tapped import TAP, hold, tapped

import abreast
from abreast.analysis.bisection import boundary, clear_ends, is_clear_percentile, next_load
from abreast.analysis.summary import Trial
from abreast.records import Lateness
from abreast.report.screen import screen
from abreast.report.terminal import lines_of

NEAR = {"concurrency": [4, 6], "rounds": 2, "duration_s": 4}
ALONE = {"arms": [arm("direct")], "highest": 2}


def searched(holds, lowest=1, highest=64, close=()):
    """`holds` is given a load and its number of looks."""
    looks, load = {}, lowest
    while load:
        looks[load] = looks.get(load, 0) + 1
        trials = [
            Trial(concurrency=n, looks=k, held=holds(n, k), is_clear=n not in close)
            for n, k in looks.items()
        ]
        load = next_load(trials, highest)
    return (*(side and side.concurrency for side in boundary(trials)), looks, clear_ends(trials))


def text_of(summary, folder):
    return " ".join(" ".join(map(str, lines_of(screen(summary, folder, 100), 100))).split())


def test_every_limit_is_found_to_a_tenth_and_looked_at_twice():
    for limit in range(1, 300):
        held, failed, looks, _ = searched(lambda n, _, limit=limit: n <= limit, highest=300)
        assert held <= limit < failed <= held + max(1, held // 10)
        assert {n for n in looks if looks[n] == 2} == {held, failed}
        assert len(looks) <= (10 if limit < 32 else 13)


@pytest.mark.parametrize(
    ("holds", "sides"),
    [
        (lambda n, looks: True, (64, None)),
        (lambda n, looks: False, (None, 1)),
        (lambda n, looks: n <= 12 and (n, looks) != (4, 1), (12, 13)),  # a slow spell
        (lambda n, looks: n <= 5 or (n, looks) == (8, 1), (5, 6)),  # a lucky one
        (lambda n, looks: None if n < 4 else n <= 9, (9, 10)),  # too few requests for a p90
        (lambda n, looks: None if n < 4 else False, (None, 4)),
    ],
)
def test_a_second_look_or_an_unknown_figure_moves_the_search_on(holds, sides):
    assert searched(holds)[:2] == sides


def test_only_a_close_call_at_the_boundary_gets_more_looks_and_widens_the_range():
    _, _, looks, ends = searched(lambda n, _: n <= 9, close={8, 10})
    assert looks == {1: 1, 2: 1, 4: 1, 8: 1, 16: 1, 12: 1, 10: 4, 9: 2}
    assert ends == (9, 11)


def test_no_number_of_requests_makes_a_figure_beside_its_bound_clear():
    times = np.linspace(0, 1000, 10_000)
    clear = [is_clear_percentile(times, 90, bound) for bound in (700, 850, 950, 1100)]
    assert clear == [True, False, False, True]


@pytest.mark.parametrize("harm", [lambda record: delay(record, 500), fail], ids=["slow", "failed"])
def test_a_share_near_the_allowed_tenth_is_a_close_call(tmp_path, harm):
    def change(record):  # to one request in eight at 2 sessions, and to all above
        is_first = record.turn == 0 and record.session[5] == "0"
        if record.concurrency > 2 or (record.concurrency == 2 and is_first):
            harm(record)

    summary = made_up_search(tmp_path, change, arms=[arm("direct")], highest=4)
    assert [(t.looks, t.is_clear) for t in summary.capacity[0].trials] == [(2, True), (4, False)]
    assert "direct carries 1 session at once (1 or more)." in text_of(summary, tmp_path)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search") / "run"
    return folder, tapped_search(folder)


def test_each_route_gets_its_own_number_and_cause_from_its_own_loads(both):
    _, summary = both
    found = [(c.arm, c.concurrency, c.failed_at, c.gave_way, c.confirmed) for c in summary.capacity]
    assert found == [("direct", 16, 17, "upstream", True), ("proxy", 6, 7, "gateway", True)]
    loads = {
        c.arm: [p.concurrency for p in summary.points if p.arm == c.arm] for c in summary.capacity
    }
    assert loads == {"direct": [1, 2, 4, 8, 16, 17, 18, 20, 24, 32], "proxy": [1, 2, 4, 6, 7, 8]}
    assert [c.concurrency for c in summary.comparisons] == [1, 2, 4, 8]
    raised = [(f.arm, f.concurrency) for f in summary.findings if f.code == "gateway_saturated"]
    assert raised == [("proxy", 7), ("proxy", 8)]
    assert all(f.concurrency in loads[f.arm] for f in summary.findings)


def test_gates_that_fail_above_the_capacity_are_the_answer(both):
    folder, summary = both
    assert summary.verdict == "pass"
    assert "<failure" not in (folder / "junit.xml").read_text()
    text = text_of(summary, folder)
    assert "direct 16 116 100 the upstream proxy 6 (4 to 6) 126 100 the gateway" in text
    assert "Gates: ttft_ms.p90 <= 250; error_rate <= 0.1." in text
    assert "At 7, “ttft_ms.p90 <= 250” fails: it is 427." in text
    assert "Sessions at once: direct 16, proxy 6 (4 to 6)." in text
    checked = abreast.verify(folder)
    assert (checked.standing, checked.problems) == ("confirmed", [])
    assert checked.headlines[1].startswith("m: proxy carries 6 sessions at once (4 to 6).")


def test_a_diff_compares_capacities_whichever_loads_were_tried(both, tmp_path):
    made_up_search(tmp_path, lambda r: delay(r, queue_ms(r, 5)), load=NEAR)
    diff = abreast.diff(both[0], tmp_path, regression=True)
    judged = [(f.arm, f.metric, f.first, f.second, f.verdict) for f in diff.figures if f.verdict]
    assert judged == [("direct", "capacity", 16, 5, "fail"), ("proxy", "capacity", 6, 5, "pass")]
    assert (diff.figures[1].low, diff.figures[1].high) == (-1, 1)  # from the two ranges
    assert "A regression, in 1 of 2 figures" in abreast.render(diff, "markdown")
    assert abreast.diff(tmp_path, tmp_path).agreement == "agree"


def test_a_gate_on_a_difference_takes_the_baseline_along_and_leaves_it_the_default(tmp_path):
    summary = made_up_search(
        tmp_path,
        lambda record: delay(record, queue_ms(record, 2) * (record.arm == "proxy")),
        highest=4,
        gates=[{"metric": "ttft_ms.delta", "max": 50}],
    )
    direct, proxy = summary.capacity
    assert (direct.gates, proxy.gates) == (["ttft_ms.p90 <= 250"], ["ttft_ms.delta <= 50"])
    assert (direct.concurrency, direct.failed_at, direct.at_least) == (4, None, True)
    assert (proxy.concurrency, proxy.failed_at, proxy.gave_way) == (2, 3, "route")
    assert "direct at least 4" in text_of(summary, tmp_path)


def slow(**columns):
    def change(record):
        delay(record, 500)
        record.due_s = record.sent_s
        for name, value in columns.items():
            setattr(record, name, value)

    return change


def overflowing(record):
    fail(record, "http_400: too long")
    record.notes = ("context_overflow",)


def sent_late(record):
    record.due_s, record.clock_lag_ms = record.sent_s - 0.3, 0.0


def held_back(record):
    record.throttled_ms, record.in_flight = 300.0, 8


@pytest.mark.parametrize(
    ("overload", "cause", "failed_at"),
    [
        (slow(clock_lag_ms=20.0), "upstream", 2),
        (lambda record: fail(record, "http_503: busy"), "upstream", 2),
        (lambda record: fail(record, "http_429: slow down"), "rate_limit", 2),
        (slow(clock_lag_ms=200.0), "abreast", None),
        (sent_late, "abreast", None),  # every gate of the recipe holds, but not at that load
        (lambda record: fail(record, "connect: Too many open files"), "abreast", None),
        (overflowing, "context", None),
        (held_back, "in_flight_limit", None),
    ],
)
def test_a_limit_that_is_not_the_routes_gives_at_least(tmp_path, overload, cause, failed_at):
    hosted = ALONE | {"arms": [arm("direct", owned=False)], "budget": {"tokens": 10**9}}
    summary = made_up_search(tmp_path, lambda r: r.concurrency > 1 and overload(r), **hosted)
    [found] = summary.capacity
    assert (found.concurrency, found.failed_at, found.gave_way) == (1, failed_at, cause)
    assert (found.at_least, summary.verdict) == (failed_at is None, "pass")


def test_a_late_simulator_or_tap_is_not_the_upstream(tmp_path):
    def late(key):
        return {"simulator": Lateness(replies=8, late=8, late_ms=3200 * (key.concurrency - 1))}

    def upstream(record):
        delay(record, queue_ms(record, 1))

    def busy_tap(record, call):
        call.tap_ms = queue_ms(record, 1)

    [found] = made_up_search(tmp_path / "a", upstream, report=late, **ALONE).capacity
    assert (found.failed_at, found.gave_way) == (None, "simulator")
    stand_in = {"ttft_ms": 250, "stand_in": True}
    [found] = made_up_search(tmp_path / "c", upstream, capacity=stand_in, **ALONE).capacity
    assert (found.failed_at, found.gave_way) == (None, "simulator")
    alone = {"arms": [arm("proxy", url="http://127.0.0.1:{tap.port}/v1")], "highest": 2}
    [found] = made_up_search(tmp_path / "b", tapped(busy_tap, upstream), tap=TAP, **alone).capacity
    assert (found.failed_at, found.gave_way) == (None, "tap")


def test_the_simulator_is_not_searched_beside_a_gateway(tmp_path):
    stand_in = {"ttft_ms": 250, "stand_in": True}
    summary = tapped_search(tmp_path, capacity=stand_in, load=NEAR | {"concurrency": [6, 7]})
    assert [(c.arm, c.concurrency, c.gave_way) for c in summary.capacity] == [
        ("proxy", 6, "gateway")
    ]
    assert [(p.concurrency, p.rounds) for p in summary.points if p.arm == "direct"] == [(6, 2)]
    assert any("Behind a slower model" in note for note in summary.notes)
    assert summary.verdict == "pass"


def test_where_no_load_holds_the_run_fails_and_unknown_is_no_pass(tmp_path):
    summary = made_up_search(tmp_path / "slow", slow(), turns=1, **ALONE)  # too few for a p90
    [found] = summary.capacity
    assert (found.concurrency, found.failed_at, summary.verdict) == (None, 1, "fail")
    assert "direct fails even with one session." in text_of(summary, tmp_path)
    gates = [{"metric": "ttft_ms.p99", "max": 250}]
    summary = made_up_search(tmp_path / "few", lambda record: None, gates=gates, **ALONE)
    [found] = summary.capacity
    assert (found.concurrency, found.failed_at, summary.verdict) == (None, None, "fail")


def test_a_load_whose_sessions_never_overlapped_has_not_held(tmp_path):
    load = {"concurrency": [1, 2], "rounds": 2, "sessions": 2}  # all records are of one lane
    [found] = made_up_search(tmp_path, lambda record: None, load=load, **ALONE).capacity
    assert [trial.held for trial in found.trials] == [True, None]
    assert (found.concurrency, found.at_least) == (1, True)


def test_a_gateway_that_is_merely_slow_is_not_saturated(tmp_path):
    change = tapped(
        gateway=lambda record, call: hold(record, call, 400),
        upstream=lambda record: delay(record, queue_ms(record, 1)),
    )
    arms = [arm("direct", url="http://127.0.0.1:{tap.port}/v1"), arm("proxy")]
    load = {"concurrency": [1, 8], "rounds": 4, "sessions": 8}
    summary = made_up_summary(tmp_path, change, tap=TAP, arms=arms, load=load)
    assert "gateway_saturated" not in {finding.code for finding in summary.findings}
