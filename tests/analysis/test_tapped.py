"""What follows from a tap's calls: the hop, its parts, and what only the upstream sees."""

import random

import pytest
from msgspec.structs import replace
from support.made_up import delay, fail, made_up_summary
from support.tapped import TAP, hold, tapped

import abreast
from abreast.report.answer import answers

EXACT = {"abs": 1e-3}


def summary_of(folder, gateway=lambda record, call: None, upstream=lambda r: None, **settings):
    return made_up_summary(folder, tapped(gateway, upstream), tap=TAP, **settings)


def noise(seed=0):
    chance = random.Random(seed)
    return lambda record: delay(record, chance.uniform(0, 2000))


def slow(record, call):
    hold(record, call, 12, 3)


def codes(summary):
    return {(finding.arm, finding.code) for finding in summary.findings}


def answer(summary):
    [(_, words)] = answers(summary)
    return words


def test_the_hop_and_its_parts_are_read_through_noise_and_lead_the_answer(tmp_path):
    summary = summary_of(tmp_path, slow, noise())
    [found] = summary.comparisons
    assert (found.hop_source, found.ttft_ms.low < 0 < found.ttft_ms.high) == ("tap", True)
    parts = found.hop_ttft_ms, found.hop_e2e_ms, found.hop_in_ms, found.hop_back_ms
    for part, ms in zip(parts, (15, 15, 12, 3), strict=True):
        assert [part.pairs, part.low, part.delta, part.high] == pytest.approx([32, *[ms] * 3])
    assert answer(summary).startswith("proxy adds 15.0 ms to the first token in the hop alone")
    assert "With the upstream's noise: " in answer(summary)
    assert summary.findings == []
    report = abreast.render(summary, "html")
    assert "+12.0 [12.0, 12.0]" in report
    assert "What the tap saw" in report


def test_an_overhead_that_can_tell_still_leads(tmp_path):
    words = answer(summary_of(tmp_path, slow))
    assert words.startswith("proxy adds 15.0 ms to the first token (95%")
    assert "The hop alone, by the tap: +15.0 ms" in words


@pytest.mark.parametrize(("step", "expected"), [(30_000, 20), (1000, None)])
def test_growth_with_the_prompt_is_a_slope_and_needs_a_spread_of_sizes(tmp_path, step, expected):
    def sized(record):
        record.planned_input_tokens = record.input_tokens = step * (record.turn + 1)

    def gateway(record, call):
        hold(record, call, 50 + 20 * record.input_tokens / 100_000)

    [found] = summary_of(tmp_path, gateway, sized).comparisons
    growth = found.hop_ms_per_100k_tokens
    assert (growth and [growth.low, growth.delta, growth.high]) == (
        expected and pytest.approx([expected] * 3, **EXACT)
    )


@pytest.mark.parametrize("mark", ["{session}-other", "other-{turn}", "-other", None])
def test_a_call_is_found_by_what_is_left_of_its_mark(tmp_path, mark):
    def gateway(record, call):
        slow(record, call)
        session, turn = call.mark.split("-")
        call.mark = mark and mark.format(session=session, turn=turn)

    summary = summary_of(tmp_path, gateway)
    assert summary.comparisons[0].hop_ttft_ms.delta == pytest.approx(15)
    assert (summary.points[1].tap.joined, summary.findings) == (32, [])


def refused(call):
    unknown = ("first_token_at", "last_token_at", "input_tokens", "cached_tokens", "output_tokens")
    return replace(call, status=429, ok=False, **dict.fromkeys(unknown))


def test_only_the_call_that_answered_is_subtracted(tmp_path):
    def gateway(record, call):
        first = refused(call)
        hold(record, call, 200)
        return [first, call]

    summary = summary_of(tmp_path, gateway)
    [found], [finding], tap = summary.comparisons, summary.findings, summary.points[1].tap
    assert [found.hop_ttft_ms.delta, found.hop_in_ms.delta] == pytest.approx([200, 200])
    assert (tap.calls, tap.retries, tap.added_calls, tap.unseen_cost_usd) == (64, 32, 0, 0)
    assert (finding.code, "32 got 429" in finding.message) == ("gateway_retries", True)


