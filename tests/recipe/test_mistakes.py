import copy
import datetime
import random
import re
import tomllib

import pytest
import tomlkit
from support.command import abreast as command
from support.recipes import PROXY, RECIPE, edited, saved

import abreast
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import load_recipe, parse_recipe

SERVICE = '@@\nservice = { command = "serve {port}", %s }'
HOSTED = 'chat/completions"\nowned = true'

# The text to replace, its replacement, and the line, field and words of the message.
MISTAKES = [
    ('name = "small"', 'nmae = "small"', 1, "nmae", "Did you mean `name`?"),
    ("traces =", "trace =", 4, "workload.trace", "Did you mean `traces`?"),
    ("rounds", "round", 8, "load.round", "Did you mean `rounds`?"),
    (PROXY, "@@\ntimeout = 1", 18, "arms[1].timeout", "Did you mean `timeout_s`?"),
    (PROXY, '@@\napi_key = "sk-1"', 18, "arms[1].api_key", "`api_key_env`"),
    (PROXY, SERVICE % "prot = 1", 18, "arms[1].service.prot", "Did you mean `port`?"),
    (PROXY, '@@\nledger = { fil = "a" }', 18, "arms[1].ledger.fil", "Did you mean `file`?"),
    (PROXY, '@@\nconsent = { not = "a" }', 18, "arms[1].consent.not", "Did you mean `note`?"),
    ('name = "m"', "@@\nalias = []", 23, "models[0].alias", "Did you mean `aliases`?"),
    ('name = "m"', '@@\narms.proxy.uri = ""', 23, "models[0].arms.proxy.uri", "mean `url`?"),
    ('name = "m"', "@@\narms.prxy = {}", 23, "models[0].arms.prxy", "Did you mean `proxy`?"),
    ("input =", "inputs =", 23, "models[0].price.inputs", "Did you mean `input`?"),
    ("max = 50", "maxi = 50", 27, "gates[0].maxi", "Did you mean `max`?"),
    ("max = 50", "@@\n[budget]\ntoken = 1", 29, "budget.token", "Did you mean `tokens`?"),
    ("max = 50", "@@\n[[services]]\ncomand = 1", 29, "services[0].comand", "mean `command`?"),
    ("rounds = 6", "rounds = 0", 8, "load.rounds", "Give a whole number from 1"),
    ("rounds = 6", 'rounds = "6"', 8, "load.rounds", "text in quotes does not fit"),
    ("rounds = 6", "rounds = 1.5", 8, "load.rounds", "1.5 does not fit"),
    ("rounds = 6", "rounds = true", 8, "load.rounds", "true does not fit"),
    ("rounds = 6", "rounds = 0x" + "f" * 5000, 8, "load.rounds", "more than 64 bits"),
    ("300", "nan", 9, "load.duration_s", "Give a finite value"),
    ("300", "-1", 9, "load.duration_s", "seconds above 0"),
    ("2.5", "-2.5", 23, "models[0].price.output", "dollars from 0"),
    ("300", "300\nsessions = 2", 6, "load", "exactly one of `duration_s`, `sessions`"),
    ("duration_s = 300", "sessions = 1", 9, "load.sessions", "Raise it to at least 2"),
    ("[1, 2]", "[2, 2]", 7, "load.concurrency[1]", "occurs twice"),
    ("300", "300\nstart_ratio = [0.9, 0.1]", 10, "load.start_ratio", "Swap"),
    ("300", '300\nstart_ratio = "any"', 10, "load.start_ratio", 'or "anywhere"'),
    (
        "duration_s = 300",
        'sessions = 2\nstart_ratio = "anywhere"',
        10,
        "load.start_ratio",
        "with `dur",
    ),
    ('name = "small"', 'class = "Smoke"', 1, "class", '"smoke" or "fast" or "canonical"'),
    ('name = "small"', 'class = "canonical"', 3, "workload", 'Add sha256 = "'),
    ('.jsonl"', f'@@\nsha256 = "{"0" * 64}"', 5, "workload.sha256", "pin does not match"),
    ('.jsonl"', f'@@\ntokenizer_sha256 = "{"0" * 64}"', 5, "workload.tokenizer_sha256", "pin"),
    ('.jsonl"', '@@\ntokenizer = "t.json"', 5, "workload.tokenizer", "does not exist"),
    ("traces.jsonl", "gone.jsonl", 4, "workload.traces", "starts at the recipe's folder"),
    (PROXY, 'name = "direct"', 16, "arms[1]", "`direct` occurs twice"),
    (PROXY, "", 16, "arms[1].name", "`name` is missing"),
    ("[[models]]", "[models]", 21, "models", "double brackets"),
    ("[[gates]]", "[gates]", 25, "gates", "double brackets"),
    ("http://127.0.0.1:9/proxy", "ftp://127.0.0.1:9", 18, "arms[1].url", "Write it like http"),
    (":9/proxy", ":99999/proxy", 18, "arms[1].url", "not an HTTP"),
    (":9/proxy", ":{port}/proxy", 18, "arms[1].url", "belongs to no service"),
    (":9/proxy", ":{db.port}/proxy", 18, "arms[1].url", "no service `db`"),
    (HOSTED, 'chat/completions"', 11, "arms[0].owned", "Add a [budget]"),
    (PROXY, "@@\nextra_body = { stream = false }", 18, "arms[1].extra_body.stream", "streamed"),
    (PROXY, '@@\nheaders = { "a b" = "c" }', 18, "arms[1].headers.a b", "cannot be set"),
    (PROXY, '@@\nheaders = { A = "1", a = "2" }', 18, "arms[1].headers.a", "this header too"),
    (PROXY, '@@\napi_key_env = "NO_SUCH"', 18, "arms[1].api_key_env", "export NO_SUCH="),
    (PROXY, '@@\nca_file = "no.pem"', 18, "arms[1].ca_file", "Name a PEM file"),
    (PROXY, SERVICE % 'env.A = "${NO_SUCH}"', 18, "arms[1].service.env.A", "export NO_SUCH="),
    (PROXY, SERVICE % 'version = "1"', 18, "arms[1].service.version", "`version_command`"),
    (PROXY, SERVICE % 'files."../a" = ""', 18, "arms[1].service.files.../a", "plain file name"),
    ("ttft_ms.delta", "ttft.delta", 26, "gates[0].metric", "Did you mean `ttft_ms.delta`?"),
    ("max = 50", '@@\narm = "prox"', 28, "gates[0].arm", "Did you mean `proxy`?"),
    ("max = 50", "", 25, "gates[0]", "Add `min` or `max`"),
    ("max = 50", "@@\n[budget]", 28, "budget", "Set `usd` or `tokens`"),
    ('"small"', "“small”", 1, "8", "straight quotes"),
    ("name = ", "name =\xa0", 1, "7", "non-breaking"),
    ("name = ", "```toml\n@@", 1, "1", "Markdown fence"),
    ('"small"', '""', 1, "name", "empty text"),
    ("max = 50", "max = [", 27, "", "not valid TOML"),
]


