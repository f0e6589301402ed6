import base64
import html
import json
import tomllib
from urllib.parse import quote, quote_plus

import pytest
from support.recipes import PROXY, edited, saved

import abreast
from abreast.evidence.redaction import Redactor
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of
from abreast.recipe.target import resolve_target
from abreast.runner.environment import check_environment, run_variables
from abreast.workload.echoes import without_generated_text
from abreast.workload.text import load_vocabulary

KEY = "Zq7/Wx+9&Lm=42vvTTkk81"


@pytest.mark.parametrize(
    "echo",
    [
        KEY,
        quote(KEY),
        quote_plus(quote_plus(KEY)),
        quote(KEY, safe="").replace("%2F", "%2f"),
        KEY.replace("/", "\\/").replace("+", "\\u002B").replace("&", "\\u0026"),
        json.dumps(KEY.replace("/", "\\/"))[1:-1],
        html.escape(KEY),
        base64.b64encode(KEY.encode()).decode().rstrip("="),
        KEY[:12],
        KEY[:-1],
    ],
)
def test_a_key_is_hidden_however_it_is_spelled_or_cut(echo):
    assert Redactor([KEY]).clean(f"bad key '{echo}', sorry") == "bad key '[redacted]', sorry"


def test_keys_that_start_alike_are_each_hidden_whole():
    keys = ["sk-the-same-start-one", "sk-the-same-start-and-more"]
    assert Redactor(keys).clean(f"{keys[0]} {keys[1][:-2]}") == "[redacted] [redacted]"


def test_a_short_key_spoils_no_figure_or_name():
    redactor = Redactor(["test", "1234"])
    innocent = "latest test-model test.toml runs/test tokens_total 1234 0.1234 port=1234"
    assert redactor.clean(innocent) == innocent
    assert redactor.clean("Bearer test, key: 1234.") == "Bearer [redacted], key: [redacted]."


def test_an_echoed_prompt_is_left_out_and_ordinary_words_stay():
    prompt, redactor = (
        load_vocabulary(None).text(5, 300).decode(),
        Redactor([], (), without_generated_text),
    )
    assert redactor.clean(f'cannot parse "{prompt}".') == 'cannot parse " [prompt]".'
    assert redactor.clean_reply(prompt) == prompt
    words = "the model that you asked for does not exist and you may not use this key for that"
    assert redactor.clean(words) == words


def test_absolute_paths_lose_their_folders_and_url_paths_stay():
    text = "GET /v1/models http://a/tmp/b \x1b[0m/tmp/a/one.gguf file:///usr/lib/two.py"
    wanted = "GET /v1/models http://a/tmp/b \x1b[0m…/one.gguf file://…/two.py"
    assert Redactor([]).clean(text) == wanted


def test_the_stored_recipe_has_no_comments_and_the_same_meaning():
    text = (
        'a = "#1" # old\n# key\nb = \'#\' #"\nc = """\n# \\""" "#""""\nd = \'\'\'#\'\n#\'\'\' #x\n'
    )
    stored = Redactor([]).clean_recipe(text)
    assert stored == 'a = "#1"\n\nb = \'#\'\nc = """\n# \\""" "#""""\nd = \'\'\'#\'\n#\'\'\'\n'
    assert tomllib.loads(stored) == tomllib.loads(text)


def _with_service(settings, command='"a {port}"'):
    return edited(PROXY, f"@@\nservice.command = {command}\n{settings}")


@pytest.mark.parametrize(
    "text",
    [
        *(
            edited(PROXY, f'@@\nheaders.{name} = "%s"')
            for name in ("X-Auth-Id", "apiKey", "Ocp-Apim-Subscription-Key", "X-Anything")
        ),
        edited(PROXY, '@@\nextra_body.metadata.client_secret = "%s"'),
        edited("//127", "//me:%s@127"),
        edited("http://127", "%s@127"),
        edited("completions", "@@?code=%s"),
        edited("completions", "@@?%s"),
        edited("/proxy/", "/sk-%s/"),
        _with_service('service.env.DB_PASS = "%s"'),
        _with_service('service.env.DATABASE_URL = "postgres://me:%s@db/x"'),
        _with_service('service.files."a.yaml" = "master_key: %s"'),
        _with_service('service.metrics_url = "127.0.0.1:9/metrics?token=%s"'),
    ],
)
@pytest.mark.parametrize("written", ["hunter2hunter2", "${PLAIN_NAME}"])
def test_a_key_is_recognised_wherever_it_is_written(tmp_path, monkeypatch, text, written):
    monkeypatch.setenv("PLAIN_NAME", "hunter2hunter2")
    source = load_recipe(saved(tmp_path, text % written))
    [secret] = [s for s in check_environment(source, run_variables(source)) if "hunter2" in s]
    assert secret.removeprefix("sk-") == "hunter2hunter2"
    assert "hunter2" not in source.portable_text + repr(source)


def test_a_host_from_the_environment_or_a_key_that_is_a_name_is_no_secret(tmp_path):
    text = edited("127.0.0.1:9/proxy", "${HOST}:${PORT}", PROXY, '@@\napi_key_env = "K"')
    source = load_recipe(saved(tmp_path, text))
    assert check_environment(source, {"HOST": "127.0.0.1", "PORT": "9", "K": "proxy"}) == set()


@pytest.mark.parametrize(
    "text",
    [
        _with_service("", '"a {port} --api-key hunter2"'),
        _with_service("", '"a {port} --hf-token=hunter2hunter2"'),
        _with_service("", '"a {port} --db postgres://me:hunter2@db"'),
        _with_service("", '"a {port} --password ${PLAIN_NAME}"'),
        _with_service('api_key_env = "PLAIN_NAME"', '"a {port} ${PLAIN_NAME}"'),
        _with_service('api_key_env = "PLAIN_NAME"', '"a {port} hunter2hunter2"'),
        _with_service('service.random_env = ["R"]\nservice.version_command = "a ${R}"'),
        edited(PROXY, '@@\napi_key_env = "PLAIN_NAME"\nextra_body.user = "hunter2hunter2"'),
        edited(PROXY, '@@\napi_key_env = "sk-hunter2"'),
        edited(PROXY, '@@\napi_key_env = "gsk_hunter2hunter2hunter2"'),
        edited(PROXY, '@@\napi = "sk-hunter2"'),
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_repeated(tmp_path, monkeypatch, text):
    monkeypatch.setenv("PLAIN_NAME", "hunter2hunter2")
    with pytest.raises(abreast.InputError, match=r"recipe.toml:\d+: arms\[1\]") as caught:
        abreast.run(saved(tmp_path, text), out=tmp_path / "run")
    assert "hunter2" not in str(caught.value).replace(str(tmp_path), "")
    assert not (tmp_path / "run").exists()


def test_variables_left_from_a_reproduction_do_not_replace_what_a_recipe_says(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("ABREAST_SECRET_1", "exported")
    for headers, wanted in [
        ('a-key = "written"', {"a-key": "written"}),
        ('a-key = "new", b-key = "${ABREAST_SECRET_1}"', {"a-key": "new", "b-key": "exported"}),
    ]:
        source = load_recipe(saved(tmp_path, edited(PROXY, f"@@\nheaders = {{ {headers} }}")))
        target = resolve_target(source, routes_of(source.recipe)[1], source.variables, {})
        assert target.credentials == wanted
    assert "ABREAST_" not in load_recipe(saved(tmp_path)).portable_text
