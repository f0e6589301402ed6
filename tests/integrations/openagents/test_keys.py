"""The key API, against its stand-in."""

import copy
import os
import sys
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from support.command import small_trace, write_recipe
from support.forward_proxy import forward_proxy
from support.lifecycle import run_here
from support.real_stack import files_holding
from support.servers import serving_warm

import abreast
from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.evidence.stored import StoredRun
from abreast.runner.providers import load_provider

pytestmark = pytest.mark.slow

STANDIN = Path(__file__).parents[3] / "examples/openagents/key_standin.py"
KEY = "oak_k1.standin-test-secret"


@pytest.fixture(scope="module")
def started(upstream):
    with (
        serving_warm([sys.executable, STANDIN, upstream], env={"OPENAGENTS_TOKEN": KEY}) as origin,
        httpx.Client(base_url=origin, trust_env=False, verify=False) as control,
    ):
        yield control, control.get("/_standin").json()


@pytest.fixture
def state(started, monkeypatch):
    """Replace parts of a fresh state, and return all of it."""
    control, first = started
    monkeypatch.setenv("OPENAGENTS_TOKEN", KEY)
    monkeypatch.setenv("OLD_TOKEN", "oa_pat_made-up")
    monkeypatch.setenv("OPENAGENTS_ORIGIN", str(control.base_url))
    control.post("/_standin", json=first)
    return lambda **parts: control.post("/_standin", json=parts).json()


@pytest.fixture
def recipe(tmp_path, upstream, state):
    def write(model="small", arm=None, provider=None, **settings):
        table = {"name": "openagents", "models": [f"sim/{model}"]} | (provider or {})
        document = {
            "provider": {name: value for name, value in table.items() if value},
            "arms": [{"name": "direct", "url": f"{upstream}/v1"}, {"name": "proxy"} | (arm or {})],
            "models": [
                {"name": f"sim/{size}", "arms": {"direct": {"model": f"sim-{size}"}}}
                for size in ("small", "large")
            ],
            "budget": {"usd": 1},
            "load": {"rounds": 1, "start_ratio": [0, 0]},
        }
        return write_recipe(tmp_path, {}, **document | settings)

    return write


def notes_of(run):
    return " ".join(run.summary["notes"])


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_pinned_upstream_is_priced_by_its_own_rates_and_metered(recipe, state, upstream, api):
    state(workspace="ws_1")
    provider = {"upstreams": {"sim/large": "vertex"}, "workspace": "ws_1"}
    direct = {"name": "direct", "url": f"{upstream}/v1", "cache_key_field": "prompt_cache_key"}
    run = run_here(recipe("large", None, provider, arms=[direct, {"name": "proxy", "api": api}]))
    assert "prompt_cache_key" in state()["calls"][-1]["fields"]
    pins = [call["openagents"] for call in state()["calls"]]
    assert pins == [{"route": {"only": ["vertex"]}, "privacy": "strict"}] * len(pins)
    assert [(quote["source"], quote["price"]) for quote in run.receipt["prices"]] == [
        ("provider's catalog", {"input": 0.75, "cached_input": 0.075, "output": 3.75}),
        ("provider", {"input": 0.7875, "cached_input": 0.07875, "output": 3.9375}),
    ]
    [ledger] = run.summary["ledgers"]
    charged = (
        state()["usage"][r["gateway_request_id"]] for r in run.records(arm="proxy", phase="measure")
    )
    usd = sum(Decimal(usage["charged"]["usd"]) for usage in charged)
    assert ledger["figures"]["cost_usd"]["metered"] == float(usd) > 0
    assert ledger["figures"]["cached_tokens"]["metered"] > 0
    assert (ledger["matches"], ledger["confirms_cost"]) == (True, True)
    assert "turns the cache of `vertex` off" in notes_of(run)
    assert files_holding(run, KEY) == [] and abreast.verify(run.folder).problems == []


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"surcharge": 1.1}, "ledger_mismatch"),
        ({"usage_status": 404}, "ledger_mismatch"),
        ({"usage_status": 500}, "ledger_unavailable"),
    ],
)
def test_a_ledger_that_differs_or_cannot_be_read_is_never_a_match(recipe, state, fault, code):
    state(**fault)
    assert code in run_here(recipe()).codes("proxy")


def test_a_promotion_is_billed_and_free_requests_count_at_the_rate_card(recipe, state):
    models = state()["models"]
    [offer] = models["sim/small"]
    offer["prices"].append(promoted := copy.deepcopy(offer["prices"][1]) | {"kind": "promotion"})
    promoted["input"]["price_usd"] = "0.05"
    state(models=models, free_requests=100)
    run = run_here(recipe())
    assert [quote["price"]["input"] for quote in run.receipt["prices"]] == [0.15, 0.05]
    assert run.summary["ledgers"][0]["confirms_cost"]
    assert "is a promotion" in notes_of(run) and "were free" in notes_of(run)


