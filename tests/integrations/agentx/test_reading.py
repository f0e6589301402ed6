"""From the harness's files to records."""

import gzip

import pytest
from support.harness_exports import chunk, raw_row, row, session, write_export

from abreast import InputError
from abreast.integrations.agentx.export import read_export
from abreast.integrations.agentx.summary import HarnessSummary, read_summary
from abreast.records import RoundKey

USAGE = {
    "prompt_tokens": 900,
    "completion_tokens": 3,
    "prompt_tokens_details": {"cached_tokens": 64},
}
WHOLE = [chunk("a"), chunk("b"), chunk("c"), chunk(finish="length", usage=USAGE), "[DONE]"]


def read(tmp_path, rows, **files):
    return read_export(write_export(tmp_path / "x", rows, **files), RoundKey("m", 2, 3), "arm")


def test_a_row_becomes_a_record_in_which_the_unknown_stays_unknown(tmp_path):
    [record] = read(tmp_path, [row("t::sa:a", 4, osl_mismatch_diff_pct=-50.0)]).records
    assert (record.model, record.arm, record.concurrency, record.round) == ("m", "arm", 2, 3)
    assert (record.session, record.stream, record.turn) == ("t#0", "t::sa:a", 4)
    assert (record.ttft_ms, record.tpot_ms, record.e2e_ms) == pytest.approx((50, 3, 80))
    assert (record.request_id, record.chunks, record.notes) == ("id-t::sa:a-4-0.0", 4, ())
    assert (record.input_tokens, record.output_tokens, record.planned_output_tokens) == (
        1000,
        11,
        22,
    )
    assert {record.cached_tokens, record.served_model, record.cacheable_tokens} == {None}


def test_plays_of_a_trace_are_numbered_by_their_start_whatever_the_order_of_rows(tmp_path):
    rows = [
        row("t", 0, 5, play="later"),
        row("t::sa:a", 0, 6, play="earlier"),
        row("u", 0, 3),
        row("t", 2, 2, play="earlier"),
        row("t", 1, 1, play="earlier", phase="warmup"),
        row("t", 0, 0, play="only-warming", phase="warmup"),
    ]
    assert [(r.session, r.phase, r.sent_s, r.lane) for r in read(tmp_path, rows).records] == [
        ("t#warmup0", "warmup", 0, 0),
        ("t#0", "warmup", 1, 0),
        ("t#0", "measure", 0, 0),
        ("u#0", "measure", 1, 1),
        ("t#1", "measure", 3, 1),
        ("t#0", "measure", 4, 0),
    ]


def test_requests_without_conversations_are_numbered_and_their_overlaps_counted(tmp_path):
    rows = [row(at_s=at_s) for at_s in (0, 0.01, 0.02, 1)]
    for line in rows:
        for key in ("conversation_id", "turn_index", "root_correlation_id", "x_correlation_id"):
            del line["metadata"][key]
    records = read(tmp_path, rows).records
    assert [record.session for record in records] == [f"request#{n}" for n in range(4)]
    assert [record.in_flight for record in records] == [1, 2, 3, 1]


def test_the_servers_usage_wins_and_a_retokenised_count_is_noted(tmp_path):
    counted = row(turn=0, input_sequence_length=800)
    estimated = row(turn=1, at_s=1, usage_prompt_tokens=None, usage_completion_tokens=None)
    records = read(tmp_path, [counted, estimated]).records
    assert [(r.input_tokens, r.notes) for r in records] == [(1000, ()), (1000, ("retokenised",))]


