import json
import tomllib
from hashlib import sha256
from pathlib import Path

import pytest
import tomlkit
from support.recipes import PROXY, RECIPE, edited, saved

import abreast
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import load_recipe, parse_recipe
from abreast.recipe.variants import lowered
from abreast.workload.text import WORDS


@pytest.fixture
def digest(tmp_path):
    return lambda text: recipe_digest(load_recipe(saved(tmp_path, text)).recipe, "a" * 64, None)


def test_the_digest_never_changes_because_stored_runs_depend_on_it():
    recipe = parse_recipe(RECIPE, name="", folder=Path(), stored=True).recipe
    pinned = "c999cba5b3b8df9527a8bc8cf105eb47257f7014080254f478a9efb04d3d2254"
    assert recipe_digest(recipe, "a" * 64, None) == pinned


def _backwards(value):
    if isinstance(value, dict):
        return {key: _backwards(value[key]) for key in reversed(value)}
    return list(map(_backwards, value)) if isinstance(value, list) else value


SAME = {
    "BOM": RECIPE.encode("utf-8-sig"),
    "UTF-16": RECIPE.encode("utf-16"),
    "UTF-16 BE": f"\ufeff{RECIPE}".encode("utf-16-be"),
    "CRLF": RECIPE.replace("\n", "\r\n"),
    "blank lines": RECIPE.replace("\n", "\n\n \n"),
    "comments": RECIPE.replace("\n", "  # why\n"),
    "key order": tomlkit.dumps(_backwards(tomllib.loads(RECIPE))),
    "description": f'description = "words"\n{RECIPE}',
    "defaults": edited('"small"', '@@\nseed = 42\nclass = "smoke"', PROXY, "@@\ngzip = true"),
    "floats": edited("300", "300.0", "rounds = 6", "rounds = 6.0", "input = 1", "input = 1.00"),
    "quoted price": edited("2.5", '"2.50"'),
    "bare host": edited("http://127.0.0.1:9/v1/chat/completions", "127.0.0.1:9"),
    "base URL": edited("proxy/v1/chat/completions", "proxy/v1/"),
    "own model": edited(PROXY, '@@\nmodel = "m"'),
    "pin": edited('.jsonl"', f'@@\nsha256 = "{"a" * 64}"'),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_meaning_has_the_same_digest(digest, form):
    assert digest(SAME[form]) == digest(RECIPE)


@pytest.mark.parametrize(
    ("setting", "first", "second"),
    [
        ('headers = { x-api-key = "%s" }', "one", "another"),
        ('headers = { %s = "1" }', "X-Tier", "x-tier"),
        ('service = { command = "a {port}", env.MASTER_KEY = "%s" }', "one", "another"),
        ('service = { command = ["%s/serve", "{port}"] }', "/usr/bin", "/tmp/bin"),
        ('ledger = { file = "%s" }', "usage.csv", "/tmp/a/usage.csv"),
    ],
)
def test_a_rotated_key_or_a_moved_file_keeps_the_digest(digest, setting, first, second):
    one, other = (edited(PROXY, f"@@\n{setting % value}") for value in (first, second))
    assert digest(one) == digest(other) != digest(RECIPE)


def test_an_accent_counts_the_same_however_it_is_composed(digest):
    assert digest(edited("small", "\u00e9")) == digest(edited("small", "e\u0301"))


def test_traces_count_by_content_and_not_by_place(tmp_path):
    here = saved(tmp_path / "here")
    there = saved(tmp_path / "there", edited("traces.jsonl", str(tmp_path / "renamed.jsonl")))
    moved = there.with_name("traces.jsonl").rename(tmp_path / "renamed.jsonl")
    assert abreast.plan(here).recipe_digest == abreast.plan(there).recipe_digest
    moved.write_text(moved.read_text().replace('"out": 8', '"out": 9'))
    assert abreast.plan(here).recipe_digest != abreast.plan(there).recipe_digest


CHANGES = {
    'name = "small"': ["seed = 1", 'class = "fast"', "prices.n = { input = 1, output = 1 }"],
    "[workload]": ["scale = 2", "max_context = 9", "idle_cap_s = 0", "merge_roles = true"],
    "[load]": ["start_ratio = [0, 0.5]", "warmup_requests = 1", "grace_s = 0"],
    PROXY: [
        'model = "n"',
        "gzip = false",
        'api_key_env = "KEY"',
        'output_limit_field = "max_tokens"',
        *(f"extra_body.a = {value}" for value in ("1", "true", '"1"', "0", "false", "[]")),
        *(f'extra_body.prompt_cache_key = "{value}"' for value in "ab"),
        *(f'extra_body.eos_token = "{value}"' for value in "ab"),
        *(f'headers.x-route = "{value}"' for value in ("eu-west-1", "eu-west-2")),
        *(f'headers.anthropic-beta = "prompt-caching-{year}-07-31"' for year in (2024, 2025)),
        *(f'service.command = "a {{port}} --max-tokens {count}"' for count in (1, 2)),
        *(f'service = {{ command = "a {{port}}", env.AUTH = "{v}" }}' for v in ("true", "false")),
    ],
    'name = "m"': ['aliases = ["n"]', 'arms.direct.model = "n"', "max_output_tokens = 9"],
    "max = 50": ["min = 0", "interval = true", 'arm = "proxy"', "[budget]\nusd = 1"],
}
REPLACEMENTS = [
    ("[1, 2]", "[2, 1]"),
    ("= 6", "= 7"),
    ("duration_s", "sessions"),
    ("2.5", "2.51"),
    ("= 50", "= 51"),
    (":9/proxy", ":8/proxy"),
    ("http://", "https://"),
    *(("completions", f"@@?deployment=a-long-deployment-name-{n}") for n in (1, 2)),
]


def test_every_change_of_meaning_has_a_digest_of_its_own(digest):
    added = [(place, f"@@\n{line}") for place, lines in CHANGES.items() for line in lines]
    seen = {digest(RECIPE): "the original"}
    for edit in added + REPLACEMENTS:
        assert seen.setdefault(digest(edited(*edit)), edit) == edit


def test_a_class_can_be_lowered_and_never_raised(tmp_path):
    recipe = load_recipe(saved(tmp_path, f'class = "canonical"\n{RECIPE}')).recipe
    fast, smoke = lowered(recipe, "fast"), lowered(recipe, "smoke")
    assert lowered(recipe, "canonical") == recipe
    assert (fast.run_class, fast.load.rounds, fast.load.duration_s) == ("fast", 4, 180)
    assert (smoke.run_class, smoke.load.rounds, smoke.load.duration_s) == ("smoke", 2, 20)
    for lower, higher in [(smoke, "fast"), (smoke, "canonical"), (fast, "canonical")]:
        with pytest.raises(abreast.InputError, match=f"--class: .* cannot be raised to {higher}"):
            lowered(lower, higher)
    with pytest.raises(abreast.InputError, match="Did you mean `smoke`"):
        lowered(recipe, "smok")


def test_a_tokenizer_that_is_not_the_pinned_one_is_refused(tmp_path):

    vocabulary = {word: number for number, word in enumerate(("?", *WORDS))}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    text = json.dumps({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model})
    pin = sha256(text.encode()).hexdigest()
    settings = f'@@\ntokenizer = "t.json"\ntokenizer_sha256 = "{pin}"'
    recipe = saved(tmp_path, edited("[workload]", settings))
    (tmp_path / "t.json").write_text(text)
    assert abreast.plan(recipe).recipe_digest != abreast.plan(saved(tmp_path / "a")).recipe_digest
    (tmp_path / "t.json").write_text(f"{text} ")
    with pytest.raises(abreast.InputError, match="the pin does not match the tokenizer"):
        abreast.plan(recipe)
