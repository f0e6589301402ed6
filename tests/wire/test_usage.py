"""Token counts are found wherever a server puts them, on every API."""

from decimal import Decimal

import pytest
from support.replies import FORMS, counted, record_of_bytes, recorded
from support.scripted import DONE, delta, event

every_form = pytest.mark.parametrize(("api", "streamed"), FORMS)


def read(api, streamed, usage):
    return recorded(api, ["Hi", "."], streamed=streamed, usage=usage)


@every_form
def test_cache_reads_are_found_under_any_name(api, streamed):
    for place in (
        {"cached_tokens": 60},
        {"num_cached_tokens": 60},
        {"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40},
        {"prompt_token_details": {"cached_tokens": 60}},
        {"input_tokens_details": {"cached_tokens": 60}},
        {"prompt_tokens_details": {"cached_tokens": 0}, "cache_read_input_tokens": 60},
    ):
        record = read(api, streamed, counted(api, 40 if api == "messages" else 100, 2) | place)
        assert (record.input_tokens, record.cached_tokens) == (100, 60), place


@every_form
@pytest.mark.parametrize(
    ("output", "reasoning", "total", "expected"),
    [
        (2, 70, 172, (72, 70)),  # outside the output
        (90, 70, 260, (160, 70)),
        (2, 70, None, (72, 70)),
        (2, None, 172, (72, 70)),  # only in the total
        (2, 0, 172, (72, 70)),
        (72, 70, 172, (72, 70)),  # as the APIs have it
        (72, 70, None, (72, 70)),
        (72, 70, 180, (72, 70)),  # the surplus is something else
        (2, None, 50, (2, None)),
    ],
)
def test_reasoning_is_part_of_the_output_once(api, streamed, output, reasoning, total, expected):
    record = read(api, streamed, counted(api, 100, output, reasoning) | {"total_tokens": total})
    assert (record.output_tokens, record.reasoning_tokens) == expected


@every_form
def test_cache_reads_that_only_the_total_holds_are_input_and_not_reasoning(api, streamed):
    record = read(api, streamed, counted(api, 70, 2) | {"cached_tokens": 30, "total_tokens": 102})
    assert (record.input_tokens, record.cached_tokens, record.output_tokens) == (100, 30, 2)


@every_form
def test_what_decides_the_bill_is_read(api, streamed):
    def billed(**fields):
        record = read(api, streamed, counted(api, 9, 2) | fields)
        return record.claimed_cost_usd or record.service_tier

    assert billed(cost_in_usd_ticks=12_345_678) == Decimal("0.0012345678")
    assert billed(cost_in_usd_ticks=-1) is None
    assert billed(service_tier="standard", speed="fast", inference_geo="global") == "fast"
    assert billed(service_tier="standard", speed="standard", inference_geo="us") == "us"
    assert billed(speed="fast", inference_geo="us") == "fast_us"


def test_usage_inside_the_choice_is_read():
    choice = {"finish_reason": "stop", "usage": counted("chat", 100, 2) | {"cached_tokens": 60}}
    record = record_of_bytes("chat", [delta(content="Hi"), event({"choices": [choice]}), DONE])
    assert (record.input_tokens, record.cached_tokens, record.output_tokens) == (100, 60, 2)


def test_thinking_in_a_total_that_every_chunk_repeats_counts_once():
    def chunk(seen):
        usage = counted("chat", 100, seen) | {"total_tokens": 170 + seen}
        return event({"choices": [{"delta": {"content": " on"}}], "usage": usage})

    record = record_of_bytes("chat", [*map(chunk, range(1, 7)), DONE])
    assert (record.output_tokens, record.reasoning_tokens, record.tpot_ms) == (76, 70, 20)


def test_the_counts_of_a_requests_parts_are_not_taken_for_its_own():
    usage = counted("messages", 100, 2) | {"advisor": {"input_tokens": 900, "output_tokens": 50}}
    assert read("messages", True, usage).usage[:4] == (100, 0, 0, 2)
