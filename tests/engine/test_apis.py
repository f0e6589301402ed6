"""Runs whose arms speak different APIs, against the simulator and scripted servers."""

import tomllib
from decimal import Decimal

import pytest
from support.command import Run, small_trace, write_recipe
from support.in_process import command
from support.lifecycle import run_here
from support.relaying import run_relayed
from support.scripted import event, plain, refusal, scripted, stream
from support.simulated import running_simulator

import abreast
from abreast.engine import probe_requests
from abreast.evidence.prices import quote_for
from abreast.integrations.agentx.config import is_relayed
from abreast.pricing import Price, Usage
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of

PRICE = {"input": 4, "cached_input": 0.4, "cache_write": 5, "long_cache_write": 8, "output": 20}
MODELS = [{"name": "sim-small", "price": PRICE}]
ONE_ROUND = {"rounds": 1}
KEY = "not-a-vendor-key-0123456789"
ARMS = {
    "chat": {},
    "responses": {"api": "responses"},
    "messages": {"api": "messages"},
    "hour": {"api": "messages", "cache_markers": "1h"},
    "unmarked": {"api": "messages", "cache_markers": "off"},
    "whole": {"api": "responses", "stream": False},
}


def message(**usage):
    content = [{"type": "text", "text": "hi"}]
    usage = {"input_tokens": 10, "output_tokens": 1} | usage
    return plain(200, {"content": content, "stop_reason": "end_turn", "usage": usage})


@pytest.fixture(scope="module", autouse=True)
def _no_pause_after_probes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probe_requests, "PAUSE_AFTER_PROBE_S", 0)
        yield


@pytest.fixture(scope="module")
def simulator():
    with running_simulator() as base:
        yield base


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "tools"])
def mixed(request, simulator, tmp_path_factory):
    trace = small_trace(blocks=40) | {"system_tokens": 1152}
    for call in trace["requests"]:
        call["in"] += 30
    recipe = write_recipe(
        tmp_path_factory.mktemp("mixed"),
        {name: arm | {"url": simulator} for name, arm in ARMS.items()},
        traces=[trace],
        models=MODELS,
        load=ONE_ROUND,
        workload={"tools": request.param},
    )
    return run_here(recipe)


def measured(run, arm):
    return run.records(arm=arm, phase="measure")


def findings(run):
    return {(found["arm"], found["code"]) for found in run.summary["findings"]}


def test_every_api_does_the_same_work_with_the_lowest_limit_that_all_take(mixed):
    assert [(r["error"], r["notes"]) for r in mixed.records() if r["error"] or r["notes"]] == []
    for arm in ARMS:
        records = measured(mixed, arm)
        assert [(r["planned_output_tokens"], r["output_tokens"]) for r in records] == [(16, 16)] * 3
        for record in records:
            assert record["input_tokens"] == pytest.approx(record["planned_input_tokens"], rel=0.07)
            assert record["finish_reason"] == "length"


def test_markers_let_messages_read_what_the_last_turn_wrote(mixed):
    first, second, third = measured(mixed, "messages")
    assert first["cached_tokens"] == 0
    assert second["cached_tokens"] == first["cache_write_tokens"] > 0.98 * first["input_tokens"]
    assert third["cached_tokens"] == second["cached_tokens"] + second["cache_write_tokens"]
    assert [record["cached_tokens"] for record in measured(mixed, "unmarked")] == [0] * 3


@pytest.mark.parametrize(("arm", "write_rate"), [("messages", 5), ("hour", 8)])
def test_cache_writes_are_priced_by_their_lifetime(mixed, arm, write_rate):
    names = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
    inputs, read, written, output = (sum(r[n] for r in measured(mixed, arm)) for n in names)
    fresh = inputs - read - written
    millionths = 4 * fresh + Decimal("0.4") * read + write_rate * written + 20 * output
    assert mixed.point(arm)["cost_usd"] == float(millionths / 10**6)


