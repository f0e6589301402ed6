"""What the reply checks say of known faults, of harmless rewrites, and of real streams."""

import json
import re

import pytest
from support.faulty_gateway import Fault
from support.judged_streams import failures, response_of, scripted
from support.stream_changes import bytes_of, events_in

from abreast.conformance import reply_changes
from abreast.conformance.strict_reader import Reading, read
from abreast.conformance.upstream import SCRIPTS
from abreast.serving.dialects import DIALECTS
from abreast.serving.neutral import Request

APIS = ("chat", "responses", "messages")
GRAMMAR = "reply.grammar"


def replacing(pattern, replacement, count=0):
    return lambda data: re.sub(pattern.encode(), replacement.encode(), data, count=count)


def twice(words):
    return replacing(rf"((?:event: .*\n)?data: .*{words}.*\n\n)", r"\1\1", 1)


def without(words):
    return replacing(rf"(?:event: .*\n)?data: .*{words}.*\n\n", "", 1)


def index_gaps(data):
    return re.sub(rb'"index":(\d)', lambda found: b'"index":%d' % (2 * int(found[1])), data)


thinking_in_text = replacing('{"type":"thinking",[^}]*}', '{"type":"text","text":""}')


@pytest.mark.parametrize(
    ("fault", "reason", "smallest"),
    [
        (index_gaps, "block 1 has the index 2 (event 8)", "reasoning"),
        (thinking_in_text, "a `thinking_delta` is sent to a `text` block (event 3)", "reasoning"),
        (twice("message_start"), "`message_start` is sent twice (event 2)", "text"),
    ],
)
def test_a_breach_comes_with_its_harm_and_the_smallest_request(gateway, fault, reason, smallest):
    report = gateway.check(Fault(stream=fault), only=[GRAMMAR], apis=["messages"])
    (check,) = report.gateways[0].checks
    assert (check.outcome, check.defects[0].problem) == ("fail", reason)
    assert check.harm == check.defects[0].harm != ""
    assert f"abreast-check:{smallest}:" in check.curl
    assert "tools" not in check.curl


@pytest.mark.parametrize(
    ("api", "fault", "check", "words"),
    [
        ("chat", twice('"role"'), GRAMMAR, "`role` is sent again"),
        ("chat", twice('"finish_reason":"tool'), GRAMMAR, "`finish_reason` is sent twice"),
        ("chat", without(r"\[DONE\](?=\n)"), GRAMMAR, "ends without `[DONE]`"),
        ("chat", index_gaps, GRAMMAR, "entry 1 of `tool_calls` has the index 2"),
        ("chat", without("reasoning_details"), "reply.reasoning", "reasoning_details` was dropped"),
        (
            "chat",
            replacing("extra_content", "extra"),
            "reply.tool_calls",
            "extra_content` was drop",
        ),
        (
            "messages",
            without("signature_delta"),
            "reply.reasoning",
            "`content[0].signature` was dr",
        ),
        ("messages", without("content_block_stop"), GRAMMAR, "block 1 starts before block 0 has"),
        ("messages", lambda data: data[:-1], GRAMMAR, "no blank line closes the last event"),
        ("messages", replacing("call_second", "call_first"), "reply.tool_calls", "content[4].id"),
        (
            "chat",
            replacing(r'(.*" over.".*\n\n)(.*\n\n.*\n\n)', r"\2\1"),
            "reply.everything",
            "behind",
        ),
        ("responses", without('"delta":"{}"'), GRAMMAR, 'where earlier events gave ""'),
        ("responses", without("content_part.added"), GRAMMAR, "of item 2, which was not added"),
        ("responses", without("output_text.done"), GRAMMAR, "have no `done` event"),
        ("responses", replacing("resp_1", "resp_2", 1), GRAMMAR, "the `id` of `response.in_prog"),
        (
            "responses",
            replacing('"phase"', '"stage"'),
            "reply.text",
            "`output[2].phase` was dropped",
        ),
        ("responses", replacing("c2Ny", "c3Ny"), "reply.reasoning", "encrypted_content` was chang"),
    ],
)
def test_a_fault_fails_one_check_which_names_it(api, fault, check, words):
    ((name, finding),) = failures(api, fault(scripted(api))).items()
    assert name.removesuffix(".streamed") == check
    assert words in finding.reason


def with_own_fields(data):
    events = events_in(data)
    return bytes_of((n, e | {"cost": 0.1} if isinstance(e, dict) else e) for n, e in events)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "rewrite",
    [
        replacing('"model":"m"', '"model":"other"'),
        replacing(r'"(chatcmpl-|resp_|msg_|rs_|fc_)1', r'"\1own'),
        replacing(r',"(annotations|logprobs)":\[\]|,"stop_sequence":null', ""),
        replacing(r'"sequence_number":\d+,', ""),
        replacing("reasoning_content", "reasoning"),
        replacing('"encrypted_content":"', '"encrypted_content":"envelope;'),
        replacing(r"\n\n", r"\n\n: still here\n\n"),
        replacing(r"\n", r"\r\n"),
        with_own_fields,
    ],
)
def test_a_harmless_rewrite_passes(api, rewrite):
    assert failures(api, rewrite(scripted(api))) == {}


def lost_in_translation(api, upstream_api, pattern, replacement):
    reply = DIALECTS[api].whole(Request("m", False), SCRIPTS["agent-turn"].reply)
    arrived = json.loads(re.sub(pattern, replacement, json.dumps(reply)))
    found = reply_changes.defects("agent-turn", upstream_api, Reading(api, arrived))
    return {check: [defect.problem for defect in defects] for check, defects in found.items()}


def test_a_translation_is_blamed_only_for_what_both_apis_can_express():
    unsigned = r'"(signature|data)": "[^"]*"', r'"\1": ""'
    assert lost_in_translation("messages", "chat", *unsigned) == {}
    assert lost_in_translation("messages", "responses", *unsigned) == {
        "reply.reasoning": ["`signature` was dropped"]
    }
    assert lost_in_translation("chat", "messages", '"call_', '"toolu_') == {}
    assert lost_in_translation("chat", "responses", "it over.", r"it over.\\n") == {}
    assert lost_in_translation("chat", "messages", '"arguments": "{}"', '"arguments": ""') == {
        "reply.tool_calls": ["`tool_calls[2].arguments` was dropped"]
    }
    assert list(lost_in_translation("chat", "messages", "call_second", "call_first")) == [
        "reply.tool_calls"
    ]


def test_nothing_more_is_sent_once_another_model_answers_a_filtered_request(gateway):
    def fall_back(data):
        return data.replace(b"Scripted", b"Paid for") if b"content_filter" in data else data

    report = gateway.check(Fault(stream=fall_back), only=["usage.input.streamed"], apis=["chat"])
    assert report.verdict == "incomplete"
    assert "may cost money" in report.gateways[0].checks[0].reason


@pytest.mark.real_data
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("server", ["llama-server", "litellm", "switchyard"])
def test_real_streams_keep_to_the_grammar_unless_the_sdk_cannot_read_them(shared, server, api):
    raw = (shared / f"stack/wire/{server}.{api}.stream.response.http").read_bytes()
    reading = read(response_of(raw.partition(b"\r\n\r\n")[2]), api)
    if api == "responses" and server != "switchyard":  # LiteLLM passed on llama-server's
        assert "`output_index` of `response.output_item.added` is missing" in str(reading.breaches)
    else:
        assert (reading.breaches, reading.text) == ([], "The capital of France is Paris.")