def test_no_upstream_is_guessed_and_privacy_is_not_lowered_unasked(recipe):
    notes = " ".join(abreast.plan(recipe(provider={"models": None})).notes)
    assert "`sim/large` was not run: the provider's `upstreams` names none" in notes
    assert "(`vercel`, `vertex`)" in notes and "`openagents/auto` was not run" in notes
    vercel = {"upstreams": {"sim/large": "vercel"}}
    with pytest.raises(abreast.InputError, match='needs privacy = "standard"'):
        abreast.plan(recipe("large", provider=vercel))
    assert abreast.plan(recipe("large", provider=vercel | {"privacy": "standard"}))


def test_a_trace_that_the_service_would_refuse_is_played_on_no_arm(recipe, state):
    models = state()["models"]
    models["sim/small"][0]["context"] = 3000
    state(models=models)
    # It has fewer tokens than the context, but more than four bytes for each.
    traces = [small_trace("short"), small_trace("long", blocks=40)]
    run = run_here(recipe(traces=traces, load={"rounds": 1, "sessions": 2}))
    assert {(r["stream"], r["ok"]) for r in run.records(phase="measure")} == {("short", True)}


@pytest.mark.parametrize(
    ("parts", "settings", "words"),
    [
        ({"limits": {"expires_at": 1}}, {}, "this key has expired"),
        ({"limits": {"models": ["sim/large"]}}, {}, "may not call `sim/small`"),
        ({"limits": {"max_price": {"output": "0.5"}}}, {}, r"at most \$0.5 a million output"),
        ({"workspace": "ws_1"}, {}, "name one as the provider's `workspace`"),
        ({}, {"provider": {"token_env": "OLD_TOKEN"}}, "HTTP 401 unauthorized Unknown key.* oak_"),
        ({}, {"provider": {"upstreams": {"sim/smal": "zai"}}}, "Did you mean `sim/small`"),
        ({}, {"arm": {"api": "messages"}}, "has no Messages API"),
        ({}, {"arm": {"extra_body": {"openagents": {"pay": "mine"}}}}, "provider writes this"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(recipe, state, parts, settings, words):
    state(**parts)
    with pytest.raises(abreast.InputError, match=words):
        run_here(recipe(**settings))
    assert state()["calls"] == []


@pytest.mark.parametrize(
    ("parts", "warning", "reason"),
    [
        ({"limits": {"requests_per_minute": 6}}, "6 requests a minute", "cap is 6 requests"),
        ({"balance_usd": 0.0012}, "balance leaves less than the budget", "http_402"),
    ],
)
def test_the_accounts_limit_stops_the_run_and_is_no_failure_of_the_hop(
    recipe, state, parts, warning, reason
):
    state(**parts)
    stopped = run_here(path := recipe(load={"rounds": 3, "start_ratio": [0, 0]}))
    assert warning in stopped.stderr and reason in notes_of(stopped)
    assert len(stopped.records(ok=False)) == 1 and "incomplete" in stopped.summary["reasons"]
    state(limits={}, balance_usd=10)
    resumed = run_here(path, resume=True)
    assert (resumed.point("proxy")["failed"], resumed.summary["verdict"]) == (0, "pass")


def test_a_stream_that_was_cut_off_is_no_mismatch_but_its_hold_is_noted(recipe):
    load = {"rounds": 1, "sessions": None, "duration_s": 0.3, "grace_s": 0, "start_ratio": [0, 0]}
    run = run_here(recipe(traces=[small_trace(out=2000)], load=load))
    assert run.point("proxy")["errors"] == {"cut_off": 1}
    assert "ledger_mismatch" not in run.codes("proxy") and "on hold" in notes_of(run)


def test_a_run_has_no_gym_to_go_to_and_is_not_repeated_on_the_other_api(
    recipe, shared_service, monkeypatch, tmp_path
):
    stored = StoredRun(run_here(recipe()).folder)
    provider = load_provider(stored.recipe.provider, os.environ)
    assert provider.publish(stored, summarise(Analysis(stored)), dry_run=False) == []
    monkeypatch.setenv("OPENAGENTS_ORIGIN", shared_service.base)
    monkeypatch.setenv("OPENAGENTS_TOKEN", shared_service.token)
    with pytest.raises(abreast.InputError, match="another API than when this run was made"):
        abreast.reproduce(stored.folder, out=tmp_path / "again")


def test_the_accounts_calls_take_the_providers_proxy(recipe):
    with forward_proxy() as proxy:
        abreast.plan(recipe(provider={"proxy": proxy.url()}))
    assert [target.rpartition("/")[2] for _, target in proxy.asked] == ["models", "key"]
