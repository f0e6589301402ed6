"""Counts that a gateway has zeroed or thinned out are unknown, and never a low bill."""

import pytest

from abreast.engine.outcome import Planned, doubt_partial_input, record_of
from abreast.records import RoundKey
from abreast.wire.http import Response
from abreast.wire.readers import chat, messages
from abreast.wire.reply import Reply


def recorded(api, whole):
    reply = Reply()
    api.read_whole(whole, 0.0, reply)
    planned = Planned(RoundKey("m", 1, 0), "measure", "s", "main", 0, 0, 0.0, 0.0, 1000, 5)
    return record_of(planned, "arm", Response(), reply)


@pytest.mark.parametrize(("counted", "output"), [(0, None), (5, 5)])
def test_a_prompt_of_no_tokens_is_unknown_on_chat(counted, output):
    usage = {"prompt_tokens": 0, "completion_tokens": counted}
    record = recorded(chat, {"choices": [{"message": {"content": "Hi."}}], "usage": usage})
    assert (record.input_tokens, record.output_tokens, record.usage) == (None, output, None)


@pytest.mark.parametrize(
    ("usage", "input_tokens"),
    [
        ({"input_tokens": 30}, None),
        ({"input_tokens": 30, "cache_creation_input_tokens": 100}, None),
        ({"input_tokens": 30, "cache_read_input_tokens": 970}, 1000),
        ({"input_tokens": 30, "cache_read_input_tokens": 0}, 30),
        ({"input_tokens": 990}, 990),
    ],
)
def test_messages_input_that_has_lost_its_cache_reads_is_unknown(usage, input_tokens):
    record = recorded(messages, {"content": [], "usage": usage | {"output_tokens": 5}})
    doubt_partial_input(record)
    assert record.input_tokens == input_tokens
    assert ("partial_input" in record.notes) == (input_tokens is None)
