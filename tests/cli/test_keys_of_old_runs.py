"""A run in whose stored recipe an earlier abreast left keys. They are all made up."""

import json
import re

import pytest
from support import echo
from support.command import Run, read_lines, write_recipe
from support.git_server import git

import abreast
from abreast.recipe import portable
from abreast.runner import environment, fingerprints

FILE = "password: Qz9first1234!Qz9rest\nmaster_key: 'Qz9 w0rd#Lq'\n"


def as_before(text, keys, change):
    """Blank as little as the first release did: a header, and the start of one key."""
    return re.sub(r"Qz9first1234|Qz9header", lambda key: change(key[0]), text)


@pytest.fixture
def old(tmp_path, monkeypatch):
    script = f"cat {{scratch}}/a | tee seen; exec {{python}} {echo.__file__} {{port}} spy.jsonl"
    service = {"name": "echo", "command": ["sh", "-c", script], "files": {"a": FILE}}
    arm = {
        "url": "http://127.0.0.1:{echo.port}/parrot/v1",
        "extra_body": {"credentials": [{"value": "Qz9body"}]},
        "headers": {"x-api-key": "Qz9header"},
    }
    recipe = write_recipe(tmp_path, {"a": arm}, services=[service])
    with monkeypatch.context() as patched:
        patched.setattr(portable, "change_secrets", as_before)
        patched.setattr(environment, "refuse_written_keys", lambda *_: None)
        patched.setattr(fingerprints, "_uses", lambda _: ())  # it took none
        folder = abreast.run(recipe, out=tmp_path / "old").folder
    assert "${ABREAST_SECRET_2}!Qz9rest" in (folder / "recipe.toml").read_text()
    return folder


def test_it_verifies_and_resumes_but_is_not_published(old, tmp_path):
    assert abreast.verify(old).intact
    git(tmp_path, "init", "--bare", "results.git")
    with pytest.raises(abreast.InputError, match=r"recipe.toml:\d+: .* hold a key"):
        abreast.publish_run(old, repo=str(tmp_path / "results.git"), archive=True)
    events = (old / "journal.jsonl").read_text().splitlines(keepends=True)
    (old / "journal.jsonl").write_text(events[0])
    assert abreast.run(tmp_path / "recipe.toml", out=old, resume=True).summary.verdict == "pass"
    assert Run(old).summary["recipe_digest"] == Run(old).receipt["recipe_digest"]


def test_its_reproduction_sends_the_same_keys_and_stores_none(old, tmp_path):
    for name in ("seen", "spy.jsonl"):
        (tmp_path / name).unlink()
    again = abreast.reproduce(old, out=tmp_path / "again")
    assert again.diff.same_recipe
    assert (tmp_path / "seen").read_text() == FILE
    assert "Qz9header" in json.dumps(read_lines(tmp_path / "spy.jsonl"))
    files = (path for path in again.result.folder.rglob("*") if path.is_file())
    assert [path.name for path in files if "Qz9" in path.read_text()] == []
