"""What counts as a key in a recipe's text, and what does not. Every key here is made up."""

import random
import re
import subprocess
import sys
import tomllib

import pytest
import tomlkit
from support.made_up_keys import SHAPES
from support.recipes import RECIPE

from abreast.errors import InputError
from abreast.recipe.credentials import secrets_in
from abreast.recipe.key_names import looks_secret
from abreast.recipe.load import MAX_BYTES, parse_recipe
from abreast.recipe.placeholders import VARIABLE, fill, strings_in
from abreast.recipe.portable import MOST_SECRETS, make_portable
from abreast.runner.environment import check_environment

FILE = ("services", 0, "files", "config")
ODD = "p@ss w0rd!x7#Lq"
PLAIN_KEYS = ("correct-horse-battery", "3a23c669-1f69-4c4e-8f85-44e9b07e7a2a")


def loaded(folder, **settings):
    text = tomlkit.dumps(tomllib.loads(RECIPE) | settings)
    return parse_recipe(text, name="recipe.toml", folder=folder)


def with_file(text):
    return {"services": [{"name": "s", "command": ["s", "{port}"], "files": {"config": text}}]}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ('proxy_set_header Authorization "Bearer abc";', ["abc"]),
        ("proxy_set_header X-Api-Key opensesame;\nlisten 80;", ["opensesame"]),
        ('if ($http_authorization != "Bearer sesame") { return 401; }', ["sesame"]),
        (f'set $api_key "{ODD}";', [ODD]),
        ("map $host $api_key {\n  default k1;\n}\nlisten 80;", ["k1"]),
        (f"master_key: '{ODD}'", [ODD]),
        (f"master_key: {ODD} # the new one\nport: 1", [ODD]),
        ("password: 'it''s'", ["it''s"]),
        ("password: $ecret$1", ["$ecret$1"]),
        ("a: {api_key: k1, model: gpt-4o}\nb: {token: k2}", ["k1", "k2"]),
        ("a:\n  secret: |\n    one: 1\n\n    # two\n  b: c", ["one: 1", "# two"]),
        ("api_keys:\n- k1\n# b\n- 'k 2'\n  # k3\nport: 1", ["k1", "k 2", "# k3"]),
        ("- credentials:\n    a:\n      - value: k1\n    b: [k2]\n  model: m", ["k1", "k2"]),
        ("auth:\n  a: >-\n    k: 1\n  b: k2\nmodel: m", ["k: 1", "k2"]),
        ("- name: API_KEY\n  value: k1\n- name: MODE\n  value: fast", ["k1"]),
        ('{"credentials":[{"id":"k1","n":[22]}],"model":"m"}', ["k1", "22"]),
        ('{"apiKey": "a\\"b", "model": "m"}', ['a\\"b']),
        ('body = "{\\"token\\": \\"k1\\"}"', ["k1"]),
        ('[credentials]\nuser = "k1"\nb = k2\n[server]\nport = 1', ["k1", "k2"]),
        ('secret = """\nk1\nk2"""\nport = 1', ["k1\nk2"]),
        ('credentials.value = "k1"', ["k1"]),
        (f"export CACHE_PW={ODD}\nMODE=fast", [ODD]),
        ("A_PW=!k1\nB_PW=#k2\nC_PW=&k3\npassword: !k4", ["!k1", "#k2", "&k3", "!k4"]),
        ('- "DB_PASSWORD=k1"', ["k1"]),
        ("server --api-key abc12345 --port 1", ["abc12345"]),
        ("<password>a b</password>", ["a b"]),
        ("url: postgres://me:k1@db/x?password=k2&ssl=require", ["me", "k1", "k2"]),
    ],
)
def test_what_stands_under_a_keys_name_is_blanked_and_filled_again(tmp_path, text, keys):
    assert secrets_in(text, FILE) == keys
    source = loaded(tmp_path, **with_file(text))
    assert [*source.private_values.values()] == keys
    stored = source.recipe.services[0].files["config"]
    assert fill(stored, source.private_values, {}, ()) == text
    assert make_portable(tomllib.loads(source.portable_text))[1] == {}