@pytest.mark.parametrize(
    ("old", "new", "line", "field", "words"), MISTAKES, ids=[row[3] for row in MISTAKES]
)
def test_a_mistake_names_its_place_and_fix_before_anything_is_written(
    tmp_path, old, new, line, field, words
):
    recipe = saved(tmp_path, edited(old, new))
    with pytest.raises(abreast.InputError) as caught:
        abreast.run(recipe, out=tmp_path / "run")
    assert re.fullmatch(
        rf"{re.escape(str(recipe))}:{line}:? ?{re.escape(field)}", caught.value.place
    )
    assert words in str(caught.value)
    assert caught.value.fix
    assert not (tmp_path / "run").exists()


def test_the_command_exits_2_with_one_line(tmp_path):
    saved(tmp_path, edited("rounds", "round"))
    done = command("run", "recipe.toml", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == (
        "error: recipe.toml:8: load.round: unknown key `round`. Did you mean `rounds`?\n"
    )
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (RECIPE + "#" * 2**20, "at most 1 MiB"),
        (edited(PROXY, "@@\nextra_body.a = " + "[" * 40 + "]" * 40), "more than 32 levels"),
        (edited(PROXY, "@@\nextra_body.a = " + "[" * 5000 + "]" * 5000), "more than 32 levels"),
        (edited(PROXY, "@@\nextra_body" + ".a" * 100_000 + " = 1"), "more than 32 levels"),
        (edited("6", "9" * 5000), "more than 64 bits"),
        (edited("rounds", " " * 200_000 + "\nround"), "unknown key"),
        (edited("proxy", "é").encode("latin-1"), ":17: this is not UTF-8"),
        ("", "`workload` is missing"),
    ],
    ids=["size", "nesting", "recursion", "dots", "digits", "spaces", "latin-1", "empty"],
)
def test_limits_are_refused_clearly(tmp_path, content, words):
    with pytest.raises(abreast.InputError, match=words):
        load_recipe(saved(tmp_path, content))


