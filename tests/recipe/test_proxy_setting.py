"""Which proxy a URL gets. Nothing is sent."""

import os

import pytest
from support.command import write_recipe
from support.forward_proxy import HOST, LOGIN

from abreast.errors import InputError
from abreast.integrations.registry import gateway_of
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import load_recipe, parse_recipe
from abreast.recipe.proxies import proxy_for
from abreast.runner.trust import actions_of

ALL = {"HTTPS_PROXY": "http://secure:1", "HTTP_PROXY": "plain:2", "ALL_PROXY": "https://any/"}


def chosen(monkeypatch, url, variables, setting="auto"):
    monkeypatch.setattr(os, "environ", variables)
    proxy = proxy_for(url, setting, ("proxy",), variables, {})
    return proxy and proxy.address


@pytest.mark.parametrize(
    ("url", "variables", "address"),
    [
        (f"https://{HOST}", {}, None),
        (f"https://{HOST}", ALL, "http://secure:1"),
        (f"http://{HOST}", ALL, "http://plain:2"),
        (f"http://{HOST}", {"HTTPS_PROXY": "secure:1"}, None),
        (f"http://{HOST}", ALL | {"HTTP_PROXY": ""}, "https://any:443"),
        (f"https://{HOST}", ALL | {"https_proxy": "[fd00::1]:3"}, "http://[fd00::1]:3"),
        (f"https://{HOST}", ALL | {"NO_PROXY": "a.invalid, .example.invalid"}, None),
        (f"https://{HOST}", ALL | {"no_proxy": "ample.invalid"}, "http://secure:1"),
        (f"https://{HOST}", ALL | {"no_proxy": "*"}, None),
        (f"https://{HOST}:8443", ALL | {"NO_PROXY": f"{HOST}:8443"}, None),
        ("http://192.0.2.7:8000", ALL | {"NO_PROXY": "192.0.2.0/24"}, None),
        ("http://192.0.3.7:8000", ALL | {"NO_PROXY": "192.0.2.0/24"}, "http://plain:2"),
        (f"https://{HOST}", {"ALL_PROXY": "socks5://any:1", "NO_PROXY": HOST}, None),
        *(
            (f"http://{host}:8000", ALL, None)
            for host in ("localhost", "a.localhost", "127.0.0.2", "[::1]", "0.0.0.0")
        ),
    ],
)
def test_the_variables_choose_as_in_other_tools(monkeypatch, url, variables, address):
    assert chosen(monkeypatch, url, variables) == address


def test_the_setting_goes_before_the_variables_and_also_holds_for_loopback(monkeypatch):
    variables = ALL | {"NO_PROXY": "127.0.0.1", "MINE": "mine:4"}
    assert chosen(monkeypatch, f"https://{HOST}", variables, "none") is None
    assert chosen(monkeypatch, "http://127.0.0.1", variables, "${MINE}") == "http://mine:4"


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("socks5h://ada:hunter2@host:1080", "a socks5h:// proxy is not supported"),
        *(
            (url, "this is not a proxy's URL")
            for url in ("http://ada:hunter2/x@host", "http://ada:1#hunter2@host", "off", "h:0")
        ),
    ],
)
def test_a_bad_url_is_refused_at_its_place_and_not_repeated(monkeypatch, tmp_path, url, problem):
    with pytest.raises(InputError, match=f"^HTTPS_PROXY: {problem}") as by_variable:
        chosen(monkeypatch, f"https://{HOST}", {"HTTPS_PROXY": url})
    with pytest.raises(InputError, match=rf"toml:\d+: arms\[0\].proxy: {problem}") as by_setting:
        load_recipe(write_recipe(tmp_path, {"a": {"url": HOST, "proxy": url}}))
    assert "hunter2" not in f"{by_variable.value} {by_setting.value}"


def loaded(folder, **arm):
    arms = {"a": {"url": f"https://{HOST}", "api_key_env": "KEY"} | arm}
    return load_recipe(write_recipe(folder, arms))


def test_a_digest_holds_a_named_proxy_but_neither_its_login_nor_the_variables(tmp_path):
    settings = ["auto", "none", f"{LOGIN}@one:1", "bob:other-password@one:1", f"{LOGIN}@two:1"]
    auto, none, one, same, two = (
        recipe_digest(loaded(tmp_path, proxy=each).recipe, "", None) for each in settings
    )
    assert auto == none != one == same != two


def test_a_recipe_stored_before_proxies_goes_direct_as_it_did(tmp_path):
    new = loaded(tmp_path)
    old, stored = (
        parse_recipe(text, name="", folder=tmp_path, stored=True).recipe.arms[0].proxy
        for text in (new.text, new.portable_text)
    )
    assert (old, stored) == ("none", "auto")


def test_trust_is_asked_for_with_the_proxy_that_a_key_would_pass(tmp_path):
    actions = set(actions_of(loaded(tmp_path, proxy="http://x:${OTHER}@theirs:1"), gateway_of))
    assert {f"send $KEY to {HOST} through the proxy theirs:1", "send $OTHER to theirs:1"} < actions
