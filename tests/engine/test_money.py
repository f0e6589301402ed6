import json
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import run_recipe, small_trace, write_recipe
from support.lifecycle import events, run_here
from support.provider import Answer, providing

import abreast
from abreast.pricing import ContextTier, Price, Tariff, Usage

USAGE = {"prompt": 1000, "cached": 600, "written": 300, "output": 10}
REQUESTS = 3


def exact_summary(run):
    return json.loads((run.folder / "summary.json").read_text(), parse_float=Fraction)


def costs_of(folder, answers, arms=None, **settings):
    """Give each arm its own answer, and return the run and each arm's USD for a request."""
    trace = small_trace()  # one size, or a count that is always the same would not be believed
    trace["requests"] = [trace["requests"][0] | {"t": turn} for turn in range(REQUESTS)]
    with providing(lambda request: answers[request.path.split("/")[1]]) as provider:
        urls = {name: {"url": provider.url(name)} | (arms or {}).get(name, {}) for name in answers}
        run = run_here(write_recipe(folder, urls, traces=[trace], load={"rounds": 1}, **settings))
    first_models = exact_summary(run)["points"][: len(answers)]
    return run, {p["arm"]: p["cost_usd"] and p["cost_usd"] / REQUESTS for p in first_models}


def micro(amount):
    return Fraction(amount) / 10**6


def listed(model, tier=None, *, prompt, cached, written, output, provider=None):
    usage = genai_prices.Usage(
        input_tokens=prompt,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        output_tokens=output,
    )
    context = {"service_tier": tier} if tier else None
    return genai_prices.calc_price(
        usage, model, provider_id=provider, price_context=context
    ).total_price


def test_cost_equals_exactly_what_the_servers_own_log_gives(tmp_path, yardstick):
    rates = {"input": "0.137", "cached_input": "0.0311", "output": "2.7183"}
    models = [{"name": "m", "price": {name: float(rate) for name, rate in rates.items()}}]
    arms = {"cold": yardstick.url("cached=0"), "warm": yardstick.url("cached=33")}
    run = run_recipe(write_recipe(tmp_path, arms, models=models))
    fresh, read, output = map(Fraction, rates.values())

    def usd(rows):
        return sum(
            micro((row["prompt_tokens"] - hits) * fresh + hits * read + row["tokens"] * output)
            for row in rows
            for hits in [33 if "cached=33" in row["path"] else 0]
        )

    measured = [row for row in yardstick.log() if row["max_tokens"] == 8]
    summary = exact_summary(run)
    for point, path in zip(summary["points"], ["cached=0", "cached=33"], strict=True):
        rows = [row for row in measured if path in row["path"]]
        tokens = sum(row["prompt_tokens"] + row["tokens"] for row in rows)
        assert (len(rows), point["cost_usd"]) == (6, usd(rows))
        assert point["usd_per_million_tokens"] == pytest.approx(usd(rows) / micro(tokens))
        assert point["usd_per_session"] == pytest.approx(usd(rows) / 2)
    assert summary["warmup"]["cost_usd"] == usd(yardstick.log()) - usd(measured)


def test_each_bucket_and_tier_has_its_own_rate(tmp_path):
    price = {
        "input": 3,
        "cached_input": 0.3,
        "cache_write": 3.75,
        "output": 15,
        "context_tiers": [{"above_input_tokens": 1000, "input": 6, "output": 20}],
        "service_tiers": {"flex": {"input": 1, "output": 2, "per_request": 0.001}},
    }
    answers = {
        "buckets": Answer(**USAGE),
        "long": Answer(**USAGE | {"prompt": 1001}),
        "flex": Answer(**USAGE, service_tier="flex"),
        "default": Answer(**USAGE, service_tier="default"),
        "contradictory": Answer(**USAGE | {"prompt": 899}),
    }
    _, costs = costs_of(tmp_path, answers, models=[{"name": "m", "price": price}])
    assert costs == {
        "buckets": micro(300 + 180 + 1125 + 150),
        "long": micro(1001 * 6 + 200),
        "flex": micro(1000 + 20 + 1000),
        "default": micro(300 + 180 + 1125 + 150),
        "contradictory": None,
    }


