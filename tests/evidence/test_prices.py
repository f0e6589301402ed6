"""Which list price a route gets, held against the catalog's own calculation."""

from decimal import Decimal

import genai_prices
import pytest
from support.command import write_recipe
from support.made_up import typical

from abreast.engine.outcome import assume_tier
from abreast.evidence.prices import PriceBook, Quote, quote_for
from abreast.pricing import Price, Usage, split_usage
from abreast.recipe.load import load_recipe
from abreast.recipe.model import Arm, Model
from abreast.recipe.places import SettingError
from abreast.recipe.profiles import profiles
from abreast.recipe.routes import Route
from abreast.runner.preparation import quotes_of

HERE = "http://127.0.0.1:4000/v1/chat/completions"


def route(model, name="a", **arm):
    return Route(
        model=Model(name="m"), arm=Arm(name=name, model=model, **arm), arm_keys=(), override_keys=()
    )


def listed(vendor, model, prompt=1000, **context):
    usage = genai_prices.Usage(
        input_tokens=prompt, cache_read_tokens=600, cache_write_tokens=300, output_tokens=10
    )
    return genai_prices.calc_price(
        usage, model, provider_id=vendor, price_context=context
    ).total_price


@pytest.mark.parametrize(
    ("vendor", "model"),
    [
        ("openai", "gpt-4o-mini"),
        ("openai", "gpt-5.4"),
        ("anthropic", "claude-sonnet-4-5"),
        ("google", "gemini-1.5-pro"),
        ("x-ai", "grok-4.5"),
        ("openrouter", "anthropic/claude-sonnet-4.5"),
        ("azure", "gpt-4.1"),
    ],
)
def test_a_quote_equals_the_catalogs_own_calculation(vendor, model):
    price = quote_for(route(model, vendor=vendor), []).price
    edges = [tier.above_input_tokens + step for tier in price.context_tiers for step in (0, 1)]
    for prompt in (1000, 128_001, 900_000, *edges):
        for tier in {None, *price.service_tiers} - {"us"}:
            ours = price.cost(split_usage(prompt, 600, 300, 10), tier)
            assert ours == listed(vendor, model, prompt, service_tier=tier or "default")
    assert price.covers("default")
    assert not price.covers("gold")


def test_fast_mode_and_inference_in_the_us_cost_more():
    price = quote_for(route("anthropic/claude-opus-5", vendor="anthropic"), []).price
    usual, fast = (listed("anthropic", "claude-opus-5", speed=s) for s in ("standard", "fast"))
    costs = [price.cost(Usage(100, 600, 300, 10), tier) for tier in ("fast", "us", "fast_us")]
    assert costs == [fast, Decimal("1.1") * usual, Decimal("1.1") * fast]
    assert fast > usual
    assert not price.covers("priority")  # bought in advance, and not by the token


@pytest.mark.parametrize(
    ("asked", "named", "usage", "tier"),
    [
        ({"service_tier": "flex"}, None, {}, "flex"),
        ({"service_tier": "priority"}, "default", {}, "default"),  # it was not to be had
        ({"service_tier": "auto"}, None, {}, None),
        ({"speed": "fast"}, "standard", {}, "fast"),
        ({"speed": "fast"}, "standard", {"speed": "standard"}, "standard"),
    ],
)
def test_the_tier_that_was_asked_for_holds_unless_the_reply_names_one(asked, named, usage, tier):
    record = typical("m", "a", 1, 0, 0, 0)
    record.service_tier, record.raw_usage = named, usage
    assume_tier(record, asked)
    assert (record.service_tier, "tier_assumed" in record.notes) == (tier, tier != named)


def test_a_providers_address_selects_its_own_price():
    groq = route("llama-3.3-70b-versatile", url="https://api.groq.com/openai/v1/chat/completions")
    cost = quote_for(groq, []).price.cost(Usage(100, 600, 300, 10))
    assert cost == listed("groq", "llama-3.3-70b-versatile")
    assert quote_for(groq, [], "nobody-knows").price is None


@pytest.mark.parametrize("name", ["deepseek-r1:8b", "deepseek-chat", "openai/gpt-4o"])
@pytest.mark.parametrize("url", [HERE, "https://gpu.example.com/v1/chat/completions"])
def test_a_name_alone_gets_no_price(name, url):
    alone = route(name, url=url)
    assert quote_for(alone, [alone]).price is quote_for(alone, [alone], name).price is None


