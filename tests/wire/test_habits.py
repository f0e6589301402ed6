"""Whole replies in every API. `test_captures.py` asks the same of what real servers sent."""

import pytest
from wire.feeding import parse_however_split
from wire.habits import CACHED, INPUT, MODEL, OUTPUT, SERVERS, TOO_LONG, WORDS

from abreast.wire.readers import READERS

pytestmark = [pytest.mark.parametrize("api", READERS), pytest.mark.parametrize("server", SERVERS)]


@pytest.mark.parametrize("streamed", [True, False])
def test_an_answer_parses_the_same_however_it_is_split(server, api, streamed):
    raw = SERVERS[server].answer(api, streamed)
    reply = parse_however_split(raw, READERS[api], step=23, streamed=streamed)
    assert (reply.failure, reply.finish_reason, reply.notes) == (None, "stop", set())
    assert "".join(reply.text) == "".join(WORDS)
    assert (reply.input_tokens, reply.cached_tokens, reply.output_tokens) == (INPUT, CACHED, OUTPUT)
    assert (reply.served_model, reply.response_id) == (MODEL, "reply-1")
    assert reply.gateway_request_id == ("call-7" if server == "litellm" else None)
    assert len(reply.token_times) == (len(WORDS) if streamed else 1)


@pytest.mark.parametrize("streamed", [True, False])
def test_an_overflow_parses_the_same_however_it_is_split(server, api, streamed):
    raw = SERVERS[server].overflow(api)
    reply = parse_however_split(raw, READERS[api], step=23, streamed=streamed)
    assert reply.failure == ("http_400", TOO_LONG)
    assert (reply.notes, reply.input_tokens) == ({"context_overflow"}, None)
