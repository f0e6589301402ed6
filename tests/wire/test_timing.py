"""TPOT is the model's pace or unknown. In all of these, tokens take GAP_MS each."""

import pytest
from support.replies import FORMS, GAP_MS, counted, events_of, record_of_bytes, recorded
from support.scripted import DONE, delta, event, usage

from abreast.wire.readers import READERS

every_api = pytest.mark.parametrize("api", READERS)
WORDS = [" red", " fox", " ran", " far"] * 3


def timed(api, pieces, output, reasoning=None, **ending):
    record = recorded(api, pieces, usage=counted(api, 100, output, reasoning), **ending)
    return record.tpot_ms and round(record.tpot_ms, 1), *record.notes


def of_kind(kind, texts):
    return [(kind, text) for text in texts]


@every_api
def test_one_token_a_chunk_is_timed_by_the_count_however_long_the_first_word(api):
    assert timed(api, [" incomprehensibilities" * 2, *WORDS], 13) == (GAP_MS,)


@every_api
@pytest.mark.parametrize("kind", ["text", "reasoning"])
def test_the_tokens_of_a_fat_first_chunk_took_no_time_after_it(api, kind):
    assert timed(api, of_kind(kind, ["".join(WORDS * 3), *WORDS]), 48) == (GAP_MS,)


@every_api
def test_nor_did_many_events_that_were_released_together_at_the_start(api):
    events = [*map(event, events_of(api, WORDS * 4, usage=counted(api, 100, 48))), DONE]
    assert record_of_bytes(api, [b"".join(events[:30]), *events[30:]]).tpot_ms == GAP_MS


@every_api
def test_evenly_packed_chunks_give_the_pace_of_a_token(api):
    assert timed(api, ["".join(WORDS[:4])] * 5, 20) == (GAP_MS / 4,)


@every_api
@pytest.mark.parametrize("text", ["1234567890", "漢字漢字", "x=y[i]+1;"])
def test_text_of_short_tokens_is_not_taken_for_hidden_reasoning(api, text):
    assert timed(api, [text] * 10, 80) == (GAP_MS / 8,)


@every_api
def test_reasoning_that_is_streamed_in_full_is_timed_with_the_answer(api):
    pieces = [*of_kind("reasoning", WORDS * 2), *WORDS]
    assert timed(api, pieces, 36) == timed(api, pieces, 36, 24) == (GAP_MS,)


@every_api
def test_hidden_reasoning_is_left_out_if_it_is_counted(api):
    assert timed(api, WORDS, 112, 100) == (GAP_MS, "hidden_reasoning")
    assert timed(api, WORDS, 40) == timed(api, WORDS, 40, 0) == (None, "uncounted_reasoning")
    assert timed(api, WORDS, 112, 10) == (None, "uncounted_reasoning")


@every_api
@pytest.mark.parametrize(
    ("kind", "model", "reasoning"),
    [("summary", "claude-x", 50), ("reasoning", "anthropic/Claude-x", 50), ("reasoning", "m", 500)],
)
def test_a_summary_starts_the_clock_and_only_the_answer_has_a_pace(api, kind, model, reasoning):
    pieces = [*of_kind(kind, ["".join(WORDS)] * 4), *WORDS]
    output = reasoning + len(WORDS)
    assert timed(api, pieces, output, reasoning, model=model) == (GAP_MS, "hidden_reasoning")
    assert timed(api, pieces, output, model=model) == (None, "uncounted_reasoning")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_what_is_called_a_summary_is_one_for_any_model(api):
    pieces = [*of_kind("summary", ["".join(WORDS)] * 4), *WORDS]
    assert timed(api, pieces, 60) == (None, "uncounted_reasoning")


@pytest.mark.parametrize(("billed", "notes"), [(58, ()), (400, ("uncounted_reasoning",))])
def test_the_tags_around_a_tool_call_are_no_reasoning(billed, notes):
    call = [delta(tool_calls=[{"function": {"arguments": part}}]) for part in ('{"a":', "1}")]
    last = usage(**counted("chat", 100, billed)), delta("tool_calls"), DONE
    record = record_of_bytes("chat", [*call, *last])
    assert (record.tpot_ms, record.notes) == (None, notes)


def test_thinking_as_a_list_of_parts_is_the_first_token():
    thought = delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": " hm"}]}])
    answer = delta(content=[{"type": "text", "text": " so"}])
    last = usage(**counted("chat", 100, 30)), delta("stop"), DONE
    record = record_of_bytes("chat", [*[thought] * 20, *[answer] * 10, *last])
    assert (record.ttft_ms, record.first_answer_ms) == (GAP_MS, 21 * GAP_MS)
    assert (record.tpot_ms, record.notes) == (GAP_MS, ())


@pytest.mark.parametrize(("api", "streamed"), FORMS)
@pytest.mark.parametrize("reasoning", [None, 40])
def test_a_limit_that_hidden_reasoning_used_up_is_noted(api, streamed, reasoning):
    def is_noted(pieces):
        counts = counted(api, 100, 40, reasoning)
        record = recorded(api, pieces, streamed=streamed, reason="max_tokens", usage=counts)
        return "limit_spent_on_reasoning" in record.notes

    assert (is_noted([]), is_noted(["So"])) == (True, False)