def test_a_reply_is_priced_by_the_model_that_answered(tmp_path):
    def flat(rate):
        return {"input": rate, "output": rate}

    names = {
        "own": "vendor/m-2026-01-31",
        "resold": "m",
        "other": "big",
        "alias": "huge",
        "table": "side",
        "catalog": "gpt-4o-mini",
        "stranger": "nobody-knows",
    }
    run, costs = costs_of(
        tmp_path,
        {arm: Answer(**USAGE, model=model) for arm, model in names.items()},
        arms={"resold": {"price": flat(2)}, "catalog": {"vendor": "openai"}},
        models=[
            {"name": "m", "price": flat(1)},
            {"name": "big", "aliases": ["huge"], "price": flat(5)},
        ],
        prices={"side": flat(7)},
    )
    assert costs == {
        "own": micro(1010),
        "resold": micro(2020),
        "other": micro(5050),
        "alias": micro(5050),
        "table": micro(7070),
        "catalog": listed("gpt-4o-mini", **USAGE),
        "stranger": None,
    }
    assert run.point("stranger", model="m")["usd_per_million_tokens"] is None
    assert run.summary["warmup"]["cost_usd"] is None


@pytest.fixture(scope="module")
def catalog_run(tmp_path_factory):
    answers = {
        "plain": Answer(**USAGE),
        "dated": Answer(**USAGE, model="gpt-4o-2024-05-13"),
        "priority": Answer(**USAGE, service_tier="priority"),
        "gold": Answer(**USAGE, service_tier="gold"),
        "unsaid": Answer(**USAGE),
        "gateway": Answer(**USAGE, model="gpt-4o-2024-05-13"),
    }
    arms = {name: {"vendor": "openai"} for name in answers if name != "gateway"}
    arms["unsaid"]["extra_body"] = {"service_tier": "priority"}
    return costs_of(tmp_path_factory.mktemp("catalog"), answers, arms, models=[{"name": "gpt-4o"}])


def test_list_prices_follow_the_snapshot_and_tier_that_answered(catalog_run):
    _, costs = catalog_run
    assert costs["plain"] == listed("gpt-4o", **USAGE)
    assert costs["dated"] == listed("gpt-4o-2024-05-13", **USAGE) != costs["plain"]
    assert costs["priority"] == listed("gpt-4o", "priority", **USAGE) != costs["plain"]


def test_a_gateway_costs_no_less_for_being_on_this_machine_or_for_not_naming_the_tier(catalog_run):
    _, costs = catalog_run
    assert (costs["gateway"], costs["unsaid"]) == (costs["dated"], costs["priority"])


def test_a_tier_that_the_catalog_lacks_is_unknown_and_not_standard(catalog_run):
    assert catalog_run[1]["gold"] is None


def test_list_prices_are_frozen_so_that_verify_needs_no_catalog(catalog_run):
    run, _ = catalog_run
    source = f"genai-prices {genai_prices.__version__}: openai/gpt-4o"
    assert {quote["source"] for quote in run.receipt["prices"]} == {
        source,
        f"{source}, as on plain",
    }
    later = {event["quote"]["arm"]: event["quote"] for event in events(run.folder, "quoted")}
    assert ([*later], later["dated"]["source"]) == (["dated", "gateway"], f"{source}-2024-05-13")
    without = "import sys; sys.modules['genai_prices'] = None; import abreast.__main__"
    subprocess.run([sys.executable, "-c", without, "verify", run.folder], check=True)


def test_a_price_without_tiers_holds_for_any_tier():
    assert Price(input=Decimal(1), output=Decimal(1)).covers("gold")


amounts = st.integers(0, 50).map(Decimal)
rates = st.fixed_dictionaries(dict.fromkeys(Tariff.__struct_fields__[:5], amounts))
counts = st.integers(0, 40)


@given(rates, rates, rates, st.builds(Usage, *[counts] * 5), counts)
def test_no_request_costs_more_than_its_worst_case(base, long, flex, usage, slack):
    price = Price(
        **base,
        context_tiers=(ContextTier(**long, above_input_tokens=50),),
        service_tiers={"flex": Tariff(**flex)},
    )
    worst = price.worst_case(
        sum(usage) - usage.output + slack, usage.output, long_writes=usage.long_cache_write > 0
    )
    assert max(price.cost(usage), price.cost(usage, "flex")) <= worst


def test_dollars_alone_cannot_guard_a_model_without_a_price(tmp_path):
    with providing() as provider, pytest.raises(abreast.InputError, match="has no price"):
        arms = {"a": {"url": provider.url(), "owned": False}}
        run_here(write_recipe(tmp_path, arms, budget={"usd": 1}))
