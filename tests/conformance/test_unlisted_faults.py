"""Faults that only a long, odd or broken-up exchange shows, and how failures are worded."""

import asyncio
import contextlib
import json
import re
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from support.faulty_gateway import Fault

from abreast.conformance.check_report import check_report
from abreast.conformance.harms import ADDED, REFUSED
from abreast.conformance.upstream import listening
from abreast.errors import InputError
from abreast.report.markdown import to_markdown


def replacing(pattern, replacement):
    def edit(body):
        edited = json.loads(re.sub(pattern, replacement, json.dumps(body)))
        body.clear()
        body.update(edited)

    return Fault(request=edit)


def keeping_few_turns(body):
    del body["messages"][5:-16]


def marking(body):
    if isinstance(last := body["messages"][-1]["content"], list):
        last[-1].setdefault("cache_control", {"type": "ephemeral"})


def failures(report):
    return {c.name: c.reason for c in report.gateways[0].checks if c.outcome == "fail"}


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        (replacing(r"step 99 .*?\"", '"'), "request.tool_history", "characters became"),
        (replacing(r"dev@\S+", "MASK"), "request.tool_history", "passed for MASK in"),
        (replacing(r"( Change little.)+", ""), "request.tools", "description` was changed"),
        (replacing(r', "input": {}', ""), "request.tool_history", "input` was dropped"),
        (replacing('"temperature": 0,', ""), "request.temperature", "was dropped"),
        (Fault(request=keeping_few_turns), "request.prompt", "` (assistant) was dropped"),
        (
            replacing(r'(two\.py"}), {"type": "image".*?}}', r"\1"),
            "request.images",
            "(user image) was dropped",
        ),
        (Fault("decodes each read"), "reply.text.streamed", "\ufffd"),
        (Fault(reply=("refusal", "end_turn")), "reply.stop_reason.whole", "a content filter stops"),
        (Fault("400 as 500"), "fault.error_status", "HTTP 400 reached the client as HTTP 500"),
        (Fault("own error words"), "fault.error_status", "a 400 lost its message"),
    ],
)
def test_it_is_caught_and_told(gateway, fault, check, words):
    assert words in failures(gateway.check(fault, only=[check], apis=["messages"]))[check]


def test_a_gateways_own_cache_marker_is_one_failure_and_no_change_of_the_prompt(gateway):
    only = ["request.prompt", "request.images", "request.tool_history", "request.everything"]
    report = gateway.check(Fault(request=marking), only=only, apis=["messages"])
    assert failures(report).keys() == {"request.everything"}
    assert "pays for cache writes" in report.gateways[0].checks[-1].harm


def test_no_part_of_a_key_is_left_where_a_value_is_shortened(gateway, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", key := "sk-planted-" + "0123456789abcdef" * 5)
    fault = Fault(request=lambda body: body.update(billing={"account": key}))
    options = {"only": ["request.everything"], "apis": ["chat"], "api_key_env": "GATEWAY_KEY"}
    report = gateway.check(fault, **options)
    assert "`billing` was added" in failures(report)["request.everything"]
    assert key[:15] not in repr(report)


def test_failures_that_do_the_same_harm_share_a_line(gateway):
    report = gateway.check(Fault(reply=("Scripted", "Other")), only=["reply.text.*"])
    text = to_markdown(check_report(report, with_evidence=False))
    assert text.count("reply.text.whole, reply.text.streamed (chat)") == 1


def test_a_refusal_comes_before_an_added_field_and_says_nothing_of_the_cache(gateway):
    def edit(body):
        if "verbosity" in body or "tool_calls" in json.dumps(body):
            raise web.HTTPBadRequest
        body["min_p"] = 0

    only = ["request.everything", "cache.stable_prefix"]
    rest, prefix = gateway.check(Fault(request=edit), only=only, apis=["chat"]).gateways[0].checks
    assert [(d.path, d.harm) for d in rest.defects] == [("verbosity", REFUSED), ("min_p", ADDED)]
    assert prefix.outcome == "not tested"


def test_a_prompt_that_is_sent_to_be_tokenized_is_neither_a_retry_nor_an_arrival(gateway):
    only = ["request.everything", "fault.hidden_retries"]
    assert gateway.check(Fault("tokenizes"), only=only, apis=["chat"]).verdict == "pass"
    with pytest.raises(InputError, match="A real model may be behind it"):
        gateway.check(Fault("tokenizes", "own model"))


def test_a_routers_attempt_at_grpc_is_refused_without_a_traceback(caplog):
    async def attempt():
        async with listening("127.0.0.1", 0, print) as url:
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
            writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4")
            with contextlib.closing(writer):
                return await reader.readline()

    assert b" 400 " in asyncio.run(attempt())
    assert not caplog.records