def test_a_burst_has_no_tpot_and_hidden_reasoning_is_not_in_it(tmp_path):
    burst, hidden = row(gaps=(0.01, 0.01)), row(turn=1, at_s=1, usage_reasoning_tokens=7)
    burst, hidden = read(tmp_path, [burst, hidden]).records
    assert (burst.bursts, burst.tpot_ms) == (1, None)
    assert (hidden.tpot_ms, hidden.notes) == (pytest.approx(10), ("hidden_reasoning",))


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ({"code": 429, "type": "-", "message": '{"error": {"message": "wait"}}'}, "http_429: wait"),
        ({"code": 502, "type": "SSEResponseError", "message": "oops"}, "stream_error: oops"),
        ({"code": 499, "type": "RequestCancellationError", "message": "late"}, "cut_off: late"),
        ({"type": "ClientPayloadError", "message": "short"}, "truncated: short"),
        ({"type": "ValueError", "message": "odd"}, "harness_error: odd"),
    ],
)
def test_the_harnesss_errors_get_our_kinds(tmp_path, error, words):
    [record] = read(tmp_path, [row(error=error)]).records
    assert (record.ok, record.error, record.ttft_ms, record.output_tokens) == (
        False,
        words,
        None,
        None,
    )


def test_raw_events_overrule_the_harness_both_ways(tmp_path):
    rejected = {"type": "InvalidInferenceResultError", "message": "no object"}
    rows = [*session(turns=3), row(turn=3, at_s=3, error=rejected), row(turn=4, at_s=4)]
    raw = [
        raw_row(rows[3], WHOLE),
        raw_row(rows[2], [chunk("a"), {"error": {"message": "overloaded"}}, "[DONE]"]),
        raw_row(rows[1], [chunk("a"), chunk("b")]),
        raw_row(rows[0], WHOLE, response_headers={"X-Request-Id": "g", "Content-Encoding": "gzip"}),
    ]
    export = read(tmp_path, rows, raw=raw)
    whole, _, _, mended, _ = export.records
    assert [r.error_kind for r in export.records] == [None, "truncated", "stream_error", None, None]
    assert (whole.response_id, whole.served_model, whole.gateway_request_id) == (
        "reply-1",
        "m",
        "g",
    )
    assert (whole.cached_tokens, whole.raw_usage, whole.planned_output_tokens) == (64, USAGE, 11)
    assert (whole.ttft_ms, whole.tpot_ms) == pytest.approx((50, 10))
    assert (mended.notes, export.replayed) == (("rejected_by_harness",), 4)


def test_an_overflow_that_has_only_a_raw_row_gets_its_record(tmp_path):
    error = {"code": 400, "message": "over the maximum context length"}
    raw = [raw_row(row(turn=1, at_s=1), [], status=400, error=error)]
    export = read(tmp_path, [row()], raw=raw, skipped_context_overflow_count={"avg": 3.0})
    assert [record.notes for record in export.records] == [(), ("context_overflow",)]
    assert export.unrecorded_overflows == 2


def test_the_events_of_another_api_are_not_judged_as_chat(tmp_path):
    raw, config = [raw_row(row(), [{"type": "message_stop"}])], {"endpoint": {"type": "messages"}}
    export = read(tmp_path, [row()], raw=raw, config=config)
    assert (export.records[0].ok, export.replayed) == (True, 0)


def test_compressed_rows_with_windows_line_ends_read_alike(tmp_path):
    plain = read(tmp_path, session())
    path = tmp_path / "x/profile_export.jsonl"
    data = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n")
    path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(data))
    path.unlink()
    assert read_export(path.parent, RoundKey("m", 2, 3), "arm").records == plain.records


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"unit": "ms"', '"unit": "sec"', "time_to_first_token.unit"),
        ('"value": 50.0', '"value": -50.0', "time_to_first_token.value"),
        ('"metrics"', "metrics", "malformed"),
    ],
)
def test_a_damaged_row_is_named_by_its_line(tmp_path, old, new, words):
    path = write_export(tmp_path / "x", session()) / "profile_export.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([lines[0], lines[1].replace(old, new, 1), *lines[2:]]))
    with pytest.raises(InputError, match=rf"profile_export.jsonl:2: .*{words}"):
        read_export(path.parent, RoundKey("m", 1, 0), "arm")


def test_a_null_in_the_summary_is_as_good_as_no_field(tmp_path):
    (tmp_path / "summary.json").write_text('{"run_info": null, "metadata": null}')
    assert read_summary(tmp_path / "summary.json") == HarnessSummary()