def test_an_unstreamed_arm_is_called_that_and_not_buffering(mixed):
    ours = {each for each in findings(mixed) if each[1] not in ("client_saturated", "buffering")}
    assert ours == {("whole", "unstreamed"), ("unmarked", "cache_loss")}
    assert ("whole", "buffering") not in findings(mixed)
    assert "is not the hop's cost" in (mixed.folder / "report.md").read_text()
    assert mixed.point("whole")["tpot_ms"]["p50"] is None
    assert [r["ttft_ms"] == r["e2e_ms"] for r in measured(mixed, "whole")] == [True] * 3


def test_a_lost_cache_costs_what_the_bills_differ_by_with_writes_included(simulator, tmp_path):
    hops = {"direct": "", "dropped": "/marker-dropping", "broken": "/cache-breaking"}
    arms = {name: {"url": f"{simulator}{hop}/v1", "api": "messages"} for name, hop in hops.items()}
    traces = [small_trace(blocks=40, out=1)]
    run = run_here(write_recipe(tmp_path, arms, traces=traces, models=MODELS, load=ONE_ROUND))
    losses = {f["arm"]: f["figures"] for f in run.summary["findings"] if f["code"] == "cache_loss"}
    for arm in ("dropped", "broken"):
        dearer = run.point(arm)["cost_usd"] - run.point("direct")["cost_usd"]
        assert losses[arm]["extra_cost_usd"] == pytest.approx(dearer, rel=0.01)


def test_tasks_score_alike_on_every_api(simulator, tmp_path):
    arms = {name: ARMS[name] | {"url": simulator} for name in ("chat", "messages", "whole")}
    tasks = {"traces": None, "tasks": "builtin:routing", "limit": 4}
    load = {"rounds": 1, "sessions": None, "concurrency": [4]}
    run = run_here(write_recipe(tmp_path, arms, models=MODELS, workload=tasks, load=load))
    answers = [{r["session"]: r["answer"] for r in measured(run, arm)} for arm in arms]
    assert answers[0] == answers[1] == answers[2]
    assert len(answers[0]) == 4
    assert None not in answers[0].values()
    assert {record["cache_write_tokens"] for record in measured(run, "messages")} == {0}


def test_compare_takes_the_api_from_a_full_url_and_else_from_the_flag(simulator, tmp_path):
    (tmp_path / "t.json").write_text(str(small_trace(turns=1)).replace("'", '"'))
    urls = f"{simulator}/v1/chat/completions", f"{simulator}/v1/messages", simulator
    flags = "--model sim-small --api responses --no-stream --tools --rounds 1 --traces t.json"
    done = command("compare", *urls, *flags.split(), "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    saved = tomllib.loads((tmp_path / "run/recipe.toml").read_text())
    assert [arm.get("api") for arm in saved["arms"]] == ["chat", "messages", "responses"]
    assert saved["workload"]["tools"]
    assert [r["chunks"] for r in Run(tmp_path / "run").records(phase="measure")] == [1] * 3


def test_messages_sends_its_key_both_ways_and_never_writes_it_down(tmp_path, monkeypatch):
    monkeypatch.setenv("THE_PHRASE", KEY)
    with scripted(lambda request: refusal(500, f"bad {request.headers['x-api-key']}")) as served:
        arm = {"url": served.url(""), "api": "messages", "api_key_env": "THE_PHRASE"}
        run = run_here(write_recipe(tmp_path, {"a": arm}, load=ONE_ROUND))
    sent = served.requests[0]
    assert (sent.target, sent.headers["anthropic-version"]) == ("/v1/messages", "2023-06-01")
    assert (sent.headers["x-api-key"], sent.headers["authorization"]) == (KEY, f"Bearer {KEY}")
    assert run.records()[0]["error"] == "http_500: bad [redacted]"
    assert not [path for path in run.folder.rglob("*.*") if KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("markers", "split", "price", "usd"),
    [
        ("1h", {}, PRICE, 0.00258),
        ("1h", {"cache_creation": {"ephemeral_1h_input_tokens": 0}}, PRICE, 0.00168),
        ("5m", {"cache_creation": {"ephemeral_1h_input_tokens": 40}}, PRICE, 0.00204),
        ("5m", {"cache_creation": {"ephemeral_1h_input_tokens": 140}}, PRICE, None),
        (
            "5m",
            {"cache_creation": {"ephemeral_1h_input_tokens": 40}},
            {"input": 4, "cache_write": 5, "output": 20},
            None,
        ),
    ],
)
def test_the_reply_says_how_long_writes_live_or_else_the_markers_do(
    tmp_path, markers, split, price, usd
):
    counts = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 100}
    with scripted(lambda _: message(**counts, **split)) as served:
        arm = {"url": served.url(""), "api": "messages", "cache_markers": markers, "price": price}
        alike = {"traces": [small_trace(turns=1, blocks=2)], "load": ONE_ROUND | {"sessions": 3}}
        run = run_here(write_recipe(tmp_path, {"a": arm}, **alike))
    assert run.point("a")["cost_usd"] == usd


