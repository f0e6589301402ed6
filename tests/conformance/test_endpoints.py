"""Where a key may go. These only write endpoints out, so nothing is sent whatever they find."""

from pathlib import Path

import pytest

from abreast.conformance.settings import endpoints_of, source_of, validated
from abreast.recipe.places import SettingError

VARIABLES = {"KEY": "sk-planted-0123456789", "HOST": "gw.invalid", "URL": "https://gw.invalid"}
KEYED = {"api_key_env": "KEY"}


def chat_url(url, **settings):
    table = {"name": "g", "model": "m", "url": url, **settings}
    (gateway,) = validated({"gateways": [table]}).gateways
    return endpoints_of(gateway, (), source_of("", Path(), ""), VARIABLES, 1, 2)[0].url


@pytest.mark.parametrize(
    ("url", "settings", "place"),
    [
        ("gw.invalid:4000", KEYED, ("url",)),
        ("gw.invalid", {"headers": {"x-key": "${KEY}"}}, ("url",)),
        ("gw.invalid/v1?api_key=${KEY}", {}, ("url",)),
        ("${HOST}", KEYED, ("url",)),
        ("https://gw.invalid", KEYED | {"messages": {"url": "gw.invalid"}}, ("messages", "url")),
    ],
)
def test_a_key_goes_to_no_remote_host_without_a_scheme(url, settings, place):
    with pytest.raises(SettingError, match="its key would travel unencrypted") as raised:
        chat_url(url, **settings)
    assert raised.value.keys == place


@pytest.mark.parametrize(
    ("url", "settings", "base"),
    [
        ("gw.invalid:4000", {}, "http://gw.invalid:4000"),
        ("localhost:4000", KEYED, "http://localhost:4000"),
        ("http://gw.invalid", KEYED, "http://gw.invalid"),
        ("https://${HOST}", KEYED, "https://gw.invalid"),
    ],
)
def test_no_key_this_machine_or_a_written_scheme_is_accepted(url, settings, base):
    assert chat_url(url, **settings) == f"{base}/v1/chat/completions"


def test_a_scheme_inside_a_variable_is_not_taken_for_the_host():
    with pytest.raises(SettingError, match="a variable holds its scheme"):
        chat_url("${URL}", **KEYED)