@pytest.mark.parametrize(
    "text",
    [
        "api_key: os.environ/OPENAI_API_KEY\nmaster_key: ${KEY}\napi_key: none",
        'api_key_env = "OPENAI_API_KEY"',
        'proxy_set_header Authorization $http_authorization;\nauth_header: "Bearer ${KEY}"',
        "proxy_pass http://auth:8080/key/info;\nssl_certificate_key {scratch}/a.key;",
        "max_tokens: 4096\ninput_cost_per_token: 2.0e-8\npass_through_endpoints:\n  - path: /a",
        "# no key is needed, and the Bearer token is dropped",
        "key = headers.get('x')\nif key == other: pass",
        "revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac",
        f"image: vllm/vllm-openai@sha256:{'9ca9acddb6525a19' * 4}",
        "model: meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8",
        "architecture: Qwen2VLForConditionalGeneration",
        "cache_read_input_token_cost: 2.0e-9",
        f"model: hub/models--Qwen--Qwen3-8B/snapshots/{'b968826d9c' * 4}",
        "model: azure/gpt4oMiniProdEastUs2",
        "location /auth { return 200; }\nupstream auth { server a:80; }\nauth_request /auth;",
        "user_api_key_cache_ttl: 60\njwt_leeway: 0.5\nkey_format: json\ntokens = 16\nauth: basic",
        "- header:\n    key: x-session-id\n    value: bench\n- {key: content-type, value: text}",
        '{"type": "api_key", "model_name": "qwen3-8b", "args": ["--no-auth", "--port"]}',
        'key = os.getenv("OPENAI_API_KEY", "none")',
    ],
)
def test_references_pins_and_settings_in_a_file_stay(tmp_path, text):
    assert loaded(tmp_path, **with_file(text)).private_values == {}


@pytest.mark.parametrize(
    "name",
    [
        "Qwen/Qwen3-Coder-30B-A3B-Instruct",
        "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac",
        "hf.co/bartowski/DeepSeek-R1-Distill-Qwen-32B-GGUF:IQ4_XS",
        "us.anthropic.claude-3-5-sonnet-20241022-v2:0",
        "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3d4e5f6",
        "ft:gpt-4o-mini-2024-07-18:acme:no-auth:9XbQd7Kf",
        "secret-llama:8b-instruct-q4_K_M",
        "550e8400-e29b-41d4-a716-446655440000",
        "no auth gpt-4o-mini",
        "bearer only",
        "the bearer of-knowledge.",
        "gpt4oMiniProdEastUs2",
        "sk-learn-gateway-vs-direct-2026",
        f"hub/models--Qwen--Qwen3-8B/snapshots/{'b968826d9c' * 4}",
        "9f86d081884c7d659a2feaa0c55ad015",
        "hf_internal_testing_tiny_random_llama",
    ],
)
def test_an_ordinary_name_is_neither_refused_nor_blanked(tmp_path, name):
    service = {"name": "s", "command": ["s", "{port}", name, "--revision", "12fd25f773" * 4]}
    source = loaded(tmp_path, name=name, models=[{"name": name}], services=[service], gates=[])
    assert (source.recipe.name, source.private_values) == (name, {})


@pytest.mark.parametrize(
    "form",
    [
        "- header:\n    key: x-api-key\n    value: @",
        "- header:\n    value: @\n    key: x-api-key",
        "- header: {key: api-key, value: @}",
        '{"header":{"key":"x-api-key","value":"@"}}',
        "- name: x-api-key\n  string_match:\n    exact: @",
        "- name: x-api-key\n  exact_match: @",
        'if ($http_x_api_key != "@") { return 401; }',
        'map $http_x_api_key $ok { default 0; "@" 1; }',
        'args: ["--api-key", "@", "--model", "Qwen/Qwen3-8B"]',
        "args:\n - --api-key\n - @\n - --model",
        'api_key = os.getenv("API_KEY", "@")',
        'api_key = os.environ.get("UPSTREAM", "@")',
        'const k = process.env.API_KEY || "@";',
        'headers.set("x-api-key", "@")',
        'if key == "@":',
        "api_key2: @",
    ],
)
def test_a_key_beside_its_name_is_blanked_and_nothing_else(form):
    for key in PLAIN_KEYS:
        assert secrets_in(form.replace("@", key), FILE) == [key]