def test_a_plan_allows_for_hourly_writes_and_the_raised_limit(tmp_path):
    arms = {name: ARMS[name] | {"url": "127.0.0.1:9"} for name in ("responses", "hour")}
    recipe = write_recipe(
        tmp_path, arms, traces=[small_trace(out=1)], models=MODELS, load=ONE_ROUND
    )
    usual, hourly = abreast.plan(recipe).points
    assert hourly.output_tokens[1] == 3 * 16
    assert hourly.cost_usd[1] - usual.cost_usd[1] == Decimal(8 - 5) * hourly.input_tokens[1] / 10**6


def test_list_prices_and_reservations_know_the_longer_lifetime(tmp_path):
    arms = {"a": {"url": "127.0.0.1:9", "vendor": "anthropic"}}
    recipe = load_recipe(write_recipe(tmp_path, arms, models=[{"name": "claude-haiku-4-5"}])).recipe
    price = quote_for(routes_of(recipe)[0], []).price
    assert price.cost(Usage(0, 0, 0, 0, 10**6)) == 2 * price.input
    price = Price(**{name: Decimal(str(rate)) for name, rate in PRICE.items()})
    assert [price.worst_case(10**6, 0, long_writes=long) for long in (False, True)] == [5, 8]


@pytest.mark.parametrize(
    ("arm", "settings", "words"),
    [
        ({"url": "http://127.0.0.1:9/v1/messages"}, {}, 'Set api = "messages"'),
        ({"url": "${WHERE}", "api": "messages"}, {}, "path of the `responses` API"),
        ({"api": "response"}, {}, "responses"),
        ({"api": "responses", "extra_body": {"store": True}}, {}, "sets `store` itself"),
        ({"api": "responses", "extra_body": {"max_output_tokens": 1}}, {}, "sets the limit"),
        ({"api": "messages", "extra_body": {"system": "s"}}, {}, "sets `system` itself"),
        ({"api": "messages", "extra_body": {"cache_control": {}}}, {}, 'cache_markers = "off"'),
        ({"api": "messages", "output_limit_field": "max_tokens"}, {}, 'api = "chat" only'),
        ({"marker_style": "openai", "cache_markers": "1h"}, {}, "the arm sends none"),
        ({"api": "messages", "marker_style": "openai"}, {}, 'api = "chat" or "responses" only'),
        ({"cache_key_field": "prompt_cache_key"}, {"engine": "agentx"}, "native engine only"),
        ({"extra_body": {"stream": False}}, {}, "the arm has stream = false"),
        ({"extra_body": {"tools": []}}, {"workload": {"tools": True}}, "sets `tools` itself"),
        ({}, {"workload": {"tools": True}, "engine": "agentx"}, "the harness sends no tools"),
        (
            {"api": "messages", "api_key_env": "K", "headers_env": {"X-Api-Key": "L"}},
            {},
            "`api_key_env` sets this header too",
        ),
        (
            {"api": "messages", "cache_markers": "1h"},
            {"models": [{"name": "m", "price": {"input": 1, "cache_write": 2, "output": 3}}]},
            "Add `long_cache_write`",
        ),
        (
            {"api": "messages"},
            {
                "engine": "nemo-gym",
                "workload": {"traces": None, "tasks": "builtin:routing"},
                "load": {"sessions": None},
            },
            "always speaks the Responses API",
        ),
    ],
)
def test_a_setting_that_does_not_go_with_the_api_is_refused(
    tmp_path, monkeypatch, arm, settings, words
):
    monkeypatch.setenv("WHERE", "http://127.0.0.1:9/v1/responses")
    with pytest.raises(abreast.InputError) as caught:
        run_here(write_recipe(tmp_path, {"a": {"url": "127.0.0.1:9"} | arm}, **settings))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("answer", "fix"),
    [
        (refusal(404, "no route"), "may not speak the `messages` API"),
        (refusal(400, "unknown field cache_control"), 'cache_markers = "off"'),
        (refusal(400, "tools need --enable-auto-tool-choice"), "remove `tools`"),
    ],
)
def test_a_probe_finds_what_the_server_does_not_take(tmp_path, answer, fix):
    with scripted(lambda _: answer) as served, pytest.raises(abreast.InputError) as caught:
        arms = {"a": {"url": served.url(""), "api": "messages"}}
        run_here(write_recipe(tmp_path, arms, workload={"tools": True}))
    assert fix in str(caught.value)
    assert "tools" in served.requests[0].body


