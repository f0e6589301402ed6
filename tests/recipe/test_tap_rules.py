"""A tap changes nothing of what a recipe may spend, or is taken to reach."""

import pytest
from support.command import write_recipe

from abreast.errors import InputError
from abreast.evidence.prices import quote_for
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of
from abreast.runner.environment import check_environment
from abreast.runner.trust import actions_of

AT_TAP = "http://127.0.0.1:{tap.port}/v1"
OPENAI = "https://api.openai.com/v1"
PAID = {"url": AT_TAP, "owned": False}


def checked(folder, arms, **settings):
    """Read a recipe as a run would before it sends anything."""
    source = load_recipe(write_recipe(folder, arms, budget={"tokens": 9}, **settings))
    with source.locating_errors():
        check_environment(source, source.variables)
    return source


@pytest.mark.parametrize("url", [AT_TAP, "localhost:8123"])
def test_profile_and_price_are_those_of_the_taps_upstream(tmp_path, url):
    arms = {"tapped": PAID | {"url": url}, "plain": PAID | {"url": OPENAI}}
    settings = {"tap": {"url": OPENAI, "port": 8123}, "models": [{"name": "gpt-4o"}]}
    routes = tapped, plain = routes_of(checked(tmp_path, arms, **settings).recipe)
    assert (tapped.arm.profile, tapped.arm.vendor) == ("openai", plain.arm.vendor)
    assert quote_for(tapped, routes, None).price == quote_for(plain, routes, None).price
    assert quote_for(tapped, routes, None).price


def test_trust_and_the_digest_know_where_the_tap_leads(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up")
    arms = {"direct": PAID | {"api_key_env": "MY_KEY"}}
    one, other = (checked(tmp_path, arms, tap={"url": f"https://{h}.invalid"}) for h in "ab")
    actions = list(actions_of(one, lambda *_: None))
    assert "send $MY_KEY to a.invalid, by way of the tap" in actions
    assert "pass all that is sent to the tap, keys included, on to a.invalid" in actions
    assert recipe_digest(one.recipe, "0", None) != recipe_digest(other.recipe, "0", None)


@pytest.mark.parametrize(
    ("arms", "settings", "words"),
    [
        ({"a": AT_TAP}, {"tap": {"url": OPENAI}}, "`a` is marked as owned"),
        ({"a": PAID, "b": "127.0.0.1:9"}, {"tap": {"url": "https://a.invalid"}}, "`b` is marked"),
        ({"a": PAID}, {"tap": {"url": "a.invalid"}}, "keys would travel unencrypted"),
        ({"a": PAID}, {"tap": {"url": "https://ada:pw@a.invalid"}}, "has a login"),
        ({"a": PAID}, {"tap": {"url": "localhost:81/v1", "port": 81}}, "would call itself"),
        ({"a": PAID}, {"tap": {"url": "ftp://a.invalid"}}, "not an HTTP or HTTPS URL"),
        ({"a": PAID}, {"tap": {"url": "127.0.0.1:{sim.port}"}}, "no service `sim`"),
        ({"a": PAID}, {"tap": {"url": OPENAI}, "engine": "agentx"}, "needs the native engine"),
        ({"a": PAID}, {}, "no service `tap`"),
    ],
)
def test_what_is_refused(tmp_path, arms, settings, words):
    with pytest.raises(InputError, match=words):
        checked(tmp_path, arms, **settings)
