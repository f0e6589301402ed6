import json

import pytest
from support.catalog_runs import catalog_recipe, entry, kinds, live_grants, transcripts
from support.command import small_trace
from support.lifecycle import run_here

import abreast


def test_every_entry_is_run_or_reported_and_the_catalog_is_frozen(tmp_path, service, upstream):
    recipe = catalog_recipe(tmp_path, service, upstream, names=(), load={"rounds": 1})
    run = run_here(recipe)
    assert [point["model"] for point in run.summary["points"]] == ["small"] * 2 + ["large"] * 2
    for text in (run.stderr, " ".join(run.summary["notes"]), " ".join(abreast.plan(recipe).notes)):
        assert "`unmapped` was not run: the recipe gives it no direct `url`" in text
        assert "`withdrawn` was not run: it is unavailable" in text
    assert run.receipt["expansion"]["catalog"]["large"]["context_window"] == 1_000_000
    assert run.receipt["prices"][3] == {
        "model": "large",
        "arm": "proxy",
        "served_model": None,
        "price": {"input": 0.75, "output": 3.75},
        "source": "provider",
    }


def test_a_reproduction_keeps_the_catalog_and_verifying_needs_no_service(
    tmp_path, service, upstream, monkeypatch
):
    first = run_here(catalog_recipe(tmp_path, service, upstream))
    dearer = {"input_per_million_tokens": 900_000, "output_per_million_tokens": 900_000}
    service.set(catalog=[entry("small", max_output=24, pricing=dearer, default=True)])
    again = abreast.reproduce(first.folder, out=tmp_path / "again").result.summary
    assert again.recipe_digest == first.summary["recipe_digest"]
    assert again.ledgers[0].differing_figures == ["cost_usd"]
    service.set(catalog=[entry("small", max_output=120, default=True)])
    with pytest.raises(abreast.InputError, match="output cap of 120, not 24"):
        abreast.reproduce(first.folder, out=tmp_path / "unlike")
    monkeypatch.delenv("OPENAGENTS_TOKEN")
    assert abreast.verify(first.folder).problems == []


def test_each_model_plays_only_the_traces_that_fit_its_window(tmp_path, service, upstream):
    service.set(catalog=[entry("small", context_window=1000), entry("large", "sim-large")])
    traces = [small_trace("short"), small_trace("long", blocks=40)]
    load = {"rounds": 1, "sessions": 2}
    run = run_here(catalog_recipe(tmp_path, service, upstream, names=(), traces=traces, load=load))
    played = {(r["model"], r["stream"]) for r in run.records(phase="measure")}
    assert played == {("small", "short"), ("large", "short"), ("large", "long")}
    assert "1 of 2 traces are over the context of `small`" in " ".join(run.summary["notes"])


def test_the_earlier_revision_works_under_its_own_prefix(tmp_path, start_service, upstream):
    service = start_service("--prefix", "/api/v3", "--revision", "earlier")
    with pytest.raises(abreast.InputError, match="api_prefix"):
        abreast.plan(catalog_recipe(tmp_path, service, upstream))
    run = run_here(catalog_recipe(tmp_path, service, upstream, provider={"api_prefix": "/api/v3"}))
    [thread] = transcripts(service)
    assert (run.summary["verdict"], run.summary["ledgers"][0]["matches"]) == ("pass", True)
    assert (kinds(thread)[-1], live_grants(service)) == ("verdict", [])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"names": ["smal"]}, "the catalog has no `smal`. Did you mean `small`?"),
        ({"names": ["unmapped"]}, "nothing can be run"),
        ({"provider": {"name": "openagent"}}, "Did you mean `openagents`?"),
        ({"provider": {"prefix": "/api"}}, "Did you mean `api_prefix`?"),
        ({"arms": [{"name": "proxy"}, {"name": "direct"}]}, "cannot be the baseline"),
        ({"provider": {"arm": "gateway"}}, "no arm `gateway`"),
        ({"provider": {"token_env": "NOT_SET_HERE"}}, "NOT_SET_HERE is not set"),
        ({"provider": {"token_env": "WRONG_SCOPE"}}, "lacks the scope chat:account"),
        ({"provider": {"origin": "http://service.invalid"}}, "would travel unencrypted"),
        ({"arms": [{"name": "direct"}, {"name": "proxy", "owned": True}]}, "decides `owned`"),
        (
            {"arms": [{"name": "direct", "extra_body": {"ignore_eos": True}}, {"name": "proxy"}]},
            "the proxy silently drops `ignore_eos`",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_is_opened(
    tmp_path, shared_service, upstream, monkeypatch, settings, words
):
    monkeypatch.setenv("OPENAGENTS_TOKEN", shared_service.token)
    monkeypatch.setenv("WRONG_SCOPE", "oa_pat_forge.only")
    shared_service.set(tokens={"oa_pat_forge.only": {"scopes": ["forge:write"]}})
    with pytest.raises(abreast.InputError) as caught:
        run_here(catalog_recipe(tmp_path, shared_service, upstream, **settings))
    assert words in str(caught.value)
    assert (shared_service.state()["threads"], (tmp_path / "run").exists()) == ([], False)


def test_the_budget_reserves_the_models_true_cap(tmp_path, service, upstream):
    service.set(catalog=[entry("small", max_output=131_000)])
    recipe = catalog_recipe(tmp_path, service, upstream, budget={"tokens": 100_000})
    assert abreast.plan(recipe).points[1].output_tokens[1] == 6 * 131_000
    run = run_here(recipe)
    assert (run.summary["reasons"], service.state()["proxy_calls"]) == (["incomplete"], [])
    assert "may take 131," in json.dumps(run.summary["notes"])


def test_a_router_is_reported_and_a_gift_or_a_guess_does_not_price_the_direct_arm(
    tmp_path, service, upstream
):
    free = {"input_per_million_tokens": 0, "output_per_million_tokens": 0}
    catalog = [entry("small", pricing=free), entry("large", pricing_basis="provisional")]
    service.set(catalog=[*catalog, entry("openrouter/free", provider="openrouter")])
    models = [
        {"name": e, "arms": {"direct": {"model": "sim-small"}}}
        for e in ("small", "large", "openrouter/free")
    ]
    plan = abreast.plan(catalog_recipe(tmp_path, service, upstream, names=(), models=models))
    assert [point.cost_usd is None for point in plan.points] == [True, False, True, False]
    assert "`openrouter/free` was not run: the model that answers varies" in " ".join(plan.notes)
