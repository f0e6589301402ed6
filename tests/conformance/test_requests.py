"""What the comparison of whole requests lets pass, whom it blames, and what it shows."""

import json

import pytest
from aiohttp import web
from support.faulty_gateway import Fault
from support.translated_requests import to_chat

from abreast.conformance import trials
from abreast.conformance.agent_requests import agent_request
from abreast.conformance.changes import written
from abreast.conformance.check_report import write_report
from abreast.conformance.comparison import request_changes
from abreast.conformance.features import FEATURES, with_needs

COMPARED = ["request.*", "cache.marker.*", "cache.key", "cache.options"]


def failures(report):
    return {check.name: check for check in report.gateways[0].checks if check.outcome == "fail"}


def found(api, sent, upstream, arrived):
    return [f"{c.kind} {written(c.path)}" for c in request_changes(api, sent, upstream, arrived)]


def test_each_feature_comes_after_those_that_it_needs_and_travels_with_them():
    names = list(FEATURES)
    for name, feature in FEATURES.items():
        for need in feature.needs:
            assert names.index(need) < names.index(name)
            assert set(feature.requests) <= set(FEATURES[need].requests)


def test_the_harmless_rewrites_pass():
    def body(model, role, text, arguments, schema, **fields):
        called = {"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}
        messages = [{"role": role, "content": text}, called]
        return {"model": model, "messages": messages, "tools": [{"parameters": schema}], **fields}

    sent = body("a", "system", "Hi", '{"a":1}', {"$schema": "x"}, max_tokens=9, stop="x")
    blocks, usage = [{"text": "Hi", "type": "text"}], {"include_usage": True}
    arrived = body("b", "developer", blocks, '{"a": 1}', {}, max_completion_tokens=9, stop=["x"])
    arrived |= {"n": 1, "seed": None, "stream": False, "stream_options": usage, "metadata": {}}
    assert found("chat", sent, "chat", arrived) == []


def test_earlier_reasoning_may_go_by_either_of_its_names():
    sent, arrived = (
        {"messages": [{"role": "assistant", name: "Hm."}]}
        for name in ("reasoning_content", "reasoning")
    )
    assert found("chat", sent, "chat", arrived) == []


def test_in_a_schema_a_null_and_the_order_of_properties_count():
    def body(**properties):
        return {"tools": [{"input_schema": {"properties": properties}}]}

    assert found("messages", body(b={"default": None}, a={}), "messages", body(a={}, b={})) == [
        "missing tools[0].input_schema.properties.b.default",
        "reordered tools[0].input_schema.properties",
    ]


def parting_the_calls(messages):
    messages.insert(3, {"role": "assistant", "tool_calls": [messages[2]["tool_calls"].pop()]})


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        (lambda m: m[2].pop("reasoning_content"), ["missing messages[1].content[0]"]),
        (lambda m: m[3].update(tool_call_id="x"), ["changed messages[2].content[0].tool_use_id"]),
        (lambda m: m.append(m.pop(0)), ["reordered system[0]"]),
        (
            lambda m: m.insert(0, m[1] | {"role": "system"}),
            ["added upstream.messages[0].content[0]"],
        ),
        (parting_the_calls, ["added upstream.messages[3]"]),
    ],
)
def test_what_a_translation_loses_has_its_path_in_the_clients_request(edit, changes):
    features = with_needs("system", "reasoning", "second_call")
    sent = agent_request("messages", "chat", features)[0].fields
    arrived = to_chat("messages", sent)
    edit(arrived["messages"])
    assert found("messages", sent, "chat", arrived) == changes


def test_an_output_schema_that_arrives_but_no_longer_binds_is_told_from_a_lost_one():
    sent = agent_request("messages", "chat", with_needs("output_format"))[0].fields
    arrived = to_chat("messages", sent)
    del arrived["response_format"]["json_schema"]["strict"]
    assert found("messages", sent, "chat", arrived) == ["changed output_config.format"]
    del arrived["response_format"]
    assert found("messages", sent, "chat", arrived) == ["missing output_config.format.schema"]


def spoiling(body):
    """Have three faults, of which one takes three things at once."""
    body["user_tier"] = "free"
    if body.get("stream") and "seed" in body and "tools" in body:
        body.pop("temperature", None)
    for tool in body.get("tools", ()):
        tool["function"].pop("strict", None)
        tool["function"]["parameters"]["properties"].get("version", {}).pop("const", None)


@pytest.fixture(scope="module")
def spoilt(gateway):
    return gateway.check(Fault(request=spoiling), only=COMPARED, apis=["chat"])


def test_each_defect_is_blamed_on_one_check_and_shown_by_the_smallest_request(spoilt):
    failed = failures(spoilt)
    assert {name: [d.problem for d in check.defects] for name, check in failed.items()} == {
        "request.temperature": ["`temperature` was dropped, only when streamed"],
        "request.tools": [
            "`tools[0].function.strict` was dropped",
            "`tools[1].function.parameters.properties.version.const` was dropped",
        ],
        "request.everything": ['`user_tier` was added: "free"'],
    }
    least = {"model", "messages", "max_completion_tokens"}
    assert {name: json.loads(check.sent).keys() - least for name, check in failed.items()} == {
        "request.temperature": {"temperature", "seed", "tools", "stream", "stream_options"},
        "request.tools": {"tools"},
        "request.everything": set(),
    }


def test_every_format_has_each_defect_and_its_harm(spoilt, tmp_path):
    write_report(tmp_path, spoilt)
    for path in tmp_path.iterdir():
        text = path.read_text()
        assert "properties.version.const" in text and "no longer held to the schema" in text


def test_shrinking_ends_at_its_bound_with_a_request_that_still_shows_it(gateway, monkeypatch):
    monkeypatch.setattr(trials, "MOST_SHRINKS", 2)
    report = gateway.check(Fault(request=spoiling), only=["request.temperature"], apis=["chat"])
    (check,) = failures(report).values()
    assert "temperature" in check.sent and "temperature" not in check.arrived
    # The first request, the six whole ones, two to blame the added field, and the two tries.
    assert gateway.routes[report.gateways[0].routes[0].url.split("/")[3]].requests == 11


def test_what_stands_in_for_a_lost_feature_fails_no_second_check(gateway):
    def imitating(body):
        if body.pop("response_format", None):
            body["tools"] = [*body.get("tools", ()), {"function": {"name": "answer"}}]
            body["tool_choice"] = "required"

    report = gateway.check(Fault(request=imitating), only=COMPARED, apis=["chat"])
    assert {name: len(check.defects) for name, check in failures(report).items()} == {
        "request.output_format": 3
    }


def test_a_refusal_is_blamed_on_its_feature_and_the_rest_is_still_compared(gateway):
    def refusing(body):
        if "top_p" in body or "tools" in body:
            raise web.HTTPBadRequest
        body.pop("seed", None)

    report = gateway.check(Fault(request=refusing), only=COMPARED, apis=["chat"])
    assert {name: check.reason for name, check in failures(report).items()} == {
        "request.top_p": "the gateway refuses a request with `top_p`: HTTP 400",
        "request.tools": "the gateway refuses a request with `tools`: HTTP 400",
        "request.seed": "`seed` was dropped",
    }
    outcomes = {check.name: check.outcome for check in report.gateways[0].checks}
    assert (outcomes["request.tool_history"], outcomes["request.stop"]) == ("not tested", "pass")