@pytest.mark.parametrize(
    "name",
    [
        *("AZURE_API_KEY1", "AZURE_KEY_EASTUS", "OPENAI_KEY_2", "HF_TOKEN_READ", "GITHUB_PAT"),
        *("DBPASS", "PGPASS", "REDISPW", "API_KEY_FOR_MODEL", "x-api-key"),
    ],
)
def test_a_name_suggests_a_key_in_every_place(tmp_path, name):
    assert looks_secret(name)
    for key in PLAIN_KEYS:
        assert secrets_in(key, ("services", 0, "env", name)) == [key]
        assert secrets_in(f"{name}={key}", FILE) == [key]
        body = {"headers": [{"name": name, "value": key}, {"name": "mode", "value": "fast"}]}
        arms = [arm | {"extra_body": body} for arm in tomllib.loads(RECIPE)["arms"]]
        assert [*loaded(tmp_path, arms=arms).private_values.values()] == [key]


def test_a_settings_ending_does_not_excuse_a_name_that_speaks_of_a_key():
    key = SHAPES["hex"](random.Random(1))
    assert secrets_in(key, ("services", 0, "env", "API_KEY_BIG_MODEL")) == [key]
    assert secrets_in(key, ("services", 0, "env", "BIG_MODEL")) == []


@pytest.mark.parametrize(
    "words",
    ["--api-key @", "--api-key=@", "--no-auth --password '@'", "--token @", "-e DBPASS=@"],
)
def test_a_key_in_a_command_or_its_script_is_refused(tmp_path, words):
    for line in (f"s {{port}} {words.replace('@', key)}" for key in PLAIN_KEYS):
        for command in (line, ["sh", "-c", f"cd /; exec {line}"]):
            with pytest.raises(InputError, match="on the service's command line"):
                loaded(tmp_path, services=[{"name": "s", "command": command}])


@pytest.mark.parametrize(
    "words",
    [
        "--override-kv tokenizer.ggml.add_sep_token=bool:false",
        "--override-kv tokenizer.ggml.eos_token_id=int:128009",
        "--auth disabled --auth passthrough --disable-auth 127.0.0.1:{port}",
        "--routing-key x-session-id --api-key-header x-api-key --api-key EMPTY",
        "--from git+ssh://git@github.com/acme/gateway.git",
        "--secret id=hf,env=HF_TOKEN",
        '--api-key "$LLAMA_KEY"',
        """--compilation-config '{"pass_config": {"max_size": 16384}}'""",
    ],
)
def test_an_ordinary_command_is_neither_refused_nor_blanked(tmp_path, words):
    for command in (line := f"s {{port}} {words}", ["sh", "-c", line]):
        assert loaded(tmp_path, services=[{"name": "s", "command": command}]).private_values == {}


@pytest.mark.parametrize(
    "words",
    [
        "Reply with one token: A/B/C/D.",
        "Reply with one token: 1/2/3/4/5.",
        r"Answer key: \boxed{A}",
        r"End with a line like Answer key: \boxed{{LETTER}}",
        "First pass: baseline, second pass: gateway. Cost per token: negligible.",
        "It checks a Bearer JWT, and the Bearer path is slower for each bearer.",
        "Tokens: 128k-context prompts. Authentication: optional",
    ],
)
def test_prose_is_neither_refused_nor_blanked(tmp_path, words):
    prompt = f'{{question}}\n{{options}}\n{words} {{"key": "A|B|C|D|E"}}'
    workload = {"tasks": "builtin:routing", "prompt": prompt}
    document = tomllib.loads(RECIPE) | {"workload": workload, "description": words}
    assert make_portable(document) == (document, {})


@pytest.mark.parametrize(
    "words",
    [
        "token: hunter22",
        "sk-my-own-gateway",
        "key=opensesame",
        "--api-key open-sesame",
        "Authorization: Bearer opensesame",
    ],
)
def test_a_key_in_prose_is_blanked(words):
    assert secrets_in(f"We used {words} then.", ("description",)) == [re.split("[ =]", words)[-1]]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_key_is_known_by_its_look(shape):
    chance = random.Random(shape)
    for key in (SHAPES[shape](chance) for _ in range(50)):
        assert secrets_in(f"We used {key} then.", ("description",)) == [key]