def test_an_arm_that_is_not_owned_needs_consent_above_8_sessions(tmp_path):
    hosted = edited(HOSTED, 'chat/completions"', "max = 50", "@@\n[budget]\ntokens = 1e6")
    assert load_recipe(saved(tmp_path, edited("[1, 2]", "8", text=hosted))).recipe.budget.tokens
    nine = edited("[1, 2]", "[1, 9]", text=hosted)
    with pytest.raises(abreast.InputError, match=r"9 sessions exceed the 8 .* consent = "):
        load_recipe(saved(tmp_path, nine))
    consent = '@@\nconsent = { max_in_flight = 9, note = "Ann, in May" }'
    agreed = edited('name = "direct"', consent, text=nine)
    assert load_recipe(saved(tmp_path, agreed)).recipe.load.concurrency == (1, 9)
    with pytest.raises(abreast.InputError, match="10 sessions exceed the 9"):
        load_recipe(saved(tmp_path, edited("[1, 9]", "10", text=agreed)))


def test_a_model_cannot_disown_an_arm_without_a_budget(tmp_path):
    text = edited('name = "m"', "@@\narms.proxy.owned = false")
    with pytest.raises(abreast.InputError, match=r":23: models\[0\].arms.proxy.owned"):
        load_recipe(saved(tmp_path, text))


def test_only_a_services_own_command_is_split_into_words(tmp_path):
    text = edited(PROXY, SERVICE % 'env.command = "a b"' + '\nextra_body.service.command = "a b"')
    arm = load_recipe(saved(tmp_path, text)).recipe.arms[1]
    assert arm.service.command == ("serve", "{port}")
    assert arm.service.env == arm.extra_body["service"] == {"command": "a b"}


RICH = edited(
    PROXY,
    '@@\nheaders = { a = "b" }\nheaders_env = { c = "D" }\nextra_body = { a = [{ b = 1 }] }\n'
    'ledger = { prometheus = "127.0.0.1:9/metrics", kind = "litellm" }\n'
    'service = { command = ["a", "{port}"], env = { A = "b" }, files = { a = "b" } }',
    'name = "m"',
    '@@\naliases = ["n"]\narms.direct = { model = "x", url = "127.0.0.1:{s.port}", headers = {} }',
    "max = 50",
    '@@\nmodel = "m"\n[budget]\nusd = 1\n[[services]]\nname = "s"\ncommand = "a"\nport = 9',
)
ODD_VALUES = [
    *(0, -1, 2**63, 0.5, 1e308, float("inf"), True, datetime.date(2020, 1, 1)),
    *("", " ", "\0", "/", "/tmp/a", "${", "${A}", "{x.port}", "'", "http://[", "//@", "é" * 300),
    *("sk-abcdefgh", "a:b@c?key=", "NaN", "1e999999999", [], [[]], [1], ["a"], [{}], {}, {"a": {}}),
]


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def test_a_mutated_recipe_is_valid_or_an_input_error(tmp_path):
    chance, refused, original = random.Random(1), 0, tomllib.loads(RICH)
    for trial in range(480):
        document = copy.deepcopy(original)
        table, key = chance.choice(list(_places(document)))
        if trial % 8:
            table[key] = chance.choice(ODD_VALUES)
        else:
            del table[key]
        text = tomlkit.dumps(document)
        if trial % 8 == 1:
            at = chance.randrange(len(RICH))
            text = RICH[:at] + chance.choice("\"'[]{}=.,#\n\\x") + RICH[at + 1 :]
        try:
            source = parse_recipe(text, name="r.toml", folder=tmp_path)
        except abreast.InputError as error:
            assert error.place.startswith("r.toml") and error.fix
            refused += 1
        else:
            stored = parse_recipe(source.portable_text, name="", folder=tmp_path, stored=True)
            assert recipe_digest(stored.recipe, "", None) == recipe_digest(source.recipe, "", None)
    assert 240 < refused < 450
