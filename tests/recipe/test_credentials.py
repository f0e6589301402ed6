"""What counts as a key in a recipe's text, and what does not. Every key here is made up."""

import random
import subprocess
import sys
import tomllib

import pytest
import tomlkit
from support.made_up_keys import SHAPES
from support.recipes import RECIPE

from abreast.errors import InputError
from abreast.recipe.credentials import secrets_in
from abreast.recipe.load import MAX_BYTES, parse_recipe
from abreast.recipe.placeholders import VARIABLE, fill, strings_in
from abreast.recipe.portable import MOST_SECRETS, make_portable

FILE = ("services", 0, "files", "config")
ODD = "p@ss w0rd!x7#Lq"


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
        ("map $host $api_key {\n  default k1;\n}\nlisten 80;", ["default", "k1"]),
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
    ],
)
def test_an_ordinary_name_is_neither_refused_nor_blanked(tmp_path, name):
    service = {"name": "s", "command": ["s", "{port}", name, "--revision", "12fd25f773" * 4]}
    source = loaded(tmp_path, name=name, models=[{"name": name}], services=[service], gates=[])
    assert (source.recipe.name, source.private_values) == (name, {})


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