@pytest.mark.parametrize(
    ("asked", "served", "vendor", "is_priced"),
    [
        ("gpt-4o", None, None, True),
        ("openai/gpt-4o", None, None, True),
        ("alias", "gpt-4o", None, True),
        ("gpt-4o", None, "local", False),
        ("gpt-4o:latest", None, None, False),
        ("gpt-4o", "deepseek-r1:8b", None, False),  # a fallback
    ],
)
def test_an_unknown_host_takes_the_price_of_the_very_model_that_another_arm_buys(
    asked, served, vendor, is_priced
):
    routes = [route(asked, url=HERE, vendor=vendor), route("gpt-4o", "b", vendor="openai")]
    theirs = quote_for(routes[1], routes).price
    assert theirs.input > 0
    assert quote_for(routes[0], routes, served).price == (theirs if is_priced else None)


@pytest.mark.parametrize(
    ("model", "vendor"), [("deepseek-reasoner", "deepseek"), ("openai/gpt-oss-120b", "groq")]
)
def test_a_model_that_anyone_can_serve_takes_no_price_from_another_arm(model, vendor):
    routes = [route(model, url=HERE), route(model, "b", vendor=vendor)]
    assert [bool(quote_for(each, routes).price) for each in routes] == [False, True]


def test_the_catalog_knows_every_profiles_vendor_and_a_misspelt_one_is_refused():
    for profile in profiles().values():
        quote_for(route("m", vendor=profile.arm.get("vendor")), [])
    with pytest.raises(SettingError, match="no prices are listed for `antropic`"):
        quote_for(route("m", vendor="antropic"), [])


def test_a_run_that_was_priced_by_name_keeps_its_budget_when_it_is_played_again(tmp_path):
    arms = {"hosted": {"url": HERE, "owned": False}, "own": HERE}
    path = write_recipe(tmp_path, arms, models=[{"name": "gpt-4o"}], budget={"usd": 1})
    recipe, price = load_recipe(path).recipe, Price(input=Decimal(1), output=Decimal(2))
    with pytest.raises(SettingError, match="has no price on arm `hosted`"):
        quotes_of(recipe, None)
    earlier = [Quote(model="gpt-4o", arm=arm, price=price, source="a catalog") for arm in arms]
    assert [quote.price for quote in quotes_of(recipe, None, earlier)] == [price, None]


def rate(usd):
    return {"input": usd, "output": usd}


@pytest.mark.parametrize(
    ("kind", "big", "router", "model", "prices", "expected"),
    [
        ("tasks", {"price": rate(9)}, {}, {}, {"auto": rate(1)}, None),
        ("traces", {"price": rate(9)}, {}, {}, {"auto": rate(1)}, None),
        ("tasks", {"price": rate(9)}, {"price": rate(1)}, {}, {}, None),
        ("tasks", {"price": rate(9)}, {}, {"price": rate(1)}, {}, None),
        ("tasks", {}, {"model": "gpt-4o", "vendor": "openai"}, {}, {}, None),
        ("tasks", {}, {}, {}, {"auto": rate(1), "big": rate(9)}, 9),
        ("tasks", {}, {}, {"price": rate(9)}, {}, 9),
        ("tasks", {"price": rate(9)}, {"price": rate(1)}, {"aliases": ["big"]}, {}, 1),
        ("traces", {"price": rate(9)}, {"price": rate(10)}, {}, {}, 10),  # a gateway's markup
    ],
)
def test_another_arms_model_is_not_priced_as_the_one_that_was_asked_for(
    tmp_path, kind, big, router, model, prices, expected
):
    arms = {"a": {"url": HERE, "model": "big"} | big, "b": {"url": HERE, "model": "auto"} | router}
    settings = {"models": [{"name": "m"} | model], "prices": prices}
    if kind == "tasks":
        settings["workload"] = {"traces": None, "tasks": "builtin:routing"}
        settings["load"] = {"sessions": None}
    recipe = load_recipe(write_recipe(tmp_path, arms, **settings)).recipe
    price = PriceBook(recipe, quotes_of(recipe, None)).price("m", "b", "big")
    assert (price and price.input) == expected
