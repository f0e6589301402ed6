"""Plant keys in every place of a recipe that takes text. None may be stored, shown or published."""

import copy
import gzip
import itertools
import json
import random
import tomllib
from pathlib import Path

import pytest
import tomlkit
from msgspec import inspect
from support import echo
from support.command import abreast, read_lines, run_recipe, write_recipe
from support.git_server import git
from support.made_up_keys import SHAPES, drawn

from abreast.errors import InputError
from abreast.recipe.load import parse_recipe
from abreast.recipe.model import Arm, Recipe
from abreast.recipe.portable import SECRET_PREFIX

pytestmark = pytest.mark.slow

NAME = object()  # in a place: the key is the name of a table's entry
ANNOUNCED = ("Bearer {}", "api_key={}", "password: '{}'")  # for keys that look like nothing
OWN, SHARED = "http://127.0.0.1:{port}", "http://127.0.0.1:{echo.port}"


def places(kind, keys=()):
    """Yield the keys of every text that a type can hold."""
    match kind:
        case inspect.StrType():
            yield keys
        case inspect.AnyType():
            yield from (keys, (*keys[:-1], "deep", 0, "down"), (*keys[:-1], "deep", 0, NAME))
        case inspect.Metadata():
            yield from places(kind.type, keys)
        case inspect.UnionType():
            yield from (place for each in kind.types for place in places(each, keys))
        case inspect.VarTupleType():
            yield from places(kind.item_type, (*keys, 0))
        case inspect.DictType() if keys == ("models", 0, "arms"):
            yield from places(inspect.type_info(Arm), (*keys, "second"))
        case inspect.DictType():
            yield (*keys, NAME)
            yield from places(kind.value_type, (*keys, "plain"))
        case inspect.StructType():
            for field in kind.fields:
                yield from places(field.type, (*keys, field.encode_name))


def planted(document, place, text):
    """Return a copy of a recipe with the text added to what stands at a place."""
    value = document = copy.deepcopy(document)
    if place[-2:] in (("command", 0), ("version_command", 0)):
        place = (*place[:-1], -1)
    for key, following in itertools.pairwise(place):
        empty = [""] if isinstance(following, int) else {}
        value[key] = (value[key] if isinstance(value, list) else value.get(key)) or empty
        value = value[key]
    if place[-1] is NAME:
        value[text] = "x"
        return document
    before = value[place[-1]] if isinstance(value, list) else value.get(place[-1], "")
    if before.startswith("http"):
        value[place[-1]] = f"{before}{'&' if '?' in before else '?'}{text.replace(' ', '%20')}"
    else:
        value[place[-1]] = f"{before} {text}".strip()
    return document


def entries(table):
    """Write a table as TOML, many times faster than tomlkit does."""

    def inline(value):
        if isinstance(value, dict):
            return f"{{{', '.join(entries(value))}}}"
        return (
            f"[{', '.join(map(inline, value))}]" if isinstance(value, list) else json.dumps(value)
        )

    return [f"{json.dumps(key)} = {inline(value)}" for key, value in table.items()]


def talkative(spy, **settings):
    """Return a service that prints its environment, files and arguments, and then echoes."""
    script = f'env; echo "$0"; cat {{scratch}}/*; exec {{python}} {echo.__file__} {{port}} {spy}'
    return settings | {
        "command": ["sh", "-c", script, "argument"],
        "version_command": ["sh", "-c", 'env; echo "$0"', "argument"],
        "files": {"empty": ""},
        **dict.fromkeys(("ready_url", "stats_url", "metrics_url"), f"{OWN}/page"),
    }


def whole_recipe(folder):
    def arm():
        return {
            "url": f"{OWN}/v1",
            "service": talkative(folder / "spy.jsonl"),
            "router_url": f"{OWN}/router",
            "ledger": {"kind": "litellm", "prometheus": f"{OWN}/metrics"},
            "consent": {"max_in_flight": 9, "note": "agreed"},
        }

    path = write_recipe(
        folder,
        {"first": arm(), "second": f"{SHARED}/v1"},
        load={"rounds": 1, "max_error_rate": 1},
        models=[{"name": "m", "arms": {"second": arm()}}],
        services=[talkative(folder / "spy.jsonl", name="echo")],
        gates=[{"metric": "failed", "max": 99}],
        tap={"url": f"{SHARED}/v1"},
    )
    return path, tomllib.loads(path.read_text())


def files_of(folder):
    paths = (
        path for path in Path(folder).rglob("*") if path.is_file() and ".git" not in path.parts
    )
    unpack = {".gz": gzip.decompress}
    return {str(p): unpack.get(p.suffix, bytes)(p.read_bytes()).decode() for p in paths}


def leaks(keys, texts):
    """Name the texts that hold a key, or just its end."""
    return {(name, key) for name, text in texts.items() for key in keys if key[-10:] in text}


def test_no_planted_key_is_stored_shown_or_published(tmp_path):
    chance, (path, document) = random.Random(1), whole_recipe(tmp_path / "recipe")
    plain, keys, refused = copy.deepcopy(document), [], 0
    shapes = [shape for name, shape in SHAPES.items() if name != "hex"]  # which may be a digest
    for place in 2 * [*places(inspect.type_info(Recipe))]:
        for shape, around in [
            (chance.choice(shapes), "{}"),
            (drawn("7", 11), chance.choice(ANNOUNCED)),
        ]:
            text = around.format(key := shape(chance))
            try:
                written = "\n".join(entries(planted(plain, place, text)))
                source = parse_recipe(written, name="recipe.toml", folder=path.parent)
            except InputError as error:
                assert key not in str(error), place
                refused += 1
            else:
                assert key not in source.portable_text, place
                document = planted(document, place, text)
                keys.append(key)
    assert refused > 200 and len(keys) > 80

    for arm in (document["arms"][0], document["models"][0]["arms"]["second"]):
        del arm["router_url"]  # a run would not start without Switchyard's pages there
        del arm["proxy"]  # nor without a proxy
    del document["tap"]["proxy"]
    keys += [comment := drawn("", 12)(chance), inherited := drawn("", 12)(chance)]
    path.write_text(f"# {comment}\n{tomlkit.dumps(document)}")
    run = run_recipe(path, env={"CACHE_PW": inherited, "PLAIN": inherited})
    assert run.status == 0, run.stderr
    assert any("[redacted]" in (record["error"] or "") for record in run.records())
    assert SECRET_PREFIX in json.dumps(run.receipt["recipe"])
    heard = json.dumps(read_lines(path.parent / "spy.jsonl"))
    sent = [key for key in keys if key in json.dumps(document["arms"][0]["headers"])]
    assert [key in heard for key in sent] == [True] * 4
    texts = files_of(run.folder) | {"out": run.stdout, "err": run.stderr}

    for name, flags in {"without": [], "with": ["--logs"]}.items():
        git(tmp_path, "init", "--bare", "--initial-branch=main", bare := tmp_path / f"{name}.git")
        done = abreast("publish", run.folder, "--repo", bare, "--archive", *flags)
        assert done.returncode == 0, done.stderr
        git(tmp_path, "clone", bare, name)
        published = files_of(tmp_path / name)
        assert any("echo.log" in name for name in published) == bool(flags)
        texts |= published | {f"{name} logs": done.stdout + done.stderr}
    assert leaks(keys, texts) == set()