def test_the_relay_lets_the_harness_reach_any_api(simulator, tmp_path):
    arms = {name: ARMS[name] | {"url": simulator} for name in ("responses", "messages", "whole")}
    assert is_relayed(load_recipe(write_recipe(tmp_path, arms, engine="agentx")).recipe)
    recipe = write_recipe(tmp_path, arms, load=ONE_ROUND, models=MODELS)

    async def ask(caller):
        return caller.arm, await caller.ask('a "quote"', system="be brief")

    run, results = run_relayed(recipe, ask)
    answers = dict(results)
    for arm in ("responses", "messages"):
        *chunks, last = answers[arm].chunks
        assert len([chunk["choices"][0]["delta"]["content"] for chunk in chunks]) == 16
        assert last["choices"][0]["finish_reason"] == "length"
        assert last["usage"]["prompt_tokens"] == measured(run, arm)[0]["input_tokens"]
        assert answers[arm].body.endswith(b"data: [DONE]\n\n")
    assert b'"object": "chat.completion"' in answers["whole"].body
    assert b'"completion_tokens": 16' in answers["whole"].body


def test_the_relay_passes_on_a_failure_in_another_api_without_its_words(tmp_path):
    text = event({"type": "content_block_delta", "delta": {"text": "hi"}})
    error = event({"type": "error", "error": {"message": "private"}})
    with scripted(lambda _: stream(text, error, text)) as served:
        arms = {"a": {"url": served.url(""), "api": "messages"}}
        _, [answer] = run_relayed(write_recipe(tmp_path, arms, load=ONE_ROUND), lambda c: c.ask())
    assert len(answer.chunks) == 1
    assert b"event: error\n: stream_error" in answer.body
    assert b"private" not in answer.body


def test_a_relayed_messages_reply_that_lost_its_cache_reads_has_no_price(tmp_path):
    counts = {"input_tokens": 30, "output_tokens": 1}
    whole = {
        "content": [{"type": "text", "text": "hi"}],
        "stop_reason": "end_turn",
        "usage": counts,
    }

    async def ask(caller):
        await caller.ask()
        caller.export[0].planned_input_tokens = 1000

    with scripted(lambda _: plain(200, whole | {"type": "message"})) as served:
        arms = {"a": {"url": served.url(""), "api": "messages", "stream": False}}
        run, _ = run_relayed(write_recipe(tmp_path, arms, load=ONE_ROUND, models=MODELS), ask)
    [record] = measured(run, "a")
    assert (record["ok"], record["input_tokens"]) == (True, None)
    assert "partial_input" in record["notes"]
    assert run.point("a")["cost_usd"] is None