def test_blanks_inside_a_key_are_still_filled(tmp_path):
    text = "token: first-half${X}$${Y}second-half{port} "
    source = loaded(tmp_path, **with_file(text))
    assert "half" not in source.portable_text
    variables, stored = {"X": "x", **source.private_values}, source.recipe.services[0].files
    assert fill(stored["config"], variables, {"port": "1"}, ()) == (
        "token: first-halfx${Y}second-half1 "
    )


def test_the_name_of_a_variable_does_not_make_a_header_long_enough_for_a_key():
    assert secrets_in("team-${A_VARIABLE_WITH_A_LONG_NAME}", ("arms", 0, "headers", "x-id")) == []


def test_a_copy_of_a_key_is_blanked_where_nothing_announces_it(tmp_path):
    source = loaded(tmp_path, description="Ask for hunter22.", **with_file("password: hunter22"))
    assert source.recipe.description == "Ask for ${ABREAST_SECRET_1}."


@pytest.mark.parametrize("word", ["x-session-id", "session-id", "qwen-route"])
def test_a_secret_that_was_blanked_in_doubt_refuses_nothing(tmp_path, word):
    arms = [arm | {"headers": {word: "bench"}} for arm in tomllib.loads(RECIPE)["arms"]]

    def hidden(text):
        service = {"name": "s", "command": ["s", "{port}", word], "files": {"config": text}}
        source = loaded(tmp_path, arms=arms, services=[service])
        return check_environment(source, source.private_values)

    assert hidden(f"key: {word}\ntoken: open-sesame") == {"open-sesame"}
    if not word.startswith("x-"):  # which is a header's name wherever it stands
        with pytest.raises(InputError, match="a key"):
            hidden(f"password: {word}")


def test_any_text_is_filled_again_byte_for_byte():
    pieces = [*"\"'[]{},;$#|&\\=: \n\t\xa0é", "api_key", "Bearer ", "abc12345", "sk-abcdefgh12"]
    pieces += ["${X}", "$${", "{port}", "{other}", "- ", "\n  ", '"""', "http://u:p@h", "?key="]
    chance, blanked = random.Random(1), 0
    for text in ("".join(chance.choices(pieces, k=10)) for _ in range(2000)):
        service = {"files": {"a": text}, "env": {"A_KEY": text}}
        document, values = make_portable({"models": [], "services": [service]})
        variables = dict.fromkeys(VARIABLE.findall(text), "x") | values
        for stored in strings_in(document):
            wanted = fill(text, variables, {"port": "1"}, ())
            assert fill(stored, variables, {"port": "1"}, ()) == wanted
            blanked += stored != text
    assert blanked > 2000


def test_blanking_again_takes_only_what_was_missed():
    document = tomllib.loads(RECIPE) | with_file("a_key: ${ABREAST_SECRET_1}!x\nb_key: 'b b'")
    once, values = make_portable(document)
    assert values == {"ABREAST_SECRET_2": "!x", "ABREAST_SECRET_3": "b b"}
    assert make_portable(once) == (once, {})


def test_a_recipe_full_of_keys_is_refused(tmp_path):
    text = "".join(f"key: k{number}\n" for number in range(2 * MOST_SECRETS))
    with pytest.raises(InputError, match=r"services\[0\].files.config: .* more than 1,000 keys"):
        loaded(tmp_path, **with_file(text))


@pytest.mark.parametrize(
    "piece",
    [
        "sk-",
        "key: ",
        "key: [",
        "key:\n [",
        "key: #",
        "key='",
        "key: a ",
        "value: ",
        "key = f(",
        "key, ",
        "--key\n",
        "a://",
        "$",
        "-----BEGIN ",
        "eyJ",
        " ",
    ],
)
def test_the_largest_file_is_searched_to_its_end(piece):
    """A search that went back over the text would not end."""
    text = f"{piece * (MAX_BYTES // 8 // len(piece))}\nBearer last1"
    assert "last1" in secrets_in(text, FILE)[-1]


def test_a_plain_recipe_is_read_without_loading_the_detector():
    code = (
        "import sys, pathlib, abreast.recipe.load as load, abreast.cli\n"
        "load.load_recipe(pathlib.Path(load.__file__).with_name('demo.toml'))\n"
        "sys.exit('detect_secrets' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
