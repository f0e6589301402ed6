"""A reply that ended badly is a failure on every API, and its tokens are kept for the bill."""

import json

import pytest
from support.replies import FORMS, counted, record_of_bytes, recorded
from support.scripted import DONE, delta, event

every_form = pytest.mark.parametrize(("api", "streamed"), FORMS)
KINDS = {
    "abort": "aborted",
    "insufficient_system_resource": "aborted",
    "pause_turn": "aborted",
    "content_filter": "refused",
    "refusal": "refused",
    "SAFETY": "refused",
    "error": "stream_error",
}


@every_form
def test_a_bad_reason_is_a_failure_with_its_usage(api, streamed):
    for reason, kind in KINDS.items():
        usage = counted(api, 100, 2)
        record = recorded(api, ["So", " far"], streamed=streamed, reason=reason, usage=usage)
        assert record.error == f'{kind}: the finish reason is "{reason}"'
        assert (record.ok, record.e2e_ms, record.tpot_ms) == (False, None, None)
        assert (record.input_tokens, record.output_tokens) == (100, 2)


@every_form
def test_the_limit_is_a_good_reason_under_any_name(api, streamed):
    for reason in ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS"):
        record = recorded(api, ["So"], streamed=streamed, reason=reason)
        assert (record.ok, record.finish_reason) == (True, "length")


@every_form
def test_an_unknown_reason_is_kept_and_fails_only_a_response_called_incomplete(api, streamed):
    record = recorded(api, ["So"], streamed=streamed, reason="dusk")
    assert (record.ok, record.finish_reason) == (api != "responses", "dusk")


@pytest.mark.parametrize(("api", "streamed"), [form for form in FORMS if form[0] != "messages"])
def test_a_refusal_fails_whatever_the_finish_reason(api, streamed):
    record = recorded(api, [("refusal", "No.")] * 9, streamed=streamed)
    assert (record.error_kind, record.finish_reason) == ("refused", "stop")


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"provider_specific_fields": {"native_finish_reason": "abort"}}, "aborted"),
        ({"native_finish_reason": "MALFORMED_FUNCTION_CALL"}, "aborted"),
        ({"native_finish_reason": "completed"}, None),
    ],
)
def test_a_gateways_stop_gives_way_to_a_bad_native_reason(fields, kind):
    last = event({"choices": [{"finish_reason": "stop"} | fields]})
    record = record_of_bytes("chat", [delta(content="So"), last, DONE])
    assert (record.error_kind, record.finish_reason == "stop") == (kind, kind is None)


@every_form
def test_a_reply_that_the_context_cut_is_an_overflow(api, streamed):
    for reason in ("model_context_window_exceeded", "model_length"):
        record = recorded(api, ["So"], streamed=streamed, reason=reason)
        assert (record.error_kind, record.notes) == ("aborted", ("context_overflow",))


@pytest.mark.parametrize(
    ("words", "overflows"),
    [
        ("The decoder prompt (length 900) is longer than the maximum model length of 512.", True),
        ("Input length (900 tokens) exceeds the maximum allowed length (512 tokens).", True),
        ("The input token count (900) exceeds the maximum number of tokens allowed (512).", True),
        ("This model's maximum prompt length is 512 but the request contains 900 tokens.", True),
        ("Please reduce the length of the messages or completion.", True),
        ("Input is too long for requested model.", True),
        ("Your request exceeded model token limit: 512 (requested: 900)", True),
        ("The tool's name exceeds the maximum allowed length.", False),
        ("Too many tokens, please wait before trying again.", False),
    ],
)
def test_each_providers_words_for_an_overflow_are_known(words, overflows):
    passed_on = {"message": "Provider returned error", "metadata": {"raw": words}}
    for body in ({"error": {"message": words}}, [{"error": passed_on}], {"error": passed_on}):
        record = record_of_bytes("chat", [json.dumps(body).encode()], status=400)
        assert ("context_overflow" in record.notes, words in record.error) == (overflows, True)