@pytest.mark.parametrize(
    ("code", "differs"),
    [
        ("gateway_retries", {}),
        ("added_calls", {"prompt_chars": 77}),
        ("added_calls", {"prompt_chars": 77, "mark": "-own"}),
    ],
)
def test_calls_that_no_reply_shows_are_priced_beside_the_arms_cost(tmp_path, code, differs):
    def gateway(record, call):
        first = replace(call, **differs)
        hold(record, call, 400)
        return [first, call]

    summary = summary_of(tmp_path, gateway, gates=[{"metric": "cost_ratio.value", "max": 1.1}])
    point, gate = summary.points[1], summary.gates[-1]
    assert (gate.value, gate.passed) == (1, False)
    assert summary.comparisons[0].hop_ttft_ms.delta == pytest.approx(400)
    assert point.tap.unseen_cost_usd == pytest.approx(float(point.cost_usd))
    assert codes(summary) == {("proxy", code)}
    assert "(100% on top of its cost)" in answer(summary)
    assert "+ Without the retries and added calls" in abreast.render(summary, "markdown")


def test_an_extra_call_without_usage_has_an_unknown_cost(tmp_path):
    summary = summary_of(tmp_path, lambda _, call: [replace(refused(call), status=200), call])
    assert summary.points[1].tap.unseen_cost_usd is None
    assert "at an unknown cost" in answer(summary)


@pytest.mark.parametrize(("lost", "is_known"), [(2, True), (3, False)])
def test_above_one_in_twenty_unjoined_the_hop_is_unknown(tmp_path, lost, is_known):
    def gateway(record, call):
        return [] if record.round < lost and (record.stream, record.turn) == ("trace0", 1) else None

    summary = summary_of(tmp_path, gateway, turns=5)
    tap = summary.points[1].tap
    assert (tap.joined, tap.unjoined, tap.self_answered) == (40 - lost, lost, lost)
    assert (summary.comparisons[0].hop_ttft_ms is not None) == is_known
    expected = {"self_answered"} | (set() if is_known else {"hop_unknown"})
    assert {code for _, code in codes(summary)} == expected


def test_an_arm_that_passes_the_tap_by_keeps_the_plain_overhead_and_is_told_so(tmp_path):
    def gateway(record, call):
        slow(record, call)
        record.upstream_ttft_ms = 50.0  # the server's word does not compare with the tap's
        return [replace(call, mark="-health", output_tokens=1)]  # of some other gateway

    summary = summary_of(tmp_path, gateway)
    [found], [finding], tap = summary.comparisons, summary.findings, summary.points[1].tap
    assert (found.hop_source, found.hop_ttft_ms, found.ttft_ms.delta) == (None, None, 15)
    assert (tap.calls, tap.retries, tap.self_answered) == (0, None, None)
    assert finding.gist.startswith("never came through the tap")
    assert "The tap could not time this hop" in answer(summary)


def test_a_stream_made_of_a_whole_reply_has_no_hop_to_the_first_token(tmp_path):
    def gateway(record, call):
        call.streamed, call.first_token_at = False, call.last_token_at
        record.ttft_ms = record.e2e_ms

    summary = summary_of(tmp_path, gateway)
    [found] = summary.comparisons
    assert (found.hop_ttft_ms, found.hop_e2e_ms.pairs) == (None, 32)
    assert ("proxy", "hop_unknown") in codes(summary)


@pytest.mark.parametrize(
    ("field", "value", "code"),
    [
        ("prompt_chars", 300, "prompt_grown"),
        ("prompt_chars", 5, None),
        ("prompt_chars", -300, None),
        ("tap_ms", 8, "tap_saturated"),
        ("tap_ms", 1, None),
    ],
)
def test_a_grown_prompt_and_a_busy_tap_are_named(tmp_path, field, value, code):
    summary = summary_of(tmp_path, lambda _, c: setattr(c, field, getattr(c, field) + value))
    assert codes(summary) == ({("proxy", code)} if code else set())


def test_separators_between_a_long_prompts_messages_are_no_growth(tmp_path):
    def gateway(record, call):
        record.request_bytes, call.prompt_chars = 400_000, call.prompt_chars + 2 * 80

    assert codes(summary_of(tmp_path, gateway)) == set()


