import json
import os
import platform
import re
import subprocess
from importlib.metadata import version

import pytest
from support.command import run_recipe, write_recipe
from support.lifecycle import PRICED, contents, run_here
from support.provider import providing, service

import abreast
from abreast.evidence.folder import RunFolder
from abreast.evidence.receipt import Revision, revision_of

ONE_ROUND = {"load": {"rounds": 1}, "models": PRICED}


def git(folder, *arguments):
    person = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", folder, *person, *arguments], text=True).strip()


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message", "Start")
    return git(folder, "rev-parse", "HEAD")


def versioned(**settings):
    return [service(name="engine", version_command=["cat", "VERSION"], **settings)]


def test_the_whole_receipt_is_on_disk_before_the_first_request(tmp_path):
    seen = []
    with providing(lambda _: seen.append((tmp_path / "run/receipt.json").read_text())) as provider:
        recipe = write_recipe(
            tmp_path, {"a": provider.url()}, services=versioned(version="1.2"), **ONE_ROUND
        )
        (tmp_path / "VERSION").write_text("engine\n  v1.2\n")
        revision = commit_all(tmp_path)
        run = run_recipe(recipe, "--json")

    receipt, plan = run.receipt, abreast.plan(recipe)
    assert run.status == 0
    assert json.loads(seen[0]) == receipt
    assert receipt["command"] == ["abreast", "run", "…/recipe.toml", "--out", "…/run", "--json"]
    assert receipt["recipe_digest"] == plan.recipe_digest == run.summary["recipe_digest"]
    assert (receipt["dataset"]["sha256"], receipt["dataset"]["traces"]) == (plan.traces_sha256, 2)
    assert receipt["tokenizer"] is None
    [quote] = receipt["prices"]
    assert (quote["price"], quote["source"]) == (PRICED[0]["price"], "recipe")
    versions = receipt["versions"]
    assert versions["abreast"] == version("abreast")
    assert versions["engine"] == f"native {version('abreast')}"
    assert versions["python"] == platform.python_version()
    assert versions["services"] == {"engine": "engine v1.2"}
    assert receipt["git"] == {"revision": revision, "dirty": False}
    assert receipt["machine"]["cores"] == os.cpu_count()
    assert receipt["machine"]["architecture"] == platform.machine()
    assert re.fullmatch("[0-9a-f]{32}", receipt["salt"])
    assert not [name for name, data in contents(run.folder).items() if bytes(tmp_path) in data]


@pytest.mark.parametrize(
    ("touched", "dirty"),
    [("tracked", True), ("new", True), ("runs/tracked", True), ("runs/new", False)],
)
def test_any_change_but_a_new_run_makes_the_tree_dirty(tmp_path, touched, dirty):
    (tmp_path / "runs").mkdir()
    for name in ("tracked", "runs/tracked"):
        (tmp_path / name).write_text("before")
    revision = commit_all(tmp_path)
    git(tmp_path, "config", "status.showUntrackedFiles", "no")
    (tmp_path / touched).write_text("and after")
    assert revision_of(tmp_path / "runs") == Revision(revision=revision, dirty=dirty)


def test_a_folder_without_commits_has_no_revision(tmp_path):
    git(tmp_path, "init", "--quiet")
    assert revision_of(tmp_path) is None


@pytest.mark.parametrize(
    ("installed", "words"),
    [
        ("1.2.3", "the pin is 1.2, but the service says: 1.2.3"),
        ("11.2", "the pin is 1.2, but the service says: 11.2"),
        (None, "it exited with status 1: cat: VERSION"),
    ],
)
def test_a_service_of_another_version_refuses_the_run(tmp_path, installed, words):
    if installed:
        (tmp_path / "VERSION").write_text(installed)
    arms = {"a": "http://127.0.0.1:{engine.port}"}
    recipe = write_recipe(tmp_path, arms, services=versioned(version="1.2"), **ONE_ROUND)
    with pytest.raises(abreast.InputError, match=rf"recipe\.toml:\d+.*{words}"):
        run_here(recipe)
    assert not (tmp_path / "run").exists()
    assert not (tmp_path / "pids").exists()


def test_a_run_is_not_resumed_on_another_version_of_its_service(tmp_path):
    arms = {"a": "http://127.0.0.1:{engine.port}"}
    recipe = write_recipe(tmp_path, arms, services=versioned(), **ONE_ROUND)
    (tmp_path / "VERSION").write_text("1")
    run_here(recipe)
    (tmp_path / "VERSION").write_text("2")
    with pytest.raises(abreast.InputError, match="version has changed"):
        run_here(recipe, resume=True)


def test_an_existing_run_is_never_overwritten(tmp_path):
    with providing() as provider:
        recipe = write_recipe(tmp_path, {"a": provider.url()}, **ONE_ROUND)
        before, sent = contents(run_here(recipe).folder), len(provider.requests)
        again = run_recipe(recipe)
    assert again.status == 2
    assert "nothing is ever overwritten" in again.stderr
    assert (contents(again.folder), len(provider.requests)) == (before, sent)


@pytest.mark.parametrize("name", ["notes.txt", "download.partial", "recipe.toml"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_folder_with_other_files_is_left_alone(tmp_path, name, resume):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine")
    with providing() as provider, pytest.raises(abreast.InputError, match="not empty"):
        run_here(write_recipe(tmp_path, {"a": provider.url()}, **ONE_ROUND), resume=resume)
    assert contents(tmp_path / "run") == {name: b"mine"}


def test_a_second_writer_is_turned_away(tmp_path):
    with providing() as provider, RunFolder(tmp_path / "run"):
        second = run_recipe(write_recipe(tmp_path, {"a": provider.url()}, **ONE_ROUND), "--resume")
    assert second.status == 2
    assert "another abreast is writing here" in second.stderr
    assert (contents(second.folder), provider.requests) == ({}, [])
