"""For each check and API, a gateway broken in just that way fails it, and a faithful one passes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faulty_gateway import Fault

from abreast.conformance.checks import CHECKS, latency

pytestmark = pytest.mark.slow

APIS = ("chat", "responses", "messages")
MARKERS = ("cache_control", "prompt_cache_breakpoint")
# What the providers' SDKs show that each API lacks.
LACKING = {
    "request.legacy_max_tokens": "responses messages",
    "request.stop": "responses",
    "request.seed": "responses messages",
    "request.thinking_budget": "chat responses",
    "cache.marker.tool": "chat responses",
    "cache.marker.assistant": "responses",
    "cache.marker.tool_call": "chat responses",
    "cache.marker.top_level": "chat responses",
    "cache.marker.anthropic_on_chat": "responses messages",
    "cache.key": "messages",
    "cache.options": "messages",
    **{f"usage.total.{kind}": "messages" for kind in ("whole", "streamed")},
    **{f"usage.cache_lifetimes.{kind}": "chat" for kind in ("whole", "streamed")},
}


def on_every_api(name):
    return {f"{api}.{name}" for api in APIS if api not in LACKING.get(name, "")}


def named(report, outcome):
    return {check.full_name for check in report.gateways[0].checks if check.outcome == outcome}


def run_all(gateway, runs, at_once):
    with ThreadPoolExecutor(at_once) as pool:
        started = {
            name: pool.submit(gateway.check, fault, **options)
            for name, (fault, options) in runs.items()
        }
    return {name: run.result() for name, run in started.items()}


def dropping(*names):
    return Fault(request=lambda body: [body.pop(name, None) for name in names])


def turns(body):
    return body.get("messages") or body["input"]


def objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects(item)


def unmarking(where):
    def edit(body):
        for block in list(objects(where(body))):
            for marker in MARKERS:
                block.pop(marker, None)

    return Fault(request=edit)


def is_result(turn):
    return turn.get("role") == "tool" or "output" in turn or "tool_result" in json.dumps(turn)


def said_by(role):
    return lambda body: [
        turn
        for turn in turns(body)
        if turn.get("role", "").replace("developer", "system") == role
        and "tool_use" not in json.dumps(turn)
    ]


def capping(body):
    for name in ("max_completion_tokens", "max_output_tokens", "max_tokens"):
        if name in body and not (name == "max_tokens" and "thinking" in body):
            body[name] = 20


def forcing_auto(body):
    if '"name"' in json.dumps(body.get("tool_choice")):
        body["tool_choice"] = "auto"


def allowing_parallel(body):
    body.pop("parallel_tool_calls", None)
    body.get("tool_choice", {}).pop("disable_parallel_tool_use", None)


def adding_a_clock(body):
    turns(body).insert(0, {"role": "user", "content": f"It is {time.strftime('%X')}."})


def cutting_prompts(body):
    turns(body)[0]["content"] = turns(body)[0]["content"][:500]


def replies(pattern, replacement):
    return {
        "whole": Fault(reply=(pattern, replacement), streamed=False),
        "streamed": Fault(reply=(pattern, replacement), streamed=True),
    }


def zeroing(*names):
    return replies(rf'"({"|".join(names)})": \d+', r'"\1": 0')


REQUEST_FAULTS = {
    "request.output_limit": Fault(request=capping),
    "request.legacy_max_tokens": dropping("max_tokens"),
    "request.stop": dropping("stop", "stop_sequences"),
    "request.temperature": dropping("temperature"),
    "request.top_p": dropping("top_p"),
    "request.seed": dropping("seed"),
    "request.reasoning_effort": Fault(
        request=lambda body: [
            part.pop(name, None)
            for part in list(objects(body))
            for name in ("reasoning_effort", "effort")
        ]
    ),
    "request.thinking_budget": Fault(
        request=lambda body: body.get("thinking", {}).pop("budget_tokens", None)
    ),
    "request.tool_choice": Fault(request=forcing_auto),
    "request.parallel_tool_calls": Fault(request=allowing_parallel),
    "request.ignore_eos": dropping("ignore_eos"),
    "request.unknown_field": dropping("abreast_new_field"),
    "request.beta_header": Fault(
        headers=lambda headers: [headers.pop(f"{v}-beta", None) for v in ("openai", "anthropic")]
    ),
    "request.output_format": Fault(
        request=lambda body: [
            holder.pop(name, None)
            for holder in (body, body.get("text", {}), body.get("output_config", {}))
            for name in ("response_format", "format")
        ]
    ),
    "request.prompt": Fault(
        request=lambda body: [
            part.update(text=part["text"].strip())
            for part in objects([turn for turn in turns(body) if not is_result(turn)])
            if "text" in part
        ]
    ),
    "request.images": Fault(
        request=lambda body: [
            part.update(content=part["content"][:1])
            for part in turns(body)
            if "image/png" in json.dumps(part) and not is_result(part)
        ]
    ),
    "request.reasoning_history": Fault(
        request=lambda body: [
            part.pop(name, None)
            for part in list(objects(turns(body)))
            for name in ("reasoning_content", "encrypted_content", "signature")
        ]
    ),
    "request.everything": Fault(request=lambda body: body.update(priority=1)),
    "request.tools": Fault(
        request=lambda body: [part.pop("enum", None) for part in list(objects(body))]
    ),
    "request.tool_history": Fault(
        request=lambda body: [turns(body).remove(t) for t in turns(body)[:] if is_result(t)]
    ),
    "cache.marker.tool": unmarking(lambda body: body.get("tools")),
    "cache.marker.system": unmarking(lambda body: [body.get("system"), said_by("system")(body)]),
    "cache.marker.user": unmarking(said_by("user")),
    "cache.marker.assistant": unmarking(said_by("assistant")),
    "cache.marker.tool_call": unmarking(
        lambda body: [part for part in objects(body) if part.get("type") == "tool_use"]
    ),
    "cache.marker.tool_result": unmarking(lambda body: list(filter(is_result, turns(body)))),
    "cache.marker.top_level": dropping("cache_control"),
    "cache.marker.lifetime": Fault(
        request=lambda body: [part.pop("ttl", None) for part in list(objects(body))]
    ),
    "cache.marker.anthropic_on_chat": Fault(
        request=lambda body: [
            part.pop("cache_control", None)
            for part in list(objects(body))
            if "max_completion_tokens" in body
        ]
    ),
    "cache.key": dropping("prompt_cache_key"),
    "cache.options": dropping("prompt_cache_options"),
    "cache.stable_prefix": Fault(request=adding_a_clock),
    "cache.own_replies": Fault("caches"),
}
REPLY_FAULTS = {
    f"{name}.{kind}": fault
    for name, faults in {
        "reply.text": replies(r"\\u00efve \\u65e5", "?ve ?"),
        "reply.reasoning": replies("Thinking", ""),
        "reply.tool_calls": replies("list_files", "listFiles"),
        "reply.stop_reason": replies(
            r'(?<=["\.])(length|incomplete|max_tokens)"',
            lambda m: {"l": 'stop"', "i": 'completed"', "m": 'end_turn"'}[m[1][0]],
        ),
        "reply.everything": replies('"assistant"', '"model"'),
        "usage.input": zeroing("prompt_tokens", "input_tokens"),
        "usage.output": zeroing("completion_tokens", "output_tokens"),
        "usage.total": zeroing("total_tokens"),
        "usage.cache_read": zeroing("cached_tokens", "cache_read_input_tokens"),
        "usage.cache_write": zeroing("cache_write_tokens", "cache_creation_input_tokens"),
        "usage.cache_lifetimes": zeroing("ttl_12h_tokens", "ephemeral_1h_input_tokens"),
        "usage.reasoning": zeroing("reasoning_tokens", "thinking_tokens"),
    }.items()
    for kind, fault in faults.items()
} | {"reply.grammar": Fault(stream=lambda data: data.partition(b"\n\n")[0] + b"\n\n" + data)}
SLOW_FAULTS = {
    "buffering.whole_body": Fault("whole body"),
    "buffering.blocks": Fault("blocks"),
    "buffering.compression": Fault("gzip"),
    "buffering.tool_arguments": Fault("holds tools"),
    "fault.disconnect": Fault("ignores disconnects"),
    "fault.stream_error": Fault("swallows errors"),
    "fault.stream_cut": Fault("completes cut streams"),
    "fault.error_status": Fault("errors as 200"),
    "fault.hidden_retries": Fault("retries"),
    "fault.retry_after": Fault("drops retry-after"),
}
SIZES = [f"latency.{size}" for size in ("1kb", "16kb", "256kb", "1mb", "4mb")]
# Where a fault is bound to fail a second check, since that one sends the same thing.
ALSO = {
    "request.output_limit": {"chat.request.legacy_max_tokens"},
    "request.legacy_max_tokens": {"messages.request.output_limit"},
    "cache.marker.user": {
        *on_every_api("cache.marker.lifetime"),
        "chat.cache.marker.anthropic_on_chat",
    },
}


def neighbours(name):
    """The checks that run beside a broken one, to show that they still pass."""
    family = name.partition(".")[0]
    if name in ("cache.stable_prefix", "cache.own_replies"):
        return ["cache.*"]
    return (
        ["cache.marker.*", "cache.key", "cache.options"] if family == "cache" else [f"{family}.*"]
    )


def broken(faults):
    return {name: (fault, {"only": neighbours(name)}) for name, fault in faults.items()}


def assert_each_fails_alone(reports, faults):
    failed = {name: named(reports[name], "fail") for name in faults}
    assert failed == {name: on_every_api(name) | ALSO.get(name, set()) for name in faults}
    assert {reports[name].verdict for name in faults} == {"fail"}


@pytest.fixture(scope="module")
def reports(gateway):
    """The runs that mostly wait, all at once."""
    families = ("request", "cache", "reply", "usage", "fault")
    most = {"only": [*(f"{name}.*" for name in families), "latency.1kb"], "max_added_ms": 5000}
    paced = {"only": ["buffering.*"]}  # beside the rest, since it is four seconds of pauses
    passing, translating = Fault("flushed gzip", "announces retries"), Fault(to="chat")
    strict = {"only": ["latency.16kb"], "max_added_ms": 20}
    runs = {
        "passing": (passing, most),
        "passing, paced": (passing, paced),
        "translating": (translating, most),
        "translating, paced": (translating, paced),
        "cooling": (Fault("cools down"), {"only": ["fault.*"]}),
        **{f"slow {api}": (Fault("slow"), strict | {"apis": [api]}) for api in APIS},
        **broken(SLOW_FAULTS),
    }
    return run_all(gateway, runs, at_once=len(runs))


def test_every_check_has_a_broken_gateway():
    names = [*REQUEST_FAULTS, *REPLY_FAULTS, *SLOW_FAULTS, *SIZES]
    assert sorted(names) == sorted(CHECKS)


def test_a_gateway_that_breaks_one_thing_in_a_request_or_reply_fails_that_check(gateway):
    faults = REQUEST_FAULTS | REPLY_FAULTS
    assert_each_fails_alone(run_all(gateway, broken(faults), at_once=6), faults)


def test_a_gateway_that_buffers_or_mishandles_a_fault_in_one_way_fails_that_check(reports):
    assert_each_fails_alone(reports, SLOW_FAULTS)
    hidden = {"buffering.blocks", "buffering.compression", "buffering.tool_arguments"}
    assert named(reports["buffering.whole_body"], "not tested") == {
        name for check in hidden for name in on_every_api(check)
    }
    reasons = {check.reason for check in reports["fault.hidden_retries"].gateways[0].checks}
    assert "a request that failed was sent 3 times, unknown to the client" in reasons


def test_a_faithful_gateway_passes_all_that_applies_whether_or_not_it_translates(reports):
    unskipped = ("cooling", "passing, paced", "translating, paced")
    for name in ("passing", "translating", *unskipped):
        assert (named(reports[name], "fail"), reports[name].verdict) == (set(), "pass")
    assert not any(named(reports[name], "not tested") for name in unskipped)
    lacking = {f"{api}.{name}" for name, apis in LACKING.items() for api in apis.split()}
    assert named(reports["passing"], "not tested") == lacking
    markers = ("tool", "system", "user", "assistant", "tool_call", "tool_result", "top_level")
    assert named(reports["translating"], "not tested") - lacking == {
        *(f"messages.cache.marker.{position}" for position in (*markers, "lifetime")),
        *(f"{a}.usage.cache_lifetimes.{k}" for a in APIS[1:] for k in ("whole", "streamed")),
        "messages.request.beta_header",
    }
    (translating,) = reports["translating"].gateways
    assert [route.upstream_api for route in translating.routes] == ["chat"] * 3
    reasons = {check.full_name: check.reason for check in translating.checks}
    assert reasons["responses.request.output_limit"] == "intact, streamed and not: output limit"
    assert "`is_error`" in translating.routes[2].inexpressible
    assert translating.routes[0].inexpressible == []


def test_a_slow_gateway_fails_by_about_its_delay(reports):
    for api in APIS:
        (slow,) = reports[f"slow {api}"].gateways[0].checks
        assert (slow.outcome, slow.added_ms.pairs) == ("fail", 6)
        assert slow.added_ms.low <= slow.added_ms.delta <= slow.added_ms.high
        assert slow.added_ms.delta > 600  # of 800, less the noise of the direct requests


def test_each_size_fails_when_it_is_cut_or_refused_and_passes_otherwise(gateway, monkeypatch):
    monkeypatch.setattr(latency, "_SHARE_S", 0)  # the fewest rounds that give a verdict
    runs = {
        "faithful": (Fault(), {"only": SIZES, "max_added_ms": 5000}),
        "cutting": (Fault(request=cutting_prompts), {"only": SIZES}),
        "limiting": (Fault("limits bodies"), {"only": SIZES[2:]}),
    }
    reports = run_all(gateway, runs, at_once=1)

    everywhere = [on_every_api(size) for size in SIZES]
    assert named(reports["faithful"], "pass") == set().union(*everywhere)
    assert named(reports["cutting"], "fail") == set().union(*everywhere)
    assert named(reports["limiting"], "fail") == set().union(*everywhere[2:])