def test_a_few_words_that_show_in_short_prompts_are_counted_in_long_ones_too(tmp_path):
    def gateway(record, call):
        record.request_bytes, call.prompt_chars = 400_000 * record.turn, call.prompt_chars + 77

    [finding] = summary_of(tmp_path, gateway).findings
    assert finding.gist == "adds about 77 characters to 100% of prompts"


@pytest.mark.parametrize(
    ("came_s", "ended_s", "left"), [(0, 0.06, 0), (0, 3.05, 4), (2, 3.05, 4)], ids=str
)
def test_a_call_that_outlives_its_client_was_left_running(tmp_path, came_s, ended_s, left):
    def gateway(record, call):
        if (record.stream, record.turn) == ("trace0", 3):
            fail(record, "timeout: no reply")
            record.total_ms = 50.0
            call.ended_at = record.sent_at + ended_s
            call.last_byte_at += came_s
            call.arm = "direct" if came_s else "proxy"  # whose turn it was by then

    summary = summary_of(tmp_path, gateway)
    direct, proxy = (point.tap for point in summary.points)
    assert (proxy.left_running, proxy.retries, proxy.added_calls) == (left, 0, 0)
    assert (direct.calls, direct.added_calls) == (32, 0)
    seconds = [f.figures["ran_on_s"] for f in summary.findings if f.code == "left_running"]
    assert seconds == pytest.approx([3] * bool(left))


def test_warm_up_probes_and_other_paths_count_for_nothing(tmp_path):
    def gateway(record, call):
        if (record.stream, record.turn) == ("trace0", 0):
            record.phase = "warmup"
            return [refused(call), call]
        return [call, replace(call, round=None), replace(call, api=None)]

    tap = summary_of(tmp_path, gateway).points[1].tap
    assert (tap.calls, tap.joined, tap.retries, tap.added_calls) == (28, 28, 0, 0)


def queued(folder, hop_ms, **settings):
    """In a closed loop, the upstream's queue gives back whatever the hop takes."""

    def queue(record):
        record.in_flight = 1 if (record.turn, record.stream) == (0, "trace0") else 16
        delay(record, (500 - hop_ms * (record.arm == "proxy")) * (record.in_flight > 1))

    load = {"concurrency": [16], "rounds": 4, "sessions": 16}
    return summary_of(folder, lambda r, call: hold(r, call, hop_ms), queue, load=load, **settings)


def test_behind_a_queue_a_tapped_hop_is_no_net_effect(tmp_path):
    gates = [{"metric": f"{hop}ttft_ms.delta", "max": 50} for hop in ("hop_", "")]
    summary = queued(tmp_path / "a", 40, gates=gates)
    assert summary.comparisons[0].upstream_saturated
    assert [gate.passed for gate in summary.gates if gate.kind == "recipe"] == [True, False]
    assert answer(summary).startswith("proxy adds 40.0 ms to the first token in the hop alone")
    assert "not the hop's cost" not in answer(summary)
    assert "still inside" not in abreast.render(summary, "html")

    queued(tmp_path / "b", 90)
    same, worse = (abreast.diff(tmp_path / "a", tmp_path / to, regression=True) for to in "ab")
    assert (same.verdict, worse.verdict) == ("pass", "fail")


def test_an_arms_own_queue_shows_although_the_upstreams_gives_it_back(tmp_path):
    def queue(record):
        delay(record, 300 * (record.concurrency > 1 and record.arm == "direct"))

    def gateway(record, call):
        hold(record, call, 300 if record.concurrency > 1 else 5)

    load = {"concurrency": [1, 16], "rounds": 4, "sessions": 16}
    summary = summary_of(tmp_path, gateway, queue, load=load)
    assert summary.comparisons[1].ttft_ms.delta == 0
    assert "grows worse with load: +5 ms at concurrency 1, +300 at 16" in answer(summary)


def test_a_hop_by_the_tap_is_not_compared_with_one_by_the_servers_word(tmp_path):
    summary_of(tmp_path / "a", slow)
    made_up_summary(tmp_path / "b", lambda record: setattr(record, "upstream_ttft_ms", 90.0))
    diff = abreast.diff(tmp_path / "a", tmp_path / "b", regression=True)
    metrics = {figure.metric for figure in diff.figures}
    assert "ttft_ms.delta" in metrics
    assert "hop_ttft_ms.delta" not in metrics
